//! Elements as JSON, bit for bit.

use axlane_tensor::{Tensor, bf16, f16};

use super::{
    node::Node,
    write::{list, quoted},
};
use crate::{Constant, DType, error::Result};

fn bits_of(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte))
}

fn narrow(dtype: DType, value: f64) -> u64 {
    use axlane_tensor::Element;
    match dtype {
        DType::F16 => <f16 as Element>::from_f64(value).to_bits().into(),
        DType::BF16 => <bf16 as Element>::from_f64(value).to_bits().into(),
        DType::F32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

fn widen(dtype: DType, bits: u64) -> f64 {
    match dtype {
        DType::F16 => f16::from_bits(bits as u16).into(),
        DType::BF16 => bf16::from_bits(bits as u16).into(),
        DType::F32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// The positive quiet NaN with no payload, which conversions need not give.
fn plain_nan(dtype: DType) -> u64 {
    let infinity = narrow(dtype, f64::INFINITY);
    infinity | infinity >> 1
}

pub(super) fn float_text(dtype: DType, bits: u64) -> String {
    match widen(dtype, bits) {
        _ if bits == plain_nan(dtype) => quoted("nan"),
        value if value.is_nan() => format!("\"{bits:#x}\""),
        value if value.is_infinite() => format!("\"{value}\""),
        value if dtype == DType::F64 => format!("{value:?}"),
        value => format!("{:?}", value as f32),
    }
}

pub(super) fn float_bits(dtype: DType, node: &Node) -> Result<u64> {
    let bits = match node.if_string().as_deref() {
        Some("nan") => Some(plain_nan(dtype)),
        Some("inf") => Some(narrow(dtype, f64::INFINITY)),
        Some("-inf") => Some(narrow(dtype, f64::NEG_INFINITY)),
        Some(text) => text
            .strip_prefix("0x")
            .filter(|digits| digits.len() == 2 * dtype.size())
            .and_then(|digits| u64::from_str_radix(digits, 16).ok()),
        None => {
            // By way of `f64`, an `f32` would round twice.
            let value = if dtype == DType::F32 { node.text.parse::<f32>().map(f64::from) } else { node.text.parse() };
            value.ok().map(|value| narrow(dtype, value)).filter(|&bits| widen(dtype, bits).is_finite())
        }
    };
    bits.ok_or_else(|| node.expected(format_args!("a number that fits {dtype}, \"nan\", \"inf\" or \"-inf\"")))
}

fn narrow_value(dtype: DType, bits: u8) -> f64 {
    Tensor::from_bytes(dtype, &[], &[bits]).map_or(f64::NAN, |scalar| scalar.view().to_f64_vec()[0])
}

/// The code of a narrow type that is exactly `value`.
fn narrow_code(dtype: DType, value: f64) -> Option<u8> {
    let code = Tensor::from_f64(dtype, &[], &[value]).ok()?.bytes()[0];
    (value.is_finite() && narrow_value(dtype, code) == value).then_some(code)
}

fn narrow_text(dtype: DType, bits: u8) -> String {
    let value = narrow_value(dtype, bits);
    if narrow_code(dtype, value) == Some(bits) { value.to_string() } else { format!("\"{bits:#04x}\"") }
}

fn narrow_bits(dtype: DType, node: &Node) -> Result<u8> {
    let bits = match node.if_string() {
        Some(text) => text.strip_prefix("0x").and_then(|digits| u8::from_str_radix(digits, 16).ok()),
        None => node.text.parse().ok().and_then(|value| narrow_code(dtype, value)),
    };
    bits.ok_or_else(|| node.expected(format_args!("a number that {dtype} holds exactly, or bits such as \"0x7f\"")))
}

pub(super) fn write(tensor: &Constant) -> Result<String> {
    let (dtype, unused) = (tensor.dtype(), 64 - 8 * tensor.dtype().size());
    let text = |bits: u64| match dtype {
        DType::Bool => (bits != 0).to_string(),
        _ if dtype.is_narrow() => narrow_text(dtype, bits as u8),
        _ if dtype.is_float() => float_text(dtype, bits),
        _ if dtype.is_signed() => ((bits << unused) as i64 >> unused).to_string(),
        _ => bits.to_string(),
    };
    Ok(list(tensor.bytes().chunks(dtype.size()).map(bits_of).map(text).collect()))
}

pub(super) fn read(node: &Node, dtype: DType, shape: &[usize]) -> Result<Constant> {
    let (items, count) = (node.items()?, axlane_tensor::element_count(shape)?);
    if items.len() != count {
        return Err(node.error(format_args!("expected {count} values for the shape {shape:?}, found {}", items.len())));
    }
    let span = 1i128 << (8 * dtype.size());
    let range = if dtype.is_signed() { -span / 2..span / 2 } else { 0..span };
    let mut tensor = Tensor::zeros(dtype, shape)?;
    for (slot, item) in tensor.bytes_mut().chunks_mut(dtype.size()).zip(&items) {
        let bits = match dtype {
            DType::Bool => item.parse::<bool>("true or false")?.into(),
            _ if dtype.is_narrow() => narrow_bits(dtype, item)?.into(),
            _ if dtype.is_float() => float_bits(dtype, item)?,
            _ => {
                let number = item.text.parse().ok().filter(|number| range.contains(number));
                number.ok_or_else(|| item.expected(format_args!("a whole number that fits {dtype}")))? as u64
            }
        };
        slot.copy_from_slice(&bits.to_le_bytes()[..dtype.size()]);
    }
    Ok(tensor.into())
}
