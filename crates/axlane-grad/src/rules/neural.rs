//! Derivatives of the composites that have backward kernels.

use axlane_ir::{BinaryFn, NormKind, Op, Real, UnaryFn, Value};

use super::Step;
use crate::{Result, tape::Tape};

pub(super) fn norm(tape: &mut Tape, step: Step<'_>, kind: NormKind, axis: usize, epsilon: Real) -> Result<()> {
    let (Step { operands, x, g, .. }, scale) = (step, step.operands.get(1).copied());
    if let Some(scale) = scale {
        tape.give(scale, |w| {
            let normal = w.apply(Op::Norm { kind, axis, epsilon }, &[x])?;
            let products = w.binary(BinaryFn::Mul, g, normal)?;
            w.sum(products, 0..axis)
        })?;
    }
    if let Some(&bias) = operands.get(2) {
        tape.give(bias, |w| w.sum(g, 0..axis))?;
    }
    tape.give(x, |w| w.apply(Op::NormBackward { kind, axis, epsilon }, &[&[x, g], scale.as_slice()].concat()))
}

/// For a bias that is not active.
pub(super) fn attention(tape: &mut Tape, Step { operands, g, .. }: Step<'_>, backward: Op) -> Result<()> {
    let cotangents = tape.writer.push(backward, &[&operands[..3], &[g], &operands[3..]].concat())?;
    operands.iter().zip(cotangents).try_for_each(|(&operand, cotangent)| tape.give(operand, |_| Ok(cotangent)))
}

/// For tables that are not active: the opposite turn, in which each half meets the other half's sines.
pub(super) fn rotary(tape: &mut Tape, Step { operands, x, g, .. }: Step<'_>) -> Result<()> {
    tape.give(x, |w| {
        let (cos, sin, last) = (operands[1], operands[2], w.type_of(x).rank() - 1);
        let half = w.size(x, last).floor_div(2);
        let halves = [w.slice(sin, last, &half, &half)?, w.slice(sin, last, 0, &half)?];
        let swapped = w.concat(&halves, last)?;
        let opposite = w.unary(UnaryFn::Neg, swapped)?;
        w.apply(Op::Rotary, &[g, cos, opposite])
    })
}

/// For frozen weights: the forward pass has already given `slopes`, the derivative of each row's loss.
pub(super) fn cross_entropy(tape: &mut Tape, hidden: Value, slopes: Value, g: Value) -> Result<()> {
    tape.give(hidden, |w| {
        let rows = w.size(g, 0);
        let column = w.split(g, 0, &[rows, 1.into()])?;
        w.binary(BinaryFn::Mul, slopes, column)
    })
}
