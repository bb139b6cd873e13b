//! What hides keys, and when hidden keys may be skipped.

use std::{ops::Range, slice};

use axlane_simd::{Simd, SimdOp, Vector};

/// A key with a bias this low has weight 0 beside one whose bias is above `SURELY_VISIBLE`, if the operands are tame.
const HIDDEN: f32 = -1e30;
const SURELY_VISIBLE: f32 = -1e29;
/// The largest sum of squares of tame operands. No product of them comes near a hiding bias.
const TAME_SQUARES: f32 = 1e20;
/// Values that are compared together, which the compiler turns into vector code.
const GROUP: usize = 16;

/// The operands that hide keys. Start from `Masks::default()`.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Masks<'a> {
    /// Laid out as [`AttentionSpec::bias`](super::AttentionSpec::bias) says.
    pub bias: Option<&'a [f32]>,
    /// Laid out as [`AttentionSpec::shown`](super::AttentionSpec::shown) says.
    pub shown: Option<&'a [u8]>,
    /// The keys that each batch entry has, or one number for all. Keys and values past that are never read.
    pub lengths: Option<&'a [i64]>,
}

impl Masks<'_> {
    /// How many of `keys` keys a batch entry has.
    pub(super) fn length(&self, batch: usize, keys: usize) -> usize {
        let given = self.lengths.map(|lengths| lengths[if lengths.len() == 1 { 0 } else { batch }]);
        given.map_or(keys, |length| length.clamp(0, keys as i64) as usize)
    }
}

/// The part of a row of the bias outside which every weight is exactly 0.
pub(super) fn visible_keys(bias: &[f32]) -> Range<usize> {
    let keys = trim(bias, HIDDEN);
    let anchored = keys.clone().next().is_some_and(|first| bias[first].max(bias[keys.end - 1]) > SURELY_VISIBLE);
    // Where every key is far below zero, they compete with each other, and only -inf hides.
    if anchored { keys } else { trim(bias, f32::NEG_INFINITY) }
}

/// Drops the values at both ends that are at most `limit`.
fn trim(bias: &[f32], limit: f32) -> Range<usize> {
    let hidden = |value: &&f32| **value <= limit;
    let all_hidden = |group: &&[f32]| group.iter().fold(true, |all, value| all & hidden(&value));
    let mut end = bias.len() - GROUP * bias.rchunks_exact(GROUP).take_while(all_hidden).count();
    end -= bias[..end].iter().rev().take_while(hidden).count();
    let start = GROUP * bias[..end].chunks_exact(GROUP).take_while(all_hidden).count();
    start + bias[start..end].iter().take_while(hidden).count()..end
}

/// Sets the values that are not shown to zero.
#[inline(always)]
pub(super) fn hide(values: &mut [f32], shown: &[u8]) {
    values.iter_mut().zip(shown).for_each(|(value, &shown)| *value = if shown == 0 { 0.0 } else { *value });
}

/// Whether a matrix holds nothing huge or not finite. If one does, a hidden key can still reach the result.
pub(super) struct IsTame {
    /// Must be readable for all the rows.
    pub start: *const f32,
    pub stride: usize,
    pub rows: Range<usize>,
    pub width: usize,
}

impl SimdOp for IsTame {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let mut total = simd.zero();
        for row in self.rows.filter(|_| self.width > 0) {
            // SAFETY: whoever made the operation vouches for the row.
            let values = unsafe { slice::from_raw_parts(self.start.add(row * self.stride), self.width) };
            let (vectors, mut squares) = (values.chunks_exact(S::LANES), simd.zero());
            if !vectors.remainder().is_empty() {
                let values = simd.load_partial(vectors.remainder());
                squares = values * values;
            }
            for values in vectors {
                let values = simd.load(values);
                squares = values.mul_add(values, squares);
            }
            total += squares;
        }
        total.sum() <= TAME_SQUARES
    }
}
