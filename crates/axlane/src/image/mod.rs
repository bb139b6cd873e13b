//! Pictures to named classes. A [`Classifier`] does it all; [`Preprocessor`], [`top_k`] and [`Labels`] are its parts.
//!
//! ```no_run
//! use axlane::Options;
//! use axlane::image::{Classifier, Picture};
//!
//! let classifier = Classifier::open("resnet/model.onnx", Options::default())?;
//! eprintln!("{}", classifier.preprocessor());
//!
//! for best in classifier.classify(&Picture::open("cat.jpg".as_ref())?, 5)? {
//!     println!("{:.3} {}", best.probability, classifier.labels().name(best.class));
//! }
//! # Ok::<(), axlane::Error>(())
//! ```

mod classifier;
mod labels;
mod picture;
mod preprocess;
mod recipe;
mod resample;
mod scores;
mod timm;
mod transformers;

pub use classifier::Classifier;
pub use labels::Labels;
pub use picture::Picture;
pub use preprocess::{ImageOptions, Preprocessor};
pub use resample::Filter;
pub use scores::{Prediction, top_k};

use crate::ConfigError;

/// A picture could not be prepared, or a model's output could not be ranked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ImageError {
    /// One of the model's files, or a labels file, could not be used.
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
    /// The labels are not this model's.
    #[error("there are {labels} labels, but the model has {classes} classes")]
    LabelCount {
        /// The number of labels.
        labels: usize,
        /// The number of classes.
        classes: usize,
    },
    /// The model's output holds NaN or infinity.
    #[error("the model's score for class {0} is not a finite number")]
    NotFinite(usize),
}
