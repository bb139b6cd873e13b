//! Computes ahead what depends only on weights, however large.

use axlane_ir::{DType, Instruction, Op, Program};

use crate::{Options, Result, Uses, rewriter::Rewriter};

/// A result may be this many times its operands: enough to widen bytes to `f64`, not for an outer product.
const MAX_GROWTH: usize = 8;

pub(crate) fn fold(program: &Program, options: &Options<'_>) -> Result<Program> {
    let uses = Uses::new(program);
    Rewriter::sweep_with(program, &uses, options, crate::rules::COLLECTING, |rewriter, _, instruction, copies| {
        let (op, operands) = (&instruction.op, copies.all(&instruction.operands)?);
        let stored_bytes: Option<usize> = operands.iter().map(|&x| Some(rewriter.constant(x)?.bytes().len())).sum();
        if let Some(bytes) = stored_bytes.filter(|_| !is_widened_by_kernels(program, &uses, instruction))
            && let Some(folded) = rewriter.fold(op, &operands, &rewriter.infer(op, &operands)?, bytes * MAX_GROWTH)
        {
            return Ok(folded);
        }
        rewriter.push(op.clone(), &operands)
    })
}

/// Products keep a 16-bit matrix as it is.
fn is_widened_by_kernels(program: &Program, uses: &Uses, instruction: &Instruction) -> bool {
    let (Op::Cast(DType::F32), &[stored]) = (&instruction.op, &instruction.operands[..]) else { return false };
    let ty = program.type_of(stored);
    let is_product = |&reader: &usize| {
        let Instruction { op, operands, .. } = &program.instructions()[reader];
        matches!(op, Op::Contract(_)) || (*op == Op::ProjectedCrossEntropy && operands[1] == instruction.results[0])
    };
    matches!(ty.dtype, DType::F16 | DType::BF16)
        && ty.rank() == 2
        && uses.readers(instruction.results[0]).iter().all(is_product)
}
