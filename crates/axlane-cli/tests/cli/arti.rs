use std::{fs, path::Path};

use axlane::{DType, Options, Session, Tensor, eval::evaluate, tensor::safetensors};

use crate::{Folder, assert_says};

/// Copies one of ARTI's cases to `program.json` and `inputs.safetensors`, and gives all its tensors.
fn copy_case(folder: &Folder, name: &str) -> safetensors::File {
    let case = Path::new(env!("CARGO_MANIFEST_DIR")).join("../axlane-arti/tests/cases").join(name);
    folder.write("program.json", fs::read(case.with_extension("json")).unwrap());
    let file = safetensors::File::open(&case.with_extension("safetensors")).unwrap();
    let names = Vec::from_iter(file.names().into_iter().filter(|name| !name.starts_with("output_")));
    let tensors = Vec::from_iter(names.iter().map(|name| file.tensor(name).unwrap()));
    let inputs = Vec::from_iter(names.iter().map(String::as_str).zip(&tensors));
    safetensors::save(&folder.path("inputs.safetensors"), &inputs, &[]).unwrap();
    file
}

#[test]
fn a_program_runs_and_keeps_its_fingerprint_through_both_formats() {
    let folder = Folder::new();
    let case = copy_case(&folder, "reduce1_order");
    folder.succeeds("convert program.json ours.json --to axlane");
    folder.succeeds("convert ours.json back.json --to arti");
    assert_eq!(folder.json("inspect back.json")["fingerprint"].as_str(), case.metadata("fingerprint"));
    assert_says(&folder.succeeds("inspect program.json")[0], &[case.metadata("fingerprint").unwrap()]);
    folder.succeeds("run back.json --inputs inputs.safetensors --outputs out.safetensors");
    let outputs = safetensors::File::open(&folder.path("out.safetensors")).unwrap();
    assert_eq!(outputs.tensor("output_0").unwrap(), case.tensor("output_0").unwrap());
}

#[test]
fn a_converted_model_keeps_its_weights() {
    let folder = Folder::with_model();
    folder.succeeds("convert model.json program.json --to arti");
    assert_says(&folder.succeeds("run program.json -i x=x.npy")[0], &["output_0", "[10, 200]"]);
}

#[test]
fn a_program_converts_to_onnx() {
    let folder = Folder::with_model();
    folder.succeeds("convert model.json model.onnx --to onnx --opset 18");
    assert_says(&folder.succeeds("run model.onnx -i x=x.npy")[0], &["[10, 200]"]);
    assert_eq!(axlane::load(folder.path("model.onnx")).unwrap().metadata()["onnx.opset.ai.onnx"], "18");
}

#[test]
fn one_session_takes_each_float_type_in_turn() {
    let folder = Folder::new();
    let case = copy_case(&folder, "lora_floating_as_f64");
    let session: Session = axlane::open(folder.path("program.json"), Options::default()).unwrap();
    for (dtype, tolerance) in [(DType::F64, 1e-11), (DType::F32, 1e-4), (DType::F16, 1e-2), (DType::F64, 1e-11)] {
        let bound = |name: &str| {
            let given = case.tensor(name).unwrap().to_tensor().unwrap();
            Tensor::from_f64(dtype, given.shape(), &given.view().to_f64_vec()).unwrap()
        };
        let tensors = Vec::from_iter(session.program().inputs().map(|input| (input.name.as_str(), bound(&input.name))));
        let inputs = Vec::from_iter(tensors.iter().map(|(name, tensor)| (*name, tensor.view())));
        let (found, expected) = (session.run(&inputs).unwrap(), evaluate(session.program(), &inputs).unwrap());
        assert_eq!(found[0].dtype(), dtype);
        for (a, b) in found[0].view().to_f64_vec().into_iter().zip(expected[0].view().to_f64_vec()) {
            assert!((a - b).abs() <= tolerance * (1.0 + b.abs()), "{dtype}: {a}, expected {b}");
        }
    }
}
