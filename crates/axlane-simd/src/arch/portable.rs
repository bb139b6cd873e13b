//! Vectors as plain arrays: the scalar level, and the 16-lane stand-in for AVX-512.

macro_rules! array_level {
    ($level:ident, lanes: $lanes:literal, registers: $registers:literal, $inline:meta) => {
        use std::ops;

        use crate::{Bits, Mask, Simd, Vector};

        token!(Token);
        wrapper!(F32([f32; $lanes]) {
            Add::add = |a, b| zip(a, b, ops::Add::add),
            Sub::sub = |a, b| zip(a, b, ops::Sub::sub),
            Mul::mul = |a, b| zip(a, b, ops::Mul::mul),
            Div::div = |a, b| zip(a, b, ops::Div::div),
        });
        wrapper!(I32([i32; $lanes]) {
            Add::add = |a, b| zip(a, b, i32::wrapping_add),
            Sub::sub = |a, b| zip(a, b, i32::wrapping_sub),
            BitAnd::bitand = |a, b| zip(a, b, ops::BitAnd::bitand),
            BitOr::bitor = |a, b| zip(a, b, ops::BitOr::bitor),
            BitXor::bitxor = |a, b| zip(a, b, ops::BitXor::bitxor),
        });
        wrapper!(Flags([bool; $lanes]) {
            BitAnd::bitand = |a, b| zip(a, b, ops::BitAnd::bitand),
            BitOr::bitor = |a, b| zip(a, b, ops::BitOr::bitor),
        });

        #[$inline]
        fn zip<T: Copy, R>(a: [T; $lanes], b: [T; $lanes], f: impl Fn(T, T) -> R) -> [R; $lanes] {
            std::array::from_fn(|lane| f(a[lane], b[lane]))
        }

        #[$inline]
        fn map<T: Copy, R>(a: [T; $lanes], f: impl Fn(T) -> R) -> [R; $lanes] {
            a.map(f)
        }

        impl Simd for Token {
            level_facts!($level, lanes: $lanes, registers: $registers, fma: false);
            type F32 = F32;

            intrinsics! { fn splat(self, value: f32) -> F32 { F32([value; $lanes]) } }

            #[inline(always)]
            unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
                // SAFETY: the caller vouches for the extent.
                I32(map(unsafe { source.cast::<[u16; $lanes]>().read_unaligned() }, i32::from))
            }
        }

        arithmetic!([] F32);

        impl Vector for F32 {
            type Simd = Token;
            type Bits = I32;
            type Mask = Flags;

            intrinsics! {
                fn simd(self) -> Token { Token(()) }
                fn mul_add(self, factor: Self, addend: Self) -> Self { self * factor + addend }
                fn sqrt(self) -> Self { Self(map(self.0, f32::sqrt)) }
                fn at_least(self, limit: Self) -> Self { Self(zip(self.0, limit.0, |x, l| if x < l { l } else { x })) }
                fn at_most(self, limit: Self) -> Self { Self(zip(self.0, limit.0, |x, l| if x > l { l } else { x })) }
                fn lt(self, other: Self) -> Flags { Flags(zip(self.0, other.0, |a, b| a < b)) }
                fn le(self, other: Self) -> Flags { Flags(zip(self.0, other.0, |a, b| a <= b)) }
                fn eq(self, other: Self) -> Flags { Flags(zip(self.0, other.0, |a, b| a == b)) }
                fn to_bits(self) -> I32 { I32(map(self.0, |x| x.to_bits() as i32)) }
                fn round_to_int(self) -> I32 { I32(map(self.0, |x| x.round_ties_even() as i32)) }
            }

            #[$inline]
            fn select(mask: Flags, if_true: Self, if_false: Self) -> Self {
                Self(std::array::from_fn(|lane| if mask.0[lane] { if_true.0[lane] } else { if_false.0[lane] }))
            }
        }

        impl Bits for I32 {
            type Float = F32;

            intrinsics! {
                fn shift_left(self, count: u32) -> Self { Self(map(self.0, |x| x << count)) }
                fn shift_right(self, count: u32) -> Self { Self(map(self.0, |x| x >> count)) }
                fn to_float_bits(self) -> F32 { F32(map(self.0, |x| f32::from_bits(x as u32))) }
                fn to_float(self) -> F32 { F32(map(self.0, |x| x as f32)) }
                fn dot_i16_pairs(self, other: Self) -> Self {
                    let low = |x: i32| i32::from(x as i16);
                    Self(zip(self.0, other.0, |a, b| (low(a) * low(b)).wrapping_add((a >> 16) * (b >> 16))))
                }
            }
        }

        impl Mask for Flags {
            intrinsics! {
                fn any(self) -> bool { self.0.contains(&true) }
                fn all(self) -> bool { !self.0.contains(&false) }
            }
        }
    };
}

pub(super) mod scalar {
    array_level!(Scalar, lanes: 1, registers: 16, inline(always));
}

// Unrolling sixteen lanes into every kernel would double the time that tests take to compile.
#[cfg(feature = "stand-in")]
pub(super) mod stand_in {
    array_level!(StandIn16, lanes: 16, registers: 32, inline(never));
}
