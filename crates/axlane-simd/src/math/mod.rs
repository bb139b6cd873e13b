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
