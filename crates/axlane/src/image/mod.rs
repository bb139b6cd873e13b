//! Pictures to a model's input, and its output to named classes.
//!
//! ```no_run
//! use std::path::Path;
//!
//! use axlane::hub::ModelSource;
//! use axlane::image::{ImageOptions, Labels, Picture, Preprocessor, top_k};
//!
//! # fn run_model(_: &[f32]) -> Vec<f32> { Vec::new() }
//! let source = ModelSource::local(Path::new("resnet/model.onnx"))?;
//! let preprocessor = Preprocessor::load(&source, [Some(3), None, None], &ImageOptions::default())?;
//! let labels = Labels::from_model(&source)?.unwrap_or_default();
//! eprintln!("{preprocessor}");
//!
//! let logits = run_model(&preprocessor.apply(&Picture::open(Path::new("cat.jpg"))?));
//! for best in top_k(&logits, 5)? {
//!     println!("{:.3} {}", best.probability, labels.name(best.class));
//! }
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod labels;
mod picture;
mod preprocess;
mod recipe;
mod resample;
mod scores;
mod timm;
mod transformers;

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
