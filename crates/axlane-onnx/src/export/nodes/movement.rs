//! Views.

use axlane_ir::{Dim, Type};

use crate::{
    error::Result,
    export::writer::{Wire, Writer, int},
};

/// Spells out as few sizes as it can, so that a dynamic model needs little arithmetic on shapes.
pub(in crate::export) fn reshape(w: &Writer, x: &Wire, result: &Type) -> Result<String> {
    if x.ty.same_sizes(result) {
        return Ok(x.name.clone());
    }
    for (operator, fewer, more) in [("Unsqueeze", &x.ty, result), ("Squeeze", result, &x.ty)] {
        if let Some(axes) = added_unit_axes(fewer, more) {
            return Ok(w.node(operator, &[&x.name, &w.axes(&axes)?]));
        }
    }
    let sizes: Vec<_> = result.sizes().map(|size| size.as_fixed().unwrap_or(-1)).collect();
    if !sizes.contains(&0) && sizes.iter().filter(|&&size| size < 0).count() <= 1 {
        return Ok(w.node("Reshape", &[&x.name, &w.numbers(&sizes)?]));
    }
    reshape_to(w, &x.name, result)
}

pub(super) fn reshape_to(w: &Writer, x: &str, result: &Type) -> Result<String> {
    let shape = w.sizes(&result.sizes().cloned().collect::<Vec<_>>())?;
    Ok(w.node_with("Reshape", &[x, &shape], vec![int("allowzero", 1)]))
}

/// The axes of `more` that `fewer` lacks, if they all have size 1.
fn added_unit_axes(fewer: &Type, more: &Type) -> Option<Vec<usize>> {
    let (mut kept, mut added) = (fewer.sizes().peekable(), Vec::new());
    for (axis, size) in more.sizes().enumerate() {
        if kept.next_if_eq(&size).is_none() {
            added.push(size.is(1).then_some(axis)?);
        }
    }
    kept.peek().is_none().then_some(added)
}

pub(super) fn broadcast(w: &Writer, x: &Wire, result: &Type) -> Result<String> {
    if x.ty.same_sizes(result) {
        return Ok(x.name.clone());
    }
    let stays = |axis: usize| x.ty.rank() > 0 && x.ty.size(axis) == result.size(axis);
    let shape: Vec<_> =
        (0..result.rank()).map(|axis| if stays(axis) { 1.into() } else { result.size(axis).clone() }).collect();
    Ok(w.node("Expand", &[&x.name, &w.sizes(&shape)?]))
}

pub(super) fn slice(w: &Writer, x: &Wire, axis: usize, start: &Dim, length: &Dim, step: i64) -> Result<String> {
    if step == 1 || length.is(1) {
        return Ok(w.node("Slice", &[&x.name, &w.size(start)?, &w.size(&(start + length))?, &w.axes(&[axis])?]));
    }
    // Going backwards, the end is counted from the back, since -1 would mean the last position.
    let last = start + (length - 1) * step;
    let end = if step > 0 { last + 1 } else { last - 1 - x.ty.size(axis) };
    let [start, end] = [start, &end].map(|bound| w.size(&(length - 1).if_negative(0, bound)));
    Ok(w.node("Slice", &[&x.name, &start?, &end?, &w.axes(&[axis])?, &w.numbers(&[step])?]))
}
