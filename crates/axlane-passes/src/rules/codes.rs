//! Keeps quantised values as bytes through the steps that only move or pick them.

use axlane_ir::{DType, Op, PoolKind, Value};

use crate::rewriter::Rewriter;

/// The codes, scale and zero point, if `x` is computed bytes that share those two.
fn codes_of(rw: &Rewriter<'_>, x: Value) -> Option<[Value; 3]> {
    let operands @ [codes, scale, zero] = rw.operands_of(&Op::Dequantize, x)?;
    let is_plain = matches!(rw.type_of(codes).dtype, DType::U8 | DType::I8) && rw.type_of(scale).dtype == DType::F32;
    let is_shared = [scale, zero].iter().all(|&parameter| rw.type_of(parameter).rank() == 0);
    (is_plain && is_shared && rw.constant(codes).is_none()).then_some(operands)
}

pub(super) fn view_before_dequantizing(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let [codes, scale, zero] = codes_of(rw, *operands.first().filter(|_| op.is_view())?)?;
    let viewed = rw.emit(op.clone(), &[codes])?;
    rw.emit(Op::Dequantize, &[viewed, scale, zero])
}

pub(super) fn quantize_before_moving(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Quantize, &[x, scale, zero]) = (op, operands) else { return None };
    // Within these bounds no value overflows or loses a digit, so each comes back as the code that it was.
    let step = rw.as_number(scale).filter(|step| (1e-30..1e30).contains(step))?;
    let point = (rw.type_of(zero).dtype, rw.as_number(zero)?);
    let unchanged = |x: Value| {
        let [codes, scale, zero] = codes_of(rw, x)?;
        (rw.as_number(scale)? == step && (rw.type_of(zero).dtype, rw.as_number(zero)?) == point).then_some(codes)
    };
    let (inner, parts) = rw.made_by(x)?;
    match inner {
        Op::Dequantize => unchanged(x),
        Op::Pool { kind: PoolKind::Max, windows } if matches!(windows.len(), 1 | 2) => {
            let codes = unchanged(parts[0])?;
            rw.emit(inner.clone(), &[codes])
        }
        Op::Concat(_) | Op::Pad(_) if parts.iter().any(|&part| codes_of(rw, part).is_some()) => {
            let (inner, parts) = (inner.clone(), parts.to_vec());
            let codes: Option<Vec<_>> = parts.iter().map(|&part| rw.emit(Op::Quantize, &[part, scale, zero])).collect();
            rw.emit(inner, &codes?)
        }
        _ => None,
    }
}
