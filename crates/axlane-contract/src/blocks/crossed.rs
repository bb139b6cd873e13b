//! Many rows by weights that fill a byte, where bytes are multiplied only in pairs.
//!
//! Such pairs can overflow 16 bits, so each would take a second multiplication to widen it. By Winograd's identity,
//! `a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1`. The last two terms belong to a row and to a column, so one
//! multiplication of 16-bit values does the same work.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use axlane_simd::{Bits, Level, Simd, SimdOp, Vector};

use super::{
    activations::Rounded,
    form::{STEPS, VECTORS},
    panel::Panel,
    spread::{SPREAD_VECTORS, Spread},
    strip::{Strip, TILE_ROWS},
};
use crate::bytes::{Words, opaque};

/// Where a spread group has each step's odd bytes, and then the columns' own term. Even bytes replace the steps.
const ODD: usize = SPREAD_VECTORS / VECTORS;
const OWN_TERM: usize = ODD + STEPS;
pub(super) const CROSSED_VECTORS: usize = (OWN_TERM + 1) * VECTORS;

/// Both sides are raised by this, so that adding whole words carries nothing between their halves.
const RAISE: u32 = 128;

/// A row's words for one group of signed bytes, and the term that its sums start from.
#[inline(always)]
pub(super) fn widen_row(steps: [u32; STEPS]) -> ([u32; 2 * STEPS], u32) {
    let words: [u32; 2 * STEPS] =
        std::array::from_fn(|at| (steps[at % STEPS] ^ 0x8080_8080) >> (at / STEPS * 8) & 0x00ff_00ff);
    let halves: [[u16; 2 * STEPS]; 2] = bytemuck::cast(words);
    let raised = |at: usize| (u32::from(halves[0][at]) + RAISE) * (u32::from(halves[1][at]) + RAISE);
    (words, (64 * RAISE * RAISE).wrapping_sub((0..2 * STEPS).map(raised).sum()))
}

/// Multiplies all rows by a panel whose signed bytes have been spread out.
pub(super) struct Crossed<'a>(pub &'a Strip);

impl SimdOp for Crossed<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { !matches!(S::LEVEL, Level::Avx2 | Level::Avx512) } {
            unreachable!("{} does not multiply bytes in pairs", S::LEVEL);
        }
        let (strip, mut row) = (self.0, 0);
        // SAFETY: the strip's maker vouches for its pointers, and each tile lies within its rows.
        unsafe {
            widen_panel(simd, strip);
            while row + TILE_ROWS <= strip.rows {
                tile::<S, TILE_ROWS>(simd, strip, row);
                row += TILE_ROWS;
            }
            for row in row..strip.rows {
                tile::<S, 1>(simd, strip, row);
            }
        }
    }
}

#[inline(always)]
unsafe fn widen_panel<S: Simd>(simd: S, strip: &Strip) {
    let mut panel = Spread::<CROSSED_VECTORS>::new::<S>(strip.spread);
    let [low_bytes, signs, raise] = [0x00ff_00ff, 0x8080_8080, RAISE * 0x0001_0001].map(
        #[inline(always)]
        |bits| simd.splat_bits(bits),
    );
    for _ in 0..strip.groups {
        // SAFETY: the group exists, and the scratch that holds it is the strip's to write.
        unsafe {
            panel.advance(simd);
            for vector in 0..VECTORS {
                let mut term = simd.splat_bits(0);
                for step in 0..STEPS {
                    let codes = simd.load_ptr(panel.at::<S>(step, vector)).to_bits() ^ signs;
                    let (even, odd) = (codes & low_bytes, codes.shift_right(8) & low_bytes);
                    even.to_float_bits().store_ptr(panel.at::<S>(step, vector).cast_mut());
                    odd.to_float_bits().store_ptr(panel.at::<S>(ODD + step, vector).cast_mut());
                    term = term - (even + raise).dot_i16_pairs(odd + raise);
                }
                term.to_float_bits().store_ptr(panel.at::<S>(OWN_TERM, vector).cast_mut());
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<S: Simd, const ROWS: usize>(simd: S, strip: &Strip, first_row: usize) {
    let mut panel = Spread::<CROSSED_VECTORS>::new::<S>(strip.spread);
    let mut totals = [[simd.zero(); VECTORS]; ROWS];
    // SAFETY: the caller vouches for the rows, and the strip's maker for its pointers.
    unsafe {
        for group in 0..strip.groups {
            panel.advance(simd);
            let rounded = |row: usize| {
                &*strip.a.add((first_row + row) * strip.a_row_stride).cast::<Rounded<{ 2 * STEPS }>>().add(group)
            };
            macro_rules! both {
                ($index:expr) => {
                    [
                        simd.load_ptr(panel.at::<S>($index, 0)).to_bits(),
                        simd.load_ptr(panel.at::<S>($index, 1)).to_bits(),
                    ]
                };
            }
            let mut sums: [[Words<S>; VECTORS]; ROWS] = [both!(OWN_TERM); ROWS];
            for row in 0..ROWS {
                let start = simd.splat_bits(rounded(row).starts[0]);
                sums[row] = [sums[row][0] + start, sums[row][1] + start];
            }
            for step in 0..STEPS {
                let (even, odd) = (both!(step), both!(ODD + step));
                for row in 0..ROWS {
                    let a =
                        [simd.splat_bits(rounded(row).steps[step]), simd.splat_bits(rounded(row).steps[STEPS + step])];
                    for vector in 0..VECTORS {
                        let products = (a[0] + odd[vector]).dot_i16_pairs(a[1] + even[vector]);
                        sums[row][vector] = opaque::<S>(sums[row][vector] + products);
                    }
                }
            }
            for row in 0..ROWS {
                let scale = simd.splat(rounded(row).scale);
                for vector in 0..VECTORS {
                    let scale = scale * panel.scales(simd, 0, vector);
                    totals[row][vector] = sums[row][vector].to_float().mul_add(scale, totals[row][vector]);
                }
            }
            for row in 0..if strip.form.has_offset { ROWS } else { 0 } {
                let sum = simd.splat(rounded(row).sum);
                for vector in 0..VECTORS {
                    totals[row][vector] = panel.scales(simd, 1, vector).mul_add(sum, totals[row][vector]);
                }
            }
        }
        strip.store::<S, ROWS>(first_row, totals);
    }
}
