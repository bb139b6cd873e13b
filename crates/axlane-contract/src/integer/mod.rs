//! Exact products of 8-bit matrices.

mod kernel;
mod quantize;
mod requantize;
mod results;
mod rows;
mod task;
mod weights;

use axlane_simd::Isa;
use axlane_threads::Pool;

pub use self::{
    kernel::IntStrip,
    quantize::{Quantization, quantize_dynamic},
    requantize::{Coding, Requantization},
    results::{IntOutput, IntResults},
    rows::{GatherRows, IntActivations, copy_run},
    weights::{IntWeightSource, PackedIntWeights},
};
use self::{kernel::Scheme, rows::Source, task::Job, weights::STEP_DEPTH};
use crate::{
    Error, GemmShape,
    layout::{LINE, check_len, even_size},
    micro::Microkernels,
    tasks::{run_tasks, useful_tasks, useful_threads},
};

/// Rows that are multiplied and then finished together. Every scheme's tallest tile divides them.
const STRIP_ROWS: usize = 20;
/// Words of A that a task prepares at once. With a block of weights, they stay in L2.
const BAND_WORDS: usize = 24 << 10;
/// Words in a block of weights.
const BLOCK_WORDS: usize = 16 << 10;
/// A strip of sums this wide stays in L1 until it is finished.
const MAX_BLOCK_COLS: usize = 128;

/// How a byte is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum ByteType {
    /// From 0 to 255.
    U8,
    /// From -128 to 127.
    I8,
}

impl ByteType {
    /// The bits to flip to make a byte unsigned. Doing so to a value and its zero point alike changes no difference.
    pub fn flip(self) -> u8 {
        if self == Self::I8 { 0x80 } else { 0 }
    }
}

/// A planned product of 8-bit activations and packed 8-bit weights, each less its zero point.
///
/// ```
/// use axlane_contract::*;
/// use axlane_simd::Isa;
/// use axlane_threads::Pool;
///
/// let (isa, pool) = (Isa::best(), Pool::serial());
/// let source = IntWeightSource::new(&[127, 127], ByteType::I8, 1, Strides::row_major(1), &[]);
/// let weights = PackedIntWeights::pack(isa, 2, &[source], pool)?;
/// let gemm = IntGemm::new(GemmShape::dense(1, 1, 2), &weights, 1)?;
///
/// let mut bytes = [0; 2];
/// let quantization = quantize_dynamic(isa, pool, &[510.0, 510.0], &mut bytes);
/// let (mut out, mut scratch) = ([0.0], vec![0.0; gemm.scratch_len()]);
/// let output = IntOutput::F32 { out: &mut out, scales: &[0.5], epilogue: Epilogue::new().alpha(quantization.scale) };
/// gemm.run(pool, IntActivations::u8(&bytes, quantization.zero_point), &weights, output, &mut scratch);
/// assert_eq!(out, [510.0 * 127.0]);
/// # Ok::<(), Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct IntGemm {
    isa: Isa,
    scheme: Scheme,
    shape: GemmShape,
    a_len: usize,
    /// Words in a prepared row of A, and in a column of a block.
    row_words: usize,
    threads: usize,
    task_rows: usize,
    task_cols: usize,
    block_cols: usize,
    /// One thread's scratch: rows of A, a widened block of weights, the terms of each, and a strip of sums.
    scratch: [usize; 5],
}

impl IntGemm {
    /// Plans a product at the weights' level, for a pool of `threads`.
    ///
    /// # Errors
    /// If the weights are not `k` by `n`, the output's rows overlap, or a size overflows.
    pub fn new(shape: GemmShape, weights: &PackedIntWeights, threads: usize) -> Result<Self, Error> {
        let (GemmShape { m, n, k, .. }, &PackedIntWeights { isa, scheme, depth, cols, .. }) = (shape, weights);
        shape.check_weights([depth, cols])?;
        let (a_len, nr) = (shape.extents()?.0, Microkernels::of(isa).nr());
        let widens = scheme == Scheme::Crossed;
        let row_words = k.div_ceil(STEP_DEPTH) * if widens { 4 } else { 2 };
        let work = m.saturating_add(4).saturating_mul(n.div_ceil(8) * (k / 2 + 8));
        let threads = useful_threads(work, threads);
        let wanted = useful_tasks(work, threads);

        let tallest = (BAND_WORDS / row_words.max(1)).clamp(3 * STRIP_ROWS, 8 * STRIP_ROWS);
        let down = m.div_ceil(tallest).max(1);
        let down = if down > 1 { down.next_multiple_of(threads) } else { 1 };
        let task_rows = m.div_ceil(down).max(1).next_multiple_of(4);
        // Every task across prepares the same rows again, so there are no more than threads need.
        let across = wanted.min(3 * threads).div_ceil(down);
        let task_cols = n.div_ceil(across).max(1).next_multiple_of(nr);
        let block_cols = even_size(task_cols, (BLOCK_WORDS / row_words.max(1)).min(MAX_BLOCK_COLS), nr);
        let scratch = [
            task_rows * row_words,
            usize::from(widens) * block_cols * row_words,
            2 * task_rows,
            2 * block_cols,
            STRIP_ROWS * block_cols,
        ];
        let scratch = scratch.map(|len| len.next_multiple_of(LINE));
        Ok(Self { isa, scheme, shape, a_len, row_words, threads, task_rows, task_cols, block_cols, scratch })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.threads * self.scratch.iter().sum::<usize>()
    }

    /// The operation, the way of multiplying, the types and the level, such as `gemm_bytes_u8i8_avx2`.
    pub fn kernel_name(&self) -> String {
        let scheme = match self.scheme {
            Scheme::Vnni => "vnni",
            Scheme::Bytes => "bytes",
            Scheme::Crossed => "crossed",
        };
        format!("gemm_{scheme}_u8i8_{}", self.isa)
    }

    /// Writes the product of `a` and `weights` to `output`.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, the weights are not those planned for, or the pool has more threads.
    #[track_caller]
    pub fn run(
        &self,
        pool: &Pool,
        a: IntActivations<'_>,
        weights: &PackedIntWeights,
        output: IntOutput<'_>,
        scratch: &mut [f32],
    ) {
        let mut results = IntResults::new(output, [self.shape.m, self.shape.n], self.shape.out_row_stride);
        self.run_into(pool, a, weights, &mut results, 0, scratch);
    }

    /// As [`run`](Self::run), into the columns of `results` from `first_col` on.
    ///
    /// # Panics
    /// As `run` does, and if `results` lacks those rows or columns.
    #[track_caller]
    pub fn run_into(
        &self,
        pool: &Pool,
        a: IntActivations<'_>,
        weights: &PackedIntWeights,
        results: &mut IntResults<'_>,
        first_col: usize,
        scratch: &mut [f32],
    ) {
        let GemmShape { m, n, k, .. } = self.shape;
        let planned = (weights.isa, weights.scheme, weights.depth, weights.cols) == (self.isa, self.scheme, k, n);
        assert!(planned, "the weights are not those that were planned for");
        if let Source::Stored(bytes) = a.source {
            check_len("A", bytes.len(), self.a_len);
        }
        check_len("a row of the results", results.size[1], first_col.saturating_add(n));
        let job = Job { a, weights, results, first_col };
        let tasks = m.div_ceil(self.task_rows) * n.div_ceil(self.task_cols);
        run_tasks(pool, self.threads, tasks, scratch, self.scratch.iter().sum(), &|task, scratch| {
            // SAFETY: each task has its own block of the results.
            unsafe { self.run_task(task, &job, bytemuck::cast_slice_mut(scratch)) }
        });
    }
}
