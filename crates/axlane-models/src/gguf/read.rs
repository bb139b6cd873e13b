//! A file's metadata as transformers' settings, and the refusal of what is not implemented.

use axlane_gguf::File;
use axlane_tensor::{Constant, Encoding};
use serde_json::{Map, Value, json};

use super::{Architecture, Names, fields, names};
use crate::{
    FAMILIES, Fields,
    error::{Error, Result},
    store::Weights,
};

/// More than any model has in a layer.
const MAX_EXPERTS: usize = 1 << 16;

const SHARED: [Names; 3] = [
    ("sliding_window", "attention.sliding_window"),
    ("rope_theta", "rope.freq_base"),
    ("original_max_position_embeddings", "rope.scaling.original_context_length"),
];

/// The keys of a scaling of YaRN's kind.
const YARN: [Names; 3] = [
    ("factor", "rope.scaling.factor"),
    ("beta_fast", "rope.scaling.yarn_beta_fast"),
    ("beta_slow", "rope.scaling.yarn_beta_slow"),
];

/// The architecture's keys that are read below without a table, or that change no logit.
const UNDERSTOOD: [&str; 9] = [
    "attention.layer_norm_epsilon",
    "expert_shared_feed_forward_length",
    "pooling_type",
    "rope.dimension_count",
    "rope.scale_linear",
    "rope.scaling.finetuned",
    "rope.scaling.type",
    "tensor_data_layout",
    "use_parallel_residual",
];

/// The settings, and the tensors under GGUF's names with each stack of experts taken apart.
pub(crate) fn read(file: &File) -> Result<(Fields, Weights)> {
    let own = fields(file);
    let name = own.text("general.architecture")?.unwrap_or_default();
    let all = || FAMILIES.iter().filter_map(|family| Some((family.model_type, family.gguf?)));
    let (mut model_type, architecture) = all().find(|pair| pair.1.name == name).ok_or_else(|| {
        let mut known: Vec<_> = all().map(|pair| pair.1.name).collect();
        known.dedup();
        own.refuse("general.architecture", &format!("only these are implemented: {}", known.join(", ")))
    })?;
    let key = |key: &str| format!("{name}.{key}");
    let tables =
        [&names::SIZES[..], &SHARED, &[architecture.epsilon], architecture.counts, architecture.reals].concat();
    let mut settings = own.translated(tables.iter().map(|names| (names.0, key(names.1))));
    let mut stored = tensors(file)?;

    // transformers' defaults for these are not GGUF's, which has none.
    let context = settings.count("max_position_embeddings", None)?;
    settings.positive(architecture.epsilon.0, None)?;
    let (heads, window) = (settings.count("num_attention_heads", None)?, settings.get("sliding_window", "a count")?);
    let window = window.filter(|window| (1..context).contains(window) || (*window > 0 && architecture.has_window()));
    match model_type {
        _ if window.is_none() => settings.set("sliding_window", Value::Null),
        "llama" => model_type = "mistral",
        _ if name.starts_with("qwen") => {
            return Err(settings.refuse("sliding_window", "the file does not say which layers have it"));
        }
        _ => {}
    }
    let embeddings = stored.get("token_embd.weight").and_then(|embeddings| embeddings.shape().first().copied());
    let vocab = embeddings
        .or(settings.get("vocab_size", "a count")?)
        .ok_or_else(|| Error::file(file.path(), "has no matrix \"token_embd.weight\""))?;
    settings.defaults(json!({
        "model_type": model_type, "vocab_size": vocab, "num_key_value_heads": heads,
        "head_dim": settings.count("hidden_size", None)? / heads,
        "tie_word_embeddings": !stored.contains_key("output.weight"),
    }));
    let head_dim = settings.count("head_dim", None)?;
    let turned = own.count(&key("rope.dimension_count"), Some(head_dim))?;
    if turned != head_dim && !architecture.has_long_rope {
        return Err(own.refuse(&key("rope.dimension_count"), &format!("only {head_dim} is implemented for this model")));
    } else if turned != head_dim {
        settings.set("partial_rotary_factor", (turned as f64 + 0.5) / head_dim as f64);
    }
    let scaling = scaling(&own, &name, &mut stored, turned / 2)?;
    refuse_variants(&own, &architecture, &tables, head_dim, scaling.get("attention_factor").is_some())?;
    settings.set("rope_scaling", scaling);
    settings.defaults((architecture.implied)(&settings)?);
    Ok((settings, stored))
}

fn tensors(file: &File) -> Result<Weights> {
    let mut stored = Weights::new();
    for (name, tensor) in file.tensors() {
        let (&[count @ 1..=MAX_EXPERTS, rows, columns], true) = (tensor.shape(), name.ends_with("_exps.weight")) else {
            stored.insert(name.clone(), tensor.clone());
            continue;
        };
        let (bytes, each) = (tensor.stored_bytes(), tensor.stored_bytes().len() / count);
        for expert in 0..count {
            let part = bytes.slice(expert * each..(expert + 1) * each).expect("it is within the stack");
            let matrix = match tensor.encoding() {
                None | Some(Encoding::F32) => Constant::new(tensor.dtype(), &[rows, columns], part),
                Some(encoding) => Constant::encoded(encoding, &[rows, columns], part),
            };
            stored.insert(format!("{name}[{expert}]"), matrix?);
        }
    }
    Ok(stored)
}

/// What `rope_scaling` would be. It takes its tensors out of `stored`.
fn scaling(own: &Fields, architecture: &str, stored: &mut Weights, pairs: usize) -> Result<Map<String, Value>> {
    let key = |key: &str| format!("{architecture}.rope.{key}");
    let factor =
        [key("scaling.factor"), key("scale_linear")].into_iter().find(|key| own.value(key).is_some_and(|x| *x != 0.0));
    let factor = factor.map_or(Ok(1.0), |key| own.positive(&key, None))?;
    let (kind, mut scaling) = (own.text(&key("scaling.type"))?, Map::new());
    let factor = if kind.as_deref() == Some("none") { 1.0 } else { factor };
    for (theirs, name) in names::DIVISORS {
        let Some(tensor) = stored.remove(name) else { continue };
        let values = if tensor.shape() == [pairs] { tensor.to_tensor()?.view().to_f64_vec() } else { Vec::new() };
        if values.is_empty() || !values.iter().all(|divisor| divisor.is_normal() && *divisor > 0.0) {
            return Err(Error::file(own.path(), format!("expected {pairs} positive numbers in {name:?}")));
        }
        scaling.insert(theirs.to_owned(), values.into_iter().map(|divisor| divisor * factor).collect());
    }
    let rope_type = match kind.as_deref() {
        None | Some("none" | "linear" | "longrope") if scaling.contains_key("long_factor") => {
            scaling.insert("attention_factor".into(), own.positive(&key("scaling.attn_factor"), Some(1.0))?.into());
            "longrope"
        }
        None | Some("none" | "linear") if !scaling.is_empty() => "gguf",
        None | Some("none" | "linear") if factor == 1.0 => return Ok(scaling),
        None | Some("linear") => "linear",
        Some("yarn") if scaling.is_empty() => {
            scaling = own.translated(YARN.map(|names| (names.0, format!("{architecture}.{}", names.1)))).map;
            "yarn"
        }
        Some(_) => return Err(own.refuse(&key("scaling.type"), "only none, linear, yarn and longrope are implemented")),
    };
    scaling.extend([("rope_type".into(), rope_type.into()), ("factor".into(), factor.into())]);
    Ok(scaling)
}

/// A key that is not known here may well change the results.
fn refuse_variants(
    own: &Fields,
    architecture: &Architecture,
    tables: &[Names],
    head_dim: usize,
    has_gain: bool,
) -> Result<()> {
    for (key, value) in &own.map {
        let Some(name) = key.strip_prefix(architecture.name).and_then(|rest| rest.strip_prefix('.')) else { continue };
        let only = match name {
            _ if UNDERSTOOD.contains(&name) || tables.iter().chain(&YARN).any(|known| known.1 == name) => continue,
            "rope.scaling.attn_factor" if has_gain => continue,
            "attention.value_length" => json!(head_dim),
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
