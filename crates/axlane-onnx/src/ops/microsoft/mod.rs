//! The operators that onnxruntime's optimiser and quantiser write into models.

mod attention;
mod blocks;
mod integer;

pub(super) use attention::{
    grouped_query_attention, multi_head_attention, projected_attention, quantized_attention, rotary_embedding,
};
use axlane_ir::{DType, NormKind, Op, Reduction, UnaryFn};
pub(crate) use blocks::BYTE_ACCURACY;
pub(super) use blocks::{gather_blocks, matmul_bnb4, matmul_n_bits};
pub(super) use integer::{
    dynamic_quantize_matmul, linear_activation, linear_binary, linear_concat, linear_pool, linear_softmax,
    linear_where, matmul_integer_to_float, quantized_gemm,
};

use super::{
    activations, conv,
    norms::{moments, normalize},
    products::{gemm, matmul_labels, scaled, transpose_labels},
};
use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

fn plus<'a>(x: Val<'a>, bias: Option<Val<'a>>) -> Result<Val<'a>> {
    bias.map_or(Ok(x), |bias| x + bias)
}

pub(super) fn biased(node: Node, function: UnaryFn) -> Result<Val> {
    plus(node.input(0)?, node.optional(1))?.unary(function)
}

pub(super) fn quick_gelu(node: Node) -> Result<Val> {
    activations::swish_with(node, node.float("alpha", 1.702)?)
}

/// The norm of the last axis, and its epsilon.
fn normalize_rows<'a>(node: Node<'a>, kind: NormKind, x: Val<'a>, terms: &[Val<'a>]) -> Result<(Val<'a>, f64)> {
    let (last, epsilon) = (crate::import::axis(-1, x.rank())?, node.float("epsilon", 1e-12)?);
    Ok((normalize(kind, x, last, epsilon, terms)?, epsilon))
}

pub(super) fn skip_norm(node: Node, kind: NormKind) -> Result<Vec<Val>> {
    let (shift, bias) =
        if kind == NormKind::Layer { (node.optional(3), node.optional(4)) } else { (None, node.optional(3)) };
    let sum = (plus(node.input(0)?, bias)? + node.input(1)?)?;
    let terms: Vec<_> = [node.input(2)?].into_iter().chain(shift).collect();
    let (normal, epsilon) = normalize_rows(node, kind, sum, &terms)?;
    ensure!(
        kind == NormKind::Layer || !(node.wants(1) || node.wants(2)),
        "its statistics are not supported as outputs"
    );
    let (mean, variance) = moments(sum.cast(DType::F32)?, &[sum.rank() - 1])?;
    Ok(vec![normal, mean, (variance + epsilon)?.unary(UnaryFn::Rsqrt)?, sum])
}

pub(super) fn embed_norm(node: Node) -> Result<Vec<Val>> {
    // Either value gives the number of tokens that the mask keeps.
    node.flag("mask_index_type", true)?;
    embedded(node, node.optional(8), &|_, stored| Ok(stored))
}

pub(super) fn quantized_embed_norm(node: Node) -> Result<Vec<Val>> {
    embedded(node, None, &|input, codes| integer::dequantized(node, codes, [input + 6, input + 11]))
}

/// `real` gives the floats that some elements of an input stand for.
fn embedded<'a>(
    node: Node<'a>,
    places: Option<Val<'a>>,
    real: &dyn Fn(usize, Val<'a>) -> Result<Val<'a>>,
) -> Result<Vec<Val<'a>>> {
    let tokens = node.input(0)?;
    let [batch, _] = tokens.shape()?;
    let rows = |table: usize, indices: Val<'a>| real(table, node.input(table)?.gather(0, &[indices])?);
    let words = (rows(2, tokens) + rows(3, places.map_or_else(|| tokens.positions(1), Ok)?)?)?;
    let sum = plus(words, node.optional(1).map(|segments| rows(4, segments)).transpose()?)?;
    let lengths = match node.optional(7) {
        Some(mask) => mask.equal(1.0)?.cast(DType::I32)?.reduce(Reduction::Sum, &[1], false)?,
        None => node.graph.scalar(DType::I32, 0.0)?.broadcast(&[batch])?,
    };
    let terms = [real(5, node.input(5)?)?, real(6, node.input(6)?)?];
    Ok(vec![normalize_rows(node, NormKind::Layer, sum, &terms)?.0, lengths, sum])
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

pub(super) fn fused_gemm(node: Node) -> Result<Val> {
    let setting = |name: &str, default| node.float(&format!("activation_{name}"), default);
    activations::named(&required("activation", node.text("activation")?)?, gemm(node)?, &setting)
}

pub(super) fn fused_conv(node: Node) -> Result<Val> {
    let sums = conv::with_bias(conv::convolve(node, node.input(0)?, node.input(1)?)?, node.optional(2))?;
    let sums = plus(sums, node.optional(3))?;
    let Some(activation) = node.text("activation")? else { return Ok(sums) };
    let parameters = node.floats("activation_params")?.unwrap_or_default();
    let setting = |name: &str, _| {
        let given = parameters.get(usize::from(matches!(name, "beta" | "gamma" | "max")));
        given.map(|&value| value.into()).ok_or_else(|| failure!("activation_params lacks the {name} of {activation}"))
    };
    activations::named(&activation, sums, &setting)
}
