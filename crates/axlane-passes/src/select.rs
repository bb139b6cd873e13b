//! A program for one request: other outputs, and banks that the caller supplies.

use axlane_ir::{Assembler, BindingKind, Copies, Error, Program, Value};

use crate::Result;

/// `program` with these values as its outputs, and without the stored tensors of the banks named in `supplied`.
pub fn select(program: &Program, outputs: &[(String, Value)], supplied: &[String]) -> Result<Program> {
    let (mut asm, copies) = copy(program, supplied)?;
    for (name, value) in outputs {
        asm.output(name, copies.get(*value).ok_or_else(|| Error::new("a value belongs to another program"))?)?;
    }
    Ok(asm.finish())
}

/// Copies all but the outputs.
pub(crate) fn copy<'a>(program: &'a Program, supplied: &[String]) -> Result<(Assembler, Copies<'a>)> {
    let (mut asm, mut copies) = (Assembler::new(), Copies::new(program));
    for mut binding in program.bindings().iter().cloned() {
        if supplied.contains(&binding.name) {
            binding.kind = BindingKind::Bank(None);
        }
        copies.binding(&mut asm, &binding)?;
    }
    program.instructions().iter().try_for_each(|instruction| copies.instruction(&mut asm, instruction))?;
    Ok((asm, copies))
}
