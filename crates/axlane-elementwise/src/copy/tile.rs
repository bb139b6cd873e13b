//! Copies one two-dimensional tile.

use std::ptr;

use axlane_simd::{Isa, Simd, SimdOp};

use super::transpose::transpose;
use crate::stream::stream_copy;

/// Longer rows repay a call to memcpy.
const INLINE_ROW_BYTES: usize = 512;

/// An axis, with its stride on each side.
#[derive(Clone, Copy, Debug)]
pub(super) struct Span {
    pub(super) size: usize,
    pub(super) source: isize,
    pub(super) target: isize,
}

impl Span {
    pub(super) const UNIT: Self = Self { size: 1, source: 0, target: 0 };
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Method {
    /// Rows are contiguous on both sides.
    Rows,
    /// The same, past the cache.
    StreamedRows,
    /// Each row of the target is contiguous, and repeats one element.
    Fill,
    /// The target is contiguous along rows, and the source along columns.
    Transpose,
    /// Anything else.
    Elements,
}

#[derive(Clone, Copy)]
pub(super) struct Tile {
    pub(super) source: *const u8,
    pub(super) target: *mut u8,
    pub(super) rows: Span,
    pub(super) columns: Span,
}

impl Tile {
    /// # Safety
    /// The strides must suit `method`. Every element must be readable at the source, and writable by this thread alone
    /// at the target. After streaming, the thread must call `stream_fence`.
    pub(super) unsafe fn copy(&self, method: Method, element_size: usize, isa: Isa) {
        let row_bytes = self.columns.size * element_size;
        let in_bytes = |stride: isize| stride * element_size as isize;
        let rows = Span { source: in_bytes(self.rows.source), target: in_bytes(self.rows.target), ..self.rows };
        let bytes = Self { rows, columns: Span { size: row_bytes, source: 1, target: 1 }, ..*self };
        match (method, element_size) {
            (Method::Rows, _) if row_bytes <= INLINE_ROW_BYTES => isa.dispatch(ShortRows(&bytes)),
            (Method::Rows | Method::StreamedRows, _) => {
                for row in 0..rows.size {
                    let (source, target) = bytes.at::<u8>(row, 0);
                    // SAFETY: the caller vouches for the row, and fences.
                    unsafe {
                        if method == Method::Rows {
                            ptr::copy_nonoverlapping(source, target, row_bytes);
                        } else {
                            stream_copy(isa, source, target, row_bytes);
                        }
                    }
                }
            }
            (_, 1) => isa.dispatch(Typed::<u8>(self, method, [])),
            (_, 2) => isa.dispatch(Typed::<u16>(self, method, [])),
            (_, 4) => isa.dispatch(Typed::<u32>(self, method, [])),
            _ => isa.dispatch(Typed::<u64>(self, method, [])),
        }
    }

    /// The addresses of an element, which need not be aligned.
    #[inline(always)]
    pub(super) fn at<T>(&self, row: usize, column: usize) -> (*const T, *mut T) {
        let (row, column) = (row as isize, column as isize);
        (
            self.source.cast::<T>().wrapping_offset(row * self.rows.source + column * self.columns.source),
            self.target.cast::<T>().wrapping_offset(row * self.rows.target + column * self.columns.target),
        )
    }

    /// # Safety
    /// As for [`copy`](Self::copy).
    #[inline(never)]
    pub(super) unsafe fn copy_elements<T>(mut self) {
        if self.columns.size < self.rows.size.min(8) {
            std::mem::swap(&mut self.rows, &mut self.columns);
        }
        for row in 0..self.rows.size {
            for column in 0..self.columns.size {
                let (source, target) = self.at::<T>(row, column);
                // SAFETY: the caller vouches for the element.
                unsafe { target.write_unaligned(source.read_unaligned()) }
            }
        }
    }
}

/// A tile of bytes that [`Tile::copy`] has vouched for.
struct ShortRows<'a>(&'a Tile);

impl ShortRows<'_> {
    /// Moves rows of at least `N` bytes, ending each with a piece that overlaps the one before it.
    #[inline(always)]
    fn in_pieces<const N: usize>(&self) {
        let tile = *self.0;
        let last = tile.columns.size - N;
        for row in 0..tile.rows.size {
            let (source, target) = tile.at::<u8>(row, 0);
            for piece in 0..tile.columns.size.div_ceil(N) {
                let at = (piece * N).min(last);
                // SAFETY: the piece ends within the row.
                unsafe { ptr::copy_nonoverlapping(source.add(at), target.add(at), N) }
            }
        }
    }
}

impl SimdOp for ShortRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        match self.0.columns.size {
            64.. => self.in_pieces::<64>(),
            16.. => self.in_pieces::<16>(),
            8.. => self.in_pieces::<8>(),
            4.. => self.in_pieces::<4>(),
            _ => self.in_pieces::<1>(),
        }
    }
}

/// A tile of `T` that [`Tile::copy`] has vouched for.
struct Typed<'a, T>(&'a Tile, Method, [T; 0]);

impl<T: Copy> SimdOp for Typed<'_, T> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let tile = *self.0;
        // SAFETY: every access is to an element of the tile, whose strides suit the method.
        unsafe {
            match self.1 {
                Method::Transpose => transpose::<S, T>(tile),
                Method::Fill if tile.columns.size >= 8 => {
                    for row in 0..tile.rows.size {
                        let (source, target) = tile.at::<T>(row, 0);
                        let value = source.read_unaligned();
                        (0..tile.columns.size).for_each(|column| target.add(column).write_unaligned(value));
                    }
                }
                _ => tile.copy_elements::<T>(),
            }
        }
    }
}
