//! Layers that only move elements.

use axlane_ir::{DType, Dim, Op, Type, Value};

use super::draft::Draft;
use crate::Result;

pub(super) fn view(draft: &mut Draft, x: Value) -> Result<Value> {
    (0..=draft.dice.below(2)).try_fold(x, |x, _| one_view(draft, x))
}

fn one_view(draft: &mut Draft, x: Value) -> Result<Value> {
    let (mut dims, axis) = (draft.dims(x), draft.any_axis(x));
    let size = dims.get(axis).map_or(Ok(0), |dim| draft.size_of(dim))?;
    let factor = [4, 3, 2].into_iter().find(|factor| size % factor == 0);
    match (draft.dice.below(7), factor) {
        (0 | 1, _) if dims.len() > 1 => {
            let mut order: Vec<_> = (0..dims.len()).collect();
            draft.dice.shuffle(&mut order);
            draft.asm.apply(Op::Permute(order), &[x])
        }
        (2, _) if axis + 1 < dims.len() => {
            dims[axis] = dims.remove(axis + 1) * &dims[axis];
            draft.asm.reshape(x, dims)
        }
        (3, Some(factor)) if !dims.is_empty() && dims.len() < 5 => {
            dims[axis] = dims[axis].floor_div(factor);
            dims.insert(axis + draft.dice.below(2), factor.into());
            draft.asm.reshape(x, dims)
        }
        (..=5, _) if size > 0 => {
            let (skipped, step) = (draft.dice.below(size.div_ceil(2)), draft.dice.pick(&[1i64, 1, 1, 2, 3, -1, -2]));
            let length = (&dims[axis] - skipped - draft.dice.below(2)).ceil_div(step.abs());
            let start = if step > 0 { skipped.into() } else { &dims[axis] - 1 - skipped };
            draft.asm.apply(Op::Slice { axis, start, length, step }, &[x])
        }
        _ => {
            let place = draft.dice.below(dims.len() + 1);
            dims.insert(place, 1.into());
            let x = draft.asm.reshape(x, dims.clone())?;
            dims[place] = draft.dice.pick(&[1, 2, 3, 8, 17]).into();
            draft.asm.broadcast(x, dims)
        }
    }
}

pub(super) fn gather(draft: &mut Draft, x: Value) -> Result<Value> {
    let (dims, axis) = (draft.dims(x), draft.any_axis(x));
    let mut picks = Vec::new();
    for _ in 0..draft.dice.pick(&[0, 1, 1, 2]) {
        let size = draft.dice.size().min(17);
        picks.push(draft.maybe_symbol(size));
    }
    let mut operands = vec![x];
    for dim in dims.iter().skip(axis).take(draft.dice.pick(&[1, 1, 1, 2])) {
        let (size, stored) = (draft.size_of(dim)?, draft.dice.one_in(3));
        let ty = Type::new(draft.dice.pick(&[DType::I64, DType::I64, DType::I32]), &picks);
        operands.push(draft.leaf(ty, stored, &|dice| dice.below(2 * size) as f64 - size as f64)?);
    }
    draft.asm.apply(Op::Gather(axis), &operands)
}

pub(super) fn concat(draft: &mut Draft, x: Value) -> Result<Value> {
    let (mut dims, axis) = (draft.dims(x), draft.any_axis(x));
    let mut parts = vec![x];
    for _ in 0..=draft.dice.below(2) {
        if axis < dims.len() && draft.dice.one_in(2) {
            let size = draft.dice.size();
            dims[axis] = draft.maybe_symbol(size);
            parts.push(draft.operand(&dims, 1.0)?);
        } else {
            parts.push(if draft.dice.one_in(4) { x } else { draft.twin(x)? });
        }
    }
    draft.dice.shuffle(&mut parts);
    draft.asm.apply(Op::Concat(axis), &parts)
}

pub(super) fn pad(draft: &mut Draft, x: Value) -> Result<Value> {
    let margins = |_| [(); 2].map(|()| Dim::from(draft.dice.pick(&[0, 0, 0, 1, 2])));
    let padding = draft.asm.type_of(x).sizes().map(margins).collect();
    let fill = if draft.dice.one_in(2) { draft.asm.scalar(draft.dtype, 0.0)? } else { draft.operand(&[], 1.0)? };
    draft.asm.apply(Op::Pad(padding), &[x, fill])
}
