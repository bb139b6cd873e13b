//! Points where differences say nothing. The expected values are PyTorch's.

use axlane_grad::gradient;
use axlane_ir::{BinaryFn, DType, EmptyRows, Op, PoolKind, Real, Reduction, UnaryFn, Value, Window};

use crate::sketch::{Sketch, numbers, run};

/// The gradient of the sum of `build(x)` at `point`.
fn slopes(shape: &[usize], point: &[f64], build: impl Fn(&mut Sketch, Value) -> Value) -> Vec<f64> {
    let mut s = Sketch::default();
    let x = s.exactly(DType::F64, shape, point);
    let y = build(&mut s, x);
    let loss = s.total(y);
    let (program, inputs) = s.giving(&[loss]);
    numbers(&run(&gradient(&program, &["x0"]).unwrap(), &inputs)[1])
}

#[test]
fn corners_of_scalar_functions() {
    let at = |point: &[f64], function| slopes(&[point.len()], point, |s, x| s.op(Op::Unary(function), &[x]));
    assert_eq!(at(&[-1.0, 0.0, 1.0], UnaryFn::Relu), [0.0, 0.0, 1.0]);
    assert_eq!(at(&[-1.0, 0.0, 1.0], UnaryFn::Abs), [-1.0, 0.0, 1.0]);
    assert_eq!(at(&[-3.0, 3.0], UnaryFn::HardSwish), [0.0, 1.0]);
    for function in [UnaryFn::Silu, UnaryFn::Gelu, UnaryFn::GeluTanh, UnaryFn::Softplus] {
        assert_eq!(at(&[-1e4, 1e4], function), [0.0, 1.0], "{function:?}");
    }
    let with = |function, other| slopes(&[2], &[0.0, -2.0], |s, x| s.with_scalar(function, x, other).unwrap());
    assert_eq!(with(BinaryFn::Pow, 0.0), [0.0, 0.0]);
    assert_eq!(with(BinaryFn::Pow, 2.0), [0.0, -4.0]);
    assert_eq!([with(BinaryFn::Max, 0.0), with(BinaryFn::Min, 0.0)], [[0.0, 0.0], [0.0, 1.0]]);
}

#[test]
fn ties() {
    let largest = Op::Reduce { reduction: Reduction::Max, axes: vec![0], keep: false };
    assert_eq!(slopes(&[3], &[2.0, 1.0, 2.0], |s, x| s.op(largest.clone(), &[x])), [0.5, 0.0, 0.5]);
    let larger = |s: &mut Sketch, x| {
        let other = s.exactly(DType::F64, &[2], &[1.0, 1.0]);
        s.op(Op::Binary(BinaryFn::Max), &[x, other])
    };
    assert_eq!(slopes(&[2], &[1.0, 2.0], larger), [0.5, 1.0]);
    for size in [3, 200] {
        let pool = Op::Pool { kind: PoolKind::Max, windows: vec![Window::new(size)] };
        let found = slopes(&[1, 1, size + 1], &vec![7.0; size + 1], |s, x| s.op(pool.clone(), &[x]));
        assert_eq!(found, [vec![1.0, 1.0], vec![0.0; size - 1]].concat());
    }
}

#[test]
fn the_length_of_a_zero_vector() {
    let length = |s: &mut Sketch, x| {
        let squares = s.op(Op::Binary(BinaryFn::Mul), &[x, x]);
        let sum = s.total(squares);
        s.op(Op::Unary(UnaryFn::Sqrt), &[sum])
    };
    assert_eq!(slopes(&[2], &[0.0, 0.0], length), [0.0, 0.0]);
    assert_eq!(slopes(&[2], &[0.0, -4.0], length), [0.0, -1.0]);
}

#[test]
fn an_infinite_cotangent_stays_on_its_side() {
    let root = |s: &mut Sketch, x| {
        let positive = s.op(Op::Unary(UnaryFn::Relu), &[x]);
        s.op(Op::Unary(UnaryFn::Sqrt), &[positive])
    };
    assert_eq!(slopes(&[2], &[-1.0, 4.0], root), [0.0, 0.25]);
}

#[test]
fn rows_that_are_masked_whole_have_no_gradient() {
    let mask = |s: &mut Sketch| s.exactly(DType::F64, &[1, 1, 2, 1], &[f64::NEG_INFINITY, 0.0]);
    let guarded = |s: &mut Sketch, x| {
        let mask = mask(s);
        let scores = s.op(Op::Binary(BinaryFn::Add), &[x, mask]);
        let weights = s.op(Op::Softmax { axis: 3, empty_rows: EmptyRows::Nan }, &[scores]);
        let (is_nan, zero) = (s.op(Op::Unary(UnaryFn::IsNan), &[weights]), s.scalar(DType::F64, 0.0).unwrap());
        let weights = s.op(Op::Select, &[is_nan, zero, weights]);
        s.slice(weights, 3, 0, 1).unwrap()
    };
    assert_eq!(slopes(&[1, 1, 2, 2], &[1.0; 4], guarded), [0.0, 0.0, 0.25, -0.25]);
    let attend = |s: &mut Sketch, x| {
        let (mask, keys) = (mask(s), s.exactly(DType::F64, &[1, 1, 2, 1], &[0.0, 1.0]));
        s.op(Op::Attention { scale: Real(1.0), causal: false, empty_rows: EmptyRows::Zero }, &[x, keys, keys, mask])
    };
    assert_eq!(slopes(&[1, 1, 2, 1], &[0.0; 2], attend), [0.0, 0.25]);
}
