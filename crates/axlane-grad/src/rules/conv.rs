//! The derivative of a convolution: another convolution for the data, and contractions for the filters.

use axlane_ir::{Axis, Contraction, Op, Value, Window};

use super::{
    Step,
    windows::{channels_last, channels_second, few_taps, padded, under_taps},
};
use crate::{Result, tape::Tape, writer::Writer};

/// Taps with fewer channels than the first are put side by side, until a product has as many columns as the second.
const COLUMNS: [usize; 2] = [64, 96];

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
pub(super) fn transposed(
    w: &mut Writer,
    mut g: Value,
    filters: Value,
    windows: &[Window],
    groups: usize,
    data: &[Axis],
) -> Result<Value> {
    let mut windows = windows.to_vec();
    // Phases as channels would take a depthwise convolution off its own kernel.
    if w.size(filters, 0).floor_div(groups).is(1) && w.size(filters, 1).is(1) {
        for (axis, window) in (2..).zip(&mut windows) {
            g = w.dilate(g, axis, std::mem::replace(&mut window.stride, 1) as u64)?;
        }
    }
    let (zero, lengths) = (w.number(0.0, g)?, data[2..].iter().map(|axis| axis.size.clone()).collect::<Vec<_>>());
    w.transposed_conv([g, filters, zero], &windows, groups, &lengths)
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
    let together = inputs.as_size().filter(|&inputs| groups == 1 && inputs < COLUMNS[0]);
    let together = together.map_or(1, |inputs| COLUMNS[1].div_ceil(inputs.max(1)));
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
