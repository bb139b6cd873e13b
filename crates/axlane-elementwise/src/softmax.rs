//! Softmax and its logarithm.

use axlane_simd::{Isa, Simd, SimdOp, Vector, math::exp_non_positive};
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::{fold, fresh_lanes, sum_blocks, zip_into};
use crate::tasks::{ROW_GROUP, Rows, row_groups};

/// What softmax makes of a row that is all negative infinity.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MaskedRow {
    /// NaN, as the formula gives.
    Nan,
    /// Zeros, as attention wants.
    Zeros,
    /// Zeros, and also for a row that a NaN or a positive infinity leaves undefined.
    ZerosIfUndefined,
}

/// Softmax, or its logarithm, over dense `f32` rows.
///
/// A value more than 69 below the largest of its row has a probability of exactly 0; its logarithm stays accurate.
#[derive(Clone, Debug)]
pub struct Softmax {
    log: bool,
    masked: MaskedRow,
    rows: Rows,
}

impl Softmax {
    /// Plans softmax over `rows` rows of `len`.
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn new(rows: usize, len: usize, masked: MaskedRow, isa: Isa) -> Result<Self, Error> {
        Ok(Self { log: false, masked, rows: Rows::new(rows, len, 0.7, isa)? })
    }

    /// Plans log-softmax over `rows` rows of `len`. A row that is all negative infinity gives NaN.
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn log(rows: usize, len: usize, isa: Isa) -> Result<Self, Error> {
        Ok(Self { log: true, ..Self::new(rows, len, MaskedRow::Nan, isa)? })
    }

    /// The operation, type and level, such as `softmax_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("{}softmax_f32_{}", if self.log { "log_" } else { "" }, self.rows.isa)
    }

    /// Transforms each row.
    ///
    /// # Panics
    /// If either slice is not of the planned length.
    pub fn run(&self, input: &[f32], output: &mut [f32], pool: &Pool) {
        self.rows.for_each(input, output, pool, &|isa, input, output| {
            isa.dispatch(SoftmaxRows { plan: self, input, output });
        });
    }
}

struct SoftmaxRows<'a> {
    plan: &'a Softmax,
    input: &'a [f32],
    output: &'a mut [f32],
}

impl SimdOp for SoftmaxRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { plan, input, output } = self;
        let len = plan.rows.len;
        for rows in row_groups(input.len(), len) {
            let (mut peaks, mut sums) = ([0.0; ROW_GROUP], [0.0; ROW_GROUP]);
            for (row, peak) in rows.clone().zip(&mut peaks) {
                *peak = finite_peak(simd, &input[row]);
            }
            for (index, row) in rows.clone().enumerate() {
                let (row, output) = (&input[row.clone()], &mut output[row]);
                let mut sum = 0.0;
                for block in sum_blocks(len) {
                    sum += f64::from(exponentiate(simd, &row[block.clone()], peaks[index], &mut output[block]));
                }
                sums[index] = sum as f32;
            }
            for (index, row) in rows.enumerate() {
                let (row, output) = (&input[row.clone()], &mut output[row]);
                let sum = sums[index];
                if plan.log {
                    let (peak, log_sum) = (simd.splat(peaks[index]), simd.splat(sum.ln()));
                    zip_into(
                        simd,
                        [row],
                        output,
                        #[inline(always)]
                        |[x]| x - peak - log_sum,
                    );
                } else if sum.is_nan() && plan.masked == MaskedRow::ZerosIfUndefined {
                    output.fill(0.0);
                } else if sum != 0.0 || plan.masked == MaskedRow::Nan {
                    multiply(simd, output, 1.0 / sum);
                }
            }
        }
    }
}

/// The largest value, and at least `f32::MIN` so that a masked row sums to 0. NaN is left for the sum to pass on.
#[inline(always)]
fn finite_peak<S: Simd>(simd: S, row: &[f32]) -> f32 {
    fold(simd, row, f32::MIN, simd.splat(f32::MIN), S::F32::at_least, S::F32::at_least).max_lane()
}

/// Writes `exp(x - peak)`, and gives its sum.
#[inline(always)]
fn exponentiate<S: Simd>(simd: S, row: &[f32], peak: f32, output: &mut [f32]) -> f32 {
    let (peak, mut sum) = (simd.splat(peak), simd.zero());
    for (x, output) in row.chunks_exact(S::LANES).zip(output.chunks_exact_mut(S::LANES)) {
        let power = exp_non_positive(simd.load(x) - peak);
        power.store(output);
        sum += power;
    }
    if !row.len().is_multiple_of(S::LANES) {
        let last = row.len() - S::LANES;
        let power = exp_non_positive(simd.load(&row[last..]) - peak);
        power.store(&mut output[last..]);
        sum += fresh_lanes(simd, power, row.len(), 0.0);
    }
    sum.sum()
}

#[inline(always)]
fn multiply<S: Simd>(simd: S, row: &mut [f32], factor: f32) {
    let (factor, last) = (simd.splat(factor), row.len() - S::LANES);
    // Read before the loop changes the lanes that it overlaps.
    let tail = simd.load(&row[last..]) * factor;
    for vector in row.chunks_exact_mut(S::LANES) {
        (simd.load(vector) * factor).store(vector);
    }
    tail.store(&mut row[last..]);
}
