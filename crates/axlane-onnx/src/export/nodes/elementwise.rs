//! Scalar functions and casts.

use axlane_ir::{BinaryFn, DType, UnaryFn};
use axlane_tensor::Tensor;

use crate::{
    error::Result,
    export::{
        elements::element_code,
        model::BIT_CAST_OPSET,
        writer::{Wire, Writer, int, word},
    },
};

pub(super) fn unary(w: &Writer, function: UnaryFn, x: &Wire) -> Result<String> {
    use UnaryFn::*;
    let operator = match function {
        Abs | Neg | Sign | Relu | Floor | Ceil | Round | Sqrt | Reciprocal | Exp | Log | Sin | Cos | Tan | Asin
        | Acos | Atan | Sinh | Cosh | Tanh | Asinh | Acosh | Atanh | Erf | Sigmoid | Softplus | Gelu => {
            let (initial, rest) = function.name().split_at(1);
            &(initial.to_ascii_uppercase() + rest)
        }
        GeluTanh => return Ok(w.node_with("Gelu", &[&x.name], vec![word("approximate", "tanh")])),
        HardSwish => "HardSwish",
        IsNan => "IsNaN",
        Not if x.ty.dtype == DType::Bool => "Not",
        Not => "BitwiseNot",
        other => bail!("{} has no counterpart in ONNX", other.name()),
    };
    Ok(w.node(operator, &[&x.name]))
}

pub(super) fn binary(w: &Writer, function: BinaryFn, a: &Wire, b: &Wire) -> Result<String> {
    let is_bool = a.ty.dtype == DType::Bool;
    let operator = match function {
        BinaryFn::Add => "Add",
        BinaryFn::Sub => "Sub",
        BinaryFn::Mul => "Mul",
        BinaryFn::Div => "Div",
        BinaryFn::Rem => return Ok(w.node_with("Mod", &[&a.name, &b.name], vec![int("fmod", 1)])),
        BinaryFn::Mod => "Mod",
        BinaryFn::Pow => "Pow",
        BinaryFn::Min => "Min",
        BinaryFn::Max => "Max",
        BinaryFn::And if is_bool => "And",
        BinaryFn::Or if is_bool => "Or",
        BinaryFn::Xor if is_bool => "Xor",
        BinaryFn::And => "BitwiseAnd",
        BinaryFn::Or => "BitwiseOr",
        BinaryFn::Xor => "BitwiseXor",
        BinaryFn::ShiftLeft => return shift(w, "LEFT", a, b),
        BinaryFn::ShiftRight => return shift(w, "RIGHT", a, b),
        BinaryFn::Equal => "Equal",
        BinaryFn::Less => "Less",
        BinaryFn::LessEqual => "LessOrEqual",
        other => bail!("{} has no counterpart in ONNX", other.name()),
    };
    Ok(w.node(operator, &[&a.name, &b.name]))
}

/// Of unsigned integers. ONNX leaves a shift by the whole width or more undefined.
fn shift(w: &Writer, direction: &str, x: &Wire, amount: &Wire) -> Result<String> {
    let (dtype, width) = (x.ty.dtype, (8 * x.ty.dtype.size()) as f64);
    let shifted = w.node_with("BitShift", &[&x.name, &amount.name], vec![word("direction", direction)]);
    let known = amount.constant.as_ref().map(|amounts| amounts.to_tensor()).transpose()?;
    if known.is_some_and(|amounts| amounts.view().to_f64_vec().iter().all(|&amount| amount < width)) {
        return Ok(shifted);
    }
    let is_partial = w.node("Less", &[&amount.name, &w.scalar(dtype, width)?]);
    Ok(w.node("Mul", &[&shifted, &w.cast(&is_partial, dtype)?]))
}

pub(super) fn cast(w: &Writer, x: &Wire, to: DType) -> Result<String> {
    match x.ty.dtype {
        from if from == to => Ok(x.name.clone()),
        _ if to.is_narrow() && to.is_float() => {
            let mut settings = vec![int("to", element_code(to)?.into()), int("saturate", 0)];
            settings.extend((to == DType::F8E8M0).then(|| word("round_mode", "nearest")));
            Ok(w.node_with("Cast", &[&x.name], settings))
        }
        from if from.is_float() && to.is_integer() => saturate(w, x, to),
        _ => w.cast(&x.name, to),
    }
}

/// A float as an integer: the nearest that the type holds, and 0 for NaN.
fn saturate(w: &Writer, x: &Wire, to: DType) -> Result<String> {
    let float = if x.ty.dtype == DType::F64 { DType::F64 } else { DType::F32 };
    let wide = if x.ty.dtype == float { x.name.clone() } else { w.cast(&x.name, float)? };
    let number = w.node("Where", &[&w.node("IsNaN", &[&wide]), &w.scalar(float, 0.0)?, &wide]);
    let digits = 8 * to.size() as i32 - i32::from(to.is_signed());
    let past = 2f64.powi(digits);
    let below = if float == DType::F64 { past.next_down() } else { (past as f32).next_down().into() };
    let least = w.scalar(float, if to.is_signed() { -past } else { 0.0 })?;
    let clipped = w.cast(&w.node("Clip", &[&number, &least, &w.scalar(float, below)?]), to)?;
    // What the largest float in range lacks of the largest integer.
    let gap = ((1i128 << digits) - 1 - below as i128) as i64;
    if gap == 0 {
        return Ok(clipped);
    }
    let overflows = w.cast(&w.node("LessOrEqual", &[&w.scalar(float, past)?, &number]), to)?;
    let gap = w.literal(&Tensor::from_i64(to, &[], &[gap])?.into())?;
    Ok(w.node("Add", &[&clipped, &w.node("Mul", &[&overflows, &gap])]))
}

pub(super) fn bit_cast(w: &Writer, x: &Wire, to: DType) -> Result<String> {
    let narrow = [x.ty.dtype, to].into_iter().find(|dtype| dtype.is_narrow() && x.ty.dtype != to);
    if let Some(narrow) = narrow {
        bail!("the bits of {narrow} cannot be read or set in onnxruntime");
    }
    if x.ty.dtype == to || !(x.ty.dtype.is_float() || to.is_float()) {
        return cast(w, x, to);
    }
    ensure!(w.opset >= BIT_CAST_OPSET, "reading the bits of floats needs opset {BIT_CAST_OPSET}");
    Ok(w.node_with("BitCast", &[&x.name], vec![int("to", element_code(to)?.into())]))
}
