use std::fs::File;

use axlane::{
    DType, Tensor,
    ir::{Assembler, BinaryFn, Op, Reduction},
    tensor::npy,
};
use serde_json::{Value, json};

use crate::{Folder, assert_says, streams};

const TOKENIZER: &str = r#"{
    "pre_tokenizer": {"type": "WhitespaceSplit"},
    "model": {"type": "WordLevel", "unk_token": "?", "vocab": {"?": 0, "a": 1, "b": 2}}
}"#;

/// A model whose token vectors are `[9, 9]` for padding and unknown words, `[3, 0]` for `a` and `[0, 4]` for `b`.
///
/// It adds `position_ids` to them, if it has that input, and gives their sum as `sum`, if that is named.
fn model(inputs: &[&str], sum: Option<&str>) -> Folder {
    let (folder, mut asm) = (Folder::new(), Assembler::new());
    let ids = asm.input("input_ids", "i32[batch, length]".parse().unwrap()).unwrap();
    let table = asm.literal(Tensor::from_slice(&[3, 2], &[9f32, 9.0, 3.0, 0.0, 0.0, 4.0]).unwrap()).unwrap();
    let mut states = asm.apply(Op::Gather(0), &[table, ids]).unwrap();
    for &name in inputs {
        let input = asm.input(name, "i64[batch, length]".parse().unwrap()).unwrap();
        if name == "position_ids" {
            let column = asm.reshape(input, "f32[batch, length, 1]".parse::<axlane::ir::Type>().unwrap().axes).unwrap();
            let positions = asm.cast(column, DType::F32).unwrap();
            states = asm.binary(BinaryFn::Add, states, positions).unwrap();
        }
    }
    asm.output("states", states).unwrap();
    if let Some(name) = sum {
        let sum = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![1], keep: false }, &[states]).unwrap();
        asm.output(name, sum).unwrap();
    }
    asm.finish().save(folder.path("model.json")).unwrap();
    folder.write("tokenizer.json", TOKENIZER);
    folder
}

/// The unnormalised vectors of the lines `a`, nothing, `a b` and `b`.
fn vectors(folder: &Folder, flags: &str) -> Value {
    folder.write("lines.txt", "a\n\na b\nb\n");
    let [lines, _] = folder.succeeds(&format!("embed -m model.json -f lines.txt --no-normalize {flags}"));
    lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["vector"].take()).collect()
}

#[test]
fn texts_are_shown_with_their_similarities_and_the_pooling() {
    let [result, note] = model(&["attention_mask"], None).succeeds("embed -m model.json a b a\tb");
    assert_says(&result, &["a\\tb  [ 0.6000,  0.8000]", "a\\tb  0.600  0.800  1.000"]);
    assert_says(&note, &["mean pooling (default), normalised"]);
}

#[test]
fn only_the_models_inputs_are_fed_and_padding_never_counts() {
    let plain = json!([[3.0, 0.0], [0.0, 0.0], [1.5, 2.0], [0.0, 4.0]]);
    assert_eq!(vectors(&model(&[], None), "--json"), plain);
    assert_eq!(vectors(&model(&["token_type_ids", "attention_mask"], Some("pooler_output")), "--json"), plain);
    let positioned = model(&["attention_mask", "position_ids"], None);
    assert_eq!(vectors(&positioned, "--pooling last"), json!([[3.0, 0.0], [0.0, 0.0], [1.0, 5.0], [0.0, 4.0]]));
    model(&["pixels"], None).fails("embed -m model.json a", 1, &["\"pixels\"", "input_ids"]);
}

#[test]
fn a_model_that_pools_is_not_pooled_again() {
    let folder = model(&[], Some("sentence_embedding"));
    let sums = vectors(&folder, "--json");
    assert_eq!([&sums[0], &sums[2]], [&json!([3.0, 0.0]), &json!([3.0, 4.0])]);
    assert_eq!(vectors(&folder, "--pooling mean")[2], json!([1.5, 2.0]));
    assert_says(&folder.succeeds("embed -m model.json a\tb").concat(), &["own pooling", "0.6000,  0.8000"]);
}

#[test]
fn a_model_that_gives_scores_is_refused() {
    for (output, shape, config) in [
        ("logits", "f32[batch, 2]", "{}"),
        ("score", "f32[batch, 1]", "{}"),
        ("output", "f32[batch, 2]", r#"{"architectures": ["BertForSequenceClassification"]}"#),
        ("logits", "f32[batch, length, 2]", r#"{"hidden_size": 8}"#),
    ] {
        let (folder, mut asm) = (model(&[], None), Assembler::new());
        let ty = shape.parse::<axlane::ir::Type>().unwrap();
        let width = ty.size(ty.rank() - 1).as_size().unwrap();
        let ids = asm.input("input_ids", "i32[batch, length]".parse().unwrap()).unwrap();
        let table = asm.literal(Tensor::from_slice(&[3, width], &vec![1f32; 3 * width]).unwrap()).unwrap();
        let mut scores = asm.apply(Op::Gather(0), &[table, ids]).unwrap();
        if ty.rank() == 2 {
            scores =
                asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![1], keep: false }, &[scores]).unwrap();
        }
        asm.output(output, scores).unwrap();
        asm.finish().save(folder.path("scorer.json")).unwrap();
        folder.write("config.json", config);
        folder.fails("embed -m scorer.json a", 1, &[output, "scores", "reranker"]);
        if width == 2 {
            // Hidden states under another name.
            folder.write("config.json", r#"{"hidden_size": 2}"#);
            folder.succeeds("embed -m scorer.json a");
        }
    }
}

#[test]
fn lines_keep_their_order_however_they_were_saved() {
    let folder = model(&["attention_mask"], None);
    // More lines than are sorted at once.
    let text = "\u{feff}".to_owned() + &"a\r\n\r\na b\r\n".repeat(1400) + "b";
    let values = [&[3f32, 0.0, 0.0, 0.0, 1.5, 2.0].repeat(1400)[..], &[0.0, 4.0]].concat();
    let utf16: Vec<_> = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for bytes in [text.as_bytes(), text.replace('\n', "").as_bytes(), &utf16] {
        folder.write("lines.txt", bytes);
        let mut command = folder.command("embed -m model.json --no-normalize -o out.npy");
        assert_eq!(streams(command.stdin(File::open(folder.path("lines.txt")).unwrap()).output().unwrap(), 0)[0], "");
        assert_eq!(npy::load(&folder.path("out.npy")).unwrap(), Tensor::from_slice(&[4201, 2], &values).unwrap());
    }
    assert_says(&folder.succeeds("embed -m model.json -o out.jsonl --max-length 1 a\tb")[1], &["Cut 1 text"]);
    let saved = std::fs::read_to_string(folder.path("out.jsonl")).unwrap();
    assert_eq!(saved, "{\"text\":\"a\\tb\",\"vector\":[1.0,0.0]}\n");
    folder.write("latin.txt", b"a\ncaf\xe9\n");
    folder.fails("embed -m model.json -f latin.txt", 1, &["latin.txt", "line 2", "UTF-8"]);
    folder.fails("embed -m model.json a -o out.csv", 2, &[".npy or .jsonl"]);
}

/// The expected values are from onnxruntime 1.32.0 and Python's tokenizers 0.23.3, one unpadded text at a time: the
/// mean of `last_hidden_state`, scaled to length 1.
#[test]
#[ignore = "downloads the default model"]
fn minilm_agrees_with_onnxruntime() {
    // Values 0, 1, 200 and 383 of the vector, and its similarity to the first text's.
    let expected = [
        ("A cat sleeps.", [0.093675, 0.017769, -0.005665, 0.018481, 1.0]),
        ("A kitten naps in the sun.", [0.041924, 0.05233, 0.043637, 0.033761, 0.61372]),
        ("", [-0.118838, 0.048299, 0.037717, -0.015717, -0.013804]),
        (
            "Les marchés ont fortement chuté mardi, après l'annonce de la banque centrale.",
            [-0.029647, -0.042804, 0.048154, -0.004098, -0.031261],
        ),
    ];
    let output = Folder::new().command("embed --json").args(expected.map(|pair| pair.0)).output().unwrap();
    let report: Value = serde_json::from_str(&streams(output, 0)[0]).unwrap();
    for (index, (text, expected)) in expected.into_iter().enumerate() {
        let vector = report["vectors"][index].as_array().unwrap();
        assert_eq!(vector.len(), 384);
        let found = [&vector[0], &vector[1], &vector[200], &vector[383], &report["similarities"][0][index]];
        let agrees = found.iter().zip(expected).all(|(a, b)| (a.as_f64().unwrap() - b).abs() < 1e-5);
        assert!(agrees, "{text:?} gave {found:?}");
    }
}
