//! Writing a file so that a reader never sees half of it.

use std::{
    fs::{self, File},
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
};

use tempfile::NamedTempFile;

use crate::Error;

type Fill<'a> = &'a dyn Fn(&mut dyn Write) -> io::Result<()>;

/// Replaces `path` with what `fill` writes, or leaves it as it was. A pipe or a device is written to, never replaced.
pub fn write(path: &Path, fill: Fill<'_>) -> Result<(), Error> {
    let written = if fs::metadata(path).is_ok_and(|existing| !existing.is_file()) {
        File::create(path).and_then(|file| fill_buffered(&file, fill))
    } else {
        target_of(path).and_then(|target| Staged::new(&target, fill)?.commit(&target))
    };
    written.map_err(|cause| Error::Write { path: path.to_owned(), cause })
}

/// The absolute path to replace. Links are resolved, so that their target is updated and they are kept.
pub fn target_of(path: &Path) -> io::Result<PathBuf> {
    fs::canonicalize(path).or_else(|_| std::path::absolute(path))
}

fn fill_buffered(file: &File, fill: Fill<'_>) -> io::Result<()> {
    let mut buffer = BufWriter::new(file);
    fill(&mut buffer)?;
    buffer.flush()
}

/// A complete temporary file, which is deleted unless it is committed.
#[derive(Debug)]
pub struct Staged(NamedTempFile);

impl Staged {
    /// Writes a file that is fit to replace `target`, an absolute path: in its folder, and with its permissions.
    pub fn new(target: &Path, fill: Fill<'_>) -> io::Result<Self> {
        let existing = fs::metadata(target).ok();
        if existing.as_ref().is_some_and(|existing| !existing.is_file()) {
            return Err(io::Error::other("it is not a regular file"));
        }
        // Unlike the default for temporary files, `create_new` leaves permissions to the umask.
        let file = tempfile::Builder::new().make_in(folder_of(target), |path| File::create_new(path))?;
        if let Some(existing) = existing {
            file.as_file().set_permissions(existing.permissions())?;
        }
        fill_buffered(file.as_file(), fill)?;
        file.as_file().sync_all()?;
        Ok(Self(file))
    }

    /// Renames the file to `path`, in the same folder.
    pub fn commit(self, path: &Path) -> io::Result<()> {
        self.0.persist(path)?;
        // Keeps renames in order through a power cut, where the system can sync a folder.
        let _ = File::open(folder_of(path)).and_then(|folder| folder.sync_all());
        Ok(())
    }
}

fn folder_of(path: &Path) -> &Path {
    path.parent().unwrap_or(path)
}
