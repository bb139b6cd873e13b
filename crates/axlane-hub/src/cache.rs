//! Reads one repository's folder in the cache.
//!
//! `blobs/ETAG` holds content, `snapshots/COMMIT/FILE` links to it, and `refs/REVISION` names a commit. An empty
//! `.no_exist/COMMIT/FILE` records that the commit lacks the file, and `trees/COMMIT.json` lists all its files.
//!
//! Python trusts those for ever, so what a server only implies goes in a folder of our own: `.unserved-1/COMMIT/FILE`
//! records a 404 that gave no reason. It holds the endpoint if that server's list of files agreed, and else is empty.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::spec::{is_commit, is_plain_name};

#[derive(Clone, Debug)]
pub(crate) struct RepoCache {
    pub(crate) folder: PathBuf,
}

/// What the cache knows of one file of a commit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Known {
    Cached,
    /// It exists, but is not here.
    Listed,
    Absent,
    /// A server did not find it, which may have been a passing fault.
    Unserved,
    Nothing,
}

impl RepoCache {
    pub(crate) fn new(cache: &Path, repo: &str) -> Self {
        Self { folder: cache.join(format!("models--{}", repo.replace('/', "--"))) }
    }

    pub(crate) fn snapshot(&self, commit: &str) -> PathBuf {
        self.folder.join("snapshots").join(commit)
    }

    pub(crate) fn holds(&self, commit: &str, file: &str) -> bool {
        self.snapshot(commit).join(file).is_file()
    }

    pub(crate) fn absence_marker(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".no_exist").join(commit).join(file)
    }

    pub(crate) fn unserved_marker(&self, commit: &str, file: &str) -> PathBuf {
        self.folder.join(".unserved-1").join(commit).join(file)
    }

    pub(crate) fn reference(&self, revision: &str) -> PathBuf {
        self.folder.join("refs").join(revision)
    }

    /// The commit that a revision was last seen to name.
    pub(crate) fn commit_of(&self, revision: &str) -> Option<String> {
        if is_commit(revision) {
            return Some(revision.to_owned());
        }
        let commit = fs::read_to_string(self.reference(revision)).ok()?;
        is_plain_name(commit.trim()).then(|| commit.trim().to_owned())
    }

    pub(crate) fn look_up(&self, commit: &str, file: &str, endpoint: &str) -> Known {
        if self.holds(commit, file) {
            return Known::Cached;
        }
        match (self.tree_lists(commit, file), fs::read_to_string(self.unserved_marker(commit, file))) {
            (Some(true), _) => Known::Listed,
            (Some(false), _) => Known::Absent,
            _ if self.absence_marker(commit, file).is_file() => Known::Absent,
            (None, Ok(confirmed_by)) if confirmed_by == endpoint => Known::Absent,
            (None, Ok(_)) => Known::Unserved,
            (None, Err(_)) => Known::Nothing,
        }
    }

    fn tree_lists(&self, commit: &str, file: &str) -> Option<bool> {
        let bytes = fs::read(self.folder.join("trees").join(format!("{commit}.json"))).ok()?;
        let tree = serde_json::from_slice::<Value>(&bytes).ok().filter(|tree| tree["format_version"] == 1)?;
        Some(tree["files"].as_object()?.contains_key(file))
    }
}
