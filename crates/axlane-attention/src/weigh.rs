//! Passes over one row of scores, for the kernels of training. A row is padded to whole vectors.

use axlane_simd::{Simd, Vector, math::exp_non_positive};

/// The largest score, and at least `floor`. NaN is left for the sum of the exponentials to pass on.
#[inline(always)]
pub(crate) fn peak<S: Simd>(simd: S, scores: &[f32], floor: f32) -> f32 {
    let mut peak = simd.splat(floor);
    for scores in scores.chunks_exact(S::LANES) {
        peak = peak.at_least(simd.load(scores));
    }
    peak.max_lane()
}

/// Replaces each score by `exp(score - peak)`, and gives their sum.
#[inline(always)]
pub(crate) fn exponentiate<S: Simd>(simd: S, scores: &mut [f32], peak: f32) -> f32 {
    let (peak, mut sum) = (simd.splat(peak), simd.zero());
    for scores in scores.chunks_exact_mut(S::LANES) {
        let weight = exp_non_positive(simd.load(scores) - peak);
        weight.store(scores);
        sum += weight;
    }
    sum.sum()
}
