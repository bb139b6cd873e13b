//! Softmax, norms, attention and rotary embedding.

use crate::{
    Assembler,
    BinaryFn::{Add, Div, Equal, Less, LessEqual, Mul, Sub},
    Contraction, DType, EmptyRows, NormKind, Op, Reduction,
    UnaryFn::{Exp, IsNan, Log, Neg, Sqrt},
    Value,
    error::Result,
};

pub(super) fn decompose(asm: &mut Assembler, op: &Op, operands: &[Value]) -> Result<Value> {
    match *op {
        Op::Softmax { axis, empty_rows } => softmax(asm, operands[0], axis, empty_rows),
        Op::LogSoftmax(axis) => {
            let Exponentials { shifted, sum, .. } = exponentials(asm, operands[0], axis)?;
            let log_sum = asm.unary(Log, sum)?;
            asm.binary(Sub, shifted, log_sum)
        }
        Op::Norm { kind, axis, epsilon } => norm(asm, operands, kind, axis, epsilon.0),
        Op::Attention { scale, causal, empty_rows } => attention(asm, operands, scale.0, causal, empty_rows),
        _ => rotary(asm, operands),
    }
}

struct Exponentials {
    peak: Value,
    shifted: Value,
    powers: Value,
    sum: Value,
}

fn exponentials(asm: &mut Assembler, x: Value, axis: usize) -> Result<Exponentials> {
    let peak = asm.reduce_keeping(Reduction::Max, x, &[axis])?;
    let shifted = asm.binary(Sub, x, peak)?;
    let powers = asm.unary(Exp, shifted)?;
    Ok(Exponentials { peak, shifted, powers, sum: asm.reduce_keeping(Reduction::Sum, powers, &[axis])? })
}

fn softmax(asm: &mut Assembler, x: Value, axis: usize, empty_rows: EmptyRows) -> Result<Value> {
    let Exponentials { peak, powers, sum, .. } = exponentials(asm, x, axis)?;
    let weights = asm.binary(Div, powers, sum)?;
    let empty = match empty_rows {
        EmptyRows::Nan => return Ok(weights),
        EmptyRows::Zero => asm.with_scalar(Equal, peak, f64::NEG_INFINITY)?,
        EmptyRows::ZeroIfUndefined => asm.unary(IsNan, weights)?,
    };
    let zero = asm.scalar(asm.type_of(x).dtype, 0.0)?;
    asm.select(empty, zero, weights)
}

/// `x` normalised over `axes`, and what it was divided by.
pub(super) fn normalize(
    asm: &mut Assembler,
    mut x: Value,
    kind: NormKind,
    axes: &[usize],
    epsilon: f64,
) -> Result<(Value, Value)> {
    if kind == NormKind::Layer {
        let mean = asm.reduce_keeping(Reduction::Mean, x, axes)?;
        x = asm.binary(Sub, x, mean)?;
    }
    let squares = asm.binary(Mul, x, x)?;
    let variance = asm.reduce_keeping(Reduction::Mean, squares, axes)?;
    let padded = asm.with_scalar(Add, variance, epsilon)?;
    let spread = asm.unary(Sqrt, padded)?;
    Ok((asm.binary(Div, x, spread)?, spread))
}

fn norm(asm: &mut Assembler, operands: &[Value], kind: NormKind, axis: usize, epsilon: f64) -> Result<Value> {
    let axes: Vec<_> = (axis..asm.type_of(operands[0]).rank()).collect();
    let (normal, _) = normalize(asm, operands[0], kind, &axes, epsilon)?;
    [Mul, Add].into_iter().zip(&operands[1..]).try_fold(normal, |y, (function, &term)| asm.binary(function, y, term))
}

/// Keys or values, with each head repeated for the heads of `queries` that it serves.
pub(super) fn per_query_head(asm: &mut Assembler, x: Value, queries: Value) -> Result<Value> {
    let (mut axes, heads) = (asm.type_of(x).axes.clone(), asm.type_of(queries).axes[1].clone());
    if axes[1].size == heads.size {
        return Ok(x);
    }
    let mut grouped = axes.clone();
    grouped.insert(2, 1.into());
    let x = asm.reshape(x, grouped.clone())?;
    grouped[2] = heads.size.floor_div(&axes[1].size).into();
    let repeated = asm.broadcast(x, grouped)?;
    axes[1] = heads;
    asm.reshape(repeated, axes)
}

/// `x` with `fill` past the first `lengths` positions of `axis`.
fn up_to(asm: &mut Assembler, x: Value, axis: usize, lengths: Value, fill: f64) -> Result<Value> {
    let positions = asm.positions(asm.type_of(x).size(axis).clone(), axis, 4)?;
    let (present, fill) = (asm.binary(Less, positions, lengths)?, asm.scalar(asm.type_of(x).dtype, fill)?);
    asm.select(present, x, fill)
}

/// The lengths among `masks`, which are the operands of an attention that follow its values.
fn lengths(asm: &Assembler, masks: &[Value]) -> Option<Value> {
    masks.get(1).copied().filter(|&operand| asm.type_of(operand).dtype == DType::I64)
}

/// `scores`, or their cotangents, with zeros where the mask among `masks` is false.
pub(super) fn shown(asm: &mut Assembler, scores: Value, masks: &[Value]) -> Result<Value> {
    let Some(&mask) = masks.get(1).filter(|_| lengths(asm, masks).is_none()) else { return Ok(scores) };
    let zero = asm.scalar(asm.type_of(scores).dtype, 0.0)?;
    asm.select(mask, scores, zero)
}

/// What the softmax of an attention is taken of. There are as many heads of `keys` as of `queries`.
pub(super) fn scores(
    asm: &mut Assembler,
    [queries, keys]: [Value; 2],
    masks: &[Value],
    scale: f64,
    causal: bool,
) -> Result<Value> {
    let products = asm.apply(Op::Contract(Contraction::new("bhqd", "bhkd", "bhqk")), &[queries, keys])?;
    let scaled = asm.with_scalar(Mul, products, scale)?;
    let mut scores = shown(asm, scaled, masks)?;
    if let Some(&bias) = masks.first() {
        scores = asm.binary(Add, scores, bias)?;
    }
    if let Some(lengths) = lengths(asm, masks) {
        scores = up_to(asm, scores, 3, lengths, f64::NEG_INFINITY)?;
    }
    if causal {
        let (queries, key_count) = (asm.type_of(queries).clone(), asm.type_of(keys).size(2).clone());
        let (query, key) = (asm.positions(queries.size(2).clone(), 2, 4)?, asm.positions(key_count.clone(), 3, 4)?);
        let past = asm.size_scalar(key_count - queries.size(2))?;
        let last_seen = asm.binary(Add, query, past)?;
        let (seen, hidden) = (asm.binary(LessEqual, key, last_seen)?, asm.scalar(queries.dtype, f64::NEG_INFINITY)?);
        scores = asm.select(seen, scores, hidden)?;
    }
    Ok(scores)
}

fn attention(
    asm: &mut Assembler,
    operands: &[Value],
    scale: f64,
    causal: bool,
    empty_rows: EmptyRows,
) -> Result<Value> {
    let (queries, mut keys, mut values, masks) = (operands[0], operands[1], operands[2], &operands[3..]);
    if let Some(lengths) = lengths(asm, masks) {
        (keys, values) = (up_to(asm, keys, 2, lengths, 0.0)?, up_to(asm, values, 2, lengths, 0.0)?);
    }
    let (keys, values) = (per_query_head(asm, keys, queries)?, per_query_head(asm, values, queries)?);
    let scores = scores(asm, [queries, keys], masks, scale, causal)?;
    let weights = asm.apply(Op::Softmax { axis: 3, empty_rows }, &[scores])?;
    asm.apply(Op::Contract(Contraction::new("bhqk", "bhke", "bhqe")), &[weights, values])
}

fn rotary(asm: &mut Assembler, operands: &[Value]) -> Result<Value> {
    let (x, last) = (operands[0], asm.type_of(operands[0]).rank() - 1);
    let half = asm.type_of(x).size(last).floor_div(2);
    let (front, back) = (asm.slice(x, last, 0, &half)?, asm.slice(x, last, &half, &half)?);
    let negated = asm.unary(Neg, back)?;
    let turned = asm.apply(Op::Concat(last), &[negated, front])?;
    let (along, across) = (asm.binary(Mul, x, operands[1])?, asm.binary(Mul, turned, operands[2])?);
    asm.binary(Add, along, across)
}
