//! Operators on 8-bit integers. Products sum exactly; the rest is computed in `f32` and quantised again.

use axlane_ir::{BinaryFn, DType, EmptyRows, Op};

use super::plus;
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
    ops::{
        activations,
        quantized::{integer_product, zero_point},
    },
};

/// The floats that `codes` stand for, by the inputs that are their scale and their zero point.
pub(super) fn dequantized<'a>(node: Node<'a>, codes: Val<'a>, [scale, zero]: [usize; 2]) -> Result<Val<'a>> {
    let (scale, zero) = (node.input(scale)?.to_scalar()?, zero_point(node, zero, codes.dtype())?.to_scalar()?);
    node.graph.apply(Op::Dequantize, &[codes, scale, zero])
}

/// An input that its scale and its zero point follow.
fn real(node: Node, input: usize) -> Result<Val> {
    dequantized(node, node.input(input)?, [input + 1, input + 2])
}

/// `y` by the input `scale` and the zero point after it. Without one of those, it takes the type of input `like`.
fn quantized<'a>(node: Node<'a>, y: Val<'a>, scale: usize, like: usize) -> Result<Val<'a>> {
    let zero = zero_point(node, scale + 1, node.input(like)?.dtype())?;
    node.graph.apply(Op::Quantize, &[y, node.input(scale)?.to_scalar()?, zero.to_scalar()?])
}

pub(in crate::ops) fn linear_binary(node: Node, function: BinaryFn) -> Result<Val> {
    quantized(node, real(node, 0)?.binary(function, real(node, 3))?, 6, 0)
}

pub(in crate::ops) fn linear_activation<'a>(node: Node<'a>, name: &str) -> Result<Val<'a>> {
    quantized(node, activations::named(name, real(node, 0)?, &|setting, default| node.float(setting, default))?, 3, 0)
}

pub(in crate::ops) fn linear_pool<'a>(
    node: Node<'a>,
    pool: fn(Node<'a>, Val<'a>) -> Result<Val<'a>>,
) -> Result<Val<'a>> {
    let x = real(node, 0)?;
    let channels = if node.flag("channels_last", false)? { import::axis(-1, x.rank())? } else { 1 };
    quantized(node, pool(node, x.move_axis(channels, 1)?)?.move_axis(1, channels)?, 3, 0)
}

pub(in crate::ops) fn linear_softmax(node: Node) -> Result<Val> {
    let x = real(node, 0)?;
    let axis = node.axis(x, -1)?;
    let rows = if node.required_int("opset")? < 13 { x.merge(axis..x.rank())? } else { x };
    quantized(node, rows.apply(Op::Softmax { axis, empty_rows: EmptyRows::Nan })?.reshape(x.dims())?, 3, 0)
}

pub(in crate::ops) fn linear_concat(node: Node) -> Result<Val> {
    let axis = import::axis(node.required_int("axis")?, node.input(2)?.rank())?;
    let part = |input| quantized(node, real(node, input)?, 0, input);
    node.graph.concat(&(2..node.input_count()).step_by(3).map(part).collect::<Result<Vec<_>>>()?, axis)
}

pub(in crate::ops) fn linear_where(node: Node) -> Result<Val> {
    quantized(node, real(node, 1)?.where_else(node.input(0)?, real(node, 4))?, 7, 1)
}

/// The product of two inputs in floats, by the inputs that are their scales and their zero points.
pub(super) fn float_product(node: Node, [lhs_scale, rhs_scale]: [usize; 2], zeros: [usize; 2]) -> Result<Val> {
    let ([lhs, rhs], step) = (node.inputs()?, (node.input(lhs_scale)? * node.input(rhs_scale))?);
    let zeros = [zero_point(node, zeros[0], lhs.dtype())?, zero_point(node, zeros[1], rhs.dtype())?];
    (integer_product([lhs, rhs], zeros)?.cast(DType::F32)? * step.widened())?.cast(step.dtype())
}

pub(in crate::ops) fn matmul_integer_to_float(node: Node) -> Result<Val> {
    plus(float_product(node, [2, 3], [4, 5])?, node.optional(6))
}

pub(in crate::ops) fn dynamic_quantize_matmul(node: Node) -> Result<Val> {
    let [x, weights, weight_scale] = node.inputs()?;
    let quantized = node.graph.push(Op::DynamicQuantize, &[x])?;
    let sums = integer_product([quantized[0], weights], [quantized[2], zero_point(node, 3, weights.dtype())?])?;
    plus((sums.cast(DType::F32)? * (quantized[1] * weight_scale))?, node.optional(4))
}

pub(in crate::ops) fn quantized_gemm(node: Node) -> Result<Val> {
    let matrix = |input: usize, setting: &str| {
        let x = node.input(input)?;
        x.shape::<2>()?;
        if node.int(setting, 0)? == 0 { Ok(x) } else { x.permute(&[1, 0]) }
    };
    let (lhs, rhs) = (matrix(0, "transA")?, matrix(3, "transB")?);
    let sums = integer_product([lhs, rhs], [zero_point(node, 2, lhs.dtype())?, zero_point(node, 5, rhs.dtype())?])?;
    let step = ((node.input(1)?.to_scalar()? * node.input(4))? * node.float("alpha", 1.0)?)?;
    let bias = node.optional(6).map(|steps| steps.cast(DType::F32) * step).transpose()?;
    let y = plus((sums.cast(DType::F32) * step)?, bias)?;
    if node.optional(7).is_some() { quantized(node, y, 7, 0) } else { Ok(y) }
}
