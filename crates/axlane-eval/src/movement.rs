//! Operations that move elements without reading them, so that every bit is kept.

use axlane_tensor::{TensorView, TensorViewMut};

use crate::{
    number::{BLOCK, convert},
    walk::{Walk, count, strides},
};

/// Calls a function that is generic over the size of an element.
macro_rules! by_size {
    ($dtype:expr, $function:ident($($argument:expr),*)) => {
        match $dtype.size() {
            1 => $function::<1>($($argument),*),
            2 => $function::<2>($($argument),*),
            4 => $function::<4>($($argument),*),
            _ => $function::<8>($($argument),*),
        }
    };
}

fn read<const SIZE: usize>(source: &[u8], walk: &mut Walk, target: &mut [u8]) {
    let source = source.as_chunks::<SIZE>().0;
    walk.for_each_run(target.as_chunks_mut().0, |run, part| match run.step {
        1 => part.copy_from_slice(&source[run.at(0)..][..part.len()]),
        _ => convert(source, run, part, |element| element),
    });
}

fn rearrange(x: TensorView, mut walk: Walk, result: &mut TensorViewMut) {
    by_size!(x.dtype(), read(x.bytes(), &mut walk, result.bytes_mut()));
}

pub(crate) fn broadcast(x: TensorView, result: &mut TensorViewMut) {
    rearrange(x, Walk::broadcast(x.shape(), result.shape()), result);
}

pub(crate) fn permute(x: TensorView, order: &[usize], result: &mut TensorViewMut) {
    if let (&[rows, cols], [1, 0]) = (x.shape(), order) {
        return by_size!(x.dtype(), transpose(x.bytes(), [rows, cols], result.bytes_mut()));
    }
    let strides = strides(x.shape());
    rearrange(x, Walk::new(0, order.iter().map(|&axis| (x.shape()[axis], strides[axis]))), result);
}

/// In bands of rows that stay in cache, since whole matrices of weights are folded this way.
fn transpose<const SIZE: usize>(source: &[u8], [rows, cols]: [usize; 2], target: &mut [u8]) {
    const BAND: usize = 32;
    let (source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut::<SIZE>().0);
    for (first, band) in (0..).step_by(BAND).zip(source.chunks(BAND * cols)) {
        for (col, target) in target.chunks_exact_mut(rows).enumerate() {
            target[first..].iter_mut().zip(band[col..].iter().step_by(cols)).for_each(|(to, from)| *to = *from);
        }
    }
}

pub(crate) fn slice(x: TensorView, axis: usize, start: usize, step: i64, result: &mut TensorViewMut) {
    let mut strides = strides(x.shape());
    let first = strides[axis] * start as isize;
    // Only a step that is never taken can overflow.
    strides[axis] = strides[axis].wrapping_mul(step as isize);
    rearrange(x, Walk::new(first, result.shape().iter().copied().zip(strides)), result);
}

pub(crate) fn concat(parts: &[TensorView], axis: usize, result: &mut TensorViewMut) {
    let row_bytes = |shape: &[usize]| count(&shape[axis..]) * parts[0].dtype().size();
    let (joined, mut start) = (row_bytes(result.shape()), 0);
    for part in parts.iter().filter(|part| !part.bytes().is_empty()) {
        let length = row_bytes(part.shape());
        for (target, row) in result.bytes_mut().chunks_exact_mut(joined).zip(part.bytes().chunks_exact(length)) {
            target[start..][..length].copy_from_slice(row);
        }
        start += length;
    }
}

pub(crate) fn pad(x: TensorView, fill: TensorView, before: &[usize], result: &mut TensorViewMut) {
    fn place<const SIZE: usize>(source: &[u8], mut walk: Walk, target: &mut [u8]) {
        let (mut source, target) = (source.as_chunks::<SIZE>().0, target.as_chunks_mut().0);
        while !source.is_empty() {
            let (now, later) = source.split_at(walk.run_length());
            let run = walk.take(now.len());
            now.iter().enumerate().for_each(|(index, &element)| target[run.at(index)] = element);
            source = later;
        }
    }
    broadcast(fill, result);
    if x.bytes().is_empty() {
        return;
    }
    let strides = strides(result.shape());
    let first = before.iter().zip(&strides).map(|(&before, stride)| before as isize * stride).sum();
    let walk = Walk::new(first, x.shape().iter().copied().zip(strides));
    by_size!(x.dtype(), place(x.bytes(), walk, result.bytes_mut()));
}

pub(crate) fn select(operands: &[TensorView], result: &mut TensorViewMut) {
    fn choose<const SIZE: usize>(operands: &[TensorView], result: &mut TensorViewMut) {
        let mut walks = [0, 1, 2].map(|index| Walk::broadcast(operands[index].shape(), result.shape()));
        let (mut conditions, mut others) = ([0; BLOCK], [[0; SIZE]; BLOCK]);
        for block in result.bytes_mut().as_chunks_mut::<SIZE>().0.chunks_mut(BLOCK) {
            read::<1>(operands[0].bytes(), &mut walks[0], &mut conditions[..block.len()]);
            read::<SIZE>(operands[1].bytes(), &mut walks[1], block.as_flattened_mut());
            read::<SIZE>(operands[2].bytes(), &mut walks[2], others[..block.len()].as_flattened_mut());
            for ((slot, &condition), &other) in block.iter_mut().zip(&conditions).zip(&others) {
                *slot = if condition != 0 { *slot } else { other };
            }
        }
    }
    by_size!(result.dtype(), choose(operands, result));
}
