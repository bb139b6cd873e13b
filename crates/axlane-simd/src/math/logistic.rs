//! The logistic function and its relatives.

use super::{exp::one_plus_exp, exp_non_positive, polynomial, saturating};
use crate::{Simd, Vector};

/// `1 / (1 + e^-x)`, within 4 ULP plus 5e-39.
#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    x.simd().splat(1.0) / one_plus_exp(-x)
}

/// `x * sigmoid(gate)` for a gate with the sign of `x`; zero where the sigmoid is below 1e-30.
#[inline(always)]
fn gated<V: Vector>(x: V, gate: V) -> V {
    let simd = x.simd();
    let small = exp_non_positive(-gate.abs());
    V::select(x.lt(simd.zero()), x * small, x) / (simd.splat(1.0) + small)
}

/// `x * sigmoid(x)`, within 4 ULP plus 1e-28.
#[inline(always)]
pub fn silu<V: Vector>(x: V) -> V {
    gated(x, x)
}

/// `x * (1 + tanh(sqrt(2 / pi) * (x + 0.044715 x^3))) / 2`, within `1e-7 * min(|x|, 0.5)` plus 4 ULP.
#[inline(always)]
pub fn gelu_tanh<V: Vector>(x: V) -> V {
    const LINEAR: f32 = 1.595_769_2; // 2 sqrt(2 / pi), as 1 + tanh(u) = 2 sigmoid(2u)
    gated(x, x * polynomial(x * x, [0.044_715 * LINEAR, LINEAR]))
}

/// The hyperbolic tangent, within 7 ULP and never beyond 1.
#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    const ABOVE: [f32; 5] = [1.341_958_5e-8, 2.066_109_5e-5, 0.003_498_986, 0.133_839_71, 1.0];
    const BELOW: [f32; 5] = [7.804_633e-7, 3.291_021_6e-4, 0.025_890_168, 0.467_172_92, 1.0];
    saturating(x, 10.0, ABOVE, BELOW)
}

/// `x * clamp(x / 6 + 1/2, 0, 1)`, within `1e-7 * min(|x|, 3)` plus 2 ULP.
#[inline(always)]
pub fn hard_swish<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let gate = x.mul_add(simd.splat(1.0 / 6.0), simd.splat(0.5)).at_least(simd.zero()).at_most(simd.splat(1.0));
    x * gate
}
