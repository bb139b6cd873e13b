//! Random numbers. Programs are pure, so each number is a hash of the run's state, a seed and its position.

use std::f64::consts::PI;

use axlane_ir::{BinaryFn, DType, Dim};

use crate::{
    error::Result,
    file::proto,
    graph::Val,
    import::{Node, required},
};

/// Whether any of these nodes, or of those in their bodies, may draw random numbers.
pub(crate) fn any_random(nodes: &[proto::Node]) -> bool {
    nodes.iter().any(|node| {
        let mut bodies = node.attribute.iter().filter_map(|attribute| attribute.g.as_deref());
        let name = node.op_type.as_str();
        name.starts_with("Random")
            || name == "Bernoulli"
            || (name == "Dropout" && node.input.len() > 2)
            || bodies.any(|body| any_random(&body.node))
    })
}

/// `f32` numbers in `[0, 1)`, in two independent streams.
fn uniform<'a>(node: Node<'a>, seed: Option<f64>, dims: &[Dim]) -> Result<[Val<'a>; 2]> {
    let bits = node.graph.random_words(seed.map(f64::to_bits), node.graph.iota(dims.iter().product::<Dim>())?)?;
    let fraction = |shift: f64| {
        let part = bits.binary(BinaryFn::ShiftRight, shift)?.and(f64::from((1 << 24) - 1))?;
        (part.cast(DType::I32)?.cast(DType::F32)? / f64::from(1 << 24))?.reshape(dims)
    };
    Ok([fraction(40.0)?, fraction(16.0)?])
}

/// The shape and element type of the result, from the node's input if it has one.
fn result_type(node: Node) -> Result<(Vec<Dim>, DType)> {
    let (dims, default) = match node.optional(0) {
        Some(like) => (like.dims(), like.dtype()),
        None => (required("shape", node.ints("shape")?)?.iter().map(|&size| size.into()).collect(), DType::F32),
    };
    Ok((dims, node.dtype("dtype")?.unwrap_or(default)))
}

pub(super) fn random_uniform(node: Node) -> Result<Val> {
    let ((dims, dtype), low, high) = (result_type(node)?, node.float("low", 0.0)?, node.float("high", 1.0)?);
    ((uniform(node, node.optional_float("seed")?, &dims)?[0] * (high - low))? + low)?.cast(dtype)
}

/// By the Box-Muller transform.
pub(super) fn random_normal(node: Node) -> Result<Val> {
    let (dims, dtype) = result_type(node)?;
    let [radial, angular] = uniform(node, node.optional_float("seed")?, &dims)?;
    // Half a turn has the sines of a whole one. There Taylor's series is within 1e-7, and runs in vectors.
    let angle = ((angular - 0.5)? * PI)?;
    let (square, mut series) = ((angle * angle)?, node.graph.scalar(DType::F32, -1.0 / 39_916_800.0)?);
    for factorial in [362_880.0, -5040.0, 120.0, -6.0, 1.0] {
        series = ((series * square)? + 1.0 / factorial)?;
    }
    let standard = (((1.0 - radial)?.log()? * -2.0)?.sqrt() * (series * angle)?)?;
    ((standard * node.float("scale", 1.0)?)? + node.float("mean", 0.0)?)?.cast(dtype)
}

pub(super) fn bernoulli(node: Node) -> Result<Val> {
    let (chances, (dims, dtype)) = (node.input(0)?, result_type(node)?);
    uniform(node, node.optional_float("seed")?, &dims)?[0].less(chances.cast(DType::F32))?.cast(dtype)
}

pub(super) fn dropout(node: Node) -> Result<Vec<Val>> {
    let (x, seed) = (node.input(0)?, node.optional_int("seed")?.map(|seed| seed as f64));
    node.ignore(&["ratio"]);
    let Some(training) = node.optional(2).filter(|training| training.known_ints().is_none_or(|known| known != [0]))
    else {
        let mask_type = if node.opset < 10 { x.dtype() } else { DType::Bool };
        return Ok(vec![x, node.graph.scalar(mask_type, 1.0)?.broadcast(&x.dims())?]);
    };
    let ratio = node
        .optional(1)
        .map_or_else(|| node.graph.scalar(DType::F32, 0.5), |ratio| ratio.to_scalar()?.cast(DType::F32))?;
    let ratio = ratio.where_else(training.to_scalar()?, 0.0)?;
    let kept = uniform(node, seed, &x.dims())?[0].greater_equal(ratio)?;
    Ok(vec![(x / (1.0 - ratio)?.cast(x.dtype()))?.where_else(kept, 0.0)?, kept])
}
