//! The last step of an import: leaving out what folding made unnecessary.

use axlane_ir::{Assembler, Binding, BindingKind, Program, Value};
use axlane_tensor::Tensor;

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
        let (needed, read) = (draft.needed_for(&wanted), self.trace_reads(&draft));
        let kept = || draft.instructions().iter().zip(&needed).filter_map(|(step, &needed)| needed.then_some(step));
        for binding in draft.bindings() {
            let mut kind = binding.kind.clone();
            if kind == BindingKind::Bank(None) && self.random_state.get() == Some(binding.value) {
                if !kept().any(|instruction| instruction.operands.contains(&binding.value)) {
                    continue;
                }
                kind = BindingKind::Bank(Some(Tensor::from_slice(&[2], &[0u64; 2])?.into()));
            }
            let ty = draft.type_of(binding.value).clone();
            let mut notes = binding.metadata.clone();
            if binding.stored().is_some() && read.contains(&binding.value) {
                notes.insert(Binding::FOLDED.to_owned(), String::new());
            }
            let value = asm.binding(&binding.name, ty, kind, notes)?;
            copies[binding.value.index()] = Some(value);
        }
        for instruction in kept() {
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
