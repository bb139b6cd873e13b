//! Multiplies rounded rows by one panel.
//!
//! A few rows unpack the weights as they go. For more, the panel is spread out to bytes first. Integer sums are
//! exact and the floats are added in one order, so a row has the same bits either way.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use axlane_simd::{Bits, Simd, Vector};

use super::{
    activations::Rounded,
    dot::{Dot, DotOp},
    form::VECTORS,
    panel::{Packed, Panel},
    spread::Spread,
    strip::{Strip, TILE_ROWS},
};

/// Multiplies a few rows by the panel as it is packed.
pub(super) struct FewRows<'a, const BITS: usize, const SIGNED: bool, const HALVES: bool>(pub &'a Strip);

impl<const BITS: usize, const SIGNED: bool, const HALVES: bool> DotOp for FewRows<'_, BITS, SIGNED, HALVES> {
    #[inline(always)]
    unsafe fn run<S: Simd, D: Dot>(self, simd: S) {
        let (strip, panel) = (self.0, Packed::<S, BITS, SIGNED>::new(simd, self.0.form, self.0.panel, true));
        // SAFETY: each tile lies within the strip's rows.
        unsafe {
            let rest = strip.rows % TILE_ROWS;
            for row in (0..strip.rows - rest).step_by(TILE_ROWS) {
                tile::<S, D, _, TILE_ROWS, SIGNED, HALVES>(simd, strip, panel, row);
            }
            if rest > 1 {
                tile::<S, D, _, 2, SIGNED, HALVES>(simd, strip, panel, strip.rows - rest);
            }
            if rest % 2 == 1 {
                tile::<S, D, _, 1, SIGNED, HALVES>(simd, strip, panel, strip.rows - 1);
            }
        }
    }
}

/// Multiplies all rows by the panel that has been spread out.
pub(super) struct Tiles<'a, const SIGNED: bool, const HALVES: bool>(pub &'a Strip);

impl<const SIGNED: bool, const HALVES: bool> DotOp for Tiles<'_, SIGNED, HALVES> {
    #[inline(always)]
    unsafe fn run<S: Simd, D: Dot>(self, simd: S) {
        let (strip, panel, mut row) = (self.0, <Spread>::new::<S>(self.0.spread), 0);
        // SAFETY: each tile lies within the strip's rows.
        unsafe {
            while row + TILE_ROWS <= strip.rows {
                tile::<S, D, _, TILE_ROWS, SIGNED, HALVES>(simd, strip, panel, row);
                row += TILE_ROWS;
            }
            for row in row..strip.rows {
                tile::<S, D, _, 1, SIGNED, HALVES>(simd, strip, panel, row);
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<S: Simd, D: Dot, P: Panel<S>, const ROWS: usize, const SIGNED: bool, const HALVES: bool>(
    simd: S,
    strip: &Strip,
    mut panel: P,
    first_row: usize,
) {
    let (groups, has_offset) = (strip.groups, !HALVES && strip.form.has_offset);
    let mut totals = [[simd.zero(); VECTORS]; ROWS];
    // SAFETY: the caller vouches for the rows, and the strip's maker for its pointers.
    unsafe {
        for group in 0..groups {
            panel.advance(simd);
            let a = strip.a.cast::<Rounded>().add(first_row * groups + group);
            macro_rules! part {
                ($half:literal: $($step:literal)*) => {{
                    let mut sums = [[simd.splat_bits(0); VECTORS]; ROWS];
                    for row in 0..ROWS {
                        sums[row] = [simd.splat_bits((*a.add(row * groups)).starts[$half]); VECTORS];
                    }
                    $(let weights = [panel.step::<$step>(simd, 0), panel.step::<$step>(simd, 1)];
                    for row in 0..ROWS {
                        let bytes = simd.splat_bits((*a.add(row * groups)).steps[$step]);
                        for vector in 0..VECTORS {
                            sums[row][vector] = match SIGNED {
                                true => D::add_signed(simd, sums[row][vector], weights[vector], bytes),
                                false => D::add_narrow::<S>(sums[row][vector], weights[vector], bytes),
                            };
                        }
                    })*
                    for row in 0..ROWS {
                        let scale = simd.splat((*a.add(row * groups)).scale);
                        for vector in 0..VECTORS {
                            let sum = if SIGNED { sums[row][vector] } else { D::widen(simd, sums[row][vector]) };
                            let scale = scale * panel.scales(simd, $half, vector);
                            totals[row][vector] = sum.to_float().mul_add(scale, totals[row][vector]);
                        }
                    }
                }};
            }
            if HALVES {
                part!(0: 0 1 2 3);
                part!(1: 4 5 6 7);
            } else {
                part!(0: 0 1 2 3 4 5 6 7);
            }
            if has_offset {
                for row in 0..ROWS {
                    let sum = simd.splat((*a.add(row * groups)).sum);
                    for vector in 0..VECTORS {
                        totals[row][vector] = panel.scales(simd, 1, vector).mul_add(sum, totals[row][vector]);
                    }
                }
            }
        }
        strip.store::<S, ROWS>(first_row, totals);
    }
}
