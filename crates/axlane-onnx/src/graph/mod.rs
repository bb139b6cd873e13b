//! The program under construction, with what is known of its small tensors.

mod assumed;
mod exact;
mod form;
mod known;
mod list;
mod minimums;
mod random;
mod settings;
mod tidy;
mod val;

use std::{
    cell::{Cell, Ref, RefCell},
    collections::{BTreeSet, HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use axlane_ir::{Assembler, Constant, DType, Dim, Op, Origin, Program, Symbol, Value};
use axlane_tensor::Tensor;
pub(crate) use form::{Form, Shapes};
use known::Knowledge;
pub(crate) use list::{Items, List, MOST_LISTED, shape_row};
use minimums::Minimums;
pub(crate) use val::Val;

use crate::error::Result;

/// Keeps a small file from growing into a huge program.
const MAX_UNROLLED_STEPS: usize = 8192;

/// An assembler behind a shared reference, so that [`Val`]s combine in expressions.
#[derive(Default)]
pub(crate) struct Graph {
    /// Whether it is the body of a loop, or within one.
    pub(crate) is_repeated: bool,
    asm: RefCell<Assembler>,
    knowledge: RefCell<Knowledge>,
    minimums: RefCell<Minimums>,
    reads: assumed::Reads,
    /// The symbols that stand for long formulas.
    abbreviations: RefCell<HashMap<Dim, Dim>>,
    /// The sequences and optional values, by their placeholders.
    lists: RefCell<HashMap<Value, list::Held>>,
    random_state: Cell<Option<Value>>,
    shared: Rc<RefCell<Shared>>,
}

/// What a program has in common with those around and within it.
#[derive(Default)]
struct Shared {
    symbol_names: HashSet<String>,
    /// Those that the model has seen again in a tensor's shape.
    measured_symbols: HashSet<Symbol>,
    /// Those that stand for long formulas.
    short_symbols: HashSet<Symbol>,
    input_symbols: HashSet<Symbol>,
    conditions: BTreeSet<Dim>,
    /// Their values in the run that this import is for, if it is for one.
    examples: HashMap<Symbol, usize>,
    is_unfinished: bool,
    unrolled_steps: usize,
    seeds: u64,
}

impl Graph {
    /// An empty graph for a body of this one.
    pub(crate) fn nested(&self) -> Self {
        let (shared, minimums) = (self.shared.clone(), self.minimums.clone());
        Self { is_repeated: self.is_repeated, shared, minimums, ..Self::default() }
    }

    /// An empty graph for the body of a loop in this one.
    pub(crate) fn repeated(&self) -> Self {
        Self { is_repeated: true, ..self.nested() }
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
    fn next_seed(&self) -> u64 {
        let seeds = &mut self.shared.borrow_mut().seeds;
        *seeds += 1;
        *seeds
    }

    /// Permission to write out a loop of `length` steps.
    pub(crate) fn unroll(&self, length: &Dim) -> Result<usize> {
        let Some(steps) = self.decide_count(length)? else {
            bail!("it takes one step for each position, and their number must not depend on data");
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
}

fn values(operands: &[Val]) -> Vec<Value> {
    operands.iter().map(|operand| operand.value).collect()
}
