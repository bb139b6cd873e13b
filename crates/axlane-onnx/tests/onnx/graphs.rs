//! What a model becomes.

use std::sync::Arc;

use axlane_ir::{Attribute, Mark, Op, Program};
use axlane_onnx::Options;
use axlane_tensor::{SharedBytes, TensorView};

use crate::writer::*;

fn type_of(program: &Program, name: &str) -> String {
    program.type_of(program.find(name).unwrap()).to_string()
}

fn is_static(program: &Program) -> bool {
    !program.instructions().iter().any(|instruction| instruction.op.is_dynamic())
}

fn run(program: &Program, x: &[f32]) -> Vec<f32> {
    let shape = [x.len()];
    let outputs = axlane_eval::evaluate(program, &[("x", TensorView::from_slice(&shape, x).unwrap())]).unwrap();
    outputs[0].as_slice().unwrap().to_vec()
}

#[test]
fn shape_arithmetic_becomes_sizes() {
    let nodes = [
        node("shape = Shape x"),
        node("leading = Slice shape zero two"),
        node("heads = Concat leading rest").with("axis", int(0)),
        node("y = Reshape x heads"),
        node("real = Cast shape").with("to", int(FLOAT)),
        node("halved = Mul real half"),
        node("rounded = Floor halved"),
        node("whole = Cast rounded").with("to", int(INT64)),
        node("z = ConstantOfShape whole"),
    ];
    let weights =
        [integers("zero", &[0]), integers("two", &[2]), integers("rest", &[-1, 4]), floats("half", &[], &[0.5])];
    let program = model(graph(&[input("x", FLOAT, "B S 12")], &nodes, "y z").each(5, weights)).import().unwrap();
    assert_eq!(type_of(&program, "y"), "f32[B, S, 3, 4]");
    assert_eq!(type_of(&program, "z"), "f32[floor_div(B, 2), floor_div(S, 2), 6]");
    assert!(matches!(program.producer(program.find("heads").unwrap()).unwrap().op, Op::Sizes(_)));
    assert!(is_static(&program));
}

#[test]
fn a_computed_size_keeps_its_formula_and_only_a_run_in_which_it_is_0_copies() {
    let nodes =
        [node("n = Shape other"), node("target = Concat n rest").with("axis", int(0)), node("y = Reshape x target")];
    let inputs = [input("x", FLOAT, "A 3"), input("other", FLOAT, "N")];
    let program = model(graph(&inputs, &nodes, "y").weight(integers("rest", &[-1]))).import().unwrap();
    assert_eq!(type_of(&program, "y"), "f32[N, floor_div(3*A, N)]");
    for (length, expected) in [([6], [6, 1]), ([0], [2, 3])] {
        let (x, other) =
            (TensorView::from_slice(&[2, 3], &[0f32; 6]), TensorView::from_slice(&length, &[0f32; 6][..length[0]]));
        let inputs = [("x", x.unwrap()), ("other", other.unwrap())];
        assert_eq!(program.is_contradicted_by(&inputs), length == [0]);
        assert_eq!(axlane_eval::evaluate(&program, &inputs).unwrap()[0].shape(), expected);
    }
}

#[test]
fn only_the_weights_that_import_reads_are_folded() {
    let nodes = [
        node("n = Add data offset"),
        node("shape = Concat three n").with("axis", int(0)),
        node("y = ConstantOfShape shape"),
    ];
    let weights = [integers("three", &[3]), integers("offset", &[1])];
    let program = model(graph(&[input("data", INT64, "1")], &nodes, "y").each(5, weights)).import().unwrap();
    let folded: Vec<_> =
        program.bindings().iter().filter(|bank| bank.is(Mark::Folded)).map(|bank| &bank.name).collect();
    assert_eq!(folded, ["three"]);
}

#[test]
fn only_the_sizes_that_depend_on_data_are_read() {
    let nodes = [node("shape = Concat three n").with("axis", int(0)), node("y = ConstantOfShape shape")];
    let program =
        model(graph(&[input("n", INT64, "1")], &nodes, "y").weight(integers("three", &[3]))).import().unwrap();
    assert_eq!(type_of(&program, "y"), "f32[3, $n]");
}

#[test]
fn a_convolution_rules_out_the_sizes_that_are_too_short_for_it() {
    let nodes = [node("y = Conv x filter"), node("z = Slice x one end two")];
    let weights =
        [floats("filter", &[1, 1, 3], &[1.0; 3]), integers("one", &[1]), integers("end", &[-1]), integers("two", &[2])];
    let import = |nodes| model(graph(&[input("x", FLOAT, "1 1 S")], nodes, "z").each(5, &weights)).import().unwrap();
    assert_eq!(type_of(&import(&nodes), "z"), "f32[1, 1, S - 2]");
    assert!(type_of(&import(&nodes[1..]), "z").contains("max(0, "));
}

#[test]
fn what_a_float_weight_decides_follows_the_weight() {
    let nodes = [node("positive = Greater w zero"), node("y = Where positive x zero")];
    let weights = [floats("w", &[2], &[1.0, -1.0]), floats("zero", &[], &[0.0])];
    let program = model(graph(&[input("x", FLOAT, "2")], &nodes, "y").each(5, weights)).import().unwrap();
    let view = |values| TensorView::from_slice(&[2], values).unwrap();
    let outputs = axlane_eval::evaluate(&program, &[("x", view(&[5.0f32, 6.0])), ("w", view(&[-1.0, 1.0]))]).unwrap();
    assert_eq!(outputs[0].as_slice::<f32>().unwrap(), [0.0, 6.0]);
}

#[test]
fn anonymous_sizes_are_distinct_from_each_other_and_from_named_ones() {
    let inputs = [input("x", FLOAT, "_ ? ?"), input("y", FLOAT, "x_0")];
    let program = model(graph(&inputs, &[], "x")).import().unwrap();
    let sizes: std::collections::BTreeSet<_> =
        program.inputs().flat_map(|x| program.type_of(x.value).sizes()).collect();
    assert_eq!(sizes.len(), 4);
}

#[test]
fn weights_stay_in_the_file_and_notes_are_kept() {
    let entry = new().bytes(1, "author").bytes(2, "me");
    let nodes = [node("sum = Add x w").bytes(9, &entry), node("y = Relu sum")];
    let file = model(graph(&[input("x", FLOAT, "2")], &nodes, "y").weight(floats("w", &[2], &[1.0, -5.0])));
    let bytes = SharedBytes::from(file.bytes(14, &entry).0);
    let program = axlane_onnx::from_bytes(bytes.clone(), &Options::default()).unwrap();
    assert!(bytes.share(program.constant(program.find("w").unwrap()).unwrap().bytes()).is_some());
    let origin = program.producer(program.find("sum").unwrap()).unwrap().origin.clone().unwrap();
    assert_eq!([&origin.name, &origin.operator, &origin.metadata["author"]], ["sum", "Add", "me"]);
    assert_eq!([&program.metadata()["author"], &program.metadata()["onnx.opset.ai.onnx"]], ["me", "18"]);
    assert_eq!(run(&program, &[1.0, 1.0]), [2.0, 0.0]);
}

#[test]
fn a_branch_is_inlined_when_sizes_decide_it_and_kept_when_they_do_not() {
    let branches = |condition: Message| {
        let doubled = graph(&[], &[node("both = Concat x x").with("axis", int(0))], "both");
        condition.with("then_branch", body(doubled)).with("else_branch", body(graph(&[], &[], "x")))
    };
    let nodes = [node("size = Shape x"), node("is_one = Equal size one"), branches(node("y = If is_one"))];
    let import =
        |size| model(graph(&[input("x", FLOAT, size)], &nodes, "y").weight(integers("one", &[1]))).import().unwrap();
    assert!(is_static(&import("1")));
    assert_eq!(type_of(&import("1"), "both"), "f32[2]");
    assert_eq!(run(&import("N"), &[7.0]), [7.0, 7.0]);
    assert_eq!(run(&import("N"), &[1.0, 2.0, 3.0]), [1.0, 2.0, 3.0]);
}

#[test]
fn functions_take_attributes_defaults_and_omitted_inputs() {
    let real = |value: f32| Message([&[2 << 3 | 5], &value.to_le_bytes()[..]].concat()).int(20, 1);
    let calls = [node("a = local.Leak x").with("slope", real(0.5)), node("y = local.Leak a floor")];
    let nodes =
        [node("leaked = LeakyRelu value").with("alpha", new().bytes(21, "slope")), node("result = Clip leaked low")];
    let main = model(graph(&[input("x", FLOAT, "3")], &calls, "y").weight(floats("floor", &[], &[-2.0])));
    let program = with_function(main, "Leak", "value low", &nodes, new().bytes(11, real(0.25).bytes(1, "slope")));
    assert_eq!(run(&program.import().unwrap(), &[-80.0, -8.0, 3.0]), [-2.0, -1.0, 3.0]);
}

#[test]
fn a_custom_operator_gets_its_attributes_and_types() {
    let file = model(graph(&[input("x", FLOAT, "N")], &[node("y = com.example.Swirl x").with("turns", int(3))], "y"));
    let mut options = Options::default();
    options.custom_operators.insert("com.example.Swirl".to_owned(), Arc::new(|_, types| Ok(vec![types[0].clone()])));
    let program = axlane_onnx::from_bytes(file.0.into(), &options).unwrap();
    let Op::Custom(custom) = &program.instructions()[0].op else { panic!("{program}") };
    assert_eq!((custom.name.as_str(), &custom.attributes["turns"]), ("com.example.Swirl", &Attribute::Int(3)));
    assert_eq!(type_of(&program, "y"), "f32[N]");
}

#[test]
fn random_operators_have_their_distributions_and_differ_from_each_other() {
    let moments = |operator: &str| {
        let nodes = [
            node(&format!("a = {operator} x")),
            node(&format!("b = {operator} x")),
            node("ab = Mul a b"),
            node("aa = Mul a a"),
        ];
        ["a", "aa", "ab"].map(|output| {
            let program = model(graph(&[input("x", FLOAT, "N")], &nodes, output)).import().unwrap();
            run(&program, &[0.0; 4000]).iter().sum::<f32>() / 4000.0
        })
    };
    for (operator, expected, margin) in
        [("RandomUniformLike", [0.5, 1.0 / 3.0, 0.25], 0.02), ("RandomNormalLike", [0.0, 1.0, 0.0], 0.08)]
    {
        let found = moments(operator);
        assert!(found.iter().zip(expected).all(|(a, b)| (a - b).abs() < margin), "{operator}: {found:?}");
    }
}

#[test]
fn a_size_whose_formula_keeps_growing_still_has_its_value() {
    // Each round drops the first third of what is left.
    let round = |i: usize| {
        let slice = format!("x{} = Slice x{i} third{i} end", i + 1);
        [format!("size{i} = Shape x{i}"), format!("third{i} = Div size{i} three"), slice].map(|text| node(&text))
    };
    let nodes: Vec<_> = [node("x0 = Identity x")].into_iter().chain((0..10).flat_map(round)).collect();
    let weights = [integers("three", &[3]), integers("end", &[i64::MAX])];
    let program = model(graph(&[input("x", FLOAT, "N")], &nodes, "x10").each(5, weights)).import().unwrap();
    let x: Vec<_> = (0..100u8).map(f32::from).collect();
    assert_eq!(run(&program, &x), x[100 - (0..10).fold(100, |size, _| size - size / 3)..]);
}
