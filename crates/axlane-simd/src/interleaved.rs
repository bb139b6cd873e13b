//! Several vectors handled as one, so that a long formula's steps alternate between them.
//!
//! A polynomial is one chain of dependent instructions, and a CPU looks too few instructions ahead to overlap many.

use std::ops;

use crate::{Bits, Level, Mask, Simd, SimdOp, Vector, vector::Sealed};

/// Two vectors, masks or integer vectors side by side. It may have more than 16 lanes, so it stays in this crate, and
/// is only loaded and stored whole.
#[derive(Clone, Copy)]
#[repr(C)]
pub(crate) struct Pair<T>(T, T);

/// The token that makes [`Pair`]s of a level's vectors.
#[derive(Clone, Copy)]
pub(crate) struct Paired<S>(pub S);

impl<T> Sealed for Pair<T> {}
impl<S> Sealed for Paired<S> {}

/// Implements methods by calling them on each half.
macro_rules! by_halves {
    ($(fn $name:ident(self $(, $pair:ident)* $(; $shared:ident: $type:ty)?) -> $result:ty;)*) => {$(
        #[inline(always)]
        fn $name(self $(, $pair: Self)* $(, $shared: $type)?) -> $result {
            Pair(self.0.$name($($pair.0),* $($shared)?), self.1.$name($($pair.1),* $($shared)?))
        }
    )*};
}

macro_rules! operators {
    ($($operator:ident::$method:ident),*) => {$(
        impl<T: ops::$operator<Output = T>> ops::$operator for Pair<T> {
            type Output = Self;
            by_halves! { fn $method(self, other) -> Self; }
        }
    )*};
}

operators!(Add::add, Sub::sub, Mul::mul, Div::div, BitAnd::bitand, BitOr::bitor, BitXor::bitxor);

arithmetic!([V: Vector] Pair<V>);

impl<S: Simd> Simd for Paired<S> {
    const LEVEL: Level = S::LEVEL;
    const LANES: usize = 2 * S::LANES;
    const REGISTERS: usize = S::REGISTERS / 2;
    const HAS_FMA: bool = S::HAS_FMA;
    type F32 = Pair<S::F32>;

    #[inline(always)]
    fn outline<Op: SimdOp>(self, op: Op) -> Op::Output {
        self.0.outline(op)
    }

    #[inline(always)]
    fn splat(self, value: f32) -> Self::F32 {
        Pair(self.0.splat(value), self.0.splat(value))
    }

    #[inline(always)]
    unsafe fn load_u16_ptr(self, source: *const u16) -> <Self::F32 as Vector>::Bits {
        // SAFETY: the caller vouches for the lanes of both halves.
        unsafe { Pair(self.0.load_u16_ptr(source), self.0.load_u16_ptr(source.add(S::LANES))) }
    }
}

impl<V: Vector> Vector for Pair<V> {
    type Simd = Paired<V::Simd>;
    type Bits = Pair<V::Bits>;
    type Mask = Pair<V::Mask>;

    #[inline(always)]
    fn simd(self) -> Self::Simd {
        Paired(self.0.simd())
    }

    #[inline(always)]
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self {
        Pair(V::select(mask.0, if_true.0, if_false.0), V::select(mask.1, if_true.1, if_false.1))
    }

    by_halves! {
        fn mul_add(self, factor, addend) -> Self;
        fn sqrt(self) -> Self;
        fn at_least(self, limit) -> Self;
        fn at_most(self, limit) -> Self;
        fn lt(self, other) -> Self::Mask;
        fn le(self, other) -> Self::Mask;
        fn eq(self, other) -> Self::Mask;
        fn to_bits(self) -> Self::Bits;
        fn round_to_int(self) -> Self::Bits;
    }
}

impl<B: Bits> Bits for Pair<B> {
    type Float = Pair<B::Float>;

    by_halves! {
        fn shift_left(self; count: u32) -> Self;
        fn shift_right(self; count: u32) -> Self;
        fn to_float_bits(self) -> Self::Float;
        fn to_float(self) -> Self::Float;
        fn dot_i16_pairs(self, other) -> Self;
    }
}

impl<M: Mask> Mask for Pair<M> {
    #[inline(always)]
    fn any(self) -> bool {
        (self.0 | self.1).any()
    }

    #[inline(always)]
    fn all(self) -> bool {
        (self.0 & self.1).all()
    }
}
