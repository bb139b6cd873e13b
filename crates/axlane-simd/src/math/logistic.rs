//! The logistic function and its relatives.

use super::{exp, exp_non_positive, polynomial};
use crate::{Simd, Vector};

/// `1 / (1 + e^-x)`, within 4 ULP.
#[inline(always)]
pub fn sigmoid<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let (one, small) = (simd.splat(1.0), exp(x.abs().neg()));
    V::select(x.lt(simd.zero()), small, one) / (one + small)
}

/// `x * sigmoid(gate)` for a gate with the sign of `x`; zero where the sigmoid is below 1e-30.
#[inline(always)]
fn gated<V: Vector>(x: V, gate: V) -> V {
    let simd = x.simd();
    let small = exp_non_positive(gate.abs().neg());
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

/// The hyperbolic tangent, within 2 ULP.
#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    const CUBIC_ONWARDS: [f32; 5] = [-0.005_717_014_4, 0.020_650_562, -0.053_743_49, 0.133_314_91, -0.333_332_84];
    let simd = x.simd();
    let (one, a) = (simd.splat(1.0), x.abs());
    let square = a * a;
    let near_zero = (a * square).mul_add(polynomial(square, CUBIC_ONWARDS), a);
    let small = exp_non_positive(a * simd.splat(-2.0));
    V::select(a.lt(simd.splat(0.625)), near_zero, one - (small + small) / (one + small)).copysign(x)
}

/// `x * clamp(x / 6 + 1/2, 0, 1)`, within `1e-7 * min(|x|, 3)` plus 2 ULP.
#[inline(always)]
pub fn hard_swish<V: Vector>(x: V) -> V {
    let simd = x.simd();
    let gate = x.mul_add(simd.splat(1.0 / 6.0), simd.splat(0.5)).at_least(simd.zero()).at_most(simd.splat(1.0));
    x * gate
}
