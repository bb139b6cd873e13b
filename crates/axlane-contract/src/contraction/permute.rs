//! Copying a strided tensor into a dense one.

use axlane_simd::Isa;
use axlane_threads::Pool;

use super::nest::{self, A, Loop, Nest, OUT};
use crate::{
    Strides,
    layout::{Shared, span},
    pack::{self, Source, Target},
    tasks::{run_tasks, useful_threads},
};

/// A task's matrix has at most these rows and columns, so that a transposition finishes each cache line while in L1.
const TASK_ROWS: usize = 64;
const TASK_COLS: usize = 1024;

/// A copy from the strides of `A` to those of `OUT`, one matrix at a time.
#[derive(Clone, Debug)]
pub(super) struct Permutation {
    outer: Nest,
    rows: Loop,
    cols: Loop,
}

impl Permutation {
    /// Takes each axis's size, source stride and target stride.
    pub(super) fn new(axes: impl Iterator<Item = (usize, usize, usize)>) -> Self {
        let mut loops: Nest = axes.map(|(size, from, to)| Loop { size, strides: [from, 0, to] }).collect();
        loops.sort_unstable_by_key(|each| std::cmp::Reverse(each.strides[OUT]));
        let mut outer = nest::fold(loops);
        let cols = outer.pop().unwrap_or(Loop::ONCE);
        let adjacent = outer.iter().position(|each| each.strides[A] == 1 && each.size >= 8 && cols.strides[A] != 1);
        let rows = match adjacent {
            Some(index) => outer.remove(index),
            None if outer.last().is_some_and(|each| each.size >= 8) => outer.remove(outer.len() - 1),
            None => nest::take_longest(&mut outer, |_| true),
        };
        Self { outer, rows, cols }
    }

    pub(super) fn len(&self) -> usize {
        nest::steps(&self.outer) * self.rows.size * self.cols.size
    }

    /// A rough number of cycles.
    pub(super) fn cost(&self) -> f32 {
        let by_vectors = self.cols.size >= 8 && (self.cols.strides[A] == 1 || self.rows.strides[A] == 1);
        let per_row = 4.0 + self.cols.size as f32 * if by_vectors { 0.6 } else { 1.5 };
        100.0 + nest::steps(&self.outer) as f32 * (100.0 + self.rows.size as f32 * per_row)
    }

    /// # Safety
    /// `source` must cover the strides that the copy was planned for.
    pub(super) unsafe fn run(&self, isa: Isa, pool: &Pool, source: *const f32, target: &mut [f32]) {
        let (rows, cols) = (self.rows, self.cols);
        // SAFETY: each task writes its own part of the dense target.
        let ends = unsafe { Shared::new((source, target[..self.len()].as_mut_ptr())) };
        let (down, across) = (rows.size.div_ceil(TASK_ROWS), cols.size.div_ceil(TASK_COLS));
        let threads = useful_threads(self.len(), pool.threads());
        run_tasks(pool, threads, nest::steps(&self.outer) * down * across, &mut [], 0, &|task, _| {
            let (matrix, part) = (task / (down * across), task % (down * across));
            let task_rows = span(part / across * TASK_ROWS, TASK_ROWS, rows.size);
            let task_cols = span(part % across * TASK_COLS, TASK_COLS, cols.size);
            let at = cols.step(rows.step(nest::offsets(&self.outer, matrix), task_rows.start), task_cols.start);
            let strides = Strides { row: rows.strides[A], col: cols.strides[A] };
            // SAFETY: the matrix lies within both tensors.
            unsafe {
                let source =
                    Source { start: ends.get().0.add(at[A]), strides, rows: task_rows.len(), cols: task_cols.len() };
                pack::pack(isa, source, Target::rows(ends.get().1.add(at[OUT]), rows.strides[OUT].max(cols.size)));
            }
        });
    }
}
