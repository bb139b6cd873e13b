use axlane::{
    DType,
    ir::{Assembler, Op, Reduction, UnaryFn},
};

use crate::{Folder, assert_says};

/// A model that scores each channel by its mean, and a picture whose means are 55, 110 and 107.5.
fn model(input: &str, pixel_axes: [usize; 2]) -> Folder {
    let (folder, mut asm) = (Folder::new(), Assembler::new());
    let pixels = asm.input("pixels", input.parse().unwrap()).unwrap();
    let pixels = asm.cast(pixels, DType::F32).unwrap();
    let mean = Op::Reduce { reduction: Reduction::Mean, axes: pixel_axes.into(), keep: false };
    let scores = asm.apply(mean, &[pixels]).unwrap();
    asm.output("scores", scores).unwrap();
    asm.finish().save(folder.path("model.json")).unwrap();
    folder.write("picture.png", include_bytes!("../fixtures/four_pixels.png"));
    folder.write("config.json", r#"{"id2label": {"0": "red", "1": "green", "2": "blue"}}"#);
    folder
}

#[test]
fn channels_may_come_first_or_last() {
    for (input, axes, flags) in [
        ("f32[N, 3, 2, 2]", [2, 3], "--rescale 1 --mean 0 --std 1,1,1"),
        ("f32[1, H, W, 3]", [1, 2], "--rescale 1 --mean -1 --std 1 --size 2x2"),
        ("u8[N, 2, 2, 3]", [1, 2], "--filter nearest"),
    ] {
        let [result, note] =
            model(input, axes).succeeds(&format!("classify picture.png -m model.json --top 2 --crop 1 {flags}"));
        // 1 / (1 + e^-2.5)
        assert_eq!(result, "92.41%  green\n 7.59%  blue\n");
        assert_says(&note, &["2x2", "scale 1,", "3 labels"]);
    }
}

#[test]
fn a_sigmoid_is_applied_once() {
    let folder = model("f32[N, 3, 2, 2]", [2, 3]);
    let line = "classify picture.png -m model.json --top 1 --crop 1 --rescale 0.01 --mean 0 --std 1";
    folder.write("config.json", r#"{"problem_type": "regression"}"#);
    folder.fails(line, 1, &["problem_type", "regression"]);
    folder.write("config.json", r#"{"problem_type": "multi_label_classification"}"#);
    // 1 / (1 + e^-1.1)
    assert_eq!(folder.succeeds(line)[0], "75.03%  class 1\n");

    let mut asm = Assembler::new();
    let pixels = asm.input("pixels", "f32[N, 3, 2, 2]".parse().unwrap()).unwrap();
    let means = asm.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![2, 3], keep: false }, &[pixels]).unwrap();
    let scores = asm.unary(UnaryFn::Sigmoid, means).unwrap();
    asm.output("scores", scores).unwrap();
    asm.finish().save(folder.path("model.json")).unwrap();
    assert_eq!(folder.succeeds(line)[0], "75.03%  class 1\n");
}

#[test]
fn labels_must_match_the_classes() {
    let folder = model("u8[N, 3, 2, 2]", [2, 3]);
    folder.write("three.txt", "\u{feff}rouge\r\nvert\r\nbleu\r\n");
    folder.write("four.txt", "background\nred\ngreen\nblue\n");
    let best = &folder.json("classify picture.png --model model.json --crop 1 --labels three.txt")["classes"][0];
    assert_eq!((best["class"].as_u64(), best["label"].as_str()), (Some(1), Some("vert")));
    folder.fails("classify picture.png --model model.json --labels four.txt", 1, &["4 labels", "3 classes"]);
    folder.fails("classify four.txt --model model.json", 1, &["four.txt"]);
    model("f32[N, 3, 2]", [1, 2]).fails("classify picture.png --model model.json", 1, &["f32[N, 3, 2]", "four axes"]);
}
