//! Sixteen lanes with AVX-512.

use std::{arch::x86_64::*, ops};

use crate::{Bits, Mask, Simd, Vector};

token!(Token, is_x86_feature_detected: "avx512f", "avx512bw", "avx512dq", "avx512vl");
wrapper!(F32(__m512) {
    Add::add = _mm512_add_ps,
    Sub::sub = _mm512_sub_ps,
    Mul::mul = _mm512_mul_ps,
    Div::div = _mm512_div_ps,
});
wrapper!(I32(__m512i) {
    Add::add = _mm512_add_epi32,
    Sub::sub = _mm512_sub_epi32,
    BitAnd::bitand = _mm512_and_si512,
    BitOr::bitor = _mm512_or_si512,
    BitXor::bitxor = _mm512_xor_si512,
});
wrapper!(Flags(__mmask16) { BitAnd::bitand = ops::BitAnd::bitand, BitOr::bitor = ops::BitOr::bitor });

/// The mask of the first `count` lanes.
#[inline(always)]
fn first_lanes(count: usize) -> __mmask16 {
    ((1u32 << count.min(16)) - 1) as __mmask16
}

impl Simd for Token {
    level_facts!(Avx512, lanes: 16, registers: 32, fma: true);
    type F32 = F32;

    intrinsics! { fn splat(self, value: f32) -> F32 { F32(_mm512_set1_ps(value)) } }

    #[inline(always)]
    fn load_padded(self, source: &[f32], padding: f32) -> F32 {
        // SAFETY: `self` proves AVX-512, and lanes outside the mask are not read.
        unsafe { F32(_mm512_mask_loadu_ps(_mm512_set1_ps(padding), first_lanes(source.len()), source.as_ptr())) }
    }

    #[inline(always)]
    unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
        // SAFETY: `self` proves AVX-512; the caller vouches for the extent.
        unsafe { I32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(source.cast()))) }
    }

    #[inline(always)]
    unsafe fn load_f16_ptr(self, source: *const u16) -> F32 {
        // SAFETY: `self` proves AVX-512; the caller vouches for the extent.
        unsafe { F32(_mm512_cvtph_ps(_mm256_loadu_si256(source.cast()))) }
    }
}

arithmetic!([] F32);

impl Vector for F32 {
    type Simd = Token;
    type Bits = I32;
    type Mask = Flags;

    intrinsics! {
        fn simd(self) -> Token { Token(()) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(_mm512_fmadd_ps(self.0, factor.0, addend.0)) }
        fn sqrt(self) -> Self { Self(_mm512_sqrt_ps(self.0)) }
        // VMAXPS and VMINPS give their second operand when either is NaN.
        fn at_least(self, limit: Self) -> Self { Self(_mm512_max_ps(limit.0, self.0)) }
        fn at_most(self, limit: Self) -> Self { Self(_mm512_min_ps(limit.0, self.0)) }
        fn lt(self, other: Self) -> Flags { Flags(_mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0)) }
        fn le(self, other: Self) -> Flags { Flags(_mm512_cmp_ps_mask::<_CMP_LE_OQ>(self.0, other.0)) }
        fn eq(self, other: Self) -> Flags { Flags(_mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0)) }
        fn select(mask: Flags, if_true: Self, if_false: Self) -> Self {
            Self(_mm512_mask_blend_ps(mask.0, if_false.0, if_true.0))
        }
        fn to_bits(self) -> I32 { I32(_mm512_castps_si512(self.0)) }
        fn round_to_int(self) -> I32 { I32(_mm512_cvtps_epi32(self.0)) }
    }

    #[inline(always)]
    fn store_partial(self, target: &mut [f32]) {
        // SAFETY: `self` proves AVX-512, and lanes outside the mask are not written.
        unsafe { _mm512_mask_storeu_ps(target.as_mut_ptr(), first_lanes(target.len()), self.0) }
    }

    #[inline(always)]
    unsafe fn stream_ptr(self, target: *mut f32) {
        // SAFETY: `self` proves AVX-512; the caller vouches for the extent and the alignment.
        unsafe { _mm512_stream_ps(target, self.0) }
    }
}

impl Bits for I32 {
    type Float = F32;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self { Self(_mm512_sll_epi32(self.0, _mm_cvtsi32_si128(count as i32))) }
        fn shift_right(self, count: u32) -> Self { Self(_mm512_sra_epi32(self.0, _mm_cvtsi32_si128(count as i32))) }
        fn to_float_bits(self) -> F32 { F32(_mm512_castsi512_ps(self.0)) }
        fn to_float(self) -> F32 { F32(_mm512_cvtepi32_ps(self.0)) }
        fn dot_i16_pairs(self, other: Self) -> Self { Self(_mm512_madd_epi16(self.0, other.0)) }
    }
}

impl Mask for Flags {
    intrinsics! {
        fn any(self) -> bool { self.0 != 0 }
        fn all(self) -> bool { self.0 == 0xffff }
    }
}
