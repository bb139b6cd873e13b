//! The model of the "Phi-3 Technical Report": a Llama with its projections joined, which may turn only part of a head.

use axlane_ir::Var;
use serde_json::json;

use crate::{
    Body, Error, Family, Fields,
    gguf::Architecture,
    layers::{Module, Result, Rope, Sequence, Turns},
};

pub(super) const FAMILY: Family = Family {
    model_type: "phi3",
    class: "Phi3",
    base: "model",
    prepare,
    body: Body::Decoder(model),
    tied: ["lm_head", "embed_tokens"],
    unused: &[],
    gguf: Some(Architecture {
        name: "phi3",
        modules: &[("self_attn.qkv_proj", "attn_qkv"), ("mlp.gate_up_proj", "ffn_up")],
        has_head_dim: false,
        has_long_rope: true,
        ..Architecture::USUAL
    }),
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({
        "max_position_embeddings": 4096, "original_max_position_embeddings": 4096,
        "hidden_act": "silu", "rms_norm_eps": 1e-5,
    }));
    // The first releases had other names for it.
    for key in ["rope_scaling", "rope_parameters"] {
        if let Some(mut rope) = settings.object(key)?
            && matches!(rope.text("rope_type")?.or(rope.text("type")?).as_deref(), Some("su" | "yarn"))
        {
            rope.set("rope_type", "longrope");
            settings.set(key, rope.map);
        }
    }
    settings.slide(true, &|_| true)
}

fn model(m: &Module<'_>, sequence: &mut Sequence<'_>, tokens: Var) -> Result<Var> {
    let (config, epsilon) = (sequence.config, m.settings.positive("rms_norm_eps", None)?);
    let turns = sequence.turns(&Rope::partial(m.settings, config.head_dim)?)?;
    let mut x = m.embedding("embed_tokens", tokens, ("vocab", config.vocab_size), ("embed", config.hidden_size))?;
    for index in 0..config.layers {
        let layer = m.at(format!("layers.{index}"));
        let normal = layer.rms_norm("input_layernorm", x, epsilon, 0.0)?;
        x = layer.b.add(x, attention(&layer.at("self_attn"), sequence, index, turns, normal)?)?;
        let normal = layer.rms_norm("post_attention_layernorm", x, epsilon, 0.0)?;
        x = layer.result(layer.b.add(x, feed_forward(&layer.at("mlp"), normal, config.intermediate_size)?)?)?;
    }
    m.rms_norm("norm", x, epsilon, 0.0)
}

fn attention(m: &Module<'_>, sequence: &mut Sequence<'_>, layer: usize, turns: Turns, x: Var) -> Result<Var> {
    let config = sequence.config;
    let (heads, groups) = (("head", config.heads), ("group", config.key_value_heads));
    let widths = [heads, groups, groups].map(|axis| axis.1 * config.head_dim);
    let [q, k, v] = m.chunks(m.linear("qkv_proj", x, ("heads", widths.iter().sum()), false)?, widths)?;
    let (q, k) = (turns.apply(&m.b, m.split_heads(q, heads)?)?, turns.apply(&m.b, m.split_heads(k, groups)?)?);
    let mixed = sequence.attend(m, layer, [q, k, m.split_heads(v, groups)?], None)?;
    m.linear("o_proj", mixed, ("embed", config.hidden_size), false)
}

fn feed_forward(m: &Module<'_>, x: Var, inner: usize) -> Result<Var> {
    let [gate, up] = m.chunks(m.linear("gate_up_proj", x, ("inner", 2 * inner), false)?, [inner; 2])?;
    m.linear("down_proj", m.b.mul(m.activate("hidden_act", gate)?, up)?, m.width(x, "embed")?, false)
}
