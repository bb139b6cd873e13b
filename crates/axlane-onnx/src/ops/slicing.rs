//! Operators that cut a tensor or extend it.

use axlane_ir::{BinaryFn, DType, Dim};

use super::{
    arrange::{list_length, spread},
    sources::step_count,
};
use crate::{
    error::Result,
    graph::{Graph, Val},
    import::{self, Node, required},
};

/// The axes that a node's lists apply to, and each list as sizes. Unknown axes make every axis take part, with the
/// list's default where it is not named.
fn by_axis<'a>(rank: usize, axes: Option<Val<'a>>, lists: &[(Val<'a>, i64)]) -> Result<(Vec<usize>, Vec<Vec<Dim>>)> {
    let count = list_length(axes.unwrap_or(lists[0].0))?;
    for (list, _) in lists {
        ensure!(list_length(*list)? == count, "expected {count} values, one for each axis, found {}", list.ty());
    }
    let listed = axes.map_or_else(|| Some((0..count as i64).collect()), Val::known_ints);
    let read = |&(list, default): &(Val<'a>, i64)| match (axes, &listed) {
        (Some(axes), None) => spread(axes, list, &vec![default.into(); rank])?.to_dims(),
        _ => list.to_dims(),
    };
    let lists = lists.iter().map(read).collect::<Result<_>>()?;
    Ok((listed.map_or_else(|| Ok((0..rank).collect()), |listed| import::axes(&listed, rank))?, lists))
}

pub(super) fn slice(node: Node) -> Result<Val> {
    let mut x = node.input(0)?;
    let mut lists = vec![(required("starts", node.list("starts", 1, 10)?)?, 0)];
    lists.push((required("ends", node.list("ends", 2, 10)?)?, i64::MAX));
    lists.extend(node.list("steps", 4, 10)?.map(|steps| (steps, 1)));
    let (axes, [start, end]) = (node.list("axes", 3, 10)?, [lists[0].0, lists[1].0]);
    if node.graph.is_repeated
        && start.known_dims().is_none()
        && [start, end].iter().all(|bound| bound.count().is(1))
        && lists.get(2).is_none_or(|steps| steps.0.known_ints() == Some(vec![1]))
        && let Some(&[axis]) = axes.map_or(Some(vec![0]), Val::known_ints).as_deref()
    {
        return moving_window(x, import::axis(axis, x.rank())?, [start, end]);
    }
    let (axes, lists) = by_axis(x.rank(), axes, &lists)?;
    for (i, axis) in axes.into_iter().enumerate() {
        let step = lists.get(2).map_or(1.into(), |steps| steps[i].clone());
        x = slice_axis(x, axis, [&lists[0][i], &lists[1][i]], &within_reach(x.graph, &step))?;
    }
    Ok(x)
}

/// A slice whose start stays data. As a size, it would take a new plan for each iteration of the loop that moves it.
fn moving_window<'a>(x: Val<'a>, axis: usize, [start, end]: [Val<'a>; 2]) -> Result<Val<'a>> {
    let (size, bounds) = (x.size(axis)?, x.graph.concat(&[start.cast(DType::I64)?, end.cast(DType::I64)?], 0)?);
    let bounds = bounds.replace(bounds.less(0.0)?, bounds + &size)?.clamp(0.0, &size)?;
    let first = bounds.at(0, 0)?;
    let length = (bounds.at(0, 1) - first)?.max(0.0)?.to_sizes()?.remove(0);
    x.gather(axis, &[(x.graph.iota(length)? + first)?])
}

/// Beyond any size, and safe to add sizes to.
const FAR: i64 = 1 << 60;

/// Whether `number` may be one of the extreme integers that data can hold, and no size can.
fn may_be_far(graph: &Graph, number: &Dim) -> bool {
    number.as_fixed().is_some() || graph.is_raw_data(number)
}

fn within_reach(graph: &Graph, number: &Dim) -> Dim {
    if may_be_far(graph, number) { number.at_least(-FAR).at_most(FAR) } else { number.clone() }
}

/// Where a slice that goes backwards stops, given its `bound` and that bound's `position`.
///
/// To onnxruntime, the largest `i32` or `i64` means "to the end" in either direction. The standard would clamp it.
fn backward_end(graph: &Graph, bound: &Dim, position: &Dim) -> Dim {
    let end = position.at_least(-1);
    if !may_be_far(graph, bound) {
        return end;
    }
    let [past_i32, past_i64] = [i32::MAX.into(), i64::MAX].map(|largest: i64| bound.at_least(0) - largest);
    past_i32.if_negative(end, (-&past_i32).if_negative(past_i64.if_negative(FAR, -1), -1))
}

fn slice_axis<'a>(x: Val<'a>, axis: usize, bounds: [&Dim; 2], step: &Dim) -> Result<Val<'a>> {
    ensure!(!step.is(0), "the step must not be zero");
    let size = x.size(axis)?;
    // Exporters write the largest `i32` or `i64` for "to the end".
    let [start, end] = bounds.map(|bound| match bound.as_fixed() {
        Some(far) if far >= FAR || (far == i64::from(i32::MAX) && size.as_fixed().is_none()) => size.clone(),
        Some(far) if far <= -FAR => Dim::fixed(-1),
        _ => bound.if_negative(within_reach(x.graph, bound) + &size, within_reach(x.graph, bound)),
    });
    let last = &size - 1;
    let first = step.if_negative(start.at_least(0).at_most(&last), start.at_least(0));
    let end = step.if_negative(backward_end(x.graph, bounds[1], &end), end.at_most(&size));
    let length = match bounds[0].as_fixed() {
        Some(back @ ..0) if step.is(1) && end == size && back > -FAR => size.at_most(-back),
        _ => step_count(&(end - &first), step).at_least(0),
    };
    match step.as_fixed() {
        _ if length.is(0) => x.slice(axis, 0, 0),
        _ if length.is(1) => x.slice(axis, first, 1),
        Some(step) => x.stepped(axis, first.at_most(&size), length, step),
        None => x.gather(axis, &[((x.graph.iota(length)? * step)? + &first)?]),
    }
}

pub(super) fn split(node: Node) -> Result<Vec<Val>> {
    let (x, count) = (node.input(0)?, node.output_count());
    let axis = node.axis(x, 0)?;
    let (size, declared) = (x.size(axis)?, node.positive("num_outputs", Some(count))?);
    ensure!(declared == count && count > 0, "num_outputs is {declared}, but it has {count} outputs");
    let lengths = match node.list("split", 1, 13)?.filter(|list| !list.count().is(0)) {
        Some(lengths) => lengths.to_dims()?,
        None => {
            let part = size.ceil_div(count);
            let last = if node.opset < 18 { part.clone() } else { &size - &part * (count - 1) };
            std::iter::repeat_n(part, count - 1).chain([last]).collect()
        }
    };
    ensure!(lengths.len() == count, "it has {count} outputs, but {} lengths", lengths.len());
    let total: Dim = lengths.iter().sum();
    ensure!(!total.known_to_differ(&size), "the parts add up to {total}, but axis {axis} has size {size}");
    let mut end = Dim::fixed(0);
    let part = |length: Dim| {
        end = &end + &length;
        x.slice(axis, &end - &length, length)
    };
    lengths.into_iter().map(part).collect()
}

pub(super) fn pad(node: Node) -> Result<Val> {
    let mut x = node.input(0)?;
    let (amounts, axes) = (required("pads", node.list("pads", 1, 11)?)?, node.list("axes", 3, 11)?);
    let count = axes.map_or(Ok(x.rank()), list_length)?;
    ensure!(list_length(amounts)? == 2 * count, "expected {} amounts of padding, found {}", 2 * count, amounts.ty());
    let (axes, lists) =
        by_axis(x.rank(), axes, &[(amounts.slice(0, 0, count)?, 0), (amounts.slice(0, count, count)?, 0)])?;
    let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; x.rank()];
    for (i, axis) in axes.into_iter().enumerate() {
        padding[axis] = [lists[0][i].clone(), lists[1][i].clone()];
    }
    let fill = match node.optional(2).filter(|fill| !fill.count().is(0)) {
        Some(fill) => fill.to_scalar()?,
        None => node.graph.scalar(x.dtype(), if node.opset < 11 { node.float("value", 0.0)? } else { 0.0 })?,
    };
    let mode = node.choice("mode", &["constant", "reflect", "edge", "wrap"])?;
    let added: Vec<_> = padding.iter().map(|amounts| amounts.each_ref().map(|amount| amount.at_least(0))).collect();
    if mode == "constant" {
        x = x.pad(added.clone(), fill)?;
    }
    // Negative amounts crop. The other modes extend what is left.
    for (axis, (amounts, [before, after])) in padding.iter().zip(&added).enumerate() {
        let [front, back] = amounts.each_ref().map(|amount| (-amount).at_least(0));
        let size = x.size(axis)? - &front - back;
        x = x.slice(axis, front, &size)?;
        if mode != "constant" && !(before.is(0) && after.is(0)) {
            let positions = (node.graph.iota(before + &size + after)? - before)?;
            let sources = match mode {
                "edge" => positions.clamp(0.0, &(&size - 1))?,
                "wrap" => positions.binary(BinaryFn::Mod, &size)?,
                _ => mirrored(positions, &size, false)?,
            };
            x = x.gather(axis, &[sources])?;
        }
    }
    Ok(x)
}

/// Positions reflected into an axis of `size`, about its ends or else about its first and last elements.
pub(super) fn mirrored<'a>(positions: Val<'a>, size: &Dim, about_ends: bool) -> Result<Val<'a>> {
    let period = (size * 2 - if about_ends { 0 } else { 2 }).at_least(1);
    let phase = positions.binary(BinaryFn::Mod, &period)?;
    phase.min(positions.graph.size(phase.dtype(), &(period - i64::from(about_ends))) - phase)
}

pub(super) fn center_crop_pad(node: Node) -> Result<Val> {
    let (mut x, sizes) = (node.input(0)?, node.input(1)?.to_dims()?);
    let axes = node.ints("axes")?.map_or_else(|| Ok((0..x.rank()).collect()), |axes| import::axes(axes, x.rank()))?;
    ensure!(sizes.len() == axes.len(), "expected {} sizes, found {}", axes.len(), sizes.len());
    for (axis, size) in axes.into_iter().zip(sizes) {
        let own = x.size(axis)?;
        let kept = own.at_most(&size);
        let (cropped, missing) = (x.slice(axis, (own - &kept).floor_div(2), &kept)?, (size - kept).at_least(0));
        x = cropped.pad_axis(axis, [missing.floor_div(2), missing.ceil_div(2)], 0.0)?;
    }
    Ok(x)
}

/// Slice, as it was called before its bounds became inputs.
pub(super) fn dynamic_slice(mut node: Node) -> Result<Val> {
    node.opset = 10;
    slice(node)
}

pub(super) fn crop(node: Node) -> Result<Val> {
    let (x, border) = (node.input(0)?, required("border", node.ints("border")?)?);
    let ([_, _, height, width], &[left, top, right, bottom]) = (x.shape()?, border) else {
        bail!("expected four borders")
    };
    let [height, width] = match node.ints("scale")? {
        None => [height - top - bottom, width - left - right],
        Some(&[height, width]) => [height.into(), width.into()],
        Some(_) => bail!("expected a height and a width as the scale"),
    };
    x.slice(2, top, height)?.slice(3, left, width)
}

pub(super) fn trilu(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let row = import::axis(-2, x.rank())?;
    let offset = node.optional(1).map_or_else(|| node.graph.scalar(DType::I64, 0.0), Val::to_scalar)?;
    // No matrix reaches so far, and no row's number overflows when it is added.
    let edges = (x.positions(row) + offset.clamp(-(2f64.powi(60)), 2f64.powi(60))?)?;
    // Floats compare in the pass that selects. Rounding a huge edge leaves it beyond every column.
    let dtype = if x.size(row + 1)?.as_size().is_some_and(|size| size < 1 << 24) { DType::F32 } else { DType::I64 };
    let (edges, columns) = (edges.cast(dtype)?, x.positions(row + 1)?.cast(dtype)?);
    x.where_else(if node.flag("upper", true)? { edges.less_equal(columns) } else { columns.less_equal(edges) }?, 0.0)
}
