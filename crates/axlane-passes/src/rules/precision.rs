//! Brings 16-bit and quantised arithmetic to the element types that have tuned kernels.

use axlane_ir::{Axis, BinaryFn, Combine, DType, Dim, Op, Reduction, Type, UnaryFn, Value};

use crate::{quantized::MAX_DEPTH, rewriter::Rewriter};

/// Marks an `f32` value that is 16 bits wide only by its type. Whatever can read the `f32` does, and the next sweep
/// rounds it for the rest: outputs, bodies and users' kernels.
const UNROUNDED: Op = Op::CastLike { widen: false };

/// Computed weights with fewer elements are not worth rounding to save memory.
const LARGE_WEIGHT: usize = 1 << 14;

/// How many values the search for a computed weight's sources may visit.
const MOST_WEIGHT_STEPS: usize = 64;

fn is_16_bit_float(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether the result of `op` may need more bits than its operands have.
fn computes(op: &Op) -> bool {
    match op {
        Op::Unary(function) => *function != UnaryFn::Abs,
        Op::Reduce { reduction, .. } => matches!(reduction, Reduction::Sum | Reduction::Mean | Reduction::Product),
        Op::Scatter { combine, .. } => *combine != Combine::Replace,
        Op::Binary(_) | Op::Contract(_) | Op::Conv { .. } | Op::Pool { .. } | Op::Rotary => true,
        Op::CumulativeSum(_) | Op::Recurrent { .. } | Op::Quantize | Op::Dequantize => true,
        Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } | Op::Attention { .. } => true,
        Op::SoftmaxBackward(_) | Op::LogSoftmaxBackward(_) | Op::NormBackward { .. } => true,
        _ => false,
    }
}

/// Whether `op` only moves or picks elements, and so does the same in any float type.
fn moves(op: &Op) -> bool {
    op.is_view()
        || matches!(op, Op::Unary(_) | Op::Reduce { .. } | Op::ArgSort { .. } | Op::Select | Op::Concat(_) | Op::Pad(_))
        || matches!(op, Op::Gather(_) | Op::Scatter { .. } | Op::Require(_) | Op::Barrier)
}

/// Whether folding `op` would round a result that [`compute_16_bit_in_f32`] keeps.
pub(crate) fn would_round(op: &Op, results: &[Type]) -> bool {
    results.first().is_some_and(|ty| is_16_bit_float(ty.dtype)) && (computes(op) || *op == UNROUNDED)
}

/// The `f32` value behind `x`, if that has not been rounded.
fn unrounded(rw: &Rewriter<'_>, x: Value) -> Option<Value> {
    let [wide, _] = rw.operands_of(&UNROUNDED, x)?;
    (is_16_bit_float(rw.type_of(x).dtype) && rw.type_of(wide).dtype == DType::F32).then_some(wide)
}

/// Computes on 16-bit floats in `f32`, and leaves the result there for the steps that follow.
pub(super) fn compute_16_bit_in_f32(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    if let Op::Cast(_) = op {
        return rw.emit(op.clone(), &[unrounded(rw, operands[0])?]);
    }
    let is_narrow = |rw: &Rewriter<'_>, x: Value| is_16_bit_float(rw.type_of(x).dtype);
    let dtype = rw.type_of(*operands.iter().find(|&&x| is_narrow(rw, x))?).dtype;
    let is_stored = |x: Value| is_narrow(rw, x) && unrounded(rw, x).is_none();
    let widens = match op {
        Op::Dequantize => rw.constant(operands[0]).is_none(),
        _ if computes(op) => true,
        // A cache stays as it is stored, and what joins it is rounded.
        Op::Scatter { .. } if is_stored(operands[0]) && !is_filler(rw, operands[0]) => false,
        Op::Concat(_) if rw.gives_output() && operands.iter().any(|&x| is_stored(x)) => false,
        _ => moves(op) && operands.iter().any(|&x| unrounded(rw, x).is_some()),
    };
    if !widens {
        return None;
    }
    let widen = |&x: &Value| if is_narrow(rw, x) { rw.emit(Op::Cast(DType::F32), &[x]) } else { Some(x) };
    let widened: Vec<_> = operands.iter().map(widen).collect::<Option<_>>()?;
    let result = rw.emit(op.clone(), &widened)?;
    if rw.type_of(result).dtype != DType::F32 {
        return Some(result);
    }
    let like = rw.number(dtype, 0.0)?;
    rw.emit(UNROUNDED, &[result, like])
}

fn is_filler(rw: &Rewriter<'_>, x: Value) -> bool {
    rw.constant(x).is_some() || matches!(rw.made_by(x), Some((Op::Broadcast(_), _)))
}

/// Rounds a large matrix or table that is computed from weights, so that it takes no more memory than a stored one.
pub(super) fn keep_weights_narrow(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Contract(_) | Op::Gather(_)) = op else { return None };
    let is_large = |x: Value| rw.type_of(x).element_count().as_size() >= Some(LARGE_WEIGHT);
    let position = operands.iter().position(|&x| unrounded(rw, x).is_some() && is_large(x) && is_weight(rw, x))?;
    let mut operands = operands.to_vec();
    operands[position] = rw.emit(Op::Cast(rw.type_of(operands[position]).dtype), &operands[position..=position])?;
    rw.emit(op.clone(), &operands)
}

fn is_weight(rw: &Rewriter<'_>, x: Value) -> bool {
    let mut pending = vec![x];
    for _ in 0..MOST_WEIGHT_STEPS {
        let Some(value) = pending.pop() else { return true };
        // Codes are narrower still.
        let Some(step) = rw.producer(value).filter(|step| !matches!(step.op, Op::Decode { .. })) else { return false };
        pending.extend(&step.operands);
    }
    false
}

/// Makes a plain cast of one that follows another value's type, unless it can leave an `f32` unrounded.
pub(super) fn resolve_cast_like(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::CastLike { .. } = op else { return None };
    let (x, dtype) = (operands[0], rw.result_type(op, operands)?.dtype);
    match rw.type_of(x).dtype {
        own if own == dtype => Some(x),
        DType::F32 if is_16_bit_float(dtype) => {
            rw.operands_of(&Op::Cast(DType::F32), x).map(|[stored]| stored).filter(|&x| rw.type_of(x).dtype == dtype)
        }
        _ => round_at_last(rw, op, operands),
    }
}

/// Makes a plain cast of one that follows another value's type.
pub(super) fn round_at_last(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::CastLike { .. } = op else { return None };
    rw.push(Op::Cast(rw.result_type(op, operands)?.dtype), &operands[..1]).ok()?.pop()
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
    if !fits || !rw.type_of(w).size(depth_axis).known_at_most(&Dim::from(MAX_DEPTH)) || !rw.same_sizes(w, operands[1]) {
        return None;
    }
    let sums = rw.emit(Op::IntegerContract(labels.clone()), &[x, w, x_zero, w_zero])?;
    let columns = Axis::from(rw.type_of(w_scale).element_count());
    let w_scale = rw.reshape(w_scale, std::iter::repeat_n(Axis::from(1), labels.out.len() - 1).chain([columns]))?;
    let (sums, scale) = (rw.emit(Op::Cast(DType::F32), &[sums])?, rw.binary(BinaryFn::Mul, w_scale, x_scale)?);
    rw.binary(BinaryFn::Mul, sums, scale)
}
