//! One repository: the cache first, then the network.

use std::path::PathBuf;

use super::cache::RepoCache;
use super::{Hub, HubError};

#[derive(Clone, Debug)]
pub(super) struct Repo {
    pub(super) name: String,
    pub(super) hub: Hub,
    pub(super) cache: RepoCache,
    #[cfg(feature = "hub")]
    pub(super) client: super::http::Client,
}

impl Repo {
    pub(super) fn new(name: &str, hub: &Hub) -> Self {
        Self {
            name: name.to_owned(),
            hub: hub.clone(),
            cache: RepoCache::new(&hub.cache, name),
            #[cfg(feature = "hub")]
            client: Default::default(),
        }
    }

    /// The first of `files` that the repository has, and the commit that holds it.
    pub(super) fn find_model<'a>(&self, files: &[&'a str]) -> Result<(String, &'a str), HubError> {
        for commit in self.cache.commits() {
            if let Some(file) = files.iter().find(|file| self.cache.snapshot(&commit).join(file).is_file()) {
                return Ok((commit, file));
            }
        }
        for file in files {
            if let Some(commit) = self.fetch(None, file)? {
                return Ok((commit, file));
            }
        }
        let place = format!("hf:{}", self.name);
        let file = format!("{}; check the name, or give the file as {place}/FILE", files.join(" or "));
        Err(HubError::FileNotFound { place, file })
    }

    pub(super) fn find(&self, commit: &str, file: &str) -> Result<Option<PathBuf>, HubError> {
        let path = self.cache.snapshot(commit).join(file);
        if path.is_file() {
            Ok(Some(path))
        } else if self.cache.absence_marker(commit, file).is_file() {
            Ok(None)
        } else {
            Ok(self.fetch(Some(commit), file)?.map(|_| path))
        }
    }

    #[cfg_attr(not(feature = "hub"), expect(unused_variables))]
    fn fetch(&self, commit: Option<&str>, file: &str) -> Result<Option<String>, HubError> {
        #[cfg(feature = "hub")]
        if !self.hub.offline {
            return self.download(commit, file);
        }
        let reason = match self.hub.offline {
            true => "offline mode (HF_HUB_OFFLINE) is on",
            false => "this build lacks the `hub` feature",
        };
        Err(HubError::Offline { repo: self.name.clone(), file: file.to_owned(), reason })
    }
}
