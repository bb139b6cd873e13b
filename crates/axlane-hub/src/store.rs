//! Writes to the cache. A reader sees each entry whole or not at all.

use std::fs::{self, File};
use std::io::{self, Seek, SeekFrom};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

use crate::HubError;
use crate::cache::RepoCache;

pub(crate) fn io_error(path: &Path) -> impl Fn(io::Error) -> HubError {
    move |cause| HubError::Io { path: path.to_owned(), cause }
}

impl RepoCache {
    /// Makes sure that the blob exists, calling `fill` if it does not. That gets what an earlier try left, at its end.
    pub(crate) fn store_blob(
        &self,
        etag: &str,
        fill: &mut dyn FnMut(&File, &Path) -> Result<(), HubError>,
    ) -> Result<(), HubError> {
        let blob = self.folder.join("blobs").join(etag);
        // Python locks the same file, so that whoever comes second waits and downloads nothing.
        let repo = self.folder.file_name().unwrap_or_default();
        let lock_path = self.folder.with_file_name(".locks").join(repo).join(format!("{etag}.lock"));
        let lock = open(&lock_path).map_err(io_error(&lock_path))?;
        // Under the lock the name can be fixed, so that the next try goes on with what a killed one left.
        let is_locked = lock.lock().is_ok();
        let partial = if is_locked { blob.with_added_extension("incomplete") } else { unique_sibling(&blob) };
        if blob.is_file() {
            return Ok(());
        }
        let file = open(&partial).map_err(io_error(&partial))?;
        let filled = fill(&file, &partial).and_then(|()| file.sync_all().map_err(io_error(&partial)));
        let can_resume = is_locked && file.metadata().is_ok_and(|data| data.len() > 0);
        drop(file);
        let stored = filled.and_then(|()| fs::rename(&partial, &blob).map_err(io_error(&blob)));
        if stored.is_err() && !can_resume {
            let _ = fs::remove_file(&partial);
        }
        stored
    }

    /// Enters a stored blob in a snapshot.
    pub(crate) fn link(&self, commit: &str, file: &str, etag: &str) -> Result<(), HubError> {
        let blob = self.folder.join("blobs").join(etag);
        let relative = format!("{}blobs/{etag}", "../".repeat(file.split('/').count() + 1));
        replace(&self.snapshot(commit).join(file), &|link| {
            symlink(&relative, link)
                .or_else(|_| fs::hard_link(&blob, link))
                .or_else(|_| fs::copy(&blob, link).map(drop))
        })
    }

    pub(crate) fn set_reference(&self, revision: &str, commit: &str) -> Result<(), HubError> {
        replace(&self.reference(revision), &|path| fs::write(path, commit))
    }

    /// Failure, in a read-only cache say, only costs a request next time.
    pub(crate) fn mark_absent(&self, commit: &str, file: &str) {
        let _ = open(&self.absence_marker(commit, file));
    }

    pub(crate) fn mark_unserved(&self, commit: &str, file: &str, confirmed_by: &str) {
        let _ = replace(&self.unserved_marker(commit, file), &|path| fs::write(path, confirmed_by));
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

/// Creates the file if need be, and opens it for writing at its end.
fn open(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    let mut file = File::options().write(true).create(true).truncate(false).open(path)?;
    file.seek(SeekFrom::End(0))?;
    Ok(file)
}

fn unique_sibling(path: &Path) -> PathBuf {
    static NEXT: AtomicU64 = AtomicU64::new(0);
    path.with_added_extension(format!("{}-{}.incomplete", process::id(), NEXT.fetch_add(1, Ordering::Relaxed)))
}

/// Has `make` create an entry under another name, then moves it to `path`.
fn replace(path: &Path, make: &dyn Fn(&Path) -> io::Result<()>) -> Result<(), HubError> {
    let staged = unique_sibling(path);
    create_parent(path).and_then(|()| make(&staged)).and_then(|()| fs::rename(&staged, path)).map_err(|cause| {
        let _ = fs::remove_file(&staged);
        io_error(path)(cause)
    })
}

#[cfg(unix)]
fn symlink(target: &str, link: &Path) -> io::Result<()> {
    std::os::unix::fs::symlink(target, link)
}

#[cfg(not(unix))]
fn symlink(_: &str, _: &Path) -> io::Result<()> {
    Err(io::ErrorKind::Unsupported.into())
}
