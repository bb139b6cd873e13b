//! The sizes that every decoder has.

use crate::{Fields, error::Result, layers::Rope};

/// The sizes of a decoder.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// Its family, such as `llama`.
    pub model_type: String,
    /// The number of tokens that have an embedding.
    pub vocab_size: usize,
    /// The width of the residual stream.
    pub hidden_size: usize,
    /// The width inside a feed-forward block.
    pub intermediate_size: usize,
    /// The number of layers.
    pub layers: usize,
    /// The number of query heads.
    pub heads: usize,
    /// The number of key and value heads.
    pub key_value_heads: usize,
    /// The width of one head.
    pub head_dim: usize,
    /// The most tokens in one sequence.
    pub context_length: usize,
    /// For each layer, how many of the latest tokens a query sees, if not all.
    pub windows: Vec<Option<usize>>,
    /// A sequence that grows past this many tokens is rotated in another way, so a cache of its start is of no use.
    pub rotation_changes_after: Option<usize>,
    /// Past this many tokens, how a token is rotated depends on the length of the text when it is read.
    pub rotation_grows_after: Option<usize>,
}

impl Config {
    pub(crate) fn read(settings: &Fields) -> Result<Self> {
        const MAX_HEAD_DIM: usize = 1 << 16;
        let (hidden_size, heads) = (settings.count("hidden_size", None)?, settings.count("num_attention_heads", None)?);
        let key_value_heads = settings.count("num_key_value_heads", Some(heads))?;
        if heads % key_value_heads != 0 {
            return Err(settings.refuse("num_key_value_heads", &format!("expected a divisor of the {heads} heads")));
        }
        let head_dim = settings.count("head_dim", Some(hidden_size / heads))?;
        if !(1..=MAX_HEAD_DIM).contains(&head_dim) {
            return Err(
                settings.refuse("head_dim", &format!("expected a width of at most {MAX_HEAD_DIM}, not {head_dim}"))
            );
        }
        let (stated_context, slides) = (settings.count("max_position_embeddings", None)?, settings.sliding_layers()?);
        let (context_length, rotation_changes_after, rotation_grows_after) =
            Rope::reach(settings, stated_context, head_dim)?;
        let window = slides.contains(&true).then(|| settings.count("sliding_window", None)).transpose()?;
        Ok(Self {
            model_type: settings.text("model_type")?.unwrap_or_default(),
            vocab_size: settings.count("vocab_size", None)?,
            intermediate_size: settings.count("intermediate_size", None)?,
            layers: slides.len(),
            windows: slides.iter().map(|&slides| window.filter(|&window| slides && window < context_length)).collect(),
            hidden_size,
            heads,
            key_value_heads,
            head_dim,
            context_length,
            rotation_changes_after,
            rotation_grows_after,
        })
    }
}
