//! What each elementwise function computes, a block at a time.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use axlane_ir::{BinaryFn, UnaryFn};

use crate::number::{Number, Pairwise};

macro_rules! unary {
    ($function:expr, |$x:ident| $($variant:ident => $body:expr,)*) => {
        match $function {
            $(UnaryFn::$variant => Some(|block| block.iter_mut().for_each(|slot| { let $x = *slot; *slot = $body })),)*
            _ => None,
        }
    };
}

macro_rules! binary {
    ($function:expr, |$a:ident, $b:ident| $($variant:ident => $body:expr,)*) => {
        match $function {
            $(BinaryFn::$variant => Some(|block, other| {
                block.iter_mut().zip(other).for_each(|(slot, &$b)| { let $a = *slot; *slot = $body })
            }),)*
            _ => None,
        }
    };
}

pub(crate) fn float_unary(function: UnaryFn) -> Option<fn(&mut [f64])> {
    unary!(function, |x|
        Abs => x.abs(),
        Neg => -x,
        Sign => if x == 0.0 { 0.0 } else { x.signum() },
        Relu => if x <= 0.0 { 0.0 } else { x },
        Floor => x.floor(),
        Ceil => x.ceil(),
        Round => x.round_ties_even(),
        Sqrt => x.sqrt(),
        Rsqrt => x.sqrt().recip(),
        Reciprocal => x.recip(),
        Exp => x.exp(),
        Expm1 => x.exp_m1(),
        Log => x.ln(),
        Log1p => x.ln_1p(),
        Sin => x.sin(),
        Cos => x.cos(),
        Tan => x.tan(),
        Asin => x.asin(),
        Acos => x.acos(),
        Atan => x.atan(),
        Sinh => x.sinh(),
        Cosh => x.cosh(),
        Tanh => x.tanh(),
        Asinh => libm::asinh(x),
        Acosh => if x < 1.0 { f64::NAN } else { libm::acosh(x) },
        Atanh => libm::atanh(x),
        Erf => libm::erf(x),
        Sigmoid => sigmoid(x),
        Softplus => x.max(0.0) + (-x.abs()).exp().ln_1p(),
        // These forms do not cancel for negative x.
        Gelu => 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2),
        GeluTanh => x * sigmoid(2.0 * FRAC_2_SQRT_PI * FRAC_1_SQRT_2 * (x + 0.044715 * x * x * x)),
        Silu => x * sigmoid(x),
        HardSwish => x * (x / 6.0 + 0.5).clamp(0.0, 1.0),
        IsNan => x.is_nan().into(),
    )
}

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub(crate) fn integer_unary(function: UnaryFn) -> Option<fn(&mut [i128])> {
    unary!(function, |x|
        Abs => x.abs(),
        Neg => -x,
        Sign => x.signum(),
        Relu => x.max(0),
        Not => !x,
    )
}

pub(crate) fn float_binary(function: BinaryFn) -> Option<Pairwise<f64>> {
    binary!(function, |a, b|
        Sub => a - b,
        Div => a / b,
        Rem => a % b,
        Mod => match a % b {
            0.0 => 0f64.copysign(b),
            rest => if (rest < 0.0) == (b < 0.0) { rest } else { rest + b },
        },
        Pow => a.powf(b),
    )
}

/// The caller has ruled out division by zero. Results wrap again, to their own width, when they are stored.
pub(crate) fn integer_binary(function: BinaryFn) -> Option<Pairwise<i128>> {
    binary!(function, |a, b|
        Sub => a.wrapping_sub(b),
        Div => a / b,
        Rem => a % b,
        Mod => (a % b + b) % b,
        Pow => power(a, b),
        And => a & b,
        Or => a | b,
        Xor => a ^ b,
        ShiftLeft => if (0..64).contains(&b) { a << b } else { 0 },
        ShiftRight => a >> if (0..64).contains(&b) { b } else { 127 },
    )
}

/// A negative exponent gives the reciprocal, rounded towards zero.
fn power(base: i128, exponent: i128) -> i128 {
    if exponent < 0 && base.abs() != 1 {
        return 0;
    }
    let bits = exponent.unsigned_abs();
    (0..u128::BITS - bits.leading_zeros()).rev().fold(1, |result: i128, bit| {
        result.wrapping_mul(result).wrapping_mul(if bits >> bit & 1 == 1 { base } else { 1 })
    })
}

pub(crate) fn common_binary<N: Number>(function: BinaryFn) -> Option<Pairwise<N>> {
    binary!(function, |a, b|
        Add => a.plus(b),
        Mul => a.times(b),
        Min => if b < a || b.is_nan() { b } else { a },
        Max => if b > a || b.is_nan() { b } else { a },
        Equal => u8::from(a == b).into(),
        Less => u8::from(a < b).into(),
        LessEqual => u8::from(a <= b).into(),
    )
}
