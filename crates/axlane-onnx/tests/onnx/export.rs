//! Export, judged by importing the result again. The Python package's tests ask the checker and onnxruntime.

use std::{collections::BTreeMap, fs, path::Path, sync::Arc};

use axlane_eval::{
    evaluate,
    testing::{cases, compare},
};
use axlane_ir::{
    Assembler, Attribute, BinaryFn, Builder, Custom, DType, Dim, Op, Origin, Program, Real, Type, UnaryFn,
};
use axlane_onnx::{Options, SaveOptions, from_bytes, load, read_tensor, save, to_bytes};
use axlane_tensor::Tensor;
use proptest::prelude::*;

fn options(opset: Option<i64>, external_data: bool) -> SaveOptions {
    let mut options = SaveOptions::default();
    (options.opset, options.external_data) = (opset, external_data);
    options
}

fn round_trip(program: &Program, opset: Option<i64>) -> Program {
    from_bytes(to_bytes(program, &options(opset, false)).unwrap().into(), &Options::default()).unwrap()
}

fn operators(program: &Program) -> Vec<&str> {
    program.origins().map(|origin| origin.operator.as_str()).collect()
}

proptest! {
    #[test]
    fn random_programs_keep_their_results(case in cases(), opset in 18i64..=26) {
        let found = evaluate(&round_trip(&case.program, Some(opset)), &case.input_views())?;
        compare(&case.expected, &found, 1e-4)?;
    }
}

#[test]
fn imported_models_keep_their_results() {
    for folder in super::case_folders() {
        let program = load(&folder.join("model.onnx"), &Options::default()).unwrap();
        let read = |index| read_tensor(&folder.join(format!("test_data_set_0/input_{index}.pb"))).unwrap().1;
        let tensors: Vec<_> = (0..program.inputs().count()).map(read).collect();
        let inputs: Vec<_> = program.inputs().zip(&tensors).map(|(input, x)| (input.name.as_str(), x.view())).collect();
        let [expected, found] =
            [&program, &round_trip(&program, None)].map(|program| evaluate(program, &inputs).unwrap());
        compare(&expected, &found, 1e-4).unwrap_or_else(|cause| panic!("{}: {cause}", folder.display()));
    }
}

#[test]
fn every_kind_of_size_is_computed_in_the_run() {
    let (n, m) = (Dim::symbol("N"), Dim::symbol("M"));
    let sizes = vec![
        &n * &m * 3 - &n + 2,
        (&n - 5).floor_div(3),
        (&n - 5).floor_div((&m - 2).if_zero(7, &m - 2)),
        (&m - 1).if_negative(9, n.floor_div(&m)),
        n.at_most(&m + 1).at_least(2),
        n.at_most(1).broadcast(&m.at_most(1)),
    ];
    let mut asm = Assembler::new();
    asm.input("x", Type::new(DType::F32, [n, m])).unwrap();
    let y = asm.apply(Op::Sizes(sizes), &[]).unwrap();
    asm.output("y", y).unwrap();
    let program = asm.finish();
    let exported = round_trip(&program, None);
    for shape in [[0, 0], [1, 0], [4, 1], [3, 2], [9, 4], [2, 7]] {
        let x = Tensor::zeros(DType::F32, &shape).unwrap();
        let [expected, found] = [&program, &exported].map(|program| evaluate(program, &[("x", x.view())]).unwrap());
        assert_eq!(found, expected, "{shape:?}");
    }
}

#[test]
fn names_and_notes_are_kept() {
    let notes = |key: &str| BTreeMap::from([(key.to_owned(), "é".to_owned())]);
    let mut asm = Assembler::new();
    asm.metadata_mut().extend(notes("author").into_iter().chain(notes("onnx.graph_name")));
    let x = asm.binding("x", "f32[batch, 3]".parse().unwrap(), axlane_ir::BindingKind::Input, notes("unit")).unwrap();
    let gain = asm.bank("gain", Tensor::from_slice(&[], &[2f32]).unwrap().into()).unwrap();
    let origin = Origin { name: "gate".into(), operator: "silu".into(), metadata: notes("layer") };
    asm.set_origin(Some(Arc::new(origin.clone())));
    let gated = asm.unary(UnaryFn::Silu, x).unwrap();
    asm.name(gated, "hidden").unwrap();
    asm.set_origin(None);
    let y = asm.binary(BinaryFn::Mul, gated, gain).unwrap();
    // Twice, an input under another name, and another value under a bank's name.
    for (name, value) in [("y", y), ("again", y), ("echo", x), ("x", x), ("gain", gated)] {
        asm.output(name, value).unwrap();
    }
    let program = asm.finish();

    let found = round_trip(&program, None);
    let outputs: Vec<_> = found.outputs().iter().map(|output| output.name.as_str()).collect();
    assert_eq!(outputs, ["y", "again", "echo", "x", "gain"]);
    assert_eq!(found.type_of(found.find("hidden").unwrap()).to_string(), "f32[batch, 3]");
    assert_eq!(found.node("gate").unwrap().origin.metadata, origin.metadata);
    assert_eq!(found.bindings()[0].metadata, notes("unit"));
    assert!(program.metadata().iter().all(|(key, text)| found.metadata().get(key) == Some(text)));
    let x = Tensor::from_slice(&[1, 3], &[1f32, -2.0, 3.0]).unwrap();
    let [expected, found] = [&program, &found].map(|program| evaluate(program, &[("x", x.view())]).unwrap());
    compare(&expected, &found, 1e-6).unwrap();
}

#[test]
fn composites_are_standard_operators_where_the_opset_has_them() {
    let mut asm = Assembler::new();
    let x = asm.input("x", "f32[B, 2, S, 4]".parse().unwrap()).unwrap();
    let normal = asm.apply(Op::Norm { kind: axlane_ir::NormKind::Rms, axis: 3, epsilon: Real(0.5) }, &[x]).unwrap();
    let attention = Op::Attention { scale: Real(0.5), causal: true, empty_rows: axlane_ir::EmptyRows::Nan };
    let mixed = asm.apply(attention, &[normal, x, x]).unwrap();
    asm.output("y", mixed).unwrap();
    let [old, new] = [22, 23].map(|opset| round_trip(&asm, Some(opset)));
    assert!(operators(&new).ends_with(&["RMSNormalization", "Attention"]), "{new}");
    assert!(operators(&old).ends_with(&["Softmax", "MatMul"]), "{old}");
}

fn with_custom(name: &str, attributes: BTreeMap<String, Attribute>) -> Program {
    let mut asm = Assembler::new();
    let x = asm.input("x", "f32[N]".parse().unwrap()).unwrap();
    asm.set_origin(Some(Arc::new(Origin { name: "stir".into(), ..Origin::default() })));
    let custom = Custom { name: name.into(), attributes, results: vec![asm.type_of(x).clone()] };
    let y = asm.apply(Op::Custom(Arc::new(custom)), &[x]).unwrap();
    asm.output("y", y).unwrap();
    asm.finish()
}

#[test]
fn a_custom_operator_keeps_its_domain_and_attributes() {
    let list = Attribute::List(vec![Attribute::Float(Real(0.5)), Attribute::Float(Real(0.0))]);
    let attributes = [("turns", Attribute::Int(0)), ("how", Attribute::Text("gently".into())), ("rates", list)];
    let program = with_custom("com.example.Swirl", attributes.map(|(name, value)| (name.to_owned(), value)).into());
    let mut known = Options::default();
    known.custom_operators.insert("com.example.Swirl".into(), Arc::new(|_, operands| Ok(vec![operands[0].clone()])));
    let found = from_bytes(to_bytes(&program, &SaveOptions::default()).unwrap().into(), &known).unwrap();
    assert_eq!(found.instructions()[0].op, program.instructions()[0].op);
}

#[test]
fn a_refusal_names_the_node_and_leaves_the_file() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("model.onnx");
    fs::write(&path, "old").unwrap();
    let message = save(&with_custom("Swirl", BTreeMap::new()), &path, &SaveOptions::default()).unwrap_err().to_string();
    assert!(message.starts_with("cannot save ") && message.contains("node \"stir\": the custom operator"), "{message}");
    let message = save(&scaled_by(1.0), &path, &options(Some(17), false)).unwrap_err().to_string();
    assert!(message.ends_with("opset 17 cannot be written, only 18 to 29"), "{message}");
    assert_eq!(fs::read(&path).unwrap(), b"old");
}

fn scaled_by(factor: f32) -> Program {
    let b = Builder::new();
    let mut y = b.input("x", "f32[N=300]").unwrap();
    for (name, value) in [("first", factor), ("second", 10.0)] {
        y = b.mul(y, b.bank(name, &["N"], Tensor::from_slice(&[300], &[value; 300]).unwrap()).unwrap()).unwrap();
    }
    b.output("y", y).unwrap();
    b.finish()
}

#[test]
fn external_data_is_replaced_together_with_its_model() {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("a model.onnx");
    let state = |path: &Path| {
        let mut files: Vec<_> = folder.path().read_dir().unwrap().map(|file| file.unwrap().file_name()).collect();
        files.sort();
        let ones = Tensor::from_slice(&[300], &[1f32; 300]).unwrap();
        let y = evaluate(&load(path, &Options::default()).unwrap(), &[("x", ones.view())]).unwrap().remove(0);
        (files.join(", ".as_ref()).into_string().unwrap(), y.as_slice::<f32>().unwrap()[299])
    };
    save(&scaled_by(2.0), &path, &options(None, true)).unwrap();
    assert_eq!(state(&path), ("a model.onnx, a model.onnx.data".into(), 20.0));
    assert!(fs::metadata(&path).unwrap().len() < 1024);

    let edited =
        load(&path, &Options::default()).unwrap().with_bank("first", Tensor::from_slice(&[300], &[3f32; 300]).unwrap());
    save(&edited.unwrap(), &path, &options(None, true)).unwrap();
    assert_eq!(state(&path), ("a model.onnx, a model.onnx.1.data".into(), 30.0));

    // A file that the model does not use is someone else's.
    fs::write(folder.path().join("a model.onnx.data"), "mine").unwrap();
    save(&scaled_by(4.0), &path, &options(None, false)).unwrap();
    assert_eq!(state(&path), ("a model.onnx, a model.onnx.data".into(), 40.0));
}
