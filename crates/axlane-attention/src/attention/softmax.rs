//! Softmax over one block of keys at a time, keeping each row's maximum and sum so far.

use axlane_simd::{Bits, Simd, SimdOp, Vector};
use bytemuck::{Pod, Zeroable};

use super::masks::hide;
use axlane_contract::micro::MAX_MR;

pub(super) const ROW_STATE_LEN: usize = size_of::<RowState>() / size_of::<f32>();

/// Vectors whose exponentials are interleaved, since each is one long chain of dependent instructions.
const GROUP: usize = 4;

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
    /// The same of a mask. The dot products that it does not show count as zero.
    pub shown: Option<(&'a [u8], usize)>,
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
            if let Some((shown, stride)) = self.shown {
                hide(scores, &shown[row * stride..]);
            }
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
            let max = largest::<S>(max);
            shifts[row] = if max == f32::NEG_INFINITY { 0.0 } else { max };
            factors[row] = state.max - shifts[row];
            state.max = max;
        }
        for factors in factors[..self.states.len().next_multiple_of(S::LANES)].chunks_exact_mut(S::LANES) {
            exponentiate::<S, 1>(simd, factors, simd.zero(), simd.zero());
        }
        for (row, state) in self.states.iter_mut().enumerate() {
            let scores = &mut self.scores[row * self.stride..][..self.keys.next_multiple_of(S::LANES)];
            let (seen, unseen) = scores.split_at_mut(seen(state).next_multiple_of(S::LANES));
            let (shift, mut sum) = (simd.splat(shifts[row]), simd.zero());
            let mut groups = seen.chunks_exact_mut(GROUP * S::LANES);
            for scores in &mut groups {
                sum = exponentiate::<S, GROUP>(simd, scores, shift, sum);
            }
            for scores in groups.into_remainder().chunks_exact_mut(S::LANES) {
                sum = exponentiate::<S, 1>(simd, scores, shift, sum);
            }
            for scores in unseen.chunks_exact_mut(S::LANES) {
                simd.zero().store(scores);
            }
            state.sum = state.sum * factors[row] + sum.sum();
        }
        factors
    }
}

/// Replaces `N` vectors of scores by `exp(score - shift)`, which is at most 1, and adds them to `sum` in order.
///
/// The error is below 5e-7 of the largest weight. Weights under 2^-100 become exactly 0, so none is subnormal.
#[inline(always)]
fn exponentiate<S: Simd, const N: usize>(simd: S, scores: &mut [f32], shift: S::F32, mut sum: S::F32) -> S::F32 {
    /// Adding this rounds to an integer, and leaves it in the low bits with an exponent's bias.
    const ROUNDER: f32 = axlane_simd::math::ROUNDER + 127.0;
    const LOWEST_POWER: i32 = -100;
    /// A minimax fit of `2^r` for `|r| <= 1/2`, highest power first.
    const POWER_OF_TWO: [f32; 6] = [0.001_326_472_7, 0.009_671_513, 0.055_507_336, 0.240_222_42, 0.693_146_97, 1.0];
    let (mut rests, mut rounded, mut weights) = ([shift; N], [shift; N], [simd.splat(POWER_OF_TWO[0]); N]);
    for index in 0..N {
        let power = (simd.load(&scores[index * S::LANES..]) - shift) * simd.splat(std::f32::consts::LOG2_E);
        let power = power.at_least(simd.splat(LOWEST_POWER as f32));
        rounded[index] = power + simd.splat(ROUNDER);
        rests[index] = power - (rounded[index] - simd.splat(ROUNDER));
    }
    for coefficient in &POWER_OF_TWO[1..] {
        for index in 0..N {
            weights[index] = weights[index].mul_add(rests[index], simd.splat(*coefficient));
        }
    }
    for index in 0..N {
        let scale = rounded[index].to_bits().shift_left(23).to_float_bits();
        let weight = weights[index].mul_add(scale, simd.splat(-2f32.powi(LOWEST_POWER)));
        weight.store(&mut scores[index * S::LANES..]);
        sum += weight;
    }
    sum
}

/// The largest lane of a vector that holds no NaN, which is cheaper than `max_lane`.
#[inline(always)]
fn largest<S: Simd>(vector: S::F32) -> f32 {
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
