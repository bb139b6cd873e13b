//! Building a program by axis position, one checked instruction at a time.

pub(crate) mod pages;
pub(crate) mod random;
mod shorthand;
mod transposed;

use std::{collections::HashSet, ops::Deref, sync::Arc};

use crate::{
    Binding, BindingKind, Constant, Copies, Instruction, Metadata, Op, Origin, Output, Program, Source, Symbol, Type,
    Value, error::Result,
};

/// Four times what an imported model may have, which leaves room for its gradient.
const MAX_INSTRUCTIONS: usize = 1 << 22;

/// A program under construction. It dereferences to the program so far.
#[derive(Clone, Debug, Default)]
pub struct Assembler {
    program: Program,
    origin: Option<Arc<Origin>>,
    defined_symbols: HashSet<Symbol>,
}

impl Assembler {
    /// An empty program.
    pub fn new() -> Self {
        Self::default()
    }

    /// Declares a tensor that the caller supplies on every run.
    pub fn input(&mut self, name: &str, ty: Type) -> Result<Value> {
        self.binding(name, ty, BindingKind::Input, Metadata::new())
    }

    /// Declares a stored weight.
    pub fn bank(&mut self, name: &str, stored: Constant) -> Result<Value> {
        let ty = Type::fixed(stored.dtype(), stored.shape());
        self.binding(name, ty, BindingKind::Bank(Some(stored)), Metadata::new())
    }

    /// Declares any binding.
    pub fn binding(&mut self, name: &str, ty: Type, kind: BindingKind, metadata: Metadata) -> Result<Value> {
        ty.validate().map_err(|error| error.at(format_args!("{name:?}")))?;
        if let BindingKind::Bank(Some(stored)) = &kind {
            let found = Type::fixed(stored.dtype(), stored.shape());
            ensure!(
                found.dtype == ty.dtype && found.same_sizes(&ty),
                "bank {name:?} is {ty}, but its tensor is {found}"
            );
        }
        ensure!(!self.program.names.contains_key(name), "the name {name:?} is defined twice");
        let value = self.define(ty, Source::Binding(self.program.bindings.len()));
        self.program.names.insert(name.to_owned(), value);
        self.program.bindings.push(Binding { name: name.to_owned(), value, kind, metadata });
        Ok(value)
    }

    /// Says where the instructions that follow come from.
    pub fn set_origin(&mut self, origin: Option<Arc<Origin>>) {
        self.origin = origin;
    }

    /// Adds an instruction and gives its results. On an error the program is unchanged.
    pub fn push(&mut self, op: Op, operands: &[Value]) -> Result<Vec<Value>> {
        ensure!(self.instructions().len() < MAX_INSTRUCTIONS, "a program has at most {MAX_INSTRUCTIONS} instructions");
        operands.iter().try_for_each(|&operand| self.check(operand))?;
        let types = op.infer(&operands.iter().map(|&operand| self.type_of(operand)).collect::<Vec<_>>())?;
        if let Some(symbol) = op.defined_symbols().iter().find(|symbol| self.defined_symbols.contains(symbol)) {
            bail!("the size {symbol} is defined twice");
        }
        self.defined_symbols.extend(op.defined_symbols().iter().cloned());
        let source = Source::Instruction(self.program.instructions.len());
        let results: Vec<_> = types.into_iter().map(|ty| self.define(ty, source)).collect();
        let (operands, origin) = (operands.to_vec(), self.origin.clone());
        self.program.instructions.push(Instruction { op, operands, results: results.clone(), origin });
        Ok(results)
    }

    /// Adds an instruction that has one result.
    pub fn apply(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        match self.push(op, operands)?[..] {
            [result] => Ok(result),
            ref results => bail!("expected one result, found {}", results.len()),
        }
    }

    /// Copies the instructions of `body`, with `arguments` for its inputs, and gives its outputs.
    pub fn inline(&mut self, body: &Program, arguments: &[Value]) -> Result<Vec<Value>> {
        let expected = body.inputs().count();
        ensure!(arguments.len() == expected, "the body takes {expected} values, found {}", arguments.len());
        let mut copies = Copies::of_arguments(self, body, arguments)?;
        for instruction in body.instructions() {
            copies.set_results(instruction, &self.push(instruction.op.clone(), &copies.all(&instruction.operands))?);
        }
        Ok(copies.results())
    }

    /// Gives `value` a name, or a further one, by which it can be found and asked for.
    pub fn name(&mut self, value: Value, name: &str) -> Result<()> {
        self.check(value)?;
        let named = *self.program.names.entry(name.to_owned()).or_insert(value);
        ensure!(named == value, "the name {name:?} is defined twice");
        Ok(())
    }

    /// Adds an output.
    pub fn output(&mut self, name: &str, value: Value) -> Result<()> {
        self.check(value)?;
        ensure!(!self.output_names.contains_key(name), "there are two outputs named {name:?}");
        self.program.output_names.insert(name.to_owned(), value);
        self.program.outputs.push(Output { name: name.to_owned(), value });
        Ok(())
    }

    /// The notes on the program as a whole.
    pub fn metadata_mut(&mut self) -> &mut Metadata {
        &mut self.program.metadata
    }

    /// The finished program.
    pub fn finish(self) -> Program {
        self.program
    }

    /// Goes on from `program`, whose outputs become named values.
    pub(crate) fn continuing(program: &Program) -> Self {
        let mut program = Program { reimport: Default::default(), ..program.clone() };
        program.outputs.clear();
        for (name, value) in std::mem::take(&mut program.output_names) {
            program.names.entry(name).or_insert(value);
        }
        let defined_symbols = program.instructions.iter().flat_map(|step| step.op.defined_symbols()).cloned().collect();
        Self { program, origin: None, defined_symbols }
    }

    /// Runs `add`, which may only push instructions, and takes them all back if it fails.
    pub(crate) fn all_or_nothing<T>(&mut self, add: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (values, instructions) = (self.value_count(), self.instructions().len());
        add(self).inspect_err(|_| {
            self.program.values.truncate(values);
            for instruction in self.program.instructions.drain(instructions..) {
                self.defined_symbols.retain(|symbol| !instruction.op.defined_symbols().contains(symbol));
            }
        })
    }

    pub(crate) fn binding_metadata_mut(&mut self, index: usize) -> &mut Metadata {
        &mut self.program.bindings[index].metadata
    }

    /// Whether a binding's type mentions `symbol`, or an instruction defines it.
    pub(crate) fn knows(&self, symbol: &Symbol) -> bool {
        let mut known = self.defined_symbols.contains(symbol);
        for size in self.bindings().iter().flat_map(|binding| self.type_of(binding.value).sizes()) {
            size.for_each_symbol(&mut |other| known |= other == symbol);
        }
        known
    }

    fn define(&mut self, ty: Type, source: Source) -> Value {
        self.program.values.push((ty, source));
        Value(self.program.values.len() as u32 - 1)
    }

    fn check(&self, value: Value) -> Result<()> {
        ensure!(value.index() < self.value_count(), "a value belongs to another program");
        Ok(())
    }
}

impl Deref for Assembler {
    type Target = Program;

    fn deref(&self) -> &Program {
        &self.program
    }
}
