//! Which file a path means.

use std::{
    fs::{self, Metadata},
    io,
    path::{Path, PathBuf},
};

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

/// The absolute path that writing to `path` replaces or creates. Links are followed, even to a file that is not there.
pub fn target_of(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MOST_LINKS {
        let folder = path.parent().and_then(|folder| folder.canonicalize().ok());
        let Some((folder, name)) = folder.zip(path.file_name()) else { return Ok(path) };
        let place = folder.join(name);
        match fs::read_link(&place) {
            Ok(next) if !is_descriptor(&place) => path = folder.join(next),
            _ => return Ok(place),
        }
    }
    Err(io::Error::other("its links form a loop"))
}

/// Whether a target stands for a file that a process has open, as that of `/dev/stdout` does.
pub(crate) fn is_descriptor(target: &Path) -> bool {
    target.parent().is_some_and(|folder| folder == "/dev/fd" || folder.starts_with("/proc") && folder.ends_with("fd"))
}

/// Whether both exist and are one file, by whatever links.
pub(crate) fn is_same_file(a: io::Result<Metadata>, b: io::Result<Metadata>) -> bool {
    #[cfg(unix)]
    let identity = |file: Metadata| {
        use std::os::unix::fs::MetadataExt;
        (file.dev(), file.ino())
    };
    #[cfg(not(unix))]
    let identity = |file: Metadata| (file.created().ok(), file.modified().ok(), file.len());
    a.is_ok_and(|a| b.is_ok_and(|b| identity(a) == identity(b)))
}
