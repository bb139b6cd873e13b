//! A file's metadata as a configuration, and the refusal of what is not implemented.

use axlane_gguf::{Array, File};
use axlane_tensor::Constant;
use serde_json::json;

use super::{array, fields, names, translated};
use crate::{
    Config,
    checkpoint::{EMBEDDINGS, HEAD},
    config::Biases,
    error::{Error, Result},
    files::Fields,
};

/// The architecture's keys, besides [`names::SETTINGS`], that are read below or that change no logit.
const UNDERSTOOD: [&str; 9] = [
    "attention.layer_norm_epsilon",
    "pooling_type",
    "rope.scale_linear",
    "rope.scaling.factor",
    "rope.scaling.finetuned",
    "rope.scaling.original_context_length",
    "rope.scaling.type",
    "tensor_data_layout",
    "use_parallel_residual",
];

pub(crate) fn config(file: &File) -> Result<Config> {
    let own = fields(file);
    let architecture = own.text("general.architecture")?.filter(|name| name == "llama" || name == "qwen2");
    let architecture = architecture.ok_or_else(|| {
        own.refuse("general.architecture", "only llama, which Mistral is too, and qwen2 are implemented")
    })?;
    let prefix = &format!("{architecture}.");
    let mut settings = translated(&own, names::SETTINGS.map(|(theirs, key)| (theirs, format!("{prefix}{key}"))));
    // transformers' defaults for these are not GGUF's, which has none.
    let context = settings.count("max_position_embeddings", None)?;
    settings.positive("rms_norm_eps", None)?;
    let slides = (1..context).contains(&settings.get("sliding_window", "a count")?.unwrap_or(0));
    if slides && architecture == "qwen2" {
        return Err(settings.refuse("sliding_window", "the file does not say which of Qwen2's layers have it"));
    }
    let weight = |name: &str| stored(file, &names::tensor(name));
    let embeddings = weight(EMBEDDINGS).and_then(|embeddings| embeddings.shape().first());
    let embeddings = embeddings.ok_or_else(|| Error::file(file.path(), "has no matrix \"token_embd.weight\""))?;
    let heads = settings.count("num_attention_heads", None)?;
    for (key, value) in [
        ("model_type", json!(if slides { "mistral" } else { &architecture })),
        ("vocab_size", json!(embeddings)),
        ("num_key_value_heads", json!(heads)),
        ("tie_word_embeddings", json!(weight(HEAD).is_none())),
        ("rope_scaling", json!({"type": "linear", "factor": rope_factor(&own, prefix)?})),
    ] {
        settings.map.entry(key).or_insert(value);
    }
    let mut config = Config::parse(&settings)?;
    refuse_variants(&own, prefix, &config)?;

    let has_bias = |module: &str| weight(&format!("model.layers.0.{module}.bias")).is_some();
    let [query_key_value, attention_output, feed_forward] =
        ["self_attn.q_proj", "self_attn.o_proj", "mlp.up_proj"].map(has_bias);
    config.biases = Biases { query_key_value, attention_output, feed_forward };
    if let Some(divisors) = stored(file, names::ROPE_DIVISORS) {
        let pairs = config.head_dim / 2;
        let values = if divisors.shape() == [pairs] { divisors.to_tensor()?.view().to_f64_vec() } else { Vec::new() };
        if values.is_empty() || !values.iter().all(|divisor| divisor.is_normal() && *divisor > 0.0) {
            return Err(Error::file(
                file.path(),
                format!("expected {pairs} positive numbers in {:?}", names::ROPE_DIVISORS),
            ));
        }
        config.rope.divisors = values;
    }
    Ok(config)
}

fn stored<'a>(file: &'a File, name: &str) -> Option<&'a Constant> {
    file.tensors().iter().find(|tensor| tensor.0 == name).map(|tensor| &tensor.1)
}

/// What every frequency is divided by.
fn rope_factor(own: &Fields, prefix: &str) -> Result<f64> {
    let [kind, newer, older] =
        ["scaling.type", "scaling.factor", "scale_linear"].map(|key| format!("{prefix}rope.{key}"));
    let factor = if own.value(&newer).is_some() { newer } else { older };
    match own.text(&kind)?.as_deref() {
        Some("none") => Ok(1.0),
        None | Some("linear") if own.value(&factor).is_some_and(|factor| *factor == 0.0) => Ok(1.0),
        None | Some("linear") => own.positive(&factor, Some(1.0)),
        Some(_) => Err(own.refuse(&kind, "only none and linear are implemented")),
    }
}

/// A key that is not known here may well change the results.
fn refuse_variants(own: &Fields, prefix: &str, config: &Config) -> Result<()> {
    for (key, value) in &own.map {
        let Some(name) = key.strip_prefix(prefix) else { continue };
        let only = match name {
            _ if UNDERSTOOD.contains(&name) || names::SETTINGS.iter().any(|known| known.1 == name) => continue,
            "attention.value_length" | "rope.dimension_count" => json!(config.head_dim),
            "attention.causal" => json!(true),
            "expert_count" | "expert_used_count" => json!(0),
            "rope.scaling.attn_factor" => json!(1.0),
            _ => return Err(own.refuse(key, "that is not implemented")),
        };
        if *value != only {
            return Err(own.refuse(key, &format!("only {only} is implemented for this model")));
        }
    }
    Ok(())
}

/// What `generation_config.json` would say.
pub(crate) fn generation(file: &File) -> Fields {
    let mut settings = translated(&fields(file), names::GENERATION.map(|(theirs, key)| (theirs, key.to_owned())));
    if let Some(Array::I32(tokens)) = array(file, "tokenizer.ggml.suppress_tokens") {
        settings.map.insert("suppress_tokens".to_owned(), json!(tokens));
    }
    settings
}
