//! The limit on a run's memory.
//!
//! Linux grants more memory than it has, and kills the process that then uses it, so allocating is no test.

use axlane_ir::Error;
use once_cell::sync::Lazy;

use crate::{Options, error::Result};

/// Any machine has this much, so smaller runs do not ask it.
const SURELY_AVAILABLE: usize = 64 << 20;

static MACHINE: Lazy<usize> = Lazy::new(|| axlane_threads::usable_memory().unwrap_or(usize::MAX));

impl Options {
    /// Fails if `what` takes more `bytes` than a run may use.
    pub(crate) fn check_memory(&self, bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
        let (limit, source) = match self.memory_limit {
            Some(limit) => (limit, "the memory limit"),
            None if bytes <= SURELY_AVAILABLE => return Ok(()),
            None => (*MACHINE, "this machine's memory"),
        };
        if bytes <= limit {
            return Ok(());
        }
        Err(Error::new(format_args!("{} needs {bytes} bytes, more than {source} of {limit}", what())))
    }
}
