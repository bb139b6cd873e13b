//! The seven left operands of a band of rows.
//!
//! They are laid out in the order of reading: by block of depth, product, tile, run of [`LANES`] along the depth, and
//! pair of rows.

use std::{
    ops::{Range, RangeInclusive},
    slice,
};

use axlane_simd::{Bits, Mask, Simd, SimdOp, Vector};

use super::{LANES, LEVEL, PRODUCTS, kernel::LEFT_AHEAD, tiles};
use crate::layout::pieces;

/// Sums of squares in this range have neither overflowed nor lost their terms.
const SQUARES: RangeInclusive<f32> = 1e-30..=1e30;
/// Rounding errors follow a row's norm, and those of a plain product its sum of magnitudes. A result with small weights
/// for a few large values would drown unless that sum is this many times the norm, as it is for four equal values.
const LEAST_SPREAD: f32 = 2.0;
/// Or else, unless the other values make up this share of the norm. Each lane of the sum must have its part of that.
const LEAST_BACKGROUND: f32 = 1.0 / 3.0;

/// Scales each row by a power of two that brings its weighted norm near 1, and forms the operands.
pub(super) struct FormLeft<'a> {
    /// The first row of A, whose `rows` must be readable for `depth` values each.
    pub a: *const f32,
    pub row_stride: usize,
    pub rows: Range<usize>,
    pub depth: usize,
    pub depth_block: usize,
    /// The weight of each column in a row's norm.
    pub importances: &'a [f32],
    /// Receives what undoes each row's scale: 0 for a row of zeros, and NaN for one that was left out.
    pub factors: &'a mut [f32],
    pub operands: &'a mut [f32],
}

impl SimdOp for FormLeft<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { !matches!(S::LEVEL, LEVEL) } {
            unreachable!("only one level plans Strassen's product");
        }
        let pairs = self.rows.len().div_ceil(2);
        let (operands, beyond) = self.operands.split_at_mut(PRODUCTS * pairs * self.depth / 2);
        // The kernel fetches this too, which is slow if its page was never written.
        beyond[..LEFT_AHEAD].fill(0.0);
        let operands = operands.as_mut_ptr();
        for tile in tiles(pairs) {
            for pair in tile.clone() {
                let (mut rows, mut scales) = ([self.a; 2], [simd.zero(); 2]);
                let mut kept = [simd.splat_bits(0); 2];
                for half in 0..2 {
                    let row = self.rows.start + 2 * pair + half;
                    rows[half] = self.a.wrapping_add(row.min(self.rows.end - 1) * self.row_stride);
                    // SAFETY: whoever made the operation vouches for the row.
                    let values = unsafe { slice::from_raw_parts(rows[half], self.depth) };
                    let factor = if row < self.rows.end { size_of_row(simd, values, self.importances) } else { 0.0 };
                    self.factors[2 * pair + half] = factor;
                    if factor > 0.0 {
                        (scales[half], kept[half]) = (simd.splat(factor.recip()), simd.splat_bits(u32::MAX));
                    }
                }
                for block in pieces(0..self.depth, self.depth_block) {
                    let half_depth = block.len() / 2;
                    let mut at = block.start / 2 * PRODUCTS * pairs + tile.start * half_depth;
                    at += (pair - tile.start) * LANES;
                    for k in (block.start..block.start + half_depth).step_by(LANES) {
                        // SAFETY: both halves of the block lie in the rows, and the operands were sliced to hold them.
                        unsafe {
                            macro_rules! load {
                                ($half:literal, $k:expr) => {
                                    (simd.load_ptr(rows[$half].add($k)).to_bits() & kept[$half]).to_float_bits()
                                        * scales[$half]
                                };
                            }
                            let (a11, a12) = (load!(0, k), load!(0, k + half_depth));
                            let (a21, a22) = (load!(1, k), load!(1, k + half_depth));
                            let s1 = a21 + a22;
                            let s2 = s1 - a11;
                            for (product, value) in [a11, s1, s2, a22, a12, a12 - s2, a21 - a11].into_iter().enumerate()
                            {
                                value.store_ptr(operands.add(at + product * pairs * half_depth));
                            }
                        }
                        at += tile.len() * LANES;
                    }
                }
            }
        }
    }
}

/// A power of two within a factor of two of the weighted norm; 0 for all zeros; NaN if it is extreme, not finite, or
/// mostly in a few values.
#[inline(always)]
fn size_of_row<S: Simd>(simd: S, row: &[f32], importances: &[f32]) -> f32 {
    const CHAINS: usize = 4;
    const EXPONENT: u32 = 0x7f80_0000;
    let (mut sums, mut magnitudes) = ([simd.zero(); CHAINS], [simd.zero(); CHAINS]);
    let (groups, weights) = (row.chunks_exact(CHAINS * LANES), importances[..row.len()].chunks_exact(CHAINS * LANES));
    for (values, weights) in groups.remainder().chunks_exact(LANES).zip(weights.remainder().chunks_exact(LANES)) {
        let terms = simd.load(values) * simd.load(weights);
        (sums[0], magnitudes[0]) = (terms.mul_add(terms, sums[0]), magnitudes[0] + terms.abs());
    }
    for (group, weights) in groups.zip(weights) {
        for (chain, (sum, magnitude)) in sums.iter_mut().zip(&mut magnitudes).enumerate() {
            let terms = simd.load(&group[chain * LANES..]) * simd.load(&weights[chain * LANES..]);
            (*sum, *magnitude) = (terms.mul_add(terms, *sum), *magnitude + terms.abs());
        }
    }
    let squares = ((sums[0] + sums[1]) + (sums[2] + sums[3])).sum();
    let (magnitudes, norm) = ((magnitudes[0] + magnitudes[1]) + (magnitudes[2] + magnitudes[3]), squares.sqrt());
    let has_background = simd.splat(LEAST_BACKGROUND / LANES as f32 * norm).le(magnitudes).all();
    if SQUARES.contains(&squares) && (has_background || magnitudes.sum() >= LEAST_SPREAD * norm) {
        f32::from_bits(norm.to_bits() & EXPONENT)
    } else if row.iter().fold(true, |zeros, &value| zeros & (value == 0.0)) {
        0.0
    } else {
        f32::NAN
    }
}
