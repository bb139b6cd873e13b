//! Matrix products.

use axlane_ir::{BinaryFn, Contraction, Dim, Op, Reduction};

use crate::{
    error::Result,
    graph::Val,
    import::{self, Node},
};

/// The labels of NumPy's `matmul` for operands of these ranks.
pub(crate) fn matmul_labels(lhs_rank: usize, rhs_rank: usize) -> Result<Contraction> {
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
    if factor == 1.0 { Ok(x) } else { (x.widened()? * factor)?.cast(x.dtype()) }
}

pub(super) fn gemm(node: Node) -> Result<Val> {
    let [lhs, rhs] = node.inputs()?;
    let (alpha, beta) = (node.float("alpha", 1.0)?, node.float("beta", 1.0)?);
    ensure!(
        rhs.rank() == 2 && (lhs.rank() == 2 || node.opset >= 29),
        "expected matrices, found {} and {}",
        lhs.ty(),
        rhs.ty()
    );
    let mut labels = matmul_labels(lhs.rank(), 2)?;
    for (name, labels) in [("transA", &mut labels.lhs), ("transB", &mut labels.rhs)] {
        if node.int(name, 0)? != 0 {
            transpose_labels(labels);
        }
    }
    let product = scaled(node.graph.apply(Op::Contract(labels), &[lhs, rhs])?, alpha)?;
    match node.optional(2).filter(|_| beta != 0.0) {
        Some(bias) => {
            ensure!(bias.rank() <= product.rank(), "the bias {} has more axes than the product", bias.ty());
            product + scaled(bias, beta)
        }
        None => Ok(product),
    }
}

/// Swaps the last two labels, if there are two.
pub(super) fn transpose_labels(labels: &mut [u8]) {
    if let [.., rows, columns] = labels {
        std::mem::swap(rows, columns);
    }
}

pub(super) fn grouped_matmul(node: Node) -> Result<Val> {
    let [x, weights, groups] = node.inputs()?;
    let weight_labels = if node.int("transB", 0)? == 0 { "gkn" } else { "gnk" };
    // Multiplying by every group is cheaper than copying a matrix for each choice.
    let mut products = x.contract(weights, ["mk", weight_labels, "mgn"])?;
    if let Some(bias) = node.optional(3) {
        products = (products + bias)?;
    }
    products.gather(0, &[groups.positions(0)?, groups])
}

/// By Gaussian elimination, with the largest element that is left as each pivot.
///
/// A pivot is then zero only if all that is left is, so the gradient is the matrix of cofactors at any rank.
pub(super) fn determinant(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    let rows = import::axis(-2, x.rank())?;
    let size = x.size(rows)?;
    ensure!(!size.known_to_differ(&x.size(rows + 1)?), "expected square matrices, found {}", x.ty());
    let mut rest = x.widened()?.merge(0..rows)?;
    let batch = node.graph.iota(rest.size(0)?)?.unsqueeze(1)?;
    let mut product = node.graph.scalar(rest.dtype(), 1.0)?.broadcast(&batch.dims())?;
    for remaining in (0..node.graph.unroll(&size)?).rev() {
        let (side, others) = (Dim::from(remaining + 1), (node.graph.iota(remaining)? + 1.0)?);
        let best = rest.abs()?.merge(1..3)?.reduce(Reduction::ArgMax, &[1], true)?;
        let (row, column) = ((best / &side)?, best.binary(BinaryFn::Rem, &side)?);
        // The pivot's row and column change places with the first ones.
        let [row_order, column_order] =
            [row, column].map(|first| node.graph.concat(&[first, others.replace(others.equal(first)?, 0.0)?], 1));
        let turned = rest.gather(0, &[batch.unsqueeze(2)?, row_order?.unsqueeze(2)?, column_order?.unsqueeze(1)?])?;
        let (top, below) = (turned.slice(1, 0, 1)?, turned.slice(1, 1, remaining)?);
        let (pivot, is_even) = (top.at(2, 0)?, row.equal(0.0)?.equal(column.equal(0.0))?);
        product = (product * pivot.where_else(is_even, pivot.negated()))?;
        let multiples = below.slice(2, 0, 1) / pivot.replace(pivot.equal(0.0)?, 1.0)?.unsqueeze(2)?;
        rest = (below - multiples * top)?.slice(2, 1, remaining)?;
    }
    product.reshape(&x.dims()[..rows])?.cast(x.dtype())
}
