//! An assembler with the steps that many rules share.

use std::ops::{Deref, DerefMut};

use axlane_ir::{Assembler, Axis, DType, Dim, Op, Reduction, Type, Value};

use crate::{Result, formula::Formula};

#[derive(Clone)]
pub(crate) struct Writer {
    pub(crate) asm: Assembler,
    /// Whether a run may change the float types, so that no instruction may name one.
    pub(crate) floating: bool,
}

impl Writer {
    /// `x` in the element type of `like`.
    pub(crate) fn cast_like(&mut self, x: Value, like: Value) -> Result<Value> {
        let (from, to) = (self.type_of(x).dtype, self.type_of(like).dtype);
        let like = match (from, to) {
            _ if self.floating => like,
            // A cast would round a cotangent, where a session can keep it in `f32`.
            (DType::F32, DType::F16 | DType::BF16) => self.scalar(to, 0.0)?,
            _ => return self.asm.cast(x, to),
        };
        self.apply(Op::CastLike { widen: false }, &[x, like])
    }

    /// A scalar in the element type of `like`.
    pub(crate) fn number(&mut self, number: f64, like: Value) -> Result<Value> {
        let dtype = if self.floating { DType::F64 } else { self.type_of(like).dtype };
        let literal = self.scalar(dtype, number)?;
        self.cast_like(literal, like)
    }

    /// `number` repeated to `axes`, in the element type of `like`.
    pub(crate) fn filled(&mut self, number: f64, axes: &[Axis], like: Value) -> Result<Value> {
        let scalar = self.number(number, like)?;
        self.broadcast(scalar, axes.to_vec())
    }

    pub(crate) fn zeros_like(&mut self, x: Value) -> Result<Value> {
        self.filled(0.0, &self.axes(x), x)
    }

    /// Adds a formula whose numbers have the element type of `like`.
    pub(crate) fn emit(&mut self, formula: Formula, like: Value) -> Result<Value> {
        match formula {
            Formula::Value(value) => Ok(value),
            Formula::Number(number) => self.number(number, like),
            Formula::Apply(op, parts) => {
                let operands = parts.into_iter().map(|part| self.emit(part, like)).collect::<Result<Vec<_>>>()?;
                self.apply_aligned(op, &operands)
            }
        }
    }

    pub(crate) fn axes(&self, x: Value) -> Vec<Axis> {
        self.type_of(x).axes.clone()
    }

    pub(crate) fn size(&self, x: Value, axis: usize) -> Dim {
        self.type_of(x).size(axis).clone()
    }

    /// `x` with these sizes, which equal its own in every run however they are spelled.
    pub(crate) fn conform(&mut self, x: Value, ty: &Type) -> Result<Value> {
        if self.type_of(x).same_sizes(ty) { Ok(x) } else { self.reshape(x, ty.axes.clone()) }
    }

    /// `x` with an axis and the next as one.
    pub(crate) fn merge(&mut self, x: Value, axis: usize) -> Result<Value> {
        let mut axes = self.axes(x);
        let inner = axes.remove(axis + 1);
        axes[axis].size = &axes[axis].size * inner.size;
        self.reshape(x, axes)
    }

    /// The sum along `axes`, which go away.
    pub(crate) fn sum(&mut self, x: Value, axes: impl IntoIterator<Item = usize>) -> Result<Value> {
        let axes: Vec<_> = axes.into_iter().collect();
        if axes.is_empty() {
            return Ok(x);
        }
        self.apply(Op::Reduce { reduction: Reduction::Sum, axes, keep: false }, &[x])
    }

    /// Undoes the broadcast of a value of type `ty` by adding up its repeats in `x`.
    pub(crate) fn sum_to(&mut self, x: Value, ty: &Type) -> Result<Value> {
        if ty.rank() == 0 {
            return self.sum(x, 0..self.type_of(x).rank());
        }
        let (mut split, mut repeats) = (Vec::new(), Vec::new());
        for (full, own) in self.axes(x).into_iter().zip(&ty.axes) {
            if full.size == own.size || own.size.known_to_differ(&1.into()) {
                split.push(full);
                continue;
            }
            repeats.push(split.len());
            // Whether a symbolic size was repeated is known only in a run.
            split.push(full.resized((&own.size - 1).if_zero(&full.size, 1)));
            split.extend((!own.size.is(1)).then(|| own.clone()));
        }
        let x = self.reshape(x, split)?;
        let total = self.sum(x, repeats)?;
        self.conform(total, ty)
    }

    /// `x` with `fill` around it, unless no axis has any.
    pub(crate) fn pad(&mut self, x: Value, padding: Vec<[Dim; 2]>, fill: f64) -> Result<Value> {
        if padding.iter().flatten().all(|amount| amount.is(0)) {
            return Ok(x);
        }
        let fill = self.number(fill, x)?;
        self.apply(Op::Pad(padding), &[x, fill])
    }

    /// `x` with zeros before and after it along one axis.
    pub(crate) fn pad_axis(&mut self, x: Value, axis: usize, amounts: [Dim; 2]) -> Result<Value> {
        let mut padding = vec![[0.into(), 0.into()]; self.type_of(x).rank()];
        padding[axis] = amounts;
        self.pad(x, padding, 0.0)
    }

    /// `x` with `step - 1` zeros between neighbours along `axis`.
    pub(crate) fn dilate(&mut self, x: Value, axis: usize, step: u64) -> Result<Value> {
        if step == 1 {
            return Ok(x);
        }
        let zero = self.number(0.0, x)?;
        self.asm.dilate(x, axis, step, zero)
    }
}

impl Deref for Writer {
    type Target = Assembler;

    fn deref(&self) -> &Assembler {
        &self.asm
    }
}

impl DerefMut for Writer {
    fn deref_mut(&mut self) -> &mut Assembler {
        &mut self.asm
    }
}
