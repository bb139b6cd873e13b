//! The model of the "Qwen2 Technical Report": a Llama whose queries, keys and values have biases.

use serde_json::json;

use super::llama;
use crate::{Error, Family, Fields, gguf::Architecture};

pub(super) const FAMILY: Family = Family {
    model_type: "qwen2",
    class: "Qwen2",
    prepare,
    gguf: Some(Architecture { name: "qwen2", has_head_dim: false, ..Architecture::USUAL }),
    ..llama::FAMILY
};

fn prepare(settings: &mut Fields) -> Result<(), Error> {
    settings.defaults(json!({
        "max_position_embeddings": 32_768, "num_key_value_heads": 32, "sliding_window": 4096,
        "hidden_act": "silu", "rms_norm_eps": 1e-6,
    }));
    ["attention_bias", "qkv_bias", "mlp_bias"].into_iter().for_each(|key| settings.set(key, key == "qkv_bias"));
    let first: usize = settings.get("max_window_layers", "a count")?.unwrap_or(28);
    settings.slide(settings.flag("use_sliding_window")?, &|layer| layer >= first)
}
