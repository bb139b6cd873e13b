//! Typing rules of contractions and sliding windows.

use super::{broadcast_axis, common_dtype, is_negative};
use crate::{Axis, Contraction, Dim, PoolKind, Type, Window, error::Result, op::Domain};

pub(super) fn contract(labels: &Contraction, lhs: &Type, rhs: &Type) -> Result<Vec<Axis>> {
    ensure!(labels.lhs.len() == lhs.rank() && labels.rhs.len() == rhs.rank(), "{labels:?} must label every axis");
    for list in [&labels.lhs, &labels.rhs, &labels.out] {
        ensure!((0..list.len()).all(|i| !list[..i].contains(&list[i])), "{labels:?} repeats a label in one tensor");
    }
    let find = |list: &[u8], label: &u8| list.iter().position(|other| other == label);
    for label in labels.lhs.iter().chain(&labels.rhs).filter(|label| !labels.out.contains(label)) {
        let Some((i, j)) = find(&labels.lhs, label).zip(find(&labels.rhs, label)) else {
            bail!("in {labels:?}, a label that only one operand has must be in the result");
        };
        let (a, b) = (&lhs.axes[i], &rhs.axes[j]);
        ensure!(
            !a.size.known_to_differ(&b.size),
            "cannot sum {} of size {} against {} of size {}",
            a.label(i),
            a.size,
            b.label(j),
            b.size
        );
    }
    let result_axis = |label| match (find(&labels.lhs, label), find(&labels.rhs, label)) {
        (Some(i), Some(j)) => broadcast_axis(&lhs.axes[i], &rhs.axes[j], i),
        (Some(i), None) => Ok(lhs.axes[i].clone()),
        (None, Some(j)) => Ok(rhs.axes[j].clone()),
        (None, None) => bail!("in {labels:?}, the result has a label that no operand has"),
    };
    labels.out.iter().map(result_axis).collect()
}

fn slide(x: &Type, windows: &[Window]) -> Result<Type> {
    ensure!(x.rank() == windows.len() + 2, "expected batch, channels and {} spatial axes", windows.len());
    let mut result = x.clone();
    for (position, window) in (2..).zip(windows) {
        let empty = is_negative(&(&window.size - 1));
        ensure!(window.stride > 0 && window.dilation > 0 && !empty, "size, stride and dilation must be positive");
        ensure!(!window.padding.iter().any(is_negative), "the padding {:?} must not be negative", window.padding);
        let positions = window.positions(x.size(position));
        ensure!(
            !is_negative(&(&positions - 1)),
            "the window ({window:?}) does not fit {} of size {}",
            x.axes[position].label(position),
            x.size(position)
        );
        result.axes[position].size = positions;
    }
    Ok(result)
}

pub(super) fn conv([x, filters]: [&Type; 2], windows: &[Window], groups: usize) -> Result<Type> {
    common_dtype(&[x, filters], Domain::Number)?;
    let mut result = slide(x, windows)?;
    ensure!(filters.rank() == x.rank(), "expected filters of rank {}", x.rank());
    let whole_groups = groups > 0 && filters.size(0).as_size().is_none_or(|count| count % groups == 0);
    ensure!(whole_groups, "{} filters cannot be divided into {groups} groups", filters.size(0));
    let channels: Dim = filters.size(1) * groups;
    ensure!(!channels.known_to_differ(x.size(1)), "expected {channels} input channels, found {}", x.size(1));
    for (window, size) in windows.iter().zip(filters.sizes().skip(2)) {
        ensure!(!window.size.known_to_differ(size), "a window has {} taps but the filters have {size}", window.size);
    }
    result.axes[1] = filters.axes[0].clone();
    Ok(result)
}

pub(super) fn pool(x: &Type, kind: PoolKind, windows: &[Window]) -> Result<Type> {
    if kind == PoolKind::Max { Domain::Number } else { Domain::Float }.check(x.dtype)?;
    slide(x, windows)
}
