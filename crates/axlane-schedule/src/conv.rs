//! The runtime's convolutions in the schedule language. A [`Tiling`] is the two outer loops of a nest.
//!
//! ```
//! use axlane_conv::{Axis, Geometry, Parallel, Tiling, Window};
//! use axlane_schedule::conv;
//! use axlane_simd::Isa;
//!
//! let window = [Window::new(3, 1, 1); 2];
//! let layer = Geometry { batch: 1, input: [56, 56], in_channels: 64, out_channels: 64, groups: 1, window };
//! let tiling = Tiling::new(240, 32, Axis::Pixels, Parallel::Both);
//!
//! let nest = conv::schedule(&layer, tiling, Isa::best()).lower(&conv::declare(&layer)?, Isa::best())?;
//! println!("{nest}");
//! assert_eq!(conv::tiling(&nest)?, tiling);
//! # Ok::<(), axlane_schedule::Error>(())
//! ```

use std::ops::Range;

use axlane_contract::micro::Microkernels;
pub use axlane_conv::{Axis, Geometry, Parallel, Tiling, Window};
use axlane_simd::Isa;

use crate::error::illegal;
use crate::loops::{Mark, Origin};
use crate::{Compute, Error, Nest, Schedule};

/// A convolution of `data`, which is NHWC and already padded, by `weight`, which is HWIO.
///
/// The output's axes are `n, y, x, co`, or with groups `n, y, x, g, co`. Those of the sum are `ry, rx, rc`.
///
/// # Errors
/// If the geometry is invalid.
pub fn declare(geometry: &Geometry) -> Result<Compute, Error> {
    let [height, width] = geometry.output().map_err(|error| Error::Declaration(error.to_string()))?;
    let Geometry { batch, input, in_channels, out_channels, groups, window } = *geometry;
    let (inputs, outputs) = (in_channels / groups, out_channels / groups);
    let [y, x] =
        [("y", window[0]), ("x", window[1])].map(|(a, w)| format!("{} * {a} + {} * r{a}", w.stride, w.dilation));
    let mut extents = vec![("y", height), ("x", width), ("co", outputs), ("rc", inputs)];
    let (channel, read, written) = if groups == 1 {
        ("co", "rc".into(), "co".into())
    } else {
        extents.push(("g", groups));
        ("g, co", format!("{inputs} * g + rc"), format!("{outputs} * g + co"))
    };
    let formula = format!(
        "out[n, y, x, {channel}] = sum over ry, rx, rc of data[n, {y}, {x}, {read}] * weight[ry, rx, rc, {written}]"
    );
    let [rows, columns] = [0, 1].map(|axis| input[axis] + window[axis].pads[0] + window[axis].pads[1]);
    let (data, weight) = ([batch, rows, columns, in_channels], [window[0].size, window[1].size, inputs, out_channels]);
    Compute::new(&formula, &[("data", &data), ("weight", &weight)], &extents)
}

/// The schedule of [`declare`]'s loops that a direct convolution with this tiling follows: its blocks, and in each the
/// level's register tiles over packed weights.
pub fn schedule(geometry: &Geometry, tiling: Tiling, isa: Isa) -> Schedule {
    let kernels = Microkernels::of(isa);
    let (schedule, channel) = match geometry.groups {
        1 => (Schedule::new(), "co"),
        _ => (Schedule::new().fuse(&["g", "co"], "channel"), "channel"),
    };
    let pieces = ["outer", "inner", "inner.outer", "inner.inner"].map(|piece| format!("{channel}.{piece}"));
    let [block, within, panel, column] = pieces.each_ref().map(String::as_str);
    let blocks = if tiling.outer == Axis::Pixels { ["pixel.outer", block] } else { [block, "pixel.outer"] };
    let schedule = schedule
        .fuse(&["n", "y", "x"], "pixel")
        .tile(["pixel", channel], [tiling.pixels, tiling.channels])
        .reorder(&blocks)
        .tile(["pixel.inner", within], [kernels.mr(), kernels.nr()])
        .reorder(&["ry", "rx", "rc", "pixel.inner.inner", column])
        .unroll("pixel.inner.inner")
        .vectorize(column)
        .accumulate("ry");
    let schedule = match tiling.parallel {
        Parallel::Outer => schedule.parallel(blocks[0]),
        Parallel::Both => schedule.fuse(&blocks, "block").parallel("block"),
        _ => schedule,
    };
    // A fused loop moves the weights with every block, so packing them ahead would copy them once for each.
    let schedule =
        if tiling.parallel == Parallel::Both { schedule.pack_at("weight", "block") } else { schedule.pack("weight") };
    // With one output in each group, adjacent columns read inputs that are a group apart.
    let is_strided = geometry.out_channels == geometry.groups && geometry.in_channels > geometry.groups;
    if is_strided { schedule.pack_at("data", panel) } else { schedule }
}

/// The tiling of a nest's two outer loops, which can be pinned on a convolution in a model.
///
/// The output's channels are the axes that move the second factor, and its pixels are the axes before them. Inside a
/// block, the runtime uses its own register tiles and packing.
///
/// # Errors
/// If the outermost loop is not over blocks of successive pixels or channels, or another loop is parallel.
pub fn tiling(nest: &Nest) -> Result<Tiling, Error> {
    const ACTION: &str = "make a tiling of";
    let loops = &nest.loops;
    if let Some(inner) = (1..loops.order.len()).map(|depth| loops.at(depth)).find(|v| v.mark == Some(Mark::Parallel)) {
        return illegal(ACTION, &inner.name, "it is parallel, and not the outermost loop");
    }
    let shape = nest.compute.output_shape();
    let channels = nest.compute.axes[..shape.len()].iter().position(|axis| axis.strides[1] != 0).unwrap_or(shape.len());
    let size = |axes: Range<usize>| shape[axes].iter().product::<usize>();
    let block = |variable: usize| {
        let (axes, step) = leading_digit(nest, variable)?;
        let (axis, all) =
            if axes.end <= channels { (Axis::Pixels, 0..channels) } else { (Axis::Channels, channels..shape.len()) };
        let leads = all.start <= axes.start && axes.end <= all.end && size(all.start..axes.start) == 1;
        leads.then(|| (axis, step * size(axes.end..all.end)))
    };
    let first = loops.at(0);
    let (outer, inner, parallel) = match (&first.origin, block(loops.order[0])) {
        (_, Some(outer)) => (Some(outer), loops.order.get(1).and_then(|&second| block(second)), Parallel::Outer),
        (Origin::Fused { parts }, None) => match parts.iter().map(|&part| block(part)).collect::<Vec<_>>()[..] {
            [Some(outer), Some(inner)] if outer.0 != inner.0 => (Some(outer), Some(inner), Parallel::Both),
            _ => (None, None, Parallel::None),
        },
        _ => (None, None, Parallel::None),
    };
    let Some(outer) = outer else {
        return illegal(ACTION, &first.name, "the outermost loop must be over blocks of successive pixels or channels");
    };
    let along =
        |axis: Axis, whole: usize| [outer].into_iter().chain(inner).find(|b| b.0 == axis).map_or(whole, |b| b.1);
    let (pixels, channels) =
        (along(Axis::Pixels, size(0..channels)), along(Axis::Channels, size(channels..shape.len())));
    let parallel = if first.mark == Some(Mark::Parallel) { parallel } else { Parallel::None };
    Ok(Tiling::new(pixels.max(1), channels.max(1), outer.0, parallel))
}

/// If a variable counts through some adjacent axes, taken as one, those axes and its step.
fn leading_digit(nest: &Nest, variable: usize) -> Option<(Range<usize>, usize)> {
    match &nest.loops.variables[variable].origin {
        Origin::Declared => Some((variable..variable + 1, 1)),
        &Origin::Outer { whole, factor } => leading_digit(nest, whole).map(|(axes, step)| (axes, step * factor)),
        Origin::Inner { .. } => None,
        Origin::Fused { parts } => {
            let digits = parts.iter().map(|&part| leading_digit(nest, part)).collect::<Option<Vec<_>>>()?;
            let adjacent = digits.windows(2).all(|pair| pair[0].0.end == pair[1].0.start);
            let whole = digits.iter().all(|digit| digit.1 == 1);
            (adjacent && whole).then(|| (digits[0].0.start..digits[digits.len() - 1].0.end, 1))
        }
    }
}
