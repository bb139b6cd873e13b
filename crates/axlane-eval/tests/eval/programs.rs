use std::sync::Arc;

use axlane_eval::{evaluate, evaluate_into};
use axlane_ir::{Assembler, BinaryFn, Constant, Custom, DType, Dim, Op, Origin, Program, Symbol, UnaryFn};
use axlane_tensor::{SharedBytes, Tensor};

use crate::{counting, floats, integers, tensor};

fn failure(program: &Program, inputs: &[(&str, &Tensor)]) -> String {
    let views: Vec<_> = inputs.iter().map(|(name, tensor)| (*name, tensor.view())).collect();
    evaluate(program, &views).unwrap_err().to_string()
}

#[test]
fn inputs_are_checked_and_may_replace_banks() {
    let unaligned = SharedBytes::from([&[0][..], &6i64.to_le_bytes()].concat()).slice(1..9).unwrap();
    let mut asm = Assembler::new();
    let x = asm.input("x", "i64[N]".parse().unwrap()).unwrap();
    let w = asm.bank("w", Constant::new(DType::I64, &[], unaligned).unwrap()).unwrap();
    asm.set_origin(Some(Arc::new(Origin { name: "share".into(), operator: "Div".into(), ..Origin::default() })));
    let y = asm.binary(BinaryFn::Div, w, x).unwrap();
    let unused = Custom { name: "never.Run".into(), attributes: [].into(), results: vec![asm.type_of(x).clone()] };
    asm.push(Op::Custom(Arc::new(unused)), &[x]).unwrap();
    [("y", y), ("again", y), ("x", x)].into_iter().try_for_each(|(name, value)| asm.output(name, value)).unwrap();
    let (program, x) = (asm.finish(), integers(&[2], &[2, 3]));

    let outputs = evaluate(&program, &[("x", x.view())]).unwrap();
    assert_eq!(outputs, [[3, 2], [3, 2], [2, 3]].map(|values| integers(&[2], &values)));
    let outputs = evaluate(&program, &[("w", integers(&[], &[12]).view()), ("x", x.view())]).unwrap();
    assert_eq!(outputs[0], integers(&[2], &[6, 4]));

    assert_eq!(failure(&program, &[]), "input \"x\" is missing");
    assert_eq!(failure(&program, &[("X", &x)]), "the program has no input \"X\"; its inputs are [\"x\"]");
    assert_eq!(failure(&program, &[("x", &x), ("x", &x)]), "input \"x\" is given twice");
    assert!(failure(&program, &[("x", &counting(&[2]))]).contains("has element type f32, expected i64"));
    assert!(failure(&program, &[("x", &integers(&[1], &[0]))]).starts_with("node \"share\" (Div): integer division"));
}

#[test]
fn sizes_flow_from_data_through_branches() {
    let branch = |length: Dim| {
        let mut asm = Assembler::new();
        let positions = asm.apply(Op::Iota(length.into()), &[]).unwrap();
        asm.output("positions", positions).unwrap();
        Arc::new(asm.finish())
    };
    let mut asm = Assembler::new();
    let [x, extra, flag] = [("x", "f32[2, 2]"), ("extra", "i64[]"), ("flag", "bool[]")]
        .map(|(name, ty)| asm.input(name, ty.parse().unwrap()).unwrap());
    let found = asm.apply(Op::NonZero(Symbol::size("found")), &[x]).unwrap();
    asm.push(Op::ReadSizes(vec![Symbol::integer("extra")]), &[extra]).unwrap();
    let branches = ["found", "found + $extra"].map(|length| branch(length.parse().unwrap()));
    let (results, defines) = (vec!["i64[taken]".parse().unwrap()], vec![Symbol::size("taken")]);
    asm.push(Op::If { branches, results, defines }, &[flag]).unwrap();
    let taken = asm.size_scalar(Dim::symbol("taken")).unwrap();
    asm.output("found", found).and_then(|()| asm.output("taken", taken)).unwrap();

    let (x, extra) = (floats(&[2, 2], &[0, 5, 7, 0]), integers(&[], &[3]));
    for (flag, taken) in [(1, 2), (0, 5)] {
        let flag = tensor(DType::Bool, &[], &[flag]);
        let outputs = evaluate(&asm, &[("x", x.view()), ("extra", extra.view()), ("flag", flag.view())]).unwrap();
        assert_eq!(outputs, [integers(&[2, 2], &[0, 1, 1, 0]), integers(&[], &[taken])]);
    }
}

#[test]
fn operations_that_cannot_run_are_errors() {
    let x = counting(&[2]);
    let failure = |op: Op, shape: &[usize]| {
        evaluate_into(&op, &[x.view()], &mut [counting(shape).view_mut()]).unwrap_err().to_string()
    };
    assert_eq!(failure(Op::Unary(UnaryFn::Abs), &[3]), "abs gives [f32[2]], but the results are [f32[3]]");
    assert!(failure(Op::LogSoftmax(0), &[3]).contains("but the results are"));
    assert!(failure(Op::Binary(BinaryFn::Add), &[2]).contains("expected 2 operands"));
    assert!(
        failure(Op::Slice { axis: 0, start: Dim::symbol("S"), length: 1.into(), step: 1 }, &[1]).contains("size S")
    );
    assert!(failure(Op::NonZero(Symbol::size("n")), &[2]).contains("depend on the data"));
    let custom = Custom { name: "com.example.Swirl".into(), attributes: [].into(), results: Vec::new() };
    assert!(failure(Op::Custom(Arc::new(custom)), &[2]).contains("\"com.example.Swirl\" has no kernel"));
}
