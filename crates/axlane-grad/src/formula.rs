//! Elementwise formulas, written with operators and emitted as instructions.

use std::ops;

use axlane_ir::{BinaryFn, Op, UnaryFn, Value};

/// A value that a formula can mention several times.
#[derive(Clone, Copy)]
pub(crate) struct Term(pub(crate) Value);

#[derive(Clone)]
pub(crate) enum Formula {
    Value(Value),
    /// Takes its float type when it is emitted.
    Number(f64),
    Apply(Op, Vec<Formula>),
}

impl From<Value> for Formula {
    fn from(value: Value) -> Self {
        Self::Value(value)
    }
}

impl From<Term> for Formula {
    fn from(term: Term) -> Self {
        Self::Value(term.0)
    }
}

impl From<f64> for Formula {
    fn from(number: f64) -> Self {
        Self::Number(number)
    }
}

pub(crate) fn unary(function: UnaryFn, x: impl Into<Formula>) -> Formula {
    Formula::Apply(Op::Unary(function), vec![x.into()])
}

pub(crate) fn binary(function: BinaryFn, a: impl Into<Formula>, b: impl Into<Formula>) -> Formula {
    Formula::Apply(Op::Binary(function), vec![a.into(), b.into()])
}

pub(crate) fn equal(a: impl Into<Formula>, b: impl Into<Formula>) -> Formula {
    binary(BinaryFn::Equal, a, b)
}

pub(crate) fn less(a: impl Into<Formula>, b: impl Into<Formula>) -> Formula {
    binary(BinaryFn::Less, a, b)
}

pub(crate) fn select(condition: impl Into<Formula>, yes: impl Into<Formula>, no: impl Into<Formula>) -> Formula {
    Formula::Apply(Op::Select, vec![condition.into(), yes.into(), no.into()])
}

macro_rules! operators {
    ($operand:ty: $($operator:ident $method:ident),*) => {
        $(impl<T: Into<Formula>> ops::$operator<T> for $operand {
            type Output = Formula;

            fn $method(self, other: T) -> Formula {
                binary(BinaryFn::$operator, self, other)
            }
        }

        impl ops::$operator<$operand> for f64 {
            type Output = Formula;

            fn $method(self, other: $operand) -> Formula {
                binary(BinaryFn::$operator, self, other)
            }
        })*

        impl ops::Neg for $operand {
            type Output = Formula;

            fn neg(self) -> Formula {
                unary(UnaryFn::Neg, self)
            }
        }
    };
}

operators!(Term: Add add, Sub sub, Mul mul, Div div);
operators!(Formula: Add add, Sub sub, Mul mul, Div div);
