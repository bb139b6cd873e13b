//! Typing rules of the operations that only move elements.

use super::{broadcast, check_axis, common_dtype, is_negative, unify};
use crate::{Axis, Combine, Dim, Type, error::Result, op::Domain};

pub(super) fn reshape(x: &Type, axes: &[Axis]) -> Result<Type> {
    let result = Type::new(x.dtype, axes.iter().cloned());
    let (before, after) = (x.element_count(), result.element_count());
    ensure!(!before.known_to_differ(&after), "{before} elements cannot be arranged as {axes:?}, which has {after}");
    Ok(result)
}

pub(super) fn permute(x: &Type, order: &[usize]) -> Result<Type> {
    let is_permutation = order.len() == x.rank() && (0..x.rank()).all(|axis| order.contains(&axis));
    ensure!(is_permutation, "{order:?} must name each of the {} axes once", x.rank());
    Ok(Type::new(x.dtype, order.iter().map(|&axis| x.axes[axis].clone())))
}

pub(super) fn slice(x: &Type, axis: usize, start: &Dim, length: &Dim, step: i64) -> Result<Type> {
    check_axis(x, axis)?;
    ensure!(step != 0, "the step must not be zero");
    if Dim::fixed(1).known_at_most(length) {
        let outside = |position: &Dim| is_negative(position) || x.size(axis).known_at_most(position);
        ensure!(
            !outside(start) && !outside(&(start + (length - 1) * step)),
            "{length} positions from {start} in steps of {step} do not fit {} of size {}",
            x.axes[axis].label(axis),
            x.size(axis)
        );
    }
    let mut result = x.clone();
    result.axes[axis].size = length.clone();
    Ok(result)
}

pub(super) fn concat(operands: &[&Type], axis: usize) -> Result<Type> {
    common_dtype(operands, Domain::Any)?;
    let mut result = operands[0].clone();
    check_axis(&result, axis)?;
    for other in &operands[1..] {
        ensure!(other.rank() == result.rank(), "expected one rank, found {} and {}", result.rank(), other.rank());
        for (position, (joined, next)) in result.axes.iter_mut().zip(&other.axes).enumerate() {
            *joined = if position == axis {
                joined.resized(&joined.size + &next.size)
            } else {
                unify(joined, next, position)?
            };
        }
    }
    Ok(result)
}

pub(super) fn pad([x, fill]: [&Type; 2], padding: &[[Dim; 2]]) -> Result<Type> {
    ensure!(fill.rank() == 0, "the fill value must be a scalar");
    ensure!(padding.len() == x.rank(), "expected padding for {} axes, found {}", x.rank(), padding.len());
    ensure!(!padding.iter().flatten().any(is_negative), "the padding {padding:?} must not be negative");
    let axes = x.axes.iter().zip(padding).map(|(axis, [before, after])| axis.resized(before + &axis.size + after));
    Ok(Type::new(common_dtype(&[x, fill], Domain::Any)?, axes))
}

pub(super) fn gather(operands: &[&Type], axis: usize) -> Result<Type> {
    let [x, indices @ ..] = operands else { bail!("expected data and indices") };
    ensure!(!indices.is_empty(), "expected at least one tensor of indices");
    indices.iter().try_for_each(|index| Domain::Integer.check(index.dtype))?;
    check_axis(x, axis.saturating_add(indices.len() - 1))?;
    Ok(Type::new(x.dtype, [&x.axes[..axis], &broadcast(indices)?, &x.axes[axis + indices.len()..]].concat()))
}

pub(super) fn scatter(operands: &[&Type], axis: usize, combine: Combine) -> Result<Type> {
    let [x, updates, indices @ ..] = operands else { bail!("expected data, updates and indices") };
    common_dtype(&[x, updates], if combine == Combine::Replace { Domain::Any } else { Domain::Number })?;
    let picked = gather(&[&[*x], indices].concat(), axis)?;
    let fits =
        picked.rank() == updates.rank() && !picked.sizes().zip(updates.sizes()).any(|(a, b)| a.known_to_differ(b));
    ensure!(fits, "expected updates of type {picked}");
    Ok((*x).clone())
}
