//! A missed fusion is silent, so these count the steps that real models take.
//!
//! `xtask/python/make_exported_models.py` writes the tiny ones in `exported`. The other tests are ignored by default: they
//! download MiniLM, or read the folder that `AXLANE_ZOO` names, which `benches/python/make_zoo.py` writes.

#![cfg(all(feature = "hub", feature = "onnx"))]

#[cfg(feature = "llm")]
mod llm;
#[cfg(all(feature = "llm", feature = "train"))]
mod recomputation;

use std::{collections::BTreeMap, ffi::OsStr, path::PathBuf};

use axlane::{Options, Session, Tensor, TensorView};

/// Inputs of ones, with `free` for every free size.
fn ones(session: &Session, free: usize) -> Vec<(&str, Tensor)> {
    let ones = |value| {
        let ty = session.program().type_of(value);
        let shape: Vec<_> = ty.sizes().map(|size| size.as_size().unwrap_or(free)).collect();
        Tensor::from_i64(ty.dtype, &shape, &vec![1; shape.iter().product()]).unwrap()
    };
    session.program().inputs().map(|input| (input.name.as_str(), ones(input.value))).collect()
}

fn views<'a>(tensors: &'a [(&'a str, Tensor)]) -> Vec<(&'a str, TensorView<'a>)> {
    tensors.iter().map(|(name, x)| (*name, x.view())).collect()
}

/// Checks how often each operator is a step.
#[track_caller]
fn assert_steps(model: impl AsRef<OsStr>, expected: &[(&str, usize)]) {
    let session = axlane::open(model, Options::default()).unwrap();
    let steps = session.steps(&views(&ones(&session, 8))).unwrap();
    let mut counts = BTreeMap::new();
    steps.iter().for_each(|step| *counts.entry(step.operator.as_str()).or_insert(0) += 1);
    let found: Vec<_> = expected.iter().map(|&(name, _)| (name, counts.get(name).copied().unwrap_or(0))).collect();
    assert_eq!(found, expected, "all steps: {counts:?}");
}

fn zoo(name: &str) -> PathBuf {
    PathBuf::from(std::env::var_os("AXLANE_ZOO").expect("AXLANE_ZOO names the zoo's folder")).join(name)
}

#[test]
fn both_of_pytorchs_exporters_give_the_same_fused_layers() {
    // No residual, bias, activation or change of layout is a step. Only the first layer turns the mask into a bias.
    let bert = "attention contract layer_norm contract contract layer_norm";
    let llama = "attention contract rms_norm contract contract contract rms_norm";
    for (model, projection, rest) in [("bert", "contract", bert), ("llama", "contract rotary rotary", llama)] {
        for exporter in ["torchscript", "torch_export"] {
            let path = format!("{}/tests/published/exported/{model}_{exporter}.onnx", env!("CARGO_MANIFEST_DIR"));
            let session = axlane::open(&path, Options::default()).unwrap();
            let inputs = ones(&session, 8);
            let steps = session.steps(&views(&inputs)).unwrap();
            let layers = steps.iter().map(|step| step.operator.as_str()).skip_while(|&name| name != "contract");
            let expected = format!("{projection} elementwise {rest} {projection} {rest}");
            assert_eq!(layers.collect::<Vec<_>>().join(" "), expected, "{path}");
            let plain = axlane::eval::evaluate(session.program(), &views(&inputs)).unwrap();
            let fused = session.run(&views(&inputs)).unwrap();
            let [plain, fused] = [&plain[0], &fused[0]].map(|x| x.as_slice::<f32>().unwrap());
            assert!(plain.len() == fused.len() && plain.iter().zip(fused).all(|(a, b)| (a - b).abs() < 1e-4), "{path}");
        }
    }
}

#[test]
#[ignore = "downloads a model"]
fn minilm_is_seven_steps_a_layer() {
    let expected =
        [("contract", 24), ("attention", 6), ("layer_norm", 13), ("elementwise", 2), ("add", 0), ("copy", 0)];
    assert_steps("hf:Xenova/all-MiniLM-L6-v2", &expected);
}

#[test]
#[ignore = "downloads a model"]
fn quantized_minilm_multiplies_integers() {
    let expected = [("integer_contract", 36), ("contract", 0), ("attention", 6), ("add", 0), ("gelu", 0), ("copy", 0)];
    assert_steps("hf:Xenova/all-MiniLM-L6-v2/onnx/model_quantized.onnx", &expected);
}

#[test]
#[ignore = "needs the zoo"]
fn zoo_transformers_from_torch_export() {
    let fused = [("softmax", 0), ("gelu", 0), ("gelu_tanh", 0), ("silu", 0)];
    let check = |name, counts: &[(&str, usize)]| assert_steps(zoo(name), &[counts, &fused].concat());
    check("distilgpt2_1x64", &[("contract", 25), ("attention", 6), ("layer_norm", 13), ("add", 1)]);
    check("smollm2_1x64", &[("contract", 151), ("attention", 30), ("rms_norm", 61), ("rotary", 60), ("add", 0)]);
    check("vit_base", &[("contract", 49), ("attention", 12), ("layer_norm", 25), ("add", 1)]);
}

#[test]
#[ignore = "needs the zoo"]
fn zoo_image_models_change_layout_once() {
    let fused = [("copy", 1), ("add", 0), ("relu", 0), ("elementwise", 0)];
    assert_steps(zoo("resnet18"), &[&[("conv", 20)][..], &fused].concat());
    assert_steps(zoo("resnet50"), &[&[("conv", 53)][..], &fused].concat());
    assert_steps(zoo("mobilenet_v2"), &fused);
}
