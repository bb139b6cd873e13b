//! One task of an integer product: preparing rows, multiplying, and taking the zero points out of the sums.
//!
//! The loops here are plain, and the compiler turns them into vector code at each level.

use std::{ops::Range, slice};

use axlane_simd::{Bits, Simd, SimdOp, Vector};
use axlane_threads::is_interrupted;

use super::{
    IntActivations, IntGemm, PackedIntWeights,
    kernel::{Scheme, Strip},
    weights::STEP_DEPTH,
};
use crate::{
    Strides,
    epilogue::RawEpilogue,
    layout::{pieces, span},
    micro::{MAX_NR, Microkernels, panel_width},
};

const EVEN_BYTES: u32 = 0x00ff_00ff;

pub(super) struct Scaling<'a> {
    pub scales: &'a [f32],
    pub epilogue: RawEpilogue,
}

pub(super) struct Job<'a> {
    pub a: IntActivations<'a>,
    pub weights: &'a PackedIntWeights,
    /// With this, the output holds floats.
    pub scaling: Option<Scaling<'a>>,
    pub out: *mut i32,
}

impl IntGemm {
    /// # Safety
    /// The job's output and epilogue must cover the shape, and nothing else may use the task's part of the output.
    pub(super) unsafe fn run_task(&self, task: usize, job: &Job<'_>, scratch: &mut [u32]) {
        let (isa, row_words, nr) = (self.isa, self.row_words, Microkernels::of(self.isa).nr());
        let across = self.shape.n.div_ceil(self.task_cols);
        let rows = span(task / across * self.task_rows, self.task_rows, self.shape.m);
        if is_interrupted(rows.len() * self.shape.k) {
            return;
        }
        let (a, scratch) = scratch.split_at_mut(self.scratch[0]);
        let (row_terms, scratch) = scratch.split_at_mut(self.scratch[1]);
        let (widened, sums) = scratch.split_at_mut(self.scratch[2]);
        let (row_terms, sums) =
            (bytemuck::cast_slice_mut(&mut row_terms[..2 * rows.len()]), bytemuck::cast_slice_mut(sums));
        let crossed = self.scheme == Scheme::Crossed;
        let (source, strides, depth) = (job.a, self.shape.a, self.shape.k);
        isa.dispatch(PrepareRows {
            source,
            strides,
            first_row: rows.start,
            depth,
            crossed,
            words: a,
            terms: row_terms,
        });

        let packed_words = 2 * depth.div_ceil(STEP_DEPTH);
        for cols in pieces(span(task % across * self.task_cols, self.task_cols, self.shape.n), self.block_cols) {
            if is_interrupted(rows.len() * cols.len() * depth) {
                return;
            }
            let panels = cols.len().div_ceil(nr);
            let mut b = &job.weights.words()[cols.start * packed_words..][..panels * nr * packed_words];
            if crossed {
                isa.dispatch(WidenPanels(b, widened));
                b = widened;
            }
            let extra = job.weights.extra_steps(cols.start / nr);
            for strip in pieces(0..rows.len(), Strip::ROWS) {
                let (a, steps) = (&a[strip.start * row_words..], row_words / 2);
                let out_rows = rows.start + strip.start..rows.start + strip.end;
                let out_stride = self.shape.out_row_stride;
                // SAFETY: packing chose the scheme for this level, and the strip's output is the task's.
                unsafe {
                    Strip { a, b, extra, rows: strip.len(), panels, steps, sums }.multiply(isa, self.scheme);
                    let (row_terms, first_row) = (&row_terms[strip], out_rows.start);
                    isa.dispatch(Correct {
                        job,
                        sums,
                        stride: panels * nr,
                        row_terms,
                        first_row,
                        cols: cols.clone(),
                        out_stride,
                    });
                    if let Some(scaling) = &job.scaling {
                        scaling.epilogue.finish(isa, job.out.cast(), out_stride, out_rows, cols.clone());
                    }
                }
            }
        }
    }
}

/// Copies rows of A as unsigned bytes padded to whole steps, widening them for [`Scheme::Crossed`].
struct PrepareRows<'a> {
    source: IntActivations<'a>,
    strides: Strides,
    first_row: usize,
    depth: usize,
    crossed: bool,
    words: &'a mut [u32],
    /// For each row, its sum, and the products of its values with each other that the kernel leaves in its sums.
    terms: &'a mut [[i32; 2]],
}

impl SimdOp for PrepareRows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let (flip, stride, quads) = (self.source.flip, self.strides.col, 2 * self.depth.div_ceil(STEP_DEPTH));
        for (row, terms) in self.terms.iter_mut().enumerate() {
            // Widening reads the bytes from the end of the row's own space.
            let row_words = if self.crossed { 2 * quads } else { quads };
            let words = &mut self.words[row * row_words..][..row_words];
            let packed = &mut words[row_words - quads..];
            let Some(last) = packed.last_chunk_mut::<2>() else {
                *terms = [0, 0];
                continue;
            };
            *last = [0, 0];
            let bytes = &mut bytemuck::cast_slice_mut::<u32, u8>(packed)[..self.depth];
            let source = &self.source.bytes[self.strides.offset(self.first_row + row, 0)..];
            if stride == 1 {
                bytes.iter_mut().zip(source).for_each(|(byte, value)| *byte = value ^ flip);
            } else {
                bytes.iter_mut().enumerate().for_each(|(k, byte)| *byte = source[k * stride] ^ flip);
            }
            let (mut sum, mut products) = (0u32, 0u32);
            for &word in &*packed {
                let pairs = (word & EVEN_BYTES) + (word >> 8 & EVEN_BYTES);
                sum = sum.wrapping_add((pairs & 0xffff) + (pairs >> 16));
            }
            if self.crossed {
                for start in (0..quads).step_by(MAX_NR) {
                    let (len, mut group) = (MAX_NR.min(quads - start), [0; MAX_NR]);
                    group[..len].copy_from_slice(&words[quads + start..][..len]);
                    for (pair, word) in words[2 * start..][..2 * len].as_chunks_mut().0.iter_mut().zip(group) {
                        *pair = [word & EVEN_BYTES, word >> 8 & EVEN_BYTES];
                        products = products
                            .wrapping_add((pair[0] & 0xff) * (pair[1] & 0xff) + (pair[0] >> 16) * (pair[1] >> 16));
                    }
                }
            }
            *terms = [sum as i32, products as i32];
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

/// Turns a strip of raw sums into results, up to the part of the epilogue that a float kernel does in registers.
struct Correct<'a> {
    job: &'a Job<'a>,
    sums: &'a mut [i32],
    stride: usize,
    row_terms: &'a [[i32; 2]],
    first_row: usize,
    cols: Range<usize>,
    out_stride: usize,
}

impl SimdOp for Correct<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let job = self.job;
        for cols in pieces(self.cols.clone(), MAX_NR) {
            let (terms, len) = (&job.weights.terms[cols.start / MAX_NR], cols.len());
            let zero_point = i32::from(job.a.zero_point);
            let offsets: [i32; MAX_NR] =
                std::array::from_fn(|col| terms.products[col].wrapping_add(terms.sums[col].wrapping_mul(zero_point)));
            let symmetric = terms.zero_points.iter().fold(true, |all, &point| all & (point == 0));
            let (mut scales, mut bias) = ([0.0; MAX_NR], [-0.0; MAX_NR]);
            if let Some(Scaling { scales: given, epilogue }) = &job.scaling {
                match given {
                    [scale] => scales.fill(*scale),
                    _ => scales[..len].copy_from_slice(&given[cols.clone()]),
                }
                scales.iter_mut().for_each(|scale| *scale *= epilogue.alpha);
                if !epilogue.bias.start.is_null() {
                    // SAFETY: the bias covers the output's columns.
                    bias[..len].copy_from_slice(unsafe { slice::from_raw_parts(epilogue.bias.at(0, cols.start), len) });
                }
            }
            for (index, &[row_sum, row_products]) in self.row_terms.iter().enumerate() {
                let (row, sums) =
                    (self.first_row + index, &mut self.sums[index * self.stride + cols.start - self.cols.start..]);
                if !symmetric {
                    for (sum, point) in sums[..len].iter_mut().zip(&terms.zero_points) {
                        *sum = sum.wrapping_sub(point.wrapping_mul(row_sum));
                    }
                }
                let (sums, offsets): (&[f32], &[f32]) = (bytemuck::cast_slice(sums), bytemuck::cast_slice(&offsets));
                // SAFETY: the task owns this part of the output, whichever type it has.
                let out = unsafe {
                    slice::from_raw_parts_mut(job.out.add(row * self.out_stride + cols.start).cast::<f32>(), len)
                };
                for (vector, out) in out.chunks_mut(S::LANES).enumerate() {
                    let at = vector * S::LANES;
                    let offset = simd.load(&offsets[at..]).to_bits() + simd.splat_bits(row_products as u32);
                    let sum = simd.load(&sums[at..]).to_bits() - offset;
                    let Some(Scaling { epilogue, .. }) = &job.scaling else {
                        sum.to_float_bits().store_partial(out);
                        continue;
                    };
                    let mut value = sum.to_float() * simd.load(&scales[at..]) + simd.load(&bias[at..]);
                    let residual = epilogue.residual.at(row, cols.start + at);
                    if !residual.is_null() {
                        // SAFETY: the residual covers the output.
                        value = value + simd.load_partial(unsafe { slice::from_raw_parts(residual, out.len()) });
                    }
                    if let Some([low, high]) = epilogue.clamp {
                        value = value.at_least(simd.splat(low)).at_most(simd.splat(high));
                    }
                    value.store_partial(out);
                }
            }
        }
    }
}
