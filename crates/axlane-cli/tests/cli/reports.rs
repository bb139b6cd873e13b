use std::fs;

use axlane::{
    Tensor,
    ir::{Assembler, Op},
};
use serde_json::{Value, json};

use crate::{Folder, assert_says};

#[test]
fn inspect_shows_the_interface_the_program_and_the_plan() {
    let folder = Folder::with_model();
    assert_says(&folder.succeeds("inspect model.json --weights")[0], &["x  f32[rows, 2]", "abs", "weight  f32[2]"]);
    let report = folder.json("inspect model.json --program --optimized --plan --dim rows=7");
    assert_eq!([&report["inputs"][0]["shape"], &report["weight_bytes"]], [&json!(["rows", 2]), &json!(8)]);
    assert_says(report["program"].as_str().unwrap(), &["magnitude"]);
    assert_says(report["optimized"].as_str().unwrap(), &["abs"]);
    assert_eq!(report["plan"].as_array().unwrap().last().unwrap()["outputs"], json!([[7, 2]]));
    folder.fails("inspect model.json --plan --dim columns=7", 1, &["\"columns\"", "\"rows\""]);
    folder.fails("inspect model.json --plan --dim rows=7 -i x=x.npy", 1, &["already 1"]);
}

#[test]
fn bench_uses_test_data_or_generates_valid_indices() {
    let (folder, mut asm) = (Folder::new(), Assembler::new());
    folder.copy_case("case");
    assert_says(&folder.succeeds("bench case/model.onnx --repeat 2").concat(), &["test_data_set_0", "of 2 runs"]);

    for (name, entries) in [("input_ids", 100), ("token_type_ids", 1), ("position_ids", 9), ("attention_mask", 2)] {
        let indices = asm.input(name, "i64[batch, length]".parse().unwrap()).unwrap();
        let table = asm.literal(Tensor::from_slice(&[entries], &vec![0f32; entries]).unwrap()).unwrap();
        let found = asm.apply(Op::Gather(0), &[table, indices]).unwrap();
        asm.output(&format!("{name}.found"), found).unwrap();
    }
    asm.finish().save(folder.path("tables.json")).unwrap();
    let report = folder.json("bench tables.json --dim length=9 --dim batch=30 --max-time 0 --threads 1");
    assert_eq!(
        [&report["inputs"]["input_ids"], &report["runs"], &report["threads"]],
        [&json!([30, 9]), &json!(1), &json!(1)]
    );
}

#[test]
fn profiles_are_written_in_each_form_and_compared() {
    let folder = Folder::with_model();
    let printed = folder.json("profile model.json --repeat 3 --trace t.json --html r.html --save p.json --threads 1");
    let [saved, trace, page] =
        ["p.json", "t.json", "r.html"].map(|name| fs::read_to_string(folder.path(name)).unwrap());
    assert_eq!(printed, serde_json::from_str::<Value>(&saved).unwrap());
    assert_says(&saved, &["x f32[1, 2]"]);
    assert_says(&trace, &["traceEvents"]);
    assert_says(&page, &["<html", "model.json"]);
    assert_says(&folder.succeeds("profile --compare p.json p.json --by operator")[0], &["operator", "model.json"]);
    folder.fails("profile --compare p.json t.json", 1, &["t.json"]);
}

#[test]
fn a_converted_model_gives_the_same_results() {
    let folder = Folder::new();
    folder.copy_case("case");
    folder.succeeds("convert case/model.onnx saved.json --to axlane");
    let input = folder.json("inspect saved.json")["inputs"][0]["name"].as_str().unwrap().to_owned();
    let run = |model| folder.json(&format!("run {model} -i {input}=case/test_data_set_0/input_0.pb"));
    assert_eq!(run("saved.json"), run("case/model.onnx"));
}
