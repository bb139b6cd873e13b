//! The model of "LLaMA: Open and Efficient Foundation Language Models", with Llama 2's grouped key heads.

use axlane_ir::Var;
use serde_json::json;

use crate::{
    Body, Error, Family, Fields,
    gguf::Architecture,
    layers::{Module, Result, Rope, Sequence, Turns},
};

pub(super) const FAMILY: Family = Family {
    model_type: "llama",
    class: "Llama",
    base: "model",
    prepare,
    body: Body::Decoder(model),
    tied: ["lm_head", "embed_tokens"],
    unused: &[],
    gguf: Some(Architecture { name: "llama", rotates_neighbours: true, ..Architecture::USUAL }),
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({"max_position_embeddings": 2048, "hidden_act": "silu", "rms_norm_eps": 1e-6}));
    settings.set("qkv_bias", settings.flag("attention_bias")?);
    settings.slide(false, &|_| false)
}

pub(super) fn model(m: &Module<'_>, sequence: &mut Sequence<'_>, tokens: Var) -> Result<Var> {
    let (config, epsilon) = (sequence.config, m.settings.positive("rms_norm_eps", None)?);
    let turns = sequence.turns(&Rope::read(m.settings, config.head_dim)?)?;
    let mut x = m.embedding("embed_tokens", tokens, ("vocab", config.vocab_size), ("embed", config.hidden_size))?;
    for index in 0..config.layers {
        let layer = m.at(format!("layers.{index}"));
        let normal = layer.rms_norm("input_layernorm", x, epsilon, 0.0)?;
        x = layer.b.add(x, attention(&layer.at("self_attn"), sequence, index, turns, normal)?)?;
        let normal = layer.rms_norm("post_attention_layernorm", x, epsilon, 0.0)?;
        let change =
            layer.at("mlp").gated_feed_forward(normal, config.intermediate_size, m.settings.flag("mlp_bias")?)?;
        x = layer.result(layer.b.add(x, change)?)?;
    }
    m.rms_norm("norm", x, epsilon, 0.0)
}

fn attention(m: &Module<'_>, sequence: &mut Sequence<'_>, layer: usize, turns: Turns, x: Var) -> Result<Var> {
    let (config, has_bias) = (sequence.config, m.settings.flag("qkv_bias")?);
    let heads = |name, axis| m.heads(name, x, axis, config.head_dim, has_bias);
    let q = turns.apply(&m.b, heads("q_proj", ("head", config.heads))?)?;
    let k = turns.apply(&m.b, heads("k_proj", ("group", config.key_value_heads))?)?;
    let v = heads("v_proj", ("group", config.key_value_heads))?;
    let mixed = sequence.attend(m, layer, [q, k, v], None)?;
    m.linear("o_proj", mixed, ("embed", config.hidden_size), m.settings.flag("attention_bias")?)
}
