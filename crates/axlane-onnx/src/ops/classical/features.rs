//! Scalers, imputers, encoders and other steps that prepare features.

use axlane_ir::{Constant, DType, Op, Reduction};
use axlane_tensor::Tensor;

use super::{floats, labels};
use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
    ops::UNUSED,
};

fn last_axis(x: Val) -> Result<usize> {
    x.rank().checked_sub(1).ok_or_else(|| failure!("expected features, found {}", x.ty()))
}

pub(crate) fn scaler<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let x = node.input(0)?;
    let x = x.cast(if x.dtype() == DType::F64 { DType::F64 } else { DType::F32 })?;
    let x = floats(node, "offset")?.map_or(Ok(x), |offset| x - offset.cast(x.dtype()))?;
    floats(node, "scale")?.map_or(Ok(x), |scale| x * scale.cast(x.dtype()))?.cast(DType::F32)
}

pub(crate) fn normalizer(node: Node) -> Result<Val> {
    let x = node.input(0)?.cast(DType::F32)?;
    let axes = [last_axis(x)?];
    let norm = match node.choice("norm", &["MAX", "L1", "L2"])? {
        "MAX" => x.reduce(Reduction::Max, &axes, true),
        "L1" => x.abs()?.reduce(Reduction::Sum, &axes, true),
        _ => (x * x)?.reduce(Reduction::Sum, &axes, true)?.sqrt(),
    }?;
    x / norm.replace(norm.equal(0.0)?, 1.0)
}

pub(crate) fn binarizer(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    x.to_float()?.greater(node.float("threshold", 0.0)?)?.cast(x.dtype())
}

pub(crate) fn imputer(node: Node) -> Result<Val> {
    let (x, float, integer) =
        (node.input(0)?, node.float("replaced_value_float", 0.0)?, node.int("replaced_value_int64", 0)?);
    let (is_missing, values) = match floats(node, "imputed_value_floats")? {
        Some(values) if float.is_nan() => (x.equal(x)?.inverted()?, values),
        Some(values) => (x.equal(float)?, values),
        None => (x.equal(&axlane_ir::Dim::fixed(integer))?, labels(node, ["imputed_value_int64s", ""])?),
    };
    x.replace(is_missing, values.cast(x.dtype()))
}

pub(crate) fn array_feature_extractor(node: Node) -> Result<Val> {
    let [x, indices] = node.inputs()?;
    let x = if last_axis(x)? == 0 { x.unsqueeze(0)? } else { x };
    x.gather(x.rank() - 1, &[indices.flattened()?])
}

pub(crate) fn feature_vectorizer<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let part = |(x, width): (Val<'a>, usize)| {
        let x = if last_axis(x)? == 0 { x.unsqueeze(0) } else { x.merge(1..x.rank()) }?.cast(DType::F32)?;
        let kept = x.size(1)?.at_most(width);
        x.slice(1, 0, &kept)?.pad_axis(1, [0.into(), -&kept + width], 0.0)
    };
    let widths = node.steps("inputdimensions", node.input_count())?;
    node.graph.concat(&node.all_inputs()?.into_iter().zip(widths).map(part).collect::<Result<Vec<_>>>()?, 1)
}

pub(crate) fn one_hot_encoder(node: Node) -> Result<Val> {
    let (x, categories) = (node.input(0)?, labels(node, ["cats_int64s", "cats_strings"])?);
    let is_textual = node.strings("cats_strings")?.is_some_and(|strings| strings.element_count() > 0);
    ensure!(is_textual == node.takes_strings, "the input and the categories must both be strings, or both numbers");
    let column = x.unsqueeze(x.rank())?;
    let hits = column.cast(DType::I64)?.equal(categories)?;
    let hits = if x.dtype().is_float() { hits.and(column.equal(column))? } else { hits }.cast(DType::F32)?;
    if node.flag("zeros", true)? {
        return Ok(hits);
    }
    let is_known = hits.reduce(Reduction::Max, &[x.rank()], false)?.greater(0.0)?;
    node.graph.apply(Op::Require("a value is in none of the categories".into()), &[hits, is_known])
}

/// The output's port has the keys.
pub(crate) fn zip_map(node: Node) -> Result<Val> {
    let (x, count) = (super::rows(node)?, labels(node, ["classlabels_int64s", "classlabels_strings"])?.count());
    ensure!(!count.known_to_differ(&x.size(1)?), "there are {count} labels for {}", x.ty());
    x.reshape([x.size(0)?, count])
}

/// From numbers to strings or back, whichever the input calls for.
fn either_way<'a>(node: Node<'a>, strings: Constant, numbers: &[i64]) -> Result<Val<'a>> {
    let numbers = Tensor::from_slice(&[numbers.len()], numbers)?.into();
    let [no_number, no_string] = [default(node, DType::I64, false)?, default(node, DType::I64, true)?];
    if node.takes_strings {
        look_up(node, &strings, numbers, no_number)
    } else {
        look_up(node, &numbers, strings, no_string)
    }
}

pub(crate) fn category_mapper(node: Node) -> Result<Val> {
    either_way(
        node,
        required("cats_strings", node.strings("cats_strings")?)?,
        required("cats_int64s", node.ints("cats_int64s")?)?,
    )
}

pub(crate) fn label_encoder(node: Node) -> Result<Val> {
    if let Some(classes) = node.strings("classes_strings")? {
        return either_way(node, classes.clone(), &Vec::from_iter(0..classes.element_count() as i64));
    }
    let list = |side: &str| -> Result<(Constant, bool)> {
        let [of_strings, of_any, of_floats, of_integers] =
            ["strings", "tensor", "floats", "int64s"].map(|kind| format!("{side}_{kind}"));
        if let Some(codes) = node.strings(&of_strings)?.or(node.strings(&of_any)?) {
            return Ok((codes, true));
        }
        let floats = node.floats(&of_floats)?.map(|all| Tensor::from_slice(&[all.len()], all));
        let plain = floats.or(node.ints(&of_integers)?.map(|all| Tensor::from_slice(&[all.len()], all))).transpose()?;
        Ok((required(&of_integers, node.tensor(&of_any)?.or(plain.map(Constant::from)))?, false))
    };
    let ((keys, has_string_keys), (values, gives_strings)) = (list("keys")?, list("values")?);
    ensure!(has_string_keys == node.takes_strings, "the input and the keys must both be strings, or both numbers");
    let default = default(node, values.dtype(), gives_strings)?;
    node.ignore(&["default_int64", "default_float", "default_string"]);
    look_up(node, &keys, values, default)
}

fn default(node: Node, dtype: DType, is_string: bool) -> Result<Val> {
    if is_string {
        let given = node.strings("default_tensor")?.or(node.strings("default_string")?);
        return given
            .map_or_else(|| node.graph.size(dtype, &node.code(UNUSED).into()), |given| node.graph.literal(given));
    }
    match node.tensor("default_tensor")? {
        Some(given) => node.graph.literal(given),
        None if dtype.is_float() => node.graph.scalar(dtype, node.float("default_float", -0.0)?),
        None => node.graph.size(dtype, &node.int("default_int64", -1)?.into()),
    }
}

/// By a binary search, written out. Of equal keys the first counts, and from version 4 a NaN is found too.
fn look_up<'a>(node: Node<'a>, keys: &Constant, values: Constant, default: Val<'a>) -> Result<Val<'a>> {
    let (graph, x, count) = (node.graph, node.input(0)?, keys.element_count());
    ensure!(count > 0 && values.element_count() == count, "expected a value for each of {count} keys, and some keys");
    let (keys, mut order) = (keys.to_tensor()?, Vec::from_iter(0..count as i64));
    let (floats, mut missed) = (keys.view().to_f64_vec(), default.to_scalar()?);
    let values = graph.literal(values.reshaped(&[count])?)?;
    if keys.dtype().is_float() {
        if let Some(at) = floats.iter().position(|key| key.is_nan()).filter(|_| node.opset >= 4) {
            missed = missed.where_else(x.equal(x)?, values.at(0, at))?;
        }
        order.sort_by(|&a, &b| {
            let [a, b] = [a, b].map(|at| floats[at as usize]);
            a.partial_cmp(&b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
        });
    } else {
        let integers = keys.view().to_i64_vec();
        order.sort_by_key(|&at| integers[at as usize]);
    }
    let order = graph.literal(Tensor::from_slice(&[count], &order)?)?;
    let (keys, values) = (graph.literal(keys)?.flattened()?.gather(0, &[order])?, values.gather(0, &[order])?);
    let (mut first, mut left) = (graph.scalar(DType::I64, 0.0)?.broadcast(&x.dims())?, count);
    while left > 1 {
        let (half, middle) = (left / 2, (first + (left / 2) as f64)?);
        first = middle.where_else(keys.gather(0, &[(middle - 1.0)?])?.less(x)?, first)?;
        left -= half;
    }
    values.gather(0, &[first])?.where_else(keys.gather(0, &[first])?.equal(x)?, missed)
}
