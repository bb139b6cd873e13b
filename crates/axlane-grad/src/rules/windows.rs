//! What the rules for convolution and pooling share: the data under each tap of a window.

use axlane_ir::{Dim, Op, Value, Window};

use crate::{Result, writer::Writer};

/// With more taps than this, a rule does not spend instructions on each.
const MOST_TAPS: usize = 128;

/// The number of taps along each axis, if they are known and few.
pub(super) fn few_taps(windows: &[Window]) -> Option<Vec<usize>> {
    let taps: Vec<_> = windows.iter().map(|window| window.size.as_size()).collect::<Option<_>>()?;
    (taps.iter().try_fold(1usize, |all, &count| all.checked_mul(count))? <= MOST_TAPS).then_some(taps)
}

/// The distance from the first tap of the first of `count` windows to just past the last tap of the last.
pub(super) fn extent(window: &Window, count: &Dim) -> Dim {
    (count - 1) * window.stride + window.span()
}

/// `x` with its padding, and as much more as the windows that gave `y` overhang.
pub(super) fn padded(w: &mut Writer, x: Value, y: Value, windows: &[Window], fill: f64) -> Result<Value> {
    let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; 2];
    for (axis, window) in (2..).zip(windows) {
        let [before, after] = window.padding.clone();
        let needed = extent(window, &w.size(y, axis)) - &before - w.size(x, axis);
        padding.push([before, if window.round_up { needed.at_least(after) } else { after }]);
    }
    w.pad(x, padding, fill)
}

/// For each tap, in row-major order, a view of what it reads from `padded` in every window of `y`.
pub(super) fn under_taps(
    w: &mut Writer,
    padded: Value,
    y: Value,
    windows: &[Window],
    taps: &[usize],
) -> Result<Vec<Value>> {
    let mut views = vec![padded];
    for ((axis, window), &count) in (2..).zip(windows).zip(taps) {
        let (length, step) = (w.size(y, axis), i64::try_from(window.stride).unwrap_or(i64::MAX));
        let slice =
            |tap: usize| Op::Slice { axis, start: Dim::from(tap) * window.dilation, length: length.clone(), step };
        let pairs = views.iter().flat_map(|&view| (0..count).map(move |tap| (view, tap)));
        views = pairs.map(|(view, tap)| w.apply(slice(tap), &[view])).collect::<Result<_>>()?;
    }
    Ok(views)
}

/// The places that the taps of `count` windows read, counted from the start of the padding: an `i64` value of `rank`
/// axes, with the windows along `axes[0]` and the taps along `axes[1]`.
pub(super) fn places(w: &mut Writer, window: &Window, count: Dim, axes: [usize; 2], rank: usize) -> Result<Value> {
    let mut scaled = |size: Dim, axis: usize, step: usize| {
        let (positions, step) = (w.positions(size, axis, rank)?, w.size_scalar(step.into())?);
        w.binary(axlane_ir::BinaryFn::Mul, positions, step)
    };
    let (starts, offsets) =
        (scaled(count, axes[0], window.stride)?, scaled(window.size.clone(), axes[1], window.dilation)?);
    w.binary(axlane_ir::BinaryFn::Add, starts, offsets)
}

/// `[batch, channels, ...]` as `[batch, ..., channels]`, which is how the kernels lay images out.
pub(super) fn channels_last(w: &mut Writer, x: Value) -> Result<Value> {
    let order: Vec<_> = [0].into_iter().chain(2..w.type_of(x).rank()).chain([1]).collect();
    w.permute(x, &order)
}

/// Undoes [`channels_last`].
pub(super) fn channels_second(w: &mut Writer, x: Value) -> Result<Value> {
    let last = w.type_of(x).rank() - 1;
    w.permute(x, &[0, last].into_iter().chain(1..last).collect::<Vec<_>>())
}
