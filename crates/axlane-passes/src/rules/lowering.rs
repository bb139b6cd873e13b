//! Brings composites to the forms that kernels take.

use axlane_ir::{Assembler, Axis, DType, Dim, Op, Type, Value};

use crate::rewriter::Rewriter;

/// Quantisation is elementwise arithmetic, and fuses like any other. That of bytes stays whole, for integer kernels.
pub(super) fn expand_quantization(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    if !matches!(op, Op::Quantize | Op::Dequantize | Op::Decode { block: 1.., .. }) {
        return None;
    }
    if let (Op::Quantize | Op::Dequantize, &[_, scale, zero]) = (op, operands)
        && matches!(rw.type_of(zero).dtype, DType::U8 | DType::I8)
        && (rw.type_of(scale).dtype == DType::F32
            || (*op == Op::Dequantize && rw.as_number(scale) == Some(1.0) && rw.type_of(scale).dtype == DType::F64))
    {
        return None;
    }
    let mut body = Assembler::new();
    let parameter = |(index, &x): (usize, &Value)| body.input(&index.to_string(), rw.type_of(x).clone()).ok();
    let parameters: Vec<_> = operands.iter().enumerate().map(parameter).collect::<Option<_>>()?;
    let result = body.decompose(op, &parameters).ok()??.pop()?;
    body.output("result", result).ok()?;
    rw.inline(&body, operands).ok()?.pop()
}

/// The attention kernel broadcasts a bias and a mask along every axis but the keys.
pub(super) fn masks_for_every_key(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let Op::Attention { .. } = op else { return None };
    let keys = rw.type_of(operands[1]).axes[2].clone();
    let is_narrow =
        |ty: &Type| ty.dtype != DType::I64 && ty.axes.get(3).map_or(&Dim::fixed(1), |axis| &axis.size) != &keys.size;
    let position = (3..operands.len()).find(|&position| is_narrow(rw.type_of(operands[position])))?;
    let (mut operands, mut axes) = (operands.to_vec(), rw.type_of(operands[position]).axes.clone());
    axes.resize(4, Axis::from(1));
    axes[3] = keys;
    operands[position] = rw.emit(Op::Broadcast(axes), &operands[position..=position])?;
    rw.emit(op.clone(), &operands)
}
