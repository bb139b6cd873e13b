//! The derivative of a convolution: another convolution for the data, and contractions for the filters.

use axlane_ir::{Axis, Contraction, Dim, Op, Value, Window};

use super::{
    Step,
    windows::{channels_last, channels_second, few_taps, padded, under_taps},
};
use crate::{Result, tape::Tape, writer::Writer};

/// Taps are put side by side until a product has this many columns.
const COLUMNS: usize = 64;

pub(super) fn conv(
    tape: &mut Tape,
    Step { operands, x, g, .. }: Step<'_>,
    windows: &[Window],
    groups: usize,
) -> Result<()> {
    let filters = operands[1];
    tape.give(filters, |w| {
        let padded = padded(w, x, g, windows, 0.0)?;
        match few_taps(windows) {
            Some(taps) => filters_by_products(w, padded, g, windows, &taps, groups),
            None => filters_by_convolution(w, padded, g, windows, groups),
        }
    })?;
    tape.give(x, |w| transposed(w, g, filters, windows, groups, &w.axes(x)))
}

/// The transpose of the convolution that takes data with the axes `data`, applied to `g`.
///
/// With a stride, only every so many taps reach one position. Each such phase is a small filter of its own, so one
/// dense convolution gives all phases as channels, and no zeros between the elements of `g` are multiplied.
pub(super) fn transposed(
    w: &mut Writer,
    mut g: Value,
    filters: Value,
    windows: &[Window],
    groups: usize,
    data: &[Axis],
) -> Result<Value> {
    let (outputs, inputs) = (w.size(filters, 0).floor_div(groups), w.size(filters, 1));
    // Phases as channels would take a depthwise convolution off its own kernel.
    let is_depthwise = outputs.is(1) && inputs.is(1);
    // Becomes [groups, outputs, inputs, taps, phases, taps, phases, ...].
    let mut bank = w.split(filters, 0, &[groups.into(), outputs.clone()])?;
    let (mut backward, mut phases, mut strides, mut skipped) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
    for (number, window) in windows.iter().enumerate() {
        let (axis, tap_axis) = (2 + number, 3 + 2 * number);
        let (mut taps, mut dilation, mut stride, mut count) = (window.size.clone(), window.dilation, 1, Dim::fixed(1));
        if window.stride == 1 || is_depthwise {
            g = w.dilate(g, axis, window.stride as u64)?;
        } else {
            (taps, dilation, stride) = (window.span().ceil_div(window.stride), 1, window.stride);
            count = window.span().at_most(stride);
            bank = w.dilate(bank, tap_axis, window.dilation as u64)?;
            bank = w.pad_axis(bank, tap_axis, [0.into(), &taps * &count - window.span()])?;
        }
        bank = w.split(bank, tap_axis, &[taps.clone(), count.clone()])?;
        // Only the positions that fall on data are computed, or one if there is no data: a window must fit.
        let (reach, start) = ((&taps - 1) * dilation, &window.padding[0]);
        let before = (&reach - start.floor_div(stride)).at_least(0);
        let after = ((start + data[axis].size.at_least(1)).ceil_div(stride) - w.size(g, axis)).at_least(0);
        skipped.push(start - (reach - &before) * stride);
        backward.push(Window { dilation, padding: [before, after], ..Window::new(taps) });
        phases.push(count);
        strides.push(stride);
    }
    let tap_axes = (0..windows.len()).map(|number| 3 + 2 * number);
    let order: Vec<_> =
        [0].into_iter().chain(tap_axes.clone().map(|axis| axis + 1)).chain([2, 1]).chain(tap_axes).collect();
    let bank = w.permute(bank, &order)?;
    // Reversing the taps as one axis reverses them along each, in a single copy.
    let (mut axes, all_taps) = (w.axes(bank), backward.iter().map(|window| &window.size).product::<Dim>());
    axes.splice(windows.len() + 3.., [all_taps.into()]);
    let bank = w.reshape(bank, axes).and_then(|bank| w.reverse(bank, windows.len() + 3))?;
    let channels = phases.iter().product::<Dim>() * &inputs * groups;
    let bank =
        w.reshape(bank, [channels, outputs].into_iter().chain(backward.iter().map(|window| window.size.clone())))?;
    let mut result = w.apply(Op::Conv { windows: backward, groups }, &[g, bank])?;
    if strides.iter().any(|&stride| stride > 1) {
        result = w.split(result, 1, &[&[groups.into()], &phases[..], &[inputs]].concat())?;
        result = interleave(w, result, &strides)?;
    }
    (2..).zip(skipped).try_fold(result, |result, (axis, start)| w.slice(result, axis, start, &data[axis].size))
}

/// From `[batch, groups, phases..., inputs, positions...]` to an image. Phases that no tap reaches are zero.
fn interleave(w: &mut Writer, x: Value, strides: &[usize]) -> Result<Value> {
    let spatial = strides.len();
    let pairs = (0..spatial).flat_map(|number| [spatial + 3 + number, 2 + number]);
    let mut x = w.permute(x, &[0].into_iter().chain(pairs).chain([1, spatial + 2]).collect::<Vec<_>>())?;
    let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; 2 * spatial + 3];
    for (number, &stride) in strides.iter().enumerate() {
        padding[2 + 2 * number][1] = Dim::from(stride) - w.size(x, 2 + 2 * number);
    }
    x = w.pad(x, padding, 0.0)?;
    let axes = w.axes(x);
    let merged = axes[1..].chunks(2).map(|pair| Axis::from(&pair[0].size * &pair[1].size));
    let image = w.reshape(x, [axes[0].clone()].into_iter().chain(merged))?;
    channels_second(w, image)
}

/// Each tap's gradient is a product of `g` and the data under that tap, summed over all windows.
fn filters_by_products(
    w: &mut Writer,
    padded: Value,
    g: Value,
    windows: &[Window],
    taps: &[usize],
    groups: usize,
) -> Result<Value> {
    let last = windows.len() + 1;
    let by_group = |w: &mut Writer, x: Value| {
        let (image, channels) = (channels_last(w, x)?, w.size(x, 1));
        w.split(image, last, &[groups.into(), channels.floor_div(groups)])
    };
    let (outputs, inputs) = (w.size(g, 1), w.size(padded, 1).floor_div(groups));
    let [group, output, input] = [0, 1, 2];
    let with_windows = |channel: u8| (3..).take(last).chain([group, channel]).collect();
    let labels = Contraction { lhs: with_windows(output), rhs: with_windows(input), out: vec![group, output, input] };
    let together = inputs.as_size().filter(|_| groups == 1).map_or(1, |inputs| COLUMNS.div_ceil(inputs.max(1)));
    let (rows, mut parts) = (by_group(w, g)?, Vec::new());
    for views in under_taps(w, padded, g, windows, taps)?.chunks(together) {
        let views = views.iter().map(|&view| by_group(w, view)).collect::<Result<Vec<_>>>()?;
        let columns = w.concat(&views, last + 1)?;
        parts.push(w.apply(Op::Contract(labels.clone()), &[rows, columns])?);
    }
    let all = w.concat(&parts, 2)?;
    let filters =
        w.reshape(all, [outputs].into_iter().chain(taps.iter().map(|&count| count.into())).chain([inputs]))?;
    channels_second(w, filters)
}

/// The data's channels as a batch of images, convolved with `g` as the filters.
fn filters_by_convolution(w: &mut Writer, padded: Value, g: Value, windows: &[Window], groups: usize) -> Result<Value> {
    let rank = windows.len() + 2;
    let swap = |w: &mut Writer, x: Value| w.permute(x, &[1, 0].into_iter().chain(2..rank).collect::<Vec<_>>());
    let inputs = w.size(padded, 1).floor_div(groups);
    let grouped = w.split(padded, 1, &[groups.into(), inputs])?;
    let grouped = w.permute(grouped, &[2, 1, 0].into_iter().chain(3..=rank).collect::<Vec<_>>())?;
    let (images, filters) = (w.merge(grouped, 1)?, swap(w, g)?);
    let exchanged = |(axis, window): (usize, &Window)| Window {
        stride: window.dilation,
        dilation: window.stride,
        ..Window::new(w.size(g, axis))
    };
    let op = Op::Conv { windows: (2..).zip(windows).map(exchanged).collect(), groups };
    let result = w.apply(op, &[images, filters]).and_then(|result| swap(w, result))?;
    (2..).zip(windows).try_fold(result, |result, (axis, window)| w.slice(result, axis, 0, &window.size))
}
