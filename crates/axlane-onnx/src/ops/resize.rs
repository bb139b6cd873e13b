//! Resize, one axis at a time: a gather of each position's neighbours, and their weighted sum.

use axlane_ir::{DType, Dim, Reduction};
use axlane_tensor::Tensor;

use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

struct Method {
    mode: &'static str,
    transform: &'static str,
    rounding: &'static str,
    cubic_a: f64,
    exclude_outside: bool,
    antialias: bool,
    outside_value: f64,
}

/// What happens to one axis. The tensors are `f64` scalars.
struct Change<'a> {
    axis: usize,
    size: Dim,
    /// The scale as a numerator and a denominator, which keeps whole coordinates whole.
    scale: [Val<'a>; 2],
    /// The part of the axis that is read, as fractions of it.
    region: Option<[Val<'a>; 2]>,
}

const TRANSFORMS: &[&str] = &[
    "half_pixel",
    "half_pixel_symmetric",
    "pytorch_half_pixel",
    "align_corners",
    "asymmetric",
    "tf_half_pixel_for_nn",
    "tf_crop_and_resize",
];

fn method(node: Node) -> Result<Method> {
    let old = node.opset < 11;
    let roundings = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"];
    Ok(Method {
        mode: node
            .choice("mode", if old { &["nearest", "linear", "bilinear"] } else { &["nearest", "linear", "cubic"] })?,
        transform: if old { "asymmetric" } else { node.choice("coordinate_transformation_mode", TRANSFORMS)? },
        rounding: if old { "by_scale" } else { node.choice("nearest_mode", &roundings)? },
        cubic_a: node.float("cubic_coeff_a", -0.75)?,
        exclude_outside: node.flag("exclude_outside", false)?,
        antialias: node.flag("antialias", false)?,
        outside_value: node.float("extrapolation_value", 0.0)?,
    })
}

/// `Resize`, and `Upsample` before it.
pub(super) fn resize(node: Node) -> Result<Val> {
    let (input, method) = (node.input(0)?, method(node)?);
    let mut x = if method.mode == "nearest" { input } else { input.to_float()? };
    // The innermost axis is the slowest to gather along, so it goes while there are few rows.
    let shrinks = |change: &Change| match change.size.as_size().zip(input.dims()[change.axis].as_size()) {
        Some((size, length)) => size < length,
        None => method.antialias,
    };
    let (shrinking, growing): (Vec<_>, Vec<_>) = changes(node, input, &method)?.into_iter().partition(shrinks);
    for change in shrinking.iter().chain(growing.iter().rev()) {
        x = resize_axis(x, change, &method)?;
    }
    if x.dtype() != input.dtype() && !input.dtype().is_float() { x.round()? } else { x }.cast(input.dtype())
}

fn changes<'a>(node: Node<'a>, x: Val<'a>, method: &Method) -> Result<Vec<Change<'a>>> {
    let graph = node.graph;
    let axes = node.ints("axes")?.map_or_else(|| Ok((0..x.rank()).collect()), |axes| import::axes(axes, x.rank()))?;
    let given = |index| node.optional(index).filter(|list| !list.count().is(0));
    let scales = match node.floats("scales")? {
        Some(scales) => Some(graph.literal(Tensor::from_slice(&[scales.len()], scales)?)?),
        None => given(if node.opset < 11 { 1 } else { 2 }),
    };
    let policy = node.choice("keep_aspect_ratio_policy", &["stretch", "not_larger", "not_smaller"])?;
    let own = axes.iter().map(|&axis| x.size(axis)).collect::<Result<Vec<_>>>()?;
    let (float, one) = (|size: &Dim| graph.size(DType::F64, size), graph.scalar(DType::F64, 1.0)?);
    let mut targets = Vec::new();
    match (scales, given(3)) {
        (Some(scales), None) => {
            let scales = scales.reshape([axes.len()])?;
            for (i, own) in own.iter().enumerate() {
                // The product rounds to `f32` as in onnxruntime, so that 10 * 0.7 is 7.
                let scale = scales.at(0, i)?;
                targets.push(((scale * own)?.floor()?.cast(DType::I64)?.to_dim()?, [scale.cast(DType::F64)?, one]));
            }
        }
        (None, Some(sizes)) if policy == "stretch" => {
            for (size, own) in sizes.reshape([axes.len()])?.to_dims()?.into_iter().zip(&own) {
                targets.push((size.clone(), [float(&size)?, float(own)?]));
            }
        }
        (None, Some(sizes)) => {
            let ratios = (sizes.reshape([axes.len()])?.cast(DType::F64) / graph.sizes(&own)?.cast(DType::F64)?)?;
            let scale =
                ratios.reduce(if policy == "not_larger" { Reduction::Min } else { Reduction::Max }, &[0], false)?;
            for own in &own {
                targets.push((((scale * own)? + 0.5)?.cast(DType::I64)?.to_dim()?, [scale, one]));
            }
        }
        _ => bail!("expected either scales or sizes"),
    }
    let regions = given(1).filter(|_| method.transform == "tf_crop_and_resize");
    let regions = regions.map(|regions| regions.cast(DType::F64)?.reshape([2, axes.len()])).transpose()?;
    let mut changes = Vec::new();
    for (i, (size, scale)) in targets.into_iter().enumerate() {
        let region = regions.map(|all| Result::Ok([all.at(1, i)?.at(0, 0)?, all.at(1, i)?.at(0, 1)?])).transpose()?;
        let is = |x: Val, value: f64| x.known_floats().is_some_and(|known| known == [value]);
        let same_scale = (scales.is_none() && policy == "stretch") || is(scale[0], 1.0);
        if !(size == own[i] && same_scale && region.is_none_or(|[start, end]| is(start, 0.0) && is(end, 1.0))) {
            changes.push(Change { axis: axes[i], size, scale, region });
        }
    }
    Ok(changes)
}

/// Where each position of the result lies along the input's axis of `length`.
fn coordinates<'a>(change: &Change<'a>, length: &Dim, transform: &str) -> Result<Val<'a>> {
    let Change { size, scale: [numerator, denominator], .. } = change;
    let graph = numerator.graph;
    let unscaled = |position: Val<'a>| position * *denominator / *numerator;
    let positions = graph.iota(size)?.cast(DType::F64)?;
    let half_pixel = || unscaled((positions + 0.5)?)? - 0.5;
    let is_single = || graph.size(DType::I64, size)?.equal(1.0);
    let (last, intervals) = (length - 1, (size - 1).at_least(1));
    match transform {
        "asymmetric" => unscaled(positions),
        "tf_half_pixel_for_nn" => unscaled((positions + 0.5)?),
        "half_pixel" => half_pixel(),
        "pytorch_half_pixel" => half_pixel()?.replace(is_single()?, 0.0),
        "half_pixel_symmetric" => {
            half_pixel()? + (graph.size(DType::F64, length) - unscaled(graph.size(DType::F64, size)?)?)? / 2.0
        }
        "align_corners" => (positions * &last)? / &intervals,
        _ => {
            let [start, end] = change.region.ok_or_else(|| failure!("tf_crop_and_resize needs a region"))?;
            let span = ((end - start)? * &last)?;
            ((positions * span)? / &intervals)?.replace(is_single()?, span / 2.0)? + start * &last
        }
    }
}

/// The factor, if the axis is enlarged by plain repetition.
fn repetition(change: &Change, length: &Dim, method: &Method) -> Option<Dim> {
    let repeats = matches!(
        (method.transform, method.rounding),
        ("asymmetric" | "tf_half_pixel_for_nn", "floor" | "by_scale")
            | ("half_pixel", "round_prefer_floor" | "round_prefer_ceil")
    );
    let factor = change.size.exact_div(length).filter(|factor| factor.as_size() > Some(0))?;
    let [numerator, denominator] = change.scale.map(|part| part.known_floats());
    let is_fractional = numerator.zip(denominator).is_some_and(|(a, b)| (a[0] / b[0]).fract() != 0.0);
    (repeats && method.mode == "nearest" && !is_fractional).then_some(factor)
}

fn resize_axis<'a>(x: Val<'a>, change: &Change<'a>, method: &Method) -> Result<Val<'a>> {
    let (axis, length) = (change.axis, x.size(change.axis)?);
    if let Some(factor) = repetition(change, &length, method) {
        return super::arrange::repeat_each(x, axis, factor);
    }
    let (centres, last) = (coordinates(change, &length, method.transform)?, &length - 1);
    let pick = |positions: Val<'a>| x.gather(axis, &[positions.clamp(0.0, &last)?.cast(DType::I64)?]);
    let result = if method.mode == "nearest" {
        // In `f32`, as the scale is, so that 3 / 0.6 is 5.
        let centres = centres.replace(centres.less(1e6)?, centres.cast(DType::F32)?.cast(DType::F64))?;
        pick(match method.rounding {
            // Opset 10 leaves it open; onnxruntime rounds up where the axis shrinks.
            "by_scale" => centres.ceil()?.where_else(change.scale[0].less(1.0)?, centres.floor())?,
            "floor" => centres.floor()?,
            "ceil" => centres.ceil()?,
            "round_prefer_ceil" => (centres + 0.5)?.floor()?,
            _ => (centres - 0.5)?.ceil()?,
        })?
    } else {
        let (taps, weights) = taps_and_weights(centres, change, &last, method)?;
        let weights = weights.cast(x.dtype())?;
        match taps.size(0)?.as_size().filter(|&count| count <= 4) {
            Some(count) => {
                let term = |tap: usize| pick(taps.at(0, tap)?) * weights.at(0, tap)?.along(axis, x.rank())?;
                (1..count).try_fold(term(0)?, |sum, tap| sum + term(tap))?
            }
            None => (pick(taps) * weights.along(axis, x.rank() + 1)?)?.reduce(Reduction::Sum, &[axis], false)?,
        }
    };
    match change.region {
        Some(_) => {
            result.replace(centres.less(0.0)?.or(centres.greater(&last))?.along(axis, x.rank())?, method.outside_value)
        }
        None => Ok(result),
    }
}

/// The positions `[taps, size]` that each result reads, which may lie outside the axis, and their weights.
fn taps_and_weights<'a>(
    centres: Val<'a>,
    change: &Change<'a>,
    last: &Dim,
    method: &Method,
) -> Result<(Val<'a>, Val<'a>)> {
    let graph = centres.graph;
    let radius = if method.mode == "cubic" { 2.0 } else { 1.0 };
    let widening = if method.antialias {
        (change.scale[1] / change.scale[0])?.max(1.0)?
    } else {
        graph.scalar(DType::F64, 1.0)?
    };
    let reach = (widening * radius)?.ceil()?.cast(DType::I64)?.to_dim()?;
    let offsets = (graph.iota(&reach * 2)? - &(&reach - 1))?.cast(DType::F64)?.unsqueeze(1)?;
    let taps = (centres.floor() + offsets)?;
    let distance = ((taps - centres)?.abs() / widening)?;
    let mut weights =
        if method.mode == "cubic" { cubic(distance, method.cubic_a)? } else { (1.0 - distance)?.max(0.0)? };
    if method.exclude_outside {
        weights = weights.replace(taps.less(0.0)?.or(taps.greater(last))?, 0.0)?;
    }
    if method.exclude_outside || method.antialias {
        let total = weights.reduce(Reduction::Sum, &[0], true)?;
        weights = (weights / total.replace(total.equal(0.0)?, 1.0))?;
    }
    Ok((taps, weights))
}

/// Keys' cubic kernel at a distance that is not negative.
pub(super) fn cubic(distance: Val, a: f64) -> Result<Val> {
    let near = ((((distance * (a + 2.0))? - (a + 3.0)) * distance * distance)? + 1.0)?;
    let far = (((((distance - 5.0) * distance)? + 8.0) * distance)? - 4.0)? * a;
    near.where_else(distance.less_equal(1.0)?, far)?.where_else(distance.less(2.0)?, 0.0)
}
