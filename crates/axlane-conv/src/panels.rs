//! Weights in the microkernel's panels, and the loop that multiplies rows by a block of them.
//!
//! A packed filter is a sequence of slabs: parts of the sum for direct convolution, positions in a tile for Winograd's.
//! A slab is `[group][panel][depth][nr]`, with each group's last panel padded by zeros. The weights of a block of output
//! channels are therefore contiguous within each slab.

use std::ops::Range;

use axlane_contract::micro::{Microkernels, Panels, Tile};

use crate::FilterKey;

/// The last tiles of rows in a sweep that share the fetching of the next weights.
const PREFETCHING_TILES: usize = 8;

/// How output channels map to panels, which are numbered through all groups.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Columns {
    pub(crate) kernels: &'static Microkernels,
    pub(crate) nr: usize,
    pub(crate) panels: usize,
    group_panels: usize,
    group_inputs: usize,
    group_outputs: usize,
}

/// Panels cut into blocks. The last block takes whatever is left.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Blocks {
    pub(crate) count: usize,
    size: usize,
    panels: usize,
}

impl Blocks {
    pub(crate) fn panels(&self, block: usize) -> Range<usize> {
        block * self.size..if block + 1 == self.count { self.panels } else { (block + 1) * self.size }
    }
}

impl Columns {
    pub(crate) fn new(key: &FilterKey) -> Self {
        let kernels = Microkernels::of(key.isa);
        let (nr, FilterKey { group_inputs, group_outputs, .. }) = (kernels.nr(), *key);
        let group_panels = group_outputs.div_ceil(nr);
        let (panels, group_panels) = (key.groups * group_panels, group_panels.max(1));
        Self { kernels, nr, panels, group_panels, group_inputs, group_outputs }
    }

    /// The output channels of some panels.
    pub(crate) fn channels(&self, panels: Range<usize>) -> Range<usize> {
        let first = |panel| panel / self.group_panels * self.group_outputs + panel % self.group_panels * self.nr;
        first(panels.start)..first(panels.end)
    }

    /// Blocks of about `channels` output channels. None is narrower than a vector, unless all together are.
    pub(crate) fn blocks(&self, channels: usize) -> Blocks {
        let lanes = self.kernels.lanes();
        let size = if self.panels > self.group_panels && !self.group_outputs.is_multiple_of(self.nr) {
            channels.max(lanes).div_ceil(self.group_outputs).saturating_mul(self.group_panels)
        } else {
            channels.div_ceil(self.nr)
        };
        let size = size.min(self.panels).max(1);
        let mut blocks = Blocks { count: self.panels.div_ceil(size), size, panels: self.panels };
        if blocks.count > 1 && self.channels(blocks.panels(blocks.count - 1)).len() < lanes {
            blocks.count -= 1;
        }
        blocks
    }

    /// The weights of `panels` in the slab that holds `rows` of the whole packed filter.
    pub(crate) fn weights<'a>(&self, packed: &'a [f32], rows: Range<usize>, panels: &Range<usize>) -> &'a [f32] {
        &packed[self.span(rows, panels)]
    }

    /// Where [`weights`](Self::weights) lie.
    pub(crate) fn span(&self, rows: Range<usize>, panels: &Range<usize>) -> Range<usize> {
        let at = |panel| (rows.start * self.panels + panel * rows.len()) * self.nr;
        at(panels.start)..at(panels.end)
    }

    /// Prepares to multiply `rows` rows by `weights`, which are those of `panels`, while fetching `next` into cache.
    #[inline]
    pub(crate) fn sweep(&self, panels: &Range<usize>, rows: usize, weights: &[f32], next: &[f32]) -> Sweep<'_> {
        let tiles = rows.div_ceil(self.kernels.mr());
        let fetching = tiles.min(PREFETCHING_TILES);
        let (group, panel) = (panels.start / self.group_panels, panels.start % self.group_panels);
        Sweep {
            columns: self,
            weights: weights.as_ptr(),
            panel_len: weights.len() / panels.len(),
            panels: panels.len(),
            first_group: group,
            first_panel: panel,
            idle_tiles: if next.is_empty() { tiles } else { tiles - fetching },
            ahead: next.as_ptr().cast(),
            step: (self.nr * size_of::<f32>()).div_ceil(fetching),
        }
    }
}

/// Multiplies successive tiles of rows by one block of weights.
pub(crate) struct Sweep<'a> {
    columns: &'a Columns,
    weights: *const f32,
    panel_len: usize,
    panels: usize,
    first_group: usize,
    /// Within the first group.
    first_panel: usize,
    /// The tiles still to come before prefetching starts.
    idle_tiles: usize,
    ahead: *const u8,
    step: usize,
}

impl Sweep<'_> {
    /// Computes the block's channels of one tile of rows.
    ///
    /// # Safety
    /// `tile` must be valid for the microkernel but for its columns, weights and prefetching. Its A must point at the
    /// first group's input, and its results, bias and residual at the block's first channel.
    #[inline(always)]
    pub(crate) unsafe fn run(&mut self, mut tile: Tile) {
        let Columns { kernels, nr, group_panels, group_inputs, group_outputs, .. } = *self.columns;
        let skip_inputs = |tile: &mut Tile, count: usize| {
            (tile.a, tile.a_offset) = (tile.a.wrapping_add(count), tile.a_offset + count);
        };
        let skip =
            |values: *const f32, count: usize| if values.is_null() { values } else { values.wrapping_add(count) };
        skip_inputs(&mut tile, self.first_group * group_inputs);
        tile.b = Panels::f32(self.weights, self.panel_len, nr);
        let (mut first, mut left) = (self.first_panel, self.panels);
        loop {
            let count = left.min(group_panels - first);
            tile.cols = (count * nr).min(group_outputs - first * nr);
            if self.idle_tiles == 0 {
                (tile.prefetch, tile.prefetch_step) = (self.ahead, self.step);
                self.ahead = self.ahead.wrapping_add(count * tile.taps * tile.depth * self.step);
            }
            // SAFETY: these panels lie in the block, and the caller vouches for the rest.
            unsafe { kernels.run(&tile) };
            (first, left) = (0, left - count);
            if left == 0 {
                break;
            }
            skip_inputs(&mut tile, group_inputs);
            tile.b.start = tile.b.start.wrapping_add(count * self.panel_len * size_of::<f32>());
            tile.c = tile.c.wrapping_add(tile.cols);
            (tile.bias, tile.residual) = (skip(tile.bias, tile.cols), skip(tile.residual, tile.cols));
        }
        self.idle_tiles = self.idle_tiles.saturating_sub(1);
    }
}
