//! Strides, extents, and the checks that let kernels use pointers.

use std::ops::Range;

use axlane_tensor::Storage;

use crate::Error;

/// `f32` values in a cache line.
pub const LINE: usize = 16;

/// No operand has more elements than this, so byte offsets and rounded sizes cannot overflow.
const MAX_ELEMENTS: usize = isize::MAX as usize / 8;

/// The distances, in elements, between a matrix's neighbouring rows and columns.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Strides {
    /// From one row to the next.
    pub row: usize,
    /// From one column to the next.
    pub col: usize,
}

impl Strides {
    /// A dense matrix stored one row of `cols` values after another.
    pub const fn row_major(cols: usize) -> Self {
        Self { row: cols, col: 1 }
    }

    /// A dense matrix stored one column of `rows` values after another.
    pub const fn col_major(rows: usize) -> Self {
        Self { row: 1, col: rows }
    }

    #[doc(hidden)]
    #[inline]
    pub fn offset(self, row: usize, col: usize) -> usize {
        row * self.row + col * self.col
    }

    #[doc(hidden)]
    pub fn extent(self, name: &'static str, rows: usize, cols: usize) -> Result<usize, Error> {
        extent(name, [(rows, self.row), (cols, self.col)])
    }
}

/// The length of the shortest slice that holds an operand with these sizes and strides.
pub fn extent(name: &'static str, axes: impl IntoIterator<Item = (usize, usize)>) -> Result<usize, Error> {
    let (mut len, mut count) = (Some(1usize), Some(1usize));
    for (size, stride) in axes {
        if size == 0 {
            return Ok(0);
        }
        len = len.and_then(|len| (size - 1).checked_mul(stride)?.checked_add(len));
        count = count.and_then(|count| count.checked_mul(size));
    }
    count
        .filter(|&count| count <= MAX_ELEMENTS)
        .and(len.filter(|&len| len <= MAX_ELEMENTS))
        .ok_or(Error::TooLarge(name))
}

#[inline]
#[track_caller]
pub fn check_len(name: &str, len: usize, needed: usize) {
    assert!(len >= needed, "{name} has {len} elements, but the plan needs {needed}");
}

pub fn allocate(bytes: usize) -> Result<Storage, Error> {
    Storage::zeroed(bytes).map_err(|_| Error::OutOfMemory(bytes))
}

/// The part of `0..len` that starts at `start` and has at most `size` elements.
#[inline]
pub fn span(start: usize, size: usize, len: usize) -> Range<usize> {
    start..len.min(start + size)
}

/// Cuts `range` into pieces of `size`, the last one shorter.
#[inline]
pub fn pieces(range: Range<usize>, size: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = range.start;
    std::iter::from_fn(move || {
        let piece = span(start, size, range.end);
        start = piece.end;
        (!piece.is_empty()).then_some(piece)
    })
}

/// The size, a multiple of `unit`, that cuts `len` into the fewest even pieces of about `limit` at most.
pub fn even_size(len: usize, limit: usize, unit: usize) -> usize {
    let units = len.div_ceil(unit).max(1);
    units.div_ceil(units.div_ceil(limit.div_ceil(unit).max(1))) * unit
}

/// A value that holds pointers, which tasks share.
#[derive(Clone, Copy)]
pub struct Shared<T>(T);

// SAFETY: whoever made the value promised that sharing it is sound.
unsafe impl<T> Sync for Shared<T> {}

impl<T> Shared<T> {
    /// # Safety
    /// Tasks may only read through the pointers in `value`, or write elements that no other task touches.
    pub unsafe fn new(value: T) -> Self {
        Self(value)
    }

    pub fn get(&self) -> &T {
        &self.0
    }
}
