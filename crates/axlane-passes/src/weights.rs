//! Computes ahead what depends only on weights, however large.

use axlane_ir::{DType, Op, Program};

use crate::{
    Options, Result, Uses,
    rewriter::{Rewriter, decoded_bytes},
};

/// A result may be this many times its operands: enough to widen bytes to `f64`, not for an outer product.
const MAX_GROWTH: usize = 8;

pub(crate) fn fold(program: &Program, options: &Options<'_>) -> Result<Program> {
    let uses = Uses::new(program);
    Rewriter::sweep_with(program, &uses, options, crate::rules::COLLECTING, |rewriter, _, instruction, copies| {
        let (op, operands) = (&instruction.op, copies.all(&instruction.operands)?);
        // A 16-bit matrix becomes an `f32` one in that encoding, which products read as it is.
        if *op == Op::Cast(DType::F32)
            && !rewriter.is_pinned(op)
            && let Some(matrix) = rewriter.constant(operands[0]).filter(|stored| stored.shape().len() == 2)
            && let Some(widened) = matrix.widened()
        {
            return rewriter.push(Op::Constant(widened), &[]);
        }
        let bytes: Option<usize> = operands.iter().map(|&x| rewriter.constant(x).map(decoded_bytes)).sum();
        if let Some(bytes) = bytes
            && let Some(folded) = rewriter.fold(op, &operands, &rewriter.infer(op, &operands)?, bytes * MAX_GROWTH)
        {
            return Ok(folded);
        }
        rewriter.push(op.clone(), &operands)
    })
}
