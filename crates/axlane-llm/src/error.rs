//! Why a model could not be loaded or run.

use std::path::PathBuf;

/// A failure, with a message that names its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// One of the model's files is missing or wrong, or asks for something that is not implemented.
    #[error(transparent)]
    Model(#[from] axlane_models::Error),
    /// A text could not be tokenized, or the chat template is missing or failed.
    #[error("{0}")]
    Text(String),
    /// A prompt or a setting is unusable.
    #[error("{0}")]
    Request(String),
    /// The prompt does not fit the model.
    #[error("the prompt has {tokens} tokens, which leaves no room in the model's context of {limit}")]
    #[non_exhaustive]
    TooLong {
        /// The prompt's length.
        tokens: usize,
        /// The model's context length.
        limit: usize,
    },
    /// The model computed something that is not a number.
    #[error(
        "the logits after {0} tokens hold a NaN or an infinity; the weights or the adapter are damaged, or a quantised \
         model needs f32 activations"
    )]
    NonFinite(usize),
    /// A step of the engine failed, and another request got the cause itself.
    #[error("{0}")]
    Step(String),
    /// A program could not be built.
    #[error(transparent)]
    Program(#[from] axlane_ir::Error),
    /// A session could not be made or run.
    #[error(transparent)]
    Runtime(#[from] axlane_runtime::Error),
    /// An adapter could not be read, or does not fit the model.
    #[error(transparent)]
    Adapter(#[from] axlane_train::Error),
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] axlane_tensor::Error),
}

impl Error {
    pub(crate) fn file(path: impl Into<PathBuf>, problem: impl ToString) -> Self {
        axlane_models::Error::file(path, problem).into()
    }
}

impl From<axlane_tokenizer::Error> for Error {
    fn from(error: axlane_tokenizer::Error) -> Self {
        Self::file(error.path, error.problem)
    }
}

pub(crate) type Result<T, E = Error> = std::result::Result<T, E>;
