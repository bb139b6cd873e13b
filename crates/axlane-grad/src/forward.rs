//! Copying programs: onto a tape, and without what their outputs do not need.

use std::collections::HashMap;

use axlane_ir::{Assembler, Op, Program, Value};

use crate::{Result, tape::Tape};

/// The counterpart of each value of a program in a copy of it.
#[derive(Clone, Default)]
pub(crate) struct Copies(HashMap<Value, Value>);

impl Copies {
    pub(crate) fn of(&self, original: Value) -> Value {
        self.0[&original]
    }

    pub(crate) fn all(&self, originals: &[Value]) -> Vec<Value> {
        originals.iter().map(|&original| self.of(original)).collect()
    }

    fn set(&mut self, originals: &[Value], copies: &[Value]) {
        self.0.extend(originals.iter().copied().zip(copies.iter().copied()));
    }

    fn of_bindings(asm: &mut Assembler, program: &Program) -> Result<Self> {
        let mut copies = Self::default();
        asm.metadata_mut().clone_from(program.metadata());
        for binding in program.bindings() {
            let ty = program.type_of(binding.value).clone();
            let copy = asm.binding(&binding.name, ty, binding.kind.clone(), binding.metadata.clone())?;
            copies.set(&[binding.value], &[copy]);
        }
        Ok(copies)
    }

    fn pass_names(&self, asm: &mut Assembler, program: &Program) -> Result<()> {
        program.names().try_for_each(|(name, value)| self.0.get(&value).map_or(Ok(()), |&copy| asm.name(copy, name)))
    }
}

/// Copies all but the outputs of `program` onto an empty tape, and requests the cotangents of `wrt`.
pub(crate) fn record(tape: &mut Tape, program: &Program, wrt: &[Value]) -> Result<Copies> {
    let mut copies = Copies::of_bindings(&mut tape.writer, program)?;
    wrt.iter().filter_map(|value| copies.0.get(value)).for_each(|&binding| tape.request(binding));
    for instruction in program.instructions() {
        tape.writer.set_origin(instruction.origin.clone());
        let results = push(tape, &instruction.op, &copies.all(&instruction.operands));
        let mut results = results.map_err(|error| error.at(instruction.describe()))?;
        for (_, copy) in instruction.results.iter().zip(&mut results).filter(|(result, _)| wrt.contains(result)) {
            // A composite may give back its operand, whose other readers must not count.
            *copy = push(tape, &Op::Reshape(tape.writer.axes(*copy)), &[*copy])?[0];
            tape.request(*copy);
        }
        copies.set(&instruction.results, &results);
    }
    tape.writer.set_origin(None);
    copies.pass_names(&mut tape.writer, program)?;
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
    let mut copies = Copies::default();
    copies.set(&body.inputs().map(|input| input.value).collect::<Vec<_>>(), arguments);
    for (binding, stored) in body.bindings().iter().filter_map(|binding| Some((binding, binding.stored()?))) {
        copies.set(&[binding.value], &[tape.writer.literal(stored.clone())?]);
    }
    for instruction in body.instructions() {
        let results = push(tape, &instruction.op, &copies.all(&instruction.operands))?;
        copies.set(&instruction.results, &results);
    }
    Ok(body.outputs().iter().map(|output| copies.of(output.value)).collect())
}

pub(crate) fn output_values(program: &Program) -> Vec<Value> {
    program.outputs().iter().map(|output| output.value).collect()
}

/// `program` with all its bindings, and only the instructions that its outputs need.
pub(crate) fn pruned(program: &Program) -> Result<Program> {
    let mut asm = Assembler::new();
    let mut copies = Copies::of_bindings(&mut asm, program)?;
    let needed = program.needed_for(&output_values(program));
    for (instruction, _) in program.instructions().iter().zip(needed).filter(|&(_, needed)| needed) {
        asm.set_origin(instruction.origin.clone());
        let results = asm.push(instruction.op.clone(), &copies.all(&instruction.operands))?;
        copies.set(&instruction.results, &results);
    }
    copies.pass_names(&mut asm, program)?;
    program.outputs().iter().try_for_each(|output| asm.output(&output.name, copies.of(output.value)))?;
    Ok(asm.finish())
}
