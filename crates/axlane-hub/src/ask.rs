//! Asks the hub whether it has a file, and which one that is.

use serde_json::Value;
use ureq::http::Method;

use crate::HubError;
use crate::http::{Answer, encode};
use crate::repo::Repo;
use crate::retry::{Failure, Transfer};
use crate::spec::{is_commit, is_plain_name};

/// What the hub says of a file.
pub(crate) struct Entry<'a> {
    pub(crate) file: &'a str,
    pub(crate) commit: String,
    pub(crate) etag: String,
    pub(crate) size: Option<u64>,
}

enum Reply<'a> {
    Found(Entry<'a>),
    /// The hub's own word that the revision lacks the file.
    Absent,
    /// A 404 without that word, as mirrors give it, but also faulty proxies.
    Unserved,
}

impl Repo {
    /// Fetches `file` from the commit that `revision` names now. Returns that commit, or `None` if it lacks the file.
    pub(crate) fn fetch_latest(&self, revision: &str, file: &str) -> Result<Option<String>, HubError> {
        let pinned = is_commit(revision).then_some(revision);
        let reply = Transfer::new(&self.hub, file).retry(&mut |_| self.describe(revision, pinned, file))?;
        let Reply::Found(entry) = reply else { return Ok(None) };
        self.download(&entry)?;
        if pinned.is_none() {
            self.cache.set_reference(revision, &entry.commit)?;
        }
        Ok(Some(entry.commit))
    }

    /// Describes a file of a known commit. If there is none, the cache records how sure that is.
    pub(crate) fn ask<'a>(&self, commit: &str, file: &'a str) -> Result<Option<Entry<'a>>, HubError> {
        Transfer::new(&self.hub, file).retry(&mut |_| {
            match self.describe(commit, Some(commit), file)? {
                Reply::Found(entry) => return Ok(Some(entry)),
                Reply::Absent => self.cache.mark_absent(commit, file),
                Reply::Unserved => match self.listing.get_or_init(|| self.list(commit)) {
                    Some(files) if files.iter().any(|listed| listed == file) => {
                        let problem = "the server lists this file, but answered 404".to_owned();
                        return Err(Failure::Passing(HubError::Server { url: self.url(commit, file), problem }, None));
                    }
                    Some(_) => self.cache.mark_unserved(commit, file, self.hub.address()),
                    None => self.cache.mark_unserved(commit, file, ""),
                },
            }
            Ok(None)
        })
    }

    pub(crate) fn url(&self, revision: &str, file: &str) -> String {
        let path = file.split('/').map(encode).collect::<Vec<_>>().join("/");
        format!("{}/{}/resolve/{}/{path}", self.hub.address(), self.name, encode(revision))
    }

    /// Asks with HEAD, since mirrors need not repeat the commit and the tag in answer to a GET.
    fn describe<'a>(&self, revision: &str, commit: Option<&str>, file: &'a str) -> Result<Reply<'a>, Failure> {
        if self.hub.offline {
            return Err(self.not_cached(file).into());
        }
        let url = self.url(revision, file);
        let answer = self.client.send(&self.hub, Method::HEAD, &url, 0)?;
        let length = match (answer.response.status().as_u16(), answer.last_header("x-error-code")) {
            (200, _) => answer.last_header("content-length"),
            (300..400, _) => None,
            (404, Some("EntryNotFound")) => return Ok(Reply::Absent),
            (404, None) => return Ok(Reply::Unserved),
            _ => return Err(self.refusal(&answer, revision, url)),
        };
        // Both become file names, so neither is taken on trust.
        let plain = |value: Option<&str>, header: &str| {
            value.filter(|value| is_plain_name(value)).map(str::to_owned).ok_or_else(|| HubError::Server {
                url: url.clone(),
                problem: format!("the answer has no valid {header} header, so it is not from a model hub"),
            })
        };
        let served = answer.header("x-repo-commit");
        if let Some(other) = served.filter(|&served| is_commit(revision) && served != revision) {
            let problem = format!("the server answered with another commit, {other:?}");
            return Err(HubError::Server { url, problem }.into());
        }
        let etag = answer.header("x-linked-etag").or(answer.last_header("etag"));
        Ok(Reply::Found(Entry {
            file,
            commit: plain(commit.or(served), "X-Repo-Commit")?,
            etag: plain(etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"')), "ETag")?,
            size: answer.header("x-linked-size").or(length).and_then(|size| size.parse().ok()),
        }))
    }

    fn list(&self, commit: &str) -> Option<Vec<String>> {
        let url = format!("{}/api/models/{}/revision/{commit}", self.hub.address(), self.name);
        let mut response = self.client.send(&self.hub, Method::GET, &url, 0).ok()?.response;
        let info: Value = serde_json::from_slice(&response.body_mut().read_to_vec().ok()?).ok()?;
        let files = info["siblings"].as_array().filter(|_| info["sha"] == commit)?;
        files.iter().map(|file| file["rfilename"].as_str().map(str::to_owned)).collect()
    }

    pub(crate) fn refusal(&self, answer: &Answer, revision: &str, url: String) -> Failure {
        let (status, repo) = (answer.response.status(), self.name.clone());
        let answered = HubError::Server { url, problem: format!("the server answered {status}") };
        Failure::Final(match (status.as_u16(), answer.last_header("x-error-code")) {
            (_, Some("GatedRepo")) => HubError::Gated(repo),
            // To an anonymous user, the hub answers 401 for missing and private repositories alike.
            (_, Some("RepoNotFound")) | (401, _) => HubError::RepoNotFound(repo),
            (_, Some("RevisionNotFound")) => {
                HubError::RevisionNotFound { repo, revision: revision.to_owned(), cache: self.cache.folder.clone() }
            }
            (403, _) => HubError::Denied(repo),
            (408 | 429 | 500..600, _) => return Failure::Passing(answered, answer.asked_wait()),
            _ => answered,
        })
    }
}
