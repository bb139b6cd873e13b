//! A loopback HTTP server that gives canned answers.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use axlane::hub::{Hub, HubError, ModelSource};
use tempfile::TempDir;

pub(crate) struct Mock {
    pub(crate) url: String,
    requests: Arc<Mutex<Vec<String>>>,
}

impl Mock {
    /// `answer` maps a request's path to the bytes sent back.
    pub(crate) fn start(answer: impl Fn(&str) -> String + Send + 'static) -> Self {
        Self::start_with_requests(move |request| answer(request.split(' ').nth(1).unwrap_or_default()))
    }

    /// `answer` gets the whole head of a request.
    pub(crate) fn start_with_requests(mut answer: impl FnMut(&str) -> String + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        let requests = Arc::new(Mutex::new(Vec::new()));
        let log = Arc::clone(&requests);
        thread::spawn(move || {
            for mut stream in listener.incoming().flatten() {
                let lines = BufReader::new(&stream).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                let request = lines.collect::<Vec<_>>().join("\n");
                let mut response = answer(&request);
                if request.starts_with("HEAD") {
                    response.truncate(response.find("\r\n\r\n").map_or(0, |end| end + 4));
                }
                log.lock().unwrap().push(request);
                let _ = stream.write_all(response.as_bytes());
            }
        });
        Self { url, requests }
    }

    /// A hub at this address, and its empty cache.
    pub(crate) fn hub(&self) -> (TempDir, Hub) {
        let cache = tempfile::tempdir().unwrap();
        let mut hub = Hub::new(&self.url, cache.path());
        hub.retry_delay = Duration::from_micros(100);
        (cache, hub)
    }

    /// The heads of the requests since the last call.
    pub(crate) fn take_requests(&self) -> Vec<String> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

pub(crate) fn response(status: u16, headers: &[(&str, &str)], body: &str) -> String {
    let headers: String = headers.iter().map(|(name, value)| format!("{name}: {value}\r\n")).collect();
    format!("HTTP/1.1 {status} X\r\nconnection: close\r\ncontent-length: {}\r\n{headers}\r\n{body}", body.len())
}

/// The hub's own word that there is no such file.
pub(crate) fn absent() -> String {
    response(404, &[("x-error-code", "EntryNotFound")], "")
}

pub(crate) fn open(name: &str, hub: &Hub) -> Result<ModelSource, HubError> {
    ModelSource::open(&name.parse()?, hub)
}
