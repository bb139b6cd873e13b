//! Moves one file from the hub into the cache.

use std::fs::File;
use std::io::{self, Read, Write};
use std::path::Path;

use ureq::http::Method;

use super::http::{Answer, encode_path};
use super::repo::Repo;
use super::spec::is_plain_name;
use super::store::io_error;
use super::{HubError, Progress};

/// What the hub says of a file.
struct Entry<'a> {
    file: &'a str,
    commit: String,
    etag: String,
    size: Option<u64>,
}

impl Repo {
    /// Fetches `file` as of `commit`, or else of `main`. Returns the commit that holds it, or `None` if it is absent.
    pub(super) fn download(&self, commit: Option<&str>, file: &str) -> Result<Option<String>, HubError> {
        let Some(entry) = self.describe(commit, file)? else {
            if let Some(commit) = commit {
                self.cache.mark_absent(commit, file);
            }
            return Ok(None);
        };
        self.cache.store_blob(&entry.etag, &mut |blob, path| self.receive(&entry, blob, path))?;
        self.cache.link(&entry.commit, file, &entry.etag)?;
        if commit.is_none() {
            self.cache.set_main(&entry.commit)?;
        }
        Ok(Some(entry.commit))
    }

    fn url(&self, revision: &str, file: &str) -> String {
        format!("{}/{}/resolve/{revision}/{}", self.hub.endpoint.trim_end_matches('/'), self.name, encode_path(file))
    }

    /// Asks with HEAD, since mirrors need not repeat the commit and the tag in answer to a GET.
    fn describe<'a>(&self, commit: Option<&str>, file: &'a str) -> Result<Option<Entry<'a>>, HubError> {
        let url = self.url(commit.unwrap_or("main"), file);
        let answer = self.client.send(&self.hub, Method::HEAD, &url)?;
        let length = match (answer.response.status().as_u16(), answer.last_header("x-error-code")) {
            (200, _) => answer.last_header("content-length"),
            (300..400, _) => None,
            (404, None | Some("EntryNotFound")) => return Ok(None),
            _ => return Err(self.refusal(&answer, url)),
        };
        // Both become file names, so neither is taken on trust.
        let plain = |value: Option<&str>, header: &str| {
            value.filter(|value| is_plain_name(value)).map(str::to_owned).ok_or_else(|| HubError::Server {
                url: url.clone(),
                problem: format!("the answer has no valid {header} header, so it is not from a model hub"),
            })
        };
        let etag = answer.header("x-linked-etag").or(answer.last_header("etag"));
        Ok(Some(Entry {
            file,
            commit: plain(commit.or(answer.header("x-repo-commit")), "X-Repo-Commit")?,
            etag: plain(etag.map(|etag| etag.trim_start_matches("W/").trim_matches('"')), "ETag")?,
            size: answer.header("x-linked-size").or(length).and_then(|size| size.parse().ok()),
        }))
    }

    fn refusal(&self, answer: &Answer, url: String) -> HubError {
        let problem = match (answer.response.status().as_u16(), answer.last_header("x-error-code")) {
            (_, Some("GatedRepo")) => return HubError::Gated(self.name.clone()),
            // To an anonymous user, the hub answers 401 for missing and private repositories alike.
            (_, Some("RepoNotFound")) | (401, _) => return HubError::RepoNotFound(self.name.clone()),
            (_, Some("RevisionNotFound")) => {
                format!("the hub has no such revision; delete {} to start afresh", self.cache.folder.display())
            }
            (403, _) => "access is denied (403); check the name, and HF_TOKEN's rights".to_owned(),
            _ => format!("the server answered {}", answer.response.status()),
        };
        HubError::Server { url, problem }
    }

    fn receive(&self, entry: &Entry<'_>, blob: &mut File, path: &Path) -> Result<(), HubError> {
        let (file, total) = (entry.file, entry.size);
        let url = self.url(&entry.commit, file);
        let mut answer = self.client.send(&self.hub, Method::GET, &url)?;
        if answer.response.status() != 200 {
            return Err(self.refusal(&answer, url));
        }
        let report = |received, finished| {
            if let Some(callback) = &self.hub.progress {
                callback(Progress { file, received, total, finished });
            }
        };
        let broken = |reason: String| HubError::Network { url: url.clone(), reason };
        let mut body = answer.response.body_mut().as_reader();
        let mut buffer = vec![0; 1 << 17];
        let mut received = 0;
        while total.is_none_or(|total| received <= total) {
            report(received, false);
            let count = match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => return Err(broken(format!("{error}, after {received} bytes"))),
            };
            blob.write_all(&buffer[..count]).map_err(io_error(path))?;
            received += count as u64;
        }
        if let Some(total) = total.filter(|&total| total != received) {
            return Err(broken(format!("received {received} bytes of {total}")));
        }
        report(received, true);
        Ok(())
    }
}
