//! Softmax over one block of keys at a time, keeping each row's maximum and sum so far.

use axlane_simd::{Simd, SimdOp, Vector, math};
use bytemuck::{Pod, Zeroable};

use crate::micro::MAX_MR;

pub(super) const ROW_STATE_LEN: usize = size_of::<RowState>() / size_of::<f32>();

const LANE_INDICES: [f32; 16] = [0.0, 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0, 9.0, 10.0, 11.0, 12.0, 13.0, 14.0, 15.0];

/// What one query carries from block to block.
#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct RowState {
    /// Keys outside `first_key..end_key` have no weight.
    pub first_key: u32,
    pub end_key: u32,
    pub max: f32,
    /// The sum of `exp(score - max)`.
    pub sum: f32,
}

// SAFETY: four fields of four bytes have no padding, and take any bits.
unsafe impl Zeroable for RowState {}
// SAFETY: as above.
unsafe impl Pod for RowState {}

/// Turns a tile's dot products into weights relative to each row's new maximum.
///
/// Gives the factors by which each row's earlier output must shrink.
pub(super) struct Weigh<'a> {
    /// Rows `stride` apart, each with room for `keys` rounded up to whole vectors.
    pub scores: &'a mut [f32],
    pub stride: usize,
    pub first_key: usize,
    pub keys: usize,
    pub scale: f32,
    /// The bias of the tile's first row from `first_key` on, and the distance between rows.
    pub bias: Option<(&'a [f32], usize)>,
    pub states: &'a mut [RowState],
}

impl SimdOp for Weigh<'_> {
    type Output = [f32; 16];

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> [f32; 16] {
        let (scale, hidden) = (simd.splat(self.scale), simd.splat(f32::NEG_INFINITY));
        let seen = |state: &RowState| (state.end_key as usize).saturating_sub(self.first_key).min(self.keys);
        let (mut shifts, mut factors) = ([0.0; MAX_MR], [0.0; 16]);

        // All maxima come first, so that one row's reduction overlaps the next row's work.
        for (row, state) in self.states.iter_mut().enumerate() {
            let seen = seen(state);
            let scores = &mut self.scores[row * self.stride..][..seen.next_multiple_of(S::LANES)];
            let (whole, tail) = scores.split_at_mut(seen - seen % S::LANES);
            let bias = self.bias.map(|(bias, stride)| &bias[row * stride..]);
            let mut max = simd.splat(state.max);
            if let Some(bias) = bias {
                for (scores, bias) in whole.chunks_exact_mut(S::LANES).zip(bias.chunks_exact(S::LANES)) {
                    let score = simd.load(scores) * scale + simd.load(bias);
                    score.store(scores);
                    max = max.at_least(score);
                }
            } else {
                for scores in whole.chunks_exact_mut(S::LANES) {
                    let score = simd.load(scores) * scale;
                    score.store(scores);
                    max = max.at_least(score);
                }
            }
            if !tail.is_empty() {
                let score = simd.load(tail) * scale + simd.load_partial(bias.map_or(&[], |bias| &bias[whole.len()..]));
                let score =
                    S::F32::select(simd.load(&LANE_INDICES).lt(simd.splat((seen % S::LANES) as f32)), score, hidden);
                score.store(tail);
                max = max.at_least(score);
            }
            // `at_least` ignores NaN, which reaches the sum through the exponential instead.
            let max = largest(simd, max);
            shifts[row] = if max == f32::NEG_INFINITY { 0.0 } else { max };
            factors[row] = state.max - shifts[row];
            state.max = max;
        }
        for factors in factors[..self.states.len().next_multiple_of(S::LANES)].chunks_exact_mut(S::LANES) {
            math::exp_non_positive(simd.load(factors)).store(factors);
        }
        for (row, state) in self.states.iter_mut().enumerate() {
            let scores = &mut self.scores[row * self.stride..][..self.keys.next_multiple_of(S::LANES)];
            let (seen, unseen) = scores.split_at_mut(seen(state).next_multiple_of(S::LANES));
            let (shift, mut sum) = (simd.splat(shifts[row]), simd.zero());
            for scores in seen.chunks_exact_mut(S::LANES) {
                let weight = math::exp_non_positive(simd.load(scores) - shift);
                weight.store(scores);
                sum = sum + weight;
            }
            unseen.fill(0.0);
            state.sum = state.sum * factors[row] + sum.sum();
        }
        factors
    }
}

/// The largest lane of a vector that holds no NaN, which is cheaper than `max_lane`.
#[inline(always)]
fn largest<S: Simd>(_: S, vector: S::F32) -> f32 {
    let mut lanes = [0.0; 16];
    vector.store(&mut lanes);
    for half in [8, 4, 2, 1] {
        if half < S::LANES {
            for lane in 0..half {
                lanes[lane] = if lanes[lane] > lanes[lane + half] { lanes[lane] } else { lanes[lane + half] };
            }
        }
    }
    lanes[0]
}

/// Multiplies rows of the output, each by its own factor.
pub(super) struct ScaleRows<'a> {
    pub out: *mut f32,
    pub stride: usize,
    pub width: usize,
    pub factors: &'a [f32],
}

impl SimdOp for ScaleRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        for (row, &factor) in self.factors.iter().enumerate() {
            // SAFETY: only a task makes this, for rows of the output that it owns.
            let row = unsafe { std::slice::from_raw_parts_mut(self.out.add(row * self.stride), self.width) };
            for values in row.chunks_mut(S::LANES) {
                (simd.load_partial(values) * simd.splat(factor)).store_partial(values);
            }
        }
    }
}
