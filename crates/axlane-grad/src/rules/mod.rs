//! The derivative of each operation: from the cotangents of its results to those of its operands.

mod control;
mod conv;
mod elementwise;
mod indexing;
mod loops;
mod movement;
mod neural;
mod pool;
mod products;
mod recurrent;
mod reduce;
mod windows;

use axlane_ir::{DType, Instruction, Op, Value};
use axlane_ir::{composites, executed};

use crate::{Result, activity::no_rule, tape::Tape};

/// An instruction with one result `y`, whose cotangent is `g`.
#[derive(Clone, Copy)]
struct Step<'a> {
    operands: &'a [Value],
    /// The first operand.
    x: Value,
    y: Value,
    g: Value,
}

/// At least one operand is active, and at least one result has a cotangent.
pub(crate) fn apply(tape: &mut Tape, instruction: &Instruction, cotangents: &[Option<Value>]) -> Result<()> {
    let Instruction { op, operands, results, .. } = instruction;
    let decomposed = |tape: &mut Tape| tape.through(cotangents, &|w| w.decompose(op, operands)?.ok_or(no_rule(op)));
    let is_active = |position: usize| operands.get(position).is_some_and(|&operand| tape.is_active(operand));
    let step = match (op, cotangents) {
        (Op::If { branches, .. }, _) => return control::branch(tape, branches, operands, cotangents),
        (Op::Loop { body, carried, .. }, _) => return loops::repeat(tape, instruction, body, *carried, cotangents),
        (Op::ProjectedCrossEntropy, &[Some(g), None]) if !is_active(1) => {
            return neural::cross_entropy(tape, operands[0], results[1], g);
        }
        (_, &[Some(g)]) => Step { operands, x: operands[0], y: results[0], g },
        _ => return decomposed(tape),
    };
    let Step { x, y, g, .. } = step;
    let has_lengths = operands.get(4).is_some_and(|&last| tape.writer.type_of(last).dtype == DType::I64);
    match *op {
        Op::Unary(function) => elementwise::of_unary(tape, step, function),
        Op::Binary(function) => elementwise::of_binary(tape, step, function),
        Op::Select => elementwise::of_select(tape, step),
        Op::Cast(_) | Op::CastLike { .. } => tape.give(x, |w| w.cast_like(g, x)),
        Op::Require(_) | Op::Barrier => tape.give(x, |_| Ok(g)),
        Op::Reduce { reduction, ref axes, .. } => reduce::reduce(tape, step, reduction, axes),
        Op::CumulativeSum(axis) => reduce::cumulative_sum(tape, step, axis),
        Op::Contract(ref labels) => products::contract(tape, step, labels),
        Op::Conv { ref windows, groups } => conv::conv(tape, step, windows, groups),
        Op::Pool { kind, ref windows } => pool::pool(tape, step, kind, windows),
        Op::Reshape(_) => tape.give(x, |w| w.asm.reshape(g, w.axes(x))),
        Op::Permute(ref order) => movement::permute(tape, step, order),
        Op::Broadcast(_) => tape.give_summed(x, |_| Ok(g)),
        Op::Slice { axis, ref start, step: stride, .. } => movement::slice(tape, step, axis, start, stride),
        Op::Concat(axis) => movement::concat(tape, step, axis),
        Op::Pad(ref padding) => movement::pad(tape, step, padding),
        Op::Gather(axis) => indexing::gather(tape, step, axis),
        Op::Scatter { axis, combine } => indexing::scatter(tape, step, axis, combine),
        Op::Softmax { axis, .. } => tape.give(x, |w| w.apply(Op::SoftmaxBackward(axis), &[y, g])),
        Op::LogSoftmax(axis) => tape.give(x, |w| w.apply(Op::LogSoftmaxBackward(axis), &[y, g])),
        Op::Norm { kind, axis, epsilon } => neural::norm(tape, step, kind, axis, epsilon),
        Op::Attention { scale, causal, empty_rows } if !is_active(3) && !has_lengths => {
            neural::attention(tape, step, Op::AttentionBackward { scale, causal, empty_rows })
        }
        Op::Rotary if !is_active(1) && !is_active(2) => neural::rotary(tape, step),
        Op::Recurrent { cell, ref activations, clip } => {
            let layer = recurrent::Layer { cell, activations, clip: clip.0 };
            tape.through(cotangents, &|w| Ok(vec![layer.expand(w, operands)?]))
        }
        Op::Constant(_) | Op::Sizes(_) | Op::Iota(_) | Op::ArgSort { .. } | Op::BitCast(_) | Op::SuppressOverlaps => {
            decomposed(tape)
        }
        Op::Forest { .. } | Op::Decode { .. } | composites!() | executed!() => decomposed(tape),
    }
}
