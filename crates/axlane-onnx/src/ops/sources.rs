//! Operators that make a tensor from settings and sizes.

use axlane_ir::{DType, Dim};
use axlane_tensor::Tensor;

use crate::{error::Result, graph::Val, import::Node};

pub(super) fn constant(node: Node) -> Result<Val> {
    let graph = node.graph;
    if let Some(codes) = node.strings("value")?.or(node.strings("value_string")?).or(node.strings("value_strings")?) {
        graph.literal(codes)
    } else if let Some(tensor) = node.tensor("value")? {
        graph.literal(tensor)
    } else if let Some(value) = node.optional_float("value_float")? {
        graph.scalar(DType::F32, value)
    } else if let Some(value) = node.optional_int("value_int")? {
        graph.size(DType::I64, &value.into())
    } else if let Some(values) = node.floats("value_floats")? {
        graph.literal(Tensor::from_slice(&[values.len()], values)?)
    } else if let Some(values) = node.ints("value_ints")? {
        graph.literal(Tensor::from_slice(&[values.len()], values)?)
    } else {
        bail!("expected a dense value; sparse tensors are not supported")
    }
}

pub(super) fn constant_of_shape(node: Node) -> Result<Val> {
    let fill = match node.tensor("value")? {
        Some(value) => node.graph.literal(value.reshaped(&[])?)?,
        None => node.graph.scalar(DType::F32, 0.0)?,
    };
    fill.broadcast(&node.input(0)?.to_dims()?)
}

pub(super) fn shape(node: Node) -> Result<Val> {
    let dims = node.input(0)?.dims();
    node.graph.note_as_sizes(&dims);
    let rank = dims.len() as i64;
    let clamped = |position: i64| (if position < 0 { position + rank } else { position }).clamp(0, rank) as usize;
    let (start, end) = (clamped(node.int("start", 0)?), clamped(node.int("end", rank)?));
    node.graph.sizes(&dims[start..end.max(start)])
}

pub(super) fn size(node: Node) -> Result<Val> {
    node.graph.size(DType::I64, &node.input(0)?.count())
}

pub(super) fn range(node: Node) -> Result<Val> {
    let [start, limit, delta] = node.inputs()?.map(|x| x.to_scalar()?.widened());
    let (start, limit, delta) = (start?, limit?, delta?);
    node.ignore(&["stash_type"]);
    let count = if start.dtype().is_float() {
        // In `f64`, as the standard's reference and onnxruntime count.
        let [start, limit, delta] = [start, limit, delta].map(|x| x.cast(DType::F64));
        ((limit - start?) / delta?)?.ceil()?.cast(DType::I64)?.to_dim()?
    } else {
        step_count(&(limit.to_dim()? - start.to_dim()?), &delta.to_dim()?)
    };
    let mut values = node.graph.iota(count.at_least(0))?.cast(start.dtype())?;
    // Floats stay in the formula, where a gradient can reach them.
    if delta.known_ints().is_none_or(|delta| delta != [1]) {
        values = (values * delta)?;
    }
    if start.known_ints().is_none_or(|start| start != [0]) {
        values = (values + start)?;
    }
    values.cast(node.input(0)?.dtype())
}

/// How many steps stay short of `distance`; not positive if they lead away from it.
pub(super) fn step_count(distance: &Dim, step: &Dim) -> Dim {
    step.if_negative((-distance).ceil_div(-step), distance.ceil_div(step))
}

pub(super) fn eye_like(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    x.shape::<2>()?;
    let on_diagonal = (x.positions(1) - x.positions(0)?)?.equal(&Dim::fixed(node.int("k", 0)?))?;
    on_diagonal.cast(node.dtype("dtype")?.unwrap_or(x.dtype()))
}
