//! What can go wrong with a tensor.

use std::{io, path::PathBuf};

use crate::{DType, Encoding};

/// A failure to make, view or read a tensor.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "the messages explain the variants")]
pub enum Error {
    #[error("shape {0:?} has too many elements to address")]
    TooLarge(Vec<usize>),
    #[error("out of memory: cannot allocate {0} bytes")]
    OutOfMemory(usize),
    #[error("a {dtype} tensor of shape {shape:?} takes {expected} bytes, but the data has {found}")]
    Length { dtype: DType, shape: Vec<usize>, expected: usize, found: usize },
    #[error("a {encoding} tensor of shape {shape:?} takes {expected} bytes, but the data has {found}")]
    EncodedLength { encoding: Encoding, shape: Vec<usize>, expected: usize, found: usize },
    #[error("{encoding} stores rows in blocks of {}, but these have {row_len} values", encoding.block_len())]
    PartialBlock { encoding: Encoding, row_len: usize },
    #[error("{0}")]
    Codes(String),
    #[error("{0} data must be aligned to {size} bytes", size = .0.size())]
    Misaligned(DType),
    #[error("expected {expected} elements, found {found}")]
    ElementType { expected: DType, found: DType },
    #[error("index {index:?} is not within shape {shape:?}")]
    Index { index: Vec<usize>, shape: Vec<usize> },
    #[error("a bool tensor holds a byte other than 0 or 1")]
    InvalidBool,
    #[error("cannot read {}: {cause}", path.display())]
    Read { path: PathBuf, cause: io::Error },
    #[error("cannot write {}: {cause}", path.display())]
    Write { path: PathBuf, cause: io::Error },
    #[error("{} {problem}", path.display())]
    Format { path: PathBuf, problem: String },
}

impl Error {
    /// Names `path` in a failure to write it.
    pub fn writing(path: &std::path::Path) -> impl FnOnce(io::Error) -> Self {
        |cause| Self::Write { path: path.to_owned(), cause }
    }
}

#[cfg(any(feature = "npy", feature = "safetensors"))]
impl Error {
    pub(crate) fn format(path: &std::path::Path, problem: impl std::fmt::Display) -> Self {
        // A parser's message may quote the file.
        Self::Format { path: path.to_owned(), problem: problem.to_string().replace(char::is_control, "\u{fffd}") }
    }
}
