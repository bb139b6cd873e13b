//! Tries a request again when its failure may pass, and reports how far it has come.

use std::thread;
use std::time::{Duration, Instant};

use crate::{Hub, HubError, Progress};

/// How often a request is repeated without a new byte arriving.
const RETRIES: u32 = 5;

/// The hub's rate limits are counted in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_secs(300);

/// A wait is reported this often, since a report is where Python notices Ctrl-C.
const WAIT_STEP: Duration = Duration::from_millis(100);

pub(crate) enum Failure {
    Final(HubError),
    /// No connection was made. Unless the server has answered before, there is probably no network.
    Unreachable(HubError),
    /// The whole timeout was spent, so fewer tries follow.
    Silent(HubError),
    /// With the wait that the server asked for.
    Passing(HubError, Option<Duration>),
}

impl From<HubError> for Failure {
    fn from(error: HubError) -> Self {
        Self::Final(error)
    }
}

/// The requests for one file.
pub(crate) struct Transfer<'a> {
    hub: &'a Hub,
    file: &'a str,
    pub(crate) received: u64,
    pub(crate) total: Option<u64>,
}

impl<'a> Transfer<'a> {
    pub(crate) fn new(hub: &'a Hub, file: &'a str) -> Self {
        Self { hub, file, received: 0, total: None }
    }

    pub(crate) fn retry<T>(&mut self, attempt: &mut dyn FnMut(&mut Self) -> Result<T, Failure>) -> Result<T, HubError> {
        let (mut failures, mut furthest) = (0, self.received);
        loop {
            let (error, asked, weight) = match attempt(self) {
                Ok(value) => return Ok(value),
                Err(Failure::Final(error)) => return Err(error),
                Err(Failure::Unreachable(error)) if failures == 0 && self.total.is_none() => return Err(error),
                Err(Failure::Unreachable(error)) => (error, None, 1),
                Err(Failure::Silent(error)) => (error, None, RETRIES.div_ceil(2)),
                Err(Failure::Passing(error, asked)) => (error, asked, 1),
            };
            if self.received > furthest {
                (failures, furthest) = (0, self.received);
            }
            let wait = self.hub.retry_delay.saturating_mul(1 << failures).max(asked.unwrap_or_default());
            failures += weight;
            match error {
                HubError::Server { url, problem } if asked > Some(LONGEST_WAIT) => {
                    let problem = format!("{problem}, and asks for a wait of {} s", wait.as_secs());
                    return Err(HubError::Server { url, problem });
                }
                HubError::Server { problem: cause, .. } | HubError::Network { reason: cause, .. }
                    if failures <= RETRIES =>
                {
                    self.wait(wait, &format!("{cause}; trying again in {:.1} s", wait.as_secs_f32()));
                }
                error => return Err(error),
            }
        }
    }

    pub(crate) fn report(&self) {
        self.tell(false, None);
    }

    pub(crate) fn finish(&self) {
        self.tell(true, None);
    }

    fn wait(&self, wait: Duration, reason: &str) {
        let start = Instant::now();
        while let Some(left) = wait.checked_sub(start.elapsed()) {
            self.tell(false, Some(reason));
            thread::sleep(left.min(WAIT_STEP));
        }
    }

    fn tell(&self, finished: bool, waiting: Option<&str>) {
        if let Some(callback) = &self.hub.progress {
            callback(Progress { file: self.file, received: self.received, total: self.total, finished, waiting });
        }
    }
}
