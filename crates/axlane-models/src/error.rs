//! Why a checkpoint could not be read or written.

use std::path::PathBuf;

/// A failure, with a message that names its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The model lacks a file.
    #[error("{model} has no {file}")]
    MissingFile {
        /// The model's folder or name.
        model: String,
        /// The file's name.
        file: String,
    },
    /// A [`Finder`](crate::Finder) failed.
    #[error(transparent)]
    Find(Box<dyn std::error::Error + Send + Sync>),
    /// A file is unreadable or wrong, or asks for something that is not implemented.
    #[error("{}: {problem}", path.display())]
    File {
        /// The file.
        path: PathBuf,
        /// What is wrong with it.
        problem: String,
    },
    /// The model cannot be used in this way.
    #[error("{0}")]
    Request(String),
    /// A program could not be built.
    #[error(transparent)]
    Program(#[from] axlane_ir::Error),
    /// An adapter could not be read, or does not fit the model.
    #[error(transparent)]
    Adapter(#[from] axlane_train::Error),
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] axlane_tensor::Error),
}

impl Error {
    /// A problem with this file.
    pub fn file(path: impl Into<PathBuf>, problem: impl ToString) -> Self {
        Self::File { path: path.into(), problem: problem.to_string() }
    }
}

/// Lets a family read its settings between the lines of a program.
impl From<Error> for axlane_ir::Error {
    fn from(error: Error) -> Self {
        if let Error::Program(error) = error { error } else { Self::new(error) }
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
