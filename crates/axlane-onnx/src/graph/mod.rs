//! The program under construction, with what is known of its small tensors.

mod exact;
mod known;
mod minimums;
mod tidy;
mod val;

use std::{
    cell::{Ref, RefCell},
    collections::HashSet,
    rc::Rc,
    sync::Arc,
};

use axlane_ir::{Assembler, Constant, DType, Dim, Op, Origin, Program, Symbol, Value};
use axlane_tensor::Tensor;
use known::Knowledge;
use minimums::Minimums;
pub(crate) use val::Val;

use crate::error::Result;

/// The most elements that an operator's setting (sizes, axes, scales) may have.
const MAX_PARAMETER: usize = 1 << 16;

/// Keeps a small file from growing into a huge program.
const MAX_UNROLLED_STEPS: usize = 8192;

/// An assembler behind a shared reference, so that [`Val`]s combine in expressions.
#[derive(Default)]
pub(crate) struct Graph {
    asm: RefCell<Assembler>,
    knowledge: RefCell<Knowledge>,
    minimums: RefCell<Minimums>,
    shared: Rc<RefCell<Shared>>,
}

/// What a program has in common with those around and within it.
#[derive(Default)]
struct Shared {
    symbol_names: HashSet<String>,
    /// Those that the model has seen again in a tensor's shape.
    measured_symbols: HashSet<Symbol>,
    unrolled_steps: usize,
    seeds: u64,
}

impl Graph {
    /// An empty graph for a body of this one.
    pub(crate) fn nested(&self) -> Self {
        Self { shared: self.shared.clone(), minimums: self.minimums.clone(), ..Self::default() }
    }

    pub(crate) fn program(&self) -> Ref<'_, Program> {
        Ref::map(self.asm.borrow(), |asm| &**asm)
    }

    pub(crate) fn val(&self, value: Value) -> Val<'_> {
        Val { graph: self, value }
    }

    pub(crate) fn edit<R>(&self, change: impl FnOnce(&mut Assembler) -> R) -> R {
        change(&mut self.asm.borrow_mut())
    }

    /// Runs one of the assembler's shorthands.
    pub(crate) fn build(&self, add: impl FnOnce(&mut Assembler) -> Result<Value>) -> Result<Val<'_>> {
        self.edit(add).map(|value| self.val(value))
    }

    pub(crate) fn set_origin(&self, origin: &Arc<Origin>) {
        self.edit(|asm| asm.set_origin(Some(origin.clone())));
    }

    pub(crate) fn push(&self, op: Op, operands: &[Val]) -> Result<Vec<Val<'_>>> {
        let results = self.edit(|asm| asm.push(op, &values(operands)))?;
        Ok(results.into_iter().map(|value| self.val(value)).collect())
    }

    pub(crate) fn apply(&self, op: Op, operands: &[Val]) -> Result<Val<'_>> {
        let slides = matches!(op, Op::Conv { .. } | Op::Pool { .. });
        let op = op.map_dims(&mut |dim| self.simplify(dim));
        let result = self.build(|asm| asm.apply(op, &values(operands)))?;
        if slides {
            result.dims()[2..].iter().for_each(|count| self.minimums.borrow_mut().require_positive(count));
        }
        Ok(result)
    }

    fn simplify(&self, dim: &Dim) -> Dim {
        self.minimums.borrow().simplify(dim)
    }

    /// Applies `op` to operands whose ranks are aligned as NumPy does.
    pub(crate) fn apply_aligned(&self, op: Op, operands: &[Val]) -> Result<Val<'_>> {
        self.build(|asm| asm.apply_aligned(op, &values(operands)))
    }

    pub(crate) fn concat(&self, parts: &[Val], axis: usize) -> Result<Val<'_>> {
        match parts {
            [only] => Ok(self.val(only.value)),
            _ => self.apply(Op::Concat(axis), parts),
        }
    }

    /// `parts` along a new axis.
    pub(crate) fn stack(&self, parts: &[Val], axis: usize) -> Result<Val<'_>> {
        self.concat(&parts.iter().map(|part| part.unsqueeze(axis)).collect::<Result<Vec<_>>>()?, axis)
    }

    pub(crate) fn literal(&self, constant: impl Into<Constant>) -> Result<Val<'_>> {
        self.apply(Op::Constant(constant.into()), &[])
    }

    pub(crate) fn scalar(&self, dtype: DType, value: f64) -> Result<Val<'_>> {
        self.build(|asm| asm.scalar(dtype, value))
    }

    /// `dims` as an `i64` vector.
    pub(crate) fn sizes(&self, dims: &[Dim]) -> Result<Val<'_>> {
        self.integers(DType::I64, &[dims.len()], dims)
    }

    /// `dim` as a scalar.
    pub(crate) fn size(&self, dtype: DType, dim: &Dim) -> Result<Val<'_>> {
        self.integers(dtype, &[], std::slice::from_ref(dim))
    }

    fn integers(&self, dtype: DType, shape: &[usize], dims: &[Dim]) -> Result<Val<'_>> {
        match dims.iter().map(Dim::as_fixed).collect::<Option<Vec<_>>>() {
            Some(fixed) => self.literal(Tensor::from_i64(dtype, shape, &fixed)?),
            None => self.apply(Op::Sizes(dims.to_vec()), &[])?.reshape(shape.iter().copied())?.cast(dtype),
        }
    }

    /// The `i64` vector 0, 1, ... below `size`.
    pub(crate) fn iota(&self, size: impl Into<Dim>) -> Result<Val<'_>> {
        self.apply(Op::Iota(size.into().into()), &[])
    }

    /// Keeps a declared symbol's name from being given to a fresh one.
    pub(crate) fn reserve_symbol(&self, name: &str) {
        self.shared.borrow_mut().symbol_names.insert(name.to_owned());
    }

    /// A symbol name that is not in use: `hint`, with a number after it if need be.
    pub(crate) fn fresh_name(&self, hint: &str) -> String {
        let taken = &mut self.shared.borrow_mut().symbol_names;
        let (mut name, mut number) = (hint.to_owned(), taken.len());
        while !taken.insert(name.clone()) {
            name = format!("{hint}{number}");
            number += 1;
        }
        name
    }

    /// Records that the model takes these from a tensor's shape.
    pub(crate) fn note_as_sizes(&self, dims: &[Dim]) {
        let measured = &mut self.shared.borrow_mut().measured_symbols;
        dims.iter().for_each(|dim| dim.for_each_symbol(&mut |symbol| measured.extend([symbol.clone()])));
    }

    /// Whether `dim` comes from a tensor's elements, and not by way of some shape.
    pub(crate) fn is_raw_data(&self, dim: &Dim) -> bool {
        let (measured, mut found) = (&self.shared.borrow().measured_symbols, false);
        let is_bare = dim.as_symbol().is_some();
        dim.for_each_symbol(&mut |symbol| found |= symbol.is_signed() && (is_bare || !measured.contains(symbol)));
        found
    }

    /// A seed that no other random operator of the model has been given.
    pub(crate) fn next_seed(&self) -> u64 {
        let seeds = &mut self.shared.borrow_mut().seeds;
        *seeds += 1;
        *seeds
    }

    /// Permission to write out a loop of `length` steps.
    pub(crate) fn unroll(&self, length: &Dim) -> Result<usize> {
        let Some(steps) = length.as_size() else {
            bail!("it takes one step for each of {length} positions, and only a fixed number of steps is supported");
        };
        let total = &mut self.shared.borrow_mut().unrolled_steps;
        *total = total.saturating_add(steps);
        ensure!(
            *total <= MAX_UNROLLED_STEPS,
            "the model's recurrences take more than {MAX_UNROLLED_STEPS} steps in all"
        );
        Ok(steps)
    }

    fn knowledge(&self) -> Ref<'_, Knowledge> {
        self.knowledge.borrow_mut().catch_up(&self.program());
        self.knowledge.borrow()
    }

    /// Gives a symbol to each element of an integer tensor that is known only when the program runs.
    fn read(&self, x: Val, symbol: fn(&str) -> Symbol) -> Result<Vec<Dim>> {
        let count = x.count().as_size().filter(|&count| count <= MAX_PARAMETER);
        let Some(count) = count else { bail!("expected a short list of known length, found {}", x.ty()) };
        let symbols: Vec<_> = (0..count).map(|_| symbol(&self.fresh_name("n"))).collect();
        let dims: Vec<Dim> = symbols.iter().cloned().map(Dim::from).collect();
        if count > 0 {
            self.push(Op::ReadSizes(symbols), &[x])?;
        }
        self.knowledge.borrow_mut().learn(x.value, &dims);
        Ok(dims)
    }

    /// Reads only the parts of `x` that depend on data, so that the sizes joined to them stay known.
    fn dims(&self, x: Val, depth: usize) -> Result<Vec<Dim>> {
        if let Some(dims) = x.known_dims() {
            return Ok(dims);
        }
        let is_short = |part: &Value| self.val(*part).count().as_size().is_some_and(|count| count <= known::SMALL);
        let joins = |op: &Op| matches!(op, Op::Concat(0) | Op::Reshape(_));
        let producer = self.program().producer(x.value).filter(|producer| joins(&producer.op)).cloned();
        match producer {
            Some(producer) if depth > 0 && is_short(&x.value) && producer.operands.iter().all(is_short) => {
                let parts = producer.operands.iter().map(|&part| self.dims(self.val(part), depth - 1));
                let dims = parts.collect::<Result<Vec<_>>>()?.concat();
                self.knowledge.borrow_mut().learn(x.value, &dims);
                Ok(dims)
            }
            _ => self.read(x, Symbol::integer),
        }
    }
}

fn values(operands: &[Val]) -> Vec<Value> {
    operands.iter().map(|operand| operand.value).collect()
}

/// What operators can learn of the values that are their settings.
impl<'g> Val<'g> {
    /// The elements, if they do not depend on the program's inputs.
    pub(crate) fn constant(self) -> Option<Tensor> {
        let folded = self.graph.knowledge().constant(self.value);
        let constant = self.graph.program().constant(self.value).cloned().or(folded)?;
        (constant.element_count() <= MAX_PARAMETER).then(|| constant.to_tensor().ok())?
    }

    pub(crate) fn known_floats(self) -> Option<Vec<f64>> {
        self.constant().map(|tensor| tensor.view().to_f64_vec())
    }

    /// The elements of an integer or `bool` tensor, if they are constant.
    pub(crate) fn known_ints(self) -> Option<Vec<i64>> {
        self.known_dims()?.iter().map(Dim::as_fixed).collect()
    }

    /// The elements of an integer or `bool` tensor, if they depend on sizes alone.
    pub(crate) fn known_dims(self) -> Option<Vec<Dim>> {
        if self.dtype().is_float() {
            return None;
        }
        let constant = self.constant().map(|tensor| tensor.view().to_i64_vec().into_iter().map(Dim::fixed).collect());
        constant.or_else(|| {
            Some(self.graph.knowledge().dims(self.value)?.iter().map(|dim| self.graph.simplify(dim)).collect())
        })
    }

    /// The elements of an integer tensor. Those that depend on data become symbols.
    pub(crate) fn to_dims(self) -> Result<Vec<Dim>> {
        ensure!(!self.dtype().is_float(), "expected integers, found {}", self.ty());
        self.graph.dims(self, 8)
    }

    /// As [`to_dims`](Self::to_dims), for a tensor of one element.
    pub(crate) fn to_dim(self) -> Result<Dim> {
        Ok(self.to_scalar()?.to_dims()?.remove(0))
    }

    /// As [`to_dims`](Self::to_dims), for a tensor that has no negative elements by construction.
    pub(crate) fn to_sizes(self) -> Result<Vec<Dim>> {
        self.known_dims().map_or_else(|| self.graph.read(self, Symbol::size), Ok)
    }

    /// Declares it as an input of `body`, which learns what is known of it.
    pub(crate) fn captured_by(self, body: &Graph, name: &str) -> Result<Value> {
        let input = body.edit(|asm| asm.input(name, self.ty()))?;
        body.knowledge.borrow_mut().adopt(input, self.graph.knowledge().recall(&self.graph.program(), self.value));
        Ok(input)
    }

    /// A literal or a list of sizes in its place, if it is the result of shape arithmetic.
    pub(crate) fn simplified(self) -> Result<Self> {
        let is_computed = self.graph.program().producer(self.value).is_some_and(|by| !by.operands.is_empty());
        let is_index = matches!(self.dtype(), DType::I64 | DType::I32 | DType::Bool);
        let foldable = is_computed && is_index && self.graph.knowledge().is_foldable(self.value);
        match foldable.then(|| self.ty().shape().zip(self.known_dims())).flatten() {
            Some((shape, dims)) => self.graph.integers(self.dtype(), &shape, &dims),
            None => Ok(self),
        }
    }
}
