//! Why packing or planning failed.

/// Why packing or planning failed.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// Sizes, strides or types do not fit together. The text names them.
    #[error("{0}")]
    Invalid(String),
    /// An operand has more elements than can be addressed.
    #[error("{0} is too large to address")]
    TooLarge(&'static str),
    /// The system refused memory.
    #[error("out of memory: cannot allocate {0} bytes")]
    OutOfMemory(usize),
}

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[doc(hidden)]
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)));
        }
    };
}

pub(crate) use crate::ensure;
