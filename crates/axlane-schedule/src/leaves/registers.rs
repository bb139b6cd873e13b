//! Register tiles that are not matrix products, and so cannot use the shared microkernels.

use axlane_contract::micro::MAX_MR;
use axlane_simd::{Isa, Simd, SimdOp, Vector};

use super::tile::Run;
use super::{Pointers, load, store};
use crate::compute::Offsets;

#[derive(Clone, Copy)]
pub(super) struct Operands<'a> {
    pub(super) origin: Pointers,
    pub(super) rows: &'a [Offsets],
    pub(super) columns: usize,
    /// From one column to the next.
    pub(super) lanes: Offsets,
    pub(super) runs: &'a [Run],
    /// From one term of a run to the next.
    pub(super) step: Offsets,
    pub(super) overwrites: bool,
}

impl Operands<'_> {
    /// Sums every row at once, a vector of columns at a time.
    ///
    /// # Safety
    /// Every term of every result must be readable and the results writable. Several columns need strides of 0 or 1.
    pub(super) unsafe fn accumulate(self, isa: Isa) {
        match self.rows.len() {
            1 => isa.dispatch(Rows::<1>(self)),
            2 => isa.dispatch(Rows::<2>(self)),
            3 => isa.dispatch(Rows::<3>(self)),
            4 => isa.dispatch(Rows::<4>(self)),
            5 => isa.dispatch(Rows::<5>(self)),
            _ => isa.dispatch(Rows::<MAX_MR>(self)),
        }
    }
}

struct Rows<'a, const ROWS: usize>(Operands<'a>);

impl<const ROWS: usize> SimdOp for Rows<'_, ROWS> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Operands { origin, rows, columns, lanes, runs, step, overwrites } = self.0;
        for column in (0..columns).step_by(S::LANES) {
            let len = S::LANES.min(columns - column);
            let firsts: [Pointers; ROWS] = std::array::from_fn(|row| origin.offset(rows[row], 1).offset(lanes, column));
            let mut sums = [simd.zero(); ROWS];
            // SAFETY: only `accumulate` makes a `Rows`, and its caller vouches for these terms and results.
            unsafe {
                for row in 0..if overwrites { 0 } else { ROWS } {
                    sums[row] = load(simd, firsts[row].output, 1, len);
                }
                for run in runs {
                    for term in 0..run.len {
                        for row in 0..ROWS {
                            let [a, b] = firsts[row].offset(run.start, 1).offset(step, term).factors;
                            sums[row] = load(simd, a, lanes[0], len).mul_add(load(simd, b, lanes[1], len), sums[row]);
                        }
                    }
                }
                for row in 0..ROWS {
                    store::<S>(sums[row], firsts[row].output, len);
                }
            }
        }
    }
}

/// Sums one result, with successive terms in the lanes of a vector.
pub(super) struct Dot<'a>(Operands<'a>);

impl<'a> Dot<'a> {
    /// # Safety
    /// Every term of the first result must be readable, at strides of 0 or 1, and that result writable.
    pub(super) unsafe fn new(operands: Operands<'a>) -> Self {
        Self(operands)
    }
}

impl SimdOp for Dot<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Operands { origin, rows, runs, step, overwrites, .. } = self.0;
        let first = origin.offset(rows[0], 1);
        // SAFETY: the caller of `new` vouches for these terms and this result.
        unsafe {
            let (mut sums, mut rest) = (simd.zero(), if overwrites { 0.0 } else { *first.output });
            for run in runs {
                let (from, whole) = (first.offset(run.start, 1), run.len / S::LANES);
                for vector in 0..whole {
                    let [a, b] = from.offset(step, vector * S::LANES).factors;
                    sums = load(simd, a, step[0], S::LANES).mul_add(load(simd, b, step[1], S::LANES), sums);
                }
                for term in whole * S::LANES..run.len {
                    let [a, b] = from.offset(step, term).factors;
                    rest += *a * *b;
                }
            }
            *first.output = sums.sum() + rest;
        }
    }
}
