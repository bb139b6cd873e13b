//! The exponential, as `2^n * e^r` with `|r| <= ln(2) / 2`.

use std::f32::consts::LOG2_E;

use super::{ROUNDER, polynomial};
use crate::{Bits, Simd, Vector};

/// `ln 2` in two parts. The first has so few bits that its product with any exponent is exact without FMA.
pub(super) const LN_2_HIGH: f32 = 355.0 / 512.0;
pub(super) const LN_2_LOW: f32 = -2.121_944_4e-4;

/// Gives `e^r`, and `n + ROUNDER`.
#[inline(always)]
fn reduce<V: Vector>(x: V) -> (V, V) {
    let simd = x.simd();
    let shifted = x.mul_add(simd.splat(LOG2_E), simd.splat(ROUNDER));
    let n = shifted - simd.splat(ROUNDER);
    let r = n.mul_add(simd.splat(-LN_2_LOW), n.mul_add(simd.splat(-LN_2_HIGH), x));
    (polynomial(r, [0.001_381_446_7, 0.008_368_781, 0.041_668_393, 0.166_665_2, 0.499_999_94, 1.0, 1.0]), shifted)
}

/// `2^n`, for `n` in `-126..=127` held in the low bits; infinite for 128.
#[inline(always)]
fn power_of_two<V: Vector>(simd: V::Simd, n: V::Bits) -> V {
    (n.shift_left(23) + simd.splat(1.0).to_bits()).to_float_bits()
}

/// `e^x`, within 2 ULP, subnormal results included.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let (fraction, shifted) = reduce(x.at_least(simd.splat(-104.0)).at_most(simd.splat(89.0)));
    // Two factors, so that overflow and underflow happen in a multiplication and not in the exponent field.
    let n = shifted.to_bits() - simd.splat(ROUNDER).to_bits();
    let half = n.shift_right(1);
    fraction * power_of_two::<V>(simd, half) * power_of_two::<V>(simd, n - half)
}

/// `e^x` for `x <= 0`, within 2 ULP down to -69 and exactly 0 below.
///
/// Cheaper than [`exp`]. Stopping at 1e-30 keeps subnormals, which are slow, out of the products after a softmax.
#[inline(always)]
pub fn exp_non_positive<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let cutoff = simd.splat(-69.0);
    let (fraction, shifted) = reduce(x.at_least(cutoff));
    V::select(x.lt(cutoff), simd.zero(), fraction * power_of_two::<V>(simd, shifted.to_bits()))
}

/// `1 + e^x`. It is infinite from about 88.4 on, a little sooner than it should be.
#[inline(always)]
pub(super) fn one_plus_exp<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let (fraction, shifted) = reduce(x.at_least(simd.splat(-30.0)).at_most(simd.splat(88.7)));
    fraction.mul_add(power_of_two(simd, shifted.to_bits()), simd.splat(1.0))
}
