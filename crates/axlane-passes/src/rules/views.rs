//! Shortens chains of reshapes, permutes, broadcasts and slices.

use std::ops::Range;

use axlane_ir::{Axis, Dim, Op, Value};

use crate::rewriter::Rewriter;

pub(super) fn drop_identity(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let &x = operands.first()?;
    let ty = rw.type_of(x);
    let changes_nothing = match op {
        Op::Reshape(axes) | Op::Broadcast(axes) => ty.sizes().eq(axes.iter().map(|axis| &axis.size)),
        Op::Permute(order) => order.is_sorted(),
        Op::Slice { axis, start, length, step } => start.is(0) && *step == 1 && length == ty.size(*axis),
        Op::Concat(_) => operands.len() == 1,
        Op::Pad(padding) => padding.iter().flatten().all(|amount| amount.is(0)),
        Op::Cast(dtype) => ty.dtype == *dtype,
        _ => false,
    };
    changes_nothing.then_some(x)
}

pub(super) fn merge_repeated(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (inner, &[x]) = rw.made_by(*operands.first()?)? else { return None };
    let merged = match (op, inner) {
        (Op::Reshape(_), Op::Reshape(_)) | (Op::Broadcast(_), Op::Broadcast(_)) => op.clone(),
        (Op::Permute(outer), Op::Permute(inner)) => Op::Permute(outer.iter().map(|&axis| inner[axis]).collect()),
        _ => return None,
    };
    rw.emit(merged, &[x])
}

/// `reshape(permute(reshape(x)))`, where the last step only splits axes, is `permute(reshape(x))`. Exporters write the
/// transposed keys of attention that way, and the merged middle form could not be a view.
pub(super) fn split_before_permuting(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Reshape(target) = op else { return None };
    let (Op::Permute(order), &[merged]) = rw.made_by(operands[0])? else { return None };
    let (Op::Reshape(_), _) = rw.made_by(merged)? else { return None };
    let parts = split_into(rw.type_of(operands[0]).sizes(), target)?;
    let mut by_source: Vec<_> = order.iter().zip(parts).collect();
    by_source.sort_by_key(|&(&source, _)| source);
    let unpermuted: Vec<usize> = by_source.into_iter().flat_map(|(_, part)| part).collect();
    let order =
        (0..target.len()).map(|axis| unpermuted.iter().position(|&other| other == axis)).collect::<Option<_>>()?;
    let split = rw.reshape(merged, unpermuted.iter().map(|&axis| target[axis].clone()))?;
    rw.emit(Op::Permute(order), &[split])
}

/// For each size, the adjacent axes of `target` that multiply to it.
fn split_into<'a>(sizes: impl Iterator<Item = &'a Dim>, target: &[Axis]) -> Option<Vec<Range<usize>>> {
    let mut next = 0;
    let part = |size: &Dim| {
        let (start, mut product) = (next, Dim::fixed(1));
        while product != *size || target.get(next).is_some_and(|axis| axis.size.is(1)) {
            product = product * &target.get(next)?.size;
            next += 1;
        }
        Some(start..next)
    };
    sizes.map(part).collect::<Option<_>>().filter(|_| next == target.len())
}

/// A gather by one constant index is a view.
pub(super) fn index_by_slicing(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (&Op::Gather(axis), &[x, index]) = (op, operands) else { return None };
    let (index, size) = (Dim::fixed(rw.as_number(index)? as i64), rw.type_of(x).size(axis));
    let slice = Op::Slice { axis, start: index.if_negative(&index + size, &index), length: 1.into(), step: 1 };
    let (axes, sliced) = (rw.result_type(op, operands)?.axes, rw.emit(slice, &[x])?);
    rw.reshape(sliced, axes)
}
