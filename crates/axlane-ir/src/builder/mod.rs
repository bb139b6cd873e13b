//! Building a program by axis name.

mod arithmetic;
mod arrange;
mod axes;
mod indexing;
mod layers;
mod lora;
mod loss;
mod over;
mod products;
mod sliding;

use std::{
    collections::HashSet,
    fmt,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

pub use arithmetic::{Comparison, Operand};
pub(crate) use axes::conform;
pub use lora::lora;
pub use over::Over;
pub use sliding::Sliding;

use crate::{
    Assembler, Axis, Binding, BindingKind, Constant, DType, Dim, Metadata, Op, Origin, Program, Source, Type, Value,
    error::Result,
};

/// A value in a [`Builder`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Var {
    builder: u64,
    value: Value,
}

/// A program under construction, whose axes are addressed by name.
///
/// Each line is checked at once, and one that fails leaves the program as it was. Its instructions share an [`Origin`]
/// named after the method, such as `contract_1`. Clones share one program.
///
/// ```
/// use axlane_ir::{Builder, UnaryFn};
///
/// let b = Builder::new();
/// let x = b.input("x", "f32[B, Din=8]")?;
/// let weight = b.empty_bank("weight", "f32[Dout=4, Din=8]")?;
/// let bias = b.empty_bank("bias", "f32[Dout=4]")?;
/// let y = b.map(UnaryFn::Relu, b.add(b.contract(x, weight, "Din")?, bias)?)?;
/// b.output("y", y)?;
///
/// assert_eq!(b.type_of(y)?.to_string(), "f32[B=B, Dout=4]");
/// let program = b.finish();
/// # Ok::<(), axlane_ir::Error>(())
/// ```
#[derive(Clone)]
pub struct Builder {
    id: u64,
    state: Arc<Mutex<State>>,
    /// What this handle calls the node of its line.
    node_name: Option<Arc<str>>,
    /// The module that its numbered nodes lie in.
    scope: Option<Arc<str>>,
}

#[derive(Clone, Default)]
pub(crate) struct State {
    pub(crate) asm: Assembler,
    pub(crate) node_names: HashSet<String>,
    /// In an edit, the bindings that come after the edited place, in order. A rule may ask for them early.
    pub(crate) upcoming: Vec<(Binding, Type)>,
    lines: std::collections::HashMap<String, usize>,
    seed: u64,
}

impl State {
    /// Declares an upcoming binding, after the inputs that precede it, since callers may rely on their order.
    pub(crate) fn declare_upcoming(&mut self, name: &str) -> Result<()> {
        let Some(last) = self.upcoming.iter().position(|(binding, _)| binding.name == name) else { return Ok(()) };
        let is_input = self.upcoming[last].0.stored().is_none();
        let due = |(binding, _): &mut (Binding, _)| binding.name == name || (is_input && binding.stored().is_none());
        for (binding, ty) in self.upcoming.extract_if(..=last, due).collect::<Vec<_>>() {
            self.asm.binding(&binding.name, ty, binding.kind, binding.metadata)?;
        }
        Ok(())
    }
}

impl Builder {
    /// An empty program.
    pub fn new() -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        Self { id: NEXT_ID.fetch_add(1, Ordering::Relaxed), state: Arc::default(), node_name: None, scope: None }
    }

    /// Goes on from `program`, such as an encoder that is to get a new head. Its outputs become named values.
    pub fn continuing(program: &Program) -> Self {
        let node_names = program.origins().map(|origin| origin.name.clone()).collect();
        let state = State { asm: Assembler::continuing(program), node_names, ..State::default() };
        Self { state: Arc::new(state.into()), ..Self::new() }
    }

    /// A program with just the bindings of `program`, which [`value`](Self::value) finds by name.
    pub fn with_bindings_of(program: &Program) -> Result<Self> {
        let builder = Self::new();
        for Binding { name, value, kind, metadata } in program.bindings() {
            builder.declare(name, program.type_of(*value).clone(), kind.clone(), metadata.clone())?;
        }
        Ok(builder)
    }

    /// Declares a tensor that the caller supplies, with a type such as `f32[B, Q=S, D=64]`.
    ///
    /// An axis is `name=size`. A name alone, such as `B`, has the symbolic size of that name.
    pub fn input(&self, name: &str, ty: &str) -> Result<Var> {
        self.declare(name, axes::parse_type(ty)?, BindingKind::Input, Metadata::new())
    }

    /// Declares a stored weight, and names its axes.
    pub fn bank(&self, name: &str, axes: &[&str], stored: impl Into<Constant>) -> Result<Var> {
        let stored = stored.into();
        let ty = axes::named(&Type::fixed(stored.dtype(), stored.shape()), axes);
        let ty = ty.map_err(|error| error.at(format_args!("bank {name:?}")))?;
        self.declare(name, ty, BindingKind::Bank(Some(stored)), Metadata::new())
    }

    /// Declares a weight whose tensor comes later: from the caller, or from [`Program::with_bank`].
    pub fn empty_bank(&self, name: &str, ty: &str) -> Result<Var> {
        self.declare(name, axes::parse_type(ty)?, BindingKind::Bank(None), Metadata::new())
    }

    /// Declares any binding, with its provenance in `metadata`.
    pub fn declare(&self, name: &str, ty: Type, kind: BindingKind, metadata: Metadata) -> Result<Var> {
        axes::check_distinct(&ty.axes).map_err(|error| error.at(format_args!("{name:?}")))?;
        let value = self.state().asm.binding(name, ty, kind, metadata)?;
        Ok(self.var(value))
    }

    /// Adds a note to a binding, such as where its weights came from.
    pub fn set_provenance(&self, binding: Var, key: &str, note: &str) -> Result<()> {
        let (value, asm) = (self.own(binding)?, &mut self.state().asm);
        let Source::Binding(index) = asm.source(value) else { bail!("only an input or a bank has a provenance") };
        asm.binding_metadata_mut(index).insert(key.to_owned(), note.to_owned());
        Ok(())
    }

    /// Adds a note on the program as a whole.
    pub fn set_metadata(&self, key: &str, note: &str) {
        self.state().asm.metadata_mut().insert(key.to_owned(), note.to_owned());
    }

    /// A tensor that is part of the program, and that no caller can replace.
    pub fn literal(&self, axes: &[&str], tensor: impl Into<Constant>) -> Result<Var> {
        let tensor = tensor.into();
        self.line("literal", [], |asm, []| {
            let x = asm.literal(tensor)?;
            asm.reshape(x, axes::named(asm.type_of(x), axes)?.axes)
        })
    }

    /// A scalar literal.
    pub fn scalar(&self, dtype: DType, value: f64) -> Result<Var> {
        self.line("scalar", [], |asm, []| arithmetic::number(asm, dtype, value))
    }

    /// Any operation, such as a convolution, with its axes by position. Nothing is aligned.
    pub fn apply(&self, op: Op, operands: &[Var]) -> Result<Vec<Var>> {
        let (operands, name) = (self.own_all(operands)?, op.name().to_owned());
        let results = self.record(&name, |asm| asm.push(op, &operands))?;
        Ok(results.into_iter().map(|value| self.var(value)).collect())
    }

    /// Gives `x` a name by which edits and [`value`](Self::value) find it, and returns it.
    pub fn name(&self, x: Var, name: &str) -> Result<Var> {
        self.state().asm.name(self.own(x)?, name).map(|()| x)
    }

    /// The same builder, for one line whose [node](Program::node) has this name in place of a numbered one.
    ///
    /// ```
    /// let b = axlane_ir::Builder::new();
    /// let (x, weight) = (b.input("x", "f32[B, D=8]")?, b.empty_bank("query.weight", "f32[E=4, D=8]")?);
    /// b.node("query").contract(x, weight, "D")?;
    /// assert_eq!(b.finish().node("query")?.origin.operator, "contract");
    /// # Ok::<(), axlane_ir::Error>(())
    /// ```
    #[must_use]
    pub fn node(&self, name: &str) -> Self {
        Self { node_name: Some(name.into()), ..self.clone() }
    }

    /// The same builder, for lines that make up the [module](Program::node) with this whole dotted name.
    #[must_use]
    pub fn scope(&self, module: &str) -> Self {
        Self { scope: Some(module.into()), ..self.clone() }
    }

    /// The binding or the earlier value with this name, or else the result of the node or module.
    pub fn value(&self, name: &str) -> Result<Var> {
        let mut state = self.state();
        state.declare_upcoming(name)?;
        let Ok(value) = state.asm.locate(name) else {
            bail!("no binding or earlier value is named {name:?}{}", state.asm.suggestions(name));
        };
        Ok(self.var(value))
    }

    /// The type of `x`.
    pub fn type_of(&self, x: Var) -> Result<Type> {
        Ok(self.state().asm.type_of(self.own(x)?).clone())
    }

    /// The size of one axis of `x`.
    pub fn size(&self, x: Var, axis: &str) -> Result<Dim> {
        let ty = self.type_of(x)?;
        let Axis { size, .. } = &ty.axes[axes::find(&ty, axis)?];
        Ok(size.clone())
    }

    /// Adds an output.
    pub fn output(&self, name: &str, x: Var) -> Result<()> {
        self.state().asm.output(name, self.own(x)?)
    }

    /// The program so far.
    pub fn finish(&self) -> Program {
        Program::clone(&self.state().asm)
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn var(&self, value: Value) -> Var {
        Var { builder: self.id, value }
    }

    fn own(&self, x: Var) -> Result<Value> {
        ensure!(x.builder == self.id, "a value belongs to another builder");
        Ok(x.value)
    }

    pub(crate) fn own_all(&self, vars: &[Var]) -> Result<Vec<Value>> {
        vars.iter().map(|&x| self.own(x)).collect()
    }

    /// One line with one result.
    fn line<const N: usize>(
        &self,
        operator: &str,
        operands: [Var; N],
        add: impl FnOnce(&mut Assembler, [Value; N]) -> Result<Value>,
    ) -> Result<Var> {
        let result = self.record(operator, |asm| add(asm, self.own_all(&operands).map(|_| operands.map(|x| x.value))?));
        result.map(|value| self.var(value))
    }

    /// Adds instructions under a new origin.
    pub(crate) fn record<T>(&self, operator: &str, add: impl FnOnce(&mut Assembler) -> Result<T>) -> Result<T> {
        let state = &mut *self.state();
        let count = state.lines.entry(operator.to_owned()).or_insert(1);
        let scope = self.scope.as_ref().map_or_else(String::new, |scope| format!("/{scope}/"));
        while state.node_names.contains(&format!("{scope}{operator}_{count}")) {
            *count += 1;
        }
        let name = self.node_name.as_deref().map_or_else(|| format!("{scope}{operator}_{count}"), str::to_owned);
        ensure!(!state.node_names.contains(&name), "there is already a node named {name:?}");
        let origin = Origin { name: name.clone(), operator: operator.to_owned(), metadata: Metadata::new() };
        state.asm.set_origin(Some(Arc::new(origin)));
        let result = state.asm.all_or_nothing(add).map_err(|error| {
            // A typing rule has already said which operation it was checking.
            if error.to_string().starts_with(&format!("{operator}(")) {
                error
            } else {
                error.at(crate::printable(operator))
            }
        })?;
        state.node_names.insert(name);
        Ok(result)
    }
}

impl Default for Builder {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Builder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.finish(), f)
    }
}
