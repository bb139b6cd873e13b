//! What loops, sequences and narrow types become, and the mistakes in them. `tests/control` checks their results.

use axlane_ir::{DType, Op, Program};
use axlane_tensor::Tensor;

use crate::{bad_files::assert_mentions, writer::*};

fn names(list: &str) -> Vec<Message> {
    list.split(' ').map(|name| new().bytes(1, name)).collect()
}

/// `y all = Loop n _ x`, where `x` is `f32[1]`, around these nodes from `old` to `next` and `each`.
fn looping(nodes: &[Message]) -> Message {
    let inner = body(graph(&names("i c old"), nodes, "c next each"));
    let inputs = [input("n", INT64, ""), input("x", FLOAT, "1")];
    model(graph(&inputs, &[node("y all = Loop n  x").with("body", inner)], "y all"))
}

fn run(program: &Program, n: i64) -> Result<Vec<Tensor>, axlane_ir::Error> {
    let (n, x) = (Tensor::from_slice(&[], &[n])?, Tensor::from_slice(&[1], &[2f32])?);
    axlane_eval::evaluate(program, &[("n", n.view()), ("x", x.view())])
}

#[test]
fn only_the_sizes_that_change_become_symbols() {
    let carried_size = |nodes: &[Message]| {
        let program = looping(nodes).import().unwrap();
        program.type_of(program.outputs()[0].value).size(0).as_size()
    };
    let doubled = node("next = Concat old old").with("axis", int(0));
    assert_eq!(carried_size(&[node("next = Add old x"), node("each = Neg old")]), Some(1));
    assert_eq!(carried_size(&[doubled, node("each = Neg x")]), None);
}

#[test]
fn a_scan_output_must_keep_its_shape_and_a_carried_value_its_rank() {
    let program =
        looping(&[node("next = Concat old old").with("axis", int(0)), node("each = Neg old")]).import().unwrap();
    assert_eq!(run(&program, 1).unwrap()[1].as_slice::<f32>().unwrap(), [-2.0]);
    assert_eq!(run(&program, -3).unwrap()[1].shape(), [0, 0]);
    assert_mentions(&run(&program, 2).unwrap_err(), &["node \"y\" (Loop)", "iteration 1", "[2], but was [1]"]);

    let error = looping(&[node("next = Flatten old"), node("each = Neg x")]).import().unwrap_err();
    assert_mentions(&error, &["from f32[1] to f32[1, 1]", "rank"]);
}

#[test]
fn a_slice_that_moves_with_the_iterations_leaves_only_its_length_to_the_plan() {
    let nodes = [
        node("start = Sub i seven"),
        node("end = Add start two"),
        node("window = Slice row start end"),
        node("each = ReduceSum window").with("keepdims", int(0)),
        node("next = Identity old"),
    ];
    let inner = graph(&names("i c old"), &nodes, "c next each").weight(floats("row", &[3], &[1.0, 10.0, 100.0]));
    let inner = body(inner.weight(integers("seven", &[7])).weight(integers("two", &[2])));
    let inputs = [input("n", INT64, ""), input("x", FLOAT, "1")];
    let program = model(graph(&inputs, &[node("y all = Loop n  x").with("body", inner)], "all")).import().unwrap();
    let sums = [0.0, 0.0, 0.0, 1.0, 11.0, 0.0, 0.0, 11.0, 110.0, 100.0, 0.0, 0.0];
    assert_eq!(run(&program, 12).unwrap()[0].as_slice::<f32>().unwrap(), sums);
    let steps = program.instructions().iter().flat_map(|step| step.op.bodies()).flat_map(|body| body.instructions());
    assert_eq!(steps.flat_map(|step| step.op.defined_symbols()).count(), 1, "{program}");
}

#[test]
fn a_fault_in_a_body_is_reported_once() {
    let error = looping(&[node("next = Mystery old"), node("each = Neg next")]).import().unwrap_err();
    assert_eq!(error.problems().len(), 1, "{error}");
    assert_mentions(&error, &["y/next", "not supported"]);
}

#[test]
fn loops_nested_too_deeply_to_settle_are_refused() {
    let mut nodes = vec![node("next = Mystery old")];
    for _ in 0..30 {
        let inner = body(graph(&names("i c old"), &nodes, "c next"));
        nodes = vec![node("next = Loop n  x").with("body", inner)];
    }
    let inputs = [input("n", INT64, ""), input("x", FLOAT, "1")];
    assert_mentions(&model(graph(&inputs, &nodes, "next")).import().unwrap_err(), &["attempts to settle"]);
}

#[test]
fn a_sequence_that_is_only_appended_to_is_not_carried() {
    let inner = body(graph(&names("i c old"), &[node("next = SequenceInsert old x")], "c next"));
    let nodes = [
        node("none = SequenceEmpty"),
        node("list = Loop n  none").with("body", inner),
        node("y = ConcatFromSequence list").with("axis", int(0)),
    ];
    let program = model(graph(&[input("n", INT64, ""), input("x", FLOAT, "1")], &nodes, "y")).import().unwrap();
    assert!(program.instructions().iter().any(|step| matches!(step.op, Op::Loop { carried: 0, .. })), "{program}");
    assert_eq!(run(&program, 3).unwrap()[0].as_slice::<f32>().unwrap(), [2.0; 3]);
}

#[test]
fn a_list_is_no_tensor_and_has_ends() {
    let import = |last: &str| {
        let nodes = [node("list = SequenceConstruct x x"), node(last)];
        model(graph(&[input("n", INT64, ""), input("x", FLOAT, "1")], &nodes, "y").weight(integers("two", &[2])))
            .import()
    };
    assert_mentions(&import("y = Abs list").unwrap_err(), &["input 0: expected a tensor, found sequence of f32[1]"]);
    assert_mentions(&import("y = SequenceLength x").unwrap_err(), &["expected a sequence, found f32[1]"]);
    assert_mentions(&import("y = SequenceInsert list n").unwrap_err(), &["sequence of f32 cannot hold i64"]);
    assert_mentions(&import("y = SequenceAt list two").unwrap_err(), &["position 2 is out of range"]);
    for (last, inside) in
        [("y = SequenceAt list n", 1), ("y = SequenceErase list n", 1), ("y = SequenceInsert list x n", 2)]
    {
        let program = import(last).unwrap();
        assert!(run(&program, inside).is_ok() && run(&program, -2).is_ok());
        for outside in [inside + 1, -3, i64::MIN, i64::MAX] {
            assert_mentions(&run(&program, outside).unwrap_err(), &["out of range"]);
        }
    }
}

#[test]
fn narrow_weights_are_unpacked_and_have_no_arithmetic() {
    const INT4: i64 = 22;
    const FLOAT6E2M3: i64 = 27;
    let import = |weight: Message, last: &str| model(graph(&[], &[node(last)], "y").weight(weight)).import();
    let values = |weight: Message| {
        let program = import(weight, "y = Identity w").unwrap();
        let output = axlane_eval::evaluate(&program, &[]).unwrap().remove(0);
        (output.dtype(), output.view().to_f64_vec())
    };
    let three = || tensor("w", INT4, &[3]);
    assert_eq!(values(three().bytes(9, [0xf7, 0x08])), (DType::I4, vec![7.0, -1.0, -8.0]));
    assert_eq!(values(three().int(5, 0xf7).int(5, 0x08)).1, [7.0, -1.0, -8.0]);
    assert_eq!(values(tensor("w", FLOAT6E2M3, &[3]).bytes(9, [0xc8, 0xf7, 0x03])).1, [1.0, 7.5, -7.5]);
    assert_eq!(values(tensor("w", FLOAT6E2M3, &[2]).int(5, 0x08).int(5, 0x3f)).1, [1.0, -7.5]);
    assert_mentions(&import(three().bytes(9, [0xf7]), "y = Identity w").unwrap_err(), &["takes 2 bytes", "found 1"]);
    assert_mentions(&import(three().bytes(9, [0, 0]), "y = Add w w").unwrap_err(), &["i4 has no arithmetic"]);
}
