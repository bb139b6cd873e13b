//! The cotangents so far, and one step of the backward pass.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    rc::Rc,
    sync::Arc,
};

use axlane_ir::{Assembler, BinaryFn, Dim, Instruction, Mark, Origin, Program, Symbol, Value};

use crate::{Result, activity::Activity, rules, writer::Writer};

/// The cotangent of adjacent positions along one axis.
#[derive(Clone)]
pub(crate) struct Piece {
    pub(crate) axis: usize,
    pub(crate) start: Dim,
    pub(crate) value: Value,
}

/// A sum of contributions. Pieces wait, so that those which tile an axis are joined and not padded and added.
#[derive(Clone, Default)]
struct Sum {
    whole: Option<Value>,
    pieces: Vec<Piece>,
}

#[derive(Clone)]
pub(crate) struct Tape {
    pub(crate) writer: Writer,
    pub(crate) activity: Activity,
    /// The values whose cotangents are asked for.
    pub(crate) requested: Vec<Value>,
    /// For each cotangent that came through a selection, where its side was chosen. Elsewhere it is zero.
    pub(crate) chosen: HashMap<Value, Value>,
    /// A value without an entry has the cotangent zero.
    sums: HashMap<Value, Sum>,
    /// The origins made so far, by the name and operator of each.
    origins: HashMap<(String, String), Arc<Origin>>,
    /// The symbols in use, which bodies share with their program.
    symbols: Rc<RefCell<HashSet<Symbol>>>,
}

impl Tape {
    /// An empty tape for a copy of `program`.
    pub(crate) fn new(program: &Program) -> Self {
        let mut symbols = HashSet::new();
        let note = &mut |symbol: &Symbol| symbols.extend([symbol.clone()]);
        let sizes = program.bindings().iter().flat_map(|binding| program.type_of(binding.value).sizes());
        sizes.for_each(|size| size.for_each_symbol(note));
        program.instructions().iter().for_each(|instruction| instruction.op.for_each_symbol(note));
        Self::empty(program.bindings().iter().any(|binding| binding.is(Mark::Floating)), Rc::new(symbols.into()))
    }

    /// An empty tape for a body.
    pub(crate) fn nested(&self) -> Self {
        Self::empty(self.writer.floating, self.symbols.clone())
    }

    fn empty(floating: bool, symbols: Rc<RefCell<HashSet<Symbol>>>) -> Self {
        let (activity, requested, chosen, sums, origins) = Default::default();
        Self { writer: Writer { asm: Assembler::new(), floating }, activity, requested, chosen, sums, origins, symbols }
    }

    /// A size that nothing else mentions.
    pub(crate) fn new_size(&self) -> Symbol {
        let mut symbols = self.symbols.borrow_mut();
        let mut candidates = (symbols.len()..).map(|number| Symbol::size(&format!("grad{number}")));
        candidates.find(|symbol| symbols.insert(symbol.clone())).expect("the numbers outlast the symbols")
    }

    pub(crate) fn is_active(&self, value: Value) -> bool {
        self.activity.is_active(value)
    }

    pub(crate) fn request(&mut self, value: Value) {
        self.activity.activate(value);
        self.requested.push(value);
    }

    /// Adds to the cotangent of `x`. Only an active `x` has its contribution computed.
    pub(crate) fn give(&mut self, x: Value, contribution: impl FnOnce(&mut Writer) -> Result<Value>) -> Result<()> {
        if self.is_active(x) {
            let value = contribution(&mut self.writer)?;
            self.add(x, value)?;
        }
        Ok(())
    }

    /// As `give`, for an operand that was broadcast.
    pub(crate) fn give_summed(
        &mut self,
        x: Value,
        contribution: impl FnOnce(&mut Writer) -> Result<Value>,
    ) -> Result<()> {
        self.give(x, |w| {
            let (full, ty) = (contribution(w)?, w.type_of(x).clone());
            w.sum_to(full, &ty)
        })
    }

    pub(crate) fn give_piece(&mut self, x: Value, piece: Piece) {
        self.sums.entry(self.activity.original(x)).or_default().pieces.push(piece);
    }

    fn add(&mut self, x: Value, contribution: Value) -> Result<()> {
        let ty = self.writer.type_of(x).clone();
        let contribution = self.writer.conform(contribution, &ty)?;
        let whole = &mut self.sums.entry(self.activity.original(x)).or_default().whole;
        *whole = Some(match *whole {
            Some(earlier) => self.writer.binary(BinaryFn::Add, earlier, contribution)?,
            None => contribution,
        });
        Ok(())
    }

    /// The sum of all contributions to `x` so far.
    pub(crate) fn cotangent(&mut self, x: Value) -> Result<Option<Value>> {
        let key = self.activity.original(x);
        let mut pieces = self.sums.get_mut(&key).map(|sum| std::mem::take(&mut sum.pieces)).unwrap_or_default();
        // The last piece came from the first reader, which usually took the front.
        while let Some(Piece { axis, mut start, value }) = pieces.pop() {
            let (mut end, mut run) = (&start + self.writer.size(value, axis), vec![value]);
            loop {
                let length = |piece: &Piece| self.writer.size(piece.value, axis);
                let touches = |piece: &Piece| piece.start == end || &piece.start + length(piece) == start;
                let Some(next) = pieces.iter().rposition(|piece| piece.axis == axis && touches(piece)) else { break };
                let piece = pieces.remove(next);
                if piece.start == end {
                    end = end + length(&piece);
                    run.push(piece.value);
                } else {
                    start = piece.start;
                    run.insert(0, piece.value);
                }
            }
            let (joined, after) = (self.writer.concat(&run, axis)?, self.writer.size(x, axis) - end);
            let padded = self.writer.pad_axis(joined, axis, [start, after])?;
            self.add(x, padded)?;
        }
        Ok(self.sums.get(&key).and_then(|sum| sum.whole))
    }

    /// The cotangent of `x` with the axes of `x`, plus `sum`.
    pub(crate) fn total(&mut self, x: Value, sum: Option<Value>) -> Result<Value> {
        let (cotangent, w) = (self.cotangent(x)?, &mut self.writer);
        let axes = w.axes(x);
        match (cotangent, sum) {
            (Some(cotangent), Some(sum)) => {
                w.binary(BinaryFn::Add, sum, cotangent).and_then(|all| w.reshape(all, axes))
            }
            (Some(only), None) | (None, Some(only)) => w.reshape(only, axes),
            (None, None) => w.zeros_like(x),
        }
    }

    /// Credits what follows to the node of `instruction`, with `.suffix` after its name.
    pub(crate) fn credit(&mut self, instruction: &Instruction, suffix: &str) {
        let origin = instruction.origin.as_ref().map(|source| {
            let (name, operator) = (format!("{}.{suffix}", source.name), source.operator.clone());
            let entry = self.origins.entry((name.clone(), operator.clone()));
            entry.or_insert_with(|| Arc::new(Origin { name, operator, ..Origin::default() })).clone()
        });
        self.writer.set_origin(origin);
    }

    /// Passes the cotangents of a forward instruction's results on to its operands.
    pub(crate) fn step_back(&mut self, instruction: &Instruction) -> Result<()> {
        let has_cotangent = |result: &&Value| self.sums.contains_key(&self.activity.original(**result));
        let mut reached = instruction.results.iter().filter(has_cotangent).peekable();
        if reached.peek().is_none() {
            return Ok(());
        }
        if let Some(obstacle) = reached.find_map(|&result| self.activity.obstacle(result)) {
            return Err(obstacle.clone());
        }
        self.credit(instruction, "backward");
        self.apply_rule(instruction).map_err(|error| error.at(instruction.describe()))
    }

    fn apply_rule(&mut self, instruction: &Instruction) -> Result<()> {
        if !instruction.operands.iter().any(|&operand| self.is_active(operand)) {
            return Ok(());
        }
        let cotangents =
            instruction.results.iter().map(|&result| self.cotangent(result)).collect::<Result<Vec<_>>>()?;
        if cotangents.iter().all(Option::is_none) { Ok(()) } else { rules::apply(self, instruction, &cotangents) }
    }

    /// Differentiates an operation through other instructions that give the same results, which `expand` adds.
    pub(crate) fn through(
        &mut self,
        cotangents: &[Option<Value>],
        expand: &dyn Fn(&mut Writer) -> Result<Vec<Value>>,
    ) -> Result<()> {
        let start = self.writer.instructions().len();
        let results = expand(&mut self.writer)?;
        let added = self.writer.instructions()[start..].to_vec();
        added.iter().for_each(|instruction| self.activity.follow(&self.writer, instruction));
        for (result, cotangent) in results.into_iter().zip(cotangents) {
            cotangent.map_or(Ok(()), |cotangent| self.give(result, |_| Ok(cotangent)))?;
        }
        added.iter().rev().try_for_each(|instruction| self.apply_rule(instruction))
    }
}
