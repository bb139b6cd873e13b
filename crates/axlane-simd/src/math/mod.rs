//! Vector transcendental functions.
//!
//! Each states its error against the exact value; the tests hold it to that at every level. A ULP is the spacing of
//! `f32` at the exact value. NaN gives NaN, and infinities give the function's limit. The polynomials are weighted
//! minimax fits, found by Lawson's iteration.

mod erf;
mod exp;
mod log;
mod logistic;

pub use erf::{erf, gelu};
pub use exp::{exp, exp_non_positive};
pub use log::log;
pub use logistic::{gelu_tanh, hard_swish, sigmoid, silu, tanh};

use crate::{Simd, Vector};

/// Adding `1.5 * 2^23` to a magnitude below `2^22` rounds it to an integer, and leaves that in the low bits.
pub const ROUNDER: f32 = 12_582_912.0;

/// Horner's rule, highest power first.
#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let simd = x.simd();
    let mut sum = simd.splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, simd.splat(coefficient));
    }
    sum
}

/// `x p(x^2) / q(x^2)`, held within 1. At `end` it must be safely past 1, however it is rounded.
#[inline(always)]
fn saturating<V: Vector, const N: usize>(x: V, end: f32, p: [f32; N], q: [f32; N]) -> V {
    let simd = x.simd();
    let x = x.at_least(simd.splat(-end)).at_most(simd.splat(end));
    let square = x * x;
    (x * polynomial(square, p) / polynomial(square, q)).at_least(simd.splat(-1.0)).at_most(simd.splat(1.0))
}
