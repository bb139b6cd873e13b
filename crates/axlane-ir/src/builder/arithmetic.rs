//! Elementwise lines.

use super::{Builder, Var, axes};
use crate::{Assembler, BinaryFn, DType, Op, UnaryFn, Value, error::Result};

/// A value, or a number that takes the element type of the value beside it.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Operand {
    /// A value.
    Var(Var),
    /// A number.
    Number(f64),
}

impl From<Var> for Operand {
    fn from(x: Var) -> Self {
        Self::Var(x)
    }
}

impl From<f64> for Operand {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

/// How [`Builder::compare`] compares. Only `NotEqual` holds for a NaN.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[expect(missing_docs, reason = "the names say it all")]
pub enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessEqual,
    Greater,
    GreaterEqual,
}

/// A scalar literal. Only a float may be rounded.
pub(super) fn number(asm: &mut Assembler, dtype: DType, value: f64) -> Result<Value> {
    let tensor = axlane_tensor::Tensor::from_f64(dtype, &[], &[value])?;
    ensure!(dtype.is_float() || tensor.view().to_f64_vec() == [value], "{value} is not a value of type {dtype}");
    asm.literal(tensor)
}

/// Operands align by axis name, in any order. One of them must have every axis, and gives the result its order; the
/// others repeat along axes that they lack or have at size 1.
impl Builder {
    /// `function(x)`.
    pub fn map(&self, function: UnaryFn, x: Var) -> Result<Var> {
        self.line(function.name(), [x], |asm, [x]| asm.unary(function, x))
    }

    /// `function(a, b)`.
    pub fn zip(&self, function: BinaryFn, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.pair(function.name(), [a.into(), b.into()], &|asm, operands| {
            let aligned = axes::align_all(asm, &operands)?;
            asm.apply(Op::Binary(function), &aligned)
        })
    }

    /// `a + b`.
    pub fn add(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.zip(BinaryFn::Add, a, b)
    }

    /// `a - b`.
    pub fn sub(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.zip(BinaryFn::Sub, a, b)
    }

    /// `a * b`.
    pub fn mul(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.zip(BinaryFn::Mul, a, b)
    }

    /// `a / b`.
    pub fn div(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.zip(BinaryFn::Div, a, b)
    }

    /// `a / b` rounded down. Python's `a // b`.
    pub fn floor_div(&self, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.pair("floor_div", [a.into(), b.into()], &|asm, operands| {
            let [a, b] = axes::align_all(asm, &operands)?[..] else { unreachable!("two went in") };
            let (quotient, rest) = (asm.binary(BinaryFn::Div, a, b)?, asm.binary(BinaryFn::Rem, a, b)?);
            let (dtype, wrapped) = (asm.type_of(a).dtype, asm.binary(BinaryFn::Mod, a, b)?);
            let (mut truncated, is_exact) = (quotient, asm.binary(BinaryFn::Equal, rest, wrapped)?);
            if dtype.is_float() {
                // The rounded quotient may be a whole number that the true one is just below.
                truncated = asm.binary(BinaryFn::Sub, a, rest).and_then(|whole| asm.binary(BinaryFn::Div, whole, b))?;
                truncated = asm.unary(UnaryFn::Round, truncated)?;
            }
            let lower = asm.with_scalar(BinaryFn::Sub, truncated, 1.0)?;
            let (floor, is_by_zero) =
                (asm.select(is_exact, truncated, lower)?, asm.with_scalar(BinaryFn::Equal, b, 0.0)?);
            asm.select(is_by_zero, quotient, floor)
        })
    }

    /// `x * factor`, where the factor has no axis that `x` lacks.
    pub fn scale(&self, x: Var, factor: impl Into<Operand>) -> Result<Var> {
        self.pair("scale", [x.into(), factor.into()], &|asm, [x, factor]| {
            let factor = axes::align(asm, factor, &asm.type_of(x).clone())?;
            asm.apply(Op::Binary(BinaryFn::Mul), &[x, factor])
        })
    }

    /// Whether `a` compares so with `b`, as `bool`.
    pub fn compare(&self, comparison: Comparison, a: impl Into<Operand>, b: impl Into<Operand>) -> Result<Var> {
        self.pair("compare", [a.into(), b.into()], &|asm, operands| {
            let mut aligned = axes::align_all(asm, &operands)?;
            if matches!(comparison, Comparison::Greater | Comparison::GreaterEqual) {
                aligned.reverse();
            }
            let function = match comparison {
                Comparison::Equal | Comparison::NotEqual => BinaryFn::Equal,
                Comparison::Less | Comparison::Greater => BinaryFn::Less,
                Comparison::LessEqual | Comparison::GreaterEqual => BinaryFn::LessEqual,
            };
            let holds = asm.apply(Op::Binary(function), &aligned)?;
            if comparison == Comparison::NotEqual { asm.unary(UnaryFn::Not, holds) } else { Ok(holds) }
        })
    }

    /// `if_true` where `condition` holds, and `if_false` elsewhere.
    pub fn select(&self, condition: Var, if_true: impl Into<Operand>, if_false: impl Into<Operand>) -> Result<Var> {
        self.pair("select", [if_true.into(), if_false.into()], &|asm, [if_true, if_false]| {
            let mut aligned = axes::align_all(asm, &[if_true, if_false, self.own(condition)?])?;
            aligned.rotate_right(1);
            asm.apply(Op::Select, &aligned)
        })
    }

    /// `x` in another element type.
    pub fn cast(&self, x: Var, dtype: DType) -> Result<Var> {
        self.line("cast", [x], |asm, [x]| asm.cast(x, dtype))
    }

    /// One line with two operands of one element type.
    pub(super) fn pair(
        &self,
        operator: &str,
        operands: [Operand; 2],
        add: &dyn Fn(&mut Assembler, [Value; 2]) -> Result<Value>,
    ) -> Result<Var> {
        self.line(operator, [], |asm, []| {
            let ([Operand::Var(typed), _] | [_, Operand::Var(typed)]) = operands else {
                bail!("two plain numbers have no element type; make one with `scalar`");
            };
            let dtype = asm.type_of(self.own(typed)?).dtype;
            let [a, b] = operands.map(|operand| match operand {
                Operand::Var(x) => self.own(x),
                Operand::Number(value) => number(asm, dtype, value),
            });
            add(asm, [a?, b?])
        })
    }
}
