use std::fs;

use axlane::{
    Tensor,
    ir::{Assembler, Op, Window},
};
use serde_json::json;

use crate::{Folder, assert_says};

fn with_convolution() -> Folder {
    let (folder, mut asm) = (Folder::with_model(), Assembler::new());
    let x = asm.input("x", "f32[1, 2, 4]".parse().unwrap()).unwrap();
    let filters = asm.literal(Tensor::from_slice(&[1, 2, 2], &[1f32, 2.0, 3.0, 4.0]).unwrap()).unwrap();
    let y = asm.apply(Op::Conv { windows: vec![Window::new(2)], groups: 1 }, &[x, filters]).unwrap();
    asm.output("y", y).unwrap();
    asm.finish().save(folder.path("conv.json")).unwrap();
    folder
}

#[test]
fn tune_writes_a_file_that_other_commands_use() {
    let folder = with_convolution();
    folder.write("axlane-tuning.json", "{");
    let bench = |threads| {
        let line = format!("bench conv.json --repeat 1 --threads {threads} --tuning axlane-tuning.json");
        folder.succeeds(&line)[1].clone()
    };
    assert_says(&bench(1), &["warning", "axlane-tuning.json", "is damaged"]);

    let said = folder.succeeds("tune conv.json --threads 1 --budget 600").concat();
    assert_says(&said, &["1x4 2->1 1x2", "Saved", "axlane-tuning.json.bak"]);
    assert_eq!(fs::read_to_string(folder.path("axlane-tuning.json.bak")).unwrap(), "{");
    assert!(!bench(1).contains("warning"));
    assert_says(&bench(2), &["warning", "has no records", "threads 2"]);
}

#[test]
fn tune_says_when_it_has_nothing_to_save() {
    let folder = with_convolution();
    assert_says(&folder.succeeds("tune model.json")[0], &["no convolutions"]);
    let report = folder.json("tune conv.json --budget 0");
    assert_eq!([&report["file"], &report["shapes"][0]["tried"]], [&json!(null), &json!(0)]);
    assert!(!folder.path("axlane-tuning.json").exists());
    folder.fails("tune conv.json --tuning missing/t.json", 1, &["missing/t.json"]);
    folder.fails("tune conv.json --budget nan", 2, &["number of seconds"]);
}
