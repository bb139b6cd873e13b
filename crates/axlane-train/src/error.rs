//! Why training or an adapter failed.

use std::{fmt::Display, path::Path};

/// A failure to train, or to make, read or apply an adapter.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A name, a setting or a file is not what was expected.
    #[error("{0}")]
    Invalid(String),
    /// This is a NaN or an infinity. No variable was changed.
    #[error("{0} is not finite")]
    NonFinite(String),
    /// The program could not be edited.
    #[error(transparent)]
    Program(#[from] axlane_ir::Error),
    /// The program could not be run.
    #[error(transparent)]
    Runtime(#[from] axlane_runtime::Error),
    /// A tensor could not be made, read or written.
    #[error(transparent)]
    Tensor(#[from] axlane_tensor::Error),
}

impl Error {
    pub(crate) fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::Invalid(format!("{}: {}", path.display(), axlane_ir::printable(&problem.to_string())))
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::Invalid(format!($($message)*))) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => { if $condition {} else { bail!($($message)*); } };
}
