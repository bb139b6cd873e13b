//! Moves one file from the hub into the cache, going on from where an earlier try stopped.

use std::fs::File;
use std::io::{self, Read, Seek, Write};
use std::path::Path;

use ring::digest;
use ureq::http::Method;

use crate::HubError;
use crate::ask::Entry;
use crate::repo::Repo;
use crate::retry::{Failure, Transfer};
use crate::store::io_error;

const CHUNK: usize = 1 << 17;

/// A blob that is being filled. Writes go to its end.
struct Partial<'a> {
    file: &'a File,
    path: &'a Path,
    /// Whether the server answered a request for the rest with the whole.
    range_was_ignored: bool,
}

impl Repo {
    pub(crate) fn download(&self, entry: &Entry<'_>) -> Result<(), HubError> {
        self.cache.store_blob(&entry.etag, &mut |file, path| {
            let mut partial = Partial { file, path, range_was_ignored: false };
            let mut transfer = Transfer::new(&self.hub, entry.file);
            (transfer.received, transfer.total) = (file.metadata().map_err(io_error(path))?.len(), entry.size);
            let outcome = transfer.retry(&mut |transfer| self.receive(entry, &mut partial, transfer));
            match outcome {
                Ok(()) => transfer.finish(),
                Err(_) if partial.range_was_ignored => partial.clear(&mut transfer)?,
                Err(_) => {}
            }
            outcome
        })?;
        self.cache.link(&entry.commit, entry.file, &entry.etag)
    }

    fn receive(
        &self,
        entry: &Entry<'_>,
        partial: &mut Partial<'_>,
        transfer: &mut Transfer<'_>,
    ) -> Result<(), Failure> {
        let url = self.url(&entry.commit, entry.file);
        let broken = |reason: String| Failure::Passing(HubError::Network { url: url.clone(), reason }, None);
        if entry.size.is_some_and(|size| transfer.received >= size) {
            partial.clear(transfer)?;
        }
        let mut answer = self.client.send(&self.hub, Method::GET, &url, transfer.received)?;
        let rest = format!("bytes {}-", transfer.received);
        match answer.response.status().as_u16() {
            200 => {
                partial.range_was_ignored |= transfer.received > 0;
                partial.clear(transfer)?;
            }
            206 if answer.last_header("content-range").is_some_and(|range| range.starts_with(&rest)) => {}
            206 | 416 => {
                partial.clear(transfer)?;
                return Err(broken("the server did not send the part that was asked for".to_owned()));
            }
            // The file was described a moment ago.
            404 => return Err(broken("the server lost the file (404)".to_owned())),
            _ => return Err(self.refusal(&answer, &entry.commit, url)),
        }

        let is_resumed = transfer.received > 0;
        let (mut body, mut buffer) = (answer.response.body_mut().as_reader(), vec![0; CHUNK]);
        while entry.size.is_none_or(|size| transfer.received <= size) {
            transfer.report();
            let count = match body.read(&mut buffer) {
                Ok(0) => break,
                Ok(count) => count,
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                Err(error) => {
                    let reason = format!("{error}, after {} bytes", transfer.received);
                    return Err(match ureq::Error::from(error) {
                        ureq::Error::Timeout(_) => Failure::Silent(HubError::Network { url: url.clone(), reason }),
                        _ => broken(reason),
                    });
                }
            };
            partial.file.write_all(&buffer[..count]).map_err(io_error(partial.path))?;
            transfer.received += count as u64;
        }
        if let Some(size) = entry.size.filter(|&size| size != transfer.received) {
            return Err(broken(format!("received {} bytes of {size}", transfer.received)));
        }
        // A large file's tag is its SHA-256. The start may be another program's, or damaged by a crash.
        if is_resumed && entry.etag.len() == 64 && partial.sha256().map_err(io_error(partial.path))? != entry.etag {
            partial.clear(transfer)?;
            return Err(broken("the joined parts do not have the file's checksum".to_owned()));
        }
        Ok(())
    }
}

impl Partial<'_> {
    fn clear(&self, transfer: &mut Transfer<'_>) -> Result<(), HubError> {
        transfer.received = 0;
        let mut file = self.file;
        file.set_len(0).and_then(|()| file.rewind()).map_err(io_error(self.path))
    }

    fn sha256(&self) -> io::Result<String> {
        let (mut file, mut buffer) = (File::open(self.path)?, vec![0; CHUNK]);
        let mut hash = digest::Context::new(&digest::SHA256);
        while let count @ 1.. = file.read(&mut buffer)? {
            hash.update(&buffer[..count]);
        }
        Ok(hash.finish().as_ref().iter().map(|byte| format!("{byte:02x}")).collect())
    }
}
