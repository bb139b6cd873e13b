//! How a convolution is cut into blocks, and the blocks into tasks.

use std::ops::Range;

use axlane_threads::Pool;
use serde::{Deserialize, Serialize};

/// The `f32` values in a cache line.
pub(crate) const LINE: usize = 16;
/// An array of up to this many values stays in L2 from one layer to the next.
pub(crate) const CACHED_VALUES: usize = 64 << 10;

/// One of the two loops over blocks of the output.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Axis {
    /// Output pixels, numbered row by row through the batch.
    Pixels,
    /// Output channels.
    Channels,
}

/// Which loops over blocks are shared among threads.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Parallel {
    /// Neither: the caller's thread does everything.
    None,
    /// The outer loop.
    Outer,
    /// Both loops, fused into one.
    Both,
}

/// The cache blocks of a convolution and the loops over them. It changes speed and scratch, never the result.
///
/// Sizes beyond the output's are cut down to it. Winograd convolution keeps each block's transformed input to one
/// thread when pixels are outermost and the loops are not fused; otherwise it transforms the whole input first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
#[non_exhaustive]
pub struct Tiling {
    /// The output pixels in a block. For Winograd convolution it counts tiles.
    pub pixels: usize,
    /// The output channels in a block, rounded up to whole panels. Depthwise blocks always hold every channel.
    pub channels: usize,
    /// The outer of the two loops.
    pub outer: Axis,
    /// The loops that run in parallel.
    pub parallel: Parallel,
}

impl Tiling {
    /// A tiling with these fields.
    pub const fn new(pixels: usize, channels: usize, outer: Axis, parallel: Parallel) -> Self {
        Self { pixels, channels, outer, parallel }
    }

    /// The pool that the loops run on.
    pub(crate) fn pool<'a>(&self, pool: &'a Pool) -> &'a Pool {
        if self.parallel == Parallel::None { Pool::serial() } else { pool }
    }

    /// Visits a grid of `[pixel, channel]` blocks, lending each visit `per_thread` values of scratch.
    pub(crate) fn for_each_block(
        &self,
        grid: [usize; 2],
        pool: &Pool,
        scratch: &mut [f32],
        per_thread: usize,
        visit: &(dyn Fn(Block, &mut [f32]) + Sync),
    ) {
        let inner = if self.outer == Axis::Pixels { grid[1] } else { grid[0] };
        let place = |index: usize| match self.outer {
            Axis::Pixels => [index / inner, index % inner],
            Axis::Channels => [index % inner, index / inner],
        };
        let per_task = if self.parallel == Parallel::Both { 1 } else { inner };
        self.pool(pool).for_each_with(grid[0] * grid[1] / per_task, scratch, per_thread, |task, scratch| {
            for index in task * per_task..(task + 1) * per_task {
                let [pixels, channels] = place(index);
                let next_channels = (index + 1 < grid[0] * grid[1]).then(|| place(index + 1)[1]);
                visit(Block { pixels, channels, next_channels }, scratch);
            }
        });
    }
}

/// A block of the output, by its numbers along the two axes.
#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) pixels: usize,
    pub(crate) channels: usize,
    /// The channels of the block that this thread will most likely visit next.
    pub(crate) next_channels: Option<usize>,
}

/// Piece number `index` of `0..len`, cut into pieces of `size`.
#[inline]
pub(crate) fn piece(index: usize, size: usize, len: usize) -> Range<usize> {
    index * size..len.min((index + 1) * size)
}

/// The size, a multiple of `unit`, that cuts `len` into at most `count` even pieces.
pub(crate) fn piece_size(len: usize, count: usize, unit: usize) -> usize {
    len.div_ceil(unit).div_ceil(count.max(1)).max(1) * unit
}

/// The part of `scratch` from its first whole cache line on.
pub(crate) fn aligned(scratch: &mut [f32]) -> &mut [f32] {
    let skip = scratch.as_ptr().addr().wrapping_neg() / size_of::<f32>() % LINE;
    scratch.get_mut(skip..).unwrap_or_default()
}
