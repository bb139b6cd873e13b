//! Spells operations that have no atom with ones that do.
//!
//! ARTI fails a run on any value that is not finite, so no spelling makes one from operands that the original takes.

use std::f64::consts::{FRAC_2_SQRT_PI, SQRT_2};

use axlane_ir::{
    Assembler,
    BinaryFn::{self, *},
    Contraction, Copies, DType, Dim, Mark, Op, Program, Reduction, Sizes,
    UnaryFn::{self, *},
    Value,
};
use axlane_tensor::Tensor;

use crate::{Result, atom::Kind, types::Element};

pub(super) fn program(source: &Program) -> Result<Program> {
    let (mut asm, mut copies) = (Assembler::new(), Copies::new(source));
    for binding in source.bindings() {
        match binding.stored() {
            // Under its name, another tensor could be bound to it, and the formula would not follow.
            Some(stored) if binding.is(Mark::Folded) => copies.set(binding.value, asm.literal(stored.clone())?),
            _ => copies.binding(&mut asm, binding)?,
        }
    }
    source.instructions().iter().try_for_each(|instruction| copies.instruction_as(&mut asm, instruction, push))?;
    copies.finish(asm)
}

fn push(asm: &mut Assembler, op: &Op, operands: &[Value]) -> Result<Vec<Value>> {
    let is_atom = matches!(op, Op::Composite(composite) if Kind::named(&composite.name).is_ok());
    if is_atom || matches!(op, Op::Softmax { .. }) {
        return asm.push(op.clone(), operands);
    }
    if let Some(folded) = fold(asm, op, operands) {
        return folded.into_iter().map(|tensor| asm.literal(tensor)).collect();
    }
    if let Some(result) = respell(asm, op, operands)? {
        return Ok(vec![result]);
    }
    let mut body = Assembler::new();
    let declare = |(index, &x): (usize, _)| body.input(&index.to_string(), asm.type_of(x).clone());
    let inputs = operands.iter().enumerate().map(declare).collect::<Result<Vec<_>>>()?;
    let Some(results) = body.decompose(op, &inputs)? else { return asm.push(op.clone(), operands) };
    let mut copies = Copies::of_arguments(asm, &body, operands)?;
    for instruction in body.instructions() {
        copies.set_results(instruction, &push(asm, &instruction.op, &copies.all(&instruction.operands))?);
    }
    Ok(copies.all(&results))
}

/// Computes now what depends only on literals, or on stored integers that ARTI could not hold or convert.
fn fold(asm: &Assembler, op: &Op, operands: &[Value]) -> Option<Vec<Tensor>> {
    // A body may hold a loop that never ends.
    if op.is_dynamic() || !op.bodies().is_empty() || matches!(op, Op::Constant(_) | Op::Iota(_) | Op::Broadcast(_)) {
        return None;
    }
    let known = |&x: &Value| {
        let dtype = asm.type_of(x).dtype;
        let is_awkward = Element::of(dtype).is_err() || (matches!(op, Op::Cast(_)) && !dtype.is_float());
        asm.constant(x).filter(|_| is_awkward || asm.producer(x).is_some())?.resident().ok()
    };
    let constants: Vec<_> = operands.iter().map(known).collect::<Option<_>>()?;
    let views: Vec<_> = constants.iter().map(|constant| constant.view().ok()).collect::<Option<_>>()?;
    axlane_eval::evaluate_op(op, &views, &mut Sizes::default()).ok()
}

/// The value of a constant with one element.
pub(super) fn number(program: &Program, x: Value) -> Option<f64> {
    let constant = program.constant(x).filter(|constant| constant.element_count() == 1)?;
    Some(constant.to_tensor().ok()?.view().to_f64_vec()[0])
}

fn apply(asm: &mut Assembler, op: Op, operands: &[Value]) -> Result<Value> {
    Ok(push(asm, &op, operands)?[0])
}

fn respell(asm: &mut Assembler, op: &Op, operands: &[Value]) -> Result<Option<Value>> {
    let Some(&x) = operands.first() else { return Ok(None) };
    let (ty, dtype) = (asm.type_of(x).clone(), asm.type_of(x).dtype);
    Ok(Some(match *op {
        Op::Unary(function) => return unary(asm, function, x),
        Op::Binary(function) => return binary(asm, function, x, operands[1]),
        Op::Cast(to) if to == dtype => x,
        Op::Cast(DType::Bool) => asm.with_scalar(Equal, x, 0.0).and_then(|is_zero| asm.unary(Not, is_zero))?,
        Op::Cast(to) if dtype == DType::Bool => {
            let (one, zero) = (asm.scalar(to, 1.0)?, asm.scalar(to, 0.0)?);
            asm.select(x, one, zero)?
        }
        Op::Reduce { reduction: Reduction::Min, ref axes, keep } if dtype.is_float() => {
            let negated = asm.with_scalar(Mul, x, -1.0)?;
            let peak = asm.apply(Op::Reduce { reduction: Reduction::Max, axes: axes.clone(), keep }, &[negated])?;
            asm.with_scalar(Mul, peak, -1.0)?
        }
        Op::CumulativeSum(axis) => {
            let (from, to) = (asm.positions(ty.size(axis).clone(), 0, 2)?, asm.positions(ty.size(axis).clone(), 1, 2)?);
            let triangle = asm.binary(LessEqual, from, to).and_then(|mask| apply(asm, Op::Cast(dtype), &[mask]))?;
            let (lhs, new) = ((0..ty.rank() as u8).collect::<Vec<_>>(), ty.rank() as u8);
            let out = lhs.iter().map(|&label| if label == axis as u8 { new } else { label }).collect();
            asm.apply(Op::Contract(Contraction { lhs, rhs: vec![axis as u8, new], out }), &[x, triangle])?
        }
        Op::Slice { axis, ref start, ref length, step: step @ ..0 } => {
            let Some((start, length)) = start.as_fixed().zip(length.as_fixed()) else { return Ok(None) };
            let positions: Vec<_> = (0..length).map(|index| start + index * step).collect();
            let positions = asm.literal(Tensor::from_slice(&[positions.len()], &positions)?)?;
            asm.apply(Op::Gather(axis), &[x, positions])?
        }
        Op::Gather(first) | Op::Scatter { axis: first, .. } => {
            let (data, indices) = operands.split_at(if matches!(op, Op::Gather(_)) { 1 } else { 2 });
            let mut all = data.to_vec();
            for (&index, size) in indices.iter().zip(ty.sizes().skip(first)) {
                all.push(from_start(asm, index, size)?);
            }
            asm.apply(op.clone(), &all)?
        }
        Op::Pad(ref padding) => padding.iter().enumerate().try_fold(x, |x, (axis, [before, after])| {
            let mut margin = |size: &Dim| {
                let mut axes = asm.type_of(x).axes.clone();
                axes[axis].size = size.clone();
                (!size.is(0)).then(|| asm.apply(Op::Broadcast(axes), &operands[1..])).transpose()
            };
            let parts: Vec<_> = [margin(before)?, Some(x), margin(after)?].into_iter().flatten().collect();
            asm.apply(Op::Concat(axis), &parts)
        })?,
        _ => return Ok(None),
    }))
}

/// Constant indices as ARTI takes them: in `i64`, and none negative.
fn from_start(asm: &mut Assembler, index: Value, size: &Dim) -> Result<Value> {
    let Some(constant) = asm.constant(index).map(|constant| constant.to_tensor()).transpose()? else {
        return Ok(index);
    };
    let values = constant.view().to_i64_vec();
    let wraps = values.iter().any(|&value| value < 0);
    if !wraps && constant.dtype() == DType::I64 {
        return Ok(index);
    }
    let Some(size) = size.as_fixed().or((!wraps).then_some(0)) else {
        bail!("ARTI cannot count from the end of an axis of size {size}");
    };
    let values: Vec<_> = values.into_iter().map(|value| if value < 0 { value + size } else { value }).collect();
    asm.literal(Tensor::from_slice(constant.shape(), &values)?)
}

/// `value` where `condition` holds, and `x` elsewhere.
fn except(asm: &mut Assembler, condition: Value, value: f64, x: Value) -> Result<Value> {
    let value = asm.scalar(asm.type_of(x).dtype, value)?;
    asm.select(condition, value, x)
}

fn unary(asm: &mut Assembler, function: UnaryFn, x: Value) -> Result<Option<Value>> {
    let dtype = asm.type_of(x).dtype;
    let result = match function {
        Neg => asm.with_scalar(Mul, x, -1.0),
        Relu if !dtype.is_float() => asm.with_scalar(Less, x, 0.0).and_then(|below| except(asm, below, 0.0, x)),
        Abs if !dtype.is_float() => apply(asm, Op::Unary(Sign), &[x]).and_then(|sign| asm.binary(Mul, x, sign)),
        Sign => {
            let (is_zero, is_negative) = (asm.with_scalar(Equal, x, 0.0)?, asm.with_scalar(Less, x, 0.0)?);
            let unit = asm.scalar(dtype, 1.0).and_then(|one| except(asm, is_negative, -1.0, one))?;
            except(asm, is_zero, 0.0, unit)
        }
        // The formulas below would round too often, or overflow, in 16 bits.
        Sqrt | Tan | Erf | GeluTanh | HardSwish if dtype.size() == 2 => {
            let wide = asm.cast(x, DType::F32).and_then(|wide| apply(asm, Op::Unary(function), &[wide]))?;
            asm.cast(wide, dtype)
        }
        Sqrt => {
            let safe = asm.with_scalar(Equal, x, 0.0).and_then(|is_zero| except(asm, is_zero, 1.0, x))?;
            asm.unary(Rsqrt, safe).and_then(|root| asm.binary(Mul, x, root))
        }
        Tan => {
            let parts = [asm.unary(Sin, x)?, asm.unary(Cos, x)?];
            apply(asm, Op::Binary(Div), &parts)
        }
        Erf => {
            // erf(x) = 2 gelu(z) / z - 1 for z = x sqrt 2, and is linear near 0.
            let is_tiny = asm.unary(Abs, x).and_then(|size| asm.with_scalar(Less, size, 1e-4))?;
            let z = except(asm, is_tiny, 1.0, x).and_then(|safe| asm.with_scalar(Mul, safe, SQRT_2))?;
            let ratio = asm.unary(Gelu, z).and_then(|gelu| apply(asm, Op::Binary(Div), &[gelu, z]))?;
            let (far, near) = (affine(asm, ratio, 2.0, -1.0)?, asm.with_scalar(Mul, x, FRAC_2_SQRT_PI)?);
            asm.select(is_tiny, near, far)
        }
        GeluTanh => {
            let slope = FRAC_2_SQRT_PI * SQRT_2;
            let factor = asm.binary(Mul, x, x).and_then(|square| affine(asm, square, slope * 0.044715, slope))?;
            let gate = asm.binary(Mul, x, factor).and_then(|inner| asm.unary(Sigmoid, inner))?;
            asm.binary(Mul, x, gate)
        }
        HardSwish => {
            let ramp = affine(asm, x, 1.0 / 6.0, 0.5).and_then(|line| asm.unary(Relu, line))?;
            let gate = asm.scalar(dtype, 1.0).and_then(|one| apply(asm, Op::Binary(Min), &[ramp, one]))?;
            asm.binary(Mul, x, gate)
        }
        _ => return Ok(None),
    };
    result.map(Some)
}

fn affine(asm: &mut Assembler, x: Value, slope: f64, offset: f64) -> Result<Value> {
    asm.with_scalar(Mul, x, slope).and_then(|scaled| asm.with_scalar(Add, scaled, offset))
}

fn binary(asm: &mut Assembler, function: BinaryFn, a: Value, b: Value) -> Result<Option<Value>> {
    let result = match function {
        Sub => apply(asm, Op::Unary(Neg), &[b]).and_then(|negated| asm.binary(Add, a, negated)),
        Div if asm.type_of(a).dtype.is_float() => {
            apply(asm, Op::Unary(Reciprocal), &[b]).and_then(|inverse| asm.binary(Mul, a, inverse))
        }
        Min => asm.binary(Less, b, a).and_then(|is_less| asm.select(is_less, b, a)),
        Max => asm.binary(Less, a, b).and_then(|is_less| asm.select(is_less, b, a)),
        Pow if asm.type_of(b).rank() <= asm.type_of(a).rank() => match number(asm, b) {
            Some(power @ (1.0 | 2.0 | 3.0 | 4.0)) => {
                (1..power as u8).try_fold(a, |product, _| asm.binary(Mul, product, a))
            }
            Some(0.5) => apply(asm, Op::Unary(Sqrt), &[a]),
            Some(-0.5) => asm.unary(Rsqrt, a),
            Some(-1.0) if asm.type_of(a).dtype.is_float() => asm.unary(Reciprocal, a),
            _ => return Ok(None),
        },
        _ => return Ok(None),
    };
    result.map(Some)
}
