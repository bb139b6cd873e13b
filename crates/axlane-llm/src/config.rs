//! `config.json`: the sizes of a model, and the refusal of what is not implemented.

use crate::{error::Result, files::Fields, rope::Rope};

/// More than any model has, and few enough to build at once.
const MAX_LAYERS: usize = 4096;
const MAX_HEAD_DIM: usize = 1 << 16;

/// Keys that change what a model computes, in ways that are not implemented.
const REFUSED: [&str; 3] = ["quantization_config", "rope_interleaved", "per_layer_config"];

/// The sizes of a model.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Config {
    /// `llama`, `mistral` or `qwen2`.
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
    pub(crate) norm_epsilon: f64,
    pub(crate) tied_head: bool,
    pub(crate) biases: Biases,
    pub(crate) rope: Rope,
    /// For each layer, how many of the latest tokens a query sees, if not all.
    pub(crate) windows: Vec<Option<usize>>,
}

/// Which projections add a bias.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Biases {
    pub(crate) query_key_value: bool,
    pub(crate) attention_output: bool,
    pub(crate) feed_forward: bool,
}

impl Config {
    /// Defaults are those of transformers' class for the model type.
    pub(crate) fn parse(file: &Fields) -> Result<Self> {
        let model_type = file.text("model_type")?.unwrap_or_default();
        let (class, default_key_value_heads, default_context) = match &model_type[..] {
            "llama" => ("LlamaForCausalLM", None, 2048),
            "mistral" => ("MistralForCausalLM", Some(8), 131_072),
            "qwen2" => ("Qwen2ForCausalLM", Some(32), 32_768),
            _ => return Err(file.refuse("model_type", "only llama, mistral and qwen2 are implemented")),
        };
        refuse_variants(file, class)?;

        let (hidden_size, heads) = (file.count("hidden_size", None)?, file.count("num_attention_heads", None)?);
        let unless_null = default_key_value_heads.filter(|_| !file.map.contains_key("num_key_value_heads"));
        let key_value_heads = file.count("num_key_value_heads", unless_null.or(Some(heads)))?;
        if heads % key_value_heads != 0 {
            return Err(file.refuse("num_key_value_heads", &format!("expected a divisor of the {heads} heads")));
        }
        let head_dim = file.count("head_dim", Some(hidden_size / heads))?;
        if !(1..=MAX_HEAD_DIM).contains(&head_dim) {
            return Err(file.refuse("head_dim", &format!("expected a width from 2 to {MAX_HEAD_DIM}, not {head_dim}")));
        }
        if head_dim % 2 != 0 {
            return Err(file.refuse("head_dim", &format!("rotary embedding needs an even width, not {head_dim}")));
        }
        let layers = file.count("num_hidden_layers", None)?;
        if layers > MAX_LAYERS {
            return Err(file.refuse("num_hidden_layers", &format!("expected at most {MAX_LAYERS}")));
        }
        let context_length = file.count("max_position_embeddings", Some(default_context))?;
        let windows = windows(file, &model_type, layers)?;
        Ok(Self {
            vocab_size: file.count("vocab_size", None)?,
            intermediate_size: file.count("intermediate_size", None)?,
            norm_epsilon: file.positive("rms_norm_eps", Some(1e-6))?,
            tied_head: file.flag("tie_word_embeddings")?,
            biases: biases(file, &model_type)?,
            rope: Rope::parse(file, context_length)?,
            windows: windows.into_iter().map(|window| window.filter(|&window| window < context_length)).collect(),
            model_type,
            hidden_size,
            layers,
            heads,
            key_value_heads,
            head_dim,
            context_length,
        })
    }
}

fn refuse_variants(file: &Fields, class: &str) -> Result<()> {
    let classes: Vec<String> = file.get("architectures", "a list of names")?.unwrap_or_default();
    // Early conversions wrote LLaMAForCausalLM.
    if classes.iter().any(|other| !other.eq_ignore_ascii_case(class)) {
        return Err(file.refuse("architectures", &format!("only {class} is implemented for this model type")));
    }
    if file.text("hidden_act")?.is_some_and(|name| name != "silu" && name != "swish") {
        return Err(file.refuse("hidden_act", "only silu is implemented"));
    }
    if file.value("is_causal").is_some_and(|causal| *causal != true) {
        return Err(file.refuse("is_causal", "only causal attention is implemented"));
    }
    match REFUSED.into_iter().find(|key| file.value(key).is_some_and(|value| *value != false)) {
        Some(key) => Err(file.refuse(key, "that is not implemented")),
        None => Ok(()),
    }
}

fn biases(file: &Fields, model_type: &str) -> Result<Biases> {
    Ok(match model_type {
        "llama" => {
            let attention = file.flag("attention_bias")?;
            Biases { query_key_value: attention, attention_output: attention, feed_forward: file.flag("mlp_bias")? }
        }
        _ => Biases { query_key_value: model_type == "qwen2", ..Biases::default() },
    })
}

fn windows(file: &Fields, model_type: &str, layers: usize) -> Result<Vec<Option<usize>>> {
    let slides = model_type == "mistral" || (model_type == "qwen2" && file.flag("use_sliding_window")?);
    // A null switches the window off, while a missing key means the default.
    let slides = slides && file.map.get("sliding_window").is_none_or(|window| !window.is_null());
    let window = slides.then(|| file.count("sliding_window", Some(4096))).transpose()?;
    let Some(kinds) = file.get::<Vec<String>>("layer_types", "a list of names")? else {
        let first = if model_type == "qwen2" { file.get("max_window_layers", "a count")?.unwrap_or(28) } else { 0 };
        return Ok((0..layers).map(|layer| window.filter(|_| layer >= first)).collect());
    };
    let of_kind = |kind: &String| match &kind[..] {
        "full_attention" => Some(None),
        "sliding_attention" => window.map(Some),
        _ => None,
    };
    let windows = kinds.iter().map(of_kind).collect::<Option<Vec<_>>>().filter(|windows| windows.len() == layers);
    let expected = format!("expected {layers} of full_attention or, with a sliding window, sliding_attention");
    windows.ok_or_else(|| file.refuse("layer_types", &expected))
}
