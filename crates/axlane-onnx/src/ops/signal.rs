//! Window functions, and Fourier transforms as products with a table.

use std::f64::consts::TAU;

use axlane_ir::{BinaryFn, DType, Dim, UnaryFn};

use super::arrange::{around_axis, spread};
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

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

/// The transform of `length` along axis 1 of `x[_, _, _, parts]`, whose last axis holds real and imaginary parts.
fn transform<'a>(x: Val<'a>, length: &Dim, inverse: bool, one_sided: bool) -> Result<Val<'a>> {
    let ([_, given, _, parts], graph) = (x.shape()?, x.graph);
    ensure!(parts.is(1) || parts.is(2), "the last axis has size {parts}, expected 1 (real) or 2 (complex)");
    let half = length.floor_div(2) + 1;
    let (read, written) = match (one_sided, inverse) {
        (false, _) => (length, length),
        (true, false) => (length, &half),
        (true, true) => (&half, length),
    };
    // Missing samples are zeros, which add nothing.
    let read = given.at_most(read);
    let from = graph.iota(&read)?.along(0, 4)?;
    let turns = (from * graph.iota(written)?.along(2, 4))?.binary(BinaryFn::Mod, length)?.cast(DType::F64)?;
    let angles = ((turns * if inverse { TAU } else { -TAU })? / length)?;
    let (cos, sin) = (angles.unary(UnaryFn::Cos)?, angles.unary(UnaryFn::Sin)?);
    let rotation = graph.concat(&[graph.concat(&[cos, sin], 3)?, graph.concat(&[sin.negated()?, cos], 3)?], 1)?;
    let mut table = rotation.slice(1, 0, parts)?;
    if inverse {
        table = (table / length)?;
    }
    if inverse && one_sided {
        // Each frequency stands for its mirror image too, unless it is its own.
        let (real, is_alone) = (table.slice(3, 0, 1)?, from.equal(0.0)?.or((from * 2.0)?.equal(length))?);
        table = real.where_else(is_alone, real * 2.0)?;
    }
    let samples = x.slice(1, 0, read)?.widened()?;
    samples.contract(table.cast(samples.dtype())?, ["anbc", "nckd", "akbd"])?.cast(x.dtype())
}

pub(super) fn dft(node: Node) -> Result<Val> {
    let (x, graph) = (node.input(0)?, node.graph);
    let (inverse, one_sided) = (node.flag("inverse", false)?, node.flag("onesided", false)?);
    let axis = match node.optional(2) {
        Some(axis) => axis.to_scalar()?,
        None => graph.size(DType::I64, &if node.opset < 20 { node.int("axis", 1)? } else { -2 }.into())?,
    };
    let (last, mut dims) = (import::axis(-1, x.rank())?, x.dims());
    let [before, given, after] = around_axis(x, axis)?;
    let length = match node.optional(1) {
        Some(length) => length.to_dim()?,
        None if inverse && one_sided => (&given - 1) * 2,
        None => given.clone(),
    };
    let spectrum = transform(
        x.reshape([&before, &given, &after.floor_div(&dims[last]), &dims[last]])?,
        &length,
        inverse,
        one_sided,
    )?;
    dims[last] = spectrum.size(3)?;
    spectrum.reshape(spread(axis.flattened()?, graph.size(DType::I64, &spectrum.size(1)?)?, &dims)?.to_sizes()?)
}

pub(super) fn stft(node: Node) -> Result<Val> {
    let ([signal, step], graph) = (node.inputs()?, node.graph);
    let signal = if signal.rank() == 2 { signal.unsqueeze(2)? } else { signal };
    let ([batch, samples, _], step, window) = (signal.shape()?, step.to_dim()?, node.optional(2));
    let length = match (window, node.optional(3)) {
        (Some(window), _) => window.size(0)?,
        (None, Some(length)) => length.to_dim()?,
        (None, None) => samples.clone(),
    };
    let count = (samples - &length).floor_div(&step) + 1;
    let mut frames = signal.gather(1, &[((graph.iota(&count)? * &step)?.unsqueeze(1) + graph.iota(&length)?)?])?;
    if let Some(window) = window {
        frames = (frames * window.along(2, 4))?;
    }
    let spectra = transform(frames.merge(0..2)?.unsqueeze(2)?, &length, false, node.flag("onesided", true)?)?;
    spectra.squeeze(2)?.regroup(0..1, &[batch, count])
}
