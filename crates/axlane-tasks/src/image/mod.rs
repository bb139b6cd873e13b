//! Pictures to named classes. A [`Classifier`] does it all; [`Preprocessor`], [`top_k`] and [`Labels`] are its parts.
//!
//! ```no_run
//! use axlane_runtime::Options;
//! use axlane_tasks::image::{Classifier, Picture};
//!
//! let classifier = Classifier::open("resnet/model.onnx", Options::default())?;
//! eprintln!("{}", classifier.preprocessor());
//!
//! for best in classifier.classify(&Picture::open("cat.jpg".as_ref())?, 5)? {
//!     println!("{:.3} {}", best.probability, classifier.labels().name(best.class));
//! }
//! # Ok::<(), axlane_tasks::Error>(())
//! ```

mod classifier;
mod picture;
mod preprocess;
mod recipe;
mod resample;
mod timm;
mod transformers;

pub use classifier::Classifier;
pub use picture::Picture;
pub use preprocess::{ImageOptions, Preprocessor};
pub use resample::Filter;

use crate::ConfigError;
pub use crate::classes::{Labels, Prediction, top_k};

/// The model to use when none is named: a ViT that knows ImageNet's 1,000 classes.
pub const DEFAULT_MODEL: &str = "hf:google/vit-base-patch16-224";

/// A picture could not be prepared, or the model is no classifier of pictures.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// One of the model's files could not be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A picture is missing, damaged, too large or of another format.
    #[error("cannot read {name}: {reason}")]
    Picture {
        /// The file's path, or "the picture" for bytes.
        name: String,
        /// What is wrong.
        reason: String,
    },
    /// A setting is out of range, or does not suit the model.
    #[error("{0}")]
    Setting(String),
    /// The model's inputs or outputs are not those of an image classifier.
    #[error("cannot classify with this model: {0}")]
    Model(String),
}
