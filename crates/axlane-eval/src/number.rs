//! The two domains of computation, and blocks of elements converted to and from them.

use std::ops::Range;

use axlane_ir::{BinaryFn, DType, UnaryFn};
use axlane_tensor::{Element, TensorView, TensorViewMut, with_element};

use crate::{
    Result, scalar,
    walk::{Run, Walk},
};

/// The number of elements that are converted at a time.
pub(crate) const BLOCK: usize = 256;

/// Replaces each element of the first block by a function of it and its partner in the second.
pub(crate) type Pairwise<N> = fn(&mut [N], &[N]);

/// `f64` for floats, and `i128` for integers and `bool`.
pub(crate) trait Number: Copy + PartialOrd + From<u8> {
    fn widen<T: Element>(element: T) -> Self;
    fn narrow<T: Element>(self) -> T;
    /// The least and the greatest value of a type.
    fn limits(dtype: DType) -> [Self; 2];
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn mean(self, count: usize) -> Self;
    fn unary(function: UnaryFn) -> Option<fn(&mut [Self])>;
    fn binary(function: BinaryFn) -> Option<Pairwise<Self>>;

    fn is_nan(self) -> bool {
        self.partial_cmp(&self).is_none()
    }

    fn pairwise(function: BinaryFn) -> Result<Pairwise<Self>> {
        let Some(apply) = Self::binary(function).or_else(|| scalar::common_binary(function)) else {
            bail!("the evaluator has no {} of this element type", function.name());
        };
        Ok(apply)
    }
}

impl Number for f64 {
    #[inline]
    fn widen<T: Element>(element: T) -> Self {
        element.to_f64()
    }

    #[inline]
    fn narrow<T: Element>(self) -> T {
        T::from_f64(self)
    }

    fn limits(_: DType) -> [Self; 2] {
        [Self::NEG_INFINITY, Self::INFINITY]
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        self + other
    }

    #[inline]
    fn times(self, other: Self) -> Self {
        self * other
    }

    fn mean(self, count: usize) -> Self {
        self / count as f64
    }

    fn unary(function: UnaryFn) -> Option<fn(&mut [Self])> {
        scalar::float_unary(function)
    }

    fn binary(function: BinaryFn) -> Option<Pairwise<Self>> {
        scalar::float_binary(function)
    }
}

impl Number for i128 {
    #[inline]
    fn widen<T: Element>(element: T) -> Self {
        element.to_i128()
    }

    #[inline]
    fn narrow<T: Element>(self) -> T {
        T::from_i128(self)
    }

    fn limits(dtype: DType) -> [Self; 2] {
        let values = if dtype == DType::Bool { 2 } else { 1 << (8 * dtype.size()) };
        if dtype.is_signed() { [-values / 2, values / 2 - 1] } else { [0, values - 1] }
    }

    #[inline]
    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    #[inline]
    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn mean(self, count: usize) -> Self {
        self.checked_div(count as i128).unwrap_or(0)
    }

    fn unary(function: UnaryFn) -> Option<fn(&mut [Self])> {
        scalar::integer_unary(function)
    }

    fn binary(function: BinaryFn) -> Option<Pairwise<Self>> {
        scalar::integer_binary(function)
    }
}

/// `0..count` in pieces of at most a block.
pub(crate) fn blocks(count: usize) -> impl Iterator<Item = Range<usize>> {
    (0..count).step_by(BLOCK).map(move |start| start..count.min(start + BLOCK))
}

/// Fills `block` from one run of `source`.
#[inline]
pub(crate) fn convert<T: Copy, N: Copy>(source: &[T], run: Run, block: &mut [N], widen: impl Fn(T) -> N) {
    match run.step {
        0 => block.fill(widen(source[run.at(0)])),
        1 => block.iter_mut().zip(&source[run.at(0)..]).for_each(|(slot, &x)| *slot = widen(x)),
        _ => block.iter_mut().enumerate().for_each(|(index, slot)| *slot = widen(source[run.at(index)])),
    }
}

/// Fills `block` from one run of `x`.
pub(crate) fn load<N: Number>(x: TensorView, run: Run, block: &mut [N]) {
    // Viewing bytes as `bool` would check all of them, on every call.
    if x.dtype() == DType::Bool {
        return convert(x.bytes(), run, block, |byte| u8::from(byte != 0).into());
    }
    with_element!(x.dtype(), T => convert(x.as_slice::<T>().expect("the type is the view's own"), run, block, N::widen));
}

/// Fills `block` with the next elements of a walk over `x`.
pub(crate) fn read<N: Number>(x: TensorView, walk: &mut Walk, block: &mut [N]) {
    walk.for_each_run(block, |run, part| load(x, run, part));
}

/// Writes `block` to one run of `result`.
pub(crate) fn store<N: Number>(result: &mut TensorViewMut, run: Run, block: &[N]) {
    fn write<T, N: Copy>(target: &mut [T], run: Run, block: &[N], narrow: impl Fn(N) -> T) {
        match run.step {
            1 => target[run.at(0)..].iter_mut().zip(block).for_each(|(slot, &x)| *slot = narrow(x)),
            _ => block.iter().enumerate().for_each(|(index, &x)| target[run.at(index)] = narrow(x)),
        }
    }
    if result.dtype() == DType::Bool {
        return write(result.bytes_mut(), run, block, |x| x.narrow::<bool>().into());
    }
    with_element!(result.dtype(), T => {
        write(result.as_mut_slice::<T>().expect("the type is the view's own"), run, block, N::narrow)
    });
}
