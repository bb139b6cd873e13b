//! Sinusoidal and rotary position encodings.

use axlane_ir::{Axis, BinaryFn::*, DType, Op, UnaryFn, Value};

use super::Body;
use crate::Result;

impl Body<'_> {
    /// The frequencies of `width` features, one for each pair, along one of `rank` axes and in the type of `like`.
    fn frequencies(&mut self, width: i64, axis: usize, rank: usize, like: Value) -> Result<Value> {
        let pairs = self.counting(DType::I64, (width - 1) / 2 + 1, axis, rank)?;
        let even = self.asm.binary(Add, pairs, pairs).and_then(|even| self.cast_like(even, like))?;
        // A large coordinate magnifies a frequency's last bit, so these round in ARTI's order.
        let scaled = self.with_number(Mul, even, -self.atom.number_above("base", 1.0)?.ln())?;
        let exponents = self.with_number(Div, scaled, width as f64)?;
        self.asm.unary(UnaryFn::Exp, exponents)
    }

    /// The elements of the two in turn, along an axis.
    fn interleave(&mut self, parts: [Value; 2], axis: usize) -> Result<Value> {
        let (mut split, mut joined) = (self.axes(parts[0]), self.axes(parts[0]));
        split.insert(axis + 1, Axis::from(1));
        joined[axis].size = &joined[axis].size * 2;
        let parts = [self.asm.reshape(parts[0], split.clone())?, self.asm.reshape(parts[1], split)?];
        let pairs = self.asm.apply(Op::Concat(axis + 1), &parts)?;
        self.asm.reshape(pairs, joined)
    }

    fn sine_and_cosine(&mut self, coordinates: Value, frequencies: Value) -> Result<[Value; 2]> {
        let angles = self.asm.binary(Mul, coordinates, frequencies)?;
        Ok([self.asm.unary(UnaryFn::Sin, angles)?, self.asm.unary(UnaryFn::Cos, angles)?])
    }

    pub(super) fn sinusoidal(&mut self, coordinates: Value) -> Result<Value> {
        let own = Some(self.dtype(coordinates)).filter(|dtype| dtype.is_float());
        let dtype = self.atom.float_type()?.0.or(own).unwrap_or(DType::F32);
        let (width, last) = (self.atom.integer("feature_size", 1)?, self.result.len() - 1);
        let wide = self.asm.cast(coordinates, if dtype == DType::F64 { dtype } else { DType::F32 })?;
        let (aligned, frequencies) = (self.align(wide, self.result)?, self.frequencies(width, last, last + 1, wide)?);
        let pairs = self.sine_and_cosine(aligned, frequencies)?;
        let features = self.interleave(pairs, last).and_then(|all| self.asm.slice(all, last, 0, width))?;
        self.asm.cast(features, dtype)
    }

    pub(super) fn rotary(&mut self, x: Value, coordinates: Value) -> Result<Value> {
        let axis = self.declared[0].position(self.atom.axis("feature_axis")?)?;
        let (width, wide) = (self.declared[0].axes[axis].1.fixed().unwrap_or(2), self.widen(x)?);
        let coordinates = self.cast_like(coordinates, wide).and_then(|wide| self.align(wide, self.result))?;
        let frequencies = self.frequencies(width, axis, self.result.len(), wide)?;
        let [sin, cos] = self.sine_and_cosine(coordinates, frequencies)?;
        let half = |start: i64| Op::Slice { axis, start: start.into(), length: (width / 2).into(), step: 2 };
        let (u, v) = (self.asm.apply(half(0), &[wide])?, self.asm.apply(half(1), &[wide])?);
        let mut mix = |function, of_u, of_v| {
            let terms = [self.asm.binary(Mul, u, of_u)?, self.asm.binary(Mul, v, of_v)?];
            self.asm.apply(Op::Binary(function), &terms)
        };
        let turned = [mix(Sub, cos, sin)?, mix(Add, sin, cos)?];
        self.interleave(turned, axis).and_then(|rotated| self.cast_like(rotated, x))
    }
}
