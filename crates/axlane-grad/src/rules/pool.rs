//! Derivatives of pooling.

use axlane_ir::{
    Axis,
    BinaryFn::{Add, And, Equal, Less, LessEqual, Max, Mul},
    Combine, DType, Dim, Op, PoolKind, Reduction, Value, Window,
};

use super::{
    Step,
    conv::transposed,
    indexing::Places,
    reduce::divide_by_count,
    windows::{channels_last, channels_second, few_taps, padded, places, under_taps},
};
use crate::{
    Result,
    formula::{Formula, binary, equal, select},
    tape::Tape,
    writer::Writer,
};

pub(super) fn pool(tape: &mut Tape, step: Step<'_>, kind: PoolKind, windows: &[Window]) -> Result<()> {
    tape.give(step.x, |w| match (kind, few_taps(windows)) {
        (PoolKind::Max, Some(taps)) => max_by_taps(w, step, windows, &taps),
        (PoolKind::Max, None) => max_by_scattering(w, step, windows),
        (PoolKind::Average | PoolKind::AverageWithPadding, _) => average(w, step, kind, windows),
        _ => bail!("a pool of the kind {kind:?} has no derivative"),
    })
}

/// Divides by each window's count, and spreads the shares with a depthwise filter of ones.
fn average(w: &mut Writer, Step { x, g, .. }: Step<'_>, kind: PoolKind, windows: &[Window]) -> Result<Value> {
    let (mut data, mut counts) = (w.axes(x), w.scalar(DType::I64, 1.0)?);
    let rank = data.len();
    for (axis, window) in (2..).zip(windows) {
        let ([before, after], length) = (&window.padding, &data[axis].size);
        let [start, end] = match kind {
            PoolKind::Average => [before.clone(), before + length],
            _ => [0.into(), before + length + after],
        };
        let places = places(w, window, w.size(g, axis), [axis, rank], rank + 1)?;
        let (start, end) = (w.size_scalar(start)?, w.size_scalar(end)?);
        let counted = w.emit(binary(And, binary(LessEqual, start, places), binary(Less, places, end)), x)?;
        let along = w.cast(counted, DType::I64).and_then(|marks| w.sum(marks, [rank]))?;
        counts = w.binary(Mul, counts, along)?;
    }
    let counts = w.with_scalar(Max, counts, 1.0)?;
    let mut shares = divide_by_count(w, g, counts)?;
    let channels = data[1].size.as_size().filter(|&channels| channels > 0);
    if channels.is_none() {
        // The number of groups cannot be symbolic, so the channels join the batch.
        let planes = [&data[0].size * &data[1].size, 1.into()];
        shares = w.merge(shares, 0).and_then(|shares| w.split(shares, 0, &planes))?;
        data.splice(..2, planes.map(Axis::from));
    }
    let groups = channels.unwrap_or(1);
    let filter = [groups.into(), 1.into()].into_iter().chain(windows.iter().map(|window| Axis::from(&window.size)));
    let ones = w.filled(1.0, &filter.collect::<Vec<_>>(), x)?;
    transposed(w, shares, ones, windows, groups, &data)
}

/// Each window's cotangent goes to the first tap that equals its result.
fn max_by_taps(w: &mut Writer, Step { x, y, g, .. }: Step<'_>, windows: &[Window], taps: &[usize]) -> Result<Value> {
    // NaN equals nothing, so the padding never wins.
    let padded = padded(w, x, y, windows, f64::NAN)?;
    let views = under_taps(w, padded, y, windows, taps)?;
    let last_first = views.iter().enumerate().rev();
    let winner = last_first.fold(Formula::from(-1.0), |later, (tap, &view)| select(equal(view, y), tap as f64, later));
    let (winner, mut parts) = (w.emit(winner, x)?, Vec::new());
    for tap in 0..views.len() {
        let part = w.emit(select(equal(winner, tap as f64), g, 0.0), x)?;
        parts.push(channels_last(w, part)?);
    }
    for (number, window) in windows.iter().enumerate().rev() {
        let length = w.size(x, 2 + number);
        parts =
            parts.chunks(taps[number]).map(|row| fold(w, row, 1 + number, window, &length)).collect::<Result<_>>()?;
    }
    channels_second(w, parts[0])
}

/// Adds up what each tap sends back along one axis. Taps that reach the same positions are summed before those are
/// interleaved, so the work is that of the windows and not of the data.
fn fold(w: &mut Writer, parts: &[Value], axis: usize, window: &Window, length: &Dim) -> Result<Value> {
    let (count, stride) = (w.size(parts[0], axis), window.stride);
    let offset = |tap: usize| tap.saturating_mul(window.dilation);
    let overhang = offset(parts.len() - 1) / stride;
    let mut phases = std::collections::BTreeMap::new();
    for (tap, &part) in parts.iter().enumerate() {
        let (shift, phase) = (offset(tap) / stride, offset(tap) % stride);
        let mut sum = w.pad_axis(part, axis, [shift.into(), (overhang - shift).into()])?;
        if let Some(&earlier) = phases.get(&phase) {
            sum = w.binary(Add, earlier, sum)?;
        }
        phases.insert(phase, sum);
    }
    let (column, mut columns) = ([count + overhang, 1.into()], Vec::new());
    let ends = phases.keys().skip(1).copied().chain([stride]);
    for ((&phase, &sum), end) in phases.iter().zip(ends) {
        let sum = w.split(sum, axis, &column)?;
        columns.push(w.pad_axis(sum, axis + 1, [0.into(), (end - phase - 1).into()])?);
    }
    let line = w.concat(&columns, axis + 1).and_then(|all| w.merge(all, axis))?;
    let unread = (&window.padding[0] + length - w.size(line, axis)).at_least(0);
    let line = w.pad_axis(line, axis, [0.into(), unread])?;
    w.slice(line, axis, &window.padding[0], length)
}

/// For windows that are large or of unknown size: gathers them whole, and scatters to the first largest of each.
fn max_by_scattering(w: &mut Writer, Step { x, y, g, .. }: Step<'_>, windows: &[Window]) -> Result<Value> {
    let (padded, spatial) = (padded(w, x, y, windows, f64::NEG_INFINITY)?, windows.len());
    let along = |(number, window)| places(w, window, w.size(y, 2 + number), [number, spatial + number], 2 * spatial);
    let indices = windows.iter().enumerate().map(along).collect::<Result<Vec<_>>>()?;
    let places = Places { axis: 2, indices: &indices };
    let (patches, taps) = (places.read(w, padded)?, windows.iter().map(|window| &window.size).product::<Dim>());
    let (last, results) = (spatial + 2, w.axes(y));
    let rows = w.reshape(patches, results.iter().cloned().chain([Axis::from(&taps)]))?;
    let best = w.apply(Op::Reduce { reduction: Reduction::ArgMax, axes: vec![last], keep: true }, &[rows])?;
    let (tap, column) = (w.positions(taps, last, last + 1)?, w.reshape(g, results.into_iter().chain([1.into()]))?);
    let updates = w.emit(select(binary(Equal, tap, best), column, 0.0), x)?;
    let (updates, zeros) = (w.asm.reshape(updates, w.axes(patches))?, w.zeros_like(padded)?);
    let all = places.write(w, Combine::Add, zeros, updates)?;
    (2..).zip(windows).try_fold(all, |all, (axis, window)| w.asm.slice(all, axis, &window.padding[0], w.size(x, axis)))
}
