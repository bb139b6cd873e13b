//! One repository: the cache first, then the network.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::cache::{Known, RepoCache};
use crate::{Hub, HubError};

#[derive(Clone, Debug)]
pub(crate) struct Repo {
    pub(crate) name: String,
    pub(crate) hub: Hub,
    pub(crate) cache: RepoCache,
    /// Once set, questions that the cache has a likely answer to are not asked, as each would wait in vain.
    was_unreachable: Arc<AtomicBool>,
    #[cfg(feature = "download")]
    pub(crate) client: super::http::Client,
    /// The server's list of the files of the one commit in use, if it gives one.
    #[cfg(feature = "download")]
    pub(crate) listing: std::sync::OnceLock<Option<Vec<String>>>,
}

impl Repo {
    pub(crate) fn new(name: &str, hub: &Hub) -> Self {
        Self {
            name: name.to_owned(),
            hub: hub.clone(),
            cache: RepoCache::new(&hub.cache, name),
            was_unreachable: Arc::default(),
            #[cfg(feature = "download")]
            client: Default::default(),
            #[cfg(feature = "download")]
            listing: Default::default(),
        }
    }

    /// The commit that `revision` names, and the first of `files` that it has.
    pub(crate) fn find_model<'a>(
        &self,
        revision: &str,
        files: &[&'a str],
    ) -> Result<Option<(String, &'a str)>, HubError> {
        let mut commit = self.cache.commit_of(revision);
        if !commit.as_ref().is_some_and(|commit| files.iter().any(|file| self.cache.holds(commit, file))) {
            commit = files.iter().find_map(|file| self.fetch_latest(revision, file).transpose()).transpose()?;
        }
        let Some(commit) = commit else { return Ok(None) };
        Ok(self.first(&commit, files)?.map(|file| (commit, file)))
    }

    /// The first of `files` that the commit has, which is then in the cache.
    pub(crate) fn first<'a>(&self, commit: &str, files: &[&'a str]) -> Result<Option<&'a str>, HubError> {
        for (index, &file) in files.iter().enumerate() {
            let may_pass_over = match self.cache.look_up(commit, file, self.hub.address()) {
                Known::Cached => return Ok(Some(file)),
                Known::Absent => continue,
                Known::Listed => false,
                Known::Unserved => true,
                Known::Nothing => files[index + 1..].iter().any(|later| self.cache.holds(commit, later)),
            };
            if may_pass_over && self.was_unreachable.load(Ordering::Relaxed) {
                continue;
            }
            match self.ask(commit, file) {
                Ok(Some(entry)) => return self.download(&entry).map(|()| Some(file)),
                Ok(None) => {}
                Err(HubError::Offline { .. } | HubError::Network { .. }) if may_pass_over => {
                    self.was_unreachable.store(true, Ordering::Relaxed);
                }
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    pub(crate) fn not_cached(&self, file: &str) -> HubError {
        let reason = match self.hub.offline {
            true => "offline mode (HF_HUB_OFFLINE) is on",
            false => "this build lacks the `hub` feature",
        };
        HubError::Offline { repo: self.name.clone(), file: file.to_owned(), reason }
    }
}

#[cfg(not(feature = "download"))]
impl Repo {
    fn fetch_latest(&self, _: &str, file: &str) -> Result<Option<String>, HubError> {
        Err(self.not_cached(file))
    }

    fn ask(&self, _: &str, file: &str) -> Result<Option<std::convert::Infallible>, HubError> {
        Err(self.not_cached(file))
    }

    fn download(&self, entry: &std::convert::Infallible) -> Result<(), HubError> {
        match *entry {}
    }
}
