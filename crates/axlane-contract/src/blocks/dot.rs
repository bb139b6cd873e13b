//! The instructions that sum products of bytes.

use axlane_simd::{Isa, Simd, SimdOp};

use crate::bytes::{Unit, Words};

impl Unit {
    /// The sum to start from, so that it ends as that of codes less `centre`, or of signed levels.
    ///
    /// `sums` has the activations that meet each byte of a lane.
    #[inline(always)]
    pub(super) fn start(self, centre: Option<u8>, sums: [i32; 4]) -> u32 {
        let less = |centre: u8, sum: i32| (-i32::from(centre) * sum) as u32;
        let [low, high] = [sums[0] + sums[1], sums[2] + sums[3]];
        match self {
            Self::Pairs => centre.map_or(0, |centre| less(centre, low) & 0xffff | less(centre, high) << 16),
            Self::Vnni => less(centre.unwrap_or(128), low + high),
            Self::Dot => less(centre.unwrap_or(0), low + high),
        }
    }
}

/// One unit's steps. Activations lie within ±127.
///
/// # Safety
/// The CPU must have the unit at the level `S`.
pub(super) trait Dot {
    /// Adds the products by codes below 64. The sum may be two of 16 bits, which wrap.
    unsafe fn add_narrow<S: Simd>(sum: Words<S>, codes: Words<S>, a: Words<S>) -> Words<S>;

    /// Makes such a sum one of 32 bits.
    #[inline(always)]
    fn widen<S: Simd>(_: S, sum: Words<S>) -> Words<S> {
        sum
    }

    /// Adds the products by signed bytes to a sum of 32 bits.
    unsafe fn add_signed<S: Simd>(simd: S, sum: Words<S>, levels: Words<S>, a: Words<S>) -> Words<S>;
}

/// A computation that is compiled for every unit.
pub(super) trait DotOp {
    /// Implementations must be `#[inline(always)]`.
    ///
    /// # Safety
    /// The CPU must have the unit, and the operation's own conditions must hold.
    unsafe fn run<S: Simd, D: Dot>(self, simd: S);
}

/// # Safety
/// `unit` must be that of `isa`, and the operation's own conditions must hold.
pub(super) unsafe fn dispatch(isa: Isa, unit: Unit, op: impl DotOp) {
    struct OnUnit<Op>(Unit, Op);

    impl<Op: DotOp> SimdOp for OnUnit<Op> {
        type Output = ();

        #[inline(always)]
        fn run<S: Simd>(self, simd: S) {
            #[cfg(target_arch = "x86_64")]
            if const { matches!(S::LEVEL, axlane_simd::Level::Avx2 | axlane_simd::Level::Avx512) } {
                // SAFETY: `dispatch`'s caller vouches for the unit and the operation.
                return unsafe { x86::enter(simd, self.0, self.1) };
            }
            #[cfg(target_arch = "aarch64")]
            if const { matches!(S::LEVEL, axlane_simd::Level::Neon) } {
                // SAFETY: as above.
                return unsafe { arm::enter(simd, self.1) };
            }
            unreachable!("{} has no {} unit", S::LEVEL, self.0.name())
        }
    }

    isa.dispatch(OnUnit(unit, op));
}

#[cfg(target_arch = "x86_64")]
mod x86 {
    use std::{arch::x86_64::*, mem::transmute_copy};

    use axlane_simd::Bits;

    use super::{Dot, DotOp, Simd, Unit, Words};
    use crate::bytes::{native, opaque};

    #[inline(always)]
    pub(super) unsafe fn enter<S: Simd>(simd: S, unit: Unit, op: impl DotOp) {
        #[target_feature(enable = "avx2,fma,f16c,avxvnni")]
        unsafe fn narrow<S: Simd>(simd: S, op: impl DotOp) {
            // SAFETY: the caller vouches for both.
            unsafe { op.run::<S, Vnni>(simd) }
        }

        #[target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl,avx512vnni")]
        unsafe fn wide<S: Simd>(simd: S, op: impl DotOp) {
            // SAFETY: the caller vouches for both.
            unsafe { op.run::<S, Vnni>(simd) }
        }

        // SAFETY: the caller vouches for the unit and the operation.
        unsafe {
            if unit == Unit::Pairs {
                op.run::<S, Pairs>(simd);
            } else if const { S::LANES == 16 } {
                wide(simd, op);
            } else {
                narrow(simd, op);
            }
        }
    }

    /// AVX-512's stand-in for `vpsignb`. It keeps `a` where `signs` is zero, which a product by zero cannot tell.
    #[inline]
    #[target_feature(enable = "avx512bw")]
    fn sign_512(a: __m512i, signs: __m512i) -> __m512i {
        _mm512_mask_sub_epi8(a, _mm512_movepi8_mask(signs), _mm512_setzero_si512(), a)
    }

    struct Pairs;

    impl Dot for Pairs {
        #[inline(always)]
        unsafe fn add_narrow<S: Simd>(sum: Words<S>, codes: Words<S>, a: Words<S>) -> Words<S> {
            // SAFETY: the caller vouches for the level.
            unsafe {
                let products = native!(_mm256_maddubs_epi16 | _mm512_maddubs_epi16(codes, a));
                let sum = native!(_mm256_add_epi16 | _mm512_add_epi16(sum, products));
                opaque::<S>(sum)
            }
        }

        #[inline(always)]
        fn widen<S: Simd>(simd: S, sum: Words<S>) -> Words<S> {
            sum.dot_i16_pairs(simd.splat_bits(0x0001_0001))
        }

        #[inline(always)]
        unsafe fn add_signed<S: Simd>(simd: S, sum: Words<S>, levels: Words<S>, a: Words<S>) -> Words<S> {
            // SAFETY: the caller vouches for the level.
            unsafe {
                // With the signs moved to the activations, two products are at most 2 * 128 * 127.
                let magnitudes = native!(_mm256_abs_epi8 | _mm512_abs_epi8(levels));
                let signed = native!(_mm256_sign_epi8 | sign_512(a, levels));
                let products = native!(_mm256_maddubs_epi16 | _mm512_maddubs_epi16(magnitudes, signed));
                let sum = sum + Self::widen(simd, products);
                opaque::<S>(sum)
            }
        }
    }

    struct Vnni;

    impl Dot for Vnni {
        #[inline(always)]
        unsafe fn add_narrow<S: Simd>(sum: Words<S>, codes: Words<S>, a: Words<S>) -> Words<S> {
            // SAFETY: the caller vouches for the extension.
            unsafe { native!(_mm256_dpbusd_avx_epi32 | _mm512_dpbusd_epi32(sum, codes, a)) }
        }

        #[inline(always)]
        unsafe fn add_signed<S: Simd>(simd: S, sum: Words<S>, levels: Words<S>, a: Words<S>) -> Words<S> {
            // SAFETY: the caller vouches for the extension.
            unsafe { Self::add_narrow::<S>(sum, levels ^ simd.splat_bits(0x8080_8080), a) }
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod arm {
    use std::{
        arch::{aarch64::*, asm},
        mem::transmute_copy,
    };

    use super::{Dot, DotOp, Simd, Words};

    #[target_feature(enable = "neon,dotprod")]
    pub(super) unsafe fn enter<S: Simd>(simd: S, op: impl DotOp) {
        // SAFETY: the caller vouches for the unit and the operation.
        unsafe { op.run::<S, Signed>(simd) }
    }

    /// Stable Rust has no intrinsic for it.
    #[inline]
    #[target_feature(enable = "neon,dotprod")]
    fn sdot(mut sum: int32x4_t, a: int8x16_t, b: int8x16_t) -> int32x4_t {
        // SAFETY: the function has the extension, and the instruction touches only these registers.
        unsafe {
            asm!(
                "sdot {0:v}.4s, {1:v}.16b, {2:v}.16b",
                inout(vreg) sum, in(vreg) a, in(vreg) b,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        sum
    }

    struct Signed;

    impl Dot for Signed {
        #[inline(always)]
        unsafe fn add_narrow<S: Simd>(sum: Words<S>, codes: Words<S>, a: Words<S>) -> Words<S> {
            // SAFETY: the caller vouches for the extension, and the level's vectors have 16 bytes.
            unsafe { transmute_copy(&sdot(transmute_copy(&sum), transmute_copy(&codes), transmute_copy(&a))) }
        }

        #[inline(always)]
        unsafe fn add_signed<S: Simd>(_: S, sum: Words<S>, levels: Words<S>, a: Words<S>) -> Words<S> {
            // SAFETY: the caller vouches for the extension.
            unsafe { Self::add_narrow::<S>(sum, levels, a) }
        }
    }
}
