//! Operations on each line of elements along one axis.

use std::cmp::Ordering;

use axlane_tensor::{TensorView, TensorViewMut};

use crate::{
    number::{BLOCK, Number, blocks, load, store},
    walk::{Run, count},
};

fn lines(shape: &[usize], axis: usize) -> impl Iterator<Item = Run> {
    let (length, inner) = (shape[axis], count(&shape[axis + 1..]));
    (0..count(&shape[..axis]))
        .flat_map(move |row| (0..inner).map(move |column| Run::new(row * length * inner + column, inner)))
}

pub(crate) fn cumulative_sum<N: Number>(x: TensorView, axis: usize, result: &mut TensorViewMut) {
    let mut block = [N::from(0); BLOCK];
    for line in lines(x.shape(), axis) {
        let mut total = N::from(0);
        for range in blocks(x.shape()[axis]) {
            let (run, block) = (Run { start: line.at(range.start) as isize, ..line }, &mut block[..range.len()]);
            load(x, run, block);
            for slot in &mut *block {
                total = total.plus(*slot);
                *slot = total;
            }
            store(result, run, block);
        }
    }
}

/// The position of the first element that is `wanted` relative to all others, or of the first NaN.
pub(crate) fn arg_extreme<N: Number>(x: TensorView, axis: usize, wanted: Ordering, result: &mut [i64]) {
    let mut block = [N::from(0); BLOCK];
    for (line, position) in lines(x.shape(), axis).zip(result) {
        let mut best = N::from(0);
        for range in blocks(x.shape()[axis]) {
            load(x, Run { start: line.at(range.start) as isize, ..line }, &mut block[..range.len()]);
            for (index, &value) in range.zip(&block) {
                if index == 0 || value.partial_cmp(&best).map_or(!best.is_nan(), |order| order == wanted) {
                    (best, *position) = (value, index as i64);
                }
            }
        }
    }
}

pub(crate) fn arg_sort<N: Number>(x: TensorView, axis: usize, descending: bool, result: &mut [i64]) {
    let mut keys = vec![N::from(0); x.shape()[axis]];
    let mut order = Vec::new();
    for line in lines(x.shape(), axis) {
        load(x, line, &mut keys);
        order.clear();
        order.extend(0..keys.len());
        order.sort_by(|&i, &j| {
            let (a, b) = if descending { (keys[j], keys[i]) } else { (keys[i], keys[j]) };
            a.partial_cmp(&b).unwrap_or_else(|| a.is_nan().cmp(&b.is_nan()))
        });
        order.iter().enumerate().for_each(|(rank, &position)| result[line.at(rank)] = position as i64);
    }
}
