//! Layer norm and RMS norm.

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::{fold, sum_blocks, zip_into};
use crate::tasks::{ROW_GROUP, Rows, row_groups};

/// Normalises dense `f32` rows, then scales and shifts them.
#[derive(Clone, Debug)]
pub struct Norm {
    centred: bool,
    epsilon: f32,
    rows: Rows,
}

impl Norm {
    /// Plans `(x - mean) / sqrt(variance + epsilon)` over `rows` rows of `len`.
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn layer(rows: usize, len: usize, epsilon: f32, isa: Isa) -> Result<Self, Error> {
        Ok(Self { centred: true, epsilon, rows: Rows::new(rows, len, 0.35, isa)? })
    }

    /// Plans `x / sqrt(mean(x * x) + epsilon)` over `rows` rows of `len`.
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn rms(rows: usize, len: usize, epsilon: f32, isa: Isa) -> Result<Self, Error> {
        Ok(Self { centred: false, epsilon, rows: Rows::new(rows, len, 0.25, isa)? })
    }

    /// The operation, type and level, such as `layer_norm_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("{}_norm_f32_{}", if self.centred { "layer" } else { "rms" }, self.rows.isa)
    }

    /// Normalises each row, multiplies it by `scale` and adds `bias`, each of which is one row.
    ///
    /// # Panics
    /// If a slice is not of the planned length.
    pub fn run(&self, input: &[f32], scale: Option<&[f32]>, bias: Option<&[f32]>, output: &mut [f32], pool: &Pool) {
        let len = self.rows.len;
        assert!([scale, bias].iter().flatten().all(|row| row.len() == len), "the norm was planned for rows of {len}");
        self.rows.for_each(input, output, pool, &|isa, input, output| {
            isa.dispatch(NormRows { plan: self, input, scale, bias, output });
        });
    }
}

/// A row is normalised as `(x - mean - correction) * factor`. The correction is what rounding took from the mean.
#[derive(Clone, Copy, Default)]
struct Statistics {
    mean: f32,
    correction: f32,
    factor: f32,
}

struct NormRows<'a> {
    plan: &'a Norm,
    input: &'a [f32],
    scale: Option<&'a [f32]>,
    bias: Option<&'a [f32]>,
    output: &'a mut [f32],
}

impl SimdOp for NormRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { plan, input, scale, bias, output } = self;
        let len = plan.rows.len;
        let (share, epsilon) = (1.0 / len as f64, f64::from(plan.epsilon));
        for rows in row_groups(input.len(), len) {
            let mut group = [Statistics::default(); ROW_GROUP];
            if plan.centred {
                for (row, statistics) in rows.clone().zip(&mut group) {
                    statistics.mean = (sum::<S, false>(simd, &input[row]) * share) as f32;
                }
                for (row, statistics) in rows.clone().zip(&mut group) {
                    let (deviations, squares) = deviations(simd, &input[row], statistics.mean);
                    let correction = deviations * share;
                    let variance = (squares * share - correction * correction).abs();
                    statistics.correction = correction as f32;
                    statistics.factor = 1.0 / ((variance + epsilon) as f32).sqrt();
                }
            } else {
                for (row, statistics) in rows.clone().zip(&mut group) {
                    statistics.factor = 1.0 / ((sum::<S, true>(simd, &input[row]) * share + epsilon) as f32).sqrt();
                }
            }
            for (row, statistics) in rows.zip(&group) {
                let (row, output) = (&input[row.clone()], &mut output[row]);
                let (mean, correction) = (simd.splat(statistics.mean), simd.splat(statistics.correction));
                let factor = simd.splat(statistics.factor);
                macro_rules! write_row {
                    ($inputs:expr, |$vectors:pat_param| $result:expr) => {
                        zip_into(
                            simd,
                            $inputs,
                            output,
                            #[inline(always)]
                            |$vectors| $result,
                        )
                    };
                }
                match (scale, bias) {
                    (Some(scale), Some(bias)) => {
                        write_row!([row, scale, bias], |[x, s, b]| ((x - mean - correction) * factor).mul_add(s, b));
                    }
                    (Some(scale), None) if !plan.centred => write_row!([row, scale], |[x, s]| x * factor * s),
                    (Some(scale), None) => write_row!([row, scale], |[x, s]| (x - mean - correction) * factor * s),
                    (None, Some(bias)) => write_row!([row, bias], |[x, b]| (x - mean - correction).mul_add(factor, b)),
                    (None, None) => write_row!([row], |[x]| (x - mean - correction) * factor),
                }
            }
        }
    }
}

#[inline(always)]
fn sum<S: Simd, const SQUARES: bool>(simd: S, row: &[f32]) -> f64 {
    let mut total = 0.0;
    for block in sum_blocks(row.len()) {
        let lanes = fold(
            simd,
            &row[block],
            0.0,
            simd.zero(),
            #[inline(always)]
            |sum, x| if SQUARES { x.mul_add(x, sum) } else { sum + x },
            #[inline(always)]
            |a, b| a + b,
        );
        total += f64::from(lanes.sum());
    }
    total
}

/// The sums of `x - mean` and of its square.
#[inline(always)]
fn deviations<S: Simd>(simd: S, row: &[f32], mean: f32) -> (f64, f64) {
    let mut totals = (0.0, 0.0);
    for block in sum_blocks(row.len()) {
        let (sum, squares) = fold(
            simd,
            &row[block],
            mean,
            (simd.zero(), simd.zero()),
            #[inline(always)]
            |(sum, squares), x| {
                let deviation = x - simd.splat(mean);
                (sum + deviation, deviation.mul_add(deviation, squares))
            },
            #[inline(always)]
            |a, b| (a.0 + b.0, a.1 + b.1),
        );
        totals = (totals.0 + f64::from(sum.sum()), totals.1 + f64::from(squares.sum()));
    }
    totals
}
