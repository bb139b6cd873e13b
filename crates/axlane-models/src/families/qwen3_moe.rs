//! Qwen3 with mixtures of experts for feed-forward blocks.

use axlane_ir::Var;
use serde_json::json;

use super::qwen3;
use crate::{
    Body, Error, Family, Fields,
    gguf::Architecture,
    layers::{Experts, Module, Result},
};

pub(super) const FAMILY: Family = Family {
    model_type: "qwen3_moe",
    class: "Qwen3Moe",
    prepare,
    body: Body::Decoder(|m, sequence, tokens| qwen3::model(m, sequence, tokens, &feed_forward)),
    gguf: Some(Architecture {
        name: "qwen3moe",
        counts: &[
            ("num_local_experts", "expert_count"),
            ("num_experts_per_tok", "expert_used_count"),
            ("moe_intermediate_size", "expert_feed_forward_length"),
        ],
        implied: |_| Ok(json!({"hidden_act": "silu", "norm_topk_prob": true})),
        ..Architecture::USUAL
    }),
    ..qwen3::FAMILY
};

fn prepare(settings: &mut Fields) -> std::result::Result<(), Error> {
    settings.alias("num_local_experts", "num_experts");
    settings.defaults(json!({
        "max_position_embeddings": 32_768, "num_key_value_heads": 4, "sliding_window": 4096,
        "hidden_act": "silu", "rms_norm_eps": 1e-6, "intermediate_size": 6144,
    }));
    settings.slide(settings.flag("use_sliding_window")?, &|_| true)
}

fn feed_forward(m: &Module<'_>, layer: usize, x: Var) -> Result<Var> {
    let settings = m.settings;
    let dense: Vec<usize> = settings.get("mlp_only_layers", "a list of layers")?.unwrap_or_default();
    if dense.contains(&layer) || !(layer + 1).is_multiple_of(settings.count("decoder_sparse_step", Some(1))?) {
        return qwen3::feed_forward(m, layer, x);
    }
    let experts = Experts {
        count: settings.count("num_local_experts", Some(128))?,
        used: settings.count("num_experts_per_tok", Some(8))?,
        inner: settings.count("moe_intermediate_size", Some(768))?,
        normalizes: settings.flag("norm_topk_prob")?,
    };
    m.mixture_of_experts(x, experts)
}
