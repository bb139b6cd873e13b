//! Normalisation.

use axlane_ir::{DType, NormKind, Op, PoolKind, Real, Reduction, UnaryFn, Window};

use super::conv::per_channel;
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

fn epsilon(node: Node) -> Result<f64> {
    node.float("epsilon", 1e-5)
}

/// The type of the statistics. A norm computes them in at least `f32` whatever this says.
fn stash_type(node: Node) -> Result<DType> {
    Ok(node.dtype("stash_type")?.unwrap_or(DType::F32))
}

/// A norm followed by a scale and a bias, which are part of it if they have exactly its axes.
pub(super) fn normalize<'a>(
    kind: NormKind,
    x: Val<'a>,
    axis: usize,
    epsilon: f64,
    terms: &[Val<'a>],
) -> Result<Val<'a>> {
    let row = x.dims().split_off(axis);
    let fits = |term: &&Val| term.dims() == row && term.dtype() == x.dtype();
    let fused = terms.iter().take_while(fits).count();
    let mut y = x.graph.apply(Op::Norm { kind, axis, epsilon: Real(epsilon) }, &[&[x], &terms[..fused]].concat())?;
    for (position, &term) in terms.iter().enumerate().skip(fused) {
        y = if position == 0 { y.cast(term.dtype()) * term } else { y + term }?;
    }
    Ok(y)
}

/// The mean and the variance along `axes`, which stay with size 1.
pub(super) fn moments<'a>(x: Val<'a>, axes: &[usize]) -> Result<(Val<'a>, Val<'a>)> {
    let mean = x.reduce(Reduction::Mean, axes, true)?;
    let centred = (x - mean)?;
    Ok((mean, (centred * centred)?.reduce(Reduction::Mean, axes, true)?))
}

pub(super) fn layer_norm(node: Node) -> Result<Vec<Val>> {
    let [x, scale] = node.inputs()?;
    let (axis, epsilon, stash) = (node.axis(x, -1)?, epsilon(node)?, stash_type(node)?);
    let terms: Vec<_> = [scale].into_iter().chain(node.optional(2)).collect();
    let mut results = vec![normalize(NormKind::Layer, x, axis, epsilon, &terms)?];
    if node.wants(1) || node.wants(2) {
        let (mean, variance) = moments(x.widened()?, &(axis..x.rank()).collect::<Vec<_>>())?;
        results.extend([mean.cast(stash)?, (variance + epsilon)?.unary(UnaryFn::Rsqrt)?.cast(stash)?]);
    }
    Ok(results)
}

pub(super) fn rms_norm(node: Node) -> Result<Val> {
    let [x, scale] = node.inputs()?;
    stash_type(node)?;
    normalize(NormKind::Rms, x, node.axis(x, -1)?, epsilon(node)?, &[scale])
}

pub(super) fn batch_norm(node: Node) -> Result<Vec<Val>> {
    let [input, scale, bias, mean, variance] = node.inputs()?;
    let x = if input.rank() == 1 { input.unsqueeze(1)? } else { input };
    let wide = if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 };
    let per_position = node.opset < 9 && !node.flag("spatial", true)?;
    let [scale, bias, mut centre, mut spread] = {
        let shaped = |term: Val<'_>| {
            let term = node.graph.val(term.value).cast(wide)?;
            if per_position { term.along(1, x.rank()) } else { per_channel(term, x) }
        };
        [shaped(scale)?, shaped(bias)?, shaped(mean)?, shaped(variance)?]
    };
    let (momentum, mut updated) = (node.float("momentum", 0.9)?, Vec::new());
    if node.flag("training_mode", false)? {
        let stored = [(centre, mean), (spread, variance)];
        (centre, spread) = moments(x.cast(wide)?, &(0..x.rank()).filter(|&axis| axis != 1).collect::<Vec<_>>())?;
        for ((old, given), new) in stored.into_iter().zip([centre, spread]) {
            updated.push(((old * momentum)? + new * (1.0 - momentum))?.flattened()?.cast(given.dtype())?);
        }
    }
    let factor = (scale / (spread + epsilon(node)?)?.sqrt())?;
    let y = (x.cast(wide) * factor + (bias - centre * factor)?)?.cast(x.dtype())?.reshape(input.dims())?;
    Ok([vec![y], updated].concat())
}

pub(super) fn instance_norm(node: Node) -> Result<Val> {
    let [x, scale, bias] = node.inputs()?;
    x.size(2)?;
    normalize(NormKind::Layer, x, 2, epsilon(node)?, &[]) * per_channel(scale, x)? + per_channel(bias, x)?
}

pub(super) fn group_norm(node: Node) -> Result<Val> {
    let [x, scale, bias] = node.inputs()?;
    let groups = node.positive("num_groups", None)?;
    stash_type(node)?;
    let grouped = x.regroup(1..2, &[groups.into(), x.size(1)?.floor_div(groups)])?;
    let normal = normalize(NormKind::Layer, grouped, 2, epsilon(node)?, &[])?;
    // Opset 18 has one scale for each group.
    let normal = if node.opset < 21 && scale.count() != x.size(1)? { normal } else { normal.reshape(x.dims())? };
    (normal * per_channel(scale, normal) + per_channel(bias, normal)?)?.reshape(x.dims())
}

pub(super) fn lp_normalization(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let axis = node.axis(x, -1)?;
    let norm = super::pool::lp_norm(node, &|powers| powers.reduce(Reduction::Sum, &[axis], true))?;
    (x.widened()? / norm.replace(norm.equal(0.0)?, 1.0))?.cast(x.dtype())
}

pub(super) fn mean_variance_normalization(node: Node) -> Result<Val> {
    let input = node.input(0)?;
    let (x, mut axes) = (input.widened()?, import::axes(node.ints("axes")?.unwrap_or(&[0, 2, 3]), input.rank())?);
    axes.sort_unstable();
    let (mean, variance) = moments(x, &if axes.is_empty() { (0..x.rank()).collect() } else { axes })?;
    let spread = super::pool::length(variance, variance.sqrt())?;
    ((x - mean) / (spread + node.float("epsilon", 1e-9)?)?)?.cast(input.dtype())
}

pub(super) fn local_response(node: Node) -> Result<Val> {
    let (input, size) = (node.input(0)?, node.positive("size", None)?);
    let x = input.widened()?;
    let across_channels = Window { padding: [((size - 1) / 2).into(), (size / 2).into()], ..Window::new(size) };
    let pool = Op::Pool { kind: PoolKind::AverageWithPadding, windows: vec![across_channels, Window::new(1)] };
    let mean_square = (x * x)?.merge(2..x.rank().max(2))?.unsqueeze(1)?.apply(pool)?.reshape(x.dims())?;
    let energy = ((mean_square * node.float("alpha", 1e-4)?)? + node.float("bias", 1.0)?)?;
    (x / energy.pow(node.float("beta", 0.75)?))?.cast(input.dtype())
}
