//! Derivatives of gather and scatter.

use axlane_ir::{Axis, BinaryFn, Combine, DType, Dim, Op, Value};

use super::{Step, reduce::Factors};
use crate::{
    Result,
    formula::{Term, equal, select},
    tape::Tape,
    writer::Writer,
};

/// The places that a gather reads and a scatter writes.
#[derive(Clone, Copy)]
pub(super) struct Places<'a> {
    pub(super) axis: usize,
    pub(super) indices: &'a [Value],
}

impl Places<'_> {
    pub(super) fn read(self, w: &mut Writer, x: Value) -> Result<Value> {
        w.apply(Op::Gather(self.axis), &[&[x], self.indices].concat())
    }

    pub(super) fn write(self, w: &mut Writer, combine: Combine, x: Value, updates: Value) -> Result<Value> {
        w.apply(Op::Scatter { axis: self.axis, combine }, &[&[x, updates], self.indices].concat())
    }

    /// Whether each update is the last for its place, with size 1 along the axes that are not indexed.
    fn is_last(self, w: &mut Writer, x: Value, updates: Value) -> Result<Value> {
        let (all, mut picked) = (w.axes(x), w.axes(updates));
        let indexed = self.axis..self.axis + self.indices.len();
        let picks = self.axis..picked.len() - (all.len() - indexed.end);
        let count: Dim = picked[picks.clone()].iter().map(|axis| &axis.size).product();
        let (numbers, zero) = (w.apply(Op::Iota(count.into()), &[])?, w.scalar(DType::I64, 0.0)?);
        let (numbers, table) =
            (w.reshape(numbers, picked[picks.clone()].to_vec())?, w.broadcast(zero, all[indexed].to_vec())?);
        let alone = Places { axis: 0, ..self };
        let winners = alone.write(w, Combine::Replace, table, numbers).and_then(|table| alone.read(w, table))?;
        let is_last = w.binary(BinaryFn::Equal, winners, numbers)?;
        (0..picked.len()).filter(|axis| !picks.contains(axis)).for_each(|axis| picked[axis] = Axis::from(1));
        w.reshape(is_last, picked)
    }
}

pub(super) fn gather(tape: &mut Tape, Step { operands, x, g, .. }: Step<'_>, axis: usize) -> Result<()> {
    tape.give(x, |w| {
        let zeros = w.zeros_like(x)?;
        Places { axis, indices: &operands[1..] }.write(w, Combine::Add, zeros, g)
    })
}

pub(super) fn scatter(tape: &mut Tape, step: Step<'_>, axis: usize, combine: Combine) -> Result<()> {
    let Step { operands, x, y, g } = step;
    let (updates, places, w) = (operands[1], Places { axis, indices: &operands[2..] }, &mut tape.writer);
    let picked = places.read(w, g)?;
    let [of_x, of_updates] = match combine {
        Combine::Add => [g.into(), picked.into()],
        Combine::Replace => {
            let (zeros, is_last) = (w.zeros_like(updates)?, places.is_last(w, x, updates)?);
            [places.write(w, combine, g, zeros)?.into(), select(is_last, picked, 0.0)]
        }
        Combine::Mul => {
            let (present, arriving) = (Factors::of(w, x)?, Factors::of(w, updates)?);
            let all = Factors {
                non_zero: places.write(w, Combine::Mul, present.non_zero, arriving.non_zero)?,
                zero_count: places.write(w, Combine::Add, present.zero_count, arriving.zero_count)?,
                zero_sum: places.write(w, Combine::Add, present.zero_sum, arriving.zero_sum)?,
            };
            let [non_zero, zero_count, zero_sum] =
                [all.non_zero, all.zero_count, all.zero_sum].map(|x| places.read(w, x));
            let met = Factors { non_zero: non_zero?, zero_count: zero_count?, zero_sum: zero_sum? };
            [Term(g) * all.without(&present), Term(picked) * met.without(&arriving)]
        }
        Combine::Max | Combine::Min => {
            let extremes = places.read(w, y)?;
            let (stays, wins) = (w.emit(equal(x, y), x)?, w.emit(equal(updates, extremes), x)?);
            let (stayed, won) = (w.cast_like(stays, x)?, w.cast_like(wins, x)?);
            let winners = places.write(w, Combine::Add, stayed, won)?;
            let share = w.binary(BinaryFn::Div, g, winners)?;
            [select(stays, share, 0.0), select(wins, places.read(w, share)?, 0.0)]
        }
        _ => bail!("a scatter that combines by {combine:?} has no derivative"),
    };
    tape.give(x, |w| w.emit(of_x, x))?;
    tape.give(updates, |w| w.emit(of_updates, x))
}
