//! Copying a program onto an assembler, with changes on the way.

use crate::{Assembler, Binding, Instruction, Op, Program, Source, Value, error::Result};

/// For each value of a program, the value that stands for it in a copy.
#[derive(Clone, Debug)]
pub struct Copies<'a> {
    original: &'a Program,
    values: Vec<Option<Value>>,
}

impl<'a> Copies<'a> {
    /// With nothing copied yet.
    pub fn new(original: &'a Program) -> Self {
        Self { original, values: vec![None; original.value_count()] }
    }

    /// Copies the program's notes and all its bindings.
    pub fn of_bindings(asm: &mut Assembler, original: &'a Program) -> Result<Self> {
        let mut copies = Self::new(original);
        asm.metadata_mut().clone_from(original.metadata());
        original.bindings().iter().try_for_each(|binding| copies.binding(asm, binding))?;
        Ok(copies)
    }

    /// Starts to inline `body`: `arguments` stand for its inputs, and literals for its stored tensors.
    pub fn of_arguments(asm: &mut Assembler, body: &'a Program, arguments: &[Value]) -> Result<Self> {
        let mut copies = Self::new(body);
        body.inputs().zip(arguments).for_each(|(input, &argument)| copies.set(input.value, argument));
        for (binding, stored) in body.bindings().iter().filter_map(|binding| Some((binding, binding.stored()?))) {
            copies.set(binding.value, asm.literal(stored.clone())?);
        }
        Ok(copies)
    }

    /// The program that is being copied.
    pub fn original(&self) -> &'a Program {
        self.original
    }

    /// What stands for `original`, if anything does yet.
    pub fn get(&self, original: Value) -> Option<Value> {
        self.values.get(original.index()).copied().flatten()
    }

    /// What stands for `original`. Panics if nothing does.
    pub fn of(&self, original: Value) -> Value {
        self.get(original).expect("a value is copied before whatever reads it")
    }

    /// [`of`](Self::of) for each value.
    pub fn all(&self, originals: &[Value]) -> Vec<Value> {
        originals.iter().map(|&original| self.of(original)).collect()
    }

    /// Makes later readers of `original` read `copy`.
    pub fn set(&mut self, original: Value, copy: Value) {
        self.values[original.index()] = Some(copy);
    }

    /// Makes later readers of the instruction's results read `copies`.
    pub fn set_results(&mut self, original: &Instruction, copies: &[Value]) {
        original.results.iter().zip(copies).for_each(|(&result, &copy)| self.set(result, copy));
    }

    /// Declares one of the program's bindings, which may have been changed in all but its value.
    pub fn binding(&mut self, asm: &mut Assembler, binding: &Binding) -> Result<()> {
        let Binding { name, value, kind, metadata } = binding;
        self.set(*value, asm.binding(name, self.original.type_of(*value).clone(), kind.clone(), metadata.clone())?);
        Ok(())
    }

    /// Copies an instruction.
    pub fn instruction(&mut self, asm: &mut Assembler, original: &Instruction) -> Result<()> {
        self.instruction_as(asm, original, |asm, op, operands| asm.push(op.clone(), operands))
    }

    /// Lets `push` add what stands for an instruction, given its operation and the copies of its operands.
    pub fn instruction_as(
        &mut self,
        asm: &mut Assembler,
        original: &Instruction,
        push: impl FnOnce(&mut Assembler, &Op, &[Value]) -> Result<Vec<Value>>,
    ) -> Result<()> {
        asm.set_origin(original.origin.clone());
        let results = push(asm, &original.op, &self.all(&original.operands));
        self.set_results(original, &results.map_err(|error| error.at(original.describe()))?);
        Ok(())
    }

    /// Copies the instructions that the `wanted` values need.
    pub fn needed_for(&mut self, asm: &mut Assembler, wanted: &[Value]) -> Result<()> {
        let steps = self.original.instructions().iter().zip(self.original.needed_for(wanted));
        steps.filter(|(_, is_needed)| *is_needed).try_for_each(|(instruction, _)| self.instruction(asm, instruction))
    }

    /// Passes on the names of the values that were copied. A binding's own name stays with its declaration.
    pub fn names(&self, asm: &mut Assembler) -> Result<()> {
        let is_declared = |name: &str, value| matches!(self.original.source(value), Source::Binding(index) if self.original.bindings()[index].name == name);
        let mut others = self.original.names().filter(|&(name, value)| !is_declared(name, value));
        others.try_for_each(|(name, value)| self.get(value).map_or(Ok(()), |copy| asm.name(copy, name)))
    }

    /// What stands for each of the program's outputs.
    pub fn results(&self) -> Vec<Value> {
        self.all(&self.original.output_values())
    }

    /// Adds the program's outputs, and gives the copy.
    pub fn finish(&self, mut asm: Assembler) -> Result<Program> {
        self.original.outputs().iter().try_for_each(|output| asm.output(&output.name, self.of(output.value)))?;
        Ok(asm.finish())
    }
}
