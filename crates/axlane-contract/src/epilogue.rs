//! What happens to a product's sums before they are stored.

use std::{ops::Range, ptr};

use axlane_simd::{Activation, Isa, Simd, SimdOp};
use axlane_threads::Pool;

use crate::{
    Strides,
    layout::{Shared, check_len},
    micro::{Microkernels, Tile},
    tasks::useful_threads,
};

/// `out[m, n] = activation(alpha * sum + bias[n] + residual[m, n]) * multiplier[m, n]`, each part optional.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Epilogue<'a> {
    alpha: f32,
    bias: Option<&'a [f32]>,
    residual: Option<(&'a [f32], usize)>,
    activation: Activation,
    multiplier: Option<(&'a [f32], usize)>,
}

impl Default for Epilogue<'_> {
    fn default() -> Self {
        Self::new()
    }
}

impl<'a> Epilogue<'a> {
    /// Stores the sums as they are.
    pub const fn new() -> Self {
        Self { alpha: 1.0, bias: None, residual: None, activation: Activation::Identity, multiplier: None }
    }

    /// Scales the sums.
    pub fn alpha(self, alpha: f32) -> Self {
        Self { alpha, ..self }
    }

    /// Adds one value per column.
    pub fn bias(self, bias: &'a [f32]) -> Self {
        Self { bias: Some(bias), ..self }
    }

    /// Adds a matrix before the activation. Its rows are `row_stride` apart; 0 repeats one row.
    pub fn residual(self, values: &'a [f32], row_stride: usize) -> Self {
        Self { residual: Some((values, row_stride)), ..self }
    }

    /// Applies a function.
    pub fn activation(self, activation: Activation) -> Self {
        Self { activation, ..self }
    }

    /// Multiplies by a matrix after the activation. Its rows are `row_stride` apart; 0 repeats one row.
    pub fn multiplier(self, values: &'a [f32], row_stride: usize) -> Self {
        Self { multiplier: Some((values, row_stride)), ..self }
    }

    /// Checks that every operand covers an output of this size, which is not empty.
    #[track_caller]
    pub(crate) fn checked(&self, rows: usize, cols: usize) -> RawEpilogue {
        let matrix = |name, operand: Option<(&[f32], usize)>| {
            operand.map_or(Rows::NONE, |(values, stride)| {
                check_len(
                    name,
                    values.len(),
                    Strides::row_major(stride).extent(name, rows, cols).unwrap_or(usize::MAX),
                );
                Rows { start: values.as_ptr(), stride }
            })
        };
        let (clamp, activation) = match self.activation {
            Activation::Clamp { low, high } => (Some([low, high]), Activation::Identity),
            other => (None, other),
        };
        RawEpilogue {
            alpha: self.alpha,
            bias: matrix("the bias", self.bias.map(|bias| (bias, 0))),
            residual: matrix("the residual", self.residual),
            clamp,
            activation,
            multiplier: matrix("the multiplier", self.multiplier),
        }
    }
}

/// A matrix with contiguous rows, or none if `start` is null.
#[derive(Clone, Copy)]
pub(crate) struct Rows {
    pub start: *const f32,
    pub stride: usize,
}

impl Rows {
    pub(crate) const NONE: Self = Self { start: ptr::null(), stride: 0 };

    #[inline(always)]
    pub(crate) fn at(self, row: usize, col: usize) -> *const f32 {
        if self.start.is_null() { self.start } else { self.start.wrapping_add(row * self.stride + col) }
    }
}

/// An [`Epilogue`] whose extents have been checked, split into what happens in registers and what happens after.
#[derive(Clone, Copy)]
pub(crate) struct RawEpilogue {
    pub alpha: f32,
    pub bias: Rows,
    pub residual: Rows,
    pub clamp: Option<[f32; 2]>,
    pub activation: Activation,
    pub multiplier: Rows,
}

impl RawEpilogue {
    pub(crate) fn has_operands(&self) -> bool {
        [self.bias, self.residual, self.multiplier].iter().any(|operand| !operand.start.is_null())
    }

    /// Applies all of the epilogue to sums that a kernel has already stored, as dense rows of `cols`.
    ///
    /// # Safety
    /// The epilogue must have been checked for those rows.
    pub(crate) unsafe fn apply(&self, isa: Isa, pool: &Pool, sums: &mut [f32], cols: usize) {
        const TASK_LEN: usize = 8 << 10;
        if self.changes_nothing() {
            return;
        }
        let pool = if useful_threads(sums.len(), pool.threads()) > 1 { pool } else { Pool::serial() };
        // SAFETY: the epilogue's operands are only read.
        let (shared, task_rows) = (unsafe { Shared::new(self) }, TASK_LEN.div_ceil(cols));
        pool.for_each_chunk(sums, task_rows * cols, |task, sums| {
            let (first, rows) = (task * task_rows, sums.len() / cols);
            let out = sums.as_mut_ptr().wrapping_sub(first * cols);
            // SAFETY: the rows are this task's, and the caller vouches for the operands.
            unsafe { shared.get().apply_to_block(isa, out, cols, first..first + rows, 0..cols) };
        });
    }

    fn changes_nothing(&self) -> bool {
        self.alpha == 1.0 && self.clamp.is_none() && self.activation == Activation::Identity && !self.has_operands()
    }

    /// Applies all of the epilogue to a block of stored sums, in an output that starts at `out`.
    ///
    /// # Safety
    /// The block must lie in the output that was checked, and belong to the calling task.
    pub(crate) unsafe fn apply_to_block(
        &self,
        isa: Isa,
        out: *mut f32,
        stride: usize,
        rows: Range<usize>,
        cols: Range<usize>,
    ) {
        if self.changes_nothing() {
            return;
        }
        // A tile of no depth that adds C is the epilogue alone.
        let (kernels, mut tile) = (Microkernels::of(isa), Tile::new());
        (tile.cols, tile.c_row_stride, tile.accumulate) = (cols.len(), stride, true);
        for rows in kernels.row_tiles(rows) {
            (tile.rows, tile.c) = (rows.len(), out.wrapping_add(rows.start * stride + cols.start));
            self.configure(&mut tile, rows.start, cols.start);
            // SAFETY: the caller vouches for the block and the operands.
            unsafe {
                kernels.run(&tile);
                self.finish(isa, out, stride, rows, cols.clone());
            }
        }
    }

    /// Gives the part that happens in registers to a tile whose corner is at `row` and `col`.
    #[inline(always)]
    pub(crate) fn configure(&self, tile: &mut Tile, row: usize, col: usize) {
        tile.alpha = self.alpha;
        tile.bias = self.bias.at(row, col);
        tile.residual = self.residual.at(row, col);
        tile.residual_row_stride = self.residual.stride;
        tile.clamp = self.clamp;
    }

    /// Applies the rest to a finished block of the output, which starts at `out`.
    ///
    /// # Safety
    /// The block must lie in the output that was checked, and belong to the calling task.
    #[inline]
    pub(crate) unsafe fn finish(&self, isa: Isa, out: *mut f32, stride: usize, rows: Range<usize>, cols: Range<usize>) {
        if self.activation != Activation::Identity || !self.multiplier.start.is_null() {
            isa.dispatch(Finish { epilogue: self, out, stride, rows, cols });
        }
    }
}

struct Finish<'a> {
    epilogue: &'a RawEpilogue,
    out: *mut f32,
    stride: usize,
    rows: Range<usize>,
    cols: Range<usize>,
}

impl SimdOp for Finish<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (first, len) = (self.cols.start, self.cols.len());
        for row in self.rows {
            // SAFETY: the caller of `finish` owns this row of the block.
            let values =
                unsafe { std::slice::from_raw_parts_mut(self.out.wrapping_add(row * self.stride + first), len) };
            self.epilogue.activation.apply(simd, values);
            let factors = self.epilogue.multiplier.at(row, first);
            if !factors.is_null() {
                // SAFETY: `checked` found that the multiplier covers the output.
                let factors = unsafe { std::slice::from_raw_parts(factors, len) };
                values.iter_mut().zip(factors).for_each(|(value, factor)| *value *= factor);
            }
        }
    }
}
