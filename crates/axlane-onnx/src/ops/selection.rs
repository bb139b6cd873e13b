//! Operators that sort, or keep a number of elements that depends on the data.

use axlane_ir::{Combine, DType, Dim, Op, Reduction, Symbol};

use super::indexing::take_along;
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

/// The coordinates `[rank, count]` of the elements that are not zero.
pub(super) fn coordinates_of(x: Val) -> Result<Val> {
    x.apply(Op::NonZero(Symbol::size(&x.graph.fresh_name("count"))))
}

pub(super) fn non_zero(node: Node) -> Result<Val> {
    coordinates_of(node.input(0)?)
}

/// The positions along `axis` where the vector `keep` holds.
pub(super) fn compressed<'a>(x: Val<'a>, axis: usize, keep: Val<'a>) -> Result<Val<'a>> {
    keep.shape::<1>()?;
    x.gather(axis, &[coordinates_of(keep)?.squeeze(0)?])
}

pub(super) fn compress(node: Node) -> Result<Val> {
    let [x, keep] = node.inputs()?;
    match node.optional_int("axis")? {
        Some(axis) => compressed(x, import::axis(axis, x.rank())?, keep),
        None => compressed(x.flattened()?, 0, keep),
    }
}

pub(super) fn top_k(node: Node) -> Result<Vec<Val>> {
    let x = node.input(0)?;
    let axis = node.axis(x, -1)?;
    let count = if node.opset < 10 { Dim::fixed(node.required_int("k")?) } else { node.input(1)?.to_dim()? };
    // The order is ours to choose when it need not be sorted.
    node.flag("sorted", true)?;
    let best = x.apply(Op::ArgSort { axis, descending: node.flag("largest", true)? })?.slice(axis, 0, count)?;
    Ok(vec![take_along(x, axis, best)?, best])
}

fn sorting(x: Val) -> Result<Val> {
    x.apply(Op::ArgSort { axis: 0, descending: false })
}

pub(super) fn unique<'a>(node: Node<'a>) -> Result<Vec<Val<'a>>> {
    let (input, graph) = (node.input(0)?, node.graph);
    let (x, axis) = match node.optional_int("axis")? {
        Some(axis) => (input, import::axis(axis, input.rank())?),
        None => (input.flattened()?, 0),
    };
    let rows = x.move_axis(axis, 0)?.merge(1..x.rank())?;
    let [count, width] = rows.shape()?;
    // Stable sorts by each column, the last first, put the rows in order and equal ones in their own.
    let mut order = graph.iota(&count)?;
    for column in (0..graph.unroll(&width)?).rev() {
        order = order.gather(0, &[sorting(rows.at(1, column)?.gather(0, &[order])?)?])?;
    }
    let (sorted, place) = (rows.gather(0, &[order])?, graph.iota(&count)?);
    let repeats = sorted.equal(sorted.gather(0, &[(place - 1.0)?]))?.reduce(Reduction::Min, &[1], false)?;
    let is_new = repeats.inverted()?.or(place.equal(0.0))?;
    let mut firsts = compressed(order, 0, is_new)?;
    let group_of_sorted = (is_new.cast(DType::I64)?.apply(Op::CumulativeSum(0))? - 1.0)?;
    let mut groups = group_of_sorted.gather(0, &[sorting(order)?])?;
    if !node.flag("sorted", true)? {
        let by_appearance = sorting(firsts)?;
        (firsts, groups) = (firsts.gather(0, &[by_appearance])?, sorting(by_appearance)?.gather(0, &[groups])?);
    }
    let filled = |value, like: Val| graph.scalar(DType::I64, value)?.broadcast(&like.dims());
    let counts = filled(0.0, firsts)?.scatter(0, &[groups], filled(1.0, groups)?, Combine::Add)?;
    Ok(vec![x.gather(axis, &[firsts])?, firsts, groups, counts])
}

/// How many places of each sorted list of scores reach its last one above `least`. Detectors leave only a few.
fn most_candidates<'a>(scores: Val<'a>, least: Val<'a>) -> Result<Dim> {
    // NaN sorts first, so it counts. Counting in `f32` is fast, and exact below 2^24.
    let losers = scores.less_equal(least)?.cast(DType::F32)?.reduce(Reduction::Sum, &[2], false)?;
    let all = scores.graph.size(DType::I64, &scores.size(2)?)?;
    let most = (all - losers.reduce(Reduction::Min, &[0, 1], false)?.cast(DType::I64)?)?.max(0.0)?;
    Ok(most.where_else(all.less(f64::from(1 << 24))?, all)?.to_sizes()?.remove(0))
}

pub(super) fn non_max_suppression(node: Node) -> Result<Val> {
    let ([boxes, scores], graph) = (node.inputs()?, node.graph);
    let setting = |index, dtype| node.optional(index).map_or_else(|| graph.scalar(dtype, 0.0), Val::to_scalar);
    let (first, second) = (boxes.slice(2, 0, 2)?, boxes.slice(2, 2, 2)?);
    let corners = match node.flag("center_point_box", false)? {
        true => [(first - second / 2.0)?, (first + second / 2.0)?],
        false => [first.min(second)?, first.max(second)?],
    };
    let ([batch, classes, count], least) = (scores.shape()?, node.optional(4).map(Val::to_scalar).transpose()?);
    let count = least.map_or(Ok(count), |least| most_candidates(scores, least))?;
    let order = scores.apply(Op::ArgSort { axis: 2, descending: true })?.slice(2, 0, &count)?;
    let eligible = match least {
        Some(least) => take_along(scores, 2, order)?.greater(least)?,
        None => graph.scalar(DType::Bool, 1.0)?.broadcast(&order.dims())?,
    };
    let sorted = graph.concat(&corners, 2)?.gather(0, &[order.positions(0)?, order])?;
    let operands = [sorted.merge(0..2)?, eligible.merge(0..2)?, setting(3, DType::F32)?, setting(2, DType::I64)?];
    let kept = coordinates_of(graph.apply(Op::SuppressOverlaps, &operands)?.reshape([batch, classes, count])?)?;
    let [image, class, place] = [kept.at(0, 0)?, kept.at(0, 1)?, kept.at(0, 2)?];
    graph.stack(&[image, class, order.gather(0, &[image, class, place])?], 1)
}
