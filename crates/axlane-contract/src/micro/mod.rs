//! Register-tile microkernels, for building products and convolutions.
//!
//! [`Microkernels::run`] multiplies up to [`mr`](Microkernels::mr) rows of A, read where they lie, by panels of B.
//! A panel is [`nr`](Microkernels::nr) columns wide. Each result is one chain of multiply-adds in order of depth, so
//! its bits do not depend on how rows and columns are cut into tiles. A chain of more than about 1,000 terms loses digits:
//! cut a deeper sum into blocks, and see [`LongSum`].
//!
//! ```
//! use axlane_contract::micro::{Microkernels, Tile};
//! use axlane_contract::{PackedWeights, Strides, WeightSource};
//! use axlane_simd::Isa;
//! use axlane_threads::Pool;
//!
//! // Two taps of one channel each, for one output pixel with one output channel.
//! let filter = [WeightSource::f32(&[10.0, 100.0], 1, Strides::row_major(1))];
//! let filter = PackedWeights::pack(Isa::best(), 2, &filter, Pool::serial())?;
//! let (image, mut out) = ([1.0, 2.0, 3.0], [0.0]);
//! let pointers = [&raw const image[0], &raw const image[2]];
//!
//! let mut tile = Tile::new();
//! (tile.rows, tile.cols, tile.taps, tile.depth) = (1, 1, 2, 1);
//! (tile.a_pointers, tile.a_tap_stride) = (pointers.as_ptr(), 1);
//! tile.b = filter.panels(0, 0);
//! tile.c = out.as_mut_ptr();
//! // SAFETY: each pointer covers the extent that the tile's sizes give it.
//! unsafe { Microkernels::of(filter.isa()).run(&tile) };
//! assert_eq!(out, [310.0]);
//! # Ok::<(), axlane_contract::Error>(())
//! ```

mod kernel;
mod long_sum;
mod pairs;
#[macro_use]
mod table;
mod tiles;

use std::ptr;

use axlane_simd::{Simd, Vector};
pub(crate) use kernel::{Bf16, F16, Weight};
pub use long_sum::LongSum;
pub use table::Microkernels;
pub(crate) use tiles::panel_width;

use crate::WeightType;
pub use crate::pack::pack_columns;

/// No level's tile has more rows than this.
pub const MAX_MR: usize = 6;
/// No level's panel has more columns than this, and every panel's width divides it.
pub const MAX_NR: usize = 64;

/// Where a tile finds B: element `(k, n)` is `n / nr * panel_stride + k * depth_stride + n % nr` elements from `start`.
///
/// A last panel that is not full must still be readable: to a whole number of vectors for `f32`, and to its full width
/// for 16-bit types. What lies there has no effect on the result.
#[derive(Clone, Copy, Debug)]
pub struct Panels {
    /// The first element, aligned to its type.
    pub start: *const u8,
    /// The type of the elements.
    pub element: WeightType,
    /// Elements from one panel to the next.
    pub panel_stride: usize,
    /// Elements from one row of a panel to the next. The fastest is `nr`.
    pub depth_stride: usize,
}

impl Panels {
    /// Panels of `f32`.
    pub const fn f32(start: *const f32, panel_stride: usize, depth_stride: usize) -> Self {
        Self { start: start.cast(), element: WeightType::F32, panel_stride, depth_stride }
    }
}

/// The arguments of one microkernel call. Strides count elements.
///
/// For each of `rows` by `cols` results, the kernel sums `A(row, tap, k) * B(tap * depth + k, col)` over every tap and
/// every `k` below `depth`, and then adds C if it is to `accumulate`. It stores `clamp(alpha * sum + bias + residual)` in C.
/// Leave those four at their defaults until the last block of the sum.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Tile {
    /// From 1 to `mr`.
    pub rows: usize,
    /// Any number: the kernel walks as many panels as it takes.
    pub cols: usize,
    /// The number of runs that make up a row of A. The default is 1.
    pub taps: usize,
    /// The length of each run.
    pub depth: usize,

    /// Without `a_pointers`, a run starts at `a + row * a_row_stride + tap * a_tap_stride`.
    pub a: *const f32,
    /// See `a`.
    pub a_row_stride: usize,
    /// Unless this is null, a run starts at `a_pointers[tap * a_tap_stride + row] + a_offset`.
    pub a_pointers: *const *const f32,
    /// See `a_pointers`.
    pub a_offset: usize,
    /// See `a` and `a_pointers`.
    pub a_tap_stride: usize,
    /// From one value of a run to the next. The default, and the fastest, is 1.
    pub a_depth_stride: usize,

    /// The right operand, `taps * depth` rows deep.
    pub b: Panels,

    /// The first result. The results of a row are contiguous.
    pub c: *mut f32,
    /// From one row of results to the next.
    pub c_row_stride: usize,
    /// Whether what C holds is added to the sums.
    pub accumulate: bool,

    /// The factor of the sums. The default is 1.
    pub alpha: f32,
    /// One value per column, or null.
    pub bias: *const f32,
    /// One value per result, or null. It may be C itself.
    pub residual: *const f32,
    /// From one row of the residual to the next.
    pub residual_row_stride: usize,
    /// The lowest and highest result. NaN is kept.
    pub clamp: Option<[f32; 2]>,

    /// Memory to fetch into cache meanwhile, such as the next block of weights, or null. It need not be valid.
    pub prefetch: *const u8,
    /// Bytes by which `prefetch` advances for each row of each panel: at most the size of such a row.
    pub prefetch_step: usize,
    /// Whether to fetch each panel's results and residual while summing. It pays when they are not in L2.
    pub prefetch_results: bool,
    /// Makes that fetch the results this many rows further down instead, such as the next tile's.
    pub prefetch_rows_below: usize,
}

impl Tile {
    /// An empty tile, with null pointers and no epilogue.
    #[inline(always)]
    pub const fn new() -> Self {
        Self {
            rows: 0,
            cols: 0,
            taps: 1,
            depth: 0,
            a: ptr::null(),
            a_row_stride: 0,
            a_pointers: ptr::null(),
            a_offset: 0,
            a_tap_stride: 0,
            a_depth_stride: 1,
            b: Panels::f32(ptr::null(), 0, 0),
            c: ptr::null_mut(),
            c_row_stride: 0,
            accumulate: false,
            alpha: 1.0,
            bias: ptr::null(),
            residual: ptr::null(),
            residual_row_stride: 0,
            clamp: None,
            prefetch: ptr::null(),
            prefetch_step: 0,
            prefetch_results: false,
            prefetch_rows_below: 0,
        }
    }
}

impl Default for Tile {
    fn default() -> Self {
        Self::new()
    }
}

/// Which weights are not whole sixteenths. Sums over a column that has no other are often exact, and programs rely on
/// that, so an algorithm that rounds in its own way must leave such a column alone.
#[inline(always)]
pub fn has_fraction<V: Vector>(weights: V) -> V::Mask {
    // Adding this rounds to sixteenths, as every larger number already is.
    let (rounder, sizes) = (weights.simd().splat((1 << 19) as f32), weights.abs());
    weights.simd().zero().lt((sizes + rounder - rounder - sizes).abs()) & sizes.lt(rounder)
}
