//! Telling the microkernel where a tile's inputs lie. Nothing is unfolded, save the runs of a stem that meet padding.

use std::ops::Range;

use axlane_contract::micro::{MAX_MR, Tile};
use axlane_threads::SharedMut;

use super::slabs::{MAX_RUNS, Slab};
use crate::Algorithm;
use crate::geometry::Shape;

/// Walks the output pixels of a block, a tile at a time.
pub(super) struct Gather<'a> {
    shape: &'a Shape,
    algorithm: Algorithm,
    input: &'a [f32],
    /// A run of padding.
    zeros: &'a [f32],
    /// Room for the runs of one tile of a stem.
    patches: SharedMut<'a, f32>,
    pointers: [[*const f32; MAX_MR]; MAX_RUNS],
    /// The image, row and column of the next pixel.
    next: [usize; 3],
}

impl<'a> Gather<'a> {
    #[inline]
    pub(super) fn new(
        shape: &'a Shape,
        algorithm: Algorithm,
        input: &'a [f32],
        zeros: &'a [f32],
        patches: SharedMut<'a, f32>,
    ) -> Self {
        let pointers = [[std::ptr::null(); MAX_MR]; MAX_RUNS];
        Self { shape, algorithm, input, zeros, patches, pointers, next: [0; 3] }
    }

    /// Moves to output pixel number `pixel`.
    pub(super) fn seek(&mut self, pixel: usize) {
        let [height, width] = self.shape.output;
        self.next = [pixel / width / height, pixel / width % height, pixel % width];
    }

    fn advance(&mut self, pixels: usize) {
        let ([image, y, x], [height, width]) = (&mut self.next, self.shape.output);
        *x += pixels;
        while *x >= width {
            *x -= width;
            (*image, *y) = if *y + 1 == height { (*image + 1, 0) } else { (*image, *y + 1) };
        }
    }

    /// Points the A of `tile` at the inputs of the next `tile.rows` pixels. It is valid until the next call.
    #[inline]
    pub(super) fn point(&mut self, slab: &Slab, tile: &mut Tile) {
        if self.algorithm != Algorithm::Direct && self.point_by_strides(slab, tile) {
            return self.advance(tile.rows);
        }
        let mut patched = 0;
        for row in 0..tile.rows {
            if self.algorithm == Algorithm::Stem {
                self.list_filter_rows(slab.runs.clone(), row, &mut patched);
            } else {
                self.list_taps(slab.runs.clone(), row);
            }
            self.advance(1);
        }
        (tile.a_pointers, tile.a_tap_stride, tile.a_offset) = (self.pointers.as_ptr().cast(), MAX_MR, slab.part.start);
    }

    /// Serves a tile that lies within one row of the output and meets no padding, where each run is a filter row.
    #[inline]
    fn point_by_strides(&self, slab: &Slab, tile: &mut Tile) -> bool {
        let ([image, y, x], [height, width], [rows, columns]) = (self.next, self.shape.input, self.shape.window);
        let (top, left) = (rows.position(y, slab.runs.start), columns.position(x, 0));
        let inside = x + tile.rows <= self.shape.output[1]
            && top.max(rows.position(y, slab.runs.end - 1)) < height
            && left.max(columns.position(x + tile.rows - 1, columns.size - 1)) < width;
        if inside {
            let channels = self.shape.in_channels;
            tile.a =
                self.input.as_ptr().wrapping_add(((image * height + top) * width + left) * channels + slab.part.start);
            tile.a_row_stride = columns.stride.wrapping_mul(channels);
            tile.a_tap_stride = rows.dilation.wrapping_mul(width * channels);
        }
        inside
    }

    fn list_taps(&mut self, taps: Range<usize>, row: usize) {
        let ([image, y, x], [height, width], [rows, columns]) = (self.next, self.shape.input, self.shape.window);
        let (mut i, mut j) =
            if taps.start == 0 { (0, 0) } else { (taps.start / columns.size, taps.start % columns.size) };
        for pointers in &mut self.pointers[..taps.len()] {
            let (y, x) = (rows.position(y, i), columns.position(x, j));
            pointers[row] = if y < height && x < width {
                self.input.as_ptr().wrapping_add(((image * height + y) * width + x) * self.shape.in_channels)
            } else {
                self.zeros.as_ptr()
            };
            (i, j) = if j + 1 == columns.size { (i + 1, 0) } else { (i, j + 1) };
        }
    }

    fn list_filter_rows(&mut self, filter_rows: Range<usize>, row: usize, patched: &mut usize) {
        let ([image, y, x], [height, width], [rows, columns]) = (self.next, self.shape.input, self.shape.window);
        let (taps, channels) = (columns.taps(x, width), self.shape.in_channels);
        let run_len = columns.size * channels;
        for (pointers, i) in self.pointers.iter_mut().zip(filter_rows) {
            let y = rows.position(y, i);
            if y >= height || taps.is_empty() {
                pointers[row] = self.zeros.as_ptr();
                continue;
            }
            let first = ((image * height + y) * width + columns.position(x, taps.start)) * channels;
            let inside = &self.input[first..first + taps.len() * channels];
            if taps.len() == columns.size {
                pointers[row] = inside.as_ptr();
                continue;
            }
            // SAFETY: the patches of a tile are disjoint, and the last tile's are no longer in use.
            let patch = unsafe { self.patches.slice(*patched..*patched + run_len) };
            patch.fill(0.0);
            patch[taps.start * channels..taps.end * channels].copy_from_slice(inside);
            pointers[row] = patch.as_ptr();
            *patched += run_len;
        }
    }
}
