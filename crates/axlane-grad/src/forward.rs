//! Copying programs: onto a tape, and without what their outputs do not need.

use axlane_ir::{Assembler, Copies, Op, Program, Value};

use crate::{Result, tape::Tape};

/// Copies all but the outputs of `program` onto an empty tape, and requests the cotangents of `wrt`.
pub(crate) fn record<'a>(tape: &mut Tape, program: &'a Program, wrt: &[Value]) -> Result<Copies<'a>> {
    let mut copies = Copies::of_bindings(&mut tape.writer, program)?;
    wrt.iter().filter_map(|&value| copies.get(value)).for_each(|binding| tape.request(binding));
    for instruction in program.instructions() {
        tape.writer.set_origin(instruction.origin.clone());
        let results = push(tape, &instruction.op, &copies.all(&instruction.operands));
        let mut results = results.map_err(|error| error.at(instruction.describe()))?;
        for (_, copy) in instruction.results.iter().zip(&mut results).filter(|(result, _)| wrt.contains(result)) {
            // A composite may give back its operand, whose other readers must not count.
            *copy = push(tape, &Op::Reshape(tape.writer.axes(*copy)), &[*copy])?[0];
            tape.request(*copy);
        }
        copies.set_results(instruction, &results);
    }
    tape.writer.set_origin(None);
    copies.names(&mut tape.writer)?;
    Ok(copies)
}

/// Active composites are inlined, so that the backward pass can read the values inside them.
fn push(tape: &mut Tape, op: &Op, operands: &[Value]) -> Result<Vec<Value>> {
    if let Op::Composite(composite) = op
        && operands.iter().any(|&operand| tape.is_active(operand))
    {
        return inline(tape, &composite.body, operands);
    }
    let results = tape.writer.push(op.clone(), operands)?;
    let instructions = tape.writer.instructions();
    tape.activity.follow(&tape.writer, &instructions[instructions.len() - 1]);
    Ok(results)
}

/// Records `body` with `arguments` for its inputs, and gives its outputs.
pub(crate) fn inline(tape: &mut Tape, body: &Program, arguments: &[Value]) -> Result<Vec<Value>> {
    let mut copies = Copies::of_arguments(&mut tape.writer, body, arguments)?;
    for instruction in body.instructions() {
        copies.set_results(instruction, &push(tape, &instruction.op, &copies.all(&instruction.operands))?);
    }
    Ok(copies.results())
}

/// `program` with all its bindings, and only the instructions that its outputs need.
pub(crate) fn pruned(program: &Program) -> Result<Program> {
    let mut asm = Assembler::new();
    let mut copies = Copies::of_bindings(&mut asm, program)?;
    copies.needed_for(&mut asm, &program.output_values())?;
    copies.names(&mut asm)?;
    copies.finish(asm)
}
