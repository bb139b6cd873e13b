//! Multiplies rounded rows by one panel.
//!
//! A single row unpacks the weights as it goes. For more, the panel is spread out to bytes first. Integer sums are
//! exact and the floats are added in one order, so a row has the same bits either way.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use axlane_simd::{Bits, Isa, Simd, Vector};
use axlane_tensor::Levels;

use super::{
    activations::Rounded,
    dot::{Dot, DotOp, Unit, dispatch},
    form::{Form, STEPS, VECTORS},
    panel::{Packed, Panel, SPREAD_VECTORS, Spread},
};

/// The rows of the tallest tile.
pub(super) const TILE_ROWS: usize = 4;

/// Rows by one panel, giving raw sums.
#[derive(Clone, Copy)]
pub(super) struct Strip {
    pub form: Form,
    pub groups: usize,
    /// Rows of `groups` each.
    pub a: *const Rounded,
    pub rows: usize,
    pub panel: *const u8,
    /// Room for the panel when it is spread out, if there are several rows.
    pub spread: *mut f32,
    pub out: *mut f32,
    pub out_row_stride: usize,
    /// The columns to store.
    pub cols: usize,
}

impl Strip {
    /// # Safety
    /// The panel must have been packed for `isa`, whose unit is `unit`, and each pointer must cover what it stands for.
    pub(super) unsafe fn multiply(self, isa: Isa, unit: Unit) {
        let Form { bits, levels, has_halves, .. } = self.form;
        // SAFETY: the caller vouches for the strip, and the constants are those of its form.
        unsafe {
            match (bits, has_halves) {
                (4, _) if levels == Levels::Uneven => dispatch(isa, unit, Unpack::<4, true, false>(&self)),
                (4, false) => dispatch(isa, unit, Unpack::<4, false, false>(&self)),
                (4, true) => dispatch(isa, unit, Unpack::<4, false, true>(&self)),
                (5, _) => dispatch(isa, unit, Unpack::<5, false, false>(&self)),
                (6, _) => dispatch(isa, unit, Unpack::<6, false, true>(&self)),
                _ => dispatch(isa, unit, Unpack::<8, true, false>(&self)),
            }
            match (self.form.centre(), has_halves) {
                _ if self.rows == 1 => {}
                (None, _) => dispatch(isa, unit, Tiles::<true, false>(&self)),
                (_, false) => dispatch(isa, unit, Tiles::<false, false>(&self)),
                (_, true) => dispatch(isa, unit, Tiles::<false, true>(&self)),
            }
        }
    }
}

/// Multiplies a single row by the panel, or else spreads the panel out.
struct Unpack<'a, const BITS: usize, const SIGNED: bool, const HALVES: bool>(&'a Strip);

impl<const BITS: usize, const SIGNED: bool, const HALVES: bool> DotOp for Unpack<'_, BITS, SIGNED, HALVES> {
    #[inline(always)]
    unsafe fn run<S: Simd, D: Dot>(self, simd: S) {
        let strip = self.0;
        let mut panel = Packed::<S, BITS, SIGNED>::new(simd, strip.form, strip.panel);
        // SAFETY: the strip's maker vouches for its pointers.
        unsafe {
            if strip.rows == 1 {
                return tile::<S, D, _, 1, SIGNED, HALVES>(simd, strip, panel, 0);
            }
            for group in 0..strip.groups {
                panel.advance(simd);
                for vector in 0..VECTORS {
                    let first = strip.spread.add((group * SPREAD_VECTORS + vector) * S::LANES);
                    macro_rules! store {
                        ($($step:literal)*) => {$(
                            let codes = panel.step::<D, $step>(simd, vector).to_float_bits();
                            codes.store_ptr(first.add($step * VECTORS * S::LANES));
                        )*};
                    }
                    store!(0 1 2 3 4 5 6 7);
                    for kind in 0..2 {
                        panel.scales(simd, kind, vector).store_ptr(first.add((STEPS + kind) * VECTORS * S::LANES));
                    }
                }
            }
        }
    }
}

/// Multiplies all rows by the panel that has been spread out.
struct Tiles<'a, const SIGNED: bool, const HALVES: bool>(&'a Strip);

impl<const SIGNED: bool, const HALVES: bool> DotOp for Tiles<'_, SIGNED, HALVES> {
    #[inline(always)]
    unsafe fn run<S: Simd, D: Dot>(self, simd: S) {
        let (strip, panel, mut row) = (self.0, Spread::new::<S>(self.0.spread), 0);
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
    let (groups, has_offset) = (strip.groups, !SIGNED && !HALVES && strip.form.has_offset);
    let mut totals = [[simd.zero(); VECTORS]; ROWS];
    // SAFETY: the caller vouches for the rows, and the strip's maker for its pointers.
    unsafe {
        for group in 0..groups {
            panel.advance(simd);
            let a = strip.a.add(first_row * groups + group);
            macro_rules! part {
                ($half:literal: $($step:literal)*) => {{
                    let mut sums = [[simd.splat_bits(0); VECTORS]; ROWS];
                    for row in 0..ROWS {
                        sums[row] = [simd.splat_bits((*a.add(row * groups)).starts[$half]); VECTORS];
                    }
                    $(let weights = [panel.step::<D, $step>(simd, 0), panel.step::<D, $step>(simd, 1)];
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
        for row in 0..ROWS {
            let out = strip.out.add((first_row + row) * strip.out_row_stride);
            if strip.cols == VECTORS * S::LANES {
                out.cast::<[S::F32; VECTORS]>().write_unaligned(totals[row]);
            } else {
                let whole = totals[row];
                out.copy_from_nonoverlapping(whole.as_ptr().cast(), strip.cols);
            }
        }
    }
}
