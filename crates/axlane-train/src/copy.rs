//! Copying a program in one pass, with changes at many places.

use axlane_ir::{Assembler, Binding, BindingKind, Constant, DType, Encoding, Instruction, Op, Program, Source, Value};
use axlane_tensor::Tensor;

use crate::error::Result;

pub(crate) fn is_bank(binding: &Binding) -> bool {
    matches!(binding.kind, BindingKind::Bank(_))
}

fn is_narrow(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16)
}

/// Whether nothing computes with the value in its own type.
fn is_only_widened(program: &Program, value: Value) -> bool {
    let mut readers = program.instructions().iter().filter(|step| step.operands.contains(&value));
    program.outputs().iter().all(|output| output.value != value)
        && readers.all(|step| match step.op {
            Op::Cast(DType::F32) => true,
            Op::Gather(_) | Op::Reshape(_) | Op::Permute(_) => is_only_widened(program, step.results[0]),
            _ => false,
        })
}

/// Plain `f32` for floats of fewer bits, and anything else as it is.
pub(crate) fn widened(tensor: &Constant) -> Result<Constant> {
    if !is_narrow(tensor.dtype()) && !tensor.encoding().is_some_and(Encoding::is_quantized) {
        return Ok(tensor.clone());
    }
    let row = tensor.shape().last().copied().unwrap_or(1);
    let (mut plain, rows) =
        (Tensor::zeros(DType::F32, tensor.shape())?, tensor.widened().unwrap_or_else(|| tensor.clone()));
    for (index, values) in plain.as_mut_slice()?.chunks_exact_mut(row.max(1)).enumerate() {
        rows.decode_row(index, 0, values);
    }
    Ok(plain.into())
}

pub(crate) struct Copier<'a> {
    original: &'a Program,
    pub(crate) asm: Assembler,
    copies: Vec<Option<Value>>,
}

impl<'a> Copier<'a> {
    pub(crate) fn new(original: &'a Program) -> Self {
        let mut asm = Assembler::new();
        asm.metadata_mut().clone_from(original.metadata());
        Self { original, asm, copies: vec![None; original.value_count()] }
    }

    /// Starts with every binding as it is.
    pub(crate) fn with_bindings(original: &'a Program) -> Result<Self> {
        let mut copier = Self::new(original);
        original.bindings().iter().try_for_each(|binding| copier.binding(binding, None))?;
        Ok(copier)
    }

    pub(crate) fn of(&self, original: Value) -> Value {
        self.copies[original.index()].expect("a value is copied before whatever reads it")
    }

    pub(crate) fn operands(&self, instruction: &Instruction) -> Vec<Value> {
        instruction.operands.iter().map(|&operand| self.of(operand)).collect()
    }

    /// Makes later readers of `original` read `copy`, which also gets its names.
    pub(crate) fn set(&mut self, original: Value, copy: Value) {
        self.copies[original.index()] = Some(copy);
    }

    /// With a `tensor`, the copy is a bank that holds it. One of `f32` may stand in for 16-bit floats.
    pub(crate) fn binding(&mut self, binding: &Binding, tensor: Option<Constant>) -> Result<()> {
        let mut ty = self.original.type_of(binding.value).clone();
        let narrow =
            Some(ty.dtype).filter(|_| is_narrow(ty.dtype) && tensor.as_ref().is_some_and(|x| x.dtype() == DType::F32));
        ty.dtype = narrow.map_or(ty.dtype, |_| DType::F32);
        let kind = tensor.map_or_else(|| binding.kind.clone(), |tensor| BindingKind::Bank(Some(tensor)));
        let mut copy = self.asm.binding(&binding.name, ty, kind, binding.metadata.clone())?;
        if let Some(dtype) = narrow.filter(|_| !is_only_widened(self.original, binding.value)) {
            copy = self.asm.cast(copy, dtype)?;
        }
        self.set(binding.value, copy);
        Ok(())
    }

    pub(crate) fn instruction(&mut self, instruction: &Instruction) -> Result<()> {
        self.instruction_on(instruction, &self.operands(instruction))
    }

    pub(crate) fn instruction_on(&mut self, instruction: &Instruction, operands: &[Value]) -> Result<()> {
        self.asm.set_origin(instruction.origin.clone());
        let results = self.asm.push(instruction.op.clone(), operands)?;
        instruction.results.iter().zip(results).for_each(|(&result, copy)| self.set(result, copy));
        Ok(())
    }

    /// Adds the outputs, and the names of the values that were copied.
    pub(crate) fn finish(mut self) -> Result<Program> {
        for (name, value) in self.original.names() {
            let is_own = |index: usize| self.original.bindings()[index].name == name;
            let is_declared = matches!(self.original.source(value), Source::Binding(index) if is_own(index));
            if let Some(copy) = self.copies[value.index()].filter(|_| !is_declared) {
                self.asm.name(copy, name)?;
            }
        }
        for output in self.original.outputs() {
            self.asm.output(&output.name, self.of(output.value))?;
        }
        Ok(self.asm.finish())
    }
}
