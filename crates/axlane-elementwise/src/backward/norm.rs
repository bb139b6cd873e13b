//! The cotangent of a norm's input. The statistics are computed again, while the row is in cache.

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use super::sums;
use crate::{Error, lanes::zip_into, tasks::Rows};

/// The backward form of [`Norm`](crate::Norm), over dense `f32` rows.
#[derive(Clone, Debug)]
pub struct NormBackward {
    centred: bool,
    epsilon: f32,
    rows: Rows,
}

impl NormBackward {
    /// Plans the backward form of [`Norm::layer`](crate::Norm::layer).
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn layer(rows: usize, len: usize, epsilon: f32, isa: Isa) -> Result<Self, Error> {
        Ok(Self { centred: true, epsilon, rows: Rows::new(rows, len, 0.55, isa)? })
    }

    /// Plans the backward form of [`Norm::rms`](crate::Norm::rms).
    ///
    /// # Errors
    /// If the rows are too large to address.
    pub fn rms(rows: usize, len: usize, epsilon: f32, isa: Isa) -> Result<Self, Error> {
        Ok(Self { centred: false, ..Self::layer(rows, len, epsilon, isa)? })
    }

    /// The operation, type and level, such as `rms_norm_backward_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("{}_norm_backward_f32_{}", if self.centred { "layer" } else { "rms" }, self.rows.isa)
    }

    /// Writes the cotangent of `input`, where `cotangent` is that of the norm's output and `scale` is one row.
    ///
    /// # Panics
    /// If a slice is not of the planned length.
    pub fn run(&self, input: &[f32], cotangent: &[f32], scale: Option<&[f32]>, output: &mut [f32], pool: &Pool) {
        let len = self.rows.len;
        assert!(scale.is_none_or(|scale| scale.len() == len), "the norm was planned for rows of {len}");
        self.rows.for_each_pair([input, cotangent], output, pool, &|isa, inputs, output| {
            isa.dispatch(NormRows { plan: self, inputs, scale, output });
        });
    }
}

struct NormRows<'a> {
    plan: &'a NormBackward,
    inputs: [&'a [f32]; 2],
    scale: Option<&'a [f32]>,
    output: &'a mut [f32],
}

impl SimdOp for NormRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { plan, inputs: [x, g], scale, output } = self;
        let len = plan.rows.len;
        for (row, output) in output.chunks_exact_mut(len).enumerate() {
            let (x, g) = (&x[row * len..][..len], &g[row * len..][..len]);
            match scale {
                Some(scale) => one_row(
                    simd,
                    plan,
                    [x, g, scale],
                    output,
                    #[inline(always)]
                    |[_, g, scale]| g * scale,
                ),
                None => one_row(
                    simd,
                    plan,
                    [x, g],
                    output,
                    #[inline(always)]
                    |[_, g]| g,
                ),
            }
        }
    }
}

/// `inputs` start with the norm's own, and `cotangent` makes of them the cotangent of the normalised row.
#[inline(always)]
fn one_row<S: Simd, const N: usize>(
    simd: S,
    plan: &NormBackward,
    inputs: [&[f32]; N],
    output: &mut [f32],
    cotangent: impl Fn([S::F32; N]) -> S::F32,
) {
    let share = 1.0 / output.len() as f64;
    let mean = if plan.centred {
        sums(
            simd,
            [inputs[0]],
            #[inline(always)]
            |x| x,
        )[0] * share
    } else {
        0.0
    };
    let mean = simd.splat(mean as f32);
    let [deviations, squares, cotangents, products] = sums(
        simd,
        inputs,
        #[inline(always)]
        |vectors| {
            let (deviation, g) = (vectors[0] - mean, cotangent(vectors));
            [deviation, deviation * deviation, g, g * deviation]
        },
    );
    // The correction is what rounding took from the mean.
    let (correction, mean_cotangent) = if plan.centred { (deviations * share, cotangents * share) } else { (0.0, 0.0) };
    let variance = (squares * share - correction * correction).abs() + f64::from(plan.epsilon);
    let slope = (products * share - correction * mean_cotangent) / variance;
    let (correction, mean_cotangent) = (simd.splat(correction as f32), simd.splat(mean_cotangent as f32));
    let (against, factor) = (simd.splat(-slope as f32), simd.splat(1.0 / (variance as f32).sqrt()));
    zip_into(
        simd,
        inputs,
        output,
        #[inline(always)]
        |vectors| (vectors[0] - mean - correction).mul_add(against, cotangent(vectors) - mean_cotangent) * factor,
    );
}
