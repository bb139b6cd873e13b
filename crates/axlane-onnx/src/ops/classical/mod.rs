//! The operators of `ai.onnx.ml`. Trees become a [forest](axlane_ir::Op::Forest), and the others formulas.

pub(super) mod features;
pub(super) mod linear;
mod splits;
pub(super) mod trees;

use axlane_ir::{DType, EmptyRows, Op, Reduction, UnaryFn};
use axlane_tensor::Tensor;

use crate::{
    error::Result,
    graph::{Graph, Val},
    import::{Node, required},
};

/// The first is the usual one. TreeEnsemble numbers them in this order.
const TRANSFORMS: [&str; 5] = ["NONE", "SOFTMAX", "LOGISTIC", "SOFTMAX_ZERO", "PROBIT"];

/// The input as a matrix, of which a vector is one row.
fn rows(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    ensure!(matches!(x.rank(), 1 | 2), "expected one row of features or a matrix of them, found {}", x.ty());
    x.along(2 - x.rank(), 2)
}

/// `values` as a matrix of this many rows.
fn matrix<'a>(graph: &'a Graph, values: &[f32], rows: usize) -> Result<Val<'a>> {
    ensure!(rows > 0 && values.len().is_multiple_of(rows), "{} values do not make {rows} rows", values.len());
    graph.literal(Tensor::from_slice(&[rows, values.len() / rows], values)?)
}

/// An attribute's floats as a vector.
fn floats<'a>(node: Node<'a>, name: &str) -> Result<Option<Val<'a>>> {
    let values = node.floats(name)?.filter(|values| !values.is_empty());
    values.map(|values| node.graph.literal(Tensor::from_slice(&[values.len()], values)?)).transpose()
}

/// A vector from the attribute of integers, or from that of strings.
fn labels<'a>(node: Node<'a>, [of_integers, of_strings]: [&str; 2]) -> Result<Val<'a>> {
    let (integers, strings) =
        (node.ints(of_integers)?.filter(|integers| !integers.is_empty()), node.strings(of_strings)?);
    match strings.filter(|strings| strings.element_count() > 0) {
        Some(codes) => node.graph.literal(codes),
        None => {
            required(of_integers, integers).and_then(|all| node.graph.literal(Tensor::from_slice(&[all.len()], all)?))
        }
    }
}

/// Scores `[rows, columns]` after one of the [`TRANSFORMS`].
fn transformed<'a>(scores: Val<'a>, transform: &str) -> Result<Val<'a>> {
    let softmax = |x: Val<'a>| x.apply(Op::Softmax { axis: 1, empty_rows: EmptyRows::Nan });
    match transform {
        "NONE" => Ok(scores),
        "PROBIT" => {
            // Winitzki's inverse of erf, as the standard's reference has it.
            let x = ((scores * 2.0)? - 1.0)?;
            let log = ((1.0 - x)? * (1.0 + x))?.log()?;
            let middle = ((log * 0.5)? + 2.0 / (std::f64::consts::PI * 0.147))?;
            let square = ((middle * middle - (log / 0.147)?)?.sqrt()? - middle)?;
            (square * 2.0)?.sqrt()? * x.unary(UnaryFn::Sign)
        }
        _ if scores.size(1)?.is(1) => bail!("runtimes disagree on {transform} of a single score"),
        "LOGISTIC" => scores.unary(UnaryFn::Sigmoid),
        "SOFTMAX" => softmax(scores),
        _ => softmax(scores.replace(scores.abs()?.less_equal(1e-7)?, f64::NEG_INFINITY)?),
    }
}

/// Both classes' scores, from the second's. Without a transform, the two add up to `total`.
fn both_classes<'a>(second: Val<'a>, transform: &str, total: f64) -> Result<Val<'a>> {
    ensure!(matches!(transform, "NONE" | "LOGISTIC"), "runtimes disagree on {transform} of a single score");
    let both = (second * matrix(second.graph, &[-1.0, 1.0], 1)?)?;
    match transform {
        "NONE" if total != 0.0 => both + matrix(second.graph, &[total as f32, 0.0], 1)?,
        _ => transformed(both, transform),
    }
}

/// The label of each row's largest score, or of the first of several.
fn best<'a>(labels: Val<'a>, scores: Val<'a>) -> Result<Val<'a>> {
    ensure!(labels.count() == scores.size(1)?, "there are {} labels for {} classes", labels.count(), scores.size(1)?);
    labels.gather(0, &[scores.reduce(Reduction::ArgMax, &[1], false)?])
}

/// The second of two labels where a column of scores exceeds `threshold`, and else the first.
fn either<'a>(labels: Val<'a>, scores: Val<'a>, threshold: f64) -> Result<Val<'a>> {
    ensure!(labels.count().is(2), "one score needs two labels, found {}", labels.count());
    labels.gather(0, &[scores.squeeze(1)?.greater(threshold)?.cast(DType::I64)?])
}
