//! Canonical forms of elementwise arithmetic.

use axlane_ir::{
    BinaryFn::{Add, Div, Max, Min, Mul, Pow, Sub},
    Combine, Op,
    UnaryFn::{Neg, Reciprocal, Rsqrt, Sqrt},
    Value,
};

use crate::rewriter::Rewriter;

/// A one-element constant becomes a scalar, if another operand still gives the result its rank.
pub(super) fn constants_as_scalars(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let has_axes = |x: Value| rw.type_of(x).rank() > 0;
    let is_single = |x: Value| has_axes(x) && rw.constant(x).is_some_and(|constant| constant.element_count() == 1);
    let position = operands.iter().position(|&x| is_single(x)).filter(|_| op.is_elementwise())?;
    operands.iter().find(|&&x| has_axes(x) && !is_single(x))?;
    let mut operands = operands.to_vec();
    operands[position] = rw.emit(Op::Reshape(Vec::new()), &operands[position..=position])?;
    rw.emit(op.clone(), &operands)
}

/// Computes on the small operands and broadcasts the result, so that a mask stays small.
pub(super) fn broadcast_last(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let unbroadcast = |&x: &Value| match rw.made_by(x) {
        Some((Op::Broadcast(_), &[small])) if op.is_elementwise() => small,
        _ => x,
    };
    let small = Some(operands.iter().map(unbroadcast).collect::<Vec<_>>()).filter(|small| small != operands)?;
    let (axes, result) = (rw.result_type(op, operands)?.axes, rw.emit(op.clone(), &small)?);
    rw.emit(Op::Broadcast(axes), &[result])
}

pub(super) fn constant_on_the_right(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Binary(Add | Mul | Min | Max), &[a, b]) = (op, operands) else { return None };
    (rw.constant(a).is_some() && rw.constant(b).is_none()).then(|| rw.emit(op.clone(), &[b, a]))?
}

pub(super) fn simplify(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    match (op, operands) {
        (Op::Binary(Mul | Div | Pow), &[x, one]) if rw.as_number(one) == Some(1.0) => Some(x),
        (Op::Binary(Pow), &[x, two]) if rw.as_number(two) == Some(2.0) => rw.binary(Mul, x, x),
        (Op::Binary(Pow), &[x, three]) if rw.as_number(three) == Some(3.0) => {
            rw.binary(Mul, x, x).and_then(|square| rw.binary(Mul, square, x))
        }
        (Op::Binary(Div), &[one, x]) if rw.as_number(one) == Some(1.0) => rw.emit(Op::Unary(Reciprocal), &[x]),
        (Op::Binary(Sub), &[x, constant]) if rw.constant(constant).is_some() && rw.type_of(x).dtype.is_float() => {
            rw.emit(Op::Unary(Neg), &[constant]).and_then(|negated| rw.binary(Add, x, negated))
        }
        (Op::Select, &[condition, if_true, if_false]) => {
            let chosen = if rw.as_number(condition)? != 0.0 { if_true } else { if_false };
            rw.result_type(op, operands)?.same_sizes(rw.type_of(chosen)).then_some(chosen)
        }
        (Op::Unary(Reciprocal), &[root]) => {
            rw.operands_of::<1>(&Op::Unary(Sqrt), root).and_then(|x| rw.emit(Op::Unary(Rsqrt), &x))
        }
        _ => None,
    }
}

/// A sum of gradients takes a table's rows directly, and not by way of a table of zeros.
pub(super) fn scatter_into_sum(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Binary(Add), &[sum, scattered]) = (op, operands) else { return None };
    let (scatter @ Op::Scatter { combine: Combine::Add, .. }, parts) = rw.made_by(scattered)? else { return None };
    let (Op::Broadcast(_), &[fill]) = rw.made_by(parts[0])? else { return None };
    let (scatter, parts) = (scatter.clone(), [&[sum], &parts[1..]].concat());
    let is_zero = rw.constant(fill).filter(|fill| fill.element_count() == 1)?.bytes().iter().all(|&byte| byte == 0);
    (is_zero && rw.same_sizes(sum, scattered)).then(|| rw.emit(scatter, &parts))?
}
