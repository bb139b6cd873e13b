//! Derivatives of views, concatenation and padding.

use axlane_ir::{Dim, Op, Value};

use super::Step;
use crate::{
    Result,
    tape::{Piece, Tape},
};

pub(super) fn permute(tape: &mut Tape, Step { x, g, .. }: Step<'_>, order: &[usize]) -> Result<()> {
    let mut inverse = vec![0; order.len()];
    order.iter().enumerate().for_each(|(place, &axis)| inverse[axis] = place);
    tape.give(x, |w| w.permute(g, &inverse))
}

pub(super) fn slice(tape: &mut Tape, Step { x, g, .. }: Step<'_>, axis: usize, start: &Dim, step: i64) -> Result<()> {
    let w = &mut tape.writer;
    let length = w.size(g, axis);
    if length.is(0) {
        return Ok(());
    }
    let (forwards, mut start) =
        if step < 0 { (w.reverse(g, axis)?, start + (&length - 1) * step) } else { (g, start.clone()) };
    let value = w.dilate(forwards, axis, step.unsigned_abs())?;
    // An empty slice may start anywhere.
    let is_inside =
        Dim::fixed(0).known_at_most(&start) && (&start + w.size(value, axis)).known_at_most(&w.size(x, axis));
    if !is_inside {
        start = length.if_zero(0, start);
    }
    tape.give_piece(x, Piece { axis, start, value });
    Ok(())
}

pub(super) fn concat(tape: &mut Tape, Step { operands, g, .. }: Step<'_>, axis: usize) -> Result<()> {
    let mut start = Dim::fixed(0);
    for &part in operands {
        let length = tape.writer.size(part, axis);
        tape.give(part, |w| w.slice(g, axis, &start, &length))?;
        start = start + length;
    }
    Ok(())
}

pub(super) fn pad(tape: &mut Tape, Step { operands, x, g, .. }: Step<'_>, padding: &[[Dim; 2]]) -> Result<()> {
    let sizes: Vec<_> = tape.writer.type_of(x).sizes().cloned().collect();
    tape.give(x, |w| (0..sizes.len()).try_fold(g, |g, axis| w.slice(g, axis, &padding[axis][0], &sizes[axis])))?;
    tape.give_summed(operands[1], |w| -> Result<Value> {
        let (inside, one) = (w.zeros_like(x)?, w.number(1.0, x)?);
        let border = w.apply(Op::Pad(padding.to_vec()), &[inside, one])?;
        w.binary(axlane_ir::BinaryFn::Mul, g, border)
    })
}
