//! The operators that onnxruntime's optimiser and quantiser write into models.

mod attention;

pub(super) use attention::{grouped_query_attention, multi_head_attention, projected_attention, rotary_embedding};
use axlane_ir::{BinaryFn, DType, Dim, NormKind, Op, Reduction, UnaryFn};

use super::{
    norms::{moments, normalize},
    products::{matmul_labels, scaled, transpose_labels},
    quantized::{integer_product, zero_point},
};
use crate::{error::Result, graph::Val, import::Node};

fn plus<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Result<Val<'a>> {
    bias.map_or(Ok(x), |bias| x + bias)
}

pub(super) fn biased(node: Node, function: UnaryFn) -> Result<Val> {
    plus(node.input(0)?, node.optional(1))?.unary(function)
}

pub(super) fn quick_gelu(node: Node) -> Result<Val> {
    super::activations::swish_with(node, node.float("alpha", 1.702)?)
}

/// The norm of the last axis, and its epsilon. Input `scale` is its scale, and the next is a layer norm's bias.
fn normalize_rows<'a>(node: Node<'a>, kind: NormKind, x: Val<'a>, scale: usize) -> Result<(Val<'a>, f64)> {
    let (last, epsilon) = (crate::import::axis(-1, x.rank())?, node.float("epsilon", 1e-12)?);
    let bias = node.optional(scale + 1).filter(|_| kind == NormKind::Layer);
    let terms: Vec<_> = [node.input(scale)?].into_iter().chain(bias).collect();
    Ok((normalize(kind, x, last, epsilon, &terms)?, epsilon))
}

pub(super) fn skip_norm(node: Node, kind: NormKind) -> Result<Vec<Val>> {
    let bias = node.optional(if kind == NormKind::Layer { 4 } else { 3 });
    let sum = (plus(node.input(0)?, bias)? + node.input(1)?)?;
    let (normal, epsilon) = normalize_rows(node, kind, sum, 2)?;
    ensure!(
        kind == NormKind::Layer || !(node.wants(1) || node.wants(2)),
        "its statistics are not supported as outputs"
    );
    let (mean, variance) = moments(sum.cast(DType::F32)?, &[sum.rank() - 1])?;
    Ok(vec![normal, mean, (variance + epsilon)?.unary(UnaryFn::Rsqrt)?, sum])
}

pub(super) fn embed_norm(node: Node) -> Result<Vec<Val>> {
    let tokens = node.input(0)?;
    let [batch, _] = tokens.shape()?;
    // Either value gives the number of tokens that the mask keeps.
    node.flag("mask_index_type", true)?;
    let places = node.optional(8).map_or_else(|| tokens.positions(1), Ok)?;
    let words = (node.input(2)?.gather(0, &[tokens]) + node.input(3)?.gather(0, &[places])?)?;
    let sum = plus(words, node.optional(1).map(|segments| node.input(4)?.gather(0, &[segments])).transpose()?)?;
    let lengths = match node.optional(7) {
        Some(mask) => mask.equal(1.0)?.cast(DType::I32)?.reduce(Reduction::Sum, &[1], false)?,
        None => node.graph.scalar(DType::I32, 0.0)?.broadcast(&[batch])?,
    };
    Ok(vec![normalize_rows(node, NormKind::Layer, sum, 5)?.0, lengths, sum])
}

pub(super) fn fused_matmul(node: Node) -> Result<Val> {
    let [lhs, rhs] = node.inputs()?;
    let mut labels = matmul_labels(lhs.rank(), rhs.rank())?;
    for (side, labels) in [("A", &mut labels.lhs), ("B", &mut labels.rhs)] {
        if node.int(&format!("trans{side}"), 0)? != 0 {
            transpose_labels(labels);
        }
        // The first axis of each matrix then comes before the batch.
        if node.int(&format!("transBatch{side}"), 0)? != 0 {
            let last = labels.len() - 1;
            labels[..last].rotate_right(last.min(1));
        }
    }
    scaled(node.graph.apply(Op::Contract(labels), &[lhs, rhs])?, node.float("alpha", 1.0)?)
}

pub(super) fn matmul_integer_to_float(node: Node) -> Result<Val> {
    let [lhs, rhs, lhs_scale, rhs_scale] = node.inputs()?;
    let sums = integer_product([lhs, rhs], [zero_point(node, 4, lhs.dtype())?, zero_point(node, 5, rhs.dtype())?])?;
    plus((sums.cast(DType::F32)? * (lhs_scale * rhs_scale)?.widened())?.cast(lhs_scale.dtype())?, node.optional(6))
}

pub(super) fn dynamic_quantize_matmul(node: Node) -> Result<Val> {
    let [x, weights, weight_scale] = node.inputs()?;
    let quantized = node.graph.push(Op::DynamicQuantize, &[x])?;
    let sums = integer_product([quantized[0], weights], [quantized[2], zero_point(node, 3, weights.dtype())?])?;
    plus((sums.cast(DType::F32)? * (quantized[1] * weight_scale))?, node.optional(4))
}

pub(super) fn matmul_n_bits<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [x, packed, scales] = node.inputs()?;
    // It only permits a less accurate product.
    node.ignore(&["accuracy_level"]);
    ensure!(node.optional(4).is_none(), "the input g_idx is not supported");
    let (depth, width) = (node.positive("K", None)?, node.positive("N", None)?);
    let (bits, block) = (node.positive("bits", Some(4))?, node.positive("block_size", None)?);
    ensure!(matches!(bits, 2 | 4 | 8), "bits is {bits}, expected 2, 4 or 8");
    let blocks = depth.div_ceil(block);
    let shifts = (node.graph.iota(8 / bits)? * bits as f64)?.cast(DType::U8)?;
    let codes = |bytes: Val<'a>| {
        let bytes = bytes.reshape([Dim::from(width), bytes.count().floor_div(width), 1.into()])?;
        bytes.binary(BinaryFn::ShiftRight, shifts)?.and(f64::from((1 << bits) - 1))?.merge(1..3)
    };
    let zero = match node.optional(3) {
        Some(zero) if zero.dtype() == DType::U8 => codes(zero)?.slice(1, 0, blocks)?.unsqueeze(2)?,
        Some(zero) => bail!("expected packed zero points of u8, found {}", zero.ty()),
        None => node.graph.scalar(DType::U8, f64::from(1 << (bits - 1)))?,
    };
    let operands = [codes(packed)?.reshape([width, blocks, block])?, scales.reshape([width, blocks, 1])?, zero];
    let weights = node.graph.apply(Op::Dequantize, &operands)?.merge(1..3)?.slice(1, 0, depth)?;
    let mut labels = matmul_labels(x.rank(), 2)?;
    transpose_labels(&mut labels.rhs);
    plus(node.graph.apply(Op::Contract(labels), &[x, weights])?, node.optional(5))
}
