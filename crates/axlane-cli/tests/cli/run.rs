use std::{fs, io};

use axlane::{
    Tensor,
    ir::Assembler,
    tensor::{Constant, npy, safetensors},
};
use serde_json::json;

use crate::{Folder, assert_says, streams};

fn floats(shape: &[usize], values: &[f32]) -> Constant {
    Tensor::from_slice(shape, values).unwrap().into()
}

#[test]
fn tensors_are_keyed_by_name_and_may_replace_weights() {
    let folder = Folder::with_model();
    let (x, weight) = (floats(&[2, 2], &[-1.0, 2.0, 3.0, -4.0]), floats(&[2], &[2.0, 3.0]));
    safetensors::save(&folder.path("in.safetensors"), &[("x", &x), ("weight", &weight)], &[("format", "pt")]).unwrap();
    assert_eq!(folder.succeeds("run model.json --inputs in.safetensors --outputs out.safetensors"), ["", ""]);
    let saved = safetensors::File::open(&folder.path("out.safetensors")).unwrap();
    assert_eq!(saved.names(), ["y"]);
    assert_eq!(saved.tensor("y").unwrap(), floats(&[2, 2], &[2.0, 6.0, 6.0, 12.0]));

    folder.succeeds("run model.json --inputs in.safetensors -i x=x.npy --outputs y.npy");
    assert_eq!(Constant::from(npy::load(&folder.path("y.npy")).unwrap()), floats(&[1, 2], &[2.0, 6.0]));
}

#[test]
fn results_and_intermediates_are_summarised() {
    let folder = Folder::with_model();
    assert_eq!(folder.succeeds("run model.json -i x=x.npy --simd scalar")[0], "y: f32[1, 2]\n  [10, 200]\n");
    let outputs = &folder.json("run model.json -i x=x.npy --value magnitude --value y --value y")["outputs"];
    assert_eq!(
        [&outputs[0]["first"], &outputs[1]["mean"], &outputs[2]],
        [&json!([1.0, 2.0]), &json!(105.0), &json!(null)]
    );
}

#[test]
fn unusable_models_are_refused_with_their_cause() {
    let folder = Folder::new();
    folder.copy_case("case");
    let model = fs::read(folder.path("case/model.onnx")).unwrap();
    folder.write("cut.onnx", &model[..model.len() / 2]);
    folder.write("pointer.onnx", "version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 1\n");
    folder.write("page.onnx", "<!DOCTYPE html>\n<html></html>\n");
    for (file, cause) in
        [("lost.onnx", "no such"), ("cut.onnx", "truncated"), ("pointer.onnx", "LFS"), ("page.onnx", "HTML")]
    {
        folder.fails(&format!("run {file}"), 1, &[file, cause]);
    }
}

#[test]
fn unusable_inputs_are_refused_with_their_cause() {
    let folder = Folder::with_model();
    folder.write_npy("wide.npy", &[1, 3], &[0f32; 3]);
    folder.write_npy("f64.npy", &[1, 2], &[0f64; 2]);
    folder.write_npy("nan.npy", &[1, 2], &[0.0, f32::NAN]);
    for (flags, cause) in [
        ("--threads 1", &["missing input \"x\"", "f32[rows, 2]"][..]),
        ("-i x=wide.npy", &["\"x\"", "[1, 3]", "f32[rows, 2]"]),
        ("-i x=f64.npy", &["\"x\"", "f64, expected f32"]),
        ("-i x=x.npy -i z=x.npy", &["unknown input \"z\""]),
        ("-i x=x.npy -i weight=wide.npy", &["\"weight\"", "[1, 3]"]),
        ("-i x=lost.npy", &["lost.npy"]),
        ("--inputs x.npy", &["x.npy", "safetensors"]),
        ("-i x=x.npy --value z", &["no value is named \"z\""]),
        ("-i x=nan.npy --check-finite", &["\"x\"", "NaN"]),
    ] {
        folder.fails(&format!("run model.json --outputs out.safetensors {flags}"), 1, cause);
    }
    assert!(!folder.path("out.safetensors").exists());
}

#[test]
fn bad_syntax_exits_with_2_and_an_absent_level_with_1() {
    let folder = Folder::with_model();
    folder.fails("run model.json --simd avx3", 2, &["avx3", "avx2"]);
    folder.fails("run model.json -i x.npy", 2, &["NAME=FILE"]);
    folder.fails("convert model.json out.json --to nothing", 2, &["axlane"]);
    let absent = if cfg!(target_arch = "aarch64") { "avx2" } else { "neon" };
    folder.fails(&format!("run model.json -i x=x.npy --simd {absent}"), 1, &[absent, "not supported"]);
}

#[test]
fn a_closed_pipe_changes_no_exit_code() {
    let folder = Folder::with_model();
    for (line, code) in [("inspect model.json --plan", 0), ("run model.json", 1)] {
        let (_, closed) = io::pipe().unwrap();
        streams(folder.command(line).stdout(closed.try_clone().unwrap()).stderr(closed).output().unwrap(), code);
    }
}

#[test]
fn names_cannot_drive_the_terminal() {
    let (folder, mut asm) = (Folder::new(), Assembler::new());
    let x = asm.input("in\x1b[2J", "f32[1]".parse().unwrap()).unwrap();
    asm.output("out\x1b[2J", x).unwrap();
    asm.finish().save(folder.path("model.json")).unwrap();
    folder.write_npy("x.npy", &[1], &[1f32]);
    for line in ["inspect model.json", "bench model.json --repeat 1", "run model.json -i in\x1b[2J=x.npy"] {
        let text = folder.succeeds(line).concat();
        assert!(!text.contains('\x1b'), "{text:?}");
        assert_says(&text, &["\\u{1b}[2J"]);
    }
}

#[test]
fn a_run_keeps_to_its_time_and_memory() {
    let folder = Folder::with_model();
    folder.fails("run model.json -i x=x.npy --timeout 0", 1, &["passed its deadline"]);
    folder.fails("run model.json -i x=x.npy --memory-limit 4B", 1, &["needs 8 bytes", "memory limit of 4"]);
    folder.fails("run model.json -i x=x.npy --memory-limit lots", 2, &["expected a size"]);
    folder.succeeds("run model.json -i x=x.npy --timeout 600 --memory-limit 1MiB");
}
