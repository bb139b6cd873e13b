//! Window functions and mel filters.

use std::f64::consts::TAU;

use axlane_ir::{DType, UnaryFn};

use crate::{error::Result, graph::Val, import::Node};

/// The window `c[0] - c[1] cos(t) + c[2] cos(2 t) ...`.
pub(super) fn cosine_window<'a>(node: Node<'a>, coefficients: &[f64]) -> Result<Val<'a>> {
    let size = node.input(0)?.to_dim()?;
    let period = &size - i64::from(!node.flag("periodic", true)?);
    let angles = ((node.graph.iota(size)?.cast(DType::F64)? * TAU)? / &period)?;
    let term = |k: usize| (angles * k as f64)?.unary(UnaryFn::Cos)? * (coefficients[k] * [1.0, -1.0][k % 2]);
    let sum =
        (1..coefficients.len()).try_fold(node.graph.scalar(DType::F64, coefficients[0])?, |sum, k| sum + term(k))?;
    sum.cast(node.dtype("output_datatype")?.unwrap_or(DType::F32))
}

/// Triangles whose corners are evenly spaced in mels, and rounded down to whole bins.
pub(super) fn mel_weights(node: Node) -> Result<Val> {
    let (graph, [bands, length, rate, lowest, highest]) = (node.graph, node.inputs()?);
    let (bands, length) = (bands.to_dim()?, length.to_dim()?);
    // Mels are a multiple of this, and the factor cancels.
    let [low, high] =
        [lowest, highest].map(|hertz| (hertz.to_scalar()?.cast(DType::F64)? / 700.0)?.unary(UnaryFn::Log1p));
    let (low, corners) = (low?, &bands + 2);
    let mels = (graph.iota(&corners)?.cast(DType::F64)? * ((high - low)? / &corners) + low)?;
    let scaled = ((mels.unary(UnaryFn::Expm1)? * 700.0)? * &(&length + 1))?;
    let edges = (scaled / rate.to_scalar()?.cast(DType::F64))?.floor()?;
    let [left, centre, right] = [0, 1, 2].map(|start| edges.slice(0, start, &bands));
    let (left, centre, right) = (left?, centre?, right?);
    let bins = graph.iota(length.floor_div(2) + 1)?.cast(DType::F64)?.unsqueeze(1)?;
    let (rising, falling) = (((bins - left)? / (centre - left))?, ((right - bins)? / (right - centre))?);
    let weights = rising.where_else(bins.less(centre)?, falling)?.replace(bins.equal(centre)?, 1.0)?.max(0.0)?;
    weights.cast(node.dtype("output_datatype")?.unwrap_or(DType::F32))
}

pub(super) fn hamming_window(node: Node) -> Result<Val> {
    match node.opset {
        ..29 => cosine_window(node, &[25.0 / 46.0, 21.0 / 46.0]),
        _ => cosine_window(node, &[node.float("alpha", 0.54)?, node.float("beta", 0.46)?]),
    }
}
