//! The backward forms of the row kernels.

mod norm;
mod softmax;

use axlane_simd::{Simd, Vector};
pub use norm::NormBackward;
pub use softmax::SoftmaxBackward;

use crate::lanes::{fresh_lanes, sum_blocks};

/// The sums along a row of the `N` terms that `terms` makes of the same lanes of `inputs`.
#[inline(always)]
fn sums<S: Simd, const INPUTS: usize, const N: usize>(
    simd: S,
    inputs: [&[f32]; INPUTS],
    terms: impl Fn([S::F32; INPUTS]) -> [S::F32; N],
) -> [f64; N] {
    let len = inputs[0].len();
    assert!(len >= S::LANES && inputs.iter().all(|input| input.len() == len));
    macro_rules! terms_at {
        ($at:expr) => {{
            let mut vectors = [simd.zero(); INPUTS];
            for (vector, input) in vectors.iter_mut().zip(inputs) {
                // SAFETY: the vector lies within a block of `len`, which every slice was checked to hold.
                *vector = unsafe { simd.load_ptr(input.as_ptr().add($at)) };
            }
            terms(vectors)
        }};
    }
    let mut totals = [0.0; N];
    for block in sum_blocks(len) {
        let mut lanes = [simd.zero(); N];
        for index in 0..block.len() / S::LANES {
            for (sum, term) in lanes.iter_mut().zip(terms_at!(block.start + index * S::LANES)) {
                *sum += term;
            }
        }
        if !block.len().is_multiple_of(S::LANES) {
            for (sum, term) in lanes.iter_mut().zip(terms_at!(block.end - S::LANES)) {
                *sum += fresh_lanes(simd, term, block.len(), 0.0);
            }
        }
        for (total, sum) in totals.iter_mut().zip(lanes) {
            *total += f64::from(sum.sum());
        }
    }
    totals
}
