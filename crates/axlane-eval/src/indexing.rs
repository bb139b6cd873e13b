//! Gather, scatter and the search for non-zero elements.

use axlane_ir::{BinaryFn, Combine, DType};
use axlane_tensor::{Tensor, TensorView, TensorViewMut};

use crate::{
    Result,
    number::{BLOCK, Number, blocks, load, read, store},
    walk::{Run, Walk, count},
};

/// Calls `visit(offset in the data, offset in the picked tensor, length)` for each contiguous run that indices pick.
fn for_each_pick(
    data: &[usize],
    picked: &[usize],
    axis: usize,
    indices: &[TensorView],
    visit: &mut dyn FnMut(usize, usize, usize),
) -> Result<()> {
    if picked.contains(&0) {
        return Ok(());
    }
    let (indexed, trailing) = data[axis..].split_at(indices.len());
    let picks = &picked[axis..picked.len() - trailing.len()];
    let (outer, choices, pick_count, length) = (count(&data[..axis]), count(indexed), count(picks), count(trailing));
    let mut walks: Vec<_> = indices.iter().map(|index| Walk::broadcast(index.shape(), picks)).collect();
    let mut values = [0i128; BLOCK];
    for range in blocks(pick_count) {
        let mut places = [0; BLOCK];
        for (position, (&size, walk)) in indexed.iter().zip(&mut walks).enumerate() {
            read(indices[position], walk, &mut values[..range.len()]);
            for (place, &index) in places.iter_mut().zip(&values[..range.len()]) {
                let from_start = if index < 0 { index + size as i128 } else { index };
                if !(0..size as i128).contains(&from_start) {
                    bail!("index {index} is out of range for axis {} of size {size}", axis + position);
                }
                *place = *place * size + from_start as usize;
            }
        }
        for row in 0..outer {
            for (pick, place) in range.clone().zip(&places) {
                visit((row * choices + place) * length, (row * pick_count + pick) * length, length);
            }
        }
    }
    Ok(())
}

pub(crate) fn gather(x: TensorView, axis: usize, indices: &[TensorView], result: &mut TensorViewMut) -> Result<()> {
    let (size, shape, target) = (x.dtype().size(), result.shape(), result.bytes_mut());
    for_each_pick(x.shape(), shape, axis, indices, &mut |from, to, length| {
        target[to * size..][..length * size].copy_from_slice(&x.bytes()[from * size..][..length * size]);
    })
}

pub(crate) fn scatter<N: Number>(
    operands: &[TensorView],
    axis: usize,
    combine: Combine,
    result: &mut TensorViewMut,
) -> Result<()> {
    let (x, updates, indices) = (operands[0], operands[1], &operands[2..]);
    result.bytes_mut().copy_from_slice(x.bytes());
    let apply = N::pairwise(match combine {
        Combine::Add => BinaryFn::Add,
        Combine::Mul => BinaryFn::Mul,
        Combine::Max => BinaryFn::Max,
        Combine::Min => BinaryFn::Min,
        Combine::Replace => {
            let (size, target) = (x.dtype().size(), result.bytes_mut());
            return for_each_pick(x.shape(), updates.shape(), axis, indices, &mut |to, from, length| {
                target[to * size..][..length * size].copy_from_slice(&updates.bytes()[from * size..][..length * size]);
            });
        }
        other => bail!("the evaluator cannot scatter with {other:?}"),
    })?;
    let (mut present, mut arriving) = ([N::from(0); BLOCK], [N::from(0); BLOCK]);
    for_each_pick(x.shape(), updates.shape(), axis, indices, &mut |to, from, length| {
        for range in blocks(length) {
            let (place, present) = (Run::new(to + range.start, 1), &mut present[..range.len()]);
            let so_far = TensorView::new(x.dtype(), x.shape(), result.bytes_mut()).expect("the result has x's type");
            load(so_far, place, present);
            load(updates, Run::new(from + range.start, 1), &mut arriving[..range.len()]);
            apply(present, &arriving);
            store(result, place, present);
        }
    })
}

pub(crate) fn non_zero(x: TensorView) -> Result<Tensor> {
    let mut flags = Tensor::zeros(DType::Bool, x.shape())?;
    crate::elementwise::cast(x, &mut flags.view_mut());
    let places = || flags.bytes().iter().enumerate().filter(|&(_, &flag)| flag != 0).map(|(place, _)| place);
    let found = places().count();
    let mut result = Tensor::zeros(DType::I64, &[x.shape().len(), found])?;
    for (axis, row) in result.as_mut_slice::<i64>()?.chunks_mut(found.max(1)).enumerate() {
        let stride = count(&x.shape()[axis + 1..]);
        row.iter_mut().zip(places()).for_each(|(slot, place)| *slot = (place / stride % x.shape()[axis]) as i64);
    }
    Ok(result)
}
