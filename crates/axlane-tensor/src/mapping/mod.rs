//! A file's contents as they were when it was opened, whatever happens to it later.
//!
//! Only a file that nobody can write is ever mapped. That is the file itself while we hold a [lease] on it, and
//! otherwise a copy that has no name.

#[cfg(target_os = "linux")]
mod lease;

use std::{
    env,
    fs::File,
    io::{self, Read, Seek},
    ops,
    path::{Path, PathBuf},
    time::SystemTime,
};

use memmap2::Mmap;

/// Bytes that never change, and take resident memory only from when they are read until they are released.
pub(crate) struct Mapping(Mmap);

impl Mapping {
    #[cfg_attr(not(target_os = "linux"), expect(unused_variables))]
    pub(crate) fn new(file: &File, path: &Path) -> io::Result<Self> {
        #[cfg(target_os = "linux")]
        if let Some(map) = lease::map(file, path)? {
            return Ok(Self(map));
        }
        let copy = undisturbed(file, || private_copy(file))?;
        // SAFETY: the copy has no name, and its only handle is closed on return.
        unsafe { Mmap::map(&copy) }.map(Self)
    }

    /// Takes a range out of this process's resident memory. It stays readable.
    #[cfg_attr(not(unix), expect(unused_variables))]
    pub(crate) fn release(&self, range: &ops::Range<usize>) {
        #[cfg(unix)]
        {
            // A fault maps its neighbours too, up to a huge page of them.
            const NEIGHBOURS: usize = 2 << 20;
            let start = range.start.saturating_sub(NEIGHBOURS);
            let end = (range.end + NEIGHBOURS).min(self.len());
            // SAFETY: pages of a read-only file mapping come back from the file with the same contents.
            let _ = unsafe { self.0.unchecked_advise_range(memmap2::UncheckedAdvice::DontNeed, start, end - start) };
        }
    }
}

impl ops::Deref for Mapping {
    type Target = [u8];

    #[inline]
    fn deref(&self) -> &[u8] {
        &self.0
    }
}

#[cfg(target_os = "linux")]
impl Drop for Mapping {
    fn drop(&mut self) {
        lease::end(&self.0);
    }
}

/// All of a file, in memory.
pub(crate) fn read(file: &File) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    undisturbed(file, || { file }.read_to_end(&mut bytes))?;
    Ok(bytes)
}

/// What writing to a file changes.
struct Stamp {
    contents: (u64, Option<SystemTime>),
    /// The number of its names and the time of its last change, which unlike the other cannot be set back.
    status: Option<(u64, [i64; 2])>,
}

impl Stamp {
    fn of(file: &File) -> io::Result<Self> {
        let metadata = file.metadata()?;
        #[cfg(unix)]
        let status = {
            use std::os::unix::fs::MetadataExt;
            Some((metadata.nlink(), [metadata.ctime(), metadata.ctime_nsec()]))
        };
        #[cfg(not(unix))]
        let status = None;
        Ok(Self { contents: (metadata.len(), metadata.modified().ok()), status })
    }

    fn still_fits(&self, file: &File) -> bool {
        Self::of(file).is_ok_and(|now| {
            // Deleting a file, or renaming another over it, changes its status and harms nothing.
            let is_written = self.status.zip(now.status).is_some_and(|(then, now)| then.0 == now.0 && then.1 != now.1);
            now.contents == self.contents && !is_written
        })
    }
}

fn undisturbed<T>(file: &File, read: impl FnOnce() -> io::Result<T>) -> io::Result<T> {
    let stamp = Stamp::of(file)?;
    let result = read()?;
    if stamp.still_fits(file) { Ok(result) } else { Err(io::Error::other("it changed while it was read; try again")) }
}

/// A file that has no name, so that the system frees it however the process ends.
fn private_copy(mut file: &File) -> io::Result<File> {
    // Unlike /tmp, /var/tmp is seldom in memory.
    let folders = env::var_os("TMPDIR").map(PathBuf::from).into_iter().chain(["/var/tmp".into(), env::temp_dir()]);
    let places = folders.map(tempfile::tempfile_in);
    #[cfg(target_os = "linux")]
    let places = places.chain(std::iter::once_with(file_in_memory));
    let mut failure = io::Error::from(io::ErrorKind::NotFound);
    for place in places {
        match place.and_then(|mut copy| file.rewind().and_then(|()| io::copy(&mut file, &mut copy)).map(|_| copy)) {
            Ok(copy) => return Ok(copy),
            Err(error) => failure = error,
        }
    }
    Err(io::Error::other(format!("a private copy of it cannot be made ({failure}); set TMPDIR to a folder with room")))
}

#[cfg(target_os = "linux")]
fn file_in_memory() -> io::Result<File> {
    use std::os::fd::FromRawFd;
    // SAFETY: the name is a C string.
    match unsafe { libc::memfd_create(c"axlane".as_ptr(), libc::MFD_CLOEXEC) } {
        ..0 => Err(io::Error::last_os_error()),
        // SAFETY: the descriptor is new, and has no other owner.
        descriptor => Ok(unsafe { File::from_raw_fd(descriptor) }),
    }
}
