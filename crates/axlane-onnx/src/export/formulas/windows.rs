//! Convolutions and pools that ONNX's attributes cannot describe, or in types that onnxruntime lacks.

use axlane_ir::{DType, Dim, Op, PoolKind, Reduction, Window};

use crate::{error::Result, graph::Val};

fn is_plain(window: &Window) -> bool {
    !window.round_up && window.padding.iter().all(|amount| amount.is(0))
}

fn plain(windows: &[Window]) -> Vec<Window> {
    windows.iter().map(|window| Window { padding: [0.into(), 0.into()], round_up: false, ..window.clone() }).collect()
}

/// Whether onnxruntime slides windows over this type and this many axes.
fn has_kernel(x: Val, windows: &[Window]) -> bool {
    matches!(x.dtype(), DType::F32 | DType::F16 | DType::BF16) && (1..=3).contains(&windows.len())
}

/// `x` with its padding written out, so that the [`plain`] windows fall where `windows` do.
fn padded<'a>(x: Val<'a>, windows: &[Window], fill: Val<'a>) -> Result<Val<'a>> {
    let dims = x.dims();
    let reach = |axis: usize, window: &Window| (window.positions(&dims[axis]) - 1) * window.stride + window.span();
    let amounts = (2..).zip(windows).map(|(axis, window @ Window { padding: [before, after], .. })| {
        [
            before.clone(),
            if window.round_up { (reach(axis, window) - before - &dims[axis]).at_least(0) } else { after.clone() },
        ]
    });
    let whole = x.pad(vec![[0.into(), 0.into()]; 2].into_iter().chain(amounts).collect(), fill)?;
    let mut rounded = (2..).zip(windows).filter(|(_, window)| window.round_up);
    rounded.try_fold(whole, |x, (axis, window)| x.slice(axis, 0, reach(axis, window)))
}

/// `x` with `axis` replaced by two: the positions of a plain window, and its taps.
fn taps<'a>(x: Val<'a>, axis: usize, window: &Window) -> Result<Val<'a>> {
    let every = |count: Dim, step: usize| x.graph.iota(count)? * &Dim::from(step);
    let starts = every(window.positions(&x.size(axis)?), window.stride)?.unsqueeze(1)?;
    x.gather(axis, &[(starts + every(window.size.clone(), window.dilation))?])
}

pub(super) fn conv<'a>(x: Val<'a>, filters: Val<'a>, windows: &[Window], groups: usize) -> Result<Option<Val<'a>>> {
    let is_fixed =
        |window: &Window| !window.round_up && window.padding.iter().all(|amount| amount.as_fixed().is_some());
    let is_usual = has_kernel(x, windows) && !x.count().is(0);
    if is_usual && windows.iter().all(is_fixed) {
        return Ok(None);
    }
    let (x, windows) = (padded(x, windows, x.graph.scalar(x.dtype(), 0.0)?)?, plain(windows));
    if is_usual {
        return x.graph.apply(Op::Conv { windows, groups }, &[x, filters]).map(Some);
    }
    let patches = windows.iter().enumerate().rev().try_fold(x, |x, (axis, window)| taps(x, axis + 2, window))?;
    let (rank, per_group) = (x.rank(), filters.size(0)?.floor_div(groups));
    let (positions, taps) = ((2..2 * rank - 2).step_by(2), (3..2 * rank - 2).step_by(2));
    let spatial: Vec<_> = positions.clone().map(|axis| patches.size(axis)).collect::<Result<_>>()?;
    let depth: Dim = filters.dims()[1..].iter().product();
    let columns = patches.permute(&(0..2).chain(taps).chain(positions).collect::<Vec<_>>())?;
    let columns = columns.reshape([x.size(0)?, groups.into(), depth.clone(), spatial.iter().product()])?;
    let products = filters.reshape([groups.into(), per_group, depth])?.contract(columns, ["gok", "bgkp", "bgop"])?;
    products.reshape([x.size(0)?, filters.size(0)?].into_iter().chain(spatial)).map(Some)
}

pub(super) fn pool<'a>(opset: i64, x: Val<'a>, kind: PoolKind, windows: &[Window]) -> Result<Option<Val<'a>>> {
    ensure!(
        matches!(kind, PoolKind::Max | PoolKind::Average | PoolKind::AverageWithPadding),
        "a {kind:?} pool has no counterpart in ONNX"
    );
    // Before opset 22, shape inference counts a last window that starts in the padding.
    let may_round = opset >= 22 && kind != PoolKind::AverageWithPadding;
    let is_usual = |window: &Window| {
        let is_short =
            |amount: &Dim| amount.as_fixed().zip(window.size.as_fixed()).is_some_and(|(amount, size)| amount < size);
        let spacing = window.dilation == 1 || (kind == PoolKind::Max && is_plain(window));
        window.padding.iter().all(is_short) && spacing && window.round_up == (may_round && windows[0].round_up)
    };
    if has_kernel(x, windows) && windows.iter().all(is_usual) && !x.count().is(0) {
        return Ok(None);
    }
    let wide = x.widened()?;
    let result = if windows.iter().all(is_plain) {
        let reduction = if kind == PoolKind::Max { Reduction::Max } else { Reduction::Mean };
        (2..)
            .zip(windows)
            .try_fold(wide, |x, (axis, window)| taps(x, axis, window)?.reduce(reduction, &[axis + 1], false))?
    } else {
        with_padding_written_out(wide, kind, windows)?
    };
    result.cast(x.dtype()).map(Some)
}

fn with_padding_written_out<'a>(x: Val<'a>, kind: PoolKind, windows: &[Window]) -> Result<Val<'a>> {
    let (graph, pool) = (x.graph, |x: Val<'a>| x.apply(Op::Pool { kind, windows: plain(windows) }));
    if kind == PoolKind::Max {
        return pool(padded(x, windows, graph.scalar(x.dtype(), f64::NEG_INFINITY)?)?);
    }
    let whole = padded(x, windows, graph.scalar(x.dtype(), 0.0)?)?;
    // The share of each window that counts.
    let mut counted = graph.scalar(DType::Bool, 1.0)?.along(0, x.rank())?;
    for (axis, Window { padding: [before, after], .. }) in (2..).zip(windows) {
        let (place, end) = (whole.positions(axis)?, before + x.size(axis)?);
        counted = counted.and(match kind {
            PoolKind::Average => place.greater_equal(before)?.and(place.less(&end)),
            _ => place.less(&(end + after)),
        })?;
    }
    pool(whole)? / pool(counted.cast(x.dtype())?)
}
