//! Pooling.

use axlane_ir::{Combine, Dim, Op, PoolKind, Reduction, Window};

use super::{conv, indexing::take_along};
use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

pub(super) fn kernel_shape(node: Node) -> Result<Vec<Dim>> {
    Ok(required("kernel_shape", node.ints("kernel_shape")?)?.iter().map(|&size| size.into()).collect())
}

fn windows(node: Node, x: Val) -> Result<Vec<Window>> {
    let round_up = node.flag("ceil_mode", false)? && conv::auto_pad(node)? == "NOTSET";
    let window = |(window, length): (Window, &Dim)| {
        // onnxruntime rounds towards zero, which gives a place to a window that is a little wider than its input.
        let travel = length + window.padding.iter().sum::<Dim>() - window.span();
        if !round_up && window.stride > 1 {
            node.graph.assume_not_negative(&if travel.as_fixed().is_some() { 0.into() } else { travel.clone() });
        }
        Window { round_up: round_up || travel.as_fixed().is_some_and(|travel| travel < 0), ..window }
    };
    Ok(conv::windows(node, x, &kernel_shape(node)?)?.into_iter().zip(&x.dims()[2..]).map(window).collect())
}

/// The pool. Where a window has no place at all it is empty, as in onnxruntime.
fn pool(x: Val, kind: PoolKind, windows: Vec<Window>) -> Result<Val> {
    let mut dims = x.dims();
    for (window, size) in windows.iter().zip(&mut dims[2..]) {
        *size = window.positions(size);
        x.graph.assume_not_negative(&if size.as_fixed().is_some() { 0.into() } else { &*size - 1 });
    }
    match dims[2..].iter().any(|size| size.is(0)) {
        true => x.graph.scalar(x.dtype(), 0.0)?.broadcast(&dims),
        false => x.apply(Op::Pool { kind, windows }),
    }
}

/// The same windows, with padding wherever the last one overhangs.
fn padded_to_fit(mut windows: Vec<Window>, x: Val) -> Vec<Window> {
    for (window, length) in windows.iter_mut().zip(&x.dims()[2..]).filter(|(window, _)| window.round_up) {
        let reach = (window.positions(length) - 1) * window.stride + window.span() - &window.padding[0];
        (window.padding[1], window.round_up) = ((reach - length).at_least(0), false);
    }
    windows
}

pub(super) fn average_pool(node: Node) -> Result<Val> {
    average_of(node, node.input(0)?)
}

pub(super) fn average_of<'a>(node: Node<'a>, x: Val<'a>) -> Result<Val<'a>> {
    let (mut windows, counts_padding) = (windows(node, x)?, node.flag("count_include_pad", false)?);
    // PyTorch, which cannot dilate, leaves an overhang out of the count. The standard's dilated test counts it.
    if counts_padding && windows.iter().any(|window| window.dilation > 1) {
        windows = padded_to_fit(windows, x);
    }
    pool(x, if counts_padding { PoolKind::AverageWithPadding } else { PoolKind::Average }, windows)
}

pub(super) fn max_pool<'a>(node: Node<'a>) -> Result<Vec<Val<'a>>> {
    let x = node.input(0)?;
    let (windows, column_major) = (windows(node, x)?, node.flag("storage_order", false)?);
    let peaks = pool(x, PoolKind::Max, windows.clone())?;
    if !node.wants(1) {
        return Ok(vec![peaks]);
    }
    let (lengths, rank) = (x.dims().split_off(2), windows.len());
    let grid = conv::tap_positions(node.graph, &windows, &lengths)?;
    let inside = grid.positions.iter().zip(&lengths).map(|(position, length)| position.clamp(0.0, &(length - 1)));
    let inside = inside.collect::<Result<Vec<_>>>()?;
    let taps = x.gather(2, &inside)?;
    let mut is_peak = taps.equal(peaks.regroup(2..2, &vec![1.into(); rank]))?.or(taps.equal(taps)?.inverted())?;
    let mut flat = ((taps.positions(0)? * &x.size(1)?)? + taps.positions(1))?;
    for i in 0..rank {
        let axis = if column_major { rank - 1 - i } else { i };
        is_peak = is_peak.and(inside[axis].equal(grid.positions[axis]))?;
        flat = ((flat * &lengths[axis])? + inside[axis])?;
    }
    let by_tap = |all: Val<'a>| all.broadcast(&taps.dims())?.merge(2..2 + rank);
    let first = by_tap(is_peak)?.reduce(Reduction::ArgMax, &[2], true)?;
    Ok(vec![peaks, take_along(by_tap(flat)?, 2, first)?.squeeze(2)?])
}

pub(super) fn max_unpool(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs()?;
    let (windows, mut dims) = (conv::windows(node, x, &kernel_shape(node)?)?, x.dims());
    for (size, window) in dims[2..].iter_mut().zip(windows) {
        *size = (&*size - 1) * window.stride + window.span() - window.padding.iter().sum::<Dim>();
    }
    let zeros = node.graph.scalar(x.dtype(), 0.0)?.broadcast(&node.optional(2).map_or(Ok(dims), Val::to_dims)?)?;
    zeros.flattened()?.scatter(0, &[indices], x, Combine::Replace)?.reshape(zeros.dims())
}

/// A root of `powers`, with no gradient where they are zero. Its own would be infinite there.
pub(super) fn length<'a>(powers: Val<'a>, root: Result<Val<'a>>) -> Result<Val<'a>> {
    root?.replace(powers.equal(0.0)?, 0.0)
}

/// The `p`-norm, given a way to sum.
pub(super) fn lp_norm<'a>(node: Node<'a>, sum: &dyn Fn(Val<'a>) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let x = node.input(0)?.widened()?;
    match node.positive("p", Some(2))? as f64 {
        1.0 => sum(x.abs()?),
        2.0 => sum((x * x)?).and_then(|squares| length(squares, squares.sqrt())),
        p => sum(x.abs()?.pow(p)?).and_then(|powers| length(powers, powers.pow(p.recip()))),
    }
}

pub(super) fn lp_pool(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let windows = padded_to_fit(windows(node, x)?, x);
    let count: Dim = windows.iter().map(|window| &window.size).product();
    lp_norm(node, &|powers| pool(powers, PoolKind::AverageWithPadding, windows.clone())? * &count)?.cast(x.dtype())
}

pub(super) fn global_lp_pool(node: Node) -> Result<Val> {
    lp_norm(node, &|powers| global(powers, Reduction::Sum))?.cast(node.input(0)?.dtype())
}

pub(super) fn global(x: Val, reduction: Reduction) -> Result<Val> {
    x.size(1)?;
    x.reduce(reduction, &(2..x.rank()).collect::<Vec<_>>(), true)
}
