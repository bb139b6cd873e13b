//! The microkernel's body, generic over the level, the weights' type and the tile's size.

// Indexing by constants is what keeps the sums in registers.
#![expect(clippy::needless_range_loop)]

use std::{ptr, slice};

use axlane_simd::{Simd, SimdOp, Vector, prefetch};

use super::{MAX_MR, MAX_NR, Panels, Tile, pairs, tiles};
use crate::WeightType;

const LINE_BYTES: usize = 64;
const UNROLL: usize = 4;
/// Rows of a panel that cover the latency of L2.
const LOOKAHEAD: usize = 8;
/// Bytes of each of several panels that cover the latency of main memory.
const STREAM_AHEAD: usize = 1024;

/// A type that panels hold.
pub(crate) trait Weight: Sized {
    const TYPE: WeightType;

    /// # Safety
    /// `source` must be readable for one vector's lanes.
    unsafe fn load<S: Simd>(simd: S, source: *const Self) -> S::F32;
}

#[repr(transparent)]
pub(crate) struct F16(u16);
#[repr(transparent)]
pub(crate) struct Bf16(u16);

macro_rules! weights {
    ($($type:ty => $variant:ident, $load:ident;)*) => {$(
        impl Weight for $type {
            const TYPE: WeightType = WeightType::$variant;

            #[inline(always)]
            unsafe fn load<S: Simd>(simd: S, source: *const Self) -> S::F32 {
                // SAFETY: the caller vouches for the extent.
                unsafe { simd.$load(source.cast()) }
            }
        }
    )*};
}

weights! {
    f32 => F32, load_ptr;
    F16 => F16, load_f16_ptr;
    Bf16 => Bf16, load_bf16_ptr;
}

type Sums<S, const ROWS: usize, const VECTORS: usize> = [[<S as Simd>::F32; VECTORS]; ROWS];

/// Computes columns `first..end` of a tile. Only a call for one last group of columns may leave it partly empty.
///
/// # Safety
/// As for [`Microkernels::run`](super::Microkernels::run).
#[inline(always)]
pub(super) unsafe fn multiply<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    tile: &Tile,
    first: usize,
    end: usize,
) {
    let nr = const { tiles::panel_width(S::LEVEL) };
    let partial = end - first < VECTORS * S::LANES;
    if const {
        let one_panel = VECTORS * S::LANES == tiles::panel_width(S::LEVEL);
        S::HAS_FMA && ROWS == MAX_MR && one_panel && size_of::<W>() == 4
    } {
        // The main tile is compiled once more for the commonest arguments, which halves the set-up of each panel.
        let plain = tile.taps == 1 && tile.a_pointers.is_null() && tile.a_depth_stride == 1;
        if plain && !partial && tile.b.depth_stride == nr && tile.depth.is_multiple_of(UNROLL) {
            let (b, depth) = (Panels { depth_stride: nr, ..tile.b }, tile.depth / UNROLL * UNROLL);
            let tile = Tile { taps: 1, a_pointers: ptr::null(), a_depth_stride: 1, b, depth, ..*tile };
            // SAFETY: the tile is the same.
            return unsafe { walk_panels::<S, W, ROWS, VECTORS>(simd, &tile, first, end, false) };
        }
    }
    // SAFETY: the caller vouches for the tile.
    unsafe { walk_panels::<S, W, ROWS, VECTORS>(simd, tile, first, end, partial) }
}

#[inline(always)]
unsafe fn walk_panels<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    tile: &Tile,
    first: usize,
    end: usize,
    partial: bool,
) {
    let nr = const { tiles::panel_width(S::LEVEL) };
    let mut ahead = tile.prefetch.wrapping_add(first / nr * tile.taps * tile.depth * tile.prefetch_step);
    let mut col = first;
    while col < end {
        let mut sums: Sums<S, ROWS, VECTORS> = [[simd.zero(); VECTORS]; ROWS];
        if tile.prefetch_results {
            let (below, cols) = (tile.prefetch_rows_below, VECTORS * S::LANES);
            prefetch_rows::<ROWS>(tile.c.wrapping_add(col), tile.c_row_stride, below, cols);
            if !tile.residual.is_null() {
                prefetch_rows::<ROWS>(tile.residual.wrapping_add(col), tile.residual_row_stride, below, cols);
            }
        }
        // SAFETY: each step touches only the tile's rows and the columns from `col` to `end`.
        unsafe {
            if const { S::HAS_FMA && VECTORS * S::LANES > tiles::panel_width(S::LEVEL) } && streams::<S, W>(tile) {
                stream_products::<S, W, ROWS, VECTORS>(simd, tile, col, &mut sums);
            } else {
                add_products::<S, W, ROWS, VECTORS>(simd, tile, col, &mut sums, &mut ahead);
            }
            pairs::swap_sums::<S, W, ROWS, VECTORS>(&mut sums);
            if partial {
                let spill = sums;
                simd.outline(Edge { tile, first, end, spill: spill.as_ptr().cast(), vectors: VECTORS });
            } else {
                store::<S, ROWS, VECTORS>(simd, tile, col, sums);
            }
        }
        col += VECTORS * S::LANES;
    }
}

#[inline(always)]
fn prefetch_rows<const ROWS: usize>(matrix: *const f32, row_stride: usize, first_row: usize, cols: usize) {
    for row in 0..ROWS {
        for col in (0..cols).step_by(LINE_BYTES / size_of::<f32>()) {
            prefetch(matrix.wrapping_add((first_row + row).wrapping_mul(row_stride).wrapping_add(col)));
        }
    }
}

#[inline(always)]
unsafe fn add_products<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    tile: &Tile,
    col: usize,
    sums: &mut Sums<S, ROWS, VECTORS>,
    ahead: &mut *const u8,
) {
    let nr = const { tiles::panel_width(S::LEVEL) };
    let (panel_stride, panels) = (tile.b.panel_stride, (VECTORS * S::LANES).div_ceil(nr));
    let mut b = tile.b.start.cast::<W>().wrapping_add(col / nr * panel_stride);
    let contiguous = S::HAS_FMA && tile.a_depth_stride == 1 && tile.b.depth_stride == nr;
    for tap in 0..tile.taps {
        let mut a = [tile.a; ROWS];
        for row in 0..ROWS {
            a[row] = if tile.a_pointers.is_null() {
                tile.a.wrapping_add(row * tile.a_row_stride + tap * tile.a_tap_stride)
            } else {
                // SAFETY: the table has an entry for each row of each tap.
                unsafe { *tile.a_pointers.add(tap * tile.a_tap_stride + row) }.wrapping_add(tile.a_offset)
            };
        }
        let (mut k, mut left) = (0, tile.depth);
        if contiguous {
            let mut step = tile.prefetch_step * panels;
            let lines = (VECTORS * S::LANES * size_of::<W>()).div_ceil(LINE_BYTES);
            // With nothing else to fetch, the same instructions bring the panel itself from L2 a little early.
            if tile.prefetch.is_null() {
                (*ahead, step) = (b.wrapping_add(LOOKAHEAD * nr).cast(), nr * size_of::<W>());
            }
            let whole = left - left % UNROLL;
            while k != whole {
                for index in 0..UNROLL {
                    for line in 0..lines {
                        prefetch(ahead.wrapping_add(index * step + line * LINE_BYTES));
                    }
                    // SAFETY: `k + UNROLL` is within the run.
                    unsafe {
                        add_row::<S, W, ROWS, VECTORS>(simd, &a, k + index, b.add(index * nr), panel_stride, sums)
                    };
                }
                *ahead = ahead.wrapping_add(UNROLL * step);
                b = b.wrapping_add(UNROLL * nr);
                k += UNROLL;
            }
            left -= whole;
        }
        for _ in 0..left {
            // SAFETY: `k` is within the run.
            unsafe { add_row::<S, W, ROWS, VECTORS>(simd, &a, k, b, panel_stride, sums) };
            b = b.wrapping_add(tile.b.depth_stride);
            k = k.wrapping_add(tile.a_depth_stride);
        }
    }
}

/// Whether the tile is alone in reading plain panels, which it then has to fetch from memory as it goes.
#[inline(always)]
fn streams<S: Simd, W: Weight>(tile: &Tile) -> bool {
    let nr = const { tiles::panel_width(S::LEVEL) };
    let is_plain = tile.taps == 1 && tile.a_pointers.is_null() && tile.a_depth_stride == 1;
    is_plain && tile.b.depth_stride == nr && (tile.prefetch.is_null() || tile.prefetch_step == nr * size_of::<W>())
}

/// As `add_products`, for a row or two that walk several panels at once and so wait for memory.
///
/// Each panel is fetched a little ahead of its use, and then the one that takes its place. Several short streams keep
/// more requests in flight than one stream through the next block does, and they land in L1.
#[inline(always)]
unsafe fn stream_products<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    tile: &Tile,
    col: usize,
    sums: &mut Sums<S, ROWS, VECTORS>,
) {
    let nr = const { tiles::panel_width(S::LEVEL) };
    let (panel_stride, panels, row_bytes) = (tile.b.panel_stride, VECTORS * S::LANES / nr, nr * size_of::<W>());
    let mut a = [tile.a; ROWS];
    for row in 0..ROWS {
        a[row] = tile.a.wrapping_add(row * tile.a_row_stride);
    }
    let mut b = tile.b.start.cast::<W>().wrapping_add(col / nr * panel_stride);
    let is_last = col + VECTORS * S::LANES >= tile.cols && !tile.prefetch.is_null();
    let next = if is_last { tile.prefetch } else { b.wrapping_add(panels * panel_stride).cast() };
    let whole = tile.depth - tile.depth % UNROLL;
    let turn = whole.saturating_sub((STREAM_AHEAD / row_bytes).next_multiple_of(UNROLL));
    let (mut k, mut ahead) = (0, b.cast::<u8>().wrapping_add(STREAM_AHEAD));
    while k != whole {
        if k == turn {
            ahead = next;
        }
        for panel in 0..panels {
            for line in 0..UNROLL * row_bytes / LINE_BYTES {
                prefetch(ahead.wrapping_add(panel * panel_stride * size_of::<W>() + line * LINE_BYTES));
            }
        }
        for index in 0..UNROLL {
            // SAFETY: `k + UNROLL` is within the run.
            unsafe { add_row::<S, W, ROWS, VECTORS>(simd, &a, k + index, b.add(index * nr), panel_stride, sums) };
        }
        (k, b, ahead) = (k + UNROLL, b.wrapping_add(UNROLL * nr), ahead.wrapping_add(UNROLL * row_bytes));
    }
    for k in whole..tile.depth {
        // SAFETY: `k` is within the run.
        unsafe { add_row::<S, W, ROWS, VECTORS>(simd, &a, k, b, panel_stride, sums) };
        b = b.wrapping_add(nr);
    }
}

/// Adds the products of one column of A and one row of B.
#[inline(always)]
unsafe fn add_row<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    a: &[*const f32; ROWS],
    k: usize,
    b: *const W,
    panel_stride: usize,
    sums: &mut Sums<S, ROWS, VECTORS>,
) {
    let nr = const { tiles::panel_width(S::LEVEL) };
    let mut weights = [simd.zero(); VECTORS];
    for vector in 0..VECTORS {
        let col = vector * S::LANES;
        // SAFETY: the caller vouches for this row of each panel.
        weights[vector] = unsafe { pairs::load::<S, W>(simd, b.add(col / nr * panel_stride), col % nr) };
    }
    for row in 0..ROWS {
        // SAFETY: the caller vouches for this column of A.
        let value = simd.splat(unsafe { *a[row].add(k) });
        for vector in 0..VECTORS {
            sums[row][vector] = value.mul_add(weights[vector], sums[row][vector]);
        }
    }
}

/// Adds to each sum its element of a matrix in memory.
#[inline(always)]
unsafe fn add_matrix<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    sums: &mut Sums<S, ROWS, VECTORS>,
    matrix: *const f32,
    row_stride: usize,
) {
    for row in 0..ROWS {
        for vector in 0..VECTORS {
            // SAFETY: the caller vouches for a whole tile of the matrix.
            let value = unsafe { simd.load_ptr(matrix.add(row * row_stride + vector * S::LANES)) };
            sums[row][vector] += value;
        }
    }
}

#[inline(always)]
unsafe fn store<S: Simd, const ROWS: usize, const VECTORS: usize>(
    simd: S,
    tile: &Tile,
    col: usize,
    mut sums: Sums<S, ROWS, VECTORS>,
) {
    macro_rules! each {
        (|$row:ident, $vector:ident| $body:expr) => {
            for $row in 0..ROWS {
                for $vector in 0..VECTORS {
                    $body;
                }
            }
        };
    }
    if tile.accumulate {
        // SAFETY: these are the tile's results.
        unsafe { add_matrix::<S, ROWS, VECTORS>(simd, &mut sums, tile.c.add(col), tile.c_row_stride) };
    }
    if tile.alpha != 1.0 {
        each!(|row, vector| sums[row][vector] *= simd.splat(tile.alpha));
    }
    for (matrix, stride) in [(tile.bias, 0), (tile.residual, tile.residual_row_stride)] {
        if !matrix.is_null() {
            // SAFETY: the operand covers the tile.
            unsafe { add_matrix::<S, ROWS, VECTORS>(simd, &mut sums, matrix.add(col), stride) };
        }
    }
    if let Some([low, high]) = tile.clamp {
        each!(|row, vector| sums[row][vector] = sums[row][vector].at_least(simd.splat(low)));
        each!(|row, vector| sums[row][vector] = sums[row][vector].at_most(simd.splat(high)));
    }
    let (c, stride) = (tile.c, tile.c_row_stride);
    // SAFETY: these are the tile's results.
    unsafe { each!(|row, vector| sums[row][vector].store_ptr(c.add(row * stride + col + vector * S::LANES))) }
}

/// Stores the spilled sums of a tile that ends inside a vector. One copy serves all of a level's kernels.
struct Edge<'a> {
    tile: &'a Tile,
    first: usize,
    end: usize,
    spill: *const f32,
    vectors: usize,
}

impl SimdOp for Edge<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let tile = self.tile;
        debug_assert!(self.end - self.first < MAX_NR);
        for col in (self.first..self.end).step_by(S::LANES) {
            let len = S::LANES.min(self.end - col);
            // SAFETY: the kernel's caller vouches for these columns of each operand; the spill holds the whole tile.
            unsafe {
                let bias = (!tile.bias.is_null()).then(|| slice::from_raw_parts(tile.bias.add(col), len));
                let bias_vector = simd.load_partial(bias.unwrap_or_default());
                for row in 0..tile.rows {
                    let spill = self.spill.add(row * self.vectors * S::LANES + col - self.first);
                    let c = tile.c.add(row * tile.c_row_stride + col);
                    let mut sum = simd.load_ptr(spill);
                    if tile.accumulate {
                        sum += simd.load_partial(slice::from_raw_parts(c, len));
                    }
                    sum *= simd.splat(tile.alpha);
                    if bias.is_some() {
                        sum += bias_vector;
                    }
                    if !tile.residual.is_null() {
                        let residual = tile.residual.add(row * tile.residual_row_stride + col);
                        sum += simd.load_partial(slice::from_raw_parts(residual, len));
                    }
                    if let Some([low, high]) = tile.clamp {
                        sum = sum.at_least(simd.splat(low)).at_most(simd.splat(high));
                    }
                    sum.store_partial(slice::from_raw_parts_mut(c, len));
                }
            }
        }
    }
}
