//! A few rows of `f32` by a panel that has been spread out.
//!
//! Each weight gets its decoded value, and the sums are chained and cut as a product by stored rows does it. So a row has
//! the bits that it would have there.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use axlane_simd::{Bits, Simd, SimdOp, Vector, prefetch};
use axlane_tensor::Group;

use super::{
    form::{STEPS, VECTORS},
    panel::Panel,
    spread::Spread,
    strip::Strip,
};
use crate::{gemm::decoded_depth, layout::pieces};

pub(super) struct Floats<'a>(pub &'a Strip);

impl SimdOp for Floats<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (strip, mut row) = (self.0, 0);
        // SAFETY: each tile lies within the strip's rows.
        unsafe {
            while row + 3 <= strip.rows {
                tile::<S, 3>(simd, strip, row);
                row += 3;
            }
            for row in row..strip.rows {
                tile::<S, 1>(simd, strip, row);
            }
        }
    }
}

#[inline(always)]
unsafe fn tile<S: Simd, const ROWS: usize>(simd: S, strip: &Strip, first_row: usize) {
    let (form, mut panel) = (strip.form, <Spread>::new::<S>(strip.spread));
    let (centre, signs) = (f32::from(form.middle()), simd.splat_bits(form.centre().map_or(0x8080_8080, |_| 0)));
    let panel_bytes = VECTORS * S::LANES * form.column_bytes(strip.groups);
    let (next_panel, group_bytes) = (strip.panel.wrapping_add(panel_bytes), panel_bytes / strip.groups);
    let mut totals = [[simd.zero(); VECTORS]; ROWS];
    for groups in pieces(0..strip.groups, decoded_depth(strip.groups * Group::LEN) / Group::LEN) {
        let mut sums = [[simd.zero(); VECTORS]; ROWS];
        for group in groups {
            for line in 0..group_bytes.div_ceil(64) {
                prefetch(next_panel.wrapping_add(group * group_bytes + 64 * line));
            }
            // SAFETY: the caller vouches for the rows, and the strip's maker for its pointers.
            unsafe {
                panel.advance(simd);
                let (mut shifts, mut offsets) = ([simd.splat(-centre); VECTORS], [simd.splat(-0.0); VECTORS]);
                let second = [panel.scales(simd, 1, 0), panel.scales(simd, 1, 1)];
                match (form.has_offset, form.is_wide) {
                    (true, true) => shifts = [-second[0], -second[1]],
                    (true, false) => offsets = second,
                    (false, _) => {}
                }
                for step in 0..STEPS {
                    let kind = usize::from(form.has_halves && step >= STEPS / 2);
                    let a = strip.a.add(first_row * strip.a_row_stride + group * Group::LEN + 4 * step);
                    for vector in 0..VECTORS {
                        let codes = simd.load_ptr(panel.at::<S>(step, vector)).to_bits() ^ signs;
                        for byte in 0..4 {
                            // Shifts are scarce, so odd bytes stay where they are and are scaled down.
                            let half = if byte < 2 { codes } else { codes.shift_right(16) };
                            let level = match byte % 2 {
                                0 => (half & simd.splat_bits(0xff)).to_float() + shifts[vector],
                                _ => (half & simd.splat_bits(0xff00))
                                    .to_float()
                                    .mul_add(simd.splat(1.0 / 256.0), shifts[vector]),
                            };
                            let weight = level.mul_add(panel.scales(simd, kind, vector), offsets[vector]);
                            for row in 0..ROWS {
                                let a = simd.splat(*a.add(row * strip.a_row_stride + byte));
                                sums[row][vector] = a.mul_add(weight, sums[row][vector]);
                            }
                        }
                    }
                }
            }
        }
        for row in 0..ROWS {
            totals[row] = [sums[row][0] + totals[row][0], sums[row][1] + totals[row][1]];
        }
    }
    // SAFETY: the caller vouches for the rows.
    unsafe { strip.store::<S, ROWS>(first_row, totals) }
}
