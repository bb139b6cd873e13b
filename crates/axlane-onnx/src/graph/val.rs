//! Values that add instructions to their graph, so that a decomposition reads as its formula.

use std::ops;

use axlane_ir::{BinaryFn, Combine, Contraction, DType, Dim, Op, Reduction, Type, UnaryFn, Value};

use super::Graph;
use crate::error::Result;

/// A value of a [`Graph`]. Elementwise methods and operators broadcast as NumPy does.
#[derive(Clone, Copy)]
pub(crate) struct Val<'g> {
    pub(crate) graph: &'g Graph,
    pub(crate) value: Value,
}

/// The other side of an elementwise operation. Numbers and sizes take the element type of the first side.
pub(crate) trait Operand<'g> {
    fn beside(self, other: Val<'g>) -> Result<Val<'g>>;
}

impl<'g> Operand<'g> for Val<'g> {
    fn beside(self, _: Val<'g>) -> Result<Val<'g>> {
        Ok(self)
    }
}

impl<'g> Operand<'g> for Result<Val<'g>> {
    fn beside(self, _: Val<'g>) -> Result<Val<'g>> {
        self
    }
}

impl<'g> Operand<'g> for f64 {
    fn beside(self, other: Val<'g>) -> Result<Val<'g>> {
        other.graph.scalar(other.dtype(), self)
    }
}

impl<'g> Operand<'g> for &Dim {
    fn beside(self, other: Val<'g>) -> Result<Val<'g>> {
        other.graph.size(other.dtype(), self)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<'g, T: Operand<'g>> ops::$operator<T> for Val<'g> {
            type Output = Result<Self>;

            fn $method(self, other: T) -> Result<Self> {
                self.binary(BinaryFn::$operator, other)
            }
        }

        impl<'g> ops::$operator<Val<'g>> for Result<Val<'g>> {
            type Output = Self;

            fn $method(self, other: Val<'g>) -> Self {
                self?.binary(BinaryFn::$operator, other)
            }
        }

        impl<'g> ops::$operator<Val<'g>> for f64 {
            type Output = Result<Val<'g>>;

            fn $method(self, other: Val<'g>) -> Result<Val<'g>> {
                self.beside(other)?.binary(BinaryFn::$operator, other)
            }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

macro_rules! methods {
    (unary $($method:ident $function:ident),*) => {$(
        pub(crate) fn $method(self) -> Result<Self> {
            self.unary(UnaryFn::$function)
        }
    )*};
    (binary $($method:ident $function:ident),*) => {$(
        pub(crate) fn $method(self, other: impl Operand<'g>) -> Result<Self> {
            self.binary(BinaryFn::$function, other)
        }
    )*};
}

impl<'g> Val<'g> {
    methods!(unary abs Abs, negated Neg, floor Floor, ceil Ceil, round Round, sqrt Sqrt, exp Exp, log Log, inverted Not);
    methods!(binary min Min, max Max, pow Pow, and And, or Or, equal Equal, less Less, less_equal LessEqual);

    pub(crate) fn ty(self) -> Type {
        self.graph.program().type_of(self.value).clone()
    }

    pub(crate) fn dtype(self) -> DType {
        self.graph.program().type_of(self.value).dtype
    }

    pub(crate) fn rank(self) -> usize {
        self.graph.program().type_of(self.value).rank()
    }

    pub(crate) fn dims(self) -> Vec<Dim> {
        self.graph.program().type_of(self.value).sizes().cloned().collect()
    }

    /// The sizes of a tensor that must have `N` axes.
    pub(crate) fn shape<const N: usize>(self) -> Result<[Dim; N]> {
        self.dims().try_into().map_err(|_| failure!("expected a tensor of rank {N}, found {}", self.ty()))
    }

    pub(crate) fn size(self, axis: usize) -> Result<Dim> {
        let size = self.graph.program().type_of(self.value).axes.get(axis).map(|axis| axis.size.clone());
        size.ok_or_else(|| failure!("expected a tensor of at least rank {}, found {}", axis + 1, self.ty()))
    }

    pub(crate) fn count(self) -> Dim {
        self.graph.program().type_of(self.value).element_count()
    }

    pub(crate) fn apply(self, op: Op) -> Result<Self> {
        self.graph.apply(op, &[self])
    }

    /// Whether it is a weight or a literal, in any shape.
    pub(crate) fn is_stored(self) -> bool {
        let program = self.graph.program();
        let reshaped = program.producer(self.value).filter(|step| matches!(step.op, Op::Reshape(_)));
        program.constant(reshaped.map_or(self.value, |step| step.operands[0])).is_some()
    }

    /// Unlike a broadcast zero, it is folded into a constant if this is one.
    pub(crate) fn zeros_like(self) -> Result<Self> {
        self.less(self)?.cast(self.dtype())
    }

    pub(crate) fn unary(self, function: UnaryFn) -> Result<Self> {
        self.apply(Op::Unary(function))
    }

    pub(crate) fn binary(self, function: BinaryFn, other: impl Operand<'g>) -> Result<Self> {
        self.graph.apply_aligned(Op::Binary(function), &[self, other.beside(self)?])
    }

    pub(crate) fn greater(self, other: impl Operand<'g>) -> Result<Self> {
        other.beside(self)?.less(self)
    }

    pub(crate) fn greater_equal(self, other: impl Operand<'g>) -> Result<Self> {
        other.beside(self)?.less_equal(self)
    }

    pub(crate) fn clamp(self, low: impl Operand<'g>, high: impl Operand<'g>) -> Result<Self> {
        self.max(low)?.min(high)
    }

    /// This where `condition` holds, and `other` elsewhere.
    pub(crate) fn where_else(self, condition: Self, other: impl Operand<'g>) -> Result<Self> {
        self.graph.apply_aligned(Op::Select, &[condition, self, other.beside(self)?])
    }

    /// This, but `other` where `condition` holds.
    pub(crate) fn replace(self, condition: Self, other: impl Operand<'g>) -> Result<Self> {
        other.beside(self)?.where_else(condition, self)
    }

    /// In another element type. What was computed in `f32` need not be rounded to 16 bits for it.
    pub(crate) fn cast(self, dtype: DType) -> Result<Self> {
        match (self.dtype(), dtype) {
            (DType::F32, DType::F16 | DType::BF16) => {
                self.graph.apply(Op::CastLike { widen: false }, &[self, self.graph.scalar(dtype, 0.0)?])
            }
            _ => self.rounded_to(dtype),
        }
    }

    /// In another element type, and with only the values that it has.
    pub(crate) fn rounded_to(self, dtype: DType) -> Result<Self> {
        self.graph.build(|asm| asm.cast(self.value, dtype))
    }

    /// In `f32` if it is a 16-bit float, so that a formula of several steps rounds once.
    pub(crate) fn widened(self) -> Result<Self> {
        if matches!(self.dtype(), DType::F16 | DType::BF16) { self.cast(DType::F32) } else { Ok(self) }
    }

    /// In `f32` or `f64`, whichever holds its elements.
    pub(crate) fn to_float(self) -> Result<Self> {
        if self.dtype().size() < 4 || self.dtype() == DType::F32 {
            self.cast(DType::F32)
        } else {
            self.cast(DType::F64)
        }
    }

    pub(crate) fn reshape(self, dims: impl IntoIterator<Item = impl Into<Dim>>) -> Result<Self> {
        let dims: Vec<Dim> = dims.into_iter().map(|dim| self.graph.simplify(&dim.into())).collect();
        self.graph.build(|asm| asm.reshape(self.value, dims))
    }

    /// A tensor of one element, without axes.
    pub(crate) fn to_scalar(self) -> Result<Self> {
        ensure!(!self.count().known_to_differ(&1.into()), "expected one value, found {}", self.ty());
        self.reshape([0; 0])
    }

    pub(crate) fn flattened(self) -> Result<Self> {
        self.reshape([self.count()])
    }

    /// With the axes in `axes` replaced by others that hold the same elements.
    pub(crate) fn regroup(self, axes: ops::Range<usize>, sizes: &[Dim]) -> Result<Self> {
        let mut dims = self.dims();
        ensure!(axes.end <= dims.len(), "expected a tensor of at least rank {}, found {}", axes.end, self.ty());
        dims.splice(axes, sizes.iter().cloned());
        self.reshape(dims)
    }

    /// With the axes in `axes` as one.
    pub(crate) fn merge(self, axes: ops::Range<usize>) -> Result<Self> {
        let size = self.dims().iter().take(axes.end).skip(axes.start).product();
        self.regroup(axes, &[size])
    }

    pub(crate) fn unsqueeze(self, axis: usize) -> Result<Self> {
        self.regroup(axis..axis, &[1.into()])
    }

    pub(crate) fn squeeze(self, axis: usize) -> Result<Self> {
        self.regroup(axis..axis + 1, &[])
    }

    /// With axes of size 1 around its own, so that those start at `axis` of `rank`.
    pub(crate) fn along(self, axis: usize, rank: usize) -> Result<Self> {
        let ones = |count| std::iter::repeat_n(Dim::fixed(1), count);
        ensure!(axis + self.rank() <= rank, "{} does not fit from axis {axis} of rank {rank}", self.ty());
        self.reshape(ones(axis).chain(self.dims()).chain(ones(rank - axis - self.rank())))
    }

    pub(crate) fn broadcast(self, dims: &[Dim]) -> Result<Self> {
        self.graph.build(|asm| asm.broadcast(self.value, dims))
    }

    pub(crate) fn permute(self, order: &[usize]) -> Result<Self> {
        self.graph.build(|asm| asm.permute(self.value, order))
    }

    /// With axis `from` in place `to`, and the others in their order.
    pub(crate) fn move_axis(self, from: usize, to: usize) -> Result<Self> {
        self.size(from.max(to))?;
        let mut order: Vec<_> = (0..self.rank()).filter(|&axis| axis != from).collect();
        order.insert(to, from);
        self.permute(&order)
    }

    pub(crate) fn slice(self, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Result<Self> {
        self.stepped(axis, start.into(), length.into(), 1)
    }

    pub(crate) fn stepped(self, axis: usize, start: Dim, length: Dim, step: i64) -> Result<Self> {
        match step {
            1 => self
                .graph
                .build(|asm| asm.slice(self.value, axis, self.graph.simplify(&start), self.graph.simplify(&length))),
            _ => self.apply(Op::Slice { axis, start, length, step }),
        }
    }

    /// One position of an axis, without that axis.
    pub(crate) fn at(self, axis: usize, position: impl Into<Dim>) -> Result<Self> {
        self.slice(axis, position, 1)?.squeeze(axis)
    }

    pub(crate) fn reversed(self, axis: usize) -> Result<Self> {
        let size = self.size(axis)?;
        if size.is(1) { Ok(self) } else { self.stepped(axis, &size - 1, size, -1) }
    }

    pub(crate) fn pad(self, padding: Vec<[Dim; 2]>, fill: impl Operand<'g>) -> Result<Self> {
        match padding.iter().flatten().all(|amount| amount.is(0)) {
            true => Ok(self),
            false => self.graph.apply(Op::Pad(padding), &[self, fill.beside(self)?]),
        }
    }

    pub(crate) fn pad_axis(self, axis: usize, amounts: [Dim; 2], fill: impl Operand<'g>) -> Result<Self> {
        let of_axis = |other| if other == axis { amounts.clone() } else { [0.into(), 0.into()] };
        self.pad((0..self.rank()).map(of_axis).collect(), fill)
    }

    pub(crate) fn gather(self, axis: usize, indices: &[Self]) -> Result<Self> {
        self.graph.apply(Op::Gather(axis), &[&[self], indices].concat())
    }

    pub(crate) fn scatter(self, axis: usize, indices: &[Self], updates: Self, combine: Combine) -> Result<Self> {
        self.graph.apply(Op::Scatter { axis, combine }, &[&[self, updates], indices].concat())
    }

    /// The positions along one of its axes, with its rank.
    pub(crate) fn positions(self, axis: usize) -> Result<Self> {
        self.graph.iota(self.size(axis)?)?.along(axis, self.rank())
    }

    pub(crate) fn reduce(self, reduction: Reduction, axes: &[usize], keep: bool) -> Result<Self> {
        if axes.is_empty() { Ok(self) } else { self.apply(Op::Reduce { reduction, axes: axes.to_vec(), keep }) }
    }

    pub(crate) fn contract(self, other: Self, [lhs, rhs, out]: [&str; 3]) -> Result<Self> {
        self.graph.apply(Op::Contract(Contraction::new(lhs, rhs, out)), &[self, other])
    }
}
