//! Typing rules of the composites that training uses.

use super::{along, common_dtype, composites, unify};
use crate::{DType, Type, error::Result, op::Domain};

fn check_cotangent(cotangent: &Type, result: &Type) -> Result<()> {
    ensure!(composites::may_match(cotangent, result), "expected a cotangent of type {result}, found {cotangent}");
    Ok(())
}

pub(super) fn softmax([y, cotangent]: [&Type; 2], axis: usize) -> Result<Type> {
    check_cotangent(cotangent, y)?;
    along(y, axis, Domain::Float)
}

pub(super) fn norm(operands: &[&Type], axis: usize) -> Result<Type> {
    let ([x, cotangent] | [x, cotangent, _]) = operands else {
        bail!("expected data, a cotangent and optionally a scale")
    };
    check_cotangent(cotangent, x)?;
    composites::norm(&[&[*x], &operands[2..]].concat(), axis)
}

pub(super) fn attention(operands: &[&Type]) -> Result<Vec<Type>> {
    let [q, k, v, cotangent, ..] = operands else { bail!("expected queries, keys, values and a cotangent") };
    ensure!(operands.get(5).is_none_or(|mask| mask.dtype == DType::Bool), "expected a mask of bool after the bias");
    check_cotangent(cotangent, &composites::attention(&[&operands[..3], &operands[4..]].concat())?)?;
    Ok([q, k, v].map(|&x| x.clone()).into())
}

pub(super) fn projected_cross_entropy([hidden, weights, targets]: [&Type; 3]) -> Result<Vec<Type>> {
    let dtype = common_dtype(&[hidden, weights], Domain::Float)?;
    let ranks = [hidden, weights, targets].map(Type::rank);
    ensure!(ranks == [2, 2, 1], "expected hidden[rows, width], weights[classes, width] and targets[rows]");
    ensure!(targets.dtype == DType::I64, "expected targets of i64, found {}", targets.dtype);
    let (rows, width) = (unify(&hidden.axes[0], &targets.axes[0], 0)?, unify(&hidden.axes[1], &weights.axes[1], 1)?);
    Ok(vec![Type::new(dtype, [rows.clone()]), Type::new(dtype, [rows, width])])
}
