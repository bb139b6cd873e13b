//! Widening bfloat16 two vectors at a time.
//!
//! On AVX2, interleaving a panel's row with zeros takes half the instructions of extending and shifting it, and none
//! that crosses the halves of a register. It leaves columns 4 to 7 and 8 to 11 in each other's places, so the sums are
//! kept that way too while products are added.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

use axlane_simd::Simd;

use super::kernel::Weight;

#[cfg(target_arch = "x86_64")]
const fn is_paired<S: Simd, W: Weight>() -> bool {
    matches!((S::LEVEL, W::TYPE), (axlane_simd::Level::Avx2, crate::WeightType::Bf16))
}

/// The vector that starts at column `col` of a panel's row, in the order of [`swap_sums`].
///
/// # Safety
/// The vector must be readable, and for 16-bit weights the whole row.
#[inline(always)]
pub(super) unsafe fn load<S: Simd, W: Weight>(simd: S, row: *const W, col: usize) -> S::F32 {
    #[cfg(target_arch = "x86_64")]
    if const { is_paired::<S, W>() } {
        // SAFETY: the token proves AVX2, whose vectors are `__m256` and whose rows have sixteen columns.
        return unsafe {
            let (zero, both) = (_mm256_setzero_si256(), _mm256_loadu_si256(row.cast()));
            let wide = if col == 0 { _mm256_unpacklo_epi16(zero, both) } else { _mm256_unpackhi_epi16(zero, both) };
            std::mem::transmute_copy(&wide)
        };
    }
    // SAFETY: the caller vouches for the vector.
    unsafe { W::load(simd, row.add(col)) }
}

/// Turns sums from the order of their columns to the one that [`load`] gives, or back.
#[inline(always)]
#[cfg_attr(not(target_arch = "x86_64"), allow(unused_variables, clippy::extra_unused_type_parameters))]
pub(super) fn swap_sums<S: Simd, W: Weight, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[S::F32; VECTORS]; ROWS],
) {
    #[cfg(target_arch = "x86_64")]
    if const { is_paired::<S, W>() } {
        const { assert!(!is_paired::<S, W>() || VECTORS.is_multiple_of(2)) };
        for pair in 0..ROWS * VECTORS / 2 {
            // SAFETY: the vectors prove AVX2, and each is a `__m256`.
            unsafe {
                let pair = sums.as_mut_ptr().cast::<[__m256; 2]>().add(pair);
                let [low, high] = *pair;
                *pair = [_mm256_permute2f128_ps::<0x20>(low, high), _mm256_permute2f128_ps::<0x31>(low, high)];
            }
        }
    }
}
