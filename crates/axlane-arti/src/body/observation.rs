//! The observation atoms, whose axes go by position: data `[B, N, D]` and a state `[B, T, C]` give `[B, T, N, D]`.

use std::f64::consts::TAU;

use axlane_ir::{Axis, BinaryFn::*, Contraction, DType, Op, Reduction, UnaryFn, Value};

use super::Body;
use crate::{Result, atom::Kind};

impl Body<'_> {
    pub(super) fn observe(&mut self, operands: &[Value]) -> Result<Value> {
        let [x, state, mask, gate] = [0, 1, 2, 3].map(|index| operands[index]);
        let seen = match self.atom.kind {
            Kind::ObserveAffine => self.affine(x, state, operands[4], operands[5])?,
            Kind::ObserveFourier => self.shifted(x, state)?,
            _ => self.align(x, self.result)?,
        };
        let gate = self.cast_like(gate, x).and_then(|gate| self.align(gate, self.result))?;
        let (gated, mask) = (self.asm.binary(Mul, seen, gate)?, self.align(mask, self.result)?);
        self.masked(mask, gated, 0.0)
    }

    fn product(&mut self, [lhs, rhs, out]: [&str; 3], a: Value, b: Value) -> Result<Value> {
        self.asm.apply(Op::Contract(Contraction::new(lhs, rhs, out)), &[a, b])
    }

    /// `x`, whose first axes are B and T, with axes of size 1 after those up to rank 4.
    fn spread(&mut self, x: Value) -> Result<Value> {
        let mut axes = self.axes(x);
        axes.splice(2..2, vec![Axis::from(1); 4 - axes.len()]);
        self.asm.reshape(x, axes)
    }

    fn affine(&mut self, x: Value, state: Value, weight: Value, bias: Value) -> Result<Value> {
        [state, weight, bias].into_iter().try_for_each(|other| self.same_dtype(x, other))?;
        let (state, weight, bias) = (self.widen(state)?, self.widen(weight)?, self.widen(bias)?);
        let projected = self.product(["btc", "pc", "btp"], state, weight)?;
        let bounded = self.asm.binary(Add, projected, bias).and_then(|sum| self.asm.unary(UnaryFn::Tanh, sum))?;
        let scale = self.atom.number_above("scale", 0.0)?;
        let changes = self.with_number(Mul, bounded, scale).and_then(|scaled| self.spread(scaled))?;
        let depth = &self.result[3].size;
        let (gain, offset) = (self.asm.slice(changes, 3, 0, depth)?, self.asm.slice(changes, 3, depth, depth)?);
        let (gain, data) = (self.with_number(Add, gain, 1.0)?, self.widen(x).and_then(|x| self.align(x, self.result))?);
        let seen = self.asm.binary(Mul, data, gain).and_then(|scaled| self.asm.binary(Add, scaled, offset))?;
        self.cast_like(seen, x)
    }

    /// `[dx, dy]`, in `f64` and with the axes `[B, T, 1, 1]`.
    fn displacement(&mut self, state: Value) -> Result<[Value; 2]> {
        let state = self.asm.apply(Op::Cast(DType::F64), &[state]).and_then(|wide| self.spread(wide))?;
        let (first, second) = (self.asm.slice(state, 3, 0, 1)?, self.asm.slice(state, 3, 1, 1)?);
        if self.atom.choice("state_mode", &["cartesian", "polar"])? == "cartesian" {
            return Ok([first, second]);
        }
        let direction = self.asm.slice(state, 3, 1, 2)?;
        let squares = self.asm.binary(Mul, direction, direction)?;
        let norm = self.asm.reduce_keeping(Reduction::Sum, squares, &[3])?;
        let norm = self.asm.unary(UnaryFn::Sqrt, norm)?;
        let epsilon = self.asm.scalar(DType::F64, self.atom.number_above("direction_epsilon", 0.0)?)?;
        let (is_defined, unit) = (self.asm.binary(Less, epsilon, norm)?, self.asm.binary(Div, direction, norm)?);
        let both = self.masked(is_defined, unit, 0.0).and_then(|unit| self.asm.binary(Mul, first, unit))?;
        Ok([self.asm.slice(both, 3, 0, 1)?, self.asm.slice(both, 3, 1, 1)?])
    }

    /// The real and imaginary parts of the matrices `[B, T, n, n]` that shift a line of `n` samples circularly.
    ///
    /// Entry `(p, q)` is the mean over the frequencies `f` of `exp(2 pi i f (p - q - shift))`.
    fn shift_matrices(&mut self, n: i64, shift: Value, like: Value) -> Result<[Value; 2]> {
        let (rows, columns) = (self.counting(DType::F64, n, 2, 4)?, self.counting(DType::F64, n, 3, 4)?);
        let is_positive = self.asm.with_scalar(Less, columns, n as f64 / 2.0)?;
        let wrapped = self.asm.with_scalar(Sub, columns, n as f64)?;
        let cycles = self.asm.select(is_positive, columns, wrapped)?;
        let (rates, distances) =
            (self.asm.with_scalar(Mul, cycles, TAU / n as f64)?, self.asm.binary(Sub, rows, shift)?);
        let angles = self.asm.binary(Mul, distances, rates)?;
        // Entries depend only on `p - q` modulo n, and a negative index counts from the end.
        let (p, q) = (self.counting(DType::I64, n, 0, 2)?, self.counting(DType::I64, n, 1, 2)?);
        let lags = self.asm.binary(Sub, p, q)?;
        let mut part = |function| {
            let waves = self.asm.unary(function, angles)?;
            let taps =
                self.asm.apply(Op::Reduce { reduction: Reduction::Mean, axes: vec![3], keep: false }, &[waves])?;
            self.cast_like(taps, like).and_then(|taps| self.asm.apply(Op::Gather(2), &[taps, lags]))
        };
        Ok([part(UnaryFn::Cos)?, part(UnaryFn::Sin)?])
    }

    /// The Fourier shift is separable, so it is a product along each side of the image.
    fn shifted(&mut self, x: Value, state: Value) -> Result<Value> {
        let ([height, width], [dx, dy]) = (self.atom.integer_pair("spatial_shape", 1)?, self.displacement(state)?);
        let axes = [self.result[0].clone(), height.into(), width.into(), self.result[3].clone()];
        let image = self.widen(x).and_then(|wide| self.asm.reshape(wide, axes))?;
        let (down, across) = (self.shift_matrices(height, dy, image)?, self.shift_matrices(width, dx, image)?);
        let mut term = |part: usize| {
            let moved = self.product(["btph", "bhwd", "btpwd"], down[part], image)?;
            self.product(["btqw", "btpwd", "btpqd"], across[part], moved)
        };
        let terms = [term(0)?, term(1)?];
        let real =
            self.asm.apply(Op::Binary(Sub), &terms).and_then(|real| self.asm.reshape(real, self.result.to_vec()))?;
        self.cast_like(real, x)
    }
}
