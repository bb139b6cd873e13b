//! Arithmetic, comparison and conversion.

use axlane_ir::{BinaryFn, DType, Op, UnaryFn};

use super::narrow;
use crate::{
    error::Result,
    graph::Val,
    import::{Node, required},
};

pub(super) fn unary(node: Node, function: UnaryFn) -> Result<Val> {
    node.input(0)?.unary(function)
}

pub(super) fn binary(node: Node, function: BinaryFn) -> Result<Val> {
    node.input(0)?.binary(function, node.input(1)?)
}

pub(super) fn swapped(node: Node, function: BinaryFn) -> Result<Val> {
    node.input(1)?.binary(function, node.input(0)?)
}

pub(super) fn variadic(node: Node, function: BinaryFn) -> Result<Val> {
    let inputs = node.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0], |total, &next| total.binary(function, next))
}

pub(super) fn mean(node: Node) -> Result<Val> {
    variadic(node, BinaryFn::Add)? / node.all_inputs()?.len() as f64
}

pub(super) fn erf(node: Node) -> Result<Val> {
    let x = node.input(0)?;
    if x.dtype().is_float() { x.unary(UnaryFn::Erf) } else { x.to_float()?.unary(UnaryFn::Erf)?.cast(x.dtype()) }
}

pub(super) fn pow(node: Node) -> Result<Val> {
    let [base, exponent] = node.inputs()?;
    let common = match (base.dtype(), exponent.dtype()) {
        (a, b) if a == b => a,
        (a, b) if a.is_integer() && b.is_integer() => DType::I64,
        (a, b) if a.is_integer() || a == DType::F64 || b == DType::F64 => DType::F64,
        _ => DType::F32,
    };
    base.cast(common)?.pow(exponent.cast(common)?)?.cast(base.dtype())
}

pub(super) fn modulo(node: Node) -> Result<Val> {
    binary(node, if node.flag("fmod", false)? { BinaryFn::Rem } else { BinaryFn::Mod })
}

pub(super) fn bit_shift(node: Node) -> Result<Val> {
    required("direction", node.text("direction")?)?;
    let left = node.choice("direction", &["LEFT", "RIGHT"])? == "LEFT";
    binary(node, if left { BinaryFn::ShiftLeft } else { BinaryFn::ShiftRight })
}

pub(super) fn is_inf(node: Node) -> Result<Val> {
    let x = narrow::computable(node.input(0)?)?;
    ensure!(x.dtype().is_float(), "expected floats, found {}", x.ty());
    match (node.flag("detect_negative", true)?, node.flag("detect_positive", true)?) {
        (true, true) => x.abs()?.equal(f64::INFINITY),
        (true, false) => x.equal(f64::NEG_INFINITY),
        (false, true) => x.equal(f64::INFINITY),
        (false, false) => node.graph.scalar(DType::Bool, 0.0)?.broadcast(&x.dims()),
    }
}

pub(super) fn select(node: Node) -> Result<Val> {
    let [condition, if_true, if_false] = node.inputs()?;
    if_true.where_else(condition, if_false)
}

pub(super) fn clip(node: Node) -> Result<Val> {
    let mut x = node.input(0)?;
    for (index, name, function) in [(1, "min", BinaryFn::Max), (2, "max", BinaryFn::Min)] {
        if let Some(bound) = node.optional(index) {
            x = x.binary(function, bound.to_scalar()?)?;
        } else if node.opset < 11
            && let Some(bound) = node.optional_float(name)?
        {
            x = x.binary(function, bound)?;
        }
    }
    Ok(x)
}

pub(super) fn cast(node: Node) -> Result<Val> {
    if node.takes_strings {
        ensure!(node.required_int("to")? == i64::from(crate::file::STRING), "strings cannot be cast to numbers");
        return node.input(0);
    }
    narrow::cast(node, node.input(0)?, required("to", node.dtype("to")?)?)
}

pub(super) fn cast_like(node: Node) -> Result<Val> {
    narrow::cast(node, node.input(0)?, node.input(1)?.dtype())
}

pub(super) fn bit_cast(node: Node) -> Result<Val> {
    node.input(0)?.apply(Op::BitCast(required("to", node.dtype("to")?)?))
}
