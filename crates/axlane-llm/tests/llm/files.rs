//! Files that are wrong, or ask for what is not implemented.

use std::fs;

use axlane_llm::testing::TinyModel;
use axlane_tensor::{DType, Tensor, safetensors};
use serde_json::json;

use crate::{assert_fails, load_after, set};

#[test]
fn configurations_are_refused_by_name() {
    for (keys, named) in [
        (json!({"model_type": "gemma"}), "`model_type` is \"gemma\""),
        (json!({"architectures": ["LlamaForSequenceClassification"]}), "LlamaForSequenceClassification"),
        (json!({"hidden_act": "xielu"}), "`hidden_act` is \"xielu\""),
        (json!({"quantization_config": {"bits": 4}}), "`quantization_config`"),
        (json!({"rope_interleaved": true}), "`rope_interleaved`"),
        (json!({"is_causal": false}), "`is_causal`"),
        (json!({"partial_rotary_factor": 0.5}), "`partial_rotary_factor`"),
        (json!({"rope_scaling": {"type": "mrope", "factor": 2}}), "`rope_scaling.type` is \"mrope\""),
        (json!({"rope_parameters": {"rope_type": "dynamic"}}), "`rope_parameters.factor` is missing"),
        (json!({"rope_parameters": {"rope_type": "linear"}}), "`rope_parameters.factor` is missing"),
        (json!({"rope_parameters": {"full_attention": {}}}), "`rope_parameters.full_attention`"),
        (json!({"layer_types": ["full_attention", "linear_attention"]}), "`layer_types`"),
        (json!({"num_key_value_heads": 3}), "`num_key_value_heads` is 3"),
        (json!({"num_attention_heads": 0}), "`num_attention_heads` is 0"),
        (json!({"num_hidden_layers": 2_000_000_000}), "`num_hidden_layers`"),
        (json!({"head_dim": 5}), "`head_dim` is 5"),
        (json!({"vocab_size": "many"}), "`vocab_size` is \"many\""),
        (json!({"eos_token_id": -1}), "`eos_token_id` is -1"),
        (json!({"intermediate_size": 32}), "gate_proj.weight\" has the shape [24, 16]"),
        (json!({"tie_word_embeddings": false}), "no tensor \"lm_head.weight\""),
        (json!({"num_hidden_layers": 1}), "holds \"model.layers.1."),
    ] {
        assert_fails(load_after(&TinyModel::new(), |folder| set(folder, "config.json", keys)), &[named]);
    }
}

#[test]
fn missing_and_damaged_files_are_named() {
    let sharded = TinyModel::new().shards(2);
    for file in ["config.json", "tokenizer.json", "model.safetensors.index.json", "model-1.safetensors"] {
        assert_fails(load_after(&sharded, |folder| fs::remove_file(folder.join(file)).unwrap()), &["has no", file]);
        assert_fails(load_after(&sharded, |folder| fs::write(folder.join(file), "{\"a").unwrap()), &[file]);
    }
    let outside = json!({"weight_map": {"x": "../model-0.safetensors"}});
    assert_fails(load_after(&sharded, |folder| set(folder, "model.safetensors.index.json", outside)), &["inside"]);
    assert_fails(load_after(&TinyModel::new().dtype(DType::F64), |_| {}), &["as f64"]);
}

#[test]
fn a_tied_head_that_was_saved_is_used_only_if_it_differs() {
    let (tiny, weights) = (TinyModel::new(), TinyModel::new().weights().unwrap());
    for (head, is_bank) in
        [(weights[0].1.clone(), false), (Tensor::zeros(DType::BF16, &[259, 16]).unwrap().into(), true)]
    {
        let tensors = weights.iter().map(|(name, tensor)| (&name[..], tensor)).chain([("lm_head.weight", &head)]);
        let model = load_after(&tiny, |folder| {
            safetensors::save(&folder.join("model.safetensors"), &Vec::from_iter(tensors), &[]).unwrap();
        });
        assert_eq!(model.unwrap().logits_program().unwrap().find("lm_head.weight").is_some(), is_bank);
    }
}
