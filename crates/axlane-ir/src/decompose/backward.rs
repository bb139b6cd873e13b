//! The backward forms of softmax, the norms and attention, and the cross-entropy behind a projection.

use super::neural::{normalize, per_query_head, scores, shown};
use crate::{
    Assembler,
    BinaryFn::{Div, Equal, Less, Mul, Sub},
    Contraction, EmptyRows, NormKind, Op, Reduction,
    UnaryFn::{Exp, Neg},
    Value,
    error::Result,
};

pub(super) fn decompose(asm: &mut Assembler, op: &Op, operands: &[Value]) -> Result<Vec<Value>> {
    let (first, cotangent) = (operands[0], operands[1]);
    let result = match *op {
        Op::SoftmaxBackward(axis) => {
            let weighted = asm.binary(Mul, cotangent, first)?;
            let expected = asm.reduce_keeping(Reduction::Sum, weighted, &[axis])?;
            let excess = asm.binary(Sub, cotangent, expected)?;
            asm.binary(Mul, first, excess)?
        }
        Op::LogSoftmaxBackward(axis) => {
            let (weights, total) = (asm.unary(Exp, first)?, asm.reduce_keeping(Reduction::Sum, cotangent, &[axis])?);
            let share = asm.binary(Mul, weights, total)?;
            asm.binary(Sub, cotangent, share)?
        }
        Op::NormBackward { kind, axis, epsilon } => norm(asm, operands, kind, axis, epsilon.0)?,
        Op::AttentionBackward { scale, causal, empty_rows } => {
            return attention(asm, operands, scale.0, causal, empty_rows);
        }
        _ => return projected_cross_entropy(asm, operands[0], operands[1], operands[2]),
    };
    Ok(vec![result])
}

fn product(asm: &mut Assembler, [lhs, rhs, out]: [&str; 3], a: Value, b: Value) -> Result<Value> {
    asm.apply(Op::Contract(Contraction::new(lhs, rhs, out)), &[a, b])
}

fn norm(asm: &mut Assembler, operands: &[Value], kind: NormKind, axis: usize, epsilon: f64) -> Result<Value> {
    let axes: Vec<_> = (axis..asm.type_of(operands[0]).rank()).collect();
    let (normal, spread) = normalize(asm, operands[0], kind, &axes, epsilon)?;
    let cotangent = operands.get(2).map_or(Ok(operands[1]), |&scale| asm.binary(Mul, operands[1], scale))?;
    // A norm ignores changes along the normalised row itself, and a layer norm also those along a constant row.
    let products = asm.binary(Mul, cotangent, normal)?;
    let alignment = asm.reduce_keeping(Reduction::Mean, products, &axes)?;
    let along = asm.binary(Mul, normal, alignment)?;
    let mut across = asm.binary(Sub, cotangent, along)?;
    if kind == NormKind::Layer {
        let mean = asm.reduce_keeping(Reduction::Mean, cotangent, &axes)?;
        across = asm.binary(Sub, across, mean)?;
    }
    asm.binary(Div, across, spread)
}

fn attention(
    asm: &mut Assembler,
    operands: &[Value],
    scale: f64,
    causal: bool,
    empty_rows: EmptyRows,
) -> Result<Vec<Value>> {
    let [q, k, v, cotangent] = [0, 1, 2, 3].map(|position| operands[position]);
    let (keys, values) = (per_query_head(asm, k, q)?, per_query_head(asm, v, q)?);
    let scores = scores(asm, [q, keys], &operands[4..], scale, causal)?;
    let weights = asm.apply(Op::Softmax { axis: 3, empty_rows }, &[scores])?;
    let of_weights = product(asm, ["bhqe", "bhke", "bhqk"], cotangent, values)?;
    let of_scores = asm.apply(Op::SoftmaxBackward(3), &[weights, of_weights])?;
    let of_scores = shown(asm, of_scores, &operands[4..])?;
    let of_products = asm.with_scalar(Mul, of_scores, scale)?;
    let of_queries = product(asm, ["bhqk", "bhkd", "bhqd"], of_products, keys)?;
    let of_keys = product(asm, ["bhqk", "bhqd", "bhkd"], of_products, q)?;
    let of_values = product(asm, ["bhqk", "bhqe", "bhke"], weights, cotangent)?;
    Ok(vec![of_queries, sum_per_key_head(asm, of_keys, k)?, sum_per_key_head(asm, of_values, v)?])
}

/// Adds up the heads of `x` that share a head of `like`.
fn sum_per_key_head(asm: &mut Assembler, x: Value, like: Value) -> Result<Value> {
    let (mut grouped, heads) = (asm.type_of(like).axes.clone(), asm.type_of(x).size(1).clone());
    if grouped[1].size == heads {
        return Ok(x);
    }
    grouped.insert(2, heads.floor_div(&grouped[1].size).into());
    let x = asm.reshape(x, grouped)?;
    asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![2], keep: false }, &[x])
}

fn projected_cross_entropy(asm: &mut Assembler, hidden: Value, weights: Value, targets: Value) -> Result<Vec<Value>> {
    let (rows, classes) = (asm.type_of(hidden).axes[0].clone(), asm.type_of(weights).size(0).clone());
    let limit = asm.size_scalar(classes.clone())?;
    let in_range = asm.binary(Less, targets, limit)?;
    let targets = asm.apply(Op::Require("a target is not below the number of classes".into()), &[targets, in_range])?;
    let (targets, class) = (asm.reshape(targets, [rows, 1.into()])?, asm.positions(classes, 1, 2)?);
    let (is_target, ignored) = (asm.binary(Equal, class, targets)?, asm.with_scalar(Less, targets, 0.0)?);
    let dtype = asm.type_of(hidden).dtype;
    let (zero, one_hot) = (asm.scalar(dtype, 0.0)?, asm.cast(is_target, dtype)?);

    let logits = product(asm, ["nd", "vd", "nv"], hidden, weights)?;
    let log_probabilities = asm.apply(Op::LogSoftmax(1), &[logits])?;
    let surprises = asm.unary(Neg, log_probabilities)?;
    let picked = asm.select(is_target, surprises, zero)?;
    let loss = asm.apply(Op::Reduce { reduction: Reduction::Sum, axes: vec![1], keep: false }, &[picked])?;

    let probabilities = asm.unary(Exp, log_probabilities)?;
    let of_logits = asm.binary(Sub, probabilities, one_hot)?;
    let of_hidden = product(asm, ["nv", "vd", "nd"], of_logits, weights)?;
    Ok(vec![loss, asm.select(ignored, zero, of_hidden)?])
}
