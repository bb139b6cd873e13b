//! Derivatives of reductions and running sums.

use axlane_ir::{BinaryFn, DType, Dim, Op, Reduction, Value};

use super::Step;
use crate::{
    Result,
    activity::no_rule,
    formula::{Formula, Term, equal, select},
    tape::Tape,
    writer::Writer,
};

pub(super) fn reduce(
    tape: &mut Tape,
    Step { x, y, g, .. }: Step<'_>,
    reduction: Reduction,
    axes: &[usize],
) -> Result<()> {
    tape.give(x, |w| {
        let full = w.axes(x);
        let mut kept = full.clone();
        axes.iter().for_each(|&axis| kept[axis].size = 1.into());
        let g = w.reshape(g, kept.clone())?;
        match reduction {
            Reduction::Sum => w.broadcast(g, full),
            Reduction::Mean => {
                let count = w.size_scalar(axes.iter().map(|&axis| &full[axis].size).product::<Dim>())?;
                let share = divide_by_count(w, g, count)?;
                w.broadcast(share, full)
            }
            Reduction::Max | Reduction::Min => {
                let extreme = w.reshape(y, kept)?;
                let wins = w.binary(BinaryFn::Equal, x, extreme)?;
                let marks = w.cast(wins, DType::F32)?;
                let winners = w.reduce_keeping(Reduction::Sum, marks, axes)?;
                let winners = w.with_scalar(BinaryFn::Max, winners, 1.0)?;
                let share = divide_by_count(w, g, winners)?;
                w.emit(select(wins, share, 0.0), x)
            }
            Reduction::Product => {
                let own = Factors::of(w, x)?;
                let all = Factors {
                    non_zero: w.reduce_keeping(Reduction::Product, own.non_zero, axes)?,
                    zero_count: w.reduce_keeping(Reduction::Sum, own.zero_count, axes)?,
                    zero_sum: w.reduce_keeping(Reduction::Sum, own.zero_sum, axes)?,
                };
                w.emit(Term(g) * all.without(&own), x)
            }
            _ => Err(no_rule(&Op::Reduce { reduction, axes: Vec::new(), keep: false })),
        }
    })
}

/// Divides in at least `f32`: a 16-bit float cannot hold every count.
pub(super) fn divide_by_count(w: &mut Writer, x: Value, count: Value) -> Result<Value> {
    let is_narrow = w.floating || w.type_of(x).dtype.size() < DType::F32.size();
    let wide = if is_narrow { w.apply(Op::CastLike { widen: true }, &[x, x])? } else { x };
    let count = w.cast_like(count, wide)?;
    let quotient = w.binary(BinaryFn::Div, wide, count)?;
    w.cast_like(quotient, x)
}

/// A product with its zeros set apart, so that one factor can be taken out again without dividing by zero.
pub(super) struct Factors {
    pub(super) non_zero: Value,
    pub(super) zero_count: Value,
    /// Zero, but with the derivative that a second differentiation needs.
    pub(super) zero_sum: Value,
}

impl Factors {
    /// Each element as a product by itself.
    pub(super) fn of(w: &mut Writer, x: Value) -> Result<Self> {
        let is_zero = w.emit(equal(x, 0.0), x)?;
        Ok(Self {
            non_zero: w.emit(select(is_zero, 1.0, x), x)?,
            zero_count: w.cast_like(is_zero, x)?,
            zero_sum: w.emit(select(is_zero, x, 0.0), x)?,
        })
    }

    /// The product of the factors other than `own`.
    pub(super) fn without(&self, own: &Self) -> Formula {
        let zeros = Term(self.zero_count) - own.zero_count;
        let lone_zero = select(equal(zeros.clone(), 1.0), Term(self.zero_sum) - own.zero_sum, 0.0);
        Term(self.non_zero) / own.non_zero * select(equal(zeros, 0.0), 1.0, lone_zero)
    }
}

pub(super) fn cumulative_sum(tape: &mut Tape, Step { x, g, .. }: Step<'_>, axis: usize) -> Result<()> {
    tape.give(x, |w| {
        let backwards = w.reverse(g, axis)?;
        let sums = w.apply(Op::CumulativeSum(axis), &[backwards])?;
        w.reverse(sums, axis)
    })
}
