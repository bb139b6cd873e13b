//! One task of a product: the loops around the microkernel.

use std::{ops::Range, ptr, slice};

use axlane_threads::is_interrupted;

use super::{Product, RhsLayout, blocking::A_BAND};
use crate::{
    EncodedRows, PackedWeights, Strides,
    epilogue::RawEpilogue,
    layout::{LINE, pieces, span},
    micro::{Panels, Tile},
    pack::{self, Source, Target},
};

/// What a [`Product`] runs on. It reads `weights` or `encoded` if it was planned for them, and otherwise `b`.
#[derive(Clone, Copy)]
pub(crate) struct Operands<'a> {
    pub a: *const f32,
    pub b: *const f32,
    pub weights: Option<&'a PackedWeights>,
    pub encoded: Option<EncodedRows<'a>>,
    pub out: *mut f32,
    pub epilogue: RawEpilogue,
}

/// A cache block of B, and the rows of A that meet it.
struct Block {
    rows: Range<usize>,
    cols: Range<usize>,
    depth: Range<usize>,
    panels: Panels,
    /// The block that is needed next, or null.
    next: *const u8,
}

impl Product {
    /// # Safety
    /// The operands must cover the plan's shape, and nothing else may use the task's part of the output meanwhile.
    pub(crate) unsafe fn run_task(&self, task: usize, operands: &Operands<'_>, scratch: &mut [f32]) {
        let (down, across) = if task == 0 { (0, 0) } else { (task / self.tasks_across, task % self.tasks_across) };
        let rows = span(down * self.task_rows, self.task_rows, self.shape.m);
        let cols = span(across * self.task_cols, self.task_cols, self.shape.n);
        // SAFETY: the caller vouches for the task's block.
        unsafe { self.run_block(rows, cols, operands, scratch) }
    }

    /// # Safety
    /// The operands must cover these rows, and nothing else may use this part of the output meanwhile.
    pub(super) unsafe fn run_block(
        &self,
        rows: Range<usize>,
        cols: Range<usize>,
        operands: &Operands<'_>,
        scratch: &mut [f32],
    ) {
        let (totals, scratch) = scratch.split_at_mut(self.totals_len);
        let (a_scratch, b_scratch) = scratch.split_at_mut(self.a_scratch_len);
        let stride = self.shape.out_row_stride;
        for cols in pieces(cols, self.block_cols) {
            // An empty sum still takes one pass, for the epilogue.
            for (index, depth) in pieces(0..self.shape.k.max(1), self.block_depth).enumerate() {
                if is_interrupted(rows.len() * cols.len().max(LINE) * depth.len()) {
                    return;
                }
                let depth = depth.start..depth.end.min(self.shape.k);
                let panels = Panels::f32(ptr::null(), 0, 0);
                let block = Block { rows: rows.clone(), cols: cols.clone(), depth, panels, next: ptr::null() };
                // SAFETY: the block lies within the shape, and its output within the task.
                unsafe {
                    let corner = operands.out.wrapping_add(rows.start * stride + cols.start);
                    self.sum.carry(index, corner, [rows.len(), cols.len(), stride], totals);
                    match (self.rhs, operands.weights) {
                        (RhsLayout::Strided(b), _) => self.by_strided(block, b, operands, a_scratch, b_scratch),
                        (RhsLayout::Encoded { rows_are_columns, .. }, _) => {
                            self.by_encoded(block, rows_are_columns, operands, a_scratch, b_scratch);
                        }
                        (_, Some(weights)) => self.by_packed(block, weights, operands, a_scratch, b_scratch),
                        (_, None) => unreachable!("a plan for packed weights is run with them"),
                    }
                }
            }
        }
    }

    unsafe fn by_packed(
        &self,
        mut block: Block,
        weights: &PackedWeights,
        operands: &Operands<'_>,
        a_scratch: &mut [f32],
        b_scratch: &mut [f32],
    ) {
        block.panels = weights.panels(block.depth.start, block.cols.start);
        if block.depth.end < self.shape.k {
            block.next = weights.panels(block.depth.end, block.cols.start).start;
        } else if block.cols.end < self.shape.n {
            block.next = weights.panels(0, block.cols.end).start;
        }
        if self.copies_b {
            let len = block.depth.len() * block.cols.len().next_multiple_of(self.kernels.nr());
            // SAFETY: a block's panels are contiguous, and these hold 16-bit values.
            let narrow = unsafe { slice::from_raw_parts(block.panels.start.cast(), len) };
            pack::widen(self.isa, weights.element(), narrow, &mut b_scratch[..len]);
            block.panels = Panels::f32(b_scratch.as_ptr(), block.panels.panel_stride, block.panels.depth_stride);
        }
        // SAFETY: the panels cover the block.
        unsafe { self.sweep(&block, operands, a_scratch) }
    }

    unsafe fn by_encoded(
        &self,
        mut block: Block,
        rows_are_columns: bool,
        operands: &Operands<'_>,
        a_scratch: &mut [f32],
        b_scratch: &mut [f32],
    ) {
        let encoded = operands.encoded.expect("a plan for encoded rows is run with them");
        let (depth, cols) = (block.depth.len(), block.cols.len());
        let (rows, values, strides) = match rows_are_columns {
            true => (&block.cols, &block.depth, Strides::col_major(depth)),
            false => (&block.depth, &block.cols, Strides::row_major(cols)),
        };
        let (panels, decoded) = b_scratch.split_at_mut(self.block_depth * self.block_cols);
        for (index, row) in rows.clone().enumerate() {
            encoded.decode(row, values.start, &mut decoded[index * values.len()..][..values.len()]);
        }
        let source = Source { start: decoded.as_ptr(), strides, rows: depth, cols };
        // SAFETY: the source was just written, and the panels then cover the block.
        unsafe {
            block.panels = pack::panels(self.isa, source, self.kernels.nr(), panels);
            self.sweep(&block, operands, a_scratch);
        }
    }

    unsafe fn by_strided(
        &self,
        mut block: Block,
        strides: Strides,
        operands: &Operands<'_>,
        a_scratch: &mut [f32],
        b_scratch: &mut [f32],
    ) {
        let (nr, Range { start, end }) = (self.kernels.nr(), block.cols);
        let corner = |col| operands.b.wrapping_add(strides.offset(block.depth.start, col));
        let packed_from = match (self.copies_b, (end - start) & (self.kernels.lanes() - 1)) {
            (true, _) => start,
            (false, 0) => end,
            // The kernel would read past the end of a row that stops inside a vector.
            (false, _) => start + ((end - start) & !(nr - 1)),
        };
        if packed_from > start {
            (block.cols, block.panels) = (start..packed_from, Panels::f32(corner(start), nr, strides.row));
            // SAFETY: these columns of B are adjacent, and make whole vectors.
            unsafe { self.sweep(&block, operands, a_scratch) };
        }
        if packed_from < end {
            let source =
                Source { start: corner(packed_from), strides, rows: block.depth.len(), cols: end - packed_from };
            // SAFETY: the source lies in B.
            unsafe {
                (block.cols, block.panels) = (packed_from..end, pack::panels(self.isa, source, nr, b_scratch));
                self.sweep(&block, operands, a_scratch);
            }
        }
    }

    /// Multiplies each tile of rows by the block's panels.
    unsafe fn sweep(&self, block: &Block, operands: &Operands<'_>, a_scratch: &mut [f32]) {
        let (shape, kernels) = (&self.shape, self.kernels);
        let last = block.depth.end == shape.k;
        let mut tile = Tile::new();
        (tile.cols, tile.depth, tile.b) = (block.cols.len(), block.depth.len(), block.panels);
        (tile.c_row_stride, tile.accumulate) = (shape.out_row_stride, block.depth.start > 0);

        // The last tiles of rows each fetch a share of the next block, so that it arrives just before it is needed.
        let (mut prefetch_from, mut share) = (usize::MAX, 0);
        if let (Some(weights), false) = (operands.weights, block.next.is_null()) {
            let row_bytes = kernels.nr() * weights.element().size();
            let tiles = block.rows.len().div_ceil(kernels.mr());
            tile.prefetch_step = row_bytes.div_ceil(tiles.min(8));
            prefetch_from = tiles.saturating_sub(8);
            share = tile.prefetch_step * tile.depth * tile.cols.div_ceil(kernels.nr());
        }
        let step = std::mem::take(&mut tile.prefetch_step);

        let mut index = 0;
        for band in pieces(block.rows.clone(), if a_scratch.is_empty() { block.rows.len() } else { A_BAND }) {
            let (mut a, mut strides) =
                (operands.a.wrapping_add(shape.a.offset(band.start, block.depth.start)), shape.a);
            if !a_scratch.is_empty() {
                let source = Source { start: a, strides, rows: band.len(), cols: tile.depth };
                strides = Strides::row_major(tile.depth.next_multiple_of(LINE));
                let copy = &mut a_scratch[..band.len() * strides.row];
                // SAFETY: the source lies in A, and the scratch was just sliced to hold it.
                unsafe { pack::pack(self.isa, source, Target::rows(copy.as_mut_ptr(), strides.row)) };
                a = copy.as_ptr();
            }
            (tile.a_row_stride, tile.a_depth_stride) = (strides.row, strides.col);
            for rows in kernels.row_tiles(band.clone()) {
                tile.rows = rows.len();
                tile.a = a.wrapping_add((rows.start - band.start) * strides.row);
                tile.c = operands.out.wrapping_add(rows.start * shape.out_row_stride + block.cols.start);
                if index >= prefetch_from {
                    (tile.prefetch, tile.prefetch_step) =
                        (block.next.wrapping_add((index - prefetch_from) * share), step);
                }
                (tile.prefetch_results, tile.prefetch_rows_below) = (rows.end < block.rows.end, rows.len());
                index += 1;
                if last {
                    operands.epilogue.configure(&mut tile, rows.start, block.cols.start);
                }
                // SAFETY: the tile lies within the block, which the caller vouches for.
                unsafe {
                    kernels.run(&tile);
                    if last {
                        operands.epilogue.finish(
                            self.isa,
                            operands.out,
                            shape.out_row_stride,
                            rows,
                            block.cols.clone(),
                        );
                    }
                }
            }
        }
    }
}
