use std::sync::Arc;

use axlane_ir::{Assembler, BinaryFn, Composite, DType, Dim, Op, Reduction, Symbol, Type, UnaryFn, Value};
use axlane_tensor::Tensor;

use crate::{Built, assert_matches_reference, noise, program, session};

fn check_on_several_inputs(build: impl FnOnce(&mut Assembler, Value) -> Built) {
    let session = session(program(&[], build));
    for x in [&[1.0f32, 0.0, 2.0][..], &[0.0, 0.0, -3.0], &[2.0, 1.0, 1.0], &[0.0; 4], &[1.0, 0.0, 2.0]] {
        assert_matches_reference(&session, &Tensor::from_slice(&[x.len()], x).unwrap());
    }
    assert_eq!(session.io_arena().stats().leased_count, 0);
}

#[test]
fn the_plan_resumes_after_a_size_that_depends_on_data() {
    check_on_several_inputs(|asm, x| {
        let grown = asm.unary(UnaryFn::Exp, x)?;
        let places = asm.apply(Op::NonZero(Symbol::size("count")), &[x])?;
        let picked = asm.apply(Op::Gather(0), &[grown, places])?;
        asm.reshape(picked, [Dim::symbol("count")])
    });
}

#[test]
fn equal_shapes_with_different_sizes_read_from_data_get_different_plans() {
    check_on_several_inputs(|asm, x| {
        let first = asm.slice(x, 0, 0, 1).and_then(|first| asm.cast(first, DType::I64))?;
        asm.push(Op::ReadSizes(vec![Symbol::integer("start")]), &[first])?;
        asm.slice(x, 0, Symbol::integer("start"), 1)
    });
}

#[test]
fn branches_may_give_different_sizes() {
    check_on_several_inputs(|asm, x| {
        let sum = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![0], keep: false }, &[x])?;
        let is_low = asm.with_scalar(BinaryFn::Less, sum, 1.0)?;
        let doubled = program(&[], |asm, x| asm.apply(Op::Concat(0), &[x, x]));
        let branches = [doubled.into(), program(&[], |_, x| Ok(x)).into()];
        let (results, defines) = (vec![Type::new(DType::F32, [Dim::symbol("M")])], vec![Symbol::size("M")]);
        let chosen = asm.apply(Op::If { branches, results, defines }, &[is_low, x])?;
        let positions = asm.positions(Dim::symbol("M"), 0, 1).and_then(|positions| asm.cast(positions, DType::F32))?;
        asm.binary(BinaryFn::Add, chosen, positions)
    });
}

#[test]
fn a_body_refuses_sizes_that_it_does_not_declare() {
    let pair = Type::fixed(DType::F32, &[2]);
    // Each body takes a pair, and is given `x`, whose size is a symbol.
    let body = |is_loop: bool| {
        let mut asm = Assembler::new();
        if is_loop {
            asm.input("iteration", Type::fixed(DType::I64, &[])).unwrap();
            asm.scalar(DType::Bool, 1.0).and_then(|proceed| asm.output("proceed", proceed)).unwrap();
        }
        let x = asm.input("x", pair.clone()).unwrap();
        asm.unary(UnaryFn::Neg, x).and_then(|y| asm.output("y", y)).unwrap();
        Arc::new(asm.finish())
    };
    let results = vec![pair.clone()];
    let branch = Op::If { branches: [body(false), body(false)], results: results.clone(), defines: vec![] };
    let repeat = Op::Loop { body: body(true), carried: 0, results, defines: vec![] };
    let call =
        Op::Composite(Arc::new(Composite { name: "negate".into(), attributes: Default::default(), body: body(false) }));
    for (op, first_operand) in [(repeat, 0), (branch, 1), (call, 2)] {
        let session = session(program(&[], |asm, x| {
            let operands = [asm.scalar(DType::I64, 1.0)?, asm.scalar(DType::Bool, 1.0)?, x];
            asm.apply(op, &operands[first_operand..])
        }));
        assert_matches_reference(&session, &noise(&[2], 0));
        let error = session.run(&[("x", noise(&[3], 0).view())]).unwrap_err().to_string();
        assert!(error.contains("but the body takes f32[2]"), "{error}");
    }
}
