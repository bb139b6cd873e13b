//! The error function and GELU. Both fit the logarithm of the tail, which is nearly a parabola, and so need no division.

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
    const LOG2_TAIL: [f32; 6] =
        [-5.002_596_3e-4, 0.007_282_378_6, -0.052_343_242, -0.459_414_06, -1.151_052, -1.000_001_9];
    let simd = x.simd();
    // At 10 the tail is 2^-86: nothing beside any other term, yet far from subnormal.
    let a = x.abs().at_most(simd.splat(10.0));
    x.at_least(simd.zero()) - a * exp2_in_range(polynomial(a, LOG2_TAIL))
}
