//! The softmax of one query's scores, and its backward form.

use axlane_simd::{Simd, SimdOp, Vector};

use crate::{
    MaskedRows,
    attention::masks::hide,
    weigh::{exponentiate, peak},
};

/// Turns a query's dot products into weights, and the cotangents of the weights into those of the dot products.
///
/// Gives whether any key has weight. If none has, both rows become zeros.
pub(super) struct Differentiate<'a> {
    /// Both rows are a whole number of vectors long, and become zeros from `seen` on.
    pub scores: &'a mut [f32],
    pub cotangents: &'a mut [f32],
    pub seen: usize,
    pub scale: f32,
    /// Each has `seen` values, or none.
    pub bias: &'a [f32],
    pub shown: &'a [u8],
    pub masked_rows: MaskedRows,
}

impl SimdOp for Differentiate<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let (scale, whole) = (simd.splat(self.scale), self.seen.next_multiple_of(S::LANES));
        self.scores[whole..].fill(0.0);
        self.cotangents[self.seen..].fill(0.0);
        let (scores, cotangents) = (&mut self.scores[..whole], &mut self.cotangents[..whole]);
        hide(scores, self.shown);
        for scores in scores.chunks_exact_mut(S::LANES) {
            (simd.load(scores) * scale).store(scores);
        }
        for (scores, bias) in scores.chunks_exact_mut(S::LANES).zip(self.bias.chunks(S::LANES)) {
            (simd.load(scores) + simd.load_partial(bias)).store(scores);
        }
        scores[self.seen..].fill(f32::NEG_INFINITY);
        let largest = peak(simd, scores, f32::MIN);
        let mut sum = exponentiate(simd, scores, largest);
        if self.masked_rows.zeroes(sum) {
            sum = 0.0;
            scores.fill(0.0);
        }

        let (share, mut expected) = (simd.splat(if sum == 0.0 { 0.0 } else { 1.0 / sum }), simd.zero());
        for (scores, cotangents) in scores.chunks_exact_mut(S::LANES).zip(cotangents.chunks_exact(S::LANES)) {
            let weight = simd.load(scores) * share;
            weight.store(scores);
            expected = weight.mul_add(simd.load(cotangents), expected);
        }
        let expected = simd.splat(expected.sum());
        for (weights, cotangents) in scores.chunks_exact(S::LANES).zip(cotangents.chunks_exact_mut(S::LANES)) {
            (simd.load(weights) * ((simd.load(cotangents) - expected) * scale)).store(cotangents);
        }
        hide(cotangents, self.shown);
        sum != 0.0
    }
}
