//! Writes to the cache. A reader sees each entry whole or not at all.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process;
use std::sync::atomic::{AtomicU64, Ordering};

use super::HubError;
use super::cache::RepoCache;

pub(super) fn io_error(path: &Path) -> impl Fn(io::Error) -> HubError {
    move |cause| HubError::Io { path: path.to_owned(), cause }
}

impl RepoCache {
    /// Makes sure that the blob exists, calling `fill` for its content if it does not.
    pub(super) fn store_blob(
        &self,
        etag: &str,
        fill: &mut dyn FnMut(&mut File, &Path) -> Result<(), HubError>,
    ) -> Result<(), HubError> {
        let blob = self.folder.join("blobs").join(etag);
        // Python locks the same file, so that whoever comes second waits and downloads nothing.
        let repo = self.folder.file_name().unwrap_or_default();
        let lock_path = self.folder.with_file_name(".locks").join(repo).join(format!("{etag}.lock"));
        let lock = create(&lock_path).map_err(io_error(&lock_path))?;
        // Under the lock the name can be fixed, so that the next try reclaims what a killed one left.
        let partial = match lock.lock() {
            Ok(()) => blob.with_added_extension("incomplete"),
            Err(_) => unique_sibling(&blob),
        };
        if blob.is_file() {
            return Ok(());
        }
        let mut file = create(&partial).map_err(io_error(&partial))?;
        let filled = fill(&mut file, &partial).and_then(|()| file.sync_all().map_err(io_error(&partial)));
        drop(file);
        filled.and_then(|()| fs::rename(&partial, &blob).map_err(io_error(&blob))).inspect_err(|_| {
            let _ = fs::remove_file(&partial);
        })
    }

    /// Enters a stored blob in a snapshot.
    pub(super) fn link(&self, commit: &str, file: &str, etag: &str) -> Result<(), HubError> {
        let blob = self.folder.join("blobs").join(etag);
        let relative = format!("{}blobs/{etag}", "../".repeat(file.split('/').count() + 1));
        replace(&self.snapshot(commit).join(file), &|link| {
            symlink(&relative, link)
                .or_else(|_| fs::hard_link(&blob, link))
                .or_else(|_| fs::copy(&blob, link).map(drop))
        })
    }

    pub(super) fn set_main(&self, commit: &str) -> Result<(), HubError> {
        replace(&self.main_ref(), &|path| File::create(path)?.write_all(commit.as_bytes()))
    }

    /// Failure, in a read-only cache say, only costs a request next time.
    pub(super) fn mark_absent(&self, commit: &str, file: &str) {
        let _ = create(&self.absence_marker(commit, file));
    }
}

fn create_parent(path: &Path) -> io::Result<()> {
    path.parent().map_or(Ok(()), fs::create_dir_all)
}

fn create(path: &Path) -> io::Result<File> {
    create_parent(path)?;
    File::create(path)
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
