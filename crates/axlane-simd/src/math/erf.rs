//! The error function and GELU. Both fit a smooth function of the tail, and so need no division.

use super::{exp::exp2_in_range, polynomial};
use crate::{Simd, Vector};

/// The error function, within 3 ULP.
#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    const OVER_X: [f32; 7] =
        [7.853_861e-5, -8.010_193_7e-4, 0.005_188_327_7, -0.026_853_813, 0.112_835_854, -0.376_126_26, 0.128_379_17];
    const LOG2_TAIL: [f32; 7] =
        [2.677_268e-4, -0.004_240_957_6, 0.031_458_426, -0.148_651_51, -0.920_765, -1.625_975_1, -5.103_083e-4];
    let simd = x.simd();
    let one = simd.splat(1.0);
    let a = x.abs().at_most(simd.splat(4.0));
    let near_zero = a.mul_add(polynomial(a * a, OVER_X), a);
    V::select(a.lt(one), near_zero, one - exp2_in_range(polynomial(a, LOG2_TAIL))).copysign(x)
}

/// `x * (1 + erf(x / sqrt 2)) / 2`, within `2e-6 * min(|x|, 0.5)` plus 1 ULP.
#[inline(always)]
pub fn gelu<V: Vector>(x: V) -> V {
    /// The 32nd root of the normal distribution's lower tail. It is nearly a line, and squaring is cheaper than `exp`.
    const ROOT_OF_TAIL: [f32; 6] =
        [1.287_568e-5, 2.484_758_7e-4, 8.942_656e-4, -0.009_420_825, 0.024_400_892, 0.978_572_1];
    let simd = x.simd();
    // At -9.5 the tail is 2e-26: nothing beside any other term, yet far from subnormal.
    let negative = x.abs().neg().at_least(simd.splat(-9.5));
    let mut tail = polynomial(negative, ROOT_OF_TAIL);
    for _ in 0..5 {
        tail = tail * tail;
    }
    // Unlike `max(x, 0)`, this makes NaN of negative infinity, as the formula does.
    tail.mul_add(negative, x - x.at_most(simd.zero()))
}
