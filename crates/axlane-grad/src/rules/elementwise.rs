//! Derivatives of the scalar functions. Where one has a corner, they give what PyTorch does.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use axlane_ir::{
    BinaryFn::{self, *},
    EmptyRows, Op, Program, Reduction,
    UnaryFn::{self, *},
    Value,
};

use super::Step;
use crate::{
    Result,
    activity::no_rule,
    formula::{Formula, Term, binary, equal, less, select, unary},
    tape::Tape,
    writer::Writer,
};

const SQRT_2_OVER_PI: f64 = FRAC_2_SQRT_PI * FRAC_1_SQRT_2;
const GELU_CUBIC: f64 = 0.044715;

/// Beyond this, the slope of a gate is 0 or 1 to the last bit, and its powers would overflow.
const GATE_LIMIT: f64 = 100.0;

/// Gives `x` a formula of the cotangent `g`.
///
/// Where a selection made `g` zero, so is the result, even if the side that was not chosen has no finite slope there.
fn pass_on(tape: &mut Tape, x: Value, g: Value, formula: impl FnOnce(&mut Writer) -> Result<Formula>) -> Result<()> {
    if !tape.is_active(x) {
        return Ok(());
    }
    let (formula, chosen) = (formula(&mut tape.writer)?, tape.chosen.get(&g).copied());
    let cotangent = match (formula, chosen) {
        (formula @ Formula::Apply(..), Some(chosen)) => tape.writer.emit(select(chosen, formula, 0.0), x)?,
        (formula, _) => tape.writer.emit(formula, x)?,
    };
    tape.chosen.extend(chosen.map(|chosen| (cotangent, chosen)));
    tape.give_summed(x, |_| Ok(cotangent))
}

pub(super) fn of_unary(tape: &mut Tape, step: Step<'_>, function: UnaryFn) -> Result<()> {
    if matches!(function, Sign | Floor | Ceil | Round) {
        return Ok(());
    }
    let [x, y, g] = [step.x, step.y, step.g].map(Term);
    let is_length = is_sum_of_squares(&tape.writer, tape.activity.original(x.0));
    pass_on(tape, x.0, g.0, |w| {
        let mut once = |formula: Formula| w.emit(formula, x.0).map(Term);
        Ok(match function {
            Abs => g * unary(Sign, x),
            Neg => -g,
            // The result serves as well as the operand, and leaves the activation fused with its product.
            Relu => select(binary(LessEqual, y, 0.0), 0.0, g),
            Sqrt if is_length => g * 0.5 / select(equal(y, 0.0), f64::INFINITY, y),
            Sqrt => g * 0.5 / y,
            Rsqrt => g * (y * y * y * -0.5),
            Reciprocal => -(g * (y * y)),
            Exp => g * y,
            Expm1 => g * unary(Exp, x),
            Log => g / x,
            Log1p => g / (x + 1.0),
            Sin => g * unary(Cos, x),
            Cos => -(g * unary(Sin, x)),
            Tan => g * (y * y + 1.0),
            Asin => g * unary(Rsqrt, 1.0 - x * x),
            Acos => -(g * unary(Rsqrt, 1.0 - x * x)),
            Atan => g / (x * x + 1.0),
            Sinh => g * unary(Cosh, x),
            Cosh => g * unary(Sinh, x),
            Tanh => g * (1.0 - y * y),
            Asinh => g * unary(Rsqrt, x * x + 1.0),
            Acosh => g * unary(Rsqrt, x * x - 1.0),
            Atanh => g / (1.0 - x * x),
            Erf => g * (unary(Exp, -(x * x)) * FRAC_2_SQRT_PI),
            Sigmoid => g * (y * (1.0 - y)),
            Softplus => g * unary(Sigmoid, x),
            Gelu => {
                let density = unary(Exp, x * x * -0.5) * (0.5 * SQRT_2_OVER_PI);
                g * (unary(Erf, x * FRAC_1_SQRT_2) * 0.5 + 0.5 + x * density)
            }
            GeluTanh => {
                let x = once(binary(Min, binary(Max, x, -GATE_LIMIT), GATE_LIMIT))?;
                let (scale, square) = (2.0 * SQRT_2_OVER_PI, once(x * x)?);
                let gate = once(unary(Sigmoid, (square * (scale * GELU_CUBIC) + scale) * x))?;
                g * (gate * ((1.0 - gate) * x * (square * (3.0 * scale * GELU_CUBIC) + scale) + 1.0))
            }
            Silu => {
                let gate = once(unary(Sigmoid, x))?;
                g * (gate * ((1.0 - gate) * x + 1.0))
            }
            HardSwish => select(binary(LessEqual, x, -3.0), 0.0, select(less(x, 3.0), g * (x / 3.0 + 0.5), g)),
            _ => return Err(no_rule(&Op::Unary(function))),
        })
    })
}

/// Whether the root of `x` is a Euclidean length, whose gradient at the origin is taken as zero.
fn is_sum_of_squares(program: &Program, x: Value) -> bool {
    let sum = program.producer(x).filter(|sum| matches!(sum.op, Op::Reduce { reduction: Reduction::Sum, .. }));
    let product = sum.and_then(|sum| program.producer(sum.operands[0]));
    product.is_some_and(|product| product.op == Op::Binary(Mul) && product.operands[0] == product.operands[1])
}

pub(super) fn of_binary(tape: &mut Tape, step: Step<'_>, function: BinaryFn) -> Result<()> {
    let [a, b, y, g] = [step.x, step.operands[1], step.y, step.g].map(Term);
    let formulas: [Formula; 2] = match function {
        Add => [g.into(), g.into()],
        Sub => [g.into(), -g],
        Mul if a.0 == b.0 => return pass_on(tape, a.0, g.0, |_| Ok(g * 2.0 * a)),
        Mul => [g * cheaply(&mut tape.writer, b.0)?, g * cheaply(&mut tape.writer, a.0)?],
        Div => [g / b, -(g * (y / b))],
        Rem | Mod => [g.into(), -(g * unary(Round, (a - y) / b))],
        Pow => {
            // Zero to a negative power would turn the zero slope of `a^0` into NaN.
            let is_flat = if tape.is_active(b.0) { binary(And, equal(b, 0.0), equal(a, 0.0)) } else { equal(b, 0.0) };
            let slope = b * binary(Pow, a, select(is_flat, 1.0, b - 1.0));
            [g * slope, g * (y * unary(Log, select(equal(a, 0.0), 1.0, a)))]
        }
        Max if is_leaky(tape, a.0, b.0) => [select(less(0.0, a), g, 0.0), select(less(0.0, a), 0.0, g)],
        Min | Max => {
            let loses = |by, own, other| if function == Max { binary(by, own, other) } else { binary(by, other, own) };
            // A fixed bound is a clamp's, and takes a tie for itself. Two variables share it.
            let share = |own: Term, other: Term| match is_bound(tape, other.0) {
                true => select(loses(LessEqual, own, other), 0.0, g),
                false => select(loses(Less, own, other), 0.0, select(equal(own, other), g * 0.5, g)),
            };
            [share(a, b), share(b, a)]
        }
        _ => return Err(no_rule(&Op::Binary(function))),
    };
    [a, b].into_iter().zip(formulas).try_for_each(|(x, formula)| pass_on(tape, x.0, g.0, |_| Ok(formula)))
}

/// Whether `x` is one stored number that is not differentiated by.
fn is_bound(tape: &Tape, x: Value) -> bool {
    let cast = tape.writer.producer(x).filter(|step| matches!(step.op, Op::Cast(_)));
    let stored = tape.writer.constant(cast.map_or(x, |cast| cast.operands[0]));
    stored.is_some_and(|stored| stored.element_count() == 1) && !tape.is_active(x)
}

/// Whether `max(x, other)` is a leaky ReLU, whose corner belongs to its negative side.
fn is_leaky(tape: &Tape, x: Value, other: Value) -> bool {
    let product = tape.writer.producer(tape.activity.original(other)).filter(|step| step.op == Op::Binary(Mul));
    let scaled = product.filter(|product| product.operands[0] == tape.activity.original(x));
    // A bank's slope could be replaced by any other.
    let slope = scaled.and_then(|product| match &tape.writer.producer(product.operands[1])?.op {
        Op::Constant(slope) if slope.element_count() == 1 => slope.to_tensor().ok(),
        _ => None,
    });
    slope.is_some_and(|slope| slope.view().to_f64_vec()[0] < 1.0)
}

/// `x`, or the same computed anew if it is a gate whose operand the backward pass holds anyway.
fn cheaply(w: &mut Writer, x: Value) -> Result<Value> {
    match w.producer(x).map(|gate| (&gate.op, &gate.operands[..])) {
        Some((&Op::Unary(function @ (Silu | Gelu | GeluTanh | HardSwish)), &[operand])) => {
            let operand = w.apply(Op::Barrier, &[operand])?;
            w.unary(function, operand)
        }
        _ => Ok(x),
    }
}

/// Selects and never multiplies, so that an infinite or NaN cotangent stays on its own side.
pub(super) fn of_select(tape: &mut Tape, Step { operands, x: condition, y, g }: Step<'_>) -> Result<()> {
    for (side, is_first) in [(operands[1], true), (operands[2], false)] {
        let if_chosen = |own: Formula, otherwise: Formula| match is_first {
            true => select(condition, own, otherwise),
            false => select(condition, otherwise, own),
        };
        let cotangent = if_chosen(g.into(), 0.0.into());
        match guarded_softmax(tape, side, y) {
            Some((scores, axis)) => tape.give(scores, |w| {
                let weights = w.emit(if_chosen(side.into(), select(unary(IsNan, side), 0.0, side)), g)?;
                let cotangent = w.emit(cotangent, g)?;
                w.apply(Op::SoftmaxBackward(axis), &[weights, cotangent])
            })?,
            None if tape.is_active(side) => {
                let own = if is_first { condition.into() } else { unary(Not, condition) };
                let chosen = tape.chosen.get(&g).into_iter().fold(own, |own, &outer| binary(And, own, outer));
                let (cotangent, chosen) = (tape.writer.emit(cotangent, g)?, tape.writer.emit(chosen, g)?);
                tape.chosen.insert(cotangent, chosen);
                tape.give_summed(side, |_| Ok(cotangent))?;
            }
            None => {}
        }
    }
    Ok(())
}

/// The scores and the axis, if `weights` is a softmax that the selection `y` may guard. That is how exporters replace
/// the NaNs of fully masked rows, which the softmax's own rule would bring back.
fn guarded_softmax(tape: &Tape, weights: Value, y: Value) -> Option<(Value, usize)> {
    let (w, weights) = (&tape.writer, tape.activity.original(weights));
    let softmax = w.producer(weights).filter(|_| w.type_of(weights).same_sizes(w.type_of(y)))?;
    let Op::Softmax { axis, empty_rows: EmptyRows::Nan } = softmax.op else { return None };
    (!tape.requested.contains(&weights)).then_some((softmax.operands[0], axis))
}
