//! Why a session could not be made or run.

use std::fmt::Display;

/// A failure of a [`Session`](crate::Session).
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The SIMD level is unknown, or this CPU lacks it.
    #[error(transparent)]
    Simd(#[from] axlane_simd::LevelError),
    /// The thread count is unusable.
    #[error(transparent)]
    Threads(#[from] axlane_threads::Error),
    /// An input is missing, unknown or given twice, or an output is unknown.
    #[error("{0}")]
    Name(String),
    /// The inputs do not fit the program, or one of its instructions failed.
    #[error(transparent)]
    Program(#[from] axlane_ir::Error),
    /// With [`Options::check_finite`](crate::Options::check_finite), the first place with a NaN or an infinity.
    #[error("{0} holds a NaN or an infinity")]
    NonFinite(String),
    /// A pin names no convolution or goes against the options, or a tuning file cannot be saved.
    #[error("{0}")]
    Tuning(String),
    /// The run passed its [deadline](crate::RunOptions::deadline) or [timeout](crate::Options::timeout).
    #[error("{0}")]
    Deadline(String),
    /// The run was [cancelled](crate::RunOptions::cancel_when).
    #[error("{0}")]
    Cancelled(String),
}

/// Inside the runtime, every failure is a sentence that callers put a place in front of.
pub(crate) type Result<T> = std::result::Result<T, axlane_ir::Error>;

pub(crate) trait Explain<T> {
    fn explain(self) -> Result<T>;
}

impl<T, E: Display> Explain<T> for std::result::Result<T, E> {
    #[inline]
    fn explain(self) -> Result<T> {
        self.map_err(axlane_ir::Error::new)
    }
}
