//! A file while it is written.
//!
//! On Linux a draft has no name until it is whole, so the system frees it however the process ends. Elsewhere, and for
//! the instant before it is renamed, it is `TARGET.axlane-draft`. Its writer locks it, so the next save to that target
//! waits for a living writer, and clears what a dead one left.

use std::{
    fs::{self, File, OpenOptions},
    io::{self, ErrorKind},
    path::{Path, PathBuf},
};

use crate::links::is_same_file;

#[derive(Debug)]
pub(crate) struct Draft {
    pub(crate) file: File,
    name: PathBuf,
    has_name: bool,
}

impl Draft {
    /// An empty file in the folder of `target`, which is absolute. Its permissions are `mode`, less the umask.
    pub(crate) fn new(target: &Path, mode: u32) -> io::Result<Self> {
        let name = name_for(target);
        match nameless::create(folder_of(target), mode) {
            Some(file) => Ok(Self { file, name, has_name: false }),
            None => Self::named(name, mode),
        }
    }

    #[cfg_attr(not(unix), expect(unused_variables))]
    fn named(name: PathBuf, mode: u32) -> io::Result<Self> {
        let mut options = OpenOptions::new();
        options.write(true).create_new(true);
        #[cfg(unix)]
        std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
        loop {
            let file = claim(&name, || options.open(&name))?;
            lock(&file);
            // Before it was locked, another writer may have cleared it.
            if is_at(&file, &name) {
                return Ok(Self { file, name, has_name: true });
            }
        }
    }

    /// Makes the draft the file at `path`, in the same folder.
    pub(crate) fn rename(mut self, path: &Path) -> io::Result<()> {
        if !self.has_name {
            lock(&self.file);
            claim(&self.name, || nameless::link(&self.file, &self.name))?;
            self.has_name = true;
        }
        if !is_at(&self.file, &self.name) {
            return Err(io::Error::other("another process is saving to it"));
        }
        fs::rename(&self.name, path)?;
        self.has_name = false;
        // Keeps renames in order through a power cut, where the system can sync a folder.
        let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

impl Drop for Draft {
    fn drop(&mut self) {
        if self.has_name && is_at(&self.file, &self.name) {
            let _ = fs::remove_file(&self.name);
        }
    }
}

fn name_for(target: &Path) -> PathBuf {
    // A name may have 255 bytes. The end tells a model's files apart.
    const KEPT_BYTES: usize = 200;
    let name = target.file_name().unwrap_or_default().to_string_lossy();
    let start = name.ceil_char_boundary(name.len().saturating_sub(KEPT_BYTES));
    target.with_file_name(format!("{}.axlane-draft", &name[start..]))
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}

fn is_at(file: &File, name: &Path) -> bool {
    is_same_file(file.metadata(), name.symlink_metadata())
}

/// Not every file system has locks. Without them, the later of two writers wins and the earlier fails.
fn lock(file: &File) {
    while file.lock().is_err_and(|error| error.kind() == ErrorKind::Interrupted) {}
}

/// Repeats `create` until no other draft has the name.
fn claim<T>(name: &Path, create: impl Fn() -> io::Result<T>) -> io::Result<T> {
    loop {
        match create() {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => match clear(name) {
                Err(error) if error.kind() != ErrorKind::NotFound => {
                    return Err(io::Error::other(format!("{} is in the way: {error}", name.display())));
                }
                _ => {}
            },
            outcome => return outcome,
        }
    }
}

/// Waits for the draft's writer, and removes the draft if that left it behind.
fn clear(name: &Path) -> io::Result<()> {
    if !name.symlink_metadata()?.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    let file = File::open(name)?;
    lock(&file);
    if is_at(&file, name) { fs::remove_file(name) } else { Ok(()) }
}

#[cfg(target_os = "linux")]
mod nameless {
    use std::{fs::File, io, os::fd::AsRawFd, path::Path};

    use rustix::fs::{AtFlags, CWD, Mode, OFlags, linkat, open};

    fn handle(file: &File) -> String {
        format!("/proc/self/fd/{}", file.as_raw_fd())
    }

    pub(super) fn create(folder: &Path, mode: u32) -> Option<File> {
        let file = open(folder, OFlags::TMPFILE | OFlags::WRONLY | OFlags::CLOEXEC, Mode::from_raw_mode(mode));
        file.ok().map(File::from).filter(|file| Path::new(&handle(file)).exists())
    }

    pub(super) fn link(file: &File, name: &Path) -> io::Result<()> {
        Ok(linkat(CWD, handle(file), CWD, name, AtFlags::SYMLINK_FOLLOW)?)
    }
}

#[cfg(not(target_os = "linux"))]
mod nameless {
    use std::{fs::File, io, path::Path};

    pub(super) fn create(_: &Path, _: u32) -> Option<File> {
        None
    }

    pub(super) fn link(_: &File, _: &Path) -> io::Result<()> {
        Err(io::ErrorKind::Unsupported.into())
    }
}

#[cfg(test)]
mod tests {
    use std::{io::Write, thread};

    use super::*;

    #[test]
    fn named_drafts_take_turns_and_leave_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let target = &folder.path().join("x");
        fs::write(name_for(target), "left by a kill").unwrap();
        let save = |byte: u8| {
            for _ in 0..10 {
                let mut draft = Draft::named(name_for(target), 0o666).unwrap();
                (0..50).for_each(|_| draft.file.write_all(&[byte]).unwrap());
                draft.rename(target).unwrap();
                let found = fs::read(target).unwrap();
                assert_eq!(found, [found[0]; 50]);
            }
        };
        thread::scope(|scope| (0..3).for_each(|byte| drop(scope.spawn(move || save(byte)))));
        drop(Draft::named(name_for(target), 0o666).unwrap());
        assert_eq!(folder.path().read_dir().unwrap().count(), 1);
    }
}
