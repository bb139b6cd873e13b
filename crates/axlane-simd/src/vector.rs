//! The traits that kernels are written against.

use std::ops::{Add, AddAssign, BitAnd, BitOr, BitXor, Div, DivAssign, Mul, MulAssign, Neg, Sub, SubAssign};

use crate::Level;

const MAX_LANES: usize = 16;

pub(crate) trait Sealed {}

/// A computation that can be compiled for every level. See [`Isa::dispatch`](crate::Isa::dispatch).
pub trait SimdOp {
    /// What the computation returns.
    type Output;

    /// The body. Implementations must be `#[inline(always)]`.
    fn run<S: Simd>(self, simd: S) -> Self::Output;
}

/// A token that proves the CPU has one level, and makes that level's vectors.
#[expect(private_bounds, reason = "only this crate can vouch for a level")]
pub trait Simd: Sealed + Copy + Send + Sync + 'static {
    /// The level. A kernel may test it to use that level's intrinsics directly.
    const LEVEL: Level;
    /// The number of `f32` values in a vector: a power of two, at most 16.
    const LANES: usize;
    /// The number of vector registers.
    const REGISTERS: usize;
    /// Whether [`Vector::mul_add`] is one instruction with one rounding.
    const HAS_FMA: bool;

    /// A vector of `f32`. It has the layout of `[f32; LANES]`, and of the level's native vector type.
    type F32: Vector<Simd = Self>;

    /// Runs `op` in a function of its own, compiled for this level. Keeps a large kernel from being inlined many times.
    fn outline<Op: SimdOp>(self, op: Op) -> Op::Output;

    /// A vector with `value` in every lane.
    fn splat(self, value: f32) -> Self::F32;

    /// A vector of zeros.
    #[inline(always)]
    fn zero(self) -> Self::F32 {
        self.splat(0.0)
    }

    /// An integer vector with `value` in every lane.
    #[inline(always)]
    fn splat_bits(self, value: u32) -> <Self::F32 as Vector>::Bits {
        self.splat(f32::from_bits(value)).to_bits()
    }

    /// Loads a vector from an address of any alignment.
    ///
    /// # Safety
    /// `source` must be readable for `LANES` values.
    #[inline(always)]
    unsafe fn load_ptr(self, source: *const f32) -> Self::F32 {
        // SAFETY: the caller vouches for the extent, and a vector has the layout of `[f32; LANES]`.
        unsafe { source.cast::<Self::F32>().read_unaligned() }
    }

    /// Loads the first `LANES` values. Panics if there are fewer.
    #[inline(always)]
    fn load(self, source: &[f32]) -> Self::F32 {
        // SAFETY: slicing checked the extent.
        unsafe { self.load_ptr(source[..Self::LANES].as_ptr()) }
    }

    /// Loads up to `LANES` values, with zeros in the remaining lanes.
    #[inline(always)]
    fn load_partial(self, source: &[f32]) -> Self::F32 {
        self.load_padded(source, 0.0)
    }

    /// Loads up to `LANES` values, with `padding` in the remaining lanes.
    #[inline(always)]
    fn load_padded(self, source: &[f32], padding: f32) -> Self::F32 {
        if source.len() >= Self::LANES {
            return self.load(source);
        }
        // A fixed trip count keeps this from becoming a call to memcpy, which would spill the caller's vectors.
        let mut lanes = [padding; MAX_LANES];
        for (index, lane) in lanes[..Self::LANES].iter_mut().enumerate() {
            *lane = source.get(index).copied().unwrap_or(padding);
        }
        self.load(&lanes)
    }

    /// Loads `LANES` bfloat16 values and widens them.
    ///
    /// # Safety
    /// `source` must be readable for `LANES` values.
    #[inline(always)]
    unsafe fn load_bf16_ptr(self, source: *const u16) -> Self::F32 {
        // SAFETY: the caller vouches for the extent.
        unsafe { self.load_u16_ptr(source) }.shift_left(16).to_float_bits()
    }

    /// Loads `LANES` IEEE half-precision values and widens them.
    ///
    /// # Safety
    /// `source` must be readable for `LANES` values.
    #[inline(always)]
    unsafe fn load_f16_ptr(self, source: *const u16) -> Self::F32 {
        // SAFETY: the caller vouches for the extent.
        let half = unsafe { self.load_u16_ptr(source) };
        let sign = (half & self.splat_bits(0x8000)).shift_left(16);
        // Multiplying by 2^112 moves the exponent's bias from 15 to 127, and normalises subnormals.
        let magnitude = (half & self.splat_bits(0x7fff)).shift_left(13).to_float_bits() * self.splat(2f32.powi(112));
        let non_finite = (magnitude.to_bits() | self.splat_bits(0x7f80_0000)).to_float_bits();
        let widened = Self::F32::select(magnitude.lt(self.splat(65536.0)), magnitude, non_finite);
        (widened.to_bits() | sign).to_float_bits()
    }

    /// Loads `LANES` 16-bit values and extends them with zeros.
    ///
    /// # Safety
    /// `source` must be readable for `LANES` values.
    unsafe fn load_u16_ptr(self, source: *const u16) -> <Self::F32 as Vector>::Bits;
}

/// `+`, `-`, `*` and `/` with a `T` on the right, and their assigning forms.
pub trait Arithmetic<T>:
    Add<T, Output = Self>
    + Sub<T, Output = Self>
    + Mul<T, Output = Self>
    + Div<T, Output = Self>
    + AddAssign<T>
    + SubAssign<T>
    + MulAssign<T>
    + DivAssign<T>
    + Sized
{
}

/// Gives a vector the rest of its arithmetic, from its four operators on vectors.
macro_rules! arithmetic {
    ([$($generics:tt)*] $vector:ty) => {
        impl<$($generics)*> $crate::Arithmetic<f32> for $vector {}
        impl<$($generics)*> $crate::Arithmetic<Self> for $vector {}
        impl<$($generics)*> std::ops::Neg for $vector {
            type Output = Self;
            #[inline(always)]
            fn neg(self) -> Self {
                let sign = $crate::Simd::splat_bits($crate::Vector::simd(self), 0x8000_0000);
                $crate::Bits::to_float_bits($crate::Vector::to_bits(self) ^ sign)
            }
        }
        arithmetic!([$($generics)*] $vector, +, Add::add, AddAssign::add_assign);
        arithmetic!([$($generics)*] $vector, -, Sub::sub, SubAssign::sub_assign);
        arithmetic!([$($generics)*] $vector, *, Mul::mul, MulAssign::mul_assign);
        arithmetic!([$($generics)*] $vector, /, Div::div, DivAssign::div_assign);
    };
    ([$($generics:tt)*] $vector:ty, $sign:tt, $operator:ident::$method:ident, $assigning:ident::$assign:ident) => {
        impl<$($generics)*> std::ops::$operator<f32> for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: f32) -> Self { self $sign $crate::Simd::splat($crate::Vector::simd(self), other) }
        }
        impl<T, $($generics)*> std::ops::$assigning<T> for $vector where Self: std::ops::$operator<T, Output = Self> {
            #[inline(always)]
            fn $assign(&mut self, other: T) { *self = *self $sign other; }
        }
    };
}

/// `LANES` values of `f32`.
#[expect(private_bounds, reason = "only this crate can vouch for a level")]
pub trait Vector: Sealed + Copy + Arithmetic<Self> + Arithmetic<f32> + Neg<Output = Self> {
    /// The token of this vector's level.
    type Simd: Simd<F32 = Self>;
    /// The same lanes as 32-bit integers.
    type Bits: Bits<Float = Self>;
    /// One truth value per lane.
    type Mask: Mask;

    /// The token, whose existence this vector proves.
    fn simd(self) -> Self::Simd;

    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The square root.
    fn sqrt(self) -> Self;
    /// `if self < limit { limit } else { self }`: a NaN in `self` is kept, one in `limit` is ignored.
    fn at_least(self, limit: Self) -> Self;
    /// `if self > limit { limit } else { self }`: a NaN in `self` is kept, one in `limit` is ignored.
    fn at_most(self, limit: Self) -> Self;

    /// `self < other`; false for NaN.
    fn lt(self, other: Self) -> Self::Mask;
    /// `self <= other`; false for NaN.
    fn le(self, other: Self) -> Self::Mask;
    /// `self == other`; false for NaN.
    fn eq(self, other: Self) -> Self::Mask;
    /// `if_true` in the lanes where `mask` is set, `if_false` in the others.
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    /// The bits of each lane.
    fn to_bits(self) -> Self::Bits;
    /// Rounds to the nearest integer, ties to even. Below `i32`, gives its least value. Unspecified for NaN and above.
    fn round_to_int(self) -> Self::Bits;

    /// Stores past the cache. Call [`stream_fence`] before anything else reads or writes that memory.
    ///
    /// # Safety
    /// `target` must be writable for `LANES` values and aligned to the vector's size.
    #[inline(always)]
    unsafe fn stream_ptr(self, target: *mut f32) {
        // SAFETY: the caller vouches for the extent.
        unsafe { self.store_ptr(target) }
    }

    /// Stores to an address of any alignment.
    ///
    /// # Safety
    /// `target` must be writable for `LANES` values.
    #[inline(always)]
    unsafe fn store_ptr(self, target: *mut f32) {
        // SAFETY: the caller vouches for the extent, and a vector has the layout of `[f32; LANES]`.
        unsafe { target.cast::<Self>().write_unaligned(self) }
    }

    /// Stores to the first `LANES` places. Panics if there are fewer.
    #[inline(always)]
    fn store(self, target: &mut [f32]) {
        // SAFETY: slicing checked the extent.
        unsafe { self.store_ptr(target[..Self::Simd::LANES].as_mut_ptr()) }
    }

    /// Stores as many lanes as fit.
    #[inline(always)]
    fn store_partial(self, target: &mut [f32]) {
        if target.len() >= Self::Simd::LANES {
            return self.store(target);
        }
        for (index, &lane) in lanes(self)[..Self::Simd::LANES].iter().enumerate() {
            if let Some(place) = target.get_mut(index) {
                *place = lane;
            }
        }
    }

    /// Clears the sign bit.
    #[inline(always)]
    fn abs(self) -> Self {
        (self.to_bits() & self.simd().splat_bits(0x7fff_ffff)).to_float_bits()
    }

    /// The magnitude of `self` with the sign of `sign`.
    #[inline(always)]
    fn copysign(self, sign: Self) -> Self {
        (self.abs().to_bits() | (sign.to_bits() & self.simd().splat_bits(0x8000_0000))).to_float_bits()
    }

    /// The larger of the two; NaN if either is.
    #[inline(always)]
    fn max(self, other: Self) -> Self {
        Self::select(other.eq(other), self.at_least(other), other)
    }

    /// The smaller of the two; NaN if either is.
    #[inline(always)]
    fn min(self, other: Self) -> Self {
        Self::select(other.eq(other), self.at_most(other), other)
    }

    /// The sum of the lanes, added in a fixed tree.
    #[inline(always)]
    fn sum(self) -> f32 {
        fold(self, |a, b| a + b)
    }

    /// The largest lane; NaN if any is.
    #[inline(always)]
    fn max_lane(self) -> f32 {
        fold(self, |a, b| if a < b || b.is_nan() { b } else { a })
    }

    /// The smallest lane; NaN if any is.
    #[inline(always)]
    fn min_lane(self) -> f32 {
        fold(self, |a, b| if a > b || b.is_nan() { b } else { a })
    }
}

#[inline(always)]
fn lanes<V: Vector>(vector: V) -> [f32; MAX_LANES] {
    let mut lanes = [0.0; MAX_LANES];
    vector.store(&mut lanes);
    lanes
}

#[inline(always)]
fn fold<V: Vector>(vector: V, combine: impl Fn(f32, f32) -> f32) -> f32 {
    let mut lanes = lanes(vector);
    for half in [8, 4, 2, 1] {
        if half < V::Simd::LANES {
            for index in 0..half {
                lanes[index] = combine(lanes[index], lanes[index + half]);
            }
        }
    }
    lanes[0]
}

/// `LANES` 32-bit integers. Addition and subtraction wrap.
#[expect(private_bounds, reason = "only this crate can vouch for a level")]
pub trait Bits:
    Sealed
    + Copy
    + Add<Output = Self>
    + Sub<Output = Self>
    + BitAnd<Output = Self>
    + BitOr<Output = Self>
    + BitXor<Output = Self>
{
    /// The vector of the same level.
    type Float;

    /// Shifts left by `count`, which is below 32.
    fn shift_left(self, count: u32) -> Self;
    /// Shifts right by `count`, which is below 32, copying the sign bit.
    fn shift_right(self, count: u32) -> Self;
    /// The floats with these bits.
    fn to_float_bits(self) -> Self::Float;
    /// The floats nearest to these signed integers.
    fn to_float(self) -> Self::Float;
    /// Takes each lane as two signed 16-bit values, and gives `self.0 * other.0 + self.1 * other.1`, wrapping.
    fn dot_i16_pairs(self, other: Self) -> Self;
}

/// One truth value per lane.
#[expect(private_bounds, reason = "only this crate can vouch for a level")]
pub trait Mask: Sealed + Copy + BitAnd<Output = Self> + BitOr<Output = Self> {
    /// Whether any lane is set.
    fn any(self) -> bool;
    /// Whether every lane is set.
    fn all(self) -> bool;
}

/// Asks for the cache line at `address`, which need not be valid.
#[inline(always)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64, and a prefetch never faults.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(address.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Orders this thread's streaming stores before its later memory accesses.
#[inline(always)]
pub fn stream_fence() {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_sfence();
    }
}
