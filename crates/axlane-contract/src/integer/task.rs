//! One task of an integer product: preparing rows, multiplying, and taking the zero points out of the sums.

use axlane_simd::{Bits, Simd, SimdOp, Vector};
use axlane_threads::is_interrupted;

use super::{
    IntActivations, IntGemm, IntResults, IntStrip, PackedIntWeights, STRIP_ROWS,
    kernel::Scheme,
    rows::{EVEN_BYTES, PrepareRows},
    weights::STEP_DEPTH,
};
use crate::{
    layout::{pieces, span},
    micro::{MAX_NR, Microkernels, panel_width},
};

pub(super) struct Job<'a> {
    pub a: IntActivations<'a>,
    pub weights: &'a PackedIntWeights,
    pub results: &'a IntResults<'a>,
    /// Where the product's columns start among the results.
    pub first_col: usize,
}

impl IntGemm {
    /// # Safety
    /// Nothing else may use the task's part of the results.
    pub(super) unsafe fn run_task(&self, task: usize, job: &Job<'_>, scratch: &mut [u32]) {
        let (isa, row_words, nr) = (self.isa, self.row_words, Microkernels::of(self.isa).nr());
        let (across, depth, weights) = (self.shape.n.div_ceil(self.task_cols), self.shape.k, job.weights);
        let rows = span(task / across * self.task_rows, self.task_rows, self.shape.m);
        if is_interrupted(rows.len() * depth) {
            return;
        }
        let (a, scratch) = scratch.split_at_mut(self.scratch[0]);
        let (widened, scratch) = scratch.split_at_mut(self.scratch[1]);
        let (row_terms, scratch) = bytemuck::cast_slice_mut::<_, i32>(scratch).split_at_mut(self.scratch[2]);
        let (col_terms, sums) = scratch.split_at_mut(self.scratch[3]);
        let (starts, totals) = row_terms[..2 * rows.len()].split_at_mut(rows.len());
        let (crossed, shared_point) = (self.scheme == Scheme::Crossed, weights.shared_point);
        job.a.copy_rows(rows.clone(), self.shape.a, depth, bytemuck::cast_slice_mut(a), 4 * row_words);
        isa.dispatch(PrepareRows { a: &job.a, depth, crossed, shared_point, words: a, starts, totals });

        let (packed_words, steps) = (2 * depth.div_ceil(STEP_DEPTH), row_words / 2);
        for cols in pieces(span(task % across * self.task_cols, self.task_cols, self.shape.n), self.block_cols) {
            if is_interrupted(rows.len() * cols.len() * depth) {
                return;
            }
            let width = cols.len().next_multiple_of(nr);
            let mut b = &weights.words()[cols.start * packed_words..][..width * packed_words];
            if crossed {
                isa.dispatch(WidenPanels(b, widened));
                b = widened;
            }
            let (col_starts, points) = col_terms[..2 * width].split_at_mut(width);
            for ((col, start), point) in (cols.start..).zip(&mut *col_starts).zip(&mut *points) {
                let (terms, at) = (&weights.terms[col / MAX_NR], col % MAX_NR);
                *start = terms.sums[at].wrapping_mul(-job.a.unsigned_zero()).wrapping_sub(terms.products[at]);
                *point = terms.zero_points[at];
            }
            for strip in pieces(0..rows.len(), STRIP_ROWS) {
                let (a, row_starts) = (&a[strip.start * row_words..], &starts[strip.clone()]);
                let second = if crossed { steps } else { 1 };
                let tiles = IntStrip { a, row_stride: row_words, second, b, steps, row_starts, col_starts, sums };
                // SAFETY: packing chose the scheme for this level.
                unsafe { tiles.multiply(isa, self.scheme, weights.extra_steps(cols.start / nr)) };
                if shared_point.is_none() {
                    isa.dispatch(TakeOutPoints { sums, points, totals: &totals[strip.clone()] });
                }
                let out_rows = rows.start + strip.start..rows.start + strip.end;
                let out_cols = job.first_col + cols.start..job.first_col + cols.end;
                // SAFETY: the block is the task's.
                unsafe { job.results.finish(isa, sums, width, out_rows, out_cols) };
            }
        }
    }
}

/// Turns each row of signed bytes into two rows of unsigned 16-bit values, for [`Scheme::Crossed`].
struct WidenPanels<'a>(&'a [u32], &'a mut [u32]);

impl SimdOp for WidenPanels<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let nr = const { panel_width(S::LEVEL) };
        let (source, target): (&[f32], &mut [f32]) = (bytemuck::cast_slice(self.0), bytemuck::cast_slice_mut(self.1));
        let (flip, mask) = (simd.splat_bits(0x8080_8080), simd.splat_bits(EVEN_BYTES));
        for (row, wide) in source.chunks_exact(nr).zip(target.chunks_exact_mut(2 * nr)) {
            for col in (0..nr).step_by(S::LANES) {
                let unsigned = simd.load(&row[col..]).to_bits() ^ flip;
                (unsigned & mask).to_float_bits().store(&mut wide[col..]);
                (unsigned.shift_right(8) & mask).to_float_bits().store(&mut wide[nr + col..]);
            }
        }
    }
}

/// Takes each column's zero point times each row's sum off a strip. The compiler turns it into vector code.
struct TakeOutPoints<'a> {
    sums: &'a mut [i32],
    points: &'a [i32],
    totals: &'a [i32],
}

impl SimdOp for TakeOutPoints<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        for (sums, &total) in self.sums.chunks_exact_mut(self.points.len()).zip(self.totals) {
            for (sum, point) in sums.iter_mut().zip(self.points) {
                *sum = sum.wrapping_sub(point.wrapping_mul(total));
            }
        }
    }
}
