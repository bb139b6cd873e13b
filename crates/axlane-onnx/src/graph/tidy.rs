//! The last step of an import: leaving out what folding made unnecessary.

use axlane_ir::{Assembler, Program, Value};

use super::Graph;
use crate::error::Result;

impl Graph {
    /// The program, with only the instructions that its outputs and named values need. The first use of a name wins.
    pub(crate) fn finish(&self, outputs: &[(&str, Value)], names: &[(&str, Value)]) -> Result<Program> {
        let draft = self.edit(std::mem::take).finish();
        let wanted: Vec<_> = outputs.iter().chain(names).map(|&(_, value)| value).collect();
        let mut asm = Assembler::new();
        asm.metadata_mut().clone_from(draft.metadata());
        let mut copies = vec![None; draft.value_count()];
        let copy = |copies: &[Option<Value>], value: Value| {
            copies[value.index()].ok_or_else(|| failure!("a value is used before it is defined"))
        };
        for binding in draft.bindings() {
            let ty = draft.type_of(binding.value).clone();
            let value = asm.binding(&binding.name, ty, binding.kind.clone(), binding.metadata.clone())?;
            copies[binding.value.index()] = Some(value);
        }
        for (instruction, _) in draft.instructions().iter().zip(draft.needed_for(&wanted)).filter(|&(_, needed)| needed)
        {
            let operands = instruction.operands.iter().map(|&x| copy(&copies, x)).collect::<Result<Vec<_>>>()?;
            asm.set_origin(instruction.origin.clone());
            for (result, value) in instruction.results.iter().zip(asm.push(instruction.op.clone(), &operands)?) {
                copies[result.index()] = Some(value);
            }
        }
        for &(name, value) in names {
            // Inlined branches may repeat a name, and this fails only for that.
            let _ = asm.name(copy(&copies, value)?, name);
        }
        for &(name, value) in outputs {
            asm.output(name, copy(&copies, value)?)?;
        }
        Ok(asm.finish())
    }
}
