//! Brings composites to the forms that kernels take.

use axlane_ir::{Assembler, Axis, Op, Value};

use crate::rewriter::Rewriter;

/// Quantisation that no integer product has absorbed is elementwise arithmetic, and fuses like any other.
pub(super) fn expand_quantization(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    if !matches!(op, Op::Quantize | Op::Dequantize) {
        return None;
    }
    let mut body = Assembler::new();
    let parameter = |(index, &x): (usize, &Value)| body.input(&index.to_string(), rw.type_of(x).clone()).ok();
    let parameters: Vec<_> = operands.iter().enumerate().map(parameter).collect::<Option<_>>()?;
    let result = body.decompose(op, &parameters).ok()??.pop()?;
    body.output("result", result).ok()?;
    rw.inline(&body, operands).ok()?.pop()
}

/// The attention kernel broadcasts a bias along every axis but the keys.
pub(super) fn bias_for_every_key(rw: &mut Rewriter<'_>, op: &Op, operands: &[Value]) -> Option<Value> {
    let (Op::Attention { .. }, &[q, k, v, bias]) = (op, operands) else { return None };
    let (keys, mut axes) = (rw.type_of(k).axes[2].clone(), rw.type_of(bias).axes.clone());
    axes.resize(4, Axis::from(1));
    if std::mem::replace(&mut axes[3], keys.clone()).size == keys.size {
        return None;
    }
    let bias = rw.emit(Op::Broadcast(axes), &[bias])?;
    rw.emit(op.clone(), &[q, k, v, bias])
}
