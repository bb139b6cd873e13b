//! Bindings whose float type is settled by the tensors of a run.

use std::sync::Arc;

use axlane_tensor::TensorView;

use super::copy::Named;
use crate::{
    Assembler, Binding, BindingKind, Composite, DType, Instruction, Mark, Op, Program, Source, Value, error::Result,
};

impl Program {
    /// The floating bindings to which `inputs` gives another float type than the declared one, in binding order.
    pub fn float_types<'a>(&'a self, inputs: &[(&str, TensorView<'_>)]) -> Vec<(&'a str, DType)> {
        let changed = |binding: &'a Binding| {
            let given = inputs.iter().find(|(name, _)| *name == binding.name)?.1.dtype();
            let declared = self.type_of(binding.value).dtype;
            (given != declared && given.is_float() && declared.is_float()).then_some((binding.name.as_str(), given))
        };
        self.bindings.iter().filter(|binding| binding.is(Mark::Floating)).filter_map(changed).collect()
    }

    /// A copy in which these bindings have these float types and no stored tensor, and all types are inferred anew.
    ///
    /// A float literal in an elementwise operation or a pad takes the type of the value beside it.
    ///
    /// ```
    /// use axlane_ir::{Builder, DType};
    ///
    /// let b = Builder::new();
    /// b.output("y", b.mul(b.input("x", "f32[N]")?, 2.0)?)?;
    /// let wide = b.finish().with_float_types(&[("x", DType::F64)])?;
    /// assert_eq!(wide.type_of(wide.outputs()[0].value).dtype, DType::F64);
    /// # Ok::<(), axlane_ir::Error>(())
    /// ```
    pub fn with_float_types(&self, dtypes: &[(&str, DType)]) -> Result<Self> {
        for &(name, dtype) in dtypes {
            let is_it = |binding: &Binding| binding.name == name && self.type_of(binding.value).dtype.is_float();
            ensure!(self.bindings.iter().any(is_it), "the program has no float binding {name:?}");
            ensure!(dtype.is_float(), "{name:?} takes a float type, found {dtype}");
        }
        let (mut asm, mut copies) = (Assembler::new(), Named::new(self));
        asm.metadata_mut().clone_from(&self.metadata);
        for step in self.steps() {
            match step {
                Source::Binding(index) => {
                    let binding @ Binding { name, value, kind, metadata } = &self.bindings[index];
                    let Some(&(_, dtype)) = dtypes.iter().find(|(other, _)| other == name) else {
                        copies.binding(&mut asm, binding)?;
                        continue;
                    };
                    let kind = if *kind == BindingKind::Input { BindingKind::Input } else { BindingKind::Bank(None) };
                    let copy = asm.binding(name, self.type_of(*value).with_dtype(dtype), kind, metadata.clone())?;
                    copies.set(&mut asm, *value, copy)?;
                }
                Source::Instruction(index) => {
                    let instruction = &self.instructions[index];
                    let operands = copies.values.all(&instruction.operands);
                    let results = replay(&mut asm, instruction, operands).map_err(|e| e.at(instruction.describe()))?;
                    for (&result, copy) in instruction.results.iter().zip(results) {
                        copies.set(&mut asm, result, copy)?;
                    }
                }
            }
        }
        copies.finish(asm)
    }
}

fn replay(asm: &mut Assembler, instruction: &Instruction, mut operands: Vec<Value>) -> Result<Vec<Value>> {
    asm.set_origin(instruction.origin.clone());
    let mut op = instruction.op.clone();
    if let Op::Composite(composite) = &mut op {
        let body = &composite.body;
        let given = body.inputs().zip(operands.iter().map(|&operand| asm.type_of(operand).dtype));
        let changed = given.filter(|(input, dtype)| body.type_of(input.value).dtype != *dtype);
        let changed: Vec<_> = changed.map(|(input, dtype)| (input.name.as_str(), dtype)).collect();
        if !changed.is_empty() {
            let body = Arc::new(body.with_float_types(&changed)?);
            *composite = Arc::new(Composite { body, ..Composite::clone(composite) });
        }
    } else if op.is_elementwise() || matches!(op, Op::Pad(_)) {
        let is_literal = |x: Value| matches!(asm.producer(x), Some(Instruction { op: Op::Constant(_), .. }));
        let floats = (0..operands.len()).filter(|&at| asm.type_of(operands[at]).dtype.is_float());
        let (literals, others): (Vec<_>, Vec<_>) = floats.partition(|&at| is_literal(operands[at]));
        if let Some(dtype) = others.first().map(|&at| asm.type_of(operands[at]).dtype) {
            for at in literals {
                operands[at] = asm.cast(operands[at], dtype)?;
            }
        }
    }
    asm.push(op, &operands)
}
