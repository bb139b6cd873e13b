//! The one error of this crate: a sentence about what was expected.

use std::fmt::Display;

/// A mistake in a program, or a mismatch between a program and the tensors given to it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Error(String);

impl Error {
    /// An error with this message.
    pub fn new(message: impl Display) -> Self {
        Self(crate::dim::display::without_formulas(&message))
    }

    /// Puts where it happened before the message.
    #[must_use]
    pub fn at(self, place: impl Display) -> Self {
        Self::new(format_args!("{place}: {}", self.0))
    }
}

impl From<axlane_tensor::Error> for Error {
    fn from(error: axlane_tensor::Error) -> Self {
        Self::new(error)
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

macro_rules! bail {
    ($($message:tt)*) => { return Err($crate::Error::new(format_args!($($message)*))) };
}

macro_rules! ensure {
    ($condition:expr, $($message:tt)*) => { if !$condition { bail!($($message)*); } };
}
