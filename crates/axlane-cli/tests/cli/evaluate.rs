use axlane::llm::testing::TinyModel;
use serde_json::json;

use crate::{Folder, assert_says};

fn with_tiny() -> Folder {
    let folder = Folder::new();
    TinyModel::new().write(&folder.path("tiny")).unwrap();
    folder
}

#[test]
fn gives_the_loss_that_fine_tuning_starts_from() {
    let folder = with_tiny();
    folder.write("data.jsonl", "{\"text\": \"ebb and flow\"}\n{\"prompt\": \"2+2=\", \"completion\": \"4\"}\n");
    let (report, run) = (folder.json("evaluate tiny --data data.jsonl"), "finetune tiny --data data.jsonl --out run");
    let losses = folder.json(&format!("{run} --batch 2 --steps 3 --lr 0.01"))["losses"].take();
    let loss = report["loss"].as_f64().unwrap();
    assert!((loss - losses[0].as_f64().unwrap()).abs() < 1e-5, "{report} {losses}");
    assert_eq!((&report["tokens"], &report["examples"]), (&json!(15), &json!(2)));
    assert!(folder.json("evaluate tiny --data data.jsonl --adapter run")["loss"].as_f64().unwrap() < loss - 0.01);

    let [result, notes] = folder.succeeds("evaluate tiny --data data.jsonl --length 8");
    assert_says(&result, &["Loss", "Perplexity", "9 tokens in 2 examples of at most 8"]);
    assert_says(&notes, &["1 example cut to 8 tokens (line 1)"]);
}

#[test]
fn every_token_of_a_plain_text_counts() {
    let folder = with_tiny();
    folder.write("prose.TXT", "{ebb}\n\nand flow\n");
    folder.write("prose.raw", "ebb");
    assert_says(&folder.succeeds("evaluate tiny --data prose.TXT --length 5")[0], &["15 tokens in 4 windows"]);
    folder.fails("evaluate tiny --data prose.raw", 1, &["prose.raw, line 1", "--format text"]);
    assert_eq!(folder.json("evaluate tiny --data prose.raw --text")["tokens"], 3);
    folder.write("blank.txt", "\n");
    folder.fails("evaluate tiny --data blank.txt", 1, &["blank.txt", "no token to predict"]);
}
