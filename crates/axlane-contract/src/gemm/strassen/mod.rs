//! One level of Strassen's algorithm in Winograd's form: seven products of half the size, in place of eight.
//!
//! The halves are interleaved, so the usual packing of B serves. They are the even and odd rows of A, the even and odd
//! panels of B, and the two halves of each block of depth. No choice of tasks changes which values meet.
//!
//! | Product | Left | Right | Is added to |
//! |---|---|---|---|
//! | 0 | `A11` | `B11` | `C11`, `C12`, `C21`, `C22` |
//! | 1 | `S1 = A21 + A22` | `T1 = B12 - B11` | `C12`, `C22` |
//! | 2 | `S2 = S1 - A11` | `T2 = B22 - T1` | `C12`, `C21`, `C22` |
//! | 3 | `A22` | `B21 - T2` | `C21` |
//! | 4 | `A12` | `B21` | `C11` |
//! | 5 | `A12 - S2` | `B22` | `C12` |
//! | 6 | `A21 - A11` | `B12 - B22` | `C21`, `C22` |
//!
//! A large value would pass its rounding error to whatever it is added to. Rows of A are therefore scaled to like
//! sizes. The plain product takes weights that are not [even and dense](evenness), rows of A in which a few values
//! outweigh all others, and results that are small against the products which cancelled to give them.

pub(crate) mod evenness;
mod kernel;
mod left;
mod task;

use std::ops::Range;

use axlane_simd::{Isa, Level};

use super::{GemmShape, Product, RhsLayout};
use crate::{PackedWeights, WeightType, layout::LINE, micro::panel_width};

/// The level whose gain has been measured. No other has these kernels compiled.
const LEVEL: Level = Level::Avx2;
const LANES: usize = 8;
const NR: usize = panel_width(LEVEL);
const PRODUCTS: usize = 7;
/// The most pairs of rows in a tile.
const TILE_PAIRS: usize = 6;

/// From here on, any number of pairs makes tiles of 4 or more.
const MIN_PAIRS: usize = 8;
/// From here on, the first tile is whole. With 16-bit weights it forms all seven right operands, so fewer would not pay.
const MIN_HALF_PAIRS: usize = 14;
/// Threads do not cut bands shorter than this.
const THREAD_PAIRS: usize = 28;
/// With fewer columns or less depth, the additions take about what the eighth product would.
const MIN_SIDE: usize = 192;
/// Few rows gain less, and need more columns to repay their sums.
const MIN_RESULTS: usize = 6 << 10;
/// A band of A spans the whole depth, so this bounds the scratch.
const MAX_DEPTH: usize = 8192;
/// Values in a band's left operands. They are read in order, so L3 is near enough.
const BAND_VALUES: usize = 256 << 10;
/// Each band forms the sums of B again, which costs about as much as one pair of rows.
const BAND_PAIRS: Range<usize> = 40..96;
/// Each thread forms the sums of a band of A again, which costs about as much as six columns.
const THREAD_COLS: usize = 384;
const TASKS_PER_THREAD: usize = 32;

/// Whether weights of this level and size could take the algorithm.
pub(crate) fn suits(isa: Isa, depth: usize, depth_block: usize, cols: usize) -> bool {
    isa.level() == LEVEL
        && cols >= MIN_SIDE
        && (MIN_SIDE..=MAX_DEPTH).contains(&depth)
        && [depth, depth_block].iter().all(|rows| rows.is_multiple_of(2 * LANES))
}

/// The plan of one product. A task is some columns of a band of rows.
#[derive(Clone, Debug)]
pub(super) struct Strassen {
    /// For the columns after the last pair of panels, and for the results that cannot be trusted.
    plain: Product,
    shape: GemmShape,
    pub threads: usize,
    bands: usize,
    task_cols: usize,
    tasks_across: usize,
    /// One thread's scratch after its first line: the rows' factors, a sum of B, the products and the left operands.
    scratch: [usize; 4],
}

impl Strassen {
    /// `None` where the plain product is faster or more exact.
    pub(super) fn new(shape: GemmShape, weights: &PackedWeights, threads: usize) -> Option<Self> {
        let (GemmShape { m, n, k, a, .. }, threads) = (shape, threads.max(1));
        let pairs = m.div_ceil(2);
        let fewest = if weights.element() == WeightType::F32 { MIN_PAIRS } else { MIN_HALF_PAIRS };
        if !weights.suits_strassen() || a.col != 1 || m < 2 * fewest || m.saturating_mul(n) < MIN_RESULTS {
            return None;
        }
        let tallest = (BAND_VALUES / (PRODUCTS * k / 2)).clamp(BAND_PAIRS.start, BAND_PAIRS.end);
        let mut bands = pairs.div_ceil(tallest);
        if bands > 1 || n / threads < THREAD_COLS {
            // Threads that have bands of their own neither repeat each other's sums of A nor read each other's rows.
            bands = bands.next_multiple_of(threads).min(pairs / THREAD_PAIRS).max(bands);
        }
        let wanted = if threads == 1 { 1 } else { (threads * TASKS_PER_THREAD).div_ceil(bands) };
        let task_cols = (n / (2 * NR)).div_ceil(wanted) * 2 * NR;
        let band = pairs.div_ceil(bands);
        let plain = Product::new(weights.isa(), GemmShape { m: 1, ..shape }, RhsLayout::of(weights), 1, 1);
        let scratch = [
            (2 * band).next_multiple_of(LINE),
            weights.depth_block() / 2 * NR,
            PRODUCTS * band * NR,
            PRODUCTS * band * k / 2 + kernel::LEFT_AHEAD,
        ];
        Some(Self { plain, shape, threads, bands, task_cols, tasks_across: n.div_ceil(task_cols), scratch })
    }

    pub(super) fn tasks(&self) -> usize {
        self.bands * self.tasks_across
    }

    /// Per thread.
    pub(super) fn scratch_len(&self) -> usize {
        LINE + self.scratch.iter().sum::<usize>().next_multiple_of(LINE)
    }

    /// Notes that no thread's scratch holds a band of A yet.
    pub(super) fn start(&self, scratch: &mut [f32]) {
        scratch.iter_mut().step_by(self.scratch_len()).for_each(|held| *held = 0.0);
    }
}

/// Cuts a band's pairs of rows into the fewest tiles of 4 to 6.
#[inline(always)]
fn tiles(pairs: usize) -> impl Iterator<Item = Range<usize>> {
    let mut start = 0;
    std::iter::from_fn(move || {
        let count = match pairs - start {
            0 => return None,
            left @ ..=TILE_PAIRS => left,
            8 => 4,
            9 | 13 => 5,
            7 => unreachable!("a band has at least {MIN_PAIRS} pairs"),
            _ => TILE_PAIRS,
        };
        start += count;
        Some(start - count..start)
    })
}
