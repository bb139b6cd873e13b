//! The model of "Language Models are Unsupervised Multitask Learners", with learnt positions and layer norms.

use axlane_ir::Var;
use serde_json::{Value, json};

use crate::{
    Body, Error, Family, Fields,
    gguf::Architecture,
    layers::{Module, Result, Sequence},
};

pub(super) const FAMILY: Family = Family {
    model_type: "gpt2",
    class: "GPT2",
    base: "transformer",
    prepare,
    body: Body::Decoder(model),
    tied: ["lm_head", "wte"],
    unused: &[".attn.bias", ".attn.masked_bias"],
    gguf: Some(Architecture {
        name: "gpt2",
        layers: "transformer.h",
        modules: &[
            ("transformer.wte", "token_embd"),
            ("transformer.wpe", "position_embd"),
            ("transformer.ln_f", "output_norm"),
            ("ln_1", "attn_norm"),
            ("attn.c_attn", "attn_qkv"),
            ("attn.c_proj", "attn_output"),
            ("ln_2", "ffn_norm"),
            ("mlp.c_fc", "ffn_up"),
            ("mlp.c_proj", "ffn_down"),
        ],
        counts: &[("n_inner", "feed_forward_length")],
        epsilon: ("layer_norm_epsilon", "attention.layer_norm_epsilon"),
        has_head_dim: false,
        is_transposed: true,
        implied: |_| {
            Ok(json!({"hidden_act": "gelu_new", "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false}))
        },
        ..Architecture::USUAL
    }),
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.alias("hidden_size", "n_embd");
    settings.alias("num_hidden_layers", "n_layer");
    settings.alias("num_attention_heads", "n_head");
    settings.alias("max_position_embeddings", "n_positions");
    settings.alias("hidden_act", "activation_function");
    settings.set("num_key_value_heads", Value::Null);
    settings.set("head_dim", Value::Null);
    let inner = 4 * settings.count("hidden_size", None)?;
    settings.set("intermediate_size", settings.count("n_inner", Some(inner))?);
    settings.set("n_inner", settings.count("intermediate_size", None)?);
    settings.defaults(json!({
        "max_position_embeddings": 1024, "hidden_act": "gelu_new", "layer_norm_epsilon": 1e-5,
        "scale_attn_weights": true, "scale_attn_by_inverse_layer_idx": false, "tie_word_embeddings": true,
    }));
    settings.slide(false, &|_| false)
}

fn model(m: &Module<'_>, sequence: &mut Sequence<'_>, tokens: Var) -> Result<Var> {
    let (config, epsilon) = (sequence.config, m.settings.positive("layer_norm_epsilon", None)?);
    let embed = ("embed", config.hidden_size);
    let x = m.embedding("wte", tokens, ("vocab", config.vocab_size), embed)?;
    let mut x = m.b.add(x, m.embedding("wpe", sequence.positions, ("position", config.context_length), embed)?)?;
    for index in 0..config.layers {
        let layer = m.at(format!("h.{index}"));
        x = layer
            .b
            .add(x, attention(&layer.at("attn"), sequence, index, layer.layer_norm("ln_1", x, epsilon, true)?)?)?;
        let (mlp, normal) = (layer.at("mlp"), layer.layer_norm("ln_2", x, epsilon, true)?);
        let hidden =
            mlp.activate("hidden_act", mlp.transposed_linear("c_fc", normal, ("inner", config.intermediate_size))?)?;
        x = layer.result(layer.b.add(x, mlp.transposed_linear("c_proj", hidden, embed)?)?)?;
    }
    m.layer_norm("ln_f", x, epsilon, true)
}

fn attention(m: &Module<'_>, sequence: &mut Sequence<'_>, layer: usize, x: Var) -> Result<Var> {
    let width = sequence.config.hidden_size;
    let (heads, dim) = m.head_sizes(width)?;
    let [q, k, v] = m.chunks(m.transposed_linear("c_attn", x, ("heads", 3 * width))?, [width; 3])?;
    let [k, v] = [k, v].map(|x| m.split_heads(x, ("group", heads.1)));
    let mut scale = if m.settings.flag("scale_attn_weights")? { (dim as f64).sqrt().recip() } else { 1.0 };
    if m.settings.flag("scale_attn_by_inverse_layer_idx")? {
        scale /= (layer + 1) as f64;
    }
    let mixed = sequence.attend(m, layer, [m.split_heads(q, heads)?, k?, v?], Some(scale))?;
    m.transposed_linear("c_proj", mixed, ("embed", width))
}
