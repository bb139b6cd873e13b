//! Places buffers in one block so that those alive together never overlap.

use std::collections::BTreeMap;

use crate::{ALIGNMENT, Error};

/// A buffer's size, and the steps during which it holds data.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Lifetime {
    /// The size in bytes.
    pub bytes: usize,
    /// The step that writes it.
    pub first: usize,
    /// The last step that reads it.
    pub last: usize,
}

/// Gives each buffer's aligned offset, and the size of the block.
///
/// Buffers are placed in the order they are born, each in the lowest gap that fits. That reuses memory that is still
/// in cache, and takes time in proportion to the buffers alive at once.
pub fn lay_out(buffers: &[Lifetime]) -> Result<(Vec<usize>, usize), Error> {
    let mut order: Vec<usize> = (0..buffers.len()).filter(|&index| buffers[index].bytes > 0).collect();
    order.sort_by_key(|&index| (buffers[index].first, usize::MAX - buffers[index].last));
    let mut offsets = vec![0; buffers.len()];
    // Offset to end and last step.
    let mut alive = BTreeMap::<usize, (usize, usize)>::new();
    let mut total = 0;
    for index in order {
        let Lifetime { bytes, first, last } = buffers[index];
        alive.retain(|_, &mut (_, last)| last >= first);
        let mut offset = 0;
        for (&start, &(end, _)) in &alive {
            if start - offset >= bytes {
                break;
            }
            offset = end;
        }
        let end = offset.checked_add(bytes).and_then(|end| end.checked_next_multiple_of(ALIGNMENT));
        let end = end.ok_or(Error::OutOfMemory(usize::MAX))?;
        alive.insert(offset, (end, last));
        offsets[index] = offset;
        total = total.max(end);
    }
    Ok((offsets, total))
}
