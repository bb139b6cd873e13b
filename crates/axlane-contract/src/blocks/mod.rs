//! Products by packed block-quantised weights.

mod activations;
mod crossed;
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code, unused_variables))]
mod dot;
mod floats;
mod form;
#[cfg_attr(not(any(target_arch = "x86_64", target_arch = "aarch64")), allow(dead_code))]
mod kernel;
mod panel;
mod spread;
mod strip;
mod weights;

use axlane_simd::Isa;
use axlane_tensor::{Encoding, Group};
use axlane_threads::{Pool, SharedMut, is_interrupted};

pub use self::weights::PackedBlocks;
use self::{
    activations::{Round, rounded_len},
    form::VECTORS,
    strip::{FEWEST_SPREAD, Method, Strip, TILE_ROWS},
};
use crate::{
    Epilogue, Error, GemmShape,
    bytes::Unit,
    error::ensure,
    layout::{LINE, Shared, check_len, even_size, extent, pieces, span},
    tasks::{run_tasks, useful_tasks, useful_threads},
};

/// Groups of A in a task. They stay in L2 while the panels pass by.
const BAND_GROUPS: usize = 5 << 10;
/// With fewer rows in a task, spreading each panel out would cost more than A's trips to L3 do.
const SHORTEST_BAND: usize = 64;
/// Sums in a block of the output, which stays in cache until its epilogue.
const BLOCK_SUMS: usize = 8 << 10;

/// A planned product of `f32` rows and [`PackedBlocks`].
///
/// A row's bits depend on neither the other rows nor the threads.
///
/// ```
/// use axlane_contract::{BlockGemm, EncodedRows, Epilogue, GemmShape, PackedBlocks, simd::Isa, threads::Pool};
/// use axlane_tensor::{Constant, Encoding, f16};
///
/// let block = [&f16::from_f32(0.5).to_le_bytes()[..], &[6; 32]].concat();
/// let matrix = [Constant::encoded(Encoding::Q8_0, &[1, 32], block.into())?];
/// let (isa, pool, rows) = (Isa::best(), Pool::serial(), EncodedRows::new(&matrix)?);
/// if BlockGemm::has_bytes(isa) && PackedBlocks::suit(rows) {
///     let weights = PackedBlocks::pack(isa, rows, pool)?;
///     let gemm = BlockGemm::in_bytes(GemmShape::dense(1, 1, 32), &weights, 1)?;
///     let (mut out, mut scratch) = ([0.0], vec![0.0; gemm.scratch_len()]);
///     gemm.run(pool, &[127.0; 32], &weights, &Epilogue::new(), &mut out, &mut scratch);
///     assert_eq!(out, [32.0 * 127.0 * 3.0]);
/// }
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone, Debug)]
pub struct BlockGemm {
    isa: Isa,
    encoding: Encoding,
    form: form::Form,
    method: Method,
    shape: GemmShape,
    a_len: usize,
    out_len: usize,
    threads: usize,
    task_rows: usize,
    task_cols: usize,
    /// The scratch for all rounded rows, and each thread's for a panel.
    rounded_len: usize,
    spread_len: usize,
}

impl BlockGemm {
    /// Up to this many rows, a product [in floats](Self::in_floats) is faster than one by the stored rows.
    pub const FEW_ROWS: usize = 9;

    /// Whether a level has the instructions for products [in bytes](Self::in_bytes).
    pub fn has_bytes(isa: Isa) -> bool {
        Unit::of(isa).is_some()
    }

    /// Plans a product at the weights' level, for a pool of `threads`.
    ///
    /// Every 32 activations are rounded to whole multiples of 1/127 of their largest magnitude, and the products are
    /// summed as integers. A row that is not finite gives NaN.
    ///
    /// # Errors
    /// If the level [cannot](Self::has_bytes), the weights are not `k` by `n`, A's rows are not contiguous, the output's
    /// overlap, or a size overflows.
    pub fn in_bytes(shape: GemmShape, weights: &PackedBlocks, threads: usize) -> Result<Self, Error> {
        let method = match Unit::of(weights.isa) {
            Some(Unit::Pairs) if weights.form.centre().is_none() && shape.m >= FEWEST_SPREAD => Method::Crossed,
            Some(unit) => Method::Bytes(unit),
            None => return Err(Error::Invalid(format!("{} has no products of bytes", weights.isa))),
        };
        Self::new(method, shape, weights, threads)
    }

    /// The same without any rounding, at every level. It gives the bits of [`Gemm::encoded`](crate::Gemm::encoded).
    ///
    /// # Errors
    /// As for `in_bytes`.
    pub fn in_floats(shape: GemmShape, weights: &PackedBlocks, threads: usize) -> Result<Self, Error> {
        Self::new(Method::Floats, shape, weights, threads)
    }

    fn new(method: Method, shape: GemmShape, weights: &PackedBlocks, threads: usize) -> Result<Self, Error> {
        let (GemmShape { m, n, k, a, .. }, &PackedBlocks { isa, encoding, form, depth, cols, width, .. }) =
            (shape, weights);
        shape.check_weights([depth, cols])?;
        ensure!(a.col == 1, "the values in a row of A are {} apart; expected 1", a.col);
        let ((a_len, out_len), groups) = (shape.extents()?, k / Group::LEN);
        let work = m.saturating_add(4).saturating_mul(n.div_ceil(8) * (k / 2));
        let threads = useful_threads(work, threads);
        let task_rows = even_size(m, (BAND_GROUPS / groups).max(SHORTEST_BAND), TILE_ROWS);
        let across = useful_tasks(work, threads).div_ceil(m.div_ceil(task_rows).max(1)).next_multiple_of(threads);
        let row_len = groups * rounded_len(method);
        let spreads = m >= FEWEST_SPREAD || method == Method::Floats;
        Ok(Self {
            isa,
            encoding,
            form,
            method,
            shape,
            a_len,
            out_len,
            threads,
            task_rows,
            task_cols: n.div_ceil(across).max(1).next_multiple_of(width),
            rounded_len: extent("A", [(m, row_len), (row_len, 1)])?.next_multiple_of(LINE),
            spread_len: if spreads {
                (groups * method.spread_vectors() * width / VECTORS).next_multiple_of(LINE)
            } else {
                0
            },
        })
    }

    /// The number of values that [`run`](Self::run) needs as scratch.
    pub fn scratch_len(&self) -> usize {
        self.rounded_len + self.threads * self.spread_len
    }

    /// The operation, the way of multiplying, the encoding and the level, such as `gemm_bytes_q4_0_avx2`.
    pub fn kernel_name(&self) -> String {
        let method = match self.method {
            Method::Bytes(unit) => unit.name(),
            Method::Crossed => "crossed",
            Method::Floats => "floats",
        };
        format!("gemm_{method}_{}_{}", self.encoding, self.isa)
    }

    /// Writes the product of `a` and `weights`, passed through `epilogue`, to `out`.
    ///
    /// # Panics
    /// If a slice is shorter than the plan needs, the weights are not those planned for, or the pool has more threads.
    #[track_caller]
    pub fn run(
        &self,
        pool: &Pool,
        a: &[f32],
        weights: &PackedBlocks,
        epilogue: &Epilogue<'_>,
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (GemmShape { m, n, k, out_row_stride, .. }, groups) = (self.shape, self.shape.k / Group::LEN);
        let planned = (weights.isa, weights.form, weights.depth, weights.cols) == (self.isa, self.form, k, n);
        assert!(planned, "the weights are not those that were planned for");
        check_len("A", a.len(), self.a_len);
        check_len("the output", out.len(), self.out_len);
        check_len("the scratch", scratch.len(), self.scratch_len());
        let (rounded, scratch) = scratch.split_at_mut(self.rounded_len);
        let (a, a_row_stride) = match self.method {
            Method::Floats => (a, self.shape.a.row),
            _ => self.round(pool, a, rounded),
        };

        // SAFETY: each task writes its own block of the output, and only reads the rest.
        let shared = unsafe { Shared::new((out.as_mut_ptr(), epilogue.checked(m, n))) };
        let across = n.div_ceil(self.task_cols);
        run_tasks(
            pool,
            self.threads,
            m.div_ceil(self.task_rows) * across,
            scratch,
            self.spread_len,
            &|task, spread| {
                let (rows, (out, epilogue)) = (span(task / across * self.task_rows, self.task_rows, m), shared.get());
                let block_cols = (BLOCK_SUMS / rows.len()).next_multiple_of(weights.width).max(weights.width);
                for block in pieces(span(task % across * self.task_cols, self.task_cols, n), block_cols) {
                    if is_interrupted(rows.len() * block.len() * k) {
                        return;
                    }
                    for cols in pieces(block.clone(), weights.width) {
                        let strip = Strip {
                            method: self.method,
                            form: self.form,
                            groups,
                            a: a[rows.start * a_row_stride..].as_ptr(),
                            a_row_stride,
                            rows: rows.len(),
                            panel: weights.panel(cols.start),
                            spread: spread.as_mut_ptr(),
                            out: out.wrapping_add(rows.start * out_row_stride + cols.start),
                            out_row_stride,
                            cols: cols.len(),
                        };
                        // SAFETY: every extent was checked above, and the unit was found by the plan.
                        unsafe { strip.multiply(self.isa) };
                    }
                    // SAFETY: the block is this task's.
                    unsafe { epilogue.apply_to_block(self.isa, *out, out_row_stride, rows.clone(), block) };
                }
            },
        );
    }

    /// Gives the rounded rows, and their length.
    fn round<'a>(&self, pool: &Pool, a: &[f32], rounded: &'a mut [f32]) -> (&'a [f32], usize) {
        let (GemmShape { m, k, a: strides, .. }, &Self { method, form, .. }) = (self.shape, self);
        let (row_len, threads) = (k / Group::LEN * rounded_len(method), useful_threads(2 * m * k, self.threads));
        let rows = SharedMut::new(&mut *rounded);
        run_tasks(pool, threads, m.div_ceil(TILE_ROWS), &mut [], 0, &|task, _| {
            for row in span(task * TILE_ROWS, TILE_ROWS, m) {
                // SAFETY: each row belongs to one task.
                let groups = unsafe { rows.slice(row * row_len..(row + 1) * row_len) };
                self.isa.dispatch(Round { values: &a[row * strides.row..][..k], groups, method, form });
            }
        });
        (rounded, row_len)
    }
}
