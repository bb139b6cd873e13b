//! Finding the keys that a bias leaves visible.

use std::ops::Range;

/// A key with a bias this low has weight 0 beside one whose bias is above `SURELY_VISIBLE`, for any sane score.
const HIDDEN: f32 = -1e30;
const SURELY_VISIBLE: f32 = -1e29;
/// Values that are compared together, which the compiler turns into vector code.
const GROUP: usize = 16;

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
