//! Texts to vectors, scores and classes: [`Embedder`], [`Reranker`] and [`Classifier`]. [`Tokenizer`] and [`Pooler`] are
//! their parts.
//!
//! ```no_run
//! use axlane_runtime::Options;
//! use axlane_tasks::text::{DEFAULT_MODEL, Embedder, cosine_similarity};
//!
//! let embedder = Embedder::open(DEFAULT_MODEL, Options::default())?;
//! eprintln!("{embedder}");
//!
//! let vectors = embedder.embed(&["A cat sleeps.", "A kitten naps."])?.vectors;
//! println!("{}", cosine_similarity(&vectors[0], &vectors[1])?);
//! # Ok::<(), axlane_tasks::Error>(())
//! ```

mod batch;
mod cut;
mod dense;
mod embedder;
mod encoder;
mod files;
mod pooling;
mod ports;
mod prompt;
mod scoring;
mod tokenizer;
mod vector;

pub use batch::Batch;
pub use embedder::{Embedder, Embeddings};
pub(crate) use files::companions;
pub use pooling::{Pooler, Pooling};
pub use scoring::{Classifier, DEFAULT_RERANKER, Reranker, Scored};
pub use tokenizer::Tokenizer;
pub use vector::{cosine_similarity, normalize};

use crate::ConfigError;

/// The embedding model to use when none is named.
pub const DEFAULT_MODEL: &str = "hf:Xenova/all-MiniLM-L6-v2";

/// Overrides of what the model's own files say. `None` leaves a setting to them.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct TextOptions {
    /// The `tokenizer.json` to use.
    pub tokenizer: Option<std::path::PathBuf>,
    /// The most tokens kept of one text, special tokens included.
    pub max_length: Option<usize>,
    /// How token vectors become one vector.
    pub pooling: Option<Pooling>,
    /// Whether to scale each vector to length 1.
    pub normalize: Option<bool>,
    /// What is put before every text. An empty one turns the model's default prompt off.
    pub prompt: Option<String>,
    /// One of the model's own prompts, such as `query`.
    pub prompt_name: Option<String>,
    /// The most values kept of each vector.
    pub dimensions: Option<usize>,
}

/// Text could not be prepared, or a model's output could not be pooled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum TextError {
    /// One of the model's files could not be used.
    #[error(transparent)]
    Config(#[from] ConfigError),
    /// A setting is out of range or unknown.
    #[error("{0}")]
    Setting(String),
    /// The model's inputs or outputs do not suit the task.
    #[error("cannot use this model: {0}")]
    Model(String),
    /// The tokenizer failed on a text.
    #[error("cannot tokenize text {}: {reason}", index + 1)]
    Tokenize {
        /// The text's position among those given, from 0.
        index: usize,
        /// What the tokenizer said.
        reason: String,
    },
    /// The model's output does not hold one vector for each token.
    #[error("cannot pool {values} values: expected one vector for each of {tokens} tokens")]
    OutputShape {
        /// The output's size.
        values: usize,
        /// The batch's size, padding included.
        tokens: usize,
    },
    /// Two vectors differ in length.
    #[error("cannot compare vectors of {0} and {1} values")]
    LengthMismatch(usize, usize),
}
