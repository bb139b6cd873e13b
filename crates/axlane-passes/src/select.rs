//! A program for one request: other outputs, and banks that the caller supplies.

use axlane_ir::{Assembler, Binding, BindingKind, Error, Program, Value};

use crate::Result;

/// `program` with these values as its outputs, and without the stored tensors of the banks named in `supplied`.
pub fn select(program: &Program, outputs: &[(String, Value)], supplied: &[String]) -> Result<Program> {
    let (mut asm, copies) = copy(program, supplied)?;
    for (name, value) in outputs {
        asm.output(name, copies.get(*value)?)?;
    }
    Ok(asm.finish())
}

/// Copies all but the outputs.
pub(crate) fn copy(program: &Program, supplied: &[String]) -> Result<(Assembler, Copies)> {
    copy_with(program, &mut |_, binding| {
        let mut binding = binding.clone();
        if supplied.contains(&binding.name) {
            binding.kind = BindingKind::Bank(None);
        }
        binding
    })
}

/// As `copy`, with each binding's name, kind and notes from `declare`, which is also given its position.
pub(crate) fn copy_with(
    program: &Program,
    declare: &mut dyn FnMut(usize, &Binding) -> Binding,
) -> Result<(Assembler, Copies)> {
    let (mut asm, mut copies) = (Assembler::new(), Copies::new(program));
    for (position, binding) in program.bindings().iter().enumerate() {
        let (Binding { name, kind, metadata, .. }, ty) = (declare(position, binding), program.type_of(binding.value));
        copies.set(&[binding.value], &[asm.binding(&name, ty.clone(), kind, metadata)?]);
    }
    for instruction in program.instructions() {
        asm.set_origin(instruction.origin.clone());
        let results = asm.push(instruction.op.clone(), &copies.all(&instruction.operands)?)?;
        copies.set(&instruction.results, &results);
    }
    Ok((asm, copies))
}

/// For each value of an old program, the value of a new one that stands for it.
pub(crate) struct Copies(Vec<Option<Value>>);

impl Copies {
    pub(crate) fn new(old: &Program) -> Self {
        Self(vec![None; old.value_count()])
    }

    pub(crate) fn set(&mut self, old: &[Value], new: &[Value]) {
        old.iter().zip(new).for_each(|(old, &new)| self.0[old.index()] = Some(new));
    }

    pub(crate) fn get(&self, old: Value) -> Result<Value> {
        self.0.get(old.index()).copied().flatten().ok_or_else(|| Error::new("a value belongs to another program"))
    }

    pub(crate) fn all(&self, old: &[Value]) -> Result<Vec<Value>> {
        old.iter().map(|&value| self.get(value)).collect()
    }
}
