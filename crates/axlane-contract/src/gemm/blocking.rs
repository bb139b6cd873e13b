//! How a product is cut into tasks and cache blocks, and which operands are copied.
//!
//! A task is a block of the output. It takes B one cache block at a time, and sweeps each tile of A's rows across that
//! block. Only the depth of a block changes the bits of the result, and the threads have no say in it.

use axlane_simd::Isa;
use axlane_tensor::{Encoding, Group};

use super::GemmShape;
use crate::{
    PackedWeights, Strides, WeightType,
    layout::{LINE, even_size},
    micro::{LongSum, Microkernels},
    tasks::{useful_tasks, useful_threads},
    weights::MAX_DEPTH_BLOCK,
};

/// Values in a block of B. Two blocks, the one in use and the one being prefetched, share an L2 of 512 KB with A and C.
const BLOCK: usize = 48 << 10;
/// The same for few rows, where only the first block's fetch cannot be hidden.
const SHORT_BLOCK: usize = 8 << 10;
/// Up to this many rows, a product waits for its weights more than for arithmetic.
const FEW_ROWS: usize = 24;
/// Rows in a task: their part of A stays in L3 while B passes by.
const TASK_ROWS: usize = 288;
/// Rows of a row-major B that few rows of A read side by side, each a stream for the hardware to prefetch.
const STREAMS: usize = 8;
/// Up to this depth, a product waits for its output more than for arithmetic, and so its tasks take whole rows.
const SHALLOW: usize = 16;
/// A B of up to this many values stays in L1 wherever it lies.
const SMALL_B: usize = 4 << 10;
/// Rows of A that are transposed together: whole tiles, and whole cache lines of the source.
pub(super) const A_BAND: usize = 48;

/// How B is stored.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RhsLayout {
    Packed {
        element: WeightType,
        depth_block: usize,
    },
    Strided(Strides),
    /// Rows of this encoding, which are B's columns or else its rows.
    Encoded {
        encoding: Encoding,
        rows_are_columns: bool,
    },
}

impl RhsLayout {
    pub(crate) fn of(weights: &PackedWeights) -> Self {
        Self::Packed { element: weights.element(), depth_block: weights.depth_block() }
    }
}

/// The depth of the blocks in which a sum over `k` encoded weights is taken.
pub(crate) fn decoded_depth(k: usize) -> usize {
    even_size(k, MAX_DEPTH_BLOCK / 2, Group::LEN)
}

/// The plan of one product, on checked sizes.
#[derive(Clone, Debug)]
pub(crate) struct Product {
    pub isa: Isa,
    pub kernels: &'static Microkernels,
    pub shape: GemmShape,
    pub rhs: RhsLayout,
    /// The threads that the tasks are meant for.
    pub threads: usize,
    /// Per thread.
    pub scratch_len: usize,
    pub(super) task_rows: usize,
    pub(super) task_cols: usize,
    pub(super) tasks_across: usize,
    pub(super) block_depth: usize,
    pub(super) block_cols: usize,
    /// Whether each block of B goes through scratch, to be packed or widened.
    pub(super) copies_b: bool,
    /// The part of the scratch that holds bands of A; 0 if A is read in place.
    pub(super) a_scratch_len: usize,
    pub(super) sum: LongSum,
    /// The part of the scratch that holds the totals of a long sum.
    pub(super) totals_len: usize,
    tasks: usize,
}

impl Product {
    /// Plans one of `batch` like products that share `threads` threads.
    pub(crate) fn new(isa: Isa, shape: GemmShape, rhs: RhsLayout, batch: usize, threads: usize) -> Self {
        let kernels = Microkernels::of(isa);
        let (GemmShape { m, n, k, a, .. }, mr, nr) = (shape, kernels.mr(), kernels.nr());
        let few_rows = m <= FEW_ROWS;
        let mut block = if few_rows { SHORT_BLOCK } else { BLOCK };
        let (copies_b, block_depth) = match rhs {
            RhsLayout::Packed { element, depth_block } => {
                (element != WeightType::F32 && (m > 4 * FEW_ROWS || !kernels.reads(element)), depth_block)
            }
            RhsLayout::Strided(b) if (b.col == 1 || n == 1) && k.saturating_mul(b.row.max(n)) <= SMALL_B => {
                (false, even_size(k, MAX_DEPTH_BLOCK, LINE))
            }
            RhsLayout::Strided(b) if b.col == 1 && m <= 2 * mr && n > 4 * nr => {
                block = STREAMS * 512;
                (false, STREAMS)
            }
            RhsLayout::Strided(b) => (b.col != 1 || m > 2 * mr, even_size(k, MAX_DEPTH_BLOCK / 2, LINE)),
            RhsLayout::Encoded { .. } => (true, decoded_depth(k)),
        };
        let block_depth = block_depth.min(k).max(1);
        // One or two rows walk several panels at once.
        let unit = match rhs {
            RhsLayout::Encoded { .. } => nr.max(Group::LEN),
            _ if m <= 2 && !copies_b => nr.max(8 * kernels.lanes()),
            _ => nr,
        };
        let widest = (block / block_depth).min(1024);

        // Waiting for a vector of B costs about as much as using it on a few rows.
        let work = [m + 4, n.div_ceil(kernels.lanes()), k + 4, batch].into_iter().fold(1, usize::saturating_mul);
        let threads = useful_threads(work, threads);
        let wanted = useful_tasks(work, threads).div_ceil(batch.max(1));
        // Packing a block again for every band of rows would cost more than A's trips to memory do.
        let tallest = if copies_b { 4 * TASK_ROWS } else { TASK_ROWS };
        let (mut down, mut across) = (m.div_ceil(tallest).max(1), n.div_ceil(widest.max(unit)).max(1));
        if few_rows {
            across = wanted;
        } else if down * across < wanted || threads > 1 && down * across < 4 * wanted {
            (down, across) =
                balance((down, across), (m, n.div_ceil(unit)), wanted, threads.min(wanted), copies_b && k > SHALLOW);
        }
        let task_rows = m.div_ceil(mr).div_ceil(down).max(1) * mr;
        let task_cols = n.div_ceil(unit).div_ceil(across).max(1) * unit;
        let mut block_cols = if few_rows { even_size(task_cols, widest, unit) } else { task_cols };
        // A block fetches only as much of the next as its own size, so a narrow one would leave a wide one cold.
        if m > 2
            && task_cols < n
            && task_cols < 4 * block_cols
            && !task_cols.is_multiple_of(block_cols)
            && matches!(rhs, RhsLayout::Packed { .. })
        {
            block_cols = unit;
        }

        let b_scratch_len = match rhs {
            RhsLayout::Encoded { .. } => 2 * block_depth * block_cols,
            _ if copies_b => block_depth * block_cols,
            RhsLayout::Strided(_) if n % kernels.lanes() != 0 => block_depth * nr,
            _ => 0,
        };
        let copies_a = a.col > LINE && a.row == 1 && m >= 8 && block_cols.min(n) > 2 * nr && block_depth >= LINE;
        let a_scratch_len = if copies_a { A_BAND * block_depth.next_multiple_of(LINE) } else { 0 };
        let sum = LongSum::new(k.div_ceil(block_depth));
        let totals_len = sum.scratch_len(task_rows.min(m) * block_cols.min(n)).next_multiple_of(LINE);
        let tasks_across = n.div_ceil(task_cols);
        Self {
            isa,
            kernels,
            shape,
            rhs,
            threads,
            scratch_len: totals_len + a_scratch_len + b_scratch_len.next_multiple_of(LINE),
            task_rows,
            task_cols,
            tasks_across,
            block_depth,
            block_cols,
            copies_b,
            a_scratch_len,
            sum,
            totals_len,
            tasks: m.div_ceil(task_rows) * tasks_across,
        }
    }

    pub(crate) fn tasks(&self) -> usize {
        self.tasks
    }
}

/// Cuts a grid of tasks finer until there are `wanted`, shared evenly by `threads`, or they would be too small.
fn balance(
    (mut down, mut across): (usize, usize),
    (rows, panels): (usize, usize),
    wanted: usize,
    threads: usize,
    copies_b: bool,
) -> (usize, usize) {
    let shortest = if copies_b { TASK_ROWS } else { TASK_ROWS / 6 };
    while down * across < wanted || (down * across) % threads != 0 {
        let starved = down * across < threads;
        if rows / (down + 1) >= shortest {
            down += 1;
        } else if panels / (across + 1) >= if starved { 1 } else { 2 } {
            across += 1;
        } else if starved && rows / (down + 1) >= 6 {
            down += 1;
        } else {
            break;
        }
    }
    (down, across)
}
