//! Brings 16-bit and quantised arithmetic to the element types that have tuned kernels.

use axlane_ir::{Axis, BinaryFn, DType, Dim, Op, Reduction, UnaryFn, Value};

use crate::rewriter::Rewriter;

/// Any deeper, and a sum of products of bytes could overflow 32 bits.
pub(super) const MAX_DEPTH: i64 = 1 << 15;

fn is_16_bit_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Widens the operands and rounds the result, which is what the operation means anyway.
pub(super) fn compute_16_bit_in_f32(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let computes = match op {
        Op::Unary(function) => *function != UnaryFn::Abs,
        Op::Reduce { reduction, .. } => matches!(reduction, Reduction::Sum | Reduction::Mean),
        Op::Binary(_) | Op::Contract(_) | Op::Conv { .. } | Op::Pool { .. } | Op::Rotary => true,
        Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } | Op::Attention { .. } => true,
        Op::SoftmaxBackward(_) | Op::LogSoftmaxBackward(_) | Op::NormBackward { .. } => true,
        _ => false,
    };
    if !computes || !is_16_bit_float(rw.type_of(operands[0]).dtype) {
        return None;
    }
    let dtype = rw.result_type(op, operands)?.dtype;
    let widened: Vec<_> = operands.iter().map(|&x| rw.emit(Op::Cast(DType::F32), &[x])).collect::<Option<_>>()?;
    let result = rw.emit(op.clone(), &widened)?;
    rw.emit(Op::Cast(dtype), &[result])
}

/// `f64` holds every `f32` and `i32`, so a cast between those two need not pass through it.
pub(super) fn cast_without_f64(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Cast(DType::F32 | DType::I32) = op else { return None };
    let [x] = rw.operands_of(&Op::Cast(DType::F64), operands[0])?;
    matches!(rw.type_of(x).dtype, DType::F32 | DType::I32).then(|| rw.emit(op.clone(), &[x]))?
}

/// Looks rows up in a narrow table and widens only those.
pub(super) fn gather_before_widening(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Gather(_), [table, indices @ ..]) = (op, operands) else { return None };
    let (widen @ (Op::Cast(_) | Op::Dequantize), [stored, settings @ ..]) = rw.made_by(*table)? else { return None };
    rw.constant(*stored)?;
    let (widen, stored, settings) = (widen.clone(), *stored, settings.to_vec());
    let scalar = |&x: &Value| rw.type_of(x).element_count().is(1).then(|| rw.emit(Op::Reshape(Vec::new()), &[x]))?;
    let settings: Vec<_> = settings.iter().map(scalar).collect::<Option<_>>()?;
    let rows = rw.emit(op.clone(), &[&[stored], indices].concat())?;
    rw.emit(widen, &[&[rows], &settings[..]].concat())
}

/// A product of two dequantised operands is an integer product, rescaled.
pub(super) fn multiply_quantized_as_integers(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Contract(labels) = op else { return None };
    let [x, x_scale, x_zero] = rw.operands_of(&Op::Dequantize, operands[0])?;
    let [w, w_scale, w_zero] = rw.operands_of(&Op::Dequantize, operands[1])?;
    let (&[first, second], Some(column)) = (&labels.rhs[..], labels.out.last()) else { return None };
    let depth_axis = [second, first].iter().position(|label| label == column && !labels.lhs.contains(label))?;
    let per_column = |x: Value| rw.type_of(x).axes.get(depth_axis).is_none_or(|axis| axis.size.is(1));
    let fits = rw.type_of(x_scale).rank() == 0 && per_column(w_scale) && rw.type_of(w_scale).dtype == DType::F32;
    if !fits || !rw.type_of(w).size(depth_axis).known_at_most(&Dim::fixed(MAX_DEPTH)) || !rw.same_sizes(w, operands[1])
    {
        return None;
    }
    let sums = rw.emit(Op::IntegerContract(labels.clone()), &[x, w, x_zero, w_zero])?;
    let columns = Axis::from(rw.type_of(w_scale).element_count());
    let w_scale = rw.reshape(w_scale, std::iter::repeat_n(Axis::from(1), labels.out.len() - 1).chain([columns]))?;
    let (sums, scale) = (rw.emit(Op::Cast(DType::F32), &[sums])?, rw.binary(BinaryFn::Mul, w_scale, x_scale)?);
    rw.binary(BinaryFn::Mul, sums, scale)
}
