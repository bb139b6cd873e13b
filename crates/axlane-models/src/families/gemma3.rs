//! The text model of the "Gemma 3 Technical Report". Most layers see only a window, and norms surround each block.

use axlane_ir::Var;
use serde_json::{Value, json};

use crate::{
    Body, Error, Family, Fields,
    gguf::Architecture,
    layers::{Module, Result, Rope, Sequence, Turns},
};

pub(super) const FAMILY: Family = Family {
    model_type: "gemma3_text",
    class: "Gemma3",
    base: "model",
    prepare,
    body: Body::Decoder(model),
    tied: ["lm_head", "embed_tokens"],
    unused: &[],
    gguf: Some(Architecture {
        name: "gemma3",
        modules: &[
            ("post_attention_layernorm", "post_attention_norm"),
            ("pre_feedforward_layernorm", "ffn_norm"),
            ("post_feedforward_layernorm", "post_ffw_norm"),
        ],
        counts: &[("sliding_window", "attention.sliding_window")],
        reals: &[
            ("rope_local_base_freq", "rope.freq_base_swa"),
            ("final_logit_softcapping", "final_logit_softcapping"),
        ],
        norm_offset: 1.0,
        implied,
        ..Architecture::USUAL
    }),
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.defaults(json!({
        "max_position_embeddings": 131_072, "num_key_value_heads": 4, "head_dim": 256, "sliding_window": 4096,
        "hidden_activation": "gelu_pytorch_tanh", "rms_norm_eps": 1e-6, "query_pre_attn_scalar": 256,
        "tie_word_embeddings": true,
    }));
    settings.alias("hidden_act", "hidden_activation");
    settings.only("use_bidirectional_attention", false)?;
    settings.only("attn_logit_softcapping", Value::Null)?;
    settings.rope_by_kind([("rope_theta", 1e6, true), ("rope_local_base_freq", 1e4, false)])?;
    let period = settings.count("sliding_window_pattern", Some(6))?;
    settings.slide(true, &|layer| !(layer + 1).is_multiple_of(period))
}

fn implied(settings: &Fields) -> std::result::Result<Value, Error> {
    let (layers, slides) = (settings.layer_count()?, settings.value("sliding_window").is_some());
    let kind = |layer: usize| if slides && !layer.is_multiple_of(6) { "sliding_attention" } else { "full_attention" };
    // llama.cpp knows the one model whose queries are scaled in another way by its depth.
    let scalar = match layers {
        62 => settings.count("hidden_size", None)? / settings.count("num_attention_heads", None)?,
        _ => settings.count("head_dim", None)?,
    };
    Ok(json!({
        "hidden_act": "gelu_pytorch_tanh", "query_pre_attn_scalar": scalar,
        "layer_types": Vec::from_iter((1..=layers).map(kind)),
    }))
}

fn model(m: &Module<'_>, sequence: &mut Sequence<'_>, tokens: Var) -> Result<Var> {
    let (config, [global, local]) = (sequence.config, Rope::by_kind(m.settings, sequence.config.head_dim)?);
    let (global, local) = (sequence.turns(&global)?, sequence.turns(&local)?);
    let x = m.embedding("embed_tokens", tokens, ("vocab", config.vocab_size), ("embed", config.hidden_size))?;
    let mut x = m.b.mul(x, (config.hidden_size as f64).sqrt())?;
    for (index, slides) in m.settings.sliding_layers()?.into_iter().enumerate() {
        let (layer, turns) = (m.at(format!("layers.{index}")), if slides { local } else { global });
        let change = attention(&layer.at("self_attn"), sequence, index, turns, norm(&layer, "input_layernorm", x)?)?;
        x = layer.b.add(x, norm(&layer, "post_attention_layernorm", change)?)?;
        let normal = norm(&layer, "pre_feedforward_layernorm", x)?;
        let change = layer.at("mlp").gated_feed_forward(normal, config.intermediate_size, false)?;
        x = layer.result(layer.b.add(x, norm(&layer, "post_feedforward_layernorm", change)?)?)?;
    }
    norm(m, "norm", x)
}

fn attention(m: &Module<'_>, sequence: &mut Sequence<'_>, layer: usize, turns: Turns, x: Var) -> Result<Var> {
    let (config, has_bias) = (sequence.config, m.settings.flag("attention_bias")?);
    let heads = |name, axis| m.heads(name, x, axis, config.head_dim, has_bias);
    let q = turns.apply(&m.b, norm(m, "q_norm", heads("q_proj", ("head", config.heads))?)?)?;
    let k = turns.apply(&m.b, norm(m, "k_norm", heads("k_proj", ("group", config.key_value_heads))?)?)?;
    let v = heads("v_proj", ("group", config.key_value_heads))?;
    let scale = m.settings.positive("query_pre_attn_scalar", None)?.sqrt().recip();
    m.linear("o_proj", sequence.attend(m, layer, [q, k, v], Some(scale))?, ("embed", config.hidden_size), has_bias)
}

fn norm(m: &Module<'_>, name: &str, x: Var) -> Result<Var> {
    m.rms_norm(name, x, m.settings.positive("rms_norm_eps", None)?, 1.0)
}
