//! Contractions whose only output axis is contiguous in both operands, summed over axes that do not fold into one.
//!
//! The gradient of a depthwise filter is one: each tap's view of the image has gaps between its rows.

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::{Pool, is_interrupted};

use super::{
    nest::{self, A, B, Loop, Nest},
    parts::MAX_CHAIN,
};
use crate::{
    layout::{LINE, span},
    tasks::useful_threads,
};

/// With fewer columns, copying the operands into long rows is quicker.
const MIN_COLS: usize = 8;
/// The sum is cut into parts of about this many products, or of fewer terms than a chain, whatever the thread count.
const PART_PRODUCTS: usize = 32 << 10;
const MAX_PARTS: usize = 16;

#[derive(Clone, Debug)]
pub(super) struct Columns {
    outer: Nest,
    inner: Loop,
    cols: usize,
    /// The steps of `outer` in each part.
    part_steps: usize,
}

impl Columns {
    pub(super) fn new(kept: &[Loop], summed: &[Loop]) -> Option<Self> {
        let (&[Loop { size: cols @ MIN_COLS.., strides: [1, 1, 1] }], &[ref outer @ .., inner]) = (kept, summed) else {
            return None;
        };
        let terms = nest::steps(summed);
        let parts = (terms.saturating_mul(cols) / PART_PRODUCTS).max(2 * terms / MAX_CHAIN).clamp(1, MAX_PARTS);
        let part_steps = nest::steps(outer).div_ceil(parts);
        (!outer.is_empty()).then(|| Self { outer: outer.into(), inner, cols, part_steps })
    }

    pub(super) fn part_terms(&self) -> usize {
        self.part_steps * self.inner.size
    }

    pub(super) fn scratch_len(&self) -> usize {
        nest::steps(&self.outer).div_ceil(self.part_steps) * self.cols.next_multiple_of(LINE)
    }

    pub(super) fn run(&self, isa: Isa, pool: &Pool, [a, b]: [&[f32]; 2], out: &mut [f32], scratch: &mut [f32]) {
        let (parts, stride) = (&mut scratch[..self.scratch_len()], self.cols.next_multiple_of(LINE));
        let work =
            [nest::steps(&self.outer), self.inner.size, self.cols / 2].into_iter().fold(1, usize::saturating_mul);
        let pool = if useful_threads(work, pool.threads()) > 1 { pool } else { Pool::serial() };
        pool.for_each_chunk(parts, stride, |part, sums| {
            if !is_interrupted(self.part_terms() * self.cols) {
                isa.dispatch(Part { plan: self, a, b, part, sums });
            }
        });
        out.copy_from_slice(&parts[..self.cols]);
        for sums in parts.chunks_exact(stride).skip(1) {
            out.iter_mut().zip(sums).for_each(|(total, sum)| *total += sum);
        }
    }
}

struct Part<'a> {
    plan: &'a Columns,
    a: &'a [f32],
    b: &'a [f32],
    part: usize,
    /// Padded to whole vectors.
    sums: &'a mut [f32],
}

impl SimdOp for Part<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let &Columns { ref outer, inner, cols, part_steps } = self.plan;
        self.sums.fill(0.0);
        let (whole, tail) = self.sums.split_at_mut(cols - cols % S::LANES);
        for corner in
            span(self.part * part_steps, part_steps, nest::steps(outer)).map(|step| nest::offsets(outer, step))
        {
            for at in (0..inner.size).map(|step| inner.step(corner, step)) {
                let (a, b) =
                    (self.a[at[A]..][..cols].chunks_exact(S::LANES), self.b[at[B]..][..cols].chunks_exact(S::LANES));
                if !a.remainder().is_empty() {
                    let (a, b) = (simd.load_partial(a.remainder()), simd.load_partial(b.remainder()));
                    a.mul_add(b, simd.load(tail)).store(tail);
                }
                for (sums, (a, b)) in whole.chunks_exact_mut(S::LANES).zip(a.zip(b)) {
                    simd.load(a).mul_add(simd.load(b), simd.load(sums)).store(sums);
                }
            }
        }
    }
}
