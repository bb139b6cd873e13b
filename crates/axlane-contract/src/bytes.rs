//! What the integer kernels share: which instructions multiply bytes, and the means to call them.

use axlane_simd::{Isa, Level, Simd, Vector};

pub(crate) type Words<S> = <<S as Simd>::F32 as Vector>::Bits;

/// Which instructions a level multiplies bytes with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    /// AVX2 and AVX-512 add two products of an unsigned and a signed byte into 16 bits.
    Pairs,
    /// VNNI adds four such products to a 32-bit sum.
    Vnni,
    /// Arm's dot product does the same for signed bytes.
    Dot,
}

impl Unit {
    pub(crate) fn of(isa: Isa) -> Option<Self> {
        let level = isa.level();
        #[cfg(target_arch = "x86_64")]
        let has_extension = match level {
            Level::Avx512 => is_x86_feature_detected!("avx512vnni"),
            _ => is_x86_feature_detected!("avxvnni"),
        };
        #[cfg(target_arch = "aarch64")]
        let has_extension = std::arch::is_aarch64_feature_detected!("dotprod");
        #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
        let has_extension = false;
        match level {
            Level::Avx2 | Level::Avx512 => Some(if has_extension { Self::Vnni } else { Self::Pairs }),
            Level::Neon if has_extension => Some(Self::Dot),
            _ => None,
        }
    }

    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Pairs => "bytes",
            Self::Vnni => "vnni",
            Self::Dot => "dot",
        }
    }
}

/// Calls the 256-bit or the 512-bit form of an instruction, whichever has the size of the level's vectors.
#[cfg(target_arch = "x86_64")]
macro_rules! native {
    ($narrow:ident | $wide:ident ($($operand:expr),*)) => {
        if const { S::LANES == 16 } {
            transmute_copy::<__m512i, Words<S>>(&$wide($(transmute_copy(&$operand)),*))
        } else {
            transmute_copy::<__m256i, Words<S>>(&$narrow($(transmute_copy(&$operand)),*))
        }
    };
}
#[cfg(target_arch = "x86_64")]
pub(crate) use native;

/// Hides a sum from the compiler, which would otherwise regroup the additions and spill the products.
#[inline(always)]
pub(crate) fn opaque<S: Simd>(sum: Words<S>) -> Words<S> {
    #[cfg(target_arch = "x86_64")]
    if const { matches!(S::LEVEL, Level::Avx2 | Level::Avx512) } {
        use std::{
            arch::{asm, x86_64::*},
            mem::transmute_copy,
        };

        #[inline]
        #[target_feature(enable = "avx2")]
        fn narrow(mut sum: __m256i) -> __m256i {
            // SAFETY: it has no instructions.
            unsafe { asm!("/* {0} */", inout(ymm_reg) sum, options(nomem, nostack, preserves_flags)) };
            sum
        }

        #[inline]
        #[target_feature(enable = "avx512f")]
        fn wide(mut sum: __m512i) -> __m512i {
            // SAFETY: it has no instructions.
            unsafe { asm!("/* {0} */", inout(zmm_reg) sum, options(nomem, nostack, preserves_flags)) };
            sum
        }

        // SAFETY: the vector proves its level.
        return unsafe { native!(narrow | wide(sum)) };
    }
    sum
}

/// The entries of `table` for bytes below 16.
#[inline(always)]
pub(crate) fn look_up<S: Simd>(table: [i8; 16], mut codes: Words<S>) -> Words<S> {
    #[cfg(target_arch = "x86_64")]
    if const { matches!(S::LEVEL, Level::Avx2 | Level::Avx512) } {
        use std::{arch::x86_64::*, mem::transmute_copy};
        // SAFETY: the vector proves its level, and four tables cover either width.
        return unsafe { native!(_mm256_shuffle_epi8 | _mm512_shuffle_epi8([table; 4], codes)) };
    }
    #[cfg(target_arch = "aarch64")]
    if const { matches!(S::LEVEL, Level::Neon) } {
        use std::{arch::aarch64::vqtbl1q_s8, mem::transmute_copy};
        // SAFETY: the vector proves its level, whose vectors have 16 bytes.
        return unsafe { transmute_copy(&vqtbl1q_s8(transmute_copy(&table), transmute_copy(&codes))) };
    }
    // SAFETY: a vector is its lanes and nothing else.
    let bytes = unsafe { std::slice::from_raw_parts_mut((&raw mut codes).cast::<i8>(), 4 * S::LANES) };
    bytes.iter_mut().for_each(|code| *code = table[*code as usize % 16]);
    codes
}
