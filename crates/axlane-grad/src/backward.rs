//! The whole backward pass: seeds, blocks from last to first, and the outputs.

use std::{
    collections::{HashMap, HashSet},
    ops::Range,
};

use axlane_ir::{Axis, BinaryFn, BindingKind, Dim, Instruction, Mark, Metadata, Op, Program, Value};

use crate::{
    Result,
    batch::Batch,
    formula::{equal, select},
    memory::varying_values,
    tape::Tape,
};

pub(crate) type Named = (String, Value);

/// The cotangents of the differentiated values.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Seeds {
    Ones,
    Supplied,
    /// Each unit vector in turn.
    Basis,
}

/// A recorded forward pass, and what is wanted of it.
pub(crate) struct Task {
    pub(crate) tape: Tape,
    pub(crate) wrt: Vec<Named>,
    pub(crate) of: Vec<Named>,
    pub(crate) kept: Vec<Named>,
    pub(crate) seeds: Seeds,
    pub(crate) accumulates: bool,
}

impl Task {
    /// The tape's program with the backward pass after it, not yet pruned. The forward instructions before the last
    /// of `cuts` are recomputed, in blocks that end at the cuts.
    pub(crate) fn derive(&self, cuts: &[usize]) -> Result<Program> {
        let mut tape = self.tape.clone();
        let seeds = self.of.iter().map(|of| self.seed(&mut tape, of)).collect::<Result<Vec<_>>>()?;
        let start = tape.writer.instructions().len();
        self.of.iter().zip(&seeds).try_for_each(|(&(_, value), &seed)| tape.give(value, |_| Ok(seed)))?;
        let mut gradients = self.sweep(&mut tape, cuts)?;
        tape.writer.set_origin(None);
        if self.seeds == Seeds::Basis {
            gradients = self.jacobians(&mut tape, start, &seeds, &gradients)?;
        }

        let w = &mut tape.writer;
        self.of.iter().try_for_each(|(name, value)| w.output(name, *value))?;
        for (mut name, value) in gradients {
            name += ".grad";
            while w.outputs().iter().any(|other| other.name == name) || self.kept.iter().any(|kept| kept.0 == name) {
                name += ".grad";
            }
            w.output(&name, value)?;
        }
        let mut others = self.kept.iter().filter(|kept| !self.of.contains(kept));
        others.try_for_each(|(name, value)| w.output(name, *value))?;
        Ok(tape.writer.asm.finish())
    }

    fn seed(&self, tape: &mut Tape, (name, value): &Named) -> Result<Value> {
        match self.seeds {
            Seeds::Supplied => new_input(tape, &format!("{name}.cotangent"), *value),
            Seeds::Ones | Seeds::Basis => tape.writer.filled(1.0, &tape.writer.axes(*value), *value),
        }
    }

    fn sweep(&self, tape: &mut Tape, cuts: &[usize]) -> Result<Vec<Named>> {
        let forward = self.tape.writer.instructions();
        let varying = varying_values(&self.tape.writer);
        // A gradient is delivered as soon as it is complete, so that its terms need not be held.
        let mut first_readers = HashMap::new();
        for (index, instruction) in forward.iter().enumerate().rev() {
            first_readers.extend(instruction.operands.iter().map(|&operand| (operand, index)));
        }
        let mut due = HashMap::<Option<usize>, Vec<usize>>::new();
        for (place, (_, value)) in self.wrt.iter().enumerate() {
            due.entry(first_readers.get(value).copied()).or_default().push(place);
        }
        let mut sums = Vec::new();
        if self.accumulates && self.seeds != Seeds::Basis {
            let declare = |(name, value): &Named| new_input(tape, &format!("{name}.sum"), *value);
            sums = self.wrt.iter().map(declare).collect::<Result<_>>()?;
        }

        let mut gradients = self.wrt.clone();
        let mut deliver = |tape: &mut Tape, after: Option<usize>| {
            due.get(&after).into_iter().flatten().try_for_each(|&place| {
                gradients[place].1 = tape.total(self.wrt[place].1, sums.get(place).copied())?;
                Result::Ok(())
            })
        };
        let edges = [&[0], cuts, &[forward.len()]].concat();
        for (number, ends) in edges.windows(2).enumerate().rev() {
            let block = ends[0]..ends[1];
            let again = (number < cuts.len()).then(|| recompute(tape, block.clone(), &varying)).transpose()?;
            for (index, instruction) in block.clone().zip(again.as_deref().unwrap_or(&forward[block])).rev() {
                tape.step_back(instruction)?;
                deliver(tape, Some(index))?;
            }
        }
        deliver(tape, None)?;
        Ok(gradients)
    }

    /// Repeats the backward pass, which begins at `start`, with every unit vector in place of the seeds.
    fn jacobians(&self, tape: &mut Tape, start: usize, seeds: &[Value], gradients: &[Named]) -> Result<Vec<Named>> {
        let w = &mut tape.writer;
        let end = w.instructions().len();
        let counts: Vec<_> = seeds.iter().map(|&seed| w.type_of(seed).element_count()).collect();
        let offset = |place: usize| counts[..place].iter().sum::<Dim>();
        let rows = offset(seeds.len());
        let mut batch = Batch::new(rows.clone());
        for (place, &seed) in seeds.iter().enumerate() {
            let (row, element) = (w.positions(rows.clone(), 0, 2)?, w.positions(counts[place].clone(), 1, 2)?);
            let first = w.size_scalar(offset(place))?;
            let own_row = w.binary(BinaryFn::Add, element, first)?;
            let units = w.emit(select(equal(row, own_row), 1.0, 0.0), seed)?;
            let axes = [vec![Axis::from(&rows)], w.axes(seed)].concat();
            batch.stand_in(seed, w.reshape(units, axes)?);
        }
        batch.repeat(w, start..end)?;
        w.set_origin(None);

        let mut jacobians = Vec::new();
        for (place, (output, value)) in self.of.iter().enumerate() {
            for (name, gradient) in gradients {
                let name = if self.of.len() == 1 { name.clone() } else { format!("{output}.{name}") };
                let w = &mut tape.writer;
                let (all, axes) = (batch.stacked(w, *gradient)?, [w.axes(*value), w.axes(*gradient)].concat());
                let own = w.slice(all, 0, offset(place), &counts[place])?;
                let mut jacobian = w.reshape(own, axes)?;
                if self.accumulates {
                    let sum = new_input(tape, &format!("{name}.sum"), jacobian)?;
                    jacobian = tape.writer.binary(BinaryFn::Add, sum, jacobian)?;
                }
                jacobians.push((name, jacobian));
            }
        }
        Ok(jacobians)
    }
}

/// Declares an input with the type of `like`, and gives it in that type.
fn new_input(tape: &mut Tape, name: &str, like: Value) -> Result<Value> {
    let (ty, w) = (tape.writer.type_of(like).clone(), &tape.writer);
    let given = w.bindings().iter().flat_map(|binding| w.type_of(binding.value).sizes());
    let given: HashSet<_> = given.filter_map(Dim::as_symbol).collect();
    // A size that is not known when the inputs are bound is left open, and checked once it is.
    let declared = ty.map_dims(&mut |size| {
        let mut is_known = true;
        size.for_each_symbol(&mut |symbol| is_known &= given.contains(symbol));
        if is_known { size.clone() } else { tape.new_size().into() }
    });
    let w = &mut tape.writer;
    let notes: Metadata = w.floating.then(|| Mark::Floating.note()).into_iter().collect();
    let mut input = w.binding(name, declared.clone(), BindingKind::Input, notes)?;
    if declared != ty {
        let [found, expected] = [&declared, &ty].map(|ty| w.apply(Op::Sizes(ty.sizes().cloned().collect()), &[]));
        let fits = w.binary(BinaryFn::Equal, found?, expected?)?;
        input = w.apply(Op::Require(format!("{name:?} must have the shape of its value")), &[input, fits])?;
        input = w.reshape(input, ty.axes)?;
    }
    w.cast_like(input, like)
}

/// Adds a block's instructions again, behind barriers. Gives them as the backward pass should read them.
fn recompute(tape: &mut Tape, block: Range<usize>, varying: &[bool]) -> Result<Vec<Instruction>> {
    let mut instructions = tape.writer.instructions()[block].to_vec();
    let mut copies = HashMap::new();
    for instruction in &mut instructions {
        if !can_repeat(&instruction.op) || !instruction.operands.iter().any(|operand| varying[operand.index()]) {
            continue;
        }
        tape.credit(instruction, "recomputed");
        // Stored weights stay direct operands, so that they are still packed ahead.
        for operand in instruction.operands.iter_mut().filter(|operand| varying[operand.index()]) {
            if !copies.contains_key(operand) {
                let fenced = tape.writer.apply(Op::Barrier, &[*operand])?;
                tape.activity.identify(fenced, *operand);
                copies.insert(*operand, fenced);
            }
            *operand = copies[operand];
        }
        let results = tape.writer.push(instruction.op.clone(), &instruction.operands)?;
        for (result, copy) in instruction.results.iter_mut().zip(results) {
            tape.activity.identify(copy, *result);
            copies.insert(*result, copy);
            *result = copy;
        }
    }
    Ok(instructions)
}

/// A size has one definition, and a user's operator may be random.
fn can_repeat(op: &Op) -> bool {
    let mut nested = op.bodies().iter().flat_map(|body| body.instructions());
    op.defined_symbols().is_empty() && !matches!(op, Op::Custom(_)) && nested.all(|step| can_repeat(&step.op))
}
