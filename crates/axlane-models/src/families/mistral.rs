//! The model of "Mistral 7B": a Llama without biases, whose layers may see only a window of the latest tokens.

use serde_json::json;

use super::llama;
use crate::{Error, Family, Fields};

pub(super) const FAMILY: Family = Family { model_type: "mistral", class: "Mistral", prepare, ..llama::FAMILY };

fn prepare(settings: &mut Fields) -> Result<(), Error> {
    settings.defaults(json!({
        "max_position_embeddings": 131_072, "num_key_value_heads": 8, "sliding_window": 4096,
        "hidden_act": "silu", "rms_norm_eps": 1e-6,
    }));
    ["attention_bias", "qkv_bias", "mlp_bias"].into_iter().for_each(|key| settings.set(key, false));
    settings.slide(true, &|_| true)
}
