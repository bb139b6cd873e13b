//! The error function and GELU.

use std::f32::consts::FRAC_2_SQRT_PI;

use super::{polynomial, saturating};
use crate::{Simd, Vector};

/// The error function, within 8 ULP and never beyond 1.
#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    const ABOVE: [f32; 6] =
        [2.053_847e-6, 2.843_388_6e-4, 0.003_742_904_2, 0.052_679_505, 0.189_881_28, FRAC_2_SQRT_PI];
    const BELOW: [f32; 6] = [3.810_188e-5, 0.001_156_944_2, 0.014_924_138, 0.113_892_07, 0.501_610_9, 1.0];
    saturating(x, 4.25, ABOVE, BELOW)
}

/// `x * (1 + erf(x / sqrt 2)) / 2`, within `2e-6 * min(|x|, 0.5)` plus 1 ULP.
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    /// The 32nd root of the normal distribution's lower tail. It is nearly a line, and squaring is cheaper than `exp`.
    const ROOT_OF_TAIL: [f32; 6] =
        [1.287_568e-5, 2.484_758_7e-4, 8.942_656e-4, -0.009_420_825, 0.024_400_892, 0.978_572_1];
    let simd = x.simd();
    // At -9.5 the tail is 2e-26: nothing beside any other term, yet far from subnormal.
    let negative = (-x.abs()).at_least(simd.splat(-9.5));
    let mut tail = polynomial(negative, ROOT_OF_TAIL);
    for _ in 0..5 {
        tail = tail * tail;
    }
    // Unlike `max(x, 0)`, this makes NaN of negative infinity, as the formula does.
    tail.mul_add(negative, x - x.at_most(simd.zero()))
}
