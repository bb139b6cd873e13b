//! Products, sums, maps and softmax, each in its operands' own type.

use axlane_ir::{Axis, BinaryFn::*, Combine, Contraction, DType, EmptyRows, Op, Reduction, UnaryFn, Value};

use super::Body;
use crate::Result;

/// An ordered sum of up to this many terms is a chain of additions, which fuse.
const MOST_UNROLLED: usize = 16;

/// Above this, ARTI's softplus is the identity.
const SOFTPLUS_THRESHOLD: f64 = 20.0;

impl Body<'_> {
    pub(super) fn contract(&mut self, a: Value, b: Value) -> Result<Value> {
        let ([p, q], first, second) = (self.atom.summed()?, self.declared[0].names(), self.declared[1].names());
        let label = |name: &str| {
            let name = if name == q { p } else { name };
            let position = first.iter().chain(&second).position(|other| other == name).unwrap_or(0) as u8;
            if position < 26 { b'a' + position } else { position - 26 }
        };
        let [lhs, rhs] = [&first, &second].map(|names| names.iter().map(|name| label(name)).collect());
        let out = self.atom.axes("output_axes")?.into_iter().map(label).collect();
        self.asm.apply(Op::Contract(Contraction { lhs, rhs, out }), &[a, b])
    }

    pub(super) fn scale(&mut self, x: Value, factor: Value) -> Result<Value> {
        let factor = self.align(factor, self.result)?;
        self.asm.binary(if self.dtype(x) == DType::Bool { And } else { Mul }, x, factor)
    }

    pub(super) fn add(&mut self, a: Value, b: Value) -> Result<Value> {
        self.asm.binary(if self.dtype(a) == DType::Bool { Or } else { Add }, a, b)
    }

    /// Adds from left to right, rounding each time, which [`Reduction::Sum`] does not promise.
    pub(super) fn ordered_sum(&mut self, x: Value) -> Result<Value> {
        let (axis, axes) = (self.axis()?, self.axes(x));
        if !self.dtype(x).is_float() {
            let reduction = if self.dtype(x) == DType::Bool { Reduction::Max } else { Reduction::Sum };
            return self.asm.reduce_keeping(reduction, x, &[axis]);
        }
        if let Some(count @ ..=MOST_UNROLLED) = axes[axis].size.as_size() {
            return (1..count).try_fold(self.asm.slice(x, axis, 0, 1)?, |sum, position| {
                let term = self.asm.slice(x, axis, position, 1)?;
                self.asm.binary(Add, sum, term)
            });
        }
        // A scatter of every term to one place adds them in order. With the axis outermost, it adds whole rows.
        let order: Vec<_> = [axis].into_iter().chain((0..axes.len()).filter(|&other| other != axis)).collect();
        let (terms, zero) = (self.asm.permute(x, &order)?, self.number(-0.0, x)?);
        let start = self.asm.broadcast(zero, [&[Axis::from(1)], self.result].concat())?;
        let place = self.asm.scalar(DType::I64, 0.0)?;
        let places = self.asm.broadcast(place, [axes[axis].clone()])?;
        self.asm.apply(Op::Scatter { axis: 0, combine: Combine::Add }, &[start, terms, places])
    }

    pub(super) fn reduce(&mut self, x: Value) -> Result<Value> {
        let axis = self.axis()?;
        let reduction = match self.atom.mode()? {
            "sum" => Reduction::Sum,
            "mean" => Reduction::Mean,
            "amax" => Reduction::Max,
            _ => {
                let [peak, _, sum] = self.exponentials(x, axis)?;
                let logarithm = self.asm.unary(UnaryFn::Log, sum)?;
                return self.asm.binary(Add, logarithm, peak);
            }
        };
        self.asm.apply(Op::Reduce { reduction, axes: vec![axis], keep: false }, &[x])
    }

    /// The maximum along an axis, the exponentials of the differences from it, and their sum.
    fn exponentials(&mut self, x: Value, axis: usize) -> Result<[Value; 3]> {
        let peak = self.asm.reduce_keeping(Reduction::Max, x, &[axis])?;
        let powers = self.exp_of_difference(x, peak)?;
        Ok([peak, powers, self.asm.reduce_keeping(Reduction::Sum, powers, &[axis])?])
    }

    pub(super) fn exp_of_difference(&mut self, x: Value, peak: Value) -> Result<Value> {
        let difference = self.asm.binary(Sub, x, peak)?;
        self.asm.unary(UnaryFn::Exp, difference)
    }

    pub(super) fn map(&mut self, x: Value) -> Result<Value> {
        let Some(function) = UnaryFn::from_name(self.atom.mode()?) else { bail!("expected a scalar function") };
        let mapped = self.asm.unary(function, x)?;
        // Only f64 can tell softplus from the identity beyond the threshold.
        if function != UnaryFn::Softplus || !(self.generic || self.dtype(x) == DType::F64) {
            return Ok(mapped);
        }
        let is_small = self.with_number(LessEqual, x, SOFTPLUS_THRESHOLD)?;
        self.asm.select(is_small, mapped, x)
    }

    pub(super) fn masked_softmax(&mut self, x: Value, mask: Value) -> Result<Value> {
        let (axis, mask) = (self.axis()?, self.align(mask, self.result)?);
        let shown = self.masked(mask, x, f64::NEG_INFINITY)?;
        if self.atom.widens()? || (!self.generic && self.dtype(x).size() > 2) {
            return self.asm.apply(Op::Softmax { axis, empty_rows: EmptyRows::Zero }, &[shown]);
        }
        // 16-bit floats round between the stages.
        let [_, powers, sum] = self.exponentials(shown, axis)?;
        let weights = self.asm.binary(Div, powers, sum)?;
        self.masked(mask, weights, 0.0)
    }

    pub(super) fn compare(&mut self, a: Value, b: Value) -> Result<Value> {
        match self.atom.mode()? {
            "eq" => self.asm.binary(Equal, a, b),
            "lt" => self.asm.binary(Less, a, b),
            "le" => self.asm.binary(LessEqual, a, b),
            "gt" => self.asm.binary(Less, b, a),
            "ge" => self.asm.binary(LessEqual, b, a),
            _ => self.asm.binary(Equal, a, b).and_then(|equal| self.asm.unary(UnaryFn::Not, equal)),
        }
    }
}
