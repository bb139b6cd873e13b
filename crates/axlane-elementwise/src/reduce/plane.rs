//! The inner loops of a reduction: one kept axis by one reduced axis, folded in `f32` blocks into `f64` totals.

use axlane_simd::{Isa, Simd, SimdOp, Vector};

use super::Reduction;
use crate::lanes::{MAX_LANES, fitting, fold, sum_blocks};
use crate::walk::Axis;

/// The most outputs that are accumulated together.
pub(super) const STRIP: usize = 512;
/// Rows that are folded in registers between two visits to the totals.
const ROW_BLOCK: usize = 32;
/// The fewest values that are worth a vector loop.
const MIN_VECTOR_LEN: usize = 4;

pub(super) struct Plane<'a> {
    pub(super) reduction: Reduction,
    pub(super) input: &'a [f32],
    /// The distance in the input between neighbouring outputs.
    pub(super) output_stride: usize,
    pub(super) reduced: Axis,
    pub(super) totals: &'a mut [f64],
}

impl Plane<'_> {
    pub(super) fn accumulate(self, isa: Isa) {
        let (width, reduced) = (self.totals.len(), self.reduced);
        let side_by_side = self.output_stride == 1;
        if side_by_side && reduced.stride == width && width * MAX_LANES <= STRIP && reduced.size >= 8 * MAX_LANES {
            self.accumulate_narrow(isa);
        } else if side_by_side && width >= MIN_VECTOR_LEN {
            fitting(isa, width).dispatch(Vectorised::<true>(self));
        } else if reduced.stride == 1 && reduced.size >= MIN_VECTOR_LEN {
            fitting(isa, reduced.size).dispatch(Vectorised::<false>(self));
        } else {
            for index in 0..reduced.size {
                let values = &self.input[index * reduced.stride..];
                for (output, total) in self.totals.iter_mut().enumerate() {
                    *total = self.reduction.combine(*total, values[output * self.output_stride].into());
                }
            }
        }
    }

    /// Takes several short contiguous rows as one long row, which fills whole vectors.
    #[inline(never)]
    fn accumulate_narrow(self, isa: Isa) {
        let Self { reduction, input, reduced, totals, .. } = self;
        let (width, long_rows) = (totals.len(), reduced.size / MAX_LANES);
        let mut long_totals = [reduction.identity().into(); STRIP];
        let long_totals = &mut long_totals[..width * MAX_LANES];
        let long = Axis { size: long_rows, stride: long_totals.len() };
        isa.dispatch(Vectorised::<true>(Plane {
            reduction,
            input,
            output_stride: 1,
            reduced: long,
            totals: long_totals,
        }));
        for (total, &value) in long_totals.iter_mut().zip(&input[long.size * long.stride..reduced.size * width]) {
            *total = reduction.combine(*total, value.into());
        }
        for row in long_totals.chunks(width) {
            for (total, &value) in totals.iter_mut().zip(row) {
                *total = reduction.combine(*total, value);
            }
        }
    }
}

/// Vectorised across outputs if `OUTER`, and otherwise along the reduced axis. That axis holds at least a vector.
struct Vectorised<'a, const OUTER: bool>(Plane<'a>);

impl<const OUTER: bool> SimdOp for Vectorised<'_, OUTER> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        macro_rules! each {
            ($reduction:ident, |$a:ident, $b:ident| $combine:expr, $lanes:expr) => {
                if OUTER {
                    outer(
                        simd,
                        self.0,
                        Reduction::$reduction,
                        #[inline(always)]
                        |$a, $b| $combine,
                    )
                } else {
                    inner(
                        simd,
                        self.0,
                        Reduction::$reduction,
                        #[inline(always)]
                        |$a, $b| $combine,
                        $lanes,
                    )
                }
            };
        }
        match self.0.reduction {
            Reduction::Sum | Reduction::Mean => each!(Sum, |a, b| a + b, S::F32::sum),
            Reduction::Max => each!(Max, |a, b| a.max(b), S::F32::max_lane),
            Reduction::Min => each!(Min, |a, b| a.min(b), S::F32::min_lane),
            Reduction::Product => each!(Product, |a, b| a * b, lane_product),
        }
    }
}

#[inline(always)]
fn lanes<V: Vector>(vector: V) -> [f32; MAX_LANES] {
    let mut lanes = [1.0; MAX_LANES];
    vector.store(&mut lanes);
    lanes
}

#[inline(always)]
fn lane_product<V: Vector>(vector: V) -> f32 {
    lanes(vector).iter().product()
}

#[inline(always)]
fn inner<S: Simd>(
    simd: S,
    plane: Plane<'_>,
    reduction: Reduction,
    combine: impl Fn(S::F32, S::F32) -> S::F32 + Copy,
    combine_lanes: impl Fn(S::F32) -> f32,
) {
    let identity = reduction.identity();
    for (output, total) in plane.totals.iter_mut().enumerate() {
        let row = &plane.input[output * plane.output_stride..][..plane.reduced.size];
        for block in sum_blocks(row.len()) {
            let lanes = fold(simd, &row[block], identity, simd.splat(identity), combine, combine);
            *total = reduction.combine(*total, combine_lanes(lanes).into());
        }
    }
}

#[inline(always)]
fn outer<S: Simd>(simd: S, plane: Plane<'_>, reduction: Reduction, combine: impl Fn(S::F32, S::F32) -> S::F32 + Copy) {
    let Plane { input, reduced, totals, .. } = plane;
    let width = totals.len();
    let mut block = [0.0; STRIP];
    let block = &mut block[..width];
    for first in (0..reduced.size).step_by(ROW_BLOCK) {
        let rows = Axis { size: ROW_BLOCK.min(reduced.size - first), stride: reduced.stride };
        let input = &input[first * reduced.stride..];
        let mut column = 0;
        while column + 4 * S::LANES <= width {
            fold_columns::<S, 4>(simd, &input[column..], rows, &mut block[column..], combine);
            column += 4 * S::LANES;
        }
        while column < width {
            column = column.min(width - S::LANES);
            fold_columns::<S, 1>(simd, &input[column..], rows, &mut block[column..], combine);
            column += S::LANES;
        }
        for (total, &value) in totals.iter_mut().zip(&*block) {
            *total = reduction.combine(*total, value.into());
        }
    }
}

/// Folds the first `N` vectors of each of `rows`, of which there is at least one.
#[inline(always)]
fn fold_columns<S: Simd, const N: usize>(
    simd: S,
    input: &[f32],
    rows: Axis,
    output: &mut [f32],
    combine: impl Fn(S::F32, S::F32) -> S::F32,
) {
    assert!((rows.size - 1) * rows.stride + N * S::LANES <= input.len());
    let mut vectors = [simd.zero(); N];
    for (index, vector) in vectors.iter_mut().enumerate() {
        *vector = simd.load(&input[index * S::LANES..]);
    }
    for row in 1..rows.size {
        for (index, vector) in vectors.iter_mut().enumerate() {
            // SAFETY: the last vector of the last row was checked above.
            *vector =
                combine(*vector, unsafe { simd.load_ptr(input.as_ptr().add(row * rows.stride + index * S::LANES)) });
        }
    }
    for (index, vector) in vectors.into_iter().enumerate() {
        vector.store(&mut output[index * S::LANES..]);
    }
}
