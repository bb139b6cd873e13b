//! Scalar functions in terms of others.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI, FRAC_2_SQRT_PI, LN_2};

use axlane_ir::{BinaryFn, Constant, DType, Reduction, UnaryFn};
use axlane_tensor::Tensor;

use crate::{error::Result, graph::Val};

pub(super) fn unary(opset: i64, function: UnaryFn, input: Val) -> Result<Option<Val>> {
    use UnaryFn::*;
    let dtype = input.dtype();
    if !dtype.is_float() {
        return match function {
            Neg if !dtype.is_signed() => (0.0 - input).map(Some),
            Relu => input.max(0.0).map(Some),
            _ => Ok(None),
        };
    }
    let (x, is_double) = (input.widened()?, dtype == DType::F64);
    let signed = |magnitude| x.unary(Sign) * magnitude;
    let result = match function {
        Rsqrt => x.sqrt()?.unary(Reciprocal),
        Silu => x * x.unary(Sigmoid),
        Expm1 => (x * 0.5)?.unary(Tanh)? * (x.exp()? + 1.0),
        Log1p => log1p(x),
        Gelu if is_double || opset < 20 => (x * 0.5)? * ((x * FRAC_1_SQRT_2)?.unary(Erf)? + 1.0),
        GeluTanh if is_double || opset < 20 => {
            let inner = ((x + (x * x * x)? * 0.044715)? * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2))?;
            (x * 0.5)? * (inner.unary(Tanh)? + 1.0)
        }
        // onnxruntime has the rest only in `f32`.
        _ if !is_double => return Ok(None),
        HardSwish => x * ((x / 6.0)? + 0.5)?.clamp(0.0, 1.0),
        Softplus => x.max(0.0)? + x.abs()?.negated()?.exp()?.unary(Log1p),
        Erf => erf(x),
        Tan => x.unary(Sin)? / x.unary(Cos),
        Atan => atan(x),
        Asin => (x / ((1.0 - x)? * (1.0 + x))?.sqrt())?.unary(Atan),
        Acos => ((1.0 - x)? / (1.0 + x))?.sqrt()?.unary(Atan)? * 2.0,
        Sinh => x.unary(Tanh)? * x.unary(Cosh),
        Cosh => (x - LN_2)?.exp()? + (x.negated()? - LN_2)?.exp(),
        Atanh => (x.unary(Log1p)? - x.negated()?.unary(Log1p))? * 0.5,
        Asinh => {
            let a = x.abs()?;
            let small = (a + a * a / (((a * a)? + 1.0)?.sqrt()? + 1.0)?)?.unary(Log1p)?;
            signed(small.where_else(a.less(LARGE)?, a.log()? + LN_2)?)
        }
        Acosh => {
            let excess = (x - 1.0)?;
            let small = (excess + (excess.sqrt()? * (x + 1.0)?.sqrt()))?.unary(Log1p)?;
            small.where_else(x.less(LARGE)?, x.log()? + LN_2)
        }
        _ => return Ok(None),
    };
    result?.cast(dtype).map(Some)
}

/// From here on, `x^2 + 1` rounds to `x^2`.
const LARGE: f64 = 1e9;

/// The logarithm of the rounded sum, corrected for that rounding.
fn log1p(x: Val) -> Result<Val> {
    let sum = (x + 1.0)?;
    let (kept, logarithm) = ((sum - 1.0)?, sum.log()?);
    let corrected = x.where_else(kept.equal(0.0)?, logarithm * (x / kept))?;
    logarithm.where_else(kept.equal(x)?, corrected)
}

/// One step from the `f32` angle. What it adds is the tangent of the error, so the digits triple.
fn atan(x: Val) -> Result<Val> {
    let x = x.clamp(-1e30, 1e30)?;
    let rough = x.cast(DType::F32)?.unary(UnaryFn::Atan)?.cast(DType::F64)?;
    let (sin, cos) = (rough.unary(UnaryFn::Sin)?, rough.unary(UnaryFn::Cos)?);
    rough + (x * cos - sin) / (x * sin + cos)?
}

/// The trapezoid rule on `2/pi` times the integral of `e^(-t^2) sin(2xt) / t`, exact to rounding up to where erf is 1.
fn erf(x: Val) -> Result<Val> {
    const STEP: f64 = 0.25;
    const POINTS: usize = 24;
    const SATURATED: f64 = 6.0;
    let table = |entry: fn(f64) -> f64| {
        let entries: Vec<_> = (1..=POINTS).map(|point| entry(point as f64 * STEP)).collect();
        x.graph.literal(Tensor::from_slice(&[POINTS], &entries)?)
    };
    let waves = (x.unsqueeze(x.rank())? * table(|t| 2.0 * t))?.unary(UnaryFn::Sin)?;
    let sum = (waves * table(|t| (-t * t).exp() / t))?.reduce(Reduction::Sum, &[x.rank()], false)?;
    ((sum + x)? * (FRAC_2_PI * STEP))?.clamp(-1.0, 1.0)?.where_else(x.abs()?.less(SATURATED)?, x.unary(UnaryFn::Sign))
}

/// `known` holds the elements of `b`, if they are constant.
pub(super) fn binary<'a>(
    function: BinaryFn,
    a: Val<'a>,
    b: Val<'a>,
    known: Option<&Constant>,
) -> Result<Option<Val<'a>>> {
    let dtype = a.dtype();
    match function {
        BinaryFn::Mod if dtype.is_float() => {
            let rest = a.binary(BinaryFn::Rem, b)?;
            let opposed = (rest.unary(UnaryFn::Sign)? * b.unary(UnaryFn::Sign))?.less(0.0)?;
            rest.replace(opposed, rest + b)
        }
        BinaryFn::Rem if dtype.is_integer() => a - a / b * b,
        BinaryFn::Pow if dtype.is_integer() => integer_power(a, b, known),
        BinaryFn::ShiftLeft | BinaryFn::ShiftRight if dtype.is_signed() || dtype == DType::U16 => {
            let (bits, amount) = (a.cast(DType::U64)?, b.cast(DType::U64)?);
            if function == BinaryFn::ShiftLeft {
                bits.binary(function, amount)?.cast(dtype)
            } else {
                // Inverting a negative number on both sides of the shift brings in ones.
                let sign = a.less(0.0)?.cast(DType::I64)?.negated()?.cast(DType::U64)?;
                bits.binary(BinaryFn::Xor, sign)?.binary(function, amount)?.binary(BinaryFn::Xor, sign)?.cast(dtype)
            }
        }
        _ => return Ok(None),
    }
    .map(Some)
}

/// By squaring, since onnxruntime goes through `f64`.
fn integer_power<'a>(base: Val<'a>, exponent: Val<'a>, known: Option<&Constant>) -> Result<Val<'a>> {
    let dtype = base.dtype();
    let known = known.map(Constant::to_tensor).transpose()?;
    let used = known.map_or(-1, |all| all.view().to_i64_vec().into_iter().fold(1, |bits, next| bits | next));
    let (mut result, mut square) = (base.graph.scalar(dtype, 1.0)?, base);
    for bit in 0..(i64::BITS - used.leading_zeros()).min(8 * dtype.size() as u32) {
        let mask = base.graph.literal(Tensor::from_slice(&[], &[1u64 << bit])?)?.cast(dtype)?;
        result = (result * square.replace(exponent.and(mask)?.equal(0.0)?, 1.0))?;
        square = (square * square)?;
    }
    if used >= 0 || !dtype.is_signed() {
        return Ok(result);
    }
    result.replace(exponent.less(0.0)?.and(base.abs()?.equal(1.0)?.inverted())?, 0.0)
}
