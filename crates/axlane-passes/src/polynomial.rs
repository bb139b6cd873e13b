//! Reads elementwise arithmetic as a polynomial, so that a formula is recognised however it was bracketed.

use axlane_ir::{BinaryFn, Op, UnaryFn, Value};

use crate::rewriter::Rewriter;

const MAX_DEPTH: usize = 6;
const POWERS_OF_X: usize = 4;

/// Exporters print constants such as `sqrt 2` to as few as six digits.
const TOLERANCE: f64 = 1e-5;

/// The coefficient of `gate^i * x^j` is at `[i][j]`.
#[derive(Clone, Copy, Default)]
pub(crate) struct Polynomial([[f64; POWERS_OF_X]; 2]);

/// The two values that a [`Polynomial`] is in.
#[derive(Clone, Copy)]
pub(crate) struct Variables {
    pub(crate) x: Value,
    pub(crate) gate: Value,
}

impl Polynomial {
    /// `plain(x) + gate * gated(x)`, each from its constant term upwards.
    pub(crate) fn new(plain: &[f64], gated: &[f64]) -> Self {
        Self([plain, gated].map(|given| std::array::from_fn(|power| given.get(power).copied().unwrap_or(0.0))))
    }

    pub(crate) fn of_value(rewriter: &Rewriter<'_>, value: Value, variables: Variables) -> Option<Self> {
        Self::read(rewriter, value, variables, 0)
    }

    pub(crate) fn of_op(rewriter: &Rewriter<'_>, op: &Op, operands: &[Value], variables: Variables) -> Option<Self> {
        Self::combine(rewriter, op, operands, variables, 0)
    }

    pub(crate) fn is_close_to(&self, expected: &Self) -> bool {
        self.terms()
            .zip(expected.terms())
            .all(|((.., found), (.., exact))| (found - exact).abs() <= TOLERANCE * exact.abs())
    }

    fn read(rewriter: &Rewriter<'_>, value: Value, variables: Variables, depth: usize) -> Option<Self> {
        if value == variables.x {
            Some(Self::new(&[0.0, 1.0], &[]))
        } else if value == variables.gate {
            Some(Self::new(&[], &[1.0]))
        } else if let Some(number) = rewriter.as_number(value) {
            Some(Self::new(&[number], &[]))
        } else {
            let (op, operands) = rewriter.made_by(value).filter(|_| depth < MAX_DEPTH)?;
            Self::combine(rewriter, op, operands, variables, depth + 1)
        }
    }

    fn combine(
        rewriter: &Rewriter<'_>,
        op: &Op,
        operands: &[Value],
        variables: Variables,
        depth: usize,
    ) -> Option<Self> {
        let operand = |index: usize| Self::read(rewriter, operands[index], variables, depth);
        let zero = Self::default();
        match op {
            Op::Unary(UnaryFn::Neg) => Some(zero.plus(-1.0, &operand(0)?)),
            Op::Binary(BinaryFn::Add) => Some(operand(0)?.plus(1.0, &operand(1)?)),
            Op::Binary(BinaryFn::Sub) => Some(operand(0)?.plus(-1.0, &operand(1)?)),
            Op::Binary(BinaryFn::Mul) => operand(0)?.times(&operand(1)?),
            Op::Binary(BinaryFn::Div) => Some(zero.plus(rewriter.as_number(operands[1])?.recip(), &operand(0)?)),
            _ => None,
        }
    }

    fn terms(&self) -> impl Iterator<Item = (usize, usize, f64)> {
        (0..2).flat_map(move |i| (0..POWERS_OF_X).map(move |j| (i, j, self.0[i][j])))
    }

    fn plus(mut self, factor: f64, other: &Self) -> Self {
        other.terms().for_each(|(i, j, coefficient)| self.0[i][j] += factor * coefficient);
        self
    }

    fn times(&self, other: &Self) -> Option<Self> {
        let mut product = Self::default();
        for (i, j, a) in self.terms().filter(|term| term.2 != 0.0) {
            for (k, l, b) in other.terms().filter(|term| term.2 != 0.0) {
                *product.0.get_mut(i + k)?.get_mut(j + l)? += a * b;
            }
        }
        Some(product)
    }
}
