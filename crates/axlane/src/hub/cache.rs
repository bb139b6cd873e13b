//! Reads one repository's folder in the cache.
//!
//! `blobs/ETAG` holds content, `snapshots/COMMIT/FILE` links to it, `refs/main` names a commit, and an empty
//! `.no_exist/COMMIT/FILE` records that the commit lacks the file.

use std::cmp::Reverse;
use std::fs;
use std::path::{Path, PathBuf};

use super::spec::is_plain_name;

#[derive(Clone, Debug)]
pub(super) struct RepoCache {
    pub(super) folder: PathBuf,
}

impl RepoCache {
    pub(super) fn new(cache: &Path, repo: &str) -> Self {
        Self { folder: cache.join(format!("models--{}", repo.replace('/', "--"))) }
    }

    pub(super) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub(super) fn absence_marker(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub(super) fn main_ref(&self) -> PathBuf {
        self.folder.join("refs").join("main")
    }

    /// The cached commits: that of `main`, then the newest first. Fetching any file may move `main` on, and that
    /// must not hide a model that is already here.
    pub(super) fn commits(&self) -> Vec<String> {
        let main = fs::read_to_string(self.main_ref()).unwrap_or_default();
        let entries = fs::read_dir(self.folder.join("snapshots")).into_iter().flatten().flatten();
        let mut commits: Vec<String> =
            entries.filter_map(|entry| entry.file_name().into_string().ok()).filter(|c| is_plain_name(c)).collect();
        commits.sort_by_cached_key(|commit| {
            let modified = fs::metadata(self.snapshot(commit)).and_then(|data| data.modified()).ok();
            (commit != main.trim(), Reverse(modified))
        });
        commits
    }
}
