//! Operators that read or write at computed positions.

use axlane_ir::{BinaryFn, Combine, DType};

use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

pub(super) fn gather(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs()?;
    let axis = node.axis(x, 0)?;
    let size = x.size(axis)?;
    // One known position is a view.
    if indices.count().is(1)
        && indices.dtype().is_integer()
        && let Some([position]) = indices.known_dims().as_deref()
    {
        return x
            .slice(axis, position.if_negative(position + size, position), 1)?
            .regroup(axis..axis + 1, &indices.dims());
    }
    x.gather(axis, &[indices])
}

/// One index tensor for each axis: `indices` for `axis`, and each element's own position for the others.
fn element_indices(indices: Val, axis: usize, rank: usize) -> Result<Vec<Val>> {
    ensure!(indices.rank() == rank, "expected indices of rank {rank}, found {}", indices.ty());
    (0..rank).map(|other| if other == axis { Ok(indices) } else { indices.positions(other) }).collect()
}

/// The elements of `x` at `indices` along `axis`, each from its own line.
pub(super) fn take_along<'a>(x: Val<'a>, axis: usize, indices: Val<'a>) -> Result<Val<'a>> {
    x.gather(0, &element_indices(indices, axis, x.rank())?)
}

pub(super) fn gather_elements(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs()?;
    take_along(x, node.axis(x, 0)?, indices)
}

/// The last axis of `indices` as separate tensors.
fn coordinates(indices: Val) -> Result<Vec<Val>> {
    let last = import::axis(-1, indices.rank())?;
    let count = indices.size(last)?.as_size().filter(|count| (1..=axlane_ir::MAX_RANK).contains(count));
    let Some(count) = count else { bail!("the last axis of the indices {} must be short and known", indices.ty()) };
    (0..count).map(|position| indices.at(last, position)).collect()
}

pub(super) fn gather_nd(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs()?;
    let (coordinates, batch_axes) = (coordinates(indices)?, node.int("batch_dims", 0)?);
    ensure!((0..indices.rank() as i64).contains(&batch_axes), "batch_dims is {batch_axes} for {}", indices.ty());
    let batch = (0..batch_axes as usize).map(|axis| coordinates[0].positions(axis));
    x.gather(0, &[batch.collect::<Result<_>>()?, coordinates].concat())
}

fn scatter<'a>(node: Node<'a>, indices: &[Val<'a>]) -> Result<Val<'a>> {
    let [x, _, updates] = node.inputs()?;
    let combine = match node.choice("reduction", &["none", "add", "mul", "max", "min", "mean"])? {
        "none" => Combine::Replace,
        "add" => Combine::Add,
        "mul" => Combine::Mul,
        "max" => Combine::Max,
        "min" => Combine::Min,
        _ => {
            // The element that is there counts too. Integers round down.
            let wide = if x.dtype().is_float() { DType::F64 } else { DType::I64 };
            let ones = |like: Val| node.graph.scalar(wide, 1.0)?.broadcast(&like.dims());
            let counts = ones(x)?.scatter(0, indices, ones(updates)?, Combine::Add)?;
            let sums = x.cast(wide)?.scatter(0, indices, updates.cast(wide)?, Combine::Add)?;
            let whole = if wide.is_float() { sums } else { (sums - sums.binary(BinaryFn::Mod, counts))? };
            return (whole / counts)?.cast(x.dtype());
        }
    };
    x.scatter(0, indices, updates, combine)
}

pub(super) fn scatter_elements(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs()?;
    scatter(node, &element_indices(indices, node.axis(x, 0)?, x.rank())?)
}

pub(super) fn scatter_nd(node: Node) -> Result<Val> {
    scatter(node, &coordinates(node.input(1)?)?)
}

pub(super) fn tensor_scatter(node: Node) -> Result<Val> {
    let [cache, update] = node.inputs()?;
    let axis = node.axis(cache, -2)?;
    ensure!(axis > 0, "the axis must not be the batch axis");
    let update = update.move_axis(axis, 1)?;
    let (rows, mut places) =
        (node.graph.iota(update.size(0)?)?.unsqueeze(1)?, node.graph.iota(update.size(1)?)?.unsqueeze(0)?);
    if let Some(starts) = node.optional(2) {
        places = (places + starts.along(0, 2))?;
    }
    if node.choice("mode", &["linear", "circular"])? == "circular" {
        places = places.binary(BinaryFn::Mod, &cache.size(axis)?)?;
    }
    cache.move_axis(axis, 1)?.scatter(0, &[rows, places], update, Combine::Replace)?.move_axis(1, axis)
}

pub(super) fn one_hot(node: Node) -> Result<Val> {
    let [indices, depth, values] = node.inputs()?;
    let (axis, depth) = (import::axis(node.int("axis", -1)?, indices.rank() + 1)?, depth.cast(DType::I64)?.to_dim()?);
    let values = values.reshape([2])?;
    let mut indices = indices.cast(DType::I64)?.unsqueeze(axis)?;
    if node.opset >= 11 {
        indices = indices.replace(indices.less(0.0)?, indices + &depth)?;
    }
    let is_hot = indices.equal(node.graph.iota(depth)?.along(axis, indices.rank()))?;
    values.at(0, 1)?.where_else(is_hot, values.at(0, 0))
}

pub(super) fn reverse_sequence(node: Node) -> Result<Val> {
    let [x, lengths] = node.inputs()?;
    let axes = import::axes(&[node.int("batch_axis", 1)?, node.int("time_axis", 0)?], 2)?;
    reversed_within(x, lengths, axes[1])
}

/// Reverses the start of each sequence. Time is one of the first two axes of `x`, and the batch is the other.
pub(super) fn reversed_within<'a>(x: Val<'a>, lengths: Val<'a>, time: usize) -> Result<Val<'a>> {
    let positions = |axis| x.graph.iota(x.size(axis)?)?.along(axis, 2);
    let (lengths, now) = (lengths.along(1 - time, 2)?, positions(time)?);
    let mut indices = [positions(1 - time)?; 2];
    indices[time] = now.replace(now.less(lengths)?, (lengths - now)? - 1.0)?;
    x.gather(0, &indices)
}
