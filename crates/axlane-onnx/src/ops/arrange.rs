//! Operators that give the same elements another shape or order.

use axlane_ir::{Combine, DType, Dim, Op, Reduction};

use crate::{
    error::Result,
    graph::Val,
    import::{self, Node, required},
};

pub(super) fn reshape(node: Node) -> Result<Val> {
    let [x, shape] = node.inputs()?;
    let zero_copies = !node.flag("allowzero", false)?;
    let mut sizes = shape.to_dims()?;
    ensure!(sizes.len() <= axlane_ir::MAX_RANK, "the shape has {} axes, which is too many", sizes.len());
    let inferred = sizes.iter().filter(|size| size.is(-1)).count();
    ensure!(inferred <= 1, "the shape {sizes:?} has more than one -1");
    // A size read from data may turn out to be 0 or -1. So may one computed from other sizes, though it hardly ever does.
    let depends_on_data = |size: &Dim| node.graph.is_raw_data(size);
    if inferred == 0 {
        let computed = sizes.iter().filter(|size| !depends_on_data(size));
        computed.for_each(|size| node.graph.assume_not_negative(&(size + 1).if_zero(-1, 0)));
    }
    if zero_copies {
        sizes = with_zeros_copied(x, &sizes);
    }
    let may_be_inferred = |size: &Dim| if inferred == 1 { size.is(-1) } else { depends_on_data(size) };
    let given = |size: &Dim| if may_be_inferred(size) { size.if_negative(1, size) } else { size.clone() };
    let others: Dim = sizes.iter().map(given).product();
    ensure!(inferred == 0 || !others.is(0), "the -1 in {sizes:?} is undetermined, because another size is 0");
    let rest = x.count().floor_div(if inferred == 1 { others } else { others.at_least(1) });
    // Any other negative size stays negative, and is refused.
    let resolved = |size: &Dim| if may_be_inferred(size) { (size + 1).if_zero(&rest, size) } else { size.clone() };
    x.reshape(sizes.iter().map(resolved))
}

/// A target whose zeros stand for the sizes of `x`.
///
/// A formula with that choice in it no longer equals the same size elsewhere, and fusion needs that. So a size that the
/// inputs' shapes determine is taken at its word, and the rare run in which that is wrong gets an import of its own.
fn with_zeros_copied(x: Val, target: &[Dim]) -> Vec<Dim> {
    let (graph, infers) = (x.graph, target.iter().any(|size| size.is(-1)));
    let (mut sizes, mut copied, mut missed) = (target.to_vec(), target.to_vec(), Dim::fixed(0));
    for (axis, (size, own)) in target.iter().zip(&x.dims()).enumerate() {
        let is_direct = size.as_fixed().is_some() || graph.is_raw_data(size);
        let vanishes_with_own =
            own.exact_div(size).is_some() || size.exact_div(own).and_then(|n| n.as_size()) > Some(0);
        if !is_direct && vanishes_with_own {
            continue;
        }
        copied[axis] = size.if_zero(own, size);
        // Where a factor of the count is 0, a copy in its place could fit only beside a -1 or another 0.
        let could_fit = || infers || x.count().exact_div(size).is_none();
        if !is_direct && graph.is_known_ahead(size) {
            missed = missed + size.if_zero(if graph.is_known_ahead(own) { own.clone() } else { 1.into() }, 0);
        } else if is_direct || (could_fit() && !graph.is_abbreviated(&copied[axis])) {
            sizes[axis] = copied[axis].clone();
        }
    }
    // Where copying gives no valid shape, the model can only have meant an empty axis.
    let product: Dim = copied.iter().product();
    let condition = match infers {
        true => product.if_zero(0, -&missed),
        false => (product - x.count()).if_zero(-&missed, 0),
    };
    graph.assume_not_negative(&if graph.is_known_ahead(&condition) { condition } else { -&missed });
    sizes
}

pub(super) fn flatten(node: Node) -> Result<Val> {
    let (x, axis) = (node.input(0)?, node.int("axis", 1)?);
    let axis = if axis == x.rank() as i64 { x.rank() } else { import::axis(axis, x.rank())? };
    x.reshape([x.dims()[..axis].iter().product::<Dim>(), x.dims()[axis..].iter().product()])
}

/// A list with one entry for each axis: `listed` at `axes`, and `others` elsewhere. For axes known only in a run.
pub(super) fn spread<'a>(axes: Val<'a>, listed: Val<'a>, others: &[Dim]) -> Result<Val<'a>> {
    let listed = listed.cast(DType::I64)?.broadcast(&axes.dims())?;
    axes.graph.sizes(others)?.scatter(0, &[axes], listed, Combine::Replace)
}

/// The axes of a tensor of `rank` that are not in `axes`, in order.
pub(super) fn other_axes(axes: Val, rank: usize) -> Result<Val> {
    let remaining = list_length(axes).ok().and_then(|count| rank.checked_sub(count));
    let Some(remaining) = remaining else { bail!("expected at most {rank} axes, found {}", axes.ty()) };
    let is_listed = spread(axes, axes.graph.scalar(DType::I64, 1.0)?, &vec![0.into(); rank])?;
    is_listed.apply(Op::ArgSort { axis: 0, descending: false })?.slice(0, 0, remaining)
}

/// The number of elements before an axis, along it and after it. The axis is a scalar that may be known only in a run.
pub(super) fn around_axis<'a>(x: Val<'a>, axis: Val<'a>) -> Result<[Dim; 3]> {
    let (shape, all) = (x.graph.sizes(&x.dims())?, x.graph.iota(x.rank())?);
    let axis = all.gather(0, &[axis])?;
    let product = |part: Val<'a>| shape.where_else(part, 1.0)?.reduce(Reduction::Product, &[0], true);
    let parts = [product(all.less(axis)?)?, product(all.equal(axis)?)?, product(all.greater(axis)?)?];
    let sizes = x.graph.concat(&parts, 0)?.to_sizes()?;
    Ok([0, 1, 2].map(|part| sizes[part].clone()))
}

pub(super) fn list_length(list: Val) -> Result<usize> {
    let length = list.graph.decide_count(&list.count())?.filter(|&length| length <= 2 * axlane_ir::MAX_RANK);
    length.ok_or_else(|| failure!("expected a short list of known length, found {}", list.ty()))
}

pub(super) fn squeeze(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let dims = x.dims();
    let Some(list) = node.list("axes", 1, 13)?.filter(|list| !list.count().is(0)) else {
        return squeeze_all(x);
    };
    let Some(listed) = list.known_ints() else {
        return x.reshape(node.graph.sizes(&dims)?.gather(0, &[other_axes(list, x.rank())?])?.to_sizes()?);
    };
    let axes = import::axes(&listed, x.rank())?;
    if let Some(&axis) = axes.iter().find(|&&axis| dims[axis].known_to_differ(&1.into())) {
        bail!("axis {axis} of {} does not have size 1", x.ty());
    }
    x.reshape((0..x.rank()).filter(|axis| !axes.contains(axis)).map(|axis| &dims[axis]))
}

/// An open size is taken not to be 1. Inputs that make it 1 get an import of their own, and data that does fails the run.
fn squeeze_all(mut x: Val) -> Result<Val> {
    let (graph, mut kept) = (x.graph, Vec::new());
    for size in x.dims() {
        let is_one = (&size - 1).if_zero(1, 0);
        if graph.example(&is_one).is_some() {
            kept.extend((graph.decide(&is_one)? == Some(0)).then_some(size));
        } else if graph.is_known_ahead(&size) {
            graph.assume_not_negative(&-&is_one);
            // A saved program has no way back, and fails by a division by zero.
            kept.push(size.floor_div(-&is_one + 1));
        } else {
            let message = "it has no axes, and a size that depends on data is 1; name the axes to drop";
            x = graph.apply(Op::Require(message.into()), &[x, graph.size(DType::I64, &is_one)?.equal(0.0)?])?;
            kept.push(size);
        }
    }
    x.reshape(kept)
}

pub(super) fn unsqueeze(node: Node) -> Result<Val> {
    let (x, list) = (node.input(0)?, required("axes", node.list("axes", 1, 13)?)?);
    let (mut dims, rank) = (x.dims(), x.rank() + list_length(list)?);
    let Some(listed) = list.known_ints() else {
        return x
            .reshape(spread(other_axes(list, rank)?, node.graph.sizes(&dims)?, &vec![1.into(); rank])?.to_sizes()?);
    };
    let mut axes = import::axes(&listed, rank)?;
    axes.sort_unstable();
    axes.into_iter().for_each(|axis| dims.insert(axis, 1.into()));
    x.reshape(dims)
}

pub(super) fn transpose(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    match node.ints("perm")? {
        Some(order) => x.permute(&import::axes(order, x.rank())?),
        None => x.permute(&(0..x.rank()).rev().collect::<Vec<_>>()),
    }
}

pub(super) fn concat(node: Node) -> Result<Val> {
    let parts = node.all_inputs()?;
    node.graph.concat(&parts, import::axis(node.required_int("axis")?, parts[0].rank())?)
}

pub(super) fn expand(node: Node) -> Result<Val> {
    let [x, shape] = node.inputs()?;
    let (mut sizes, own) = (shape.to_dims()?, x.dims());
    sizes.splice(0..0, std::iter::repeat_n(1.into(), own.len().saturating_sub(sizes.len())));
    for (size, own) in sizes.iter_mut().rev().zip(own.iter().rev()) {
        let both = own.broadcast(size);
        ensure!(both.is_valid(), "the size {own} of {} cannot be expanded to {size}", x.ty());
        *size = both;
    }
    x.broadcast(&sizes)
}

pub(super) fn tile(node: Node) -> Result<Val> {
    let (mut x, repeats) = (node.input(0)?, node.input(1)?.to_dims()?);
    ensure!(repeats.len() == x.rank(), "expected {} repeats, found {}", x.rank(), repeats.len());
    for (axis, times) in repeats.into_iter().enumerate().filter(|(_, times)| !times.is(1)) {
        let mut dims = x.dims();
        if dims[axis].is(1) {
            dims[axis] = times;
            x = x.broadcast(&dims)?;
        } else {
            dims.insert(axis, times);
            x = x.unsqueeze(axis)?.broadcast(&dims)?.merge(axis..axis + 2)?;
        }
    }
    Ok(x)
}

/// `x` with each position along `axis` there `times` over.
pub(super) fn repeat_each(x: Val, axis: usize, times: Dim) -> Result<Val> {
    let single = x.unsqueeze(axis + 1)?;
    let mut dims = single.dims();
    dims[axis + 1] = times;
    single.broadcast(&dims)?.merge(axis..axis + 2)
}

/// The block's size, and whether the channel varies fastest within the deep axis.
fn block_settings(node: Node) -> Result<(Dim, bool)> {
    Ok((node.positive("blocksize", None)?.into(), node.choice("mode", &["DCR", "CRD"])? == "DCR"))
}

pub(super) fn depth_to_space(node: Node) -> Result<Val> {
    let (x, (block, channel_last)) = (node.input(0)?, block_settings(node)?);
    let channels = x.shape::<4>()?[1].floor_div(&block * &block);
    let blocks = match channel_last {
        true => x.regroup(1..2, &[block.clone(), block, channels])?.permute(&[0, 3, 4, 1, 5, 2])?,
        false => x.regroup(1..2, &[channels, block.clone(), block])?.permute(&[0, 1, 4, 2, 5, 3])?,
    };
    blocks.merge(4..6)?.merge(2..4)
}

pub(super) fn space_to_depth(node: Node) -> Result<Val> {
    let (x, (block, channel_last)) = (node.input(0)?, block_settings(node)?);
    let [_, _, height, width] = x.shape()?;
    let blocks = x.regroup(2..4, &[height.floor_div(&block), block.clone(), width.floor_div(&block), block])?;
    blocks.permute(if channel_last { &[0, 3, 5, 1, 2, 4] } else { &[0, 1, 3, 5, 2, 4] })?.merge(1..4)
}
