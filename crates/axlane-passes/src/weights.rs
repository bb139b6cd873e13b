//! Computes ahead what depends only on weights, however large.

use axlane_ir::{Constant, DType, Instruction, Op, Program};
use axlane_tensor::Scales;

use crate::{
    Options, QuantizedConv, Result, Uses,
    rewriter::{Rewriter, decoded_bytes},
};

/// A result may be this many times its operands: enough to widen bytes to `f64`, not for an outer product.
const MAX_GROWTH: usize = 8;

pub(crate) fn fold(program: &Program, options: &Options<'_>) -> Result<Program> {
    let uses = Uses::new(program);
    Rewriter::sweep_with(program, &uses, options, crate::rules::COLLECTING, |rewriter, _, instruction, copies| {
        let (op, operands) = (&instruction.op, copies.all(&instruction.operands));
        // A 16-bit matrix becomes an `f32` one in that encoding, which products read as it is.
        if *op == Op::Cast(DType::F32)
            && !rewriter.is_pinned(op)
            && let Some(matrix) = rewriter.constant(operands[0]).filter(|stored| stored.shape().len() == 2)
            && let Some(widened) = matrix.widened()
        {
            return rewriter.push(Op::Constant(widened), &[]);
        }
        let constants: Option<Vec<_>> = operands.iter().map(|&x| rewriter.constant(x)).collect();
        if let Some(encoded) = constants.filter(|_| !rewriter.is_pinned(op)).and_then(|all| encoded(op, &all)) {
            return rewriter.push(Op::Constant(encoded), &[]);
        }
        // A convolution takes its filters' codes, even if another reader has them folded.
        let takes_codes = |&reader: &usize| quantized_conv(program, &program.instructions()[reader]).is_some();
        if *op == Op::Dequantize && uses.readers(instruction.results[0]).iter().all(takes_codes) {
            return rewriter.push(op.clone(), &operands);
        }
        if let Some(conv) = quantized_conv(program, instruction) {
            let filters = rewriter.push(Op::Dequantize, &copies.all(&conv.filters))?[0];
            return rewriter.push(op.clone(), &[operands[0], filters]);
        }
        // Experts stay apart, so that a run reads only those that it picks.
        let only_read_by = |step: &Instruction, is_wanted: &dyn Fn(&Instruction) -> bool| {
            uses.readers(step.results[0]).iter().all(|&reader| is_wanted(&program.instructions()[reader]))
        };
        let is_stack = |step: &Instruction| {
            matches!(&step.op, Op::Reshape(axes) if axes.len() == 3) && only_read_by(step, &|x| x.op == Op::Gather(0))
        };
        if *op == Op::Concat(0) && only_read_by(instruction, &is_stack) {
            return rewriter.push(op.clone(), &operands);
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

/// One that an integer kernel will take, if folding makes constants of its filters' parts.
fn quantized_conv(program: &Program, instruction: &Instruction) -> Option<QuantizedConv> {
    let is_flat = matches!(&instruction.op, Op::Conv { windows, .. } if windows.len() <= 2);
    QuantizedConv::of_any_filters(program, &instruction.op, &instruction.operands).filter(|_| is_flat)
}

/// What a `Decode` of constants gives, on their own bytes. Operands that do not fit are left for the run to report.
fn encoded(op: &Op, operands: &[&Constant]) -> Option<Constant> {
    let &Op::Decode { encoding, len, block, byte_activations } = op else { return None };
    let mut result = Constant::from_codes(encoding, len, operands[0]).ok()?;
    if let Some(&scales) = operands.get(1) {
        let zero_points = match operands.get(2) {
            Some(&zeros) if zeros.dtype() == DType::F32 => Some(zeros.clone()),
            Some(&zeros) => Some(Constant::from_codes(encoding, len.div_ceil(block), zeros).ok()?),
            None => None,
        };
        let blocks = match operands.get(3) {
            Some(blocks) => Some(blocks.to_tensor().ok()?.view().to_i64_vec().iter().map(|&x| x as usize).collect()),
            None => None,
        };
        result = result.scaled(Scales { scales: scales.clone(), zero_points, block_len: block, blocks }).ok()?;
    }
    Some(if byte_activations { result } else { result.without_byte_activations() })
}
