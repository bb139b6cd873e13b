//! The cotangent of a softmax's input, from its output.

use axlane_simd::{Isa, Simd, SimdOp, math::exp};
use axlane_threads::Pool;

use super::sums;
use crate::{Error, lanes::zip_into, tasks::Rows};

/// The backward form of [`Softmax`](crate::Softmax), over dense `f32` rows.
#[derive(Clone, Debug)]
pub struct SoftmaxBackward {
    log: bool,
    rows: Rows,
}

impl SoftmaxBackward {
    /// Plans `y * (g - sum(g * y))` over `rows` rows of `len`.
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn new(rows: usize, len: usize, isa: Isa) -> Result<Self, Error> {
        Ok(Self { log: false, rows: Rows::new(rows, len, 0.3, isa)? })
    }

    /// Plans `g - exp(y) * sum(g)`, the form for log-softmax.
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn log(rows: usize, len: usize, isa: Isa) -> Result<Self, Error> {
        Ok(Self { log: true, rows: Rows::new(rows, len, 0.7, isa)? })
    }

    /// The operation, type and level, such as `softmax_backward_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("{}softmax_backward_f32_{}", if self.log { "log_" } else { "" }, self.rows.isa)
    }

    /// Writes the cotangent of the input that gave `y`, where `cotangent` is that of `y`.
    ///
    /// # Panics
    /// If a slice is not of the planned length.
    pub fn run(&self, y: &[f32], cotangent: &[f32], output: &mut [f32], pool: &Pool) {
        self.rows.for_each_pair([y, cotangent], output, pool, &|isa, inputs, output| {
            isa.dispatch(SoftmaxRows { plan: self, inputs, output });
        });
    }
}

struct SoftmaxRows<'a> {
    plan: &'a SoftmaxBackward,
    inputs: [&'a [f32]; 2],
    output: &'a mut [f32],
}

impl SimdOp for SoftmaxRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { plan, inputs: [y, g], output } = self;
        let len = plan.rows.len;
        for (row, output) in output.chunks_exact_mut(len).enumerate() {
            let (y, g) = (&y[row * len..][..len], &g[row * len..][..len]);
            if plan.log {
                let total = simd.splat(
                    sums(
                        simd,
                        [g],
                        #[inline(always)]
                        |g| g,
                    )[0] as f32,
                );
                zip_into(
                    simd,
                    [y, g],
                    output,
                    #[inline(always)]
                    |[y, g]| g - exp(y) * total,
                );
            } else {
                let expected = simd.splat(
                    sums(
                        simd,
                        [y, g],
                        #[inline(always)]
                        |[y, g]| [y * g],
                    )[0] as f32,
                );
                zip_into(
                    simd,
                    [y, g],
                    output,
                    #[inline(always)]
                    |[y, g]| y * (g - expected),
                );
            }
        }
    }
}
