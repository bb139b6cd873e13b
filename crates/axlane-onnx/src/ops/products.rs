//! Matrix products.

use axlane_ir::{Contraction, Op};

use crate::{error::Result, graph::Val, import::Node};

/// The labels of NumPy's `matmul` for operands of these ranks.
pub(super) fn matmul_labels(lhs_rank: usize, rhs_rank: usize) -> Result<Contraction> {
    ensure!(lhs_rank > 0 && rhs_rank > 0, "the operands must not be scalars");
    let (row, inner, column) = (b'm', b'k', b'n');
    let batch = |rank: usize| (0..rank.saturating_sub(2) as u8).rev();
    let (rows, columns) = ((lhs_rank > 1).then_some(row), (rhs_rank > 1).then_some(column));
    Ok(Contraction {
        lhs: batch(lhs_rank).chain(rows).chain([inner]).collect(),
        rhs: batch(rhs_rank).chain([inner]).chain(columns).collect(),
        out: batch(lhs_rank.max(rhs_rank)).chain(rows).chain(columns).collect(),
    })
}

pub(super) fn matmul(node: Node) -> Result<Val> {
    let [lhs, rhs] = node.inputs()?;
    node.graph.apply(Op::Contract(matmul_labels(lhs.rank(), rhs.rank())?), &[lhs, rhs])
}

pub(super) fn scaled(x: Val, factor: f64) -> Result<Val> {
    ensure!(x.dtype().is_float() || factor.fract() == 0.0, "integers cannot be scaled by {factor}");
    if factor == 1.0 { Ok(x) } else { x * factor }
}

pub(super) fn gemm(node: Node) -> Result<Val> {
    let [lhs, rhs] = node.inputs()?;
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    let lhs_labels = if node.int("transA", 0)? == 0 { "mk" } else { "km" };
    let rhs_labels = if node.int("transB", 0)? == 0 { "kn" } else { "nk" };
    let product = scaled(lhs.contract(rhs, [lhs_labels, rhs_labels, "mn"])?, alpha)?;
    match node.optional(2).filter(|_| beta != 0.0) {
        Some(bias) => {
            ensure!(bias.rank() <= 2, "the bias {} has more than two axes", bias.ty());
            product + scaled(bias, beta)
        }
        None => Ok(product),
    }
}
