//! Convolution as one matrix product whose left operand is read from the image where it lies.

mod gather;
mod slabs;

use std::ops::Range;
use std::ptr;

use axlane_contract::micro::{LongSum, MAX_MR, Tile};
use axlane_simd::Activation;
use axlane_threads::{Pool, SharedMut, is_interrupted};

use self::gather::Gather;
pub(crate) use self::slabs::MAX_DEPTH;
use self::slabs::Slabs;
use crate::filter::Matrix;
use crate::geometry::Shape;
use crate::panels::{Blocks, Columns};
use crate::plan::{Operands, Scratch};
use crate::tiling::{Axis, Block, CACHED_VALUES, LINE, Parallel, Tiling, piece, piece_size};
use crate::{Algorithm, FilterKey, Window, epilogue};

/// Values in a block of weights. Two blocks, the one in use and the one being fetched, share an L2 of 512 KB.
const BLOCK_WEIGHTS: usize = 36 << 10;
/// A filter of up to this many values stays in L2 while the image passes by.
const RESIDENT_WEIGHTS: usize = 66 << 10;
/// The pixels that meet each block of a larger filter.
const BLOCK_PIXELS: usize = 240;

pub(crate) fn packed_sizes(key: &FilterKey) -> [usize; 3] {
    let columns = Columns::new(key);
    [key.taps() * key.group_inputs, columns.panels, columns.nr]
}

pub(crate) fn pack(key: &FilterKey, filter: &Matrix<'_>, packed: &mut [f32], pool: &Pool) {
    let (columns, slabs, packed) = (Columns::new(key), Slabs::new(key), SharedMut::new(packed));
    pool.for_each(columns.panels, |panel| {
        let channels = columns.channels(panel..panel + 1);
        for slab in (0..slabs.count).map(|index| slabs.get(index)) {
            // SAFETY: this task alone writes this panel.
            let mut rest = unsafe { packed.slice(columns.span(slab.rows.clone(), &(panel..panel + 1))) };
            let (mut tap, mut input) = (slab.rows.start / key.group_inputs, slab.rows.start % key.group_inputs);
            while !rest.is_empty() {
                let target;
                (target, rest) = rest.split_at_mut(rest.len().min((key.group_inputs - input) * columns.nr));
                filter.transpose(channels.clone(), input * key.taps() + tap, key.taps(), columns.nr, target);
                (tap, input) = (tap + 1, 0);
            }
        }
    });
}

/// Cuts the output into blocks that suit the caches, and then finer until there are about `tasks`.
pub(crate) fn default_tiling(shape: &Shape, key: &FilterKey, threads: usize, tasks: usize) -> Tiling {
    let (columns, slabs, pixels) = (Columns::new(key), Slabs::new(key), shape.pixels());
    let (mr, depth) = (columns.kernels.mr(), shape.taps() * shape.group_inputs());
    let weights = depth.saturating_mul(shape.out_channels);
    let mut down = pixels.div_ceil(BLOCK_PIXELS).max(1);
    let mut across = match weights {
        ..=RESIDENT_WEIGHTS => 1,
        _ => columns.panels.div_ceil((BLOCK_WEIGHTS / slabs.depth() / columns.nr).max(1)),
    };
    // Threads should divide the larger operand between them, since each reads the whole of the other.
    let by_pixels = across == 1 && pixels >= 4 * mr * threads || shape.input_len() + shape.output_len() > weights;
    let (most_down, most_across) = ((pixels / (2 * mr)).max(1), columns.panels.max(1));
    if by_pixels {
        down = down.max(tasks.div_ceil(across)).next_multiple_of(threads).min(most_down);
        across = across.max(threads.div_ceil(down)).min(most_across);
    } else {
        across = across.max(tasks.min(2 * threads).div_ceil(down)).next_multiple_of(threads).min(most_across);
        down = down.max(threads.div_ceil(across)).min(most_down);
    }
    let outer = if by_pixels { Axis::Pixels } else { Axis::Channels };
    let channels = piece_size(shape.out_channels, across, columns.nr.min(shape.group_outputs()).max(1));
    Tiling::new(piece_size(pixels, down, mr), channels, outer, Parallel::Both)
}

/// A planned direct, pointwise or stem convolution.
#[derive(Clone, Debug)]
pub(crate) struct Direct {
    shape: Shape,
    key: FilterKey,
    tiling: Tiling,
    columns: Columns,
    blocks: Blocks,
    slabs: Slabs,
    sum: LongSum,
    /// The part of the scratch that holds the totals of a long sum.
    totals_len: usize,
    zeros: Vec<f32>,
}

impl Direct {
    pub(crate) fn new(shape: &Shape, key: &FilterKey, tiling: Tiling) -> Self {
        let (columns, slabs) = (Columns::new(key), Slabs::new(key));
        let padded = shape.window.iter().any(|window| window.pads != [0; 2]);
        let zeros = vec![0.0; if padded { slabs.run_len.max(shape.in_channels) } else { 0 }];
        let (blocks, sum) = (columns.blocks(tiling.channels), LongSum::new(slabs.count));
        let widest = [0, blocks.count - 1].map(|block| blocks.panels(block).len() * columns.nr).into_iter().max();
        let totals_len = sum.scratch_len(tiling.pixels * widest.unwrap_or(0)).next_multiple_of(LINE);
        Self { shape: *shape, key: *key, tiling, columns, blocks, slabs, sum, totals_len, zeros }
    }

    pub(crate) fn scratch(&self) -> Scratch {
        let patches = if self.key.algorithm == Algorithm::Stem { MAX_MR * self.slabs.depth() } else { 0 };
        Scratch { shared: 0, per_thread: self.totals_len + patches.next_multiple_of(LINE) }
    }

    pub(crate) fn run(&self, pool: &Pool, operands: &Operands<'_>, scratch: &mut [f32]) {
        let (pixels, size) = (self.shape.pixels(), self.tiling.pixels);
        let grid = [pixels.div_ceil(size), self.blocks.count];
        self.tiling.for_each_block(grid, pool, scratch, self.scratch().per_thread, &|block, scratch| {
            // SAFETY: the plan checked the operands, and blocks are disjoint.
            unsafe { self.run_block(operands, [0; 2], piece(block.pixels, size, pixels), block, scratch) }
        });
    }

    /// Whether each output pixel reads just the input pixel of the same number.
    pub(crate) fn is_dense(&self) -> bool {
        self.shape.window == [Window::UNIT; 2]
    }

    /// Computes, on this thread, the pixels from `first` on that fill the operands' output. The input is either whole,
    /// or for a dense convolution just those pixels.
    pub(crate) fn run_pixels(&self, operands: &Operands<'_>, first: usize, scratch: &mut [f32]) {
        let pixels = first..first + operands.output.len() / self.shape.out_channels;
        let whole = operands.input.len() == self.shape.input_len();
        assert!(whole || self.is_dense() && operands.input.len() == pixels.len() * self.shape.in_channels);
        assert!(pixels.end <= self.shape.pixels());
        // SAFETY: the plan checked the weights and the epilogue, and the assertions the rest.
        unsafe { self.run_span(operands, [if whole { 0 } else { first }, first], pixels, scratch) }
    }

    /// Computes every channel of some pixels on this thread.
    ///
    /// # Safety
    /// As for [`run_block`](Self::run_block).
    pub(crate) unsafe fn run_span(
        &self,
        operands: &Operands<'_>,
        origins: [usize; 2],
        pixels: Range<usize>,
        scratch: &mut [f32],
    ) {
        let most = if self.totals_len > 0 { self.tiling.pixels } else { pixels.len().max(1) };
        for first in pixels.clone().step_by(most) {
            for channels in 0..self.blocks.count {
                let block = Block { pixels: 0, channels, next_channels: None };
                // SAFETY: the caller vouches for these pixels.
                unsafe { self.run_block(operands, origins, first..pixels.end.min(first + most), block, scratch) }
            }
        }
    }

    /// `origins` are the numbers of the first pixels of the operands' input and output.
    ///
    /// # Safety
    /// The operands must hold these pixels and all that they read, and nothing else may use the block's output.
    unsafe fn run_block(
        &self,
        operands: &Operands<'_>,
        origins: [usize; 2],
        pixels: Range<usize>,
        block: Block,
        scratch: &mut [f32],
    ) {
        let (totals, patches) = scratch.split_at_mut(self.totals_len);
        let Operands { input, weights, ref epilogue, output } = *operands;
        let (columns, stride) = (&self.columns, self.shape.out_channels);
        let panels = self.blocks.panels(block.channels);
        let channels = columns.channels(panels.clone());
        let at = |values: Option<&[f32]>, offset: usize| values.map_or(ptr::null(), |values| values[offset..].as_ptr());
        let (limits, rest) = epilogue.split_activation();
        // While there are no weights to fetch, each tile fetches the next one's rows of a large input.
        let fetches_input = self.slabs.count == 1 && input.len() > CACHED_VALUES;
        let input_step =
            (MAX_MR * size_of::<f32>() * self.shape.groups).div_ceil(panels.len()).min(LINE * size_of::<f32>());
        let mut gather = (!self.is_dense())
            .then(|| Gather::new(&self.shape, self.key.algorithm, input, &self.zeros, SharedMut::new(patches)));

        for index in 0..self.slabs.count {
            let (slab, last) = (self.slabs.get(index), index + 1 == self.slabs.count);
            if is_interrupted(pixels.len() * panels.len() * columns.nr * slab.rows.len()) {
                return;
            }
            let results = output.as_ptr().wrapping_add((pixels.start - origins[1]) * stride + channels.start);
            // SAFETY: these are the block's results.
            unsafe { self.sum.carry(index, results, [pixels.len(), channels.len(), stride], totals) };
            let next = match block.next_channels {
                _ if !last => columns.weights(weights, self.slabs.get(index + 1).rows, &panels),
                Some(next) if next != block.channels || index > 0 => {
                    columns.weights(weights, self.slabs.get(0).rows, &self.blocks.panels(next))
                }
                _ => &[],
            };
            let mut sweep =
                columns.sweep(&panels, pixels.len(), columns.weights(weights, slab.rows.clone(), &panels), next);
            if let Some(gather) = &mut gather {
                gather.seek(pixels.start);
            }
            for rows in columns.kernels.row_tiles(pixels.clone()) {
                let corner = (rows.start - origins[1]) * stride + channels.start;
                let mut tile = Tile::new();
                (tile.rows, tile.taps, tile.depth) = (rows.len(), slab.runs.len(), slab.part.len());
                (tile.c, tile.c_row_stride, tile.accumulate) =
                    (output.as_ptr().wrapping_add(corner), stride, index > 0);
                if let Some(gather) = &mut gather {
                    gather.point(&slab, &mut tile);
                } else {
                    tile.a_row_stride = self.shape.in_channels;
                    tile.a =
                        input.as_ptr().wrapping_add((rows.start - origins[0]) * tile.a_row_stride + slab.part.start);
                    if fetches_input {
                        (tile.prefetch, tile.prefetch_step) =
                            (tile.a.wrapping_add(rows.len() * tile.a_row_stride).cast(), input_step);
                    }
                }
                tile.prefetch_results = self.shape.output_len() > CACHED_VALUES;
                if last {
                    tile.bias = at(epilogue.bias, channels.start);
                    (tile.residual, tile.residual_row_stride) =
                        (at(epilogue.residual, corner + origins[1] * stride), stride);
                    tile.clamp = (limits != epilogue::UNLIMITED).then_some(limits);
                }
                // SAFETY: the tile lies within the block, which the caller vouches for.
                unsafe { sweep.run(tile) };
                if last && rest != Activation::Identity {
                    let (runs, len) =
                        if channels.len() == stride { (1, rows.len() * stride) } else { (rows.len(), channels.len()) };
                    for first in (0..runs).map(|run| corner + run * stride) {
                        // SAFETY: these are the tile's results.
                        epilogue::activate(self.key.isa, rest, unsafe { output.slice(first..first + len) });
                    }
                }
            }
        }
    }
}
