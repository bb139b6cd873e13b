//! Weights that are quantised in blocks, several codes to a byte.

use axlane_ir::{BinaryFn, DType, Dim, Op};

use super::plus;
use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
    ops::products::{matmul_labels, transpose_labels},
};

fn bits(node: Node) -> Result<usize> {
    let bits = node.positive("bits", Some(4))?;
    ensure!(matches!(bits, 2 | 4 | 8), "bits is {bits}, expected 2, 4 or 8");
    Ok(bits)
}

/// The codes along the last axis of `bytes`, low bits first.
fn unpacked(bytes: Val, bits: usize) -> Result<Val> {
    ensure!(bytes.dtype() == DType::U8, "expected codes packed in u8, found {}", bytes.ty());
    let (last, shifts) =
        (import::axis(-1, bytes.rank())?, (bytes.graph.iota(8 / bits)? * bits as f64)?.cast(DType::U8)?);
    let shifted = bytes.unsqueeze(last + 1)?.binary(BinaryFn::ShiftRight, shifts)?;
    shifted.and(f64::from((1 << bits) - 1))?.merge(last..last + 2)
}

/// The floats that `codes` stand for. Along the last axis, each `block` of them has a scale and a zero point.
fn expanded<'a>(codes: Val<'a>, scales: Val<'a>, zero: Val<'a>, block: usize) -> Result<Val<'a>> {
    let last = import::axis(-1, codes.rank())?;
    let (length, blocks) = (codes.size(last)?, scales.size(last)?);
    let whole = codes.pad_axis(last, [0.into(), &blocks * block - &length], 0.0)?;
    let whole = whole.regroup(last..last + 1, &[blocks.clone(), block.into()])?;
    // Packed zero points fill their last byte.
    let zero = if zero.rank() == 0 { zero } else { zero.slice(last, 0, blocks)?.unsqueeze(last + 1)? };
    let scales = scales.unsqueeze(last + 1)?;
    let floats = match zero.dtype().is_float() {
        true => ((whole.cast(DType::F32) - zero.widened()?) * scales.widened()?)?.cast(scales.dtype())?,
        false => codes.graph.apply(Op::Dequantize, &[whole, scales, zero])?,
    };
    floats.merge(last..last + 2)?.slice(last, 0, length)
}

fn midpoint(node: Node, bits: usize) -> Result<Val> {
    node.graph.scalar(DType::U8, f64::from(1 << (bits - 1)))
}

pub(in crate::ops) fn matmul_n_bits<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [x, packed, scales] = node.inputs()?;
    // It only permits a less accurate product.
    node.ignore(&["accuracy_level"]);
    ensure!(node.optional(4).is_none(), "the input g_idx is not supported");
    ensure!(node.int("weight_prepacked", 0)? == 0, "weights that are packed for a GPU are not supported");
    let (depth, width) = (node.positive("K", None)?, node.positive("N", None)?);
    let (bits, block) = (bits(node)?, node.positive("block_size", None)?);
    let rows = |all: Val<'a>| all.reshape([Dim::from(width), all.count().floor_div(width)]);
    let zero = match node.optional(3) {
        Some(zero) if zero.dtype().is_float() => rows(zero)?,
        Some(zero) => unpacked(rows(zero)?, bits)?,
        None => midpoint(node, bits)?,
    };
    let scales = scales.reshape([width, depth.div_ceil(block)])?;
    let weights = expanded(unpacked(rows(packed)?, bits)?, scales, zero, block)?.slice(1, 0, depth)?;
    let mut labels = matmul_labels(x.rank(), 2)?;
    transpose_labels(&mut labels.rhs);
    plus(node.graph.apply(Op::Contract(labels), &[x, weights])?, node.optional(5))
}

/// Only the rows that are picked become floats.
pub(in crate::ops) fn gather_blocks<'a>(node: Node<'a>) -> Result<Val<'a>> {
    let [table, indices, scales] = node.inputs()?;
    let axis = |name, default| import::axis(node.int(name, default)?, table.rank());
    let (along, across) = (axis("gather_axis", 0)?, axis("quantize_axis", 1)?);
    ensure!(along < across && across + 1 == table.rank(), "quantize_axis must be the last, and gather_axis another");
    ensure!(table.dtype().is_integer(), "expected integers, found {}", table.ty());
    let (bits, is_packed) = (bits(node)?, table.dtype() == DType::U8);
    let codes = |all: Val<'a>| {
        let picked = all.gather(along, &[indices])?;
        if is_packed { unpacked(picked, bits) } else { picked.cast(DType::I8) }
    };
    let zero = match node.optional(3) {
        Some(zero) => codes(zero)?,
        None if is_packed => midpoint(node, bits)?,
        None => node.graph.scalar(DType::I8, 0.0)?,
    };
    expanded(codes(table)?, scales.gather(along, &[indices])?, zero, node.positive("block_size", Some(128))?)
}
