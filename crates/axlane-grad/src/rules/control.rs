//! The derivative of a branch: a branch on the same condition, which repeats its side and goes back through it.

use std::sync::Arc;

use axlane_ir::{Op, Program, Value};

use crate::{Result, forward, tape::Tape};

pub(super) fn branch(
    tape: &mut Tape,
    branches: &[Arc<Program>; 2],
    operands: &[Value],
    cotangents: &[Option<Value>],
) -> Result<()> {
    let captured = &operands[1..];
    let [first, second] = branches.each_ref().map(|body| pullback(tape, body, captured, cotangents).map(Arc::new));
    let active: Vec<_> = captured.iter().copied().filter(|&value| tape.is_active(value)).collect();
    let results = active.iter().map(|&value| tape.writer.type_of(value).clone()).collect();
    let op = Op::If { branches: [first?, second?], results, defines: Vec::new() };
    let operands: Vec<_> = operands.iter().chain(cotangents.iter().flatten()).copied().collect();
    let gradients = tape.writer.push(op, &operands)?;
    active.into_iter().zip(gradients).try_for_each(|(value, gradient)| tape.give(value, |_| Ok(gradient)))
}

/// The program from the arguments of `body` and the cotangents of its outputs to those of the active arguments.
fn pullback(outer: &Tape, body: &Program, arguments: &[Value], cotangents: &[Option<Value>]) -> Result<Program> {
    let mut tape = outer.nested();
    let mut inputs = Vec::new();
    for (number, (input, &argument)) in body.inputs().zip(arguments).enumerate() {
        inputs.push(tape.writer.input(&format!("argument{number}"), body.type_of(input.value).clone())?);
        if outer.is_active(argument) {
            tape.request(inputs[number]);
        }
    }
    let outputs = forward::inline(&mut tape, body, &inputs)?;
    let instructions = tape.writer.instructions().to_vec();
    for (number, (output, cotangent)) in outputs.into_iter().zip(cotangents).enumerate() {
        let Some(cotangent) = cotangent else { continue };
        let seed = tape.writer.input(&format!("cotangent{number}"), outer.writer.type_of(*cotangent).clone())?;
        tape.give(output, |_| Ok(seed))?;
    }
    instructions.iter().rev().try_for_each(|instruction| tape.step_back(instruction))?;
    for (number, input) in tape.requested.clone().into_iter().enumerate() {
        let gradient = tape.total(input, None)?;
        tape.writer.output(&format!("gradient{number}"), gradient)?;
    }
    forward::pruned(&tape.writer)
}
