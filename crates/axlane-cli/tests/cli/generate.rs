use std::{fs, process::Stdio};

use axlane::{
    DType, Tensor,
    llm::testing::TinyModel,
    tensor::{Constant, safetensors},
};
use serde_json::json;

use crate::{Folder, assert_says, streams};

fn with_tiny(keys: serde_json::Value) -> Folder {
    let folder = Folder::new();
    let tiny = TinyModel::new().config(json!({"tie_word_embeddings": false})).config(keys);
    tiny.write(&folder.path("tiny")).unwrap();
    folder
}

#[test]
fn prints_only_the_continuation_and_reports_its_speed() {
    let folder = with_tiny(json!({}));
    let [text, notes] = folder.succeeds("generate tiny Hi --max-tokens 9");
    assert_says(&notes, &["9 tokens after a prompt of 22", "tokens/s", "p50", "p99"]);
    let report = folder.json("generate tiny Hi --max-tokens 9");
    assert_eq!(text, format!("{}\n", report["text"].as_str().unwrap()));
    assert_eq!((report["tokens"].as_array().unwrap().len(), &report["stop"]), (9, &json!("max_tokens")));
    assert!(["tokens_per_second", "p50_ms", "p99_ms"].iter().all(|&key| report[key].as_f64().unwrap() > 0.0));

    assert_eq!(folder.json("generate tiny Hi --max-tokens 1 --raw")["prompt_tokens"], json!([256, 72, 105]));
    let sampled = |flags: &str| folder.json(&format!("generate tiny Hi --max-tokens 9 {flags}"))["tokens"].clone();
    assert_ne!(sampled("--seed 1"), report["tokens"]);
    assert_eq!(sampled("--seed 1"), sampled("--seed 1 --temperature 1 --threads 1"));
    assert_eq!(sampled("--seed 1 --top-k 1"), report["tokens"]);
}

#[test]
fn an_adapter_gives_the_text_of_the_merged_weights() {
    const MODULE: &str = "model.layers.1.self_attn.v_proj";
    let (folder, tiny) = (Folder::new(), TinyModel::new().config(json!({"tie_word_embeddings": false})));
    ["tiny", "merged"].iter().for_each(|name| tiny.write(&folder.path(name)).unwrap());
    let (down, up) = (Vec::from_iter((0..16).map(|i| f64::from(i % 5 - 2))), Vec::from_iter((-4..4).map(f64::from)));
    let tensor = |shape: &[usize], values: &[f64]| Tensor::from_f64(DType::F32, shape, values).unwrap().into();
    let save = |file: &str, tensors: &[(String, Constant)]| {
        let tensors = Vec::from_iter(tensors.iter().map(|(name, tensor)| (&name[..], tensor)));
        safetensors::save(&folder.path(file), &tensors, &[]).unwrap();
    };

    let settings = json!({"peft_type": "LORA", "r": 1, "lora_alpha": 2, "target_modules": ["v_proj"]});
    folder.write("adapter/adapter_config.json", settings.to_string());
    let factors = [("A", tensor(&[1, 16], &down)), ("B", tensor(&[8, 1], &up))];
    let named = factors.map(|(factor, tensor)| (format!("base_model.model.{MODULE}.lora_{factor}.weight"), tensor));
    save("adapter/adapter_model.safetensors", &named);

    let mut weights = tiny.weights().unwrap();
    let (_, weight) = weights.iter_mut().find(|(name, _)| name.starts_with(MODULE)).unwrap();
    let values = weight.view().unwrap().to_f64_vec().into_iter().enumerate();
    *weight = tensor(&[8, 16], &Vec::from_iter(values.map(|(at, value)| value + 2.0 * up[at / 16] * down[at % 16])));
    save("merged/model.safetensors", &weights);

    let tokens = |model: &str| folder.json(&format!("generate {model} Hi --max-tokens 9"))["tokens"].clone();
    assert_eq!(tokens("tiny --adapter adapter"), tokens("merged"));
    assert_ne!(tokens("tiny"), tokens("merged"));
    folder.fails("generate tiny Hi --adapter merged", 1, &["a whole model, and no adapter"]);

    // One that lies in the model's folder applies unasked, and only once if it is also named.
    tiny.write(&folder.path("adapter")).unwrap();
    assert_eq!([tokens("adapter"), tokens("adapter --adapter adapter")], [tokens("merged"), tokens("merged")]);
    folder.write("data.jsonl", r#"{"text": "Hello"}"#);
    let loss = |model: &str, out: &str| {
        folder.json(&format!("finetune {model} --data data.jsonl --out {out} --steps 1 --resume"))["losses"][0].clone()
    };
    assert!((loss("adapter", "a").as_f64().unwrap() - loss("merged", "b").as_f64().unwrap()).abs() < 1e-4);
    // A run that writes into the model's folder does not take its own adapter for the model's.
    assert_eq!(loss("tiny", "tiny"), loss("tiny", "tiny"));
    fs::remove_file(folder.path("adapter/adapter_model.safetensors")).unwrap();
    folder.fails("generate adapter Hi", 1, &["has no adapter_model.safetensors"]);
}

#[test]
fn a_dash_reads_the_prompt_from_standard_input() {
    let folder = with_tiny(json!({}));
    let piped = |text: &str, code| {
        folder.write("prompt.txt", text);
        let mut command = folder.command("generate tiny - --raw --json --max-tokens 1");
        streams(command.stdin(fs::File::open(folder.path("prompt.txt")).unwrap()).output().unwrap(), code)
    };
    let report: serde_json::Value = piped("a\n\nb\n", 0)[0].parse().unwrap();
    assert_eq!(report["prompt_tokens"], json!([256, 97, 10, 10, 98]));
    assert_says(&piped("", 1)[1], &["standard input is empty"]);
}

#[test]
fn mistakes_and_a_full_context_fail() {
    let folder = with_tiny(json!({"max_position_embeddings": 8}));
    folder.fails("generate tiny Hi", 1, &["22 tokens", "context of 8"]);
    folder.fails("generate absent Hi", 1, &["absent"]);
    folder.fails("generate tiny/tokenizer.json Hi", 1, &["expected a folder"]);
    folder.fails("generate tiny Hi --top-p 2", 1, &["top-p is 2"]);
    folder.fails("generate tiny Hi --raw --system Be", 2, &["--system"]);
    let [text, notes] = streams(folder.command("generate tiny Hi --raw").output().unwrap(), 1);
    assert!(text.len() > 1);
    assert_says(&notes, &["5 tokens", "unfinished", "context of 8"]);
}

#[test]
fn a_closed_pipe_ends_it_quietly() {
    let (folder, (reader, writer)) = (with_tiny(json!({})), std::io::pipe().unwrap());
    drop(reader);
    let [_, notes] = streams(folder.command("generate tiny Hi").stdout(Stdio::from(writer)).output().unwrap(), 0);
    assert!(!notes.contains("--max-tokens") && !notes.contains("error"), "{notes}");
}

#[test]
fn a_chat_is_the_conversation_that_generate_continues() {
    let folder = with_tiny(json!({}));
    let answer = |turns: &[(&str, &str)]| {
        let turns = Vec::from_iter(turns.iter().map(|(role, content)| json!({"role": role, "content": content})));
        folder.write("turns.json", json!(turns).to_string());
        folder.json("generate tiny --messages turns.json --max-tokens 6")["text"].as_str().unwrap().to_owned()
    };
    let opening = [("system", "Be"), ("user", "Hi\nyou")];
    let first = answer(&opening);
    let second = answer(&[opening[0], opening[1], ("assistant", &first), ("user", "More")]);
    folder.write("typed.txt", "Hi\\\r\nyou\n\nMore\n/clear\nHi\\\nyou\n/exit\nunread\n");
    let mut command = folder.command("chat tiny --system Be --max-tokens 6");
    let [text, _] = streams(command.stdin(fs::File::open(folder.path("typed.txt")).unwrap()).output().unwrap(), 0);
    assert_eq!(text, format!("{first}\n{second}\n{first}\n"));
}

#[test]
fn a_prompt_and_a_schema_come_from_files() {
    let folder = with_tiny(json!({}));
    folder.write("prompt.txt", "\u{feff}Hi\r\n");
    folder.write("schema.json", "\u{feff}{\"enum\": [\"ebb tide\"]}");
    let report = folder.json("generate tiny --file prompt.txt --raw --schema schema.json");
    assert_eq!([&report["prompt_tokens"], &report["text"]], [&json!([256, 72, 105]), &json!("\"ebb tide\"")]);
    assert_eq!(folder.json("generate tiny Hi --schema schema.json --stop ti")["text"], "\"ebb ");
    folder.fails("generate tiny Hi --schema prompt.txt", 1, &["prompt.txt", "JSON"]);
}
