//! Convolutions and pools over three or more axes, in terms of those over two, which have tuned kernels.

use axlane_ir::{BinaryFn, DType, Dim, Op, PoolKind, Value, Window};

use crate::rewriter::Rewriter;

/// Each tap along the first spatial axis is a copy of the input.
const MAX_TAPS: usize = 32;
/// Up to this many taps along each axis, a pool is faster as arithmetic than with two changes of layout.
const FEW_TAPS: usize = 3;

/// What each tap of `window` meets along an axis of `x` that is already padded.
pub(super) fn taps(
    rw: &mut Rewriter<'_>,
    x: Value,
    axis: usize,
    window: &Window,
    positions: &Dim,
) -> Option<Vec<Value>> {
    let step = i64::try_from(window.stride).ok()?;
    let slice = |tap: usize| {
        let start = i64::try_from(tap.checked_mul(window.dilation)?).ok()?.into();
        rw.emit(Op::Slice { axis, start, length: positions.clone(), step }, &[x])
    };
    (0..window.size.as_size()?).map(slice).collect()
}

/// The positions along the first spatial axis join the batch, and its taps join the channels.
pub(super) fn convolve_planes(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Conv { windows, groups }, &[x, filters]) = (op, operands) else { return None };
    let (first, rest) = windows.split_first().filter(|(first, rest)| rest.len() >= 2 && !first.round_up)?;
    let result = rw.result_type(op, operands).filter(|result| result.dtype == DType::F32)?;
    let tap_count = first.size.as_size().filter(|&count| count <= MAX_TAPS)?;
    let [sizes, filter_sizes] = [x, filters].map(|value| rw.type_of(value).sizes().cloned().collect::<Vec<_>>());
    let (rank, group_inputs) = (sizes.len(), &filter_sizes[1]);
    let (planes, depth) = (&sizes[0] * result.size(2), group_inputs * tap_count);

    let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; rank];
    padding[2] = first.padding.clone();
    let zero = rw.number(DType::F32, 0.0)?;
    let padded = rw.emit(Op::Pad(padding), &[x, zero])?;
    let channels_last = rw.emit(Op::Permute([0].into_iter().chain(2..rank).chain([1]).collect()), &[padded])?;
    let outer = rw.type_of(channels_last).sizes().take(rank - 1).cloned().collect::<Vec<_>>();
    let grouped = rw.reshape(channels_last, outer.into_iter().chain([(*groups).into(), group_inputs.clone()]))?;
    let unfolded = taps(rw, grouped, 1, first, result.size(2)).and_then(|taps| rw.emit(Op::Concat(rank), &taps))?;
    let flat = rw.reshape(unfolded, [&[planes], &sizes[3..], &[&depth * *groups]].concat())?;
    let images = rw.emit(Op::Permute([0, rank - 2].into_iter().chain(1..rank - 2).collect()), &[flat])?;

    let filters = swap_second_and_third(rw, filters)?;
    let filters = rw.reshape(filters, [&[filter_sizes[0].clone(), depth], &filter_sizes[3..]].concat())?;
    let convolved = rw.emit(Op::Conv { windows: rest.to_vec(), groups: *groups }, &[images, filters])?;
    stack_planes(rw, convolved, [&sizes[0], result.size(2)])
}

/// A small window over a volume, as the maximum or the sum of its taps along each axis in turn.
pub(super) fn pool_by_taps(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Pool { kind, windows }, &[mut x]) = (op, operands) else { return None };
    let result = rw.result_type(op, operands).filter(|result| result.dtype == DType::F32 && windows.len() > 2)?;
    let is_small = |window: &Window| window.size.as_size().filter(|&size| size <= FEW_TAPS && !window.round_up);
    let count = windows.iter().map(is_small).try_fold(1usize, |count, size| count.checked_mul(size?))?;
    let (function, filler) = match kind {
        PoolKind::Max => (BinaryFn::Max, f64::NEG_INFINITY),
        PoolKind::AverageWithPadding => (BinaryFn::Add, 0.0),
        _ if windows.iter().flat_map(|window| &window.padding).all(|amount| amount.is(0)) => (BinaryFn::Add, 0.0),
        _ => return None,
    };
    let filler = rw.number(DType::F32, filler)?;
    for (axis, window) in (2..).zip(windows) {
        let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; result.rank()];
        padding[axis] = window.padding.clone();
        let padded = rw.emit(Op::Pad(padding), &[x, filler])?;
        let taps = taps(rw, padded, axis, window, result.size(axis))?;
        x = taps[1..].iter().try_fold(taps[0], |so_far, &tap| rw.binary(function, so_far, tap))?;
    }
    let divisor = rw.number(DType::F32, if function == BinaryFn::Add { count as f64 } else { 1.0 })?;
    rw.binary(BinaryFn::Div, x, divisor)
}

/// Pools each plane, and then across the planes. Maxima and means over a box both separate that way.
pub(super) fn pool_planes(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Pool { kind, windows }, &[x]) = (op, operands) else { return None };
    let (first, rest) = windows.split_first().filter(|(_, rest)| rest.len() >= 2)?;
    let result = rw.result_type(op, operands).filter(|result| result.dtype == DType::F32)?;
    let sizes: Vec<_> = rw.type_of(x).sizes().cloned().collect();
    let swapped = swap_second_and_third(rw, x)?;
    let planes = rw.reshape(swapped, [&[&sizes[0] * &sizes[2], sizes[1].clone()], &sizes[3..]].concat())?;
    let pooled = rw.emit(Op::Pool { kind: *kind, windows: rest.to_vec() }, &[planes])?;
    let stacked = stack_planes(rw, pooled, [&sizes[0], &sizes[2]])?;
    let lines = rw.reshape(stacked, [&sizes[..3], &[result.sizes().skip(3).product()]].concat())?;
    let pooled = rw.emit(Op::Pool { kind: *kind, windows: vec![first.clone(), Window::new(1)] }, &[lines])?;
    rw.reshape(pooled, result.axes)
}

fn swap_second_and_third(rw: &mut Rewriter<'_>, x: Value) -> Option<Value> {
    rw.emit(Op::Permute([0, 2, 1].into_iter().chain(3..rw.type_of(x).rank()).collect()), &[x])
}

/// `[batch * planes, channels, ...]` as `[batch, channels, planes, ...]`.
fn stack_planes(rw: &mut Rewriter<'_>, x: Value, leading: [&Dim; 2]) -> Option<Value> {
    let sizes: Vec<_> = leading.into_iter().chain(rw.type_of(x).sizes().skip(1)).cloned().collect();
    rw.reshape(x, sizes).and_then(|split| swap_second_and_third(rw, split))
}
