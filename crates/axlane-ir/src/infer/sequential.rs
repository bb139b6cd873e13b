//! Typing rules of the operations in which each step depends on those before it.

use super::common_dtype;
use crate::{Cell, Combine, DType, Dim, Type, UnaryFn, error::Result, op::Domain};

fn expect_sizes(x: &Type, what: &str, sizes: &[&Dim]) -> Result<()> {
    let fits = x.rank() == sizes.len() && !x.sizes().zip(sizes).any(|(a, b)| a.known_to_differ(b));
    ensure!(fits, "expected {what} of shape {sizes:?}, found {x}");
    Ok(())
}

pub(super) fn recurrent(operands: &[&Type], cell: Cell, activations: &[UnaryFn], clip: f64) -> Result<Type> {
    let ([x, weights, bias, state] | [x, weights, bias, state, _]) = operands else {
        bail!("expected inputs, weights, a bias, a state and optionally peepholes");
    };
    let (dtype, expected) = (common_dtype(operands, Domain::Float)?, cell.default_activations().len());
    ensure!(activations.len() == expected, "expected {expected} activations, found {}", activations.len());
    ensure!(!activations.iter().any(|f| matches!(f, UnaryFn::IsNan | UnaryFn::Not)), "activations must give floats");
    ensure!(clip.is_sign_positive() && !clip.is_nan(), "the clip is {clip}, but must not be negative");
    ensure!(x.rank() == 3 && weights.rank() == 2, "expected inputs of rank 3 and weights of rank 2");
    let (steps, batch, hidden) = (x.size(0), x.size(1), weights.size(1));
    let (gates, parts) = (&(hidden * cell.gates()), &Dim::from(cell.state_parts()));
    expect_sizes(x, "inputs", &[steps, batch, gates])?;
    expect_sizes(weights, "weights", &[gates, hidden])?;
    expect_sizes(bias, "a bias", &[gates])?;
    expect_sizes(state, "a state", &[parts, batch, hidden])?;
    if let Some(peepholes) = operands.get(4) {
        ensure!(parts.is(2), "only an LSTM has peepholes");
        expect_sizes(peepholes, "peepholes", &[&(hidden * 3)])?;
    }
    Ok(Type::new(dtype, [parts.into(), x.axes[0].clone(), x.axes[1].clone(), hidden.into()]))
}

pub(super) fn suppress_overlaps([boxes, eligible, threshold, limit]: [&Type; 4]) -> Result<Type> {
    let dtypes = [boxes, eligible, threshold, limit].map(|operand| operand.dtype);
    ensure!(dtypes == [DType::F32, DType::Bool, DType::F32, DType::I64], "expected f32, bool, f32 and i64");
    ensure!([eligible, threshold, limit].map(Type::rank) == [2, 0, 0], "expected a matrix and two scalars");
    expect_sizes(boxes, "boxes", &[eligible.size(0), eligible.size(1), &Dim::fixed(4)])?;
    Ok(eligible.clone())
}

pub(super) fn forest(
    [x, roots, links, bounds, columns, values]: [&Type; 6],
    combine: Combine,
    targets: usize,
) -> Result<Type> {
    let dtype = common_dtype(&[x, bounds, values], Domain::Float)?;
    ensure!(dtype.size() >= 4, "expected f32 or f64, found {dtype}");
    ensure!(
        [roots, links, columns].iter().all(|table| table.dtype == DType::I32),
        "expected roots, links and columns of i32"
    );
    ensure!(
        [x, roots, bounds, values].map(Type::rank) == [2, 1, 1, 2],
        "expected matrices of rows and of values, and vectors of roots and of bounds"
    );
    ensure!(matches!(combine, Combine::Add | Combine::Max | Combine::Min), "trees cannot combine by {combine:?}");
    expect_sizes(links, "links", &[bounds.size(0), &Dim::fixed(4)])?;
    expect_sizes(columns, "columns", &[values.size(0)])?;
    Ok(Type::new(dtype, [x.axes[0].clone(), targets.into()]))
}
