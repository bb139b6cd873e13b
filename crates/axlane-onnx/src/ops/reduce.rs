//! Reductions and running totals.

use axlane_ir::{DType, Dim, Op, Reduction, UnaryFn};

use super::arrange::{around_axis, other_axes, spread};
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

/// Combines along the given axes, which stay with size 1 if the flag is set.
type Reducer<'r, 'a> = &'r dyn Fn(Val<'a>, &[usize], bool) -> Result<Val<'a>>;

fn reduce_with<'a>(node: Node<'a>, axes_as_input: i64, reducer: Reducer<'_, 'a>) -> Result<Val<'a>> {
    let (x, keep, none_is_none) =
        (node.input(0)?, node.flag("keepdims", true)?, node.flag("noop_with_empty_axes", false)?);
    let Some(list) = node.list("axes", 1, axes_as_input)?.filter(|list| !list.count().is(0)) else {
        return reducer(x, &(0..if none_is_none { 0 } else { x.rank() }).collect::<Vec<_>>(), keep);
    };
    if let Some(listed) = list.known_ints() {
        let mut axes = listed.into_iter().map(|axis| import::axis(axis, x.rank())).collect::<Result<Vec<_>>>()?;
        axes.sort_unstable();
        axes.dedup();
        return reducer(x, &axes, keep);
    }
    // Each axis is split into a kept and a reduced part, one of which turns out to have size 1.
    let (dims, rank) = (x.dims(), x.rank());
    let shape = node.graph.sizes(&dims)?;
    let kept = spread(list, node.graph.scalar(DType::I64, 1.0)?, &dims)?.to_sizes()?;
    let reduced = spread(list, shape.gather(0, &[list])?, &vec![1.into(); rank])?.to_sizes()?;
    let split = x.reshape(kept.into_iter().zip(reduced).flat_map(<[Dim; 2]>::from))?;
    let result = reducer(split, &(0..rank).map(|axis| 2 * axis + 1).collect::<Vec<_>>(), false)?;
    if keep { Ok(result) } else { result.reshape(shape.gather(0, &[other_axes(list, rank)?])?.to_sizes()?) }
}

pub(super) fn plain(node: Node, reduction: Reduction) -> Result<Val> {
    let axes_as_input = if reduction == Reduction::Sum { 13 } else { 18 };
    reduce_with(node, axes_as_input, &|x, axes, keep| x.reduce(reduction, axes, keep))
}

/// `after(sum(before(x)))`.
fn summed<'a>(node: Node<'a>, before: fn(Val) -> Result<Val>, after: fn(Val) -> Result<Val>) -> Result<Val<'a>> {
    reduce_with(node, 18, &|x, axes, keep| {
        after(before(x.widened()?)?.reduce(Reduction::Sum, axes, keep)?)?.cast(x.dtype())
    })
}

pub(super) fn l1(node: Node) -> Result<Val> {
    summed(node, |x| x.abs(), |sum| Ok(sum))
}

pub(super) fn l2(node: Node) -> Result<Val> {
    summed(node, |x| x.to_float()? * x.to_float(), |sum| sum.sqrt())
}

pub(super) fn sum_square(node: Node) -> Result<Val> {
    summed(node, |x| x * x, |sum| Ok(sum))
}

pub(super) fn log_sum(node: Node) -> Result<Val> {
    summed(node, |x| x.to_float(), |sum| sum.log())
}

pub(super) fn log_sum_exp(node: Node) -> Result<Val> {
    reduce_with(node, 18, &|input, axes, keep| {
        let x = input.to_float()?;
        let peak = x.reduce(Reduction::Max, axes, true)?;
        let shift = peak.where_else(peak.abs()?.less(f64::INFINITY)?, 0.0)?;
        let logarithm = (x - shift)?.exp()?.reduce(Reduction::Sum, axes, keep)?.log()?;
        (logarithm + shift.reshape(logarithm.dims()))?.cast(input.dtype())
    })
}

pub(super) fn position(node: Node, reduction: Reduction) -> Result<Val> {
    let x = node.input(0)?;
    let (axis, keep) = (node.axis(x, 0)?, node.flag("keepdims", true)?);
    match node.flag("select_last_index", false)? {
        true => {
            node.graph.size(DType::I64, &(x.size(axis)? - 1)) - x.reversed(axis)?.reduce(reduction, &[axis], keep)?
        }
        false => x.reduce(reduction, &[axis], keep),
    }
}

/// Applies `scan` along the axis that the node's second input names.
fn running<'a>(node: Node<'a>, identity: f64, scan: fn(Val<'a>, usize) -> Result<Val<'a>>) -> Result<Val<'a>> {
    let (input, position) = (node.input(0)?, node.input(1)?.to_scalar()?);
    let (mut x, axis) = match position.known_ints().as_deref() {
        Some(&[axis]) => (input, import::axis(axis, input.rank())?),
        _ => (input.reshape(around_axis(input, position)?)?, 1),
    };
    let reverse = node.flag("reverse", false)?;
    let turned = |x: Val<'a>| if reverse { x.reversed(axis) } else { Ok(x) };
    x = turned(x)?;
    if node.flag("exclusive", false)? {
        x = shifted(x, axis, 1, identity)?;
    }
    turned(scan(x, axis)?)?.reshape(input.dims())
}

/// `x` moved `distance` places along `axis`, with `fill` before it.
fn shifted(x: Val, axis: usize, distance: i64, fill: f64) -> Result<Val> {
    let size = x.size(axis)?;
    x.pad_axis(axis, [size.at_most(distance), 0.into()], fill)?.slice(axis, 0, size)
}

pub(super) fn cumulative_sum(node: Node) -> Result<Val> {
    running(node, 0.0, |x, axis| x.apply(Op::CumulativeSum(axis)))
}

/// Running totals of an associative operation, each step doubling the number of elements in them.
fn by_doubling<'a>(
    x: Val<'a>,
    axis: usize,
    identity: f64,
    combine: fn(Val<'a>, Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let length = x.size(axis)?.as_fixed().unwrap_or(1 << 36);
    let mut distances = (0..62).map(|power| 1i64 << power).take_while(|&distance| distance < length);
    distances.try_fold(x, |totals, distance| combine(totals, shifted(totals, axis, distance, identity)?))
}

pub(super) fn cumulative_product(node: Node) -> Result<Val> {
    running(node, 1.0, |x, axis| by_doubling(x.widened()?, axis, 1.0, |a, b| a * b)?.cast(x.dtype()))
}

pub(super) fn log_cumulative_sum_exp(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let totals = by_doubling(x.widened()?, node.axis(x, 0)?, f64::NEG_INFINITY, |a, b| {
        // Two equal infinities are no distance apart.
        let gap = (a - b)?.abs()?.replace(a.equal(b)?, 0.0)?;
        a.max(b)? + gap.negated()?.unary(UnaryFn::Softplus)
    });
    totals?.cast(x.dtype())
}
