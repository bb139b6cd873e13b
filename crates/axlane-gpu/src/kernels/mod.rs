//! Which operations have kernels, and which kernel each gets.

mod attention;
mod attention_backward;
mod fold;
mod loss;
mod movement;
mod product;
mod rows;
mod windows;

use axlane_ir::{BinaryFn, Combine, DType, Op, Reduction, UnaryFn};
use axlane_runtime::device::{Operand, Work};

use crate::{
    adapter::Abilities,
    finish::{Finish, expression},
    shader::{MOST_ELEMENTS, Passes},
};

pub(crate) fn takes(op: &Op, operands: &[DType]) -> bool {
    use DType::{BF16, Bool, F16, F32, I8, I64, U8};
    let all = |some: &[DType], allowed: &[DType]| some.iter().all(|dtype| allowed.contains(dtype));
    let (moved, loaded) = (&[F32, F16, BF16, Bool], &[F32, F16, BF16, Bool, U8, I8]);
    let is_step = |allowed: &[DType]| all(operands, allowed) && expression(op, &[]).is_some();
    match op {
        Op::Unary(UnaryFn::Not) | Op::Binary(BinaryFn::And | BinaryFn::Or | BinaryFn::Xor) => is_step(&[Bool]),
        Op::Unary(_) | Op::Binary(_) => is_step(&[F32, Bool]),
        Op::Select => is_step(moved),
        Op::Cast(_) => is_step(loaded),
        Op::Dequantize => matches!(operands, [U8 | I8, F32, U8 | I8]),
        Op::Concat(_) | Op::Pad(_) | Op::Slice { .. } => all(operands, moved),
        Op::Gather(_) => all(&operands[..1], loaded) && all(&operands[1..], &[I64]),
        Op::Scatter { combine, .. } => {
            all(&operands[..2], if *combine == Combine::Replace { moved } else { &[F32] })
                && all(&operands[2..], &[I64])
        }
        Op::Reduce { reduction: Reduction::ArgMax | Reduction::ArgMin, .. } => false,
        Op::Reduce { .. } | Op::Contract(_) | Op::Conv { .. } | Op::Pool { .. } | Op::Rotary => all(operands, &[F32]),
        Op::Softmax { .. } | Op::LogSoftmax(_) | Op::Norm { .. } => all(operands, &[F32]),
        Op::SoftmaxBackward(_) | Op::LogSoftmaxBackward(_) | Op::NormBackward { .. } => all(operands, &[F32]),
        Op::Attention { .. } | Op::AttentionBackward { .. } | Op::ProjectedCrossEntropy => {
            all(operands, &[F32, Bool, I64])
        }
        _ => false,
    }
}

/// Such as `contract_q4_0_gpu`.
pub(crate) fn name(work: &Work<'_>) -> String {
    let (operation, operands) = match (&work.head, work.tail) {
        (Some(head), _) => (if head.is_paged { "paged_attention" } else { head.op.name() }, &head.operands),
        (None, []) => ("copy", &work.terms),
        (None, [step]) => (step.op.name(), &work.terms),
        (None, _) => ("map", &work.terms),
    };
    let stored = operands.iter().find_map(|operand| operand.encoding).map(|encoding| encoding.name().to_lowercase());
    format!("{operation}_{}_gpu", stored.unwrap_or_else(|| work.results[0].dtype.to_string()))
}

pub(crate) fn plan(abilities: Abilities, work: &Work<'_>) -> Option<Passes> {
    let (operands, results) = (work.head.as_ref().map_or(&[][..], |head| &head.operands), &work.results[..]);
    let all = || operands.iter().chain(&work.terms).chain(results);
    let end = |x: &Operand| {
        x.shape.iter().zip(&x.strides).map(|(size, stride)| size.saturating_sub(1) * stride).sum::<usize>()
    };
    if all().any(|x| count(x).max(x.offset + end(x)) > MOST_ELEMENTS) {
        return None;
    }
    let mut passes = Passes::new(abilities, all().count());
    let (finish, p) = (Finish { result: &results[0], terms: &work.terms, tail: work.tail }, &mut passes);
    let Some(head) = &work.head else {
        movement::map(p, finish, |_| "0.0".into());
        return Some(passes);
    };
    match *head.op {
        Op::Concat(axis) => movement::concat(p, operands, axis, finish.result),
        Op::Pad(ref padding) => movement::pad(p, operands, padding, finish)?,
        Op::Scatter { axis, combine } => movement::scatter(p, operands, axis, combine, finish.result)?,
        // What a sum of nothing gives is the CPU's to say.
        _ if all().any(|x| count(x) == 0) => return None,
        Op::Slice { axis, ref start, step, .. } => {
            movement::reverse(p, &operands[0], axis, start.as_size()?, step, finish)
        }
        Op::Gather(axis) => movement::gather(p, operands, axis, finish),
        Op::Rotary => movement::rotary(p, operands, finish),
        Op::Reduce { reduction, ref axes, .. } => fold::reduce(p, &operands[0], reduction, axes, finish),
        Op::Contract(ref labels) => product::contract(p, labels, [&operands[0], &operands[1]], finish),
        Op::Conv { ref windows, groups } => windows::convolution(p, operands, windows, groups, finish)?,
        Op::Pool { kind, ref windows } => windows::pool(p, &operands[0], kind, windows, finish)?,
        Op::Attention { .. } => attention::forward(p, head, finish.result),
        Op::AttentionBackward { .. } => attention_backward::backward(p, head, results),
        Op::ProjectedCrossEntropy => loss::cross_entropy(p, operands, results),
        _ => rows::along_rows(p, head.op, operands, finish)?,
    }
    Some(passes)
}

fn count(x: &Operand) -> usize {
    x.shape.iter().fold(1, |count, &size| count.saturating_mul(size))
}

fn count_on(x: &Operand, axes: &[usize]) -> usize {
    axes.iter().map(|&axis| x.shape[axis]).product()
}

fn axes(range: std::ops::Range<usize>) -> Vec<usize> {
    range.collect()
}

/// Whether neighbours on the last of these axes that moves are neighbours in memory.
fn runs_along(x: &Operand, axes: &[usize]) -> bool {
    axes.iter().rfind(|&&axis| x.shape[axis] > 1).is_some_and(|&axis| x.strides[axis] == 1)
}

/// `len` positions of an axis, from `start` on.
fn part(x: &Operand, axis: usize, start: usize, len: usize) -> Operand {
    let mut part = Operand { offset: x.offset + start * x.strides[axis], ..x.clone() };
    part.shape[axis] = len;
    part
}
