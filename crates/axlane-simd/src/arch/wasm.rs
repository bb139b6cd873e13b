//! Four lanes with WebAssembly's `simd128`. A module has it or fails to load, so there is nothing to detect.

use std::arch::wasm32::*;

use crate::{Bits, Mask, Simd, Vector};

token!(Token);
wrapper!(F32(v128) { Add::add = f32x4_add, Sub::sub = f32x4_sub, Mul::mul = f32x4_mul, Div::div = f32x4_div });
wrapper!(I32(v128) {
    Add::add = i32x4_add,
    Sub::sub = i32x4_sub,
    BitAnd::bitand = v128_and,
    BitOr::bitor = v128_or,
    BitXor::bitxor = v128_xor,
});
wrapper!(Flags(v128) { BitAnd::bitand = v128_and, BitOr::bitor = v128_or });

impl Simd for Token {
    level_facts!(Wasm, lanes: 4, registers: 16, fma: false);
    type F32 = F32;

    intrinsics! { fn splat(self, value: f32) -> F32 { F32(f32x4_splat(value)) } }

    #[inline(always)]
    unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
        // SAFETY: the caller vouches for the eight bytes that are read.
        unsafe { I32(u32x4_load_extend_u16x4(source)) }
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
        fn sqrt(self) -> Self { Self(f32x4_sqrt(self.0)) }
        // These give their first operand when either is NaN.
        fn at_least(self, limit: Self) -> Self { Self(f32x4_pmax(self.0, limit.0)) }
        fn at_most(self, limit: Self) -> Self { Self(f32x4_pmin(self.0, limit.0)) }
        fn lt(self, other: Self) -> Flags { Flags(f32x4_lt(self.0, other.0)) }
        fn le(self, other: Self) -> Flags { Flags(f32x4_le(self.0, other.0)) }
        fn eq(self, other: Self) -> Flags { Flags(f32x4_eq(self.0, other.0)) }
        fn select(mask: Flags, if_true: Self, if_false: Self) -> Self { Self(v128_bitselect(if_true.0, if_false.0, mask.0)) }
        fn to_bits(self) -> I32 { I32(self.0) }
        fn round_to_int(self) -> I32 { I32(i32x4_trunc_sat_f32x4(f32x4_nearest(self.0))) }
    }
}

impl Bits for I32 {
    type Float = F32;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self { Self(i32x4_shl(self.0, count)) }
        fn shift_right(self, count: u32) -> Self { Self(i32x4_shr(self.0, count)) }
        fn to_float_bits(self) -> F32 { F32(self.0) }
        fn to_float(self) -> F32 { F32(f32x4_convert_i32x4(self.0)) }
        fn dot_i16_pairs(self, other: Self) -> Self { Self(i32x4_dot_i16x8(self.0, other.0)) }
    }
}

impl Mask for Flags {
    intrinsics! {
        fn any(self) -> bool { v128_any_true(self.0) }
        fn all(self) -> bool { i32x4_all_true(self.0) }
    }
}
