use axlane_ir::{Assembler, BinaryFn::*, Contraction, DType, EmptyRows, Op, Real, UnaryFn, Value};

use crate::{Built, input, optimized};

fn contract(asm: &mut Assembler, [lhs, rhs, out]: [&str; 3], a: Value, b: Value) -> Built {
    asm.apply(Op::Contract(Contraction::new(lhs, rhs, out)), &[a, b])
}

fn softmax(asm: &mut Assembler, x: Value, axis: usize) -> Built {
    asm.apply(Op::Softmax { axis, empty_rows: EmptyRows::Nan }, &[x])
}

#[test]
fn grouped_heads_with_a_bias_are_recovered() {
    let op = Op::Attention { scale: Real(0.5), causal: false, empty_rows: EmptyRows::Nan };
    let found = optimized(|asm| {
        let shapes: [&[usize]; 4] = [&[2, 6, 3, 4], &[2, 2, 5, 4], &[2, 2, 5, 7], &[2, 1, 3, 5]];
        let operands = shapes.map(|shape| input(asm, shape).unwrap());
        Ok(asm.decompose(&op, &operands)?.unwrap()[0])
    });
    assert_eq!(found, "attention");
}

#[test]
fn axes_may_come_in_any_order() {
    let found = optimized(|asm| {
        let (q, k, v) = (input(asm, &[3, 2, 4])?, input(asm, &[4, 5, 2])?, input(asm, &[2, 6, 5])?);
        let scores = contract(asm, ["dkh", "qhd", "kqh"], k, q)?;
        let weights = softmax(asm, scores, 0)?;
        contract(asm, ["hek", "kqh", "eqh"], v, weights)
    });
    assert_eq!(found, "attention");
}

#[test]
fn a_softmax_over_the_queries_is_not_attention() {
    let found = optimized(|asm| {
        let [q, k, v] = [(); 3].map(|()| input(asm, &[4, 4]).unwrap());
        let scores = contract(asm, ["qd", "kd", "qk"], q, k)?;
        let weights = softmax(asm, scores, 0)?;
        contract(asm, ["qk", "ke", "qe"], weights, v)
    });
    assert_eq!(found, "contract softmax contract");
}

/// Hides about half of the scores, and all of the first query's.
fn masked(asm: &mut Assembler, fill: f64, guarded: bool) -> Built {
    let [q, k, v, chance] = [(); 4].map(|()| input(asm, &[4, 4]).unwrap());
    let rows = asm.positions(4.into(), 0, 2).and_then(|rows| asm.cast(rows, DType::F32))?;
    let chance = asm.binary(Mul, chance, rows)?;
    let (seen, fill) = (asm.with_scalar(Less, chance, 0.0)?, asm.scalar(DType::F32, fill)?);
    let scores = contract(asm, ["qd", "kd", "qk"], q, k).and_then(|scores| asm.with_scalar(Div, scores, 2.0))?;
    let mut weights = asm.select(seen, scores, fill).and_then(|scores| softmax(asm, scores, 1))?;
    if guarded {
        let (is_nan, zero) = (asm.unary(UnaryFn::IsNan, weights)?, asm.scalar(DType::F32, 0.0)?);
        weights = asm.select(is_nan, zero, weights)?;
    }
    contract(asm, ["qk", "ke", "qe"], weights, v)
}

#[test]
fn a_mask_becomes_a_bias_only_if_its_fill_hides_every_score() {
    assert_eq!(optimized(|asm| masked(asm, f64::NEG_INFINITY, true)), "mul less select attention");
    assert_eq!(optimized(|asm| masked(asm, f32::MIN.into(), false)), "mul less select attention");
    assert_eq!(optimized(|asm| masked(asm, -100.0, false)), "mul less contract div select softmax contract");
}
