use axlane_ir::{Assembler, BinaryFn::*, EmptyRows, NormKind, Op, Real, UnaryFn, UnaryFn::*, Value};
use axlane_passes::{Options, optimize};

use crate::{Built, computing, input, optimized, program, weights};

fn gelu(asm: &mut Assembler, divisor: f64) -> Built {
    let x = input(asm, &[3, 7])?;
    let scaled = asm.with_scalar(Div, x, divisor)?;
    let erf = asm.unary(Erf, scaled)?;
    let (gate, half) = (asm.with_scalar(Add, erf, 1.0)?, asm.with_scalar(Mul, x, 0.5)?);
    asm.binary(Mul, gate, half)
}

#[test]
fn gelu_needs_the_right_constant() {
    assert_eq!(optimized(|asm| gelu(asm, 2f64.sqrt())), "gelu");
    assert_eq!(optimized(|asm| gelu(asm, 1.41)), "div erf add mul mul");
}

#[test]
fn tanh_gelu_in_two_bracketings() {
    let finish = |asm: &mut Assembler, x: Value, cubic: Value| {
        let argument = asm.with_scalar(Mul, cubic, 0.797_884_56)?;
        let tanh = asm.unary(Tanh, argument)?;
        let gate = asm.with_scalar(Add, tanh, 1.0)?;
        let gated = asm.binary(Mul, x, gate)?;
        asm.with_scalar(Div, gated, 2.0)
    };
    let by_power = |asm: &mut Assembler| {
        let x = input(asm, &[9])?;
        let cube = asm.with_scalar(Pow, x, 3.0)?;
        let small = asm.with_scalar(Mul, cube, 0.044715)?;
        asm.binary(Add, x, small).and_then(|cubic| finish(asm, x, cubic))
    };
    let factored = |asm: &mut Assembler| {
        let x = input(asm, &[9])?;
        let small = asm.with_scalar(Mul, x, 0.044715)?;
        let square = asm.binary(Mul, small, x)?;
        let factor = asm.with_scalar(Add, square, 1.0)?;
        asm.binary(Mul, x, factor).and_then(|cubic| finish(asm, x, cubic))
    };
    assert_eq!([optimized(by_power), optimized(factored)], ["gelu_tanh"; 2]);
}

#[test]
fn hard_swish_by_relu6() {
    let build = |asm: &mut Assembler| {
        let x = input(asm, &[9])?;
        let gate = [(Add, 3.0), (Max, 0.0), (Min, 6.0), (Div, 6.0)]
            .into_iter()
            .try_fold(x, |y, (f, n)| asm.with_scalar(f, y, n))?;
        asm.binary(Mul, x, gate)
    };
    assert_eq!(optimized(build), "hard_swish");
}

#[test]
fn composites_are_recovered_from_their_decompositions() {
    let norm = |kind| Op::Norm { kind, axis: 1, epsilon: Real(1e-5) };
    let softmax = Op::Softmax { axis: 1, empty_rows: EmptyRows::Nan };
    let cases: [(Op, &[&[usize]]); 4] = [
        (norm(NormKind::Layer), &[&[4, 6], &[4, 6]]),
        (norm(NormKind::Rms), &[&[4, 6]]),
        (softmax, &[]),
        (Op::Rotary, &[&[1, 4, 6], &[1, 4, 6]]),
    ];
    for (op, shapes) in cases {
        let found = optimized(|asm| {
            let mut operands = vec![input(asm, &[2, 4, 6])?];
            operands.extend(shapes.iter().map(|shape| weights(asm, shape).unwrap()));
            Ok(asm.decompose(&op, &operands)?.unwrap()[0])
        });
        assert_eq!(found, op.name());
    }
}

#[test]
fn a_pinned_operation_is_neither_absorbed_nor_introduced() {
    let program = program(|asm| gelu(asm, 2f64.sqrt()));
    for function in [UnaryFn::Erf, UnaryFn::Gelu] {
        let (mut options, is_pinned) = (Options::default(), |op: &Op| *op == Op::Unary(function));
        options.is_pinned = &is_pinned;
        assert_eq!(computing(&optimize(&program, &options).unwrap()), "div erf add mul mul");
    }
}
