//! The last step of an import: leaving out what folding made unnecessary.

use axlane_ir::{Assembler, BindingKind, Copies, Mark, Program, Value};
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
        let mut copies = Copies::new(&draft);
        let (needed, read) = (draft.needed_for(&wanted), self.trace_reads(&draft));
        let kept = || draft.instructions().iter().zip(&needed).filter_map(|(step, &needed)| needed.then_some(step));
        for mut binding in draft.bindings().iter().cloned() {
            if binding.stored().is_some() && read.contains(&binding.value) {
                binding.metadata.extend([Mark::Folded.note()]);
            }
            if binding.kind == BindingKind::Bank(None) && self.random_state.get() == Some(binding.value) {
                if !kept().any(|instruction| instruction.operands.contains(&binding.value)) {
                    continue;
                }
                binding.kind = BindingKind::Bank(Some(Tensor::from_slice(&[2], &[0u64; 2])?.into()));
            }
            copies.binding(&mut asm, &binding)?;
        }
        kept().try_for_each(|instruction| copies.instruction(&mut asm, instruction))?;
        for &(name, value) in names {
            // Inlined branches may repeat a name, and this fails only for that.
            let _ = asm.name(copies.of(value), name);
        }
        outputs.iter().try_for_each(|&(name, value)| asm.output(name, copies.of(value)))?;
        Ok(asm.finish())
    }
}
