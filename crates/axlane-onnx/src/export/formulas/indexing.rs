//! Several tensors of indices as one.

use axlane_ir::{Combine, DType};

use crate::{error::Result, graph::Val};

/// The positions that `indices` pick, once the axes of `x` that they index are merged.
fn linear<'a>(x: Val<'a>, axis: usize, indices: &[Val<'a>]) -> Result<Val<'a>> {
    if let [only] = indices {
        return only.cast(DType::I64);
    }
    // Looking an index up counts a negative one from the end, and fails on one that is out of range.
    let position = |offset: usize| x.graph.iota(x.size(axis + offset)?)?.gather(0, &[indices[offset]]);
    (1..indices.len()).try_fold(position(0)?, |outer, offset| outer * &x.size(axis + offset)? + position(offset)?)
}

pub(super) fn gather<'a>(x: Val<'a>, axis: usize, indices: &[Val<'a>]) -> Result<Option<Val<'a>>> {
    if matches!(indices, [only] if matches!(only.dtype(), DType::I32 | DType::I64)) {
        return Ok(None);
    }
    x.merge(axis..axis + indices.len())?.gather(axis, &[linear(x, axis, indices)?]).map(Some)
}

pub(super) fn scatter<'a>(
    x: Val<'a>,
    updates: Val<'a>,
    axis: usize,
    indices: &[Val<'a>],
    combine: Combine,
) -> Result<Option<Val<'a>>> {
    if matches!(indices, [only] if only.dtype() == DType::I64 && only.rank() == 1) {
        return Ok(None);
    }
    let places = linear(x, axis, indices)?;
    let updates = updates.merge(axis..axis + places.rank())?;
    let merged = x.merge(axis..axis + indices.len())?.scatter(axis, &[places.flattened()?], updates, combine)?;
    merged.reshape(x.dims()).map(Some)
}
