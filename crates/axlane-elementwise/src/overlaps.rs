//! Suppression of overlapping boxes.

use axlane_simd::{Isa, Mask, Simd, SimdOp, Vector};
use axlane_threads::{Pool, is_interrupted};

use crate::lanes::MAX_LANES;

/// Lists of `len` boxes, each as its two low coordinates and then its two high ones.
#[derive(Clone, Copy, Debug)]
pub struct Overlaps {
    /// The boxes in a list. Not zero.
    pub len: usize,
    /// The level.
    pub isa: Isa,
}

impl Overlaps {
    /// The scratch that each thread needs, in values.
    pub fn scratch_len(self) -> usize {
        5 * self.len.next_multiple_of(MAX_LANES)
    }

    /// On entry `kept` says which boxes are eligible. In order, and until `limit` are, one is kept unless its
    /// intersection over union with a kept one exceeds `threshold`.
    ///
    /// # Panics
    /// If a slice is too short.
    pub fn suppress(
        self,
        boxes: &[f32],
        threshold: f32,
        limit: usize,
        kept: &mut [u8],
        scratch: &mut [f32],
        pool: &Pool,
    ) {
        pool.for_each_chunk_with(kept, self.len, scratch, self.scratch_len(), |list, kept, chosen| {
            let boxes = &boxes.as_chunks().0[list * self.len..][..self.len];
            self.isa.dispatch(List { boxes, threshold, limit, kept, chosen });
        });
    }
}

struct List<'a> {
    boxes: &'a [[f32; 4]],
    threshold: f32,
    limit: usize,
    kept: &'a mut [u8],
    /// For each vector of kept boxes, their four coordinates and their areas.
    chosen: &'a mut [f32],
}

impl SimdOp for List<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (Self { boxes, threshold, limit, kept, chosen }, mut count) = (self, 0usize);
        for (&[x, y, right, top], kept) in boxes.iter().zip(kept) {
            let area = (right - x) * (top - y);
            let mut is_kept = *kept != 0 && count < limit && !is_interrupted(count);
            for group in chosen.chunks_exact(5 * S::LANES).take(if is_kept { count.div_ceil(S::LANES) } else { 0 }) {
                macro_rules! shared {
                    ($axis:literal, $low:ident, $high:ident) => {{
                        let high = simd.load(&group[($axis + 2) * S::LANES..]).at_most(simd.splat($high));
                        simd.zero().at_least(high - simd.load(&group[$axis * S::LANES..]).at_least(simd.splat($low)))
                    }};
                }
                let intersection = shared!(0, x, right) * shared!(1, y, top);
                let union = simd.load(&group[4 * S::LANES..]) + simd.splat(area) - intersection;
                if simd.splat(threshold).lt(intersection / union).any() {
                    is_kept = false;
                    break;
                }
            }
            *kept = is_kept.into();
            if is_kept {
                let group = &mut chosen[count / S::LANES * 5 * S::LANES..][..5 * S::LANES];
                if count.is_multiple_of(S::LANES) {
                    // A lane with no box exceeds nothing.
                    group.fill(f32::NAN);
                }
                for (part, value) in [x, y, right, top, area].into_iter().enumerate() {
                    group[part * S::LANES + count % S::LANES] = value;
                }
                count += 1;
            }
        }
    }
}
