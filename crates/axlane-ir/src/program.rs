//! Programs, and the questions that they answer.

use std::{
    collections::{BTreeMap, HashSet},
    fmt,
    hash::{Hash, Hasher},
    sync::Arc,
};

use crate::{Constant, Op, Symbol, Type, revision::Reimport};

/// Free-form notes that a file carried, kept so that it can be written back.
pub type Metadata = BTreeMap<String, String>;

/// One value of one program.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(crate) u32);

impl Value {
    /// A number below [`Program::value_count`], for side tables.
    #[inline]
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where a value comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// This position in [`Program::bindings`].
    Binding(usize),
    /// This position in [`Program::instructions`].
    Instruction(usize),
}

/// Who supplies a binding's tensor.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum BindingKind {
    /// The caller, on every run.
    Input,
    /// A stored weight. The caller may supply another in its place, and must if the program holds none.
    Bank(Option<Constant>),
}

/// A named value that the program does not compute.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Binding {
    /// Unique in its program.
    pub name: String,
    /// The value that it defines.
    pub value: Value,
    /// Who supplies it.
    pub kind: BindingKind,
    /// Its provenance and other notes.
    pub metadata: Metadata,
}

impl Binding {
    /// The name of the scalar `bool` bank that switches [dropout](crate::Builder::dropout) on.
    pub const TRAINING: &str = "axlane.training";

    /// The stored tensor, if there is one.
    pub fn stored(&self) -> Option<&Constant> {
        match &self.kind {
            BindingKind::Bank(stored) => stored.as_ref(),
            BindingKind::Input => None,
        }
    }
}

/// The node of a file, or the line of a builder, that instructions stand for.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Origin {
    /// The node's name.
    pub name: String,
    /// Its operator, as its format spells it.
    pub operator: String,
    /// Its notes.
    pub metadata: Metadata,
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {:?}", self.name)?;
        if self.operator.is_empty() { Ok(()) } else { write!(f, " ({})", crate::printable(&self.operator)) }
    }
}

/// One operation applied to earlier values.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Instruction {
    /// What it computes.
    pub op: Op,
    /// What it reads.
    pub operands: Vec<Value>,
    /// What it defines.
    pub results: Vec<Value>,
    /// Where it came from. The instructions of one source node share this.
    pub origin: Option<Arc<Origin>>,
}

impl Instruction {
    /// How messages refer to this instruction.
    pub fn describe(&self) -> String {
        match &self.origin {
            Some(origin) => origin.to_string(),
            None => format!("instruction {:?}", self.op.name()),
        }
    }
}

/// A named result of a program.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output {
    /// Unique among the outputs.
    pub name: String,
    /// The value that is returned.
    pub value: Value,
}

/// A pure, well-typed function from bindings to outputs. Made by an [`Assembler`](crate::Assembler).
///
/// Methods that take a [`Value`] panic if it belongs to a larger program.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Program {
    pub(crate) values: Vec<(Type, Source)>,
    pub(crate) names: BTreeMap<String, Value>,
    pub(crate) bindings: Vec<Binding>,
    pub(crate) instructions: Vec<Instruction>,
    pub(crate) outputs: Vec<Output>,
    pub(crate) output_names: BTreeMap<String, Value>,
    pub(crate) metadata: Metadata,
    pub(crate) reimport: Reimport,
}

impl Program {
    /// The inputs and banks, in the order they were declared.
    pub fn bindings(&self) -> &[Binding] {
        &self.bindings
    }

    /// The bindings that a caller must supply: inputs, and banks with no stored tensor.
    pub fn inputs(&self) -> impl Iterator<Item = &Binding> + Clone {
        self.bindings.iter().filter(|binding| binding.stored().is_none())
    }

    /// The instructions, each after those whose results and symbols it uses.
    pub fn instructions(&self) -> &[Instruction] {
        &self.instructions
    }

    /// The outputs.
    pub fn outputs(&self) -> &[Output] {
        &self.outputs
    }

    /// The value of each output.
    pub fn output_values(&self) -> Vec<Value> {
        self.outputs.iter().map(|output| output.value).collect()
    }

    /// The notes on the program as a whole.
    pub fn metadata(&self) -> &Metadata {
        &self.metadata
    }

    /// The number of values.
    pub fn value_count(&self) -> usize {
        self.values.len()
    }

    /// The type of `value`.
    #[inline]
    pub fn type_of(&self, value: Value) -> &Type {
        &self.values[value.index()].0
    }

    /// Where `value` comes from.
    #[inline]
    pub fn source(&self, value: Value) -> Source {
        self.values[value.index()].1
    }

    /// The instruction that computes `value`, unless it is a binding.
    pub fn producer(&self, value: Value) -> Option<&Instruction> {
        match self.source(value) {
            Source::Instruction(index) => Some(&self.instructions[index]),
            Source::Binding(_) => None,
        }
    }

    /// The tensor of a literal, or the stored one of a bank.
    pub fn constant(&self, value: Value) -> Option<&Constant> {
        match self.source(value) {
            Source::Binding(index) => self.bindings[index].stored(),
            Source::Instruction(index) => match &self.instructions[index].op {
                Op::Constant(constant) => Some(constant),
                _ => None,
            },
        }
    }

    /// The output, binding or intermediate value with this name, in that order of preference.
    pub fn find(&self, name: &str) -> Option<Value> {
        self.output_names.get(name).or_else(|| self.names.get(name)).copied()
    }

    /// The names of bindings and intermediate values, sorted. A value may have none, or several.
    pub fn names(&self) -> impl Iterator<Item = (&str, Value)> {
        self.names.iter().map(|(name, &value)| (name.as_str(), value))
    }

    /// The bindings and instructions, in an order that defines the values in the order they have.
    pub(crate) fn steps(&self) -> Vec<Source> {
        let (mut steps, mut next) = (Vec::new(), 0);
        for &(_, source) in &self.values {
            match source {
                Source::Binding(_) => steps.push(source),
                // Instructions without results are not among the sources.
                Source::Instruction(index) => {
                    steps.extend((next..=index).map(Source::Instruction));
                    next = index + 1;
                }
            }
        }
        steps.extend((next..self.instructions.len()).map(Source::Instruction));
        steps
    }

    /// For each instruction, whether computing `wanted` needs its results or the symbols that it defines.
    pub fn needed_for(&self, wanted: &[Value]) -> Vec<bool> {
        let mut values = vec![false; self.values.len()];
        let mut symbols = HashSet::<Symbol>::new();
        wanted.iter().for_each(|value| values[value.index()] = true);
        let mut needed = vec![false; self.instructions.len()];
        for (instruction, needed) in self.instructions.iter().zip(&mut needed).rev() {
            *needed = instruction.results.iter().any(|result| values[result.index()])
                || instruction.op.defined_symbols().iter().any(|symbol| symbols.contains(symbol));
            if *needed {
                instruction.operands.iter().for_each(|operand| values[operand.index()] = true);
                instruction.op.for_each_symbol(&mut |symbol| symbols.extend([symbol.clone()]));
            }
        }
        needed
    }
}

impl Hash for Program {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.values.len(), self.instructions.len()).hash(state);
    }
}
