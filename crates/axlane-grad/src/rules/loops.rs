//! The derivative of a loop. One more loop records the carried values of each iteration, and another goes back
//! through the iterations, repeating each from its record.

use std::{collections::HashSet, sync::Arc};

use axlane_ir::{Axis, BinaryFn, Combine, DType, Dim, Instruction, Op, Program, Symbol, Type, Value};

use super::indexing::Places;
use crate::{Result, forward, tape::Tape, writer::Writer};

/// A loop instruction, taken apart.
struct Loop<'a> {
    body: &'a Program,
    /// The limit and the condition.
    controls: &'a [Value],
    initial: &'a [Value],
    captured: &'a [Value],
    results: &'a [Value],
}

/// How the cotangent of a captured value is collected.
#[derive(Clone, Copy, PartialEq)]
enum Collection {
    Not,
    /// As a sum that is carried along.
    Whole,
    /// The body only picks single rows, as a scan does. They are joined, and scattered once at the end.
    Rows,
}

/// Rows of one captured value, of which the backward loop gives the positions and then the cotangents.
struct Pick {
    source: Value,
    axis: usize,
}

pub(super) fn repeat(
    tape: &mut Tape,
    instruction: &Instruction,
    body: &Program,
    carried: usize,
    cotangents: &[Option<Value>],
) -> Result<()> {
    let (controls, rest) = instruction.operands.split_at(2);
    let (initial, captured) = rest.split_at(carried);
    let parts = Loop { body, controls, initial, captured, results: &instruction.results };
    parts.check_sizes(&tape.writer, instruction.op.defined_symbols(), cotangents)?;
    let (trips, records) = parts.record(tape)?;
    parts.go_back(tape, &trips, &records, cotangents)
}

/// Declares the next input of a body.
pub(super) fn parameter(w: &mut Writer, ty: Type) -> Result<Value> {
    let name = format!("parameter{}", w.bindings().len());
    w.input(&name, ty)
}

/// The body of a loop that runs to its limit, with `outputs` after the condition.
pub(super) fn loop_body(mut w: Writer, outputs: &[Value]) -> Result<Arc<Program>> {
    let proceed = w.scalar(DType::Bool, 1.0)?;
    finish_body(w, &[&[proceed], outputs].concat())
}

fn finish_body(mut w: Writer, outputs: &[Value]) -> Result<Arc<Program>> {
    outputs.iter().enumerate().try_for_each(|(number, &output)| w.output(&format!("result{number}"), output))?;
    forward::pruned(&w).map(Arc::new)
}

pub(super) fn stacked(count: &Dim, ty: &Type) -> Type {
    Type::new(ty.dtype, [&[Axis::from(count)], &ty.axes[..]].concat())
}

fn as_row(w: &mut Writer, x: Value) -> Result<Value> {
    w.asm.with_rank(x, w.type_of(x).rank() + 1)
}

fn literal_number(program: &Program, x: Value) -> Option<i64> {
    program.producer(x)?;
    program.constant(x)?.to_tensor().ok()?.view().to_i64_vec().pop()
}

impl Loop<'_> {
    fn body_outputs(&self) -> Vec<Value> {
        self.body.output_values().split_off(1)
    }

    /// What is recorded, or cut from a cotangent, for each iteration must have the same sizes in all.
    fn check_sizes(&self, outer: &Program, defines: &[Symbol], cotangents: &[Option<Value>]) -> Result<()> {
        let mut changing: HashSet<_> = defines.iter().cloned().collect();
        changing.extend(self.body.instructions().iter().flat_map(|step| step.op.defined_symbols()).cloned());
        let carried = self.results[..self.initial.len()].iter().map(|&result| outer.type_of(result));
        let joined = self.body_outputs().into_iter().zip(cotangents).skip(self.initial.len());
        for ty in carried.chain(joined.filter(|(_, g)| g.is_some()).map(|(output, _)| self.body.type_of(output))) {
            let mut changes = false;
            ty.sizes().for_each(|size| size.for_each_symbol(&mut |symbol| changes |= changing.contains(symbol)));
            if changes {
                bail!("a loop has a derivative only if its values keep their sizes, and {ty} may not");
            }
        }
        Ok(())
    }

    /// The number of iterations, if it does not depend on data.
    fn known_trips(&self, outer: &Program) -> Option<Dim> {
        let holds = |program, condition| literal_number(program, condition) == Some(1);
        if !holds(outer, self.controls[1]) || !holds(self.body, self.body.outputs()[0].value) {
            return None;
        }
        let mut source = outer.producer(self.controls[0])?;
        while source.op.is_view() && outer.type_of(source.operands[0]).element_count().is(1) {
            source = outer.producer(source.operands[0])?;
        }
        match &source.op {
            Op::Sizes(sizes) => Some(sizes[0].at_least(0)),
            _ => literal_number(outer, source.results[0]).map(|limit| limit.max(0).into()),
        }
    }

    /// The number of iterations, and each carried value as it was before each of them.
    fn record(&self, tape: &mut Tape) -> Result<(Dim, Vec<Value>)> {
        let known = self.known_trips(&tape.writer);
        let defines: Vec<_> = known.is_none().then(|| tape.new_size()).into_iter().collect();
        let (trips, count) = (known.unwrap_or_else(|| defines[0].clone().into()), self.initial.len());
        let mut w = tape.nested().writer;
        let declare = |input: &axlane_ir::Binding| parameter(&mut w, self.body.type_of(input.value).clone());
        let inputs = self.body.inputs().map(declare).collect::<Result<Vec<_>>>()?;
        let mut outputs = w.inline(self.body, &inputs)?;
        outputs.truncate(1 + count);
        let mut results: Vec<_> = self.results[..count].iter().map(|&x| tape.writer.type_of(x).clone()).collect();
        // The iteration's own number comes first, so that there is a record to count even if nothing is carried.
        for &input in &inputs[..=count] {
            results.push(stacked(&trips, w.type_of(input)));
            outputs.push(as_row(&mut w, input)?);
        }
        let op = Op::Loop { body: finish_body(w, &outputs)?, carried: count, results, defines };
        let mut results = tape.writer.push(op, &[self.controls, self.initial, self.captured].concat())?;
        Ok((trips, results.split_off(count + 1)))
    }

    fn collections(&self, tape: &Tape) -> Vec<Collection> {
        let collection = |(input, &value): (&axlane_ir::Binding, &Value)| {
            let mut readers = self.body.instructions().iter().filter(|step| step.operands.contains(&input.value));
            let picks_row = |step: &Instruction| matches!((&step.op, &step.operands[..]), (Op::Gather(_), &[_, at]) if self.body.type_of(at).rank() == 0);
            match tape.is_active(value) {
                false => Collection::Not,
                true if readers.all(picks_row) && !self.body_outputs().contains(&input.value) => Collection::Rows,
                true => Collection::Whole,
            }
        };
        self.body.inputs().skip(1 + self.initial.len()).zip(self.captured).map(collection).collect()
    }

    fn go_back(&self, tape: &mut Tape, trips: &Dim, records: &[Value], cotangents: &[Option<Value>]) -> Result<()> {
        let (count, collections, mut inner) = (self.initial.len(), self.collections(tape), tape.nested());
        let (outer, body_outputs) = (&mut tape.writer, self.body_outputs());
        let floats: Vec<_> = (0..count).filter(|&at| outer.type_of(self.results[at]).dtype.is_float()).collect();
        let wholes: Vec<_> = (0..collections.len()).filter(|&at| collections[at] == Collection::Whole).collect();

        // Each operand of the backward loop is declared in its body as it is added.
        let mut operands = vec![outer.size_scalar(trips.clone())?, outer.scalar(DType::Bool, 1.0)?];
        let counter = parameter(&mut inner.writer, Type::fixed(DType::I64, &[]))?;
        let mut pass = |outer: &Writer, w: &mut Writer, value: Value| {
            operands.push(value);
            parameter(w, outer.type_of(value).clone())
        };
        let (w, mut carried) = (&mut inner.writer, Vec::new());
        let starts = floats.iter().map(|&at| (cotangents[at], self.results[at]));
        for (cotangent, like) in starts.chain(wholes.iter().map(|&at| (None, self.captured[at]))) {
            let start = cotangent.map_or_else(|| outer.zeros_like(like), Ok)?;
            carried.push(pass(outer, w, start)?);
        }
        let last = w.size_scalar(trips - 1)?;
        let iteration = w.binary(BinaryFn::Sub, last, counter)?;
        let (now, mut arguments) = (Places { axis: 0, indices: &[iteration] }, vec![iteration]);
        for &record in records {
            arguments.push(pass(outer, w, record).and_then(|record| now.read(w, record))?);
        }
        for &value in self.captured {
            arguments.push(pass(outer, w, value)?);
        }
        let mut seeds: Vec<_> = floats.iter().copied().zip(carried.iter().copied()).collect();
        for (at, joined) in (count..).zip(&cotangents[count..]) {
            let Some(joined) = *joined else { continue };
            let rows = outer.reshape(joined, stacked(trips, self.body.type_of(body_outputs[at])).axes)?;
            seeds.push((at, pass(outer, w, rows).and_then(|rows| now.read(w, rows))?));
        }

        let (state, captured) = arguments[1..].split_at(count);
        floats.iter().for_each(|&at| inner.request(state[at]));
        let collected = captured.iter().zip(&collections).filter(|(_, how)| **how != Collection::Not);
        collected.for_each(|(&value, _)| inner.request(value));
        let start = inner.writer.instructions().len();
        let outputs = forward::inline(&mut inner, self.body, &arguments)?;
        let instructions = inner.writer.instructions()[start..].to_vec();
        seeds.into_iter().try_for_each(|(at, seed)| inner.give(outputs[1 + at], |_| Ok(seed)))?;
        let (mut picks, mut joined) = (Vec::new(), Vec::new());
        for instruction in instructions.iter().rev() {
            let source = captured.iter().position(|value| instruction.operands.first() == Some(value));
            let (&Op::Gather(axis), Some(at)) =
                (&instruction.op, source.filter(|&at| collections[at] == Collection::Rows))
            else {
                inner.step_back(instruction)?;
                continue;
            };
            if let Some(cotangent) = inner.cotangent(instruction.results[0])? {
                picks.push(Pick { source: self.captured[at], axis });
                joined.extend([instruction.operands[1], cotangent]);
            }
        }

        let mut outputs = floats.iter().map(|&at| inner.total(state[at], None)).collect::<Result<Vec<_>>>()?;
        for (&at, &sum) in wholes.iter().zip(&carried[floats.len()..]) {
            outputs.push(inner.total(captured[at], Some(sum))?);
        }
        let mut results: Vec<_> = carried.iter().map(|&value| inner.writer.type_of(value).clone()).collect();
        for value in joined {
            results.push(stacked(trips, inner.writer.type_of(value)));
            outputs.push(as_row(&mut inner.writer, value)?);
        }
        let body = loop_body(inner.writer, &outputs)?;
        let results =
            tape.writer.push(Op::Loop { body, carried: carried.len(), results, defines: Vec::new() }, &operands)?;
        let targets = floats.iter().map(|&at| self.initial[at]).chain(wholes.iter().map(|&at| self.captured[at]));
        targets.zip(&results).try_for_each(|(target, &result)| tape.give(target, |_| Ok(result)))?;
        picks
            .iter()
            .zip(results[carried.len()..].chunks(2))
            .try_for_each(|(pick, pair)| pick.scatter(tape, pair[0], pair[1]))
    }
}

impl Pick {
    fn scatter(&self, tape: &mut Tape, positions: Value, rows: Value) -> Result<()> {
        tape.give(self.source, |w| {
            let mut order: Vec<_> = (1..w.type_of(rows).rank()).collect();
            order.insert(self.axis, 0);
            let (zeros, updates) = (w.zeros_like(self.source)?, w.permute(rows, &order)?);
            Places { axis: self.axis, indices: &[positions] }.write(w, Combine::Add, zeros, updates)
        })
    }
}
