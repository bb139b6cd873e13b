//! The dense model of the "Qwen3 Technical Report": a Llama that normalises each head's queries and keys.

use axlane_ir::Var;
use serde_json::json;

use crate::{
    Body, Error, Family, Fields,
    gguf::Architecture,
    layers::{Module, Result, Rope, Sequence, Turns},
};

pub(super) const FAMILY: Family = Family {
    model_type: "qwen3",
    class: "Qwen3",
    base: "model",
    prepare,
    body: Body::Decoder(|m, sequence, tokens| model(m, sequence, tokens, &feed_forward)),
    tied: ["lm_head", "embed_tokens"],
    unused: &[],
    gguf: Some(Architecture { name: "qwen3", ..Architecture::USUAL }),
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({
        "max_position_embeddings": 32_768, "num_key_value_heads": 32, "head_dim": 128, "sliding_window": 4096,
        "hidden_act": "silu", "rms_norm_eps": 1e-6,
    }));
    let first: usize = settings.get("max_window_layers", "a count")?.unwrap_or(28);
    settings.slide(settings.flag("use_sliding_window")?, &|layer| layer >= first)
}

/// `mlp` writes the feed-forward block of the layer with this number.
pub(super) fn model(
    m: &Module<'_>,
    sequence: &mut Sequence<'_>,
    tokens: Var,
    mlp: &dyn Fn(&Module<'_>, usize, Var) -> Result<Var>,
) -> Result<Var> {
    let config = sequence.config;
    let turns = sequence.turns(&Rope::read(m.settings, config.head_dim)?)?;
    let mut x = m.embedding("embed_tokens", tokens, ("vocab", config.vocab_size), ("embed", config.hidden_size))?;
    for index in 0..config.layers {
        let layer = m.at(format!("layers.{index}"));
        let normal = norm(&layer, "input_layernorm", x)?;
        x = layer.b.add(x, attention(&layer.at("self_attn"), sequence, index, turns, normal)?)?;
        let normal = norm(&layer, "post_attention_layernorm", x)?;
        x = layer.result(layer.b.add(x, mlp(&layer.at("mlp"), index, normal)?)?)?;
    }
    norm(m, "norm", x)
}

fn attention(m: &Module<'_>, sequence: &mut Sequence<'_>, layer: usize, turns: Turns, x: Var) -> Result<Var> {
    let (config, has_bias) = (sequence.config, m.settings.flag("attention_bias")?);
    let heads = |name, axis| m.heads(name, x, axis, config.head_dim, has_bias);
    let q = turns.apply(&m.b, norm(m, "q_norm", heads("q_proj", ("head", config.heads))?)?)?;
    let k = turns.apply(&m.b, norm(m, "k_norm", heads("k_proj", ("group", config.key_value_heads))?)?)?;
    let v = heads("v_proj", ("group", config.key_value_heads))?;
    m.linear("o_proj", sequence.attend(m, layer, [q, k, v], None)?, ("embed", config.hidden_size), has_bias)
}

pub(super) fn feed_forward(m: &Module<'_>, _layer: usize, x: Var) -> Result<Var> {
    m.gated_feed_forward(x, m.settings.count("intermediate_size", None)?, false)
}

fn norm(m: &Module<'_>, name: &str, x: Var) -> Result<Var> {
    m.rms_norm(name, x, m.settings.positive("rms_norm_eps", None)?, 0.0)
}
