//! `softmax(q k, scaled and masked in any order) v`, in any axis order.

use axlane_ir::{
    Axis,
    BinaryFn::{Add, And, Div, Mul},
    Contraction, EmptyRows, Op, Real, UnaryFn, Value,
};

use crate::rewriter::{Rewriter, either_order};

/// A selection is a mask if it fills in a number this low.
const HIDING_SCORE: f64 = -1e30;

const MAX_ADJUSTMENTS: usize = 6;

/// One step between the product and the softmax.
#[derive(Clone, Copy)]
enum Adjustment {
    Scale(f64),
    Add(Value),
    /// A `Select` with these operands, where `None` is the scores.
    Mask([Option<Value>; 3]),
}

/// An operand, and for each of batch, head, length and width, which of its axes that is.
type Placed = (Value, [Option<usize>; 4]);

pub(super) fn recognize(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Contract(Contraction { lhs, rhs, out }) = op else { return None };
    fuse(rw, [(operands[0], lhs), (operands[1], rhs)], out)
        .or_else(|| fuse(rw, [(operands[1], rhs), (operands[0], lhs)], out))
}

fn fuse(
    rw: &mut Rewriter<'_>,
    [(weights, weight_labels), (v, v_labels)]: [(Value, &[u8]); 2],
    out: &[u8],
) -> Option<Value> {
    let (&Op::Softmax { axis: key_axis, empty_rows }, &[scores]) = rw.made_by(weights)? else { return None };
    let (product, adjustments) = peel(rw, scores, MAX_ADJUSTMENTS)?;
    let (Op::Contract(first), &[a, b]) = rw.made_by(product)? else { return None };

    // The roles of the scores' axes, which both products must agree on.
    let query_axis = only((0..weight_labels.len()).filter(|&axis| !v_labels.contains(&weight_labels[axis])))?;
    let outer: Vec<_> = (0..weight_labels.len()).filter(|axis| ![query_axis, key_axis].contains(axis)).collect();
    let [batch_axis, head_axis] = match outer[..] {
        [] => [None, None],
        [head] => [None, Some(head)],
        [batch, head] => [Some(batch), Some(head)],
        _ => return None,
    };
    let place = |value: Value, labels: &[u8], scores: &[u8], length: usize, width: u8| -> Option<Placed> {
        let wanted = [batch_axis, head_axis, Some(length)].map(|axis| axis.and_then(|axis| scores.get(axis).copied()));
        let axes =
            [wanted[0], wanted[1], wanted[2], Some(width)].map(|label| labels.iter().position(|&l| Some(l) == label));
        (labels.len() == outer.len() + 2 && axes.iter().flatten().count() == labels.len()).then_some((value, axes))
    };
    let (depth, width) =
        (only(first.summed())?, only(v_labels.iter().copied().filter(|l| !weight_labels.contains(l)))?);
    let sides = [(a, &first.lhs), (b, &first.rhs)];
    let operand_with =
        |length| only(sides.iter().filter_map(|(x, labels)| place(*x, labels, &first.out, length, depth)));
    let (q, k) = (operand_with(query_axis)?, operand_with(key_axis)?);
    let v = place(v, v_labels, weight_labels, key_axis, width)?;
    let (_, result_axes) = place(weights, out, weight_labels, query_axis, width)?;
    // A bias could stretch a single key, unless the values show that it does not.
    let keys = rw.type_of(k.0).size(k.1[2]?);
    let same_lengths = keys == rw.type_of(scores).size(key_axis) || keys == rw.type_of(v.0).size(v.1[2]?);
    if q.1[2].is_none() || query_axis == key_axis || rw.type_of(product).rank() != weight_labels.len() || !same_lengths
    {
        return None;
    }

    let ((q, q_scale), (k, k_scale)) = (unscaled(rw, q), unscaled(rw, k));
    let (scale, masks) = replay(rw, &adjustments, q_scale * k_scale, scores)?;
    let attention = Op::Attention { scale: Real(scale), causal: false, empty_rows };
    // A user's kernel is told of neither.
    if (masks.len() > 1 || empty_rows == EmptyRows::ZeroIfUndefined) && rw.is_pinned(&attention) {
        return None;
    }
    let score_axes = [batch_axis, head_axis, Some(query_axis), Some(key_axis)];
    let weights = to_rank_4(rw, (weights, score_axes))?;
    let [q, k, v] = [to_rank_4(rw, q)?, to_rank_4(rw, k)?, to_rank_4(rw, v)?];
    let outer_size = |axis| Axis::from(rw.type_of(weights).size(axis).broadcast(rw.type_of(v).size(axis)));
    let outer_sizes = [outer_size(0), outer_size(1)];
    let mut operands = Vec::new();
    for (x, rows_of) in [(q, weights), (k, k), (v, v)] {
        let axes = [&outer_sizes, &rw.type_of(rows_of).axes[2..3], &rw.type_of(x).axes[3..]].concat();
        operands.push(rw.emit(Op::Broadcast(axes), &[x])?);
    }
    if let Some((k, v)) = ungrouped(rw, operands[1]).zip(ungrouped(rw, operands[2]))
        && rw.type_of(k).size(1) == rw.type_of(v).size(1)
    {
        (operands[1], operands[2]) = (k, v);
    }
    for mask in masks {
        operands.push(if rw.type_of(mask).rank() == 0 { mask } else { to_rank_4(rw, (mask, score_axes))? });
    }
    let result = rw.emit(attention, &operands)?;
    from_rank_4(rw, (result, result_axes))
}

fn only<T>(mut items: impl Iterator<Item = T>) -> Option<T> {
    items.next().filter(|_| items.next().is_none())
}

/// The product under `scores`, and what is done to it, first step first.
fn peel(rw: &Rewriter<'_>, scores: Value, budget: usize) -> Option<(Value, Vec<Adjustment>)> {
    let then = |inner: Value, adjustment: Adjustment| {
        let (product, mut adjustments) = peel(rw, inner, budget.checked_sub(1)?)?;
        adjustments.push(adjustment);
        Some((product, adjustments))
    };
    let hides = |fill: Value| rw.as_number(fill).is_some_and(|score| score <= HIDING_SCORE);
    match rw.made_by(scores)? {
        (Op::Contract(_), _) => Some((scores, Vec::new())),
        (Op::Binary(Mul), &[inner, factor]) => then(inner, Adjustment::Scale(rw.as_number(factor)?)),
        (Op::Binary(Div), &[inner, divisor]) => then(inner, Adjustment::Scale(rw.as_number(divisor)?.recip())),
        (Op::Binary(Add), &[a, b]) => either_order([a, b]).find_map(|[inner, bias]| then(inner, Adjustment::Add(bias))),
        (Op::Select, &[mask, inner, fill]) if hides(fill) => {
            then(inner, Adjustment::Mask([Some(mask), None, Some(fill)]))
        }
        (Op::Select, &[mask, fill, inner]) if hides(fill) => {
            then(inner, Adjustment::Mask([Some(mask), Some(fill), None]))
        }
        _ => None,
    }
}

/// Gives the scale, and the operands that follow the values: the bias, which is what the adjustments make of scores of
/// zero, and the mask of the scores that no selection replaces.
fn replay(
    rw: &mut Rewriter<'_>,
    adjustments: &[Adjustment],
    mut scale: f64,
    scores: Value,
) -> Option<(f64, Vec<Value>)> {
    let dtype = rw.type_of(scores).dtype;
    let zero = rw.number(dtype, 0.0)?;
    let (mut bias, mut shown) = (zero, None);
    for &adjustment in adjustments {
        bias = match adjustment {
            Adjustment::Scale(factor) if factor < 1e-12 => return None,
            Adjustment::Scale(factor) => {
                scale *= factor;
                rw.number(dtype, factor).and_then(|factor| rw.binary(Mul, bias, factor))?
            }
            Adjustment::Add(term) if bias == zero => term,
            Adjustment::Add(term) => rw.binary(Add, bias, term)?,
            Adjustment::Mask(operands @ [mask, if_true, _]) => {
                let kept = if if_true.is_none() { mask? } else { rw.emit(Op::Unary(UnaryFn::Not), &[mask?])? };
                shown = Some(shown.map_or(Some(kept), |shown| rw.binary(And, shown, kept))?);
                rw.emit(Op::Select, &operands.map(|operand| operand.unwrap_or(bias)))?
            }
        };
    }
    let bias = Some(bias).filter(|&bias| shown.is_some() || rw.as_number(bias) != Some(0.0));
    scale.is_finite().then(|| (scale, bias.into_iter().chain(shown).collect()))
}

fn unscaled(rw: &Rewriter<'_>, (x, axes): Placed) -> (Placed, f64) {
    let peeled = match rw.made_by(x) {
        Some((Op::Binary(Mul), &[inner, factor])) => rw.as_number(factor).map(|factor| ((inner, axes), factor)),
        Some((Op::Binary(Div), &[inner, by])) => rw.as_number(by).map(|by| ((inner, axes), by.recip())),
        _ => None,
    };
    peeled.unwrap_or(((x, axes), 1.0))
}

fn to_rank_4(rw: &mut Rewriter<'_>, (x, axes): Placed) -> Option<Value> {
    let sizes = axes.map(|axis| axis.map_or(1.into(), |axis| rw.type_of(x).axes[axis].clone()));
    let ordered = rw.emit(Op::Permute(axes.into_iter().flatten().collect()), &[x])?;
    rw.reshape(ordered, sizes)
}

/// Permutes first, because the kernel writes in the order of a permute that reads it.
fn from_rank_4(rw: &mut Rewriter<'_>, (x, axes): Placed) -> Option<Value> {
    let mut order = vec![0, 1, 2, 3];
    order.sort_by_key(|&axis| axes[axis]);
    let ordered = rw.emit(Op::Permute(order), &[x])?;
    let absent = axes.iter().filter(|axis| axis.is_none()).count();
    rw.reshape(ordered, rw.type_of(ordered).axes[absent..].to_vec())
}

/// The distinct heads, if each head of `x` is one of several consecutive copies.
fn ungrouped(rw: &mut Rewriter<'_>, x: Value) -> Option<Value> {
    let (Op::Reshape(_), &[repeated]) = rw.made_by(x)? else { return None };
    let (Op::Broadcast(_), &[distinct]) = rw.made_by(repeated)? else { return None };
    let [batch, groups, copies, length, width] = &rw.type_of(distinct).axes[..] else { return None };
    let (full, spread) = (rw.type_of(x), rw.type_of(repeated));
    let kept = [(batch, 0, 0), (length, 3, 2), (width, 4, 3)];
    let fits = copies.size.is(1)
        && groups.size.as_size().is_some_and(|count| count > 0)
        && groups.size == *spread.size(1)
        && kept
            .iter()
            .all(|&(axis, before, after)| axis.size == *spread.size(before) && axis.size == *full.size(after));
    let axes = fits.then(|| [batch, groups, length, width].map(Axis::clone))?;
    rw.reshape(distinct, axes)
}
