//! Whether the weights that Strassen's product adds together are of like sizes, and have no structure to keep.

use std::{
    ops::RangeInclusive,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
};

use axlane_simd::{Mask, Simd, SimdOp, Vector};

use super::{LANES, LEVEL, NR};
use crate::{
    WeightType,
    micro::{Bf16, F16, Panels, Weight, has_fraction},
    weights::MAX_DEPTH_BLOCK,
};

/// A column's sum of squares. The squares of its results, and small shares of those, then neither overflow nor vanish.
const SQUARES: RangeInclusive<f32> = 1e-20..=1e20;
/// The most by which a column's norm may exceed its partner's, or the rows' mean norm any one row's. Rounding errors grow
/// by as much at worst, from about 1e-6.
const NORM_RATIO: f32 = 40.0;
/// Structure is looked for in one row out of this many, which no usual pattern of pruning has as its period.
const SAMPLE_STEP: usize = 5;
/// A column is pruned if this share of its weights are zeros.
const PRUNED_SHARE: f32 = 0.125;

/// Judges `pairs` pairs of panels, which must be readable for as many rows as there are `peaks`.
///
/// Weights that are not finite are not even. Nor is a column that is pruned or has no [fraction](has_fraction).
pub(crate) struct AreEven<'a> {
    pub panels: Panels,
    pub pairs: usize,
    /// The bits of each row's largest square so far, which are ordered as the squares are.
    pub peaks: &'a [AtomicU32],
}

impl SimdOp for AreEven<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        if const { !matches!(S::LEVEL, LEVEL) } {
            return false;
        }
        match self.panels.element {
            WeightType::F32 => self.judge::<S, f32>(simd),
            WeightType::F16 => self.judge::<S, F16>(simd),
            WeightType::Bf16 => self.judge::<S, Bf16>(simd),
        }
    }
}

impl AreEven<'_> {
    #[inline(always)]
    fn judge<S: Simd, W: Weight>(&self, simd: S) -> bool {
        const VECTORS: usize = NR / LANES;
        let mut rows = [(simd.zero(), simd.zero()); MAX_DEPTH_BLOCK];
        let Some(rows) = rows.get_mut(..self.peaks.len()) else { return false };
        let (ratio, stride) = (NORM_RATIO * NORM_RATIO, self.panels.panel_stride);
        for pair in 0..self.pairs {
            let start = |index: usize| (2 * pair + index / VECTORS) * stride + index % VECTORS * LANES;
            let mut columns = [simd.zero(); 2 * VECTORS];
            for (k, (row, peak)) in rows.iter_mut().enumerate() {
                for (index, column) in columns.iter_mut().enumerate() {
                    // SAFETY: whoever made the operation vouches for the panels.
                    let weights = unsafe { W::load(simd, self.panels.start.cast::<W>().add(start(index) + k * NR)) };
                    let squares = weights * weights;
                    (*column, *row, *peak) = (*column + squares, *row + squares, peak.at_least(squares));
                }
            }
            for (index, &column) in columns.iter().enumerate() {
                let (mut zeros, mut fractions) = (simd.zero(), simd.zero().lt(simd.zero()));
                for k in (0..rows.len()).step_by(SAMPLE_STEP) {
                    // SAFETY: as above.
                    let weights = unsafe { W::load(simd, self.panels.start.cast::<W>().add(start(index) + k * NR)) };
                    zeros += S::F32::select(weights.eq(simd.zero()), simd.splat(1.0), simd.zero());
                    fractions = fractions | has_fraction(weights);
                }
                let is_dense = zeros.lt(simd.splat(PRUNED_SHARE * rows.len() as f32 / SAMPLE_STEP as f32));
                let partner = columns[(index + VECTORS) % (2 * VECTORS)];
                let in_range = simd.splat(*SQUARES.start()).le(column) & column.le(simd.splat(*SQUARES.end()));
                if !(is_dense & fractions & in_range & column.le(partner * simd.splat(ratio))).all() {
                    return false;
                }
            }
        }
        let (mut least, mut total) = (f32::INFINITY, 0.0);
        for ((row, peak), so_far) in rows.iter().zip(self.peaks) {
            so_far.fetch_max(peak.max_lane().to_bits(), Relaxed);
            let squares = row.sum();
            (least, total) = (least.min(squares), total + squares);
        }
        total / rows.len() as f32 <= least * ratio
    }
}

/// How much each column of A counts towards the size of its row, from 0 to 1.
///
/// An outlier of A that meets an outlier of B gives a result far above what the row's plain norm suggests, and the next
/// row would get its rounding error. Trained transformers do just this on their first token. Counting the largest
/// weight in full would drown the row's own small results instead, so its square root shares the loss between the two.
pub(crate) fn importances(peaks: Vec<AtomicU32>, depth_block: usize) -> Vec<f32> {
    let mut peaks: Vec<_> = peaks.into_iter().map(|bits| f32::from_bits(bits.into_inner())).collect();
    let highest = peaks.iter().copied().fold(f32::MIN_POSITIVE, f32::max);
    for block in peaks.chunks_mut(depth_block) {
        // A value of A meets both halves of the block.
        let (first, second) = block.split_at_mut(block.len() / 2);
        for (first, second) in first.iter_mut().zip(second) {
            *first = (first.max(*second) / highest).sqrt().sqrt();
            *second = *first;
        }
    }
    peaks
}
