//! Contractions done as dot products.

use std::ops::Range;

use axlane_simd::Isa;
use axlane_threads::{Pool, is_interrupted};

use super::{
    nest::{self, A, B, Loop, Nest, OUT},
    parts::MAX_CHAIN,
};
use crate::{
    Strides,
    dot::{DOT_COLS, Dots},
    layout::{Shared, even_size, span},
    tasks::{LONGEST_TASK, run_tasks, useful_tasks, useful_threads},
};

/// The rows are read again for every few columns, so they must be few.
const MAX_ROWS: usize = 16;
/// A sum with this few results is cut into parts, to give threads something to share.
const FEW_RESULTS: usize = 256;

#[derive(Clone, Debug)]
pub(super) struct DotLoops {
    outer: Nest,
    rows: Loop,
    cols: Loop,
    depth: usize,
    /// Whether both operands move along `cols`.
    side_by_side: bool,
    /// The sum is cut into this many parts, whatever the thread count.
    parts: usize,
    pub part_depth: usize,
}

impl DotLoops {
    pub(super) fn new(mut kept: Nest, depth: Loop, lanes: usize) -> Option<Self> {
        if depth.strides != [1, 1, 0] {
            return None;
        }
        let part_depth = if nest::steps(&kept) <= FEW_RESULTS { depth.size.min(MAX_CHAIN * lanes) } else { depth.size };
        let parts = depth.size.div_ceil(part_depth);
        let mut cols = nest::take_longest(&mut kept, |each| each.strides[A] == 0);
        let side_by_side = cols.size == 1;
        if side_by_side {
            cols = kept.pop().unwrap_or(Loop::ONCE);
        }
        let rows = nest::take_longest(&mut kept, |each| each.strides[B] == 0 && each.size <= MAX_ROWS && !side_by_side);
        Some(Self { outer: kept, rows, cols, depth: depth.size, side_by_side, parts, part_depth })
    }

    fn results(&self) -> usize {
        nest::steps(&self.outer) * self.rows.size * self.cols.size
    }

    pub(super) fn scratch_len(&self) -> usize {
        if self.parts > 1 { self.parts * self.results() } else { 0 }
    }

    /// A rough number of cycles.
    pub(super) fn cost(&self, lanes: usize) -> f32 {
        let vectors = self.depth.div_ceil(lanes) as f32 + if self.depth.is_multiple_of(lanes) { 0.0 } else { 2.0 };
        let (cols, per_result) = match (self.side_by_side, self.rows.size) {
            (true, _) => (self.cols.size, 10.0 + vectors * 1.5),
            (false, 1) => (self.cols.size.next_multiple_of(DOT_COLS), 5.0 + vectors * 1.2),
            (false, _) => (self.cols.size.next_multiple_of(DOT_COLS), 3.0 + vectors * 0.65),
        };
        nest::steps(&self.outer) as f32 * (60.0 + self.rows.size as f32 * cols as f32 * per_result)
    }

    /// # Safety
    /// The operands must cover the plan's strides.
    pub(super) unsafe fn run(
        &self,
        isa: Isa,
        pool: &Pool,
        [a, b]: [*const f32; 2],
        out: &mut [f32],
        scratch: &mut [f32],
    ) {
        let (results, products) = (self.results(), nest::steps(&self.outer) * self.parts);
        let target = if self.parts > 1 { &mut scratch[..self.scratch_len()] } else { &mut out[..results] };
        // SAFETY: each task writes its own results.
        let shared = unsafe { Shared::new((a, b, target.as_mut_ptr())) };
        let work = self.cost(8) as usize;
        let threads = useful_threads(work, pool.threads());
        let across = useful_tasks(work, threads).max(work / LONGEST_TASK).div_ceil(products);
        let task_cols = even_size(self.cols.size, self.cols.size.div_ceil(across), DOT_COLS);
        let across = self.cols.size.div_ceil(task_cols);
        run_tasks(pool, threads, products * across, &mut [], 0, &|task, _| {
            let (product, cols) = (task / across, span(task % across * task_cols, task_cols, self.cols.size));
            let (index, part) = (product / self.parts, product % self.parts);
            let Range { start: first, end } = span(part * self.part_depth, self.part_depth, self.depth);
            if is_interrupted(self.rows.size * cols.len() * (end - first)) {
                return;
            }
            let at = self.cols.step(nest::offsets(&self.outer, index), cols.start);
            let &(a, b, out) = shared.get();
            let dots = Dots {
                a: a.wrapping_add(at[A] + first),
                a_stride: if self.side_by_side { self.cols.strides[A] } else { self.rows.strides[A] },
                b: b.wrapping_add(at[B] + first),
                b_stride: self.cols.strides[B],
                out: out.wrapping_add(part * results + at[OUT]),
                out_strides: Strides { row: self.rows.strides[OUT], col: self.cols.strides[OUT] },
                rows: self.rows.size,
                cols: cols.len(),
                depth: end - first,
            };
            // SAFETY: the vectors lie in the operands, and the results in this part's copy of the output.
            unsafe { if self.side_by_side { dots.side_by_side(isa) } else { dots.all_pairs(isa) } }
        });
        if self.parts > 1 {
            for (index, out) in out[..results].iter_mut().enumerate() {
                let parts = scratch[index..self.scratch_len()].iter().step_by(results);
                *out = parts.map(|&part| f64::from(part)).sum::<f64>() as f32;
            }
        }
    }
}
