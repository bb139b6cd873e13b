//! Copies between any two strided layouts.

mod tile;
mod transpose;

use axlane_simd::{Isa, stream_fence};
use axlane_threads::{Pool, SharedMut};

use crate::Error;
use crate::stream::exceeds_cache;
use crate::tasks::{BYTE_NANOS, task_len};
use crate::walk::{Axis, MAX_EXTENT, Walk, divide, element_count, extent};
use tile::{Method, Span, Tile};

/// The most that one tile writes.
const TILE_BYTES: usize = if cfg!(test) { 2048 } else { 32 << 10 };
/// Shorter rows have too few whole lines to stream.
const STREAMED_ROW_BYTES: usize = if cfg!(test) { 128 } else { 2048 };

/// Where the elements of one side of a [`StridedCopy`] lie in its slice, counted in elements.
#[derive(Clone, Copy, Debug)]
pub struct Placement<'a> {
    offset: usize,
    strides: &'a [isize],
}

impl<'a> Placement<'a> {
    /// The element whose indices are all 0 lies at `offset`, and each axis has a stride.
    pub fn new(offset: usize, strides: &'a [isize]) -> Self {
        Self { offset, strides }
    }

    /// The shortest slice that holds every element.
    fn extent(&self, shape: &[usize]) -> Result<usize, Error> {
        let magnitudes: Vec<_> = self.strides.iter().map(|stride| stride.unsigned_abs()).collect();
        let span = extent(shape, &magnitudes)?;
        if span == 0 {
            return Ok(0);
        }
        let backwards = shape.iter().zip(self.strides).filter(|(_, stride)| **stride < 0);
        let before: usize = backwards.map(|(size, stride)| (size - 1) * stride.unsigned_abs()).sum();
        let first = self.offset.checked_sub(before).ok_or_else(|| Error::BeforeStart(before - self.offset))?;
        first.checked_add(span).filter(|&end| end <= MAX_EXTENT).ok_or_else(|| Error::TooLarge(shape.to_vec()))
    }
}

/// Copies an array from one layout to another: a permutation, a slice, a broadcast, or one part of a concatenation.
///
/// What the target's layout does not reach is left as it is.
#[derive(Clone, Debug)]
pub struct StridedCopy {
    element_size: usize,
    method: Method,
    /// The two axes that tiles cover, and a whole tile's size along each.
    plane: [Span; 2],
    tile: [usize; 2],
    tile_counts: [usize; 2],
    /// The source and the target.
    sides: [Side; 2],
    tiles: usize,
    task_tiles: usize,
    isa: Isa,
}

#[derive(Clone, Debug)]
struct Side {
    offset: usize,
    planes: Walk,
    bytes: usize,
}

impl StridedCopy {
    /// Plans to copy `shape` elements of `element_size` bytes.
    ///
    /// # Errors
    /// If the size is not 1, 2, 4 or 8, a placement does not fit the shape, or the target's axes overlap.
    pub fn new(
        element_size: usize,
        shape: &[usize],
        source: Placement<'_>,
        target: Placement<'_>,
        isa: Isa,
    ) -> Result<Self, Error> {
        if !matches!(element_size, 1 | 2 | 4 | 8) {
            return Err(Error::ElementSize(element_size));
        }
        let (len, extents) = (element_count(shape)?, [source.extent(shape)?, target.extent(shape)?]);
        let (mut spans, offsets) =
            if len == 0 { (Vec::new(), [0; 2]) } else { in_target_order(shape, source, target)? };

        let columns = spans.pop().unwrap_or(Span { size: 1, source: 1, target: 1 });
        // Where the source is contiguous along another axis, tiles cover that one.
        let across = spans.iter().rposition(|span| span.source == 1).filter(|_| !matches!(columns.source, 0 | 1));
        let rows = across.or(spans.len().checked_sub(1)).map_or(Span::UNIT, |index| spans.remove(index));
        let stream = columns.size * element_size >= STREAMED_ROW_BYTES && exceeds_cache(2 * len * element_size);
        let method = match (columns.source, columns.target) {
            (1, 1) if stream => Method::StreamedRows,
            (1, 1) => Method::Rows,
            (0, 1) => Method::Fill,
            (_, 1) if across.is_some() => Method::Transpose,
            _ => Method::Elements,
        };

        let tile = tile_sizes(rows.size, columns.size, element_size, across.is_some());
        let tile_counts = [rows.size.div_ceil(tile[0]), columns.size.div_ceil(tile[1])];
        let tiles = len / (rows.size * columns.size) * tile_counts[0] * tile_counts[1];
        let element_nanos = match method {
            Method::Elements => 0.5,
            Method::Transpose => 3.0 * element_size as f32 * BYTE_NANOS,
            _ => 2.0 * element_size as f32 * BYTE_NANOS,
        };
        let task_tiles = task_len(tiles, 10.0 + tile[0] as f32 * (1.0 + tile[1] as f32 * element_nanos), 1);
        let sides = [0, 1].map(|side| {
            let axes =
                spans.iter().map(|span| Axis { size: span.size, stride: [span.source, span.target][side] as usize });
            Side { offset: offsets[side], planes: Walk::new(axes), bytes: extents[side] * element_size }
        });
        Ok(Self { element_size, method, plane: [rows, columns], tile, tile_counts, sides, tiles, task_tiles, isa })
    }

    /// The operation, element width and level, such as `copy_b32_avx2` or `transpose_b32_avx2`.
    pub fn kernel_name(&self) -> String {
        let operation = if self.method == Method::Transpose { "transpose" } else { "copy" };
        format!("{operation}_b{}_{}", 8 * self.element_size, self.isa)
    }

    /// Takes the elements as bytes, of any alignment.
    ///
    /// # Panics
    /// If either slice is too short for its placement.
    pub fn run(&self, source: &[u8], target: &mut [u8], pool: &Pool) {
        let [from, to] = &self.sides;
        assert!(source.len() >= from.bytes, "the copy was planned for a source of {} bytes", from.bytes);
        assert!(target.len() >= to.bytes, "the copy was planned for a target of {} bytes", to.bytes);
        let target = SharedMut::new(target);
        let task = |first: usize| {
            for index in first..self.tiles.min(first + self.task_tiles) {
                // SAFETY: both extents were checked. Planning proved that the target's elements, and so its tiles, are
                // disjoint, and each tile belongs to one task.
                unsafe {
                    self.tile(index, source.as_ptr(), target.as_ptr()).copy(self.method, self.element_size, self.isa)
                }
            }
            if self.method == Method::StreamedRows {
                stream_fence();
            }
        };
        if self.tiles <= self.task_tiles {
            task(0);
        } else {
            pool.for_each(self.tiles.div_ceil(self.task_tiles), |index| task(index * self.task_tiles));
        }
    }

    fn tile(&self, index: usize, source: *const u8, target: *mut u8) -> Tile {
        let (rest, column) = divide(index, self.tile_counts[1]);
        let (plane, row) = divide(rest, self.tile_counts[0]);
        let (row, column, [rows, columns]) = (row * self.tile[0], column * self.tile[1], self.plane);
        let start = |side: &Side, row_stride: isize, column_stride: isize| {
            let within = row as isize * row_stride + column as isize * column_stride;
            side.offset.wrapping_add(side.planes.locate(plane).offset).wrapping_add_signed(within) * self.element_size
        };
        Tile {
            source: source.wrapping_add(start(&self.sides[0], rows.source, columns.source)),
            target: target.wrapping_add(start(&self.sides[1], rows.target, columns.target)),
            rows: Span { size: self.tile[0].min(rows.size - row), ..rows },
            columns: Span { size: self.tile[1].min(columns.size - column), ..columns },
        }
    }
}

/// The merged axes in the order of the target's memory, which they walk forwards, and the offsets where they start.
fn in_target_order(
    shape: &[usize],
    source: Placement<'_>,
    target: Placement<'_>,
) -> Result<(Vec<Span>, [usize; 2]), Error> {
    let mut offsets = [source.offset, target.offset];
    let mut spans = Vec::with_capacity(shape.len());
    for (axis, &size) in shape.iter().enumerate().filter(|(_, size)| **size > 1) {
        let mut strides = [source.strides[axis], target.strides[axis]];
        if strides[1] < 0 {
            offsets = [0, 1].map(|side| offsets[side].wrapping_add_signed((size - 1) as isize * strides[side]));
            strides = strides.map(|stride| -stride);
        }
        spans.push(Span { size, source: strides[0], target: strides[1] });
    }
    spans.sort_by_key(|span| span.target);
    let mut reach = 0;
    for span in &spans {
        if span.target <= reach {
            return Err(Error::Overlap { shape: shape.to_vec(), strides: target.strides.to_vec() });
        }
        reach += (span.size - 1) as isize * span.target;
    }
    spans.dedup_by(|outer, inner| {
        let joins =
            (outer.source, outer.target) == (inner.size as isize * inner.source, inner.size as isize * inner.target);
        if joins {
            inner.size *= outer.size;
        }
        joins
    });
    spans.reverse();
    Ok((spans, offsets))
}

/// A tile's rows and columns. One that is read across its rows is nearly square, so that both sides use whole lines.
fn tile_sizes(rows: usize, columns: usize, element_size: usize, across: bool) -> [usize; 2] {
    let area = TILE_BYTES / element_size;
    let even = |size: usize, limit: usize| match size.div_ceil(limit) {
        1 => size,
        parts => size.div_ceil(parts).next_multiple_of(limit.min(16)),
    };
    let columns = even(columns, if across { area / rows.min(area.isqrt()) } else { area });
    [even(rows, (area / columns).max(1)), columns]
}
