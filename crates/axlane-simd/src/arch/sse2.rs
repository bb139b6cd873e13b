//! Four lanes with SSE2.

use std::arch::x86_64::*;

use crate::{Bits, Mask, Simd, Vector};

token!(Token, is_x86_feature_detected: "sse2");
wrapper!(F32(__m128) { Add::add = _mm_add_ps, Sub::sub = _mm_sub_ps, Mul::mul = _mm_mul_ps, Div::div = _mm_div_ps });
wrapper!(I32(__m128i) {
    Add::add = _mm_add_epi32,
    Sub::sub = _mm_sub_epi32,
    BitAnd::bitand = _mm_and_si128,
    BitOr::bitor = _mm_or_si128,
    BitXor::bitxor = _mm_xor_si128,
});
wrapper!(Flags(__m128) { BitAnd::bitand = _mm_and_ps, BitOr::bitor = _mm_or_ps });

impl Simd for Token {
    level_facts!(Sse2, lanes: 4, registers: 16, fma: false);
    type F32 = F32;

    intrinsics! { fn splat(self, value: f32) -> F32 { F32(_mm_set1_ps(value)) } }

    #[inline(always)]
    unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
        // SAFETY: the caller vouches for the eight bytes that are read.
        unsafe { I32(_mm_unpacklo_epi16(_mm_loadl_epi64(source.cast()), _mm_setzero_si128())) }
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
        fn sqrt(self) -> Self { Self(_mm_sqrt_ps(self.0)) }
        // MAXPS and MINPS give their second operand when either is NaN.
        fn at_least(self, limit: Self) -> Self { Self(_mm_max_ps(limit.0, self.0)) }
        fn at_most(self, limit: Self) -> Self { Self(_mm_min_ps(limit.0, self.0)) }
        fn lt(self, other: Self) -> Flags { Flags(_mm_cmplt_ps(self.0, other.0)) }
        fn le(self, other: Self) -> Flags { Flags(_mm_cmple_ps(self.0, other.0)) }
        fn eq(self, other: Self) -> Flags { Flags(_mm_cmpeq_ps(self.0, other.0)) }
        fn select(mask: Flags, if_true: Self, if_false: Self) -> Self {
            Self(_mm_or_ps(_mm_and_ps(mask.0, if_true.0), _mm_andnot_ps(mask.0, if_false.0)))
        }
        fn to_bits(self) -> I32 { I32(_mm_castps_si128(self.0)) }
        fn round_to_int(self) -> I32 { I32(_mm_cvtps_epi32(self.0)) }
    }

    #[inline(always)]
    unsafe fn stream_ptr(self, target: *mut f32) {
        // SAFETY: the caller vouches for the extent and the alignment.
        unsafe { _mm_stream_ps(target, self.0) }
    }
}

impl Bits for I32 {
    type Float = F32;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self { Self(_mm_sll_epi32(self.0, _mm_cvtsi32_si128(count as i32))) }
        fn shift_right(self, count: u32) -> Self { Self(_mm_sra_epi32(self.0, _mm_cvtsi32_si128(count as i32))) }
        fn to_float_bits(self) -> F32 { F32(_mm_castsi128_ps(self.0)) }
        fn to_float(self) -> F32 { F32(_mm_cvtepi32_ps(self.0)) }
        fn dot_i16_pairs(self, other: Self) -> Self { Self(_mm_madd_epi16(self.0, other.0)) }
    }
}

impl Mask for Flags {
    intrinsics! {
        fn any(self) -> bool { _mm_movemask_ps(self.0) != 0 }
        fn all(self) -> bool { _mm_movemask_ps(self.0) == 0xf }
    }
}
