//! Short ways to add common instructions. Those that would change nothing are left out.

use axlane_tensor::Tensor;

use crate::{Assembler, Axis, BinaryFn, Constant, DType, Dim, Op, Reduction, UnaryFn, Value, error::Result};

impl Assembler {
    /// A literal.
    pub fn literal(&mut self, constant: impl Into<Constant>) -> Result<Value> {
        self.apply(Op::Constant(constant.into()), &[])
    }

    /// A scalar literal.
    pub fn scalar(&mut self, dtype: DType, value: f64) -> Result<Value> {
        self.literal(Tensor::from_f64(dtype, &[], &[value])?)
    }

    /// A size as an `i64` scalar.
    pub fn size_scalar(&mut self, size: Dim) -> Result<Value> {
        let vector = self.apply(Op::Sizes(vec![size]), &[])?;
        self.apply(Op::Reshape(Vec::new()), &[vector])
    }

    /// The positions along `axis`, as an `i64` value of `rank` axes of which the others have size 1.
    pub fn positions(&mut self, size: Dim, axis: usize, rank: usize) -> Result<Value> {
        let vector = self.apply(Op::Iota(size.clone().into()), &[])?;
        self.reshape(vector, (0..rank).map(|position| if position == axis { size.clone() } else { 1.into() }))
    }

    /// `function(x)`.
    pub fn unary(&mut self, function: UnaryFn, x: Value) -> Result<Value> {
        self.apply(Op::Unary(function), &[x])
    }

    /// `function(a, b)`, with ranks aligned as NumPy does.
    pub fn binary(&mut self, function: BinaryFn, a: Value, b: Value) -> Result<Value> {
        self.apply_aligned(Op::Binary(function), &[a, b])
    }

    /// `function(x, scalar)`.
    pub fn with_scalar(&mut self, function: BinaryFn, x: Value, scalar: f64) -> Result<Value> {
        let scalar = self.scalar(self.type_of(x).dtype, scalar)?;
        self.binary(function, x, scalar)
    }

    /// `if condition { if_true } else { if_false }`, with ranks aligned as NumPy does.
    pub fn select(&mut self, condition: Value, if_true: Value, if_false: Value) -> Result<Value> {
        self.apply_aligned(Op::Select, &[condition, if_true, if_false])
    }

    /// Applies `op` after giving operands that are not scalars one rank, by leading axes of size 1.
    pub fn apply_aligned(&mut self, op: Op, operands: &[Value]) -> Result<Value> {
        let rank = operands.iter().map(|&operand| self.type_of(operand).rank()).max().unwrap_or(0);
        let align = |&x: &Value| if self.type_of(x).rank() == 0 { Ok(x) } else { self.with_rank(x, rank) };
        let aligned = operands.iter().map(align).collect::<Result<Vec<_>>>()?;
        self.apply(op, &aligned)
    }

    /// `x` with leading axes of size 1, up to `rank`.
    pub fn with_rank(&mut self, x: Value, rank: usize) -> Result<Value> {
        let axes = &self.type_of(x).axes;
        let leading = (axes.len()..rank).map(|_| Axis::from(1));
        self.reshape(x, leading.chain(axes.clone()))
    }

    /// `x` in another element type.
    pub fn cast(&mut self, x: Value, dtype: DType) -> Result<Value> {
        if self.type_of(x).dtype == dtype { Ok(x) } else { self.apply(Op::Cast(dtype), &[x]) }
    }

    /// The same elements under other axes.
    pub fn reshape(&mut self, x: Value, axes: impl IntoIterator<Item = impl Into<Axis>>) -> Result<Value> {
        let axes: Vec<Axis> = axes.into_iter().map(Into::into).collect();
        if self.type_of(x).axes == axes { Ok(x) } else { self.apply(Op::Reshape(axes), &[x]) }
    }

    /// `x` repeated to `axes`, with ranks aligned as NumPy does.
    pub fn broadcast(&mut self, x: Value, axes: impl IntoIterator<Item = impl Into<Axis>>) -> Result<Value> {
        let axes: Vec<Axis> = axes.into_iter().map(Into::into).collect();
        let x = self.with_rank(x, axes.len())?;
        if self.type_of(x).axes == axes { Ok(x) } else { self.apply(Op::Broadcast(axes), &[x]) }
    }

    /// `x` with axis `order[i]` in place `i`.
    pub fn permute(&mut self, x: Value, order: &[usize]) -> Result<Value> {
        let unchanged = order.iter().copied().eq(0..self.type_of(x).rank());
        if unchanged { Ok(x) } else { self.apply(Op::Permute(order.to_vec()), &[x]) }
    }

    /// `length` adjacent positions of one axis.
    pub fn slice(&mut self, x: Value, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Result<Value> {
        let (start, length) = (start.into(), length.into());
        let whole = start.is(0) && self.type_of(x).axes.get(axis).is_some_and(|axis| axis.size == length);
        if whole { Ok(x) } else { self.apply(Op::Slice { axis, start, length, step: 1 }, &[x]) }
    }

    /// `x` with one axis replaced by others.
    pub fn split(&mut self, x: Value, axis: usize, parts: &[Dim]) -> Result<Value> {
        let mut axes = self.axes_with(x, axis)?;
        axes.splice(axis..=axis, parts.iter().map(Axis::from));
        self.reshape(x, axes)
    }

    /// `x` backwards along one axis.
    pub fn reverse(&mut self, x: Value, axis: usize) -> Result<Value> {
        let length = self.axes_with(x, axis)?.swap_remove(axis).size;
        if length.is(1) { Ok(x) } else { self.apply(Op::Slice { axis, start: &length - 1, length, step: -1 }, &[x]) }
    }

    /// `parts`, one after another along an axis.
    pub fn concat(&mut self, parts: &[Value], axis: usize) -> Result<Value> {
        if let [only] = parts { Ok(*only) } else { self.apply(Op::Concat(axis), parts) }
    }

    /// `x` with `step - 1` of the scalar `fill` between neighbours along `axis`.
    pub fn dilate(&mut self, x: Value, axis: usize, step: u64, fill: Value) -> Result<Value> {
        let mut axes = self.axes_with(x, axis)?;
        let (length, step) = (axes[axis].size.clone(), Dim::fixed(i64::try_from(step).unwrap_or(i64::MAX)));
        if step.is(1) || length.is(1) {
            return Ok(x);
        }
        let column = self.split(x, axis, &[length.clone(), 1.into()])?;
        let spaced = self.extend(column, axis + 1, step.clone(), fill)?;
        axes[axis] = (&length * &step).into();
        let line = self.reshape(spaced, axes)?;
        self.slice(line, axis, 0, ((length - 1) * step + 1).at_least(0))
    }

    /// `x` with the scalar `fill` after it, up to `length` along `axis`.
    pub(super) fn extend(&mut self, x: Value, axis: usize, length: Dim, fill: Value) -> Result<Value> {
        let axes = self.axes_with(x, axis)?;
        let mut padding = vec![[Dim::fixed(0), Dim::fixed(0)]; axes.len()];
        padding[axis][1] = length - &axes[axis].size;
        if padding[axis][1].is(0) { Ok(x) } else { self.apply(Op::Pad(padding), &[x, fill]) }
    }

    /// The axes of `x`, of which `axis` must be one.
    fn axes_with(&self, x: Value, axis: usize) -> Result<Vec<Axis>> {
        ensure!(axis < self.type_of(x).rank(), "{} has no axis {axis}", self.type_of(x));
        Ok(self.type_of(x).axes.clone())
    }

    /// `x` combined along `axes`, which stay with size 1.
    pub fn reduce_keeping(&mut self, reduction: Reduction, x: Value, axes: &[usize]) -> Result<Value> {
        self.apply(Op::Reduce { reduction, axes: axes.to_vec(), keep: true }, &[x])
    }
}
