//! Layer norm, RMS norm and softmax.

use axlane_ir::{
    BinaryFn::{Add, Div, Mul, Pow, Sub},
    EmptyRows, NormKind, Op, Real, Reduction,
    UnaryFn::{Exp, IsNan, Rsqrt, Sqrt},
    Value,
};

use crate::rewriter::{Rewriter, either_order};

/// The operand and axes, if `value` is this reduction with its axes kept, by a flag or by a reshape.
fn reduced(rw: &Rewriter<'_>, reduction: Reduction, value: Value) -> Option<(Value, Vec<usize>)> {
    let unshaped = match rw.made_by(value)? {
        (Op::Reshape(_), &[unshaped]) => unshaped,
        _ => value,
    };
    let (Op::Reduce { reduction: found, axes, .. }, &[x]) = rw.made_by(unshaped)? else { return None };
    let kept = rw.result_type(&Op::Reduce { reduction, axes: axes.clone(), keep: true }, &[x])?;
    (*found == reduction && kept.same_sizes(rw.type_of(value))).then(|| (x, axes.clone()))
}

pub(super) fn recognize(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let root_of = |value: Value, function, exponent: f64| match rw.made_by(value)? {
        (Op::Unary(found), &[variance]) if *found == function => Some(variance),
        (Op::Binary(Pow), &[variance, power]) if rw.as_number(power) == Some(exponent) => Some(variance),
        _ => None,
    };
    let (deviation, padded) = match (op, operands) {
        (Op::Binary(Div), &[deviation, spread]) => (deviation, root_of(spread, Sqrt, 0.5)?),
        (Op::Binary(Mul), &[a, b]) => {
            either_order([a, b]).find_map(|[x, factor]| Some((x, root_of(factor, Rsqrt, -0.5)?)))?
        }
        _ => return None,
    };
    let [variance, epsilon] = rw.operands_of(&Op::Binary(Add), padded)?;
    let (squares, axes) = reduced(rw, Reduction::Mean, variance)?;
    let axis = *axes.first()?;
    if rw.operands_of(&Op::Binary(Mul), squares)? != [deviation; 2] || axis + axes.len() != rw.type_of(deviation).rank()
    {
        return None;
    }
    let (kind, x) = match rw.operands_of(&Op::Binary(Sub), deviation) {
        Some([x, mean]) if reduced(rw, Reduction::Mean, mean) == Some((x, axes)) => (NormKind::Layer, x),
        _ => (NormKind::Rms, deviation),
    };
    let epsilon = Real(rw.as_number(epsilon)?);
    rw.emit(Op::Norm { kind, axis, epsilon }, &[x])
}

pub(super) fn absorb_scale_and_bias(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (operands_so_far, pair) = match (op, operands) {
        (Op::Binary(Mul), &[a, b]) => (1, [a, b]),
        (Op::Binary(Add), &[a, b]) => (2, [a, b]),
        _ => return None,
    };
    either_order(pair).find_map(|[normal, term]| {
        let (norm @ &Op::Norm { axis, .. }, inner) = rw.made_by(normal)? else { return None };
        let (ty, row) = (rw.type_of(term), rw.type_of(normal).axes[axis..].to_vec());
        let is_row = ty.rank() == axis + row.len()
            && ty.sizes().take(axis).all(|size| size.is(1))
            && ty.sizes().skip(axis).eq(row.iter().map(|axis| &axis.size));
        let (norm, inner) = (is_row && inner.len() == operands_so_far).then(|| (norm.clone(), inner.to_vec()))?;
        let term = rw.reshape(term, row)?;
        rw.emit(norm, &[inner, vec![term]].concat())
    })
}

pub(super) fn recognize_softmax(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Binary(Div), &[powers, sum]) = (op, operands) else { return None };
    let [shifted] = rw.operands_of(&Op::Unary(Exp), powers)?;
    let [x, peak] = rw.operands_of(&Op::Binary(Sub), shifted)?;
    let (_, axes) = reduced(rw, Reduction::Sum, sum).filter(|(summed, axes)| *summed == powers && axes.len() == 1)?;
    let softmax = Op::Softmax { axis: axes[0], empty_rows: EmptyRows::Nan };
    (reduced(rw, Reduction::Max, peak)? == (x, axes)).then(|| rw.emit(softmax, &[x]))?
}

/// `where(is_nan(softmax), 0, softmax)` is how exporters ask for zeros in fully masked rows.
pub(super) fn absorb_nan_guard(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Select, &[is_nan, zero, weights]) = (op, operands) else { return None };
    let (&Op::Softmax { axis, .. }, &[x]) = rw.made_by(weights)? else { return None };
    let guards = rw.operands_of(&Op::Unary(IsNan), is_nan)? == [weights] && rw.as_number(zero)? == 0.0;
    let guarded = Op::Softmax { axis, empty_rows: EmptyRows::ZeroIfUndefined };
    // A user's kernel is told only about empty rows.
    (guards && !rw.is_pinned(&guarded)).then(|| rw.emit(guarded, &[x]))?
}
