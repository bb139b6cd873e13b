//! From a model's scores to named classes, for pictures and texts alike.

mod labels;
mod scores;

pub use labels::Labels;
pub(crate) use scores::Scoring;
pub use scores::{Prediction, top_k};

use crate::ConfigError;

/// Labels could not be read, or scores could not be ranked.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ClassError {
    /// One of the model's files, or a labels file, could not be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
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
