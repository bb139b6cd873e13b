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

pub(super) fn of_unary(tape: &mut Tape, step: Step<'_>, function: UnaryFn) -> Result<()> {
    if matches!(function, Sign | Floor | Ceil | Round) {
        return Ok(());
    }
    let [x, y, g] = [step.x, step.y, step.g].map(Term);
    let is_length = is_sum_of_squares(&tape.writer, tape.activity.original(x.0));
    tape.give(x.0, |w| {
        let mut once = |formula: Formula| w.emit(formula, x.0).map(Term);
        let formula = match function {
            Abs => g * unary(Sign, x),
            Neg => -g,
            // The result serves as well as the operand, and leaves the activation fused with its product.
            Relu => select(binary(LessEqual, y, 0.0), 0.0, g),
            Sqrt if is_length => g * 0.5 / select(equal(y, 0.0), f64::INFINITY, y),
            Sqrt => g * 0.5 / y,
            Rsqrt => g * (y * y * y * -0.5),
            Reciprocal => -(g * (y * y)),
            Exp => g * y,
            Expm1 => g * (y + 1.0),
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
        };
        w.emit(formula, x.0)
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
    let is_bound = |x: Term| tape.writer.constant(x.0).is_some_and(|x| x.element_count() == 1) && !tape.is_active(x.0);
    let formulas: [Formula; 2] = match function {
        Add => [g.into(), g.into()],
        Sub => [g.into(), -g],
        Mul if a.0 == b.0 => return tape.give(a.0, |w| w.emit(g * 2.0 * a, a.0)),
        Mul => [g * cheaply(&mut tape.writer, b.0)?, g * cheaply(&mut tape.writer, a.0)?],
        Div => [g / b, -(g * (y / b))],
        Rem | Mod => [g.into(), -(g * unary(Round, (a - y) / b))],
        Pow => {
            // Zero to a negative power would turn the zero slope of `a^0` into NaN.
            let is_flat = if tape.is_active(b.0) { binary(And, equal(b, 0.0), equal(a, 0.0)) } else { equal(b, 0.0) };
            let slope = b * binary(Pow, a, select(is_flat, 1.0, b - 1.0));
            [g * slope, g * (y * unary(Log, select(equal(a, 0.0), 1.0, a)))]
        }
        Min | Max => {
            let loses = |own: Term, other: Term| if function == Max { less(own, other) } else { less(other, own) };
            // A fixed bound is a clamp's, and leaves a tie to the other operand. Two variables share it.
            let share = |own, other| match is_bound(other) {
                true => select(loses(own, other), 0.0, g),
                false => select(loses(own, other), 0.0, select(equal(own, other), g * 0.5, g)),
            };
            [share(a, b), share(b, a)]
        }
        _ => return Err(no_rule(&Op::Binary(function))),
    };
    [a, b].into_iter().zip(formulas).try_for_each(|(x, formula)| tape.give_summed(x.0, |w| w.emit(formula, x.0)))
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
            None => tape.give_summed(side, |w| w.emit(cotangent, g))?,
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
