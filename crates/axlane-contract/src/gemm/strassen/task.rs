//! One task: the seven products of each pair of panels, and their sums.

use std::{ops::Range, ptr};

use axlane_simd::{Mask, Simd, SimdOp, Vector, prefetch};
use axlane_threads::is_interrupted;

use super::{
    LANES, LEVEL, NR, PRODUCTS, Strassen, TILE_PAIRS,
    kernel::{Cursor, FETCHES_PER_RUN, Formed, Ready, Right, parts_columns, rejoin_columns},
    left::FormLeft,
    tiles,
};
use crate::{
    PackedWeights, WeightType,
    gemm::{Operands, Product},
    layout::{LINE, pieces, span},
    micro::{Bf16, F16, Panels, Weight},
};

/// The quarter of B that each product starts from, and whether it subtracts the previous product's operand.
/// In memory, the quarters are B11, B21, B12 and B22.
const RIGHT: [(usize, bool); PRODUCTS] =
    [(0, false), (2, true), (3, true), (1, true), (1, false), (3, false), (2, true)];

/// A result below this share of the products that it is the sum of may be nothing but their rounding errors. It could
/// have the wrong sign, or stand for an exact zero. About one result in 30,000 is so small by chance.
const LEAST_SHARE: f32 = 1.0 / 65536.0;

impl Strassen {
    /// # Safety
    /// As for [`Product::run_task`](super::Product::run_task). The scratch must have been [started](Self::start), and
    /// used since only by tasks on these operands.
    pub(crate) unsafe fn run_task(&self, task: usize, operands: &Operands<'_>, scratch: &mut [f32]) {
        let (shape, weights) = (&self.shape, operands.weights.expect("the plan is for packed weights"));
        let (band, across) = (task / self.tasks_across, task % self.tasks_across);
        let first_row = |band: usize| (2 * (band * shape.m.div_ceil(2) / self.bands)).min(shape.m);
        let rows = first_row(band)..first_row(band + 1);
        let cols = span(across * self.task_cols, self.task_cols, shape.n);
        let paired = cols.start..cols.end - cols.end % (2 * NR);

        if is_interrupted(rows.len() * shape.k) {
            return;
        }

        let (held, scratch) = scratch.split_at_mut(LINE);
        let (factors, scratch) = scratch.split_at_mut(self.scratch[0]);
        let (right, scratch) = scratch.split_at_mut(self.scratch[1]);
        let (sums, left) = scratch.split_at_mut(self.scratch[2]);
        let held = &mut bytemuck::cast_slice_mut::<_, u32>(held)[0];
        if *held as usize != band + 1 {
            *held = band as u32 + 1;
            weights.isa().dispatch(FormLeft {
                a: operands.a,
                row_stride: shape.a.row,
                rows: rows.clone(),
                depth: shape.k,
                importances: weights.importances(),
                depth_block: weights.depth_block(),
                factors,
                operands: left,
            });
        }
        let factors = &factors[..rows.len()];
        let band = Band {
            plain: &self.plain,
            operands,
            weights,
            stride: shape.out_row_stride,
            first_row: rows.start,
            factors,
        };
        weights.isa().dispatch(Sweep { band, cols: paired.clone(), left, right, sums });

        // SAFETY: this is part of the task's output. The plain plan needs no scratch at this level.
        unsafe { self.plain.run_block(rows, paired.end..cols.end, operands, &mut []) };
    }
}

/// A task's rows of the output.
struct Band<'a> {
    plain: &'a Product,
    operands: &'a Operands<'a>,
    weights: &'a PackedWeights,
    stride: usize,
    first_row: usize,
    /// One for each row.
    factors: &'a [f32],
}

/// Computes whole pairs of panels of a band. Only [`Strassen::run_task`] makes it, with its own caller's promises.
struct Sweep<'a> {
    band: Band<'a>,
    cols: Range<usize>,
    left: &'a [f32],
    right: &'a mut [f32],
    sums: &'a mut [f32],
}

impl SimdOp for Sweep<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        if const { !matches!(S::LEVEL, LEVEL) } {
            unreachable!("only one level plans Strassen's product");
        }
        let (band, weights) = (&self.band, self.band.weights);
        let (pairs, element) = (band.factors.len().div_ceil(2), weights.element());
        let (copy, sums) = (self.right.as_mut_ptr(), self.sums.as_mut_ptr());
        let mut cursor = Cursor { left: ptr::null(), sums, ahead: ptr::null(), step: 0, depth: 0, accumulate: false };
        let (has_plain_rows, mut plain_from) = (band.factors.iter().any(|factor| factor.is_nan()), self.cols.start);
        for col in self.cols.clone().step_by(2 * NR) {
            if is_interrupted(band.factors.len() * 2 * NR * weights.depth()) {
                return;
            }
            cursor.left = self.left.as_ptr();
            for block in pieces(0..weights.depth(), weights.depth_block()) {
                let last = block.end == weights.depth();
                (cursor.sums, cursor.depth, cursor.accumulate) = (sums, block.len() / 2, block.start > 0);
                // The next block arrives at an even pace. A fetch from beyond the weights could cost a page walk.
                let next = match last {
                    false => weights.panels(block.end, col),
                    true if col + 4 * NR <= weights.cols() => weights.panels(0, col + 2 * NR),
                    true => Panels { panel_stride: 0, ..weights.panels(block.start, col) },
                };
                let share = 2 * next.panel_stride * element.size() / PRODUCTS;
                cursor.step = share.div_ceil(pairs.div_ceil(TILE_PAIRS) * cursor.depth / LANES * FETCHES_PER_RUN);
                let (corner, quarter) = (weights.panels(block.start, col).start, cursor.depth * NR * element.size());
                let mut right = ptr::null();
                for (product, &(index, subtracts)) in RIGHT.iter().enumerate() {
                    let source = corner.wrapping_add(index * quarter);
                    cursor.ahead = next.start.wrapping_add(product * share);
                    let is_ready = element == WeightType::F32 && !subtracts;
                    let minus = std::mem::replace(&mut right, if is_ready { source.cast() } else { copy.cast_const() });
                    for tile in tiles(pairs) {
                        if last && product < tile.len() {
                            band.prefetch(tile.start + product, col);
                        }
                        // SAFETY: the quarter lies in the weights, and the scratch was planned to hold the rest.
                        unsafe {
                            if tile.start > 0 || is_ready {
                                cursor.any_tile(simd, tile.len(), Ready(right));
                            } else if element == WeightType::F32 {
                                let weights = source.cast::<f32>();
                                cursor.any_tile(simd, tile.len(), Formed::<_, true> { weights, minus, copy });
                            } else if element == WeightType::F16 {
                                cursor.widen::<S, F16>(simd, source, subtracts.then_some(minus), copy);
                            } else {
                                cursor.widen::<S, Bf16>(simd, source, subtracts.then_some(minus), copy);
                            }
                            if last && product == PRODUCTS - 1 {
                                simd.outline(Combine { band, sums, tile, col });
                            }
                        }
                    }
                }
            }
            // While the weights are still in cache, and with enough of them to fill the widest tile of one row.
            let end = col + 2 * NR;
            if has_plain_rows && (end - plain_from == 4 * NR || end == self.cols.end) {
                band.redo(0..band.factors.len(), plain_from..end, |row| band.factors[row].is_nan());
                plain_from = end;
            }
        }
    }
}

impl Cursor {
    #[inline(always)]
    unsafe fn any_tile<S: Simd>(&mut self, simd: S, pairs: usize, right: impl Right) {
        // SAFETY: the caller vouches for the tile.
        unsafe {
            match pairs {
                4 => self.tile::<S, 4>(simd, right),
                5 => self.tile::<S, 5>(simd, right),
                _ => self.tile::<S, TILE_PAIRS>(simd, right),
            }
        }
    }

    /// Computes a whole first tile from 16-bit weights, and leaves its right operand in `copy`.
    #[inline(always)]
    unsafe fn widen<S: Simd, W: Weight>(
        &mut self,
        simd: S,
        source: *const u8,
        minus: Option<*const f32>,
        copy: *mut f32,
    ) {
        let weights = source.cast::<W>();
        // SAFETY: the caller vouches for the tile.
        unsafe {
            match minus {
                Some(minus) => self.tile::<S, TILE_PAIRS>(simd, Formed::<W, true> { weights, minus, copy }),
                None => self.tile::<S, TILE_PAIRS>(simd, Formed::<W, false> { weights, minus: copy, copy }),
            }
        }
    }
}

impl Band<'_> {
    /// Computes these columns again, plainly, for the chosen ones among some of the band's rows.
    #[cold]
    fn redo(&self, rows: Range<usize>, cols: Range<usize>, is_chosen: impl Fn(usize) -> bool) {
        let mut end = rows.start;
        while let Some(start) = (end..rows.end).find(|&row| is_chosen(row)) {
            end = (start..rows.end).find(|&row| !is_chosen(row)).unwrap_or(rows.end);
            let run = self.first_row + start..self.first_row + end;
            // SAFETY: this is part of the task's output. The plain plan needs no scratch at this level.
            unsafe { self.plain.run_block(run, cols.clone(), self.operands, &mut []) };
        }
    }

    /// Fetches what [`Combine`] will touch for a pair of rows.
    #[inline(always)]
    fn prefetch(&self, pair: usize, col: usize) {
        let epilogue = &self.operands.epilogue;
        for row in [0, 1].map(|half| self.first_row + 2 * pair + half) {
            let out = self.operands.out.wrapping_add(row * self.stride + col).cast_const();
            for start in [out, epilogue.residual.at(row, col), epilogue.multiplier.at(row, col)] {
                if !start.is_null() {
                    prefetch(start);
                    prefetch(start.wrapping_add(NR));
                }
            }
        }
    }
}

/// Adds up a tile's seven products, and stores them through the epilogue.
struct Combine<'a> {
    band: &'a Band<'a>,
    sums: *const f32,
    tile: Range<usize>,
    col: usize,
}

impl SimdOp for Combine<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self { band, sums, tile, col } = self;
        let (epilogue, out, rows) = (band.operands.epilogue, band.operands.out, band.factors.len());
        let product_len = rows.div_ceil(2) * NR;
        let mut doubted_rows = 0u32;
        for pair in tile.clone() {
            let mut results = [[simd.zero(); 2 * NR / LANES]; 2];
            let mut too_small = [simd.zero().lt(simd.zero()); 2];
            for vector in 0..NR / LANES {
                let mut p = [simd.zero(); PRODUCTS];
                for (product, p) in p.iter_mut().enumerate() {
                    // SAFETY: the sums hold every product of every pair.
                    *p = unsafe { simd.load_ptr(sums.add(product * product_len + pair * NR + vector * LANES)) };
                }
                let common = p[0] + p[2];
                let odd_row = common + p[6];
                (results[0][vector], results[0][NR / LANES + vector]) = (p[0] + p[4], common + p[1] + p[5]);
                (results[1][vector], results[1][NR / LANES + vector]) = (odd_row + p[3], odd_row + p[1]);
                // The other three are seldom large unless one of these is.
                let squares = p[0].mul_add(p[0], p[2].mul_add(p[2], p[3].mul_add(p[3], p[5] * p[5])));
                let least = squares * simd.splat(LEAST_SHARE * LEAST_SHARE);
                for (too_small, results) in too_small.iter_mut().zip(&results) {
                    let smaller = results[vector].abs().at_most(results[NR / LANES + vector].abs());
                    *too_small = *too_small | (smaller * smaller).lt(least);
                }
            }
            for (half, mut results) in results.into_iter().enumerate() {
                let Some(&factor) = band.factors.get(2 * pair + half) else { break };
                let row = band.first_row + 2 * pair + half;
                if too_small[half].any() && factor > 0.0 {
                    doubted_rows |= 1 << (2 * (pair - tile.start) + half);
                }
                if parts_columns(band.weights.element()) {
                    for panel in results.as_chunks_mut().0 {
                        rejoin_columns(simd, panel);
                    }
                }
                for result in &mut results {
                    *result = *result * simd.splat(factor) * simd.splat(epilogue.alpha);
                }
                for addend in [epilogue.bias.at(row, col), epilogue.residual.at(row, col)] {
                    if !addend.is_null() {
                        for (vector, result) in results.iter_mut().enumerate() {
                            // SAFETY: the epilogue was checked to cover the output.
                            *result += unsafe { simd.load_ptr(addend.add(vector * LANES)) };
                        }
                    }
                }
                if let Some([low, high]) = epilogue.clamp {
                    for result in &mut results {
                        *result = result.at_least(simd.splat(low)).at_most(simd.splat(high));
                    }
                }
                for (vector, result) in results.into_iter().enumerate() {
                    // SAFETY: the row and these columns are the task's.
                    unsafe { result.store_ptr(out.add(row * band.stride + col + vector * LANES)) };
                }
            }
        }
        let rows = 2 * tile.start..rows.min(2 * tile.end);
        let (stored, cols) = (band.first_row + rows.start..band.first_row + rows.end, col..col + 2 * NR);
        // SAFETY: as above.
        unsafe { epilogue.finish(band.weights.isa(), out, band.stride, stored, cols.clone()) };
        if doubted_rows != 0 {
            band.redo(rows, cols, |row| doubted_rows >> (row - 2 * tile.start) & 1 == 1);
        }
    }
}
