//! A map of whole tensors in one call.

use std::{cell::RefCell, ops};

use axlane_simd::Isa;
use axlane_tensor::{DType, Tensor, TensorView};
use axlane_threads::Pool;

use super::{Binary, Expression, Map, MapInput, Operand, Unary, Value};
use crate::Error;

/// Evaluates `formula` for each element of `f32` tensors, in one pass. Shapes broadcast as in NumPy.
///
/// # Errors
/// If a tensor is not `f32`, the shapes do not broadcast, or the formula is past a limit of [`Map`].
pub fn map<'a, const N: usize>(
    inputs: [impl Into<TensorView<'a>>; N],
    pool: &Pool,
    formula: impl FnOnce([Term<'_>; N]) -> Term<'_>,
) -> Result<Tensor, Error> {
    let inputs = inputs.map(Into::into);
    let mut shape = vec![1; inputs.iter().map(|input| input.shape().len()).max().unwrap_or(0)];
    let mut strides = [(); N].map(|()| vec![0; shape.len()]);
    let mut operands = Vec::new();
    for (input, strides) in inputs.iter().zip(&mut strides) {
        let wrong_type = |_| Error::ElementType { kernel: "a map", expected: "f32", dtype: input.dtype() };
        operands.push(Operand::F32(input.as_slice().map_err(wrong_type)?));
        let mut stride = 1;
        for (axis, &size) in (0..shape.len()).rev().zip(input.shape().iter().rev()).filter(|(_, size)| **size != 1) {
            if ![1, size].contains(&shape[axis]) {
                return Err(Error::Broadcast(inputs.iter().map(|input| input.shape().to_vec()).collect()));
            }
            (shape[axis], strides[axis], stride) = (size, stride, stride * size);
        }
    }
    let expression = RefCell::new(Expression::new());
    let input = |index| Term { value: expression.borrow_mut().input(index), expression: &expression };
    let result = formula(std::array::from_fn(input)).value;
    let layouts = strides.each_ref().map(|strides| MapInput::f32(strides));
    let plan = Map::new(&expression.borrow(), result, &shape, &layouts, Isa::best())?;
    let mut output = Tensor::zeros(DType::F32, &shape).map_err(|_| Error::TooLarge(shape))?;
    plan.run(&operands, bytemuck::cast_slice_mut(output.bytes_mut()), pool);
    Ok(output)
}

/// A value in the formula of a [`map`]. It has arithmetic with terms and with `f32`.
#[derive(Clone, Copy, Debug)]
pub struct Term<'a> {
    expression: &'a RefCell<Expression>,
    value: Value,
}

impl Term<'_> {
    fn then(self, step: impl FnOnce(&mut Expression) -> Value) -> Self {
        Self { value: step(&mut self.expression.borrow_mut()), ..self }
    }

    /// `function(self)`.
    pub fn apply(self, function: Unary) -> Self {
        self.then(|expression| expression.unary(function, self.value))
    }

    /// `function(self, other)`.
    pub fn combine(self, function: Binary, other: Self) -> Self {
        self.then(|expression| expression.binary(function, self.value, other.value))
    }

    /// `if_false` where this is 0, and `if_true` elsewhere.
    pub fn select(self, if_true: Self, if_false: Self) -> Self {
        self.then(|expression| expression.select(self.value, if_true.value, if_false.value))
    }

    /// `max(self, 0)`, keeping NaN.
    pub fn relu(self) -> Self {
        self.apply(Unary::Relu)
    }
}

impl ops::Neg for Term<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.apply(Unary::Neg)
    }
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl ops::$operator for Term<'_> {
            type Output = Self;
            fn $method(self, other: Self) -> Self { self.combine(Binary::$operator, other) }
        }
        impl ops::$operator<f32> for Term<'_> {
            type Output = Self;
            fn $method(self, other: f32) -> Self { self.$method(self.then(|expression| expression.constant(other))) }
        }
        impl<'a> ops::$operator<Term<'a>> for f32 {
            type Output = Term<'a>;
            fn $method(self, other: Term<'a>) -> Term<'a> { other.then(|expression| expression.constant(self)).$method(other) }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn shapes_broadcast_from_the_right() {
        let counting = |shape: &[usize]| {
            Tensor::from_vec(shape, Vec::from_iter((0..shape.iter().product()).map(|at: usize| at as f32))).unwrap()
        };
        let combined = |a, b| map([&counting(a), &counting(b)], Pool::serial(), |[a, b]| 10.0 * a - -b / 2.0);
        let expected = [0.0f32, 0.5, 1.0, 10.0, 10.5, 11.0];
        assert_eq!(combined(&[2, 1], &[3]), Ok(Tensor::from_slice(&[2, 3], &expected).unwrap()));
        assert_eq!(combined(&[0, 1], &[1, 1, 3]).unwrap().shape(), [1, 0, 3]);
        assert_eq!(combined(&[], &[]).unwrap().shape(), [0; 0]);
        assert_eq!(combined(&[2], &[3]).unwrap_err().to_string(), "the shapes [[2], [3]] do not broadcast");
    }
}
