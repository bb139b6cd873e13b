//! Why a declaration, a schedule or a run was refused.

/// A mistake in a declaration, a schedule or the arrays of a run.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The formula or its sizes are wrong.
    #[error("invalid declaration: {0}")]
    Declaration(String),
    /// A transformation cannot be applied.
    #[error("cannot {action} `{name}`: {reason}")]
    Illegal {
        /// The transformation, such as `vectorize`.
        action: &'static str,
        /// The axis, or for packing the input.
        name: String,
        /// Why not.
        reason: String,
    },
    /// The arrays do not fit the declaration.
    #[error("{0}")]
    Arrays(String),
    /// The text is not a saved schedule of a known version.
    #[error("not a saved schedule: {0}")]
    Format(String),
    /// A packed operand does not fit in memory.
    #[error(transparent)]
    Memory(#[from] axlane_tensor::Error),
}

pub(crate) fn illegal<T>(action: &'static str, name: &str, reason: impl Into<String>) -> Result<T, Error> {
    Err(Error::Illegal { action, name: name.to_owned(), reason: reason.into() })
}

pub(crate) fn invalid<T>(problem: String) -> Result<T, Error> {
    Err(Error::Declaration(problem))
}
