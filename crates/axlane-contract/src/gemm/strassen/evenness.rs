//! Whether the weights that Strassen's product adds together are of like sizes.

use std::ops::RangeInclusive;

use axlane_simd::{Mask, Simd, SimdOp, Vector};

use super::{LANES, LEVEL, NR};
use crate::{
    WeightType,
    micro::{Bf16, F16, Panels, Weight},
    weights::MAX_DEPTH_BLOCK,
};

/// Sums of squares in this range have neither overflowed nor lost their terms.
pub(super) const SQUARES: RangeInclusive<f32> = 1e-30..=1e30;
/// The most by which a column's norm may exceed its partner's, or the rows' mean norm any one row's. Rounding errors grow
/// by as much at worst, from about 1e-6.
const NORM_RATIO: f32 = 40.0;

/// Judges `pairs` pairs of panels, which must be readable for `depth` rows. Weights that are not finite are not even.
pub(crate) struct AreEven {
    pub panels: Panels,
    pub pairs: usize,
    pub depth: usize,
}

impl SimdOp for AreEven {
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

impl AreEven {
    #[inline(always)]
    fn judge<S: Simd, W: Weight>(&self, simd: S) -> bool {
        const VECTORS: usize = NR / LANES;
        let mut rows = [simd.zero(); MAX_DEPTH_BLOCK];
        let Some(rows) = rows.get_mut(..self.depth) else { return false };
        let (ratio, stride) = (NORM_RATIO * NORM_RATIO, self.panels.panel_stride);
        for pair in 0..self.pairs {
            let mut columns = [simd.zero(); 2 * VECTORS];
            for (k, row) in rows.iter_mut().enumerate() {
                for (index, column) in columns.iter_mut().enumerate() {
                    let at = (2 * pair + index / VECTORS) * stride + k * NR + index % VECTORS * LANES;
                    // SAFETY: whoever made the operation vouches for the panels.
                    let weights = unsafe { W::load(simd, self.panels.start.cast::<W>().add(at)) };
                    let squares = weights * weights;
                    (*column, *row) = (*column + squares, *row + squares);
                }
            }
            for (index, &column) in columns.iter().enumerate() {
                let partner = columns[(index + VECTORS) % (2 * VECTORS)];
                let in_range = simd.splat(*SQUARES.start()).le(column) & column.le(simd.splat(*SQUARES.end()));
                if !(in_range & column.le(partner * simd.splat(ratio))).all() {
                    return false;
                }
            }
        }
        let (mut least, mut total) = (f32::INFINITY, 0.0);
        for row in rows {
            let squares = row.sum();
            (least, total) = (least.min(squares), total + squares);
        }
        total / self.depth as f32 <= least * ratio
    }
}
