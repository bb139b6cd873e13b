use std::process::Stdio;

use axlane::llm::testing::TinyModel;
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
fn mistakes_and_a_full_context_fail() {
    let folder = with_tiny(json!({"max_position_embeddings": 8}));
    folder.fails("generate tiny Hi", 1, &["22 tokens", "context of 8"]);
    folder.fails("generate absent Hi", 1, &["absent"]);
    folder.fails("generate tiny/config.json Hi", 1, &["expected a folder"]);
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
