//! Reductions over any set of axes.

mod plane;

use std::ops::Range;

use axlane_simd::Isa;
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::MAX_LANES;
use crate::tasks::{BYTE_NANOS, for_each_piece, task_count, task_len};
use crate::walk::{Axis, Run, Walk, element_count, extent};
use plane::{Plane, STRIP};

/// The most parts that reduced axes are cut into, when there are too few outputs to divide among threads.
const MAX_PARTS: usize = 16;
/// The most partial results, over all parts.
const MAX_PARTIALS: usize = 4096;
/// The fewest values that a part reduces for each output, so that merging parts costs little.
const MIN_PART_LEN: usize = 64;

/// How values are combined.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Reduction {
    /// The sum; 0 for no values.
    Sum,
    /// The mean; NaN for no values.
    Mean,
    /// The largest value; NaN if any is, and negative infinity for no values.
    Max,
    /// The smallest value; NaN if any is, and infinity for no values.
    Min,
    /// The product; 1 for no values.
    Product,
}

impl Reduction {
    #[inline(always)]
    fn identity(self) -> f32 {
        match self {
            Self::Sum | Self::Mean => 0.0,
            Self::Max => f32::NEG_INFINITY,
            Self::Min => f32::INFINITY,
            Self::Product => 1.0,
        }
    }

    #[inline(always)]
    fn combine(self, a: f64, b: f64) -> f64 {
        match self {
            Self::Sum | Self::Mean => a + b,
            Self::Product => a * b,
            Self::Max if a < b || b.is_nan() => b,
            Self::Min if a > b || b.is_nan() => b,
            Self::Max | Self::Min => a,
        }
    }
}

/// Reduces a strided `f32` input to a dense output that has the remaining axes, in their order.
#[derive(Clone, Debug)]
pub struct Reduce {
    reduction: Reduction,
    kept: Walk,
    reduced: Walk,
    outputs: usize,
    /// The number of values that make each output.
    count: usize,
    extent: usize,
    task_len: usize,
    parts: usize,
    isa: Isa,
}

impl Reduce {
    /// Plans to reduce `axes`, given in any order. With none, the input is copied.
    ///
    /// # Errors
    /// If an axis is repeated or out of range, or the strides do not fit the shape.
    pub fn new(
        reduction: Reduction,
        shape: &[usize],
        strides: &[usize],
        axes: &[usize],
        isa: Isa,
    ) -> Result<Self, Error> {
        let (extent, rank) = (extent(shape, strides)?, shape.len());
        if let Some(at) = (0..axes.len()).find(|&at| axes[at] >= rank || axes[..at].contains(&axes[at])) {
            return Err(Error::Axis { axis: axes[at], rank });
        }
        let axis = |index: usize| Axis { size: shape[index], stride: strides[index] };
        let kept = (0..rank).filter(|index| !axes.contains(index)).map(axis);
        let outputs: usize = kept.clone().map(|axis| axis.size).product();
        let count: usize = axes.iter().map(|&index| shape[index]).product();
        let mut reduced: Vec<_> = axes.iter().copied().map(axis).collect();
        // Memory order, with broadcast axes outermost.
        reduced.sort_by_key(|axis| std::cmp::Reverse(axis.stride.wrapping_sub(1)));
        let (kept, reduced) = (Walk::new(kept), Walk::new(reduced.into_iter()));

        let output_nanos = if kept.inner.stride == 1 { 1.0 } else { 6.0 } + count as f32 * 4.0 * BYTE_NANOS;
        // Side by side, outputs are taken in strips wide enough to read whole lines.
        let multiple = if kept.inner.stride == 1 { 8 * MAX_LANES } else { 1 };
        let task_len = task_len(outputs, output_nanos, multiple);
        let wanted = task_count(element_count(&[outputs])? as f32 * output_nanos).min(MAX_PARTS);
        let parts = wanted.min(MAX_PARTIALS / outputs.max(1)).min(count / MIN_PART_LEN);
        let parts = if parts > outputs.div_ceil(task_len) { parts } else { 1 };
        Ok(Self { reduction, kept, reduced, outputs, count, extent, task_len, parts, isa })
    }

    /// The operation, type and level, such as `reduce_mean_f32_avx2`.
    pub fn kernel_name(&self) -> String {
        format!("reduce_{:?}_f32_{}", self.reduction, self.isa).to_lowercase()
    }

    /// Reduces `input`.
    ///
    /// # Panics
    /// If the input is too short for its strides, or the output is not of the planned length.
    pub fn run(&self, input: &[f32], output: &mut [f32], pool: &Pool) {
        assert!(input.len() >= self.extent, "the reduction was planned for {} input elements", self.extent);
        assert!(output.len() == self.outputs, "the reduction was planned for {} outputs", self.outputs);
        if self.parts > 1 && !output.is_empty() {
            return self.run_in_parts(input, output, pool);
        }
        for_each_piece(pool, output, self.task_len, |start, mut output| {
            // Clearing a whole strip would take longer than a small reduction does.
            let (mut few, mut many);
            let totals: &mut [f64] = if output.len() <= MAX_LANES {
                few = [0.0; MAX_LANES];
                &mut few
            } else {
                many = [0.0; STRIP];
                &mut many
            };
            for strip in self.kept.runs(start..start + output.len(), STRIP) {
                let piece;
                (piece, output) = output.split_at_mut(strip.len);
                self.reduce_strip(input, strip, 0..self.count, &mut totals[..strip.len]);
                self.finish(totals, piece);
            }
        });
    }

    #[inline(never)]
    fn run_in_parts(&self, input: &[f32], output: &mut [f32], pool: &Pool) {
        let mut partials = [0.0; MAX_PARTIALS];
        let partials = &mut partials[..self.parts * self.outputs];
        let part_len = self.count.div_ceil(self.parts).next_multiple_of(MAX_LANES);
        pool.for_each_chunk(partials, self.outputs, |part, mut partials| {
            // Neighbouring parts share cache lines, so they accumulate elsewhere.
            let mut totals = [0.0; STRIP];
            let indices = part * part_len..self.count.min((part + 1) * part_len);
            for strip in self.kept.runs(0..self.outputs, STRIP) {
                let piece;
                (piece, partials) = partials.split_at_mut(strip.len);
                self.reduce_strip(input, strip, indices.clone(), &mut totals[..strip.len]);
                piece.copy_from_slice(&totals[..strip.len]);
            }
        });
        let (totals, others) = partials.split_at_mut(self.outputs);
        for part in others.chunks(self.outputs) {
            for (total, &partial) in totals.iter_mut().zip(part) {
                *total = self.reduction.combine(*total, partial);
            }
        }
        self.finish(totals, output);
    }

    /// Reduces the values at `indices` of the reduced axes, for each output of `strip`.
    fn reduce_strip(&self, input: &[f32], strip: Run, indices: Range<usize>, totals: &mut [f64]) {
        totals.fill(self.reduction.identity().into());
        for run in self.reduced.runs(indices, usize::MAX) {
            let plane = Plane {
                reduction: self.reduction,
                input: &input[strip.offset + run.offset..],
                output_stride: self.kept.inner.stride,
                reduced: Axis { size: run.len, stride: self.reduced.inner.stride },
                totals,
            };
            plane.accumulate(self.isa);
        }
    }

    fn finish(&self, totals: &[f64], output: &mut [f32]) {
        let factor = if self.reduction == Reduction::Mean { 1.0 / self.count as f64 } else { 1.0 };
        for (output, total) in output.iter_mut().zip(totals) {
            *output = (total * factor) as f32;
        }
    }
}
