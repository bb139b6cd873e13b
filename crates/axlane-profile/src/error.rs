//! The crate's one error type.

use std::io;
use std::path::PathBuf;

/// Why a profile could not be recorded, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// An argument, or the text of a profile, makes no sense.
    #[error("{0}")]
    Invalid(String),
    /// A file could not be read, or does not hold a profile.
    #[error("cannot load the profile {path:?}: {reason}")]
    Load {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        reason: String,
    },
    /// A file could not be written.
    #[error("cannot write {path:?}: {cause}")]
    Write {
        /// The file.
        path: PathBuf,
        /// The system's reason.
        cause: io::Error,
    },
}
