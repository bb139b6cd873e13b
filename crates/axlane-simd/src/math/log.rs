//! The natural logarithm.

use std::f32::consts::FRAC_1_SQRT_2;

use super::{
    exp::{LN_2_HIGH, LN_2_LOW},
    polynomial,
};
use crate::{Bits, Simd, Vector};

/// `ln x`, within 2 ULP. Zero gives negative infinity, and a negative number NaN.
#[inline(always)]
pub fn log<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let subnormal = x.lt(simd.splat(f32::MIN_POSITIVE));
    let bits = V::select(subnormal, x * simd.splat(2f32.powi(24)), x).to_bits();

    // x = 2^n * (1 + f), with 1 + f between sqrt(1/2) and sqrt(2).
    let exponent = (bits - simd.splat(FRAC_1_SQRT_2).to_bits()).shift_right(23);
    let f = (bits - exponent.shift_left(23)).to_float_bits() - simd.splat(1.0);
    let n = exponent.to_float() - V::select(subnormal, simd.splat(24.0), simd.zero());

    // ln(1 + f) = 2 atanh(s) = 2s + s^3 p(s^2), and 2s = f - sf keeps the leading term exact.
    let s = f / (f + simd.splat(2.0));
    let square = s * s;
    let correction = s * (square * polynomial(square, [0.298_723_1, 0.399_775_2, 0.666_667_76]) - f);
    let finite = n.mul_add(simd.splat(LN_2_HIGH), n.mul_add(simd.splat(LN_2_LOW), correction) + f);

    let not_positive = V::select(x.eq(simd.zero()), simd.splat(f32::NEG_INFINITY), simd.splat(f32::NAN));
    V::select(simd.zero().lt(x), V::select(x.lt(simd.splat(f32::INFINITY)), finite, x), not_positive)
}
