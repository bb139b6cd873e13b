//! Conversion to the element types of 8 bits or fewer that have no arithmetic.

use axlane_ir::{DType, Op};

use crate::{error::Result, graph::Val, import::Node};

/// `x` as `dtype`, by the node's `saturate` and `round_mode`.
pub(super) fn cast<'a>(node: Node<'a>, x: Val<'a>, dtype: DType) -> Result<Val<'a>> {
    let (saturates, rounding) = (node.flag("saturate", true)?, node.choice("round_mode", &["up", "down", "nearest"])?);
    let greatest = match dtype {
        _ if dtype == x.dtype() => return Ok(x),
        DType::F8E8M0 => return power_of_two(x, saturates, rounding),
        DType::F8E4M3FN if saturates => 448.0,
        DType::F8E4M3FNUZ if saturates => 240.0,
        DType::F8E5M2 | DType::F8E5M2FNUZ if saturates => 57344.0,
        // The standard leaves a float that is out of range undefined. Its tests, like `ml_dtypes`, have 0.
        _ if dtype.is_narrow() && dtype.is_integer() && x.dtype().is_float() => {
            let whole = x.cast(DType::I64)?;
            return whole.where_else(whole.cast(dtype)?.cast(DType::I64)?.equal(whole)?, 0.0)?.cast(dtype);
        }
        _ => return x.rounded_to(dtype),
    };
    x.to_float()?.clamp(-greatest, greatest)?.cast(dtype)
}

fn power_of_two<'a>(x: Val<'a>, saturates: bool, rounding: &str) -> Result<Val<'a>> {
    let magnitude = x.cast(DType::F64)?.abs()?;
    let held = magnitude.clamp(2f64.powi(-127), 2f64.powi(127))?;
    let nearest = held.cast(DType::F8E8M0)?;
    let (rounded, mut code) = (nearest.cast(DType::F64)?, nearest.apply(Op::BitCast(DType::U8))?);
    match rounding {
        "up" => code = (code + rounded.less(held)?.cast(DType::U8))?,
        "down" => code = (code - rounded.greater(held)?.cast(DType::U8))?,
        _ => {}
    }
    if !saturates {
        code = code.where_else(held.equal(magnitude)?, 255.0)?;
    }
    code.apply(Op::BitCast(DType::F8E8M0))
}

/// `x` in a type that has arithmetic and holds all its values.
pub(super) fn computable(x: Val) -> Result<Val> {
    match x.dtype() {
        dtype if !dtype.is_narrow() => Ok(x),
        dtype if dtype.is_float() => x.cast(DType::F32),
        dtype => x.cast(if dtype.is_signed() { DType::I8 } else { DType::U8 }),
    }
}

/// An integer `x` as the narrow integer `dtype`, or as the nearest value that it has.
pub(super) fn saturated(x: Val, dtype: DType) -> Result<Val> {
    let values = f64::from(1 << dtype.bits());
    let least = if dtype.is_signed() { -values / 2.0 } else { 0.0 };
    x.clamp(least, least + values - 1.0)?.cast(dtype)
}
