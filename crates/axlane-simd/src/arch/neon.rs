//! Four lanes with NEON.

use std::arch::aarch64::*;

use crate::{Bits, Mask, Simd, Vector};

token!(Token, is_aarch64_feature_detected: "neon");
wrapper!(F32(float32x4_t) { Add::add = vaddq_f32, Sub::sub = vsubq_f32, Mul::mul = vmulq_f32, Div::div = vdivq_f32 });
wrapper!(I32(int32x4_t) {
    Add::add = vaddq_s32,
    Sub::sub = vsubq_s32,
    BitAnd::bitand = vandq_s32,
    BitOr::bitor = vorrq_s32,
    BitXor::bitxor = veorq_s32,
});
wrapper!(Flags(uint32x4_t) { BitAnd::bitand = vandq_u32, BitOr::bitor = vorrq_u32 });

impl Simd for Token {
    level_facts!(Neon, lanes: 4, registers: 32, fma: true);
    type F32 = F32;

    intrinsics! { fn splat(self, value: f32) -> F32 { F32(vdupq_n_f32(value)) } }

    #[inline(always)]
    unsafe fn load_u16_ptr(self, source: *const u16) -> I32 {
        // SAFETY: `self` proves NEON; the caller vouches for the extent.
        unsafe { I32(vreinterpretq_s32_u32(vmovl_u16(source.cast::<uint16x4_t>().read_unaligned()))) }
    }
}

arithmetic!([] F32);

impl Vector for F32 {
    type Simd = Token;
    type Bits = I32;
    type Mask = Flags;

    intrinsics! {
        fn simd(self) -> Token { Token(()) }
        fn mul_add(self, factor: Self, addend: Self) -> Self { Self(vfmaq_f32(addend.0, self.0, factor.0)) }
        fn sqrt(self) -> Self { Self(vsqrtq_f32(self.0)) }
        // FMAX and FMIN would also pass on a NaN in the limit.
        fn at_least(self, limit: Self) -> Self { Self::select(self.lt(limit), limit, self) }
        fn at_most(self, limit: Self) -> Self { Self::select(limit.lt(self), limit, self) }
        fn lt(self, other: Self) -> Flags { Flags(vcltq_f32(self.0, other.0)) }
        fn le(self, other: Self) -> Flags { Flags(vcleq_f32(self.0, other.0)) }
        fn eq(self, other: Self) -> Flags { Flags(vceqq_f32(self.0, other.0)) }
        fn select(mask: Flags, if_true: Self, if_false: Self) -> Self { Self(vbslq_f32(mask.0, if_true.0, if_false.0)) }
        fn to_bits(self) -> I32 { I32(vreinterpretq_s32_f32(self.0)) }
        fn round_to_int(self) -> I32 { I32(vcvtnq_s32_f32(self.0)) }
    }
}

impl Bits for I32 {
    type Float = F32;

    intrinsics! {
        fn shift_left(self, count: u32) -> Self { Self(vshlq_s32(self.0, vdupq_n_s32(count as i32))) }
        fn shift_right(self, count: u32) -> Self { Self(vshlq_s32(self.0, vdupq_n_s32(-(count as i32)))) }
        fn to_float_bits(self) -> F32 { F32(vreinterpretq_f32_s32(self.0)) }
        fn to_float(self) -> F32 { F32(vcvtq_f32_s32(self.0)) }
        fn dot_i16_pairs(self, other: Self) -> Self {
            let (a, b) = (vreinterpretq_s16_s32(self.0), vreinterpretq_s16_s32(other.0));
            Self(vpaddq_s32(vmull_s16(vget_low_s16(a), vget_low_s16(b)), vmull_high_s16(a, b)))
        }
    }
}

impl Mask for Flags {
    intrinsics! {
        fn any(self) -> bool { vmaxvq_u32(self.0) != 0 }
        fn all(self) -> bool { vminvq_u32(self.0) != 0 }
    }
}
