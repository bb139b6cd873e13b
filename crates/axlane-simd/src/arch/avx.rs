//! Eight lanes. AVX and AVX2 share their float instructions; they differ in integer arithmetic, FMA and F16C.

/// Expands in a module that defines `Token`, `mul_add` and the integer functions.
macro_rules! eight_lanes {
    () => {
        wrapper!(F32(__m256) {
            Add::add = _mm256_add_ps,
            Sub::sub = _mm256_sub_ps,
            Mul::mul = _mm256_mul_ps,
            Div::div = _mm256_div_ps,
        });
        wrapper!(I32(__m256i) {
            Add::add = add_i32,
            Sub::sub = sub_i32,
            BitAnd::bitand = and,
            BitOr::bitor = or,
            BitXor::bitxor = xor,
        });
        wrapper!(Flags(__m256) { BitAnd::bitand = _mm256_and_ps, BitOr::bitor = _mm256_or_ps });

        arithmetic!([] F32);

        impl crate::Vector for F32 {
            type Simd = Token;
            type Bits = I32;
            type Mask = Flags;

            intrinsics! {
                fn simd(self) -> Token { Token(()) }
                fn mul_add(self, factor: Self, addend: Self) -> Self { Self(mul_add(self.0, factor.0, addend.0)) }
                fn sqrt(self) -> Self { Self(_mm256_sqrt_ps(self.0)) }
                // VMAXPS and VMINPS give their second operand when either is NaN.
                fn at_least(self, limit: Self) -> Self { Self(_mm256_max_ps(limit.0, self.0)) }
                fn at_most(self, limit: Self) -> Self { Self(_mm256_min_ps(limit.0, self.0)) }
                fn lt(self, other: Self) -> Flags { Flags(_mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0)) }
                fn le(self, other: Self) -> Flags { Flags(_mm256_cmp_ps::<_CMP_LE_OQ>(self.0, other.0)) }
                fn eq(self, other: Self) -> Flags { Flags(_mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0)) }
                fn select(mask: Flags, if_true: Self, if_false: Self) -> Self {
                    Self(_mm256_blendv_ps(if_false.0, if_true.0, mask.0))
                }
                fn to_bits(self) -> I32 { I32(_mm256_castps_si256(self.0)) }
                fn round_to_int(self) -> I32 { I32(_mm256_cvtps_epi32(self.0)) }
            }

            #[inline(always)]
            unsafe fn stream_ptr(self, target: *mut f32) {
                // SAFETY: `self` proves AVX; the caller vouches for the extent and the alignment.
                unsafe { _mm256_stream_ps(target, self.0) }
            }
        }

        impl crate::Bits for I32 {
            type Float = F32;

            intrinsics! {
                fn shift_left(self, count: u32) -> Self { Self(shift_left(self.0, _mm_cvtsi32_si128(count as i32))) }
                fn shift_right(self, count: u32) -> Self { Self(shift_right(self.0, _mm_cvtsi32_si128(count as i32))) }
                fn to_float_bits(self) -> F32 { F32(_mm256_castsi256_ps(self.0)) }
                fn to_float(self) -> F32 { F32(_mm256_cvtepi32_ps(self.0)) }
                fn dot_i16_pairs(self, other: Self) -> Self { Self(dot_i16_pairs(self.0, other.0)) }
            }
        }

        impl crate::Mask for Flags {
            intrinsics! {
                fn any(self) -> bool { _mm256_movemask_ps(self.0) != 0 }
                fn all(self) -> bool { _mm256_movemask_ps(self.0) == 0xff }
            }
        }
    };
}

/// Expands in an `impl Simd`. Masked stores get no such treatment, since they are slow on AMD.
macro_rules! masked_load {
    () => {
        #[inline(always)]
        fn load_padded(self, source: &[f32], padding: f32) -> F32 {
            static WINDOW: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
            match source.len() {
                // The address of an empty slice may be unmapped, and suppressing that fault takes long.
                0 => self.splat(padding),
                // SAFETY: `self` proves AVX, the mask lies in `WINDOW`, and lanes outside the mask are not read.
                len @ 1..8 => unsafe {
                    let mask = _mm256_loadu_si256(WINDOW.as_ptr().add(8 - len).cast());
                    let rest = _mm256_andnot_ps(_mm256_castsi256_ps(mask), _mm256_set1_ps(padding));
                    F32(_mm256_or_ps(_mm256_maskload_ps(source.as_ptr(), mask), rest))
                },
                _ => self.load(source),
            }
        }
    };
}

pub(super) mod with_avx2 {
    use std::arch::x86_64::{
        _mm256_add_epi32 as add_i32, _mm256_and_si256 as and, _mm256_fmadd_ps as mul_add,
        _mm256_madd_epi16 as dot_i16_pairs, _mm256_or_si256 as or, _mm256_sll_epi32 as shift_left,
        _mm256_sra_epi32 as shift_right, _mm256_sub_epi32 as sub_i32, _mm256_xor_si256 as xor, *,
    };

    token!(Token, is_x86_feature_detected: "avx2", "fma", "f16c");
    eight_lanes!();

    impl crate::Simd for Token {
        level_facts!(Avx2, lanes: 8, registers: 16, fma: true);
        type F32 = F32;

        intrinsics! { fn splat(self, value: f32) -> F32 { F32(_mm256_set1_ps(value)) } }
        masked_load!();

        #[inline(always)]
        unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
            // SAFETY: `self` proves AVX2; the caller vouches for the extent.
            unsafe { I32(_mm256_cvtepu16_epi32(_mm_loadu_si128(source.cast()))) }
        }

        #[inline(always)]
        unsafe fn load_f16_ptr(self, source: *const u16) -> F32 {
            // SAFETY: `self` proves F16C; the caller vouches for the extent.
            unsafe { F32(_mm256_cvtph_ps(_mm_loadu_si128(source.cast()))) }
        }
    }
}

pub(super) mod without_avx2 {
    use std::arch::x86_64::*;

    token!(Token, is_x86_feature_detected: "avx");
    eight_lanes!();

    impl crate::Simd for Token {
        level_facts!(Avx, lanes: 8, registers: 16, fma: false);
        type F32 = F32;

        intrinsics! { fn splat(self, value: f32) -> F32 { F32(_mm256_set1_ps(value)) } }
        masked_load!();

        #[inline(always)]
        unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
            // SAFETY: `self` proves AVX; the caller vouches for the extent.
            unsafe {
                let (values, zero) = (_mm_loadu_si128(source.cast()), _mm_setzero_si128());
                I32(_mm256_set_m128i(_mm_unpackhi_epi16(values, zero), _mm_unpacklo_epi16(values, zero)))
            }
        }
    }

    macro_rules! emulated {
        ($(fn $name:ident($($parameter:ident: $type:ty),*) -> $result:ty $body:block)*) => {$(
            #[inline]
            #[target_feature(enable = "avx")]
            fn $name($($parameter: $type),*) -> $result $body
        )*};
    }

    // AVX has no 256-bit integer instructions: arithmetic goes by halves, and logic through the float unit.
    emulated! {
        fn low(a: __m256i) -> __m128i { _mm256_castsi256_si128(a) }
        fn high(a: __m256i) -> __m128i { _mm256_extractf128_si256::<1>(a) }
        fn float(a: __m256i) -> __m256 { _mm256_castsi256_ps(a) }
        fn mul_add(a: __m256, b: __m256, c: __m256) -> __m256 { _mm256_add_ps(_mm256_mul_ps(a, b), c) }
        fn and(a: __m256i, b: __m256i) -> __m256i { _mm256_castps_si256(_mm256_and_ps(float(a), float(b))) }
        fn or(a: __m256i, b: __m256i) -> __m256i { _mm256_castps_si256(_mm256_or_ps(float(a), float(b))) }
        fn xor(a: __m256i, b: __m256i) -> __m256i { _mm256_castps_si256(_mm256_xor_ps(float(a), float(b))) }
        fn add_i32(a: __m256i, b: __m256i) -> __m256i {
            _mm256_set_m128i(_mm_add_epi32(high(a), high(b)), _mm_add_epi32(low(a), low(b)))
        }
        fn sub_i32(a: __m256i, b: __m256i) -> __m256i {
            _mm256_set_m128i(_mm_sub_epi32(high(a), high(b)), _mm_sub_epi32(low(a), low(b)))
        }
        fn dot_i16_pairs(a: __m256i, b: __m256i) -> __m256i {
            _mm256_set_m128i(_mm_madd_epi16(high(a), high(b)), _mm_madd_epi16(low(a), low(b)))
        }
        fn shift_left(a: __m256i, count: __m128i) -> __m256i {
            _mm256_set_m128i(_mm_sll_epi32(high(a), count), _mm_sll_epi32(low(a), count))
        }
        fn shift_right(a: __m256i, count: __m128i) -> __m256i {
            _mm256_set_m128i(_mm_sra_epi32(high(a), count), _mm_sra_epi32(low(a), count))
        }
    }
}
