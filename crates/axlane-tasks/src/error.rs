//! One error type for loading and for every task.

/// Any failure, with a message that names its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A model could not be found or downloaded.
    #[error(transparent)]
    Hub(#[from] axlane_hub::HubError),
    /// A checkpoint could not be read or written.
    #[cfg(feature = "checkpoints")]
    #[error(transparent)]
    Checkpoint(#[from] axlane_models::Error),
    /// Labels could not be read, or scores could not be ranked.
    #[cfg(any(feature = "text", feature = "image"))]
    #[error(transparent)]
    Class(#[from] crate::classes::ClassError),
    /// A file of data could not be read.
    #[cfg(feature = "finetune")]
    #[error(transparent)]
    Data(#[from] axlane_data::Error),
    /// The data, the settings or the folder of a fine-tuning run are unusable, or the run diverged.
    #[cfg(feature = "finetune")]
    #[error("{0}")]
    Finetune(String),
    /// A picture could not be classified.
    #[cfg(feature = "image")]
    #[error(transparent)]
    Image(#[from] crate::image::ImageError),
    /// A text could not be embedded or scored.
    #[cfg(feature = "text")]
    #[error(transparent)]
    Text(#[from] crate::text::TextError),
    /// A language model could not be loaded or run.
    #[cfg(feature = "llm")]
    #[error(transparent)]
    Llm(#[from] axlane_llm::Error),
    /// An ONNX model could not be imported or exported.
    #[cfg(feature = "onnx")]
    #[error(transparent)]
    Onnx(#[from] axlane_onnx::Error),
    /// A program is wrong, or could not be read or written.
    #[error(transparent)]
    Program(#[from] axlane_ir::Error),
    /// A session could not be made or run.
    #[error(transparent)]
    Runtime(#[from] axlane_runtime::Error),
    /// A tensor could not be made or read.
    #[error(transparent)]
    Tensor(#[from] axlane_tensor::Error),
    /// Training failed, or an adapter could not be read or applied.
    #[cfg(feature = "train")]
    #[error(transparent)]
    Train(#[from] axlane_train::Error),
}
