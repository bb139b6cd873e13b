use std::fs;

use axlane::{
    DType, Tensor,
    llm::testing::TinyModel,
    tensor::{Constant, safetensors},
};
use serde_json::{Value, json};

use crate::{Folder, assert_says};

fn with_tiny(keys: Value) -> Folder {
    let folder = Folder::new();
    TinyModel::new().config(keys).write(&folder.path("tiny")).unwrap();
    folder.write("prose.txt", "The tide comes in, and the tide goes out.\n");
    folder
}

fn loss(folder: &Folder, model: &str) -> f64 {
    folder.json(&format!("evaluate {model} --data prose.txt --f32-activations"))["loss"].as_f64().unwrap()
}

fn edit(folder: &Folder, file: &str, pointer: &str, value: Value) {
    let mut content: Value = fs::read_to_string(folder.path(file)).unwrap().parse().unwrap();
    *content.pointer_mut(pointer).unwrap() = value;
    folder.write(file, content.to_string());
}

#[test]
fn the_file_is_the_same_model_with_the_same_tokens() {
    let llama3 = json!({"rope_type": "llama3", "factor": 8, "low_freq_factor": 1, "high_freq_factor": 4,
        "original_max_position_embeddings": 16});
    for keys in [
        json!({"attention_bias": true, "mlp_bias": true, "head_dim": 6, "rope_scaling": llama3}),
        json!({"model_type": "qwen2", "tie_word_embeddings": false, "rope_theta": 50, "vocab_size": 270}),
        json!({"model_type": "mistral", "rope_scaling": {"type": "linear", "factor": 4}}),
    ] {
        // Rows this short are stored as f16, which leaves no noise to hide a mistake in.
        let folder = with_tiny(keys.clone());
        folder.succeeds("quantize tiny tiny.gguf --type q4_k_m");
        assert!((loss(&folder, "tiny.gguf") - loss(&folder, "tiny")).abs() < 1e-4, "{keys}");
        for flags in ["", " --raw"] {
            let [ours, source] =
                ["tiny.gguf", "tiny"].map(|x| folder.json(&format!("generate {x} Hi --max-tokens 6{flags}")));
            assert_eq!((&ours["prompt_tokens"], &ours["tokens"]), (&source["prompt_tokens"], &source["tokens"]));
        }
        assert_eq!(folder.json("quantize tiny.gguf again.gguf --type Q4_K_M")["type"], "Q4_K_M");
        assert!(fs::read(folder.path("again.gguf")).unwrap() == fs::read(folder.path("tiny.gguf")).unwrap());
    }
}

#[test]
fn each_type_has_its_encodings_and_stays_near_the_model() {
    let folder = with_tiny(json!({"hidden_size": 32, "intermediate_size": 256, "tie_word_embeddings": false}));
    let exact = loss(&folder, "tiny");
    for (name, encodings, tolerance) in [
        ("Q8_0", json!({"Q8_0": 16}), 0.02),
        ("Q4_0", json!({"Q4_0": 15, "Q8_0": 1}), 0.3),
        ("Q4_K_M", json!({"Q5_0": 12, "Q8_0": 2, "Q4_K": 1, "Q6_K": 1}), 0.2),
        ("Q5_K_M", json!({"Q5_1": 12, "Q8_0": 2, "Q5_K": 1, "Q6_K": 1}), 0.2),
        ("Q6_K", json!({"Q8_0": 14, "Q6_K": 2}), 0.05),
    ] {
        let mut report = folder.json(&format!("quantize tiny out.gguf --type {name}"));
        let found = report["encodings"].as_object_mut().unwrap();
        found.values_mut().for_each(|totals| *totals = totals["tensors"].take());
        assert_eq!((found.remove("F32").unwrap(), &*found), (json!(5), encodings.as_object().unwrap()), "{name}");
        let miss = (loss(&folder, "out.gguf") - exact).abs();
        assert!(0.0 < miss && miss < tolerance, "{name}: {miss}");
    }
    folder.fails("quantize out.gguf again.gguf --type Q4_0", 1, &["out.gguf", "not quantised yet"]);
}

#[test]
fn a_sliding_window_becomes_the_context() {
    let folder = with_tiny(json!({"model_type": "mistral", "sliding_window": 9}));
    assert_says(&folder.succeeds("quantize tiny out.gguf --type Q8_0")[1], &["warning", "sliding_window", "9 tokens"]);
    assert_eq!(folder.json("evaluate out.gguf --data prose.txt")["length"], 9);
}

#[test]
fn what_the_file_cannot_say_is_refused_by_name() {
    let merging = json!({"type": "BPE", "vocab": {"a": 0, "b": 1, "ab": 2}, "merges": [["a", "b"]]});
    for (file, pointer, value, part) in [
        ("tokenizer.json", "/model", merging, "`pre_tokenizer`"),
        ("tokenizer.json", "/model", json!({"type": "Unigram", "unk_id": 0, "vocab": [["a", 0.0]]}), "Unigram"),
        ("tokenizer.json", "/pre_tokenizer/add_prefix_space", json!(true), "add_prefix_space"),
        ("tokenizer.json", "/added_tokens/1/rstrip", json!(true), "<|turn|>"),
        ("tokenizer_config.json", "/bos_token", json!("<|turn|>"), "`post_processor`"),
        ("config.json", "/eos_token_id", json!([1, 2, 3]), "`eos_token_id`"),
    ] {
        let folder = with_tiny(json!({}));
        edit(&folder, &format!("tiny/{file}"), pointer, value);
        folder.fails("quantize tiny out.gguf --type Q8_0", 1, &["cannot express", part]);
        assert!(!folder.path("out.gguf").exists());
    }
    let folder = with_tiny(json!({"model_type": "qwen2", "head_dim": 8}));
    folder.fails("quantize tiny out.gguf --type Q8_0", 1, &["`head_dim`"]);
    folder.fails("quantize tiny out.gguf --type Q3_K", 2, &["Q8_0, Q4_0, Q4_K_M, Q5_K_M, Q6_K"]);

    let folder = with_tiny(json!({}));
    folder.write("data.jsonl", r#"{"text": "ebb"}"#);
    folder.succeeds("finetune tiny --data data.jsonl --out run --steps 1");
    for name in ["adapter_config.json", "adapter_model.safetensors"] {
        fs::copy(folder.path("run").join(name), folder.path("tiny").join(name)).unwrap();
    }
    folder.fails("quantize tiny out.gguf --type Q8_0", 1, &["LoRA adapter in tiny"]);
}

#[test]
fn a_failure_spares_the_inputs_and_an_earlier_file() {
    let folder = with_tiny(json!({}));
    folder.succeeds("quantize tiny out.gguf --type Q8_0");
    let before = fs::read(folder.path("out.gguf")).unwrap();
    for input in ["tiny/model.safetensors", "tiny/tokenizer.json", "tiny/config.json"] {
        folder.fails(&format!("quantize tiny {input} --type Q8_0"), 1, &["would destroy", input]);
    }
    folder.fails("quantize out.gguf out.gguf --type Q8_0", 1, &["would destroy"]);

    let (name, mut weights) = ("model.layers.1.mlp.up_proj.weight", TinyModel::new().weights().unwrap());
    let damaged = Constant::from(Tensor::from_f64(DType::BF16, &[24, 16], &[f64::NAN; 24 * 16]).unwrap());
    weights.iter_mut().find(|weight| weight.0 == name).unwrap().1 = damaged;
    let weights = Vec::from_iter(weights.iter().map(|(name, weight)| (&name[..], weight)));
    safetensors::save(&folder.path("tiny/model.safetensors"), &weights, &[]).unwrap();
    folder.fails("quantize tiny out.gguf --type Q8_0", 1, &[name, "NaN"]);
    assert!(fs::read(folder.path("out.gguf")).unwrap() == before);
    folder.fails("evaluate tiny --data prose.txt", 1, &["not finite"]);
}
