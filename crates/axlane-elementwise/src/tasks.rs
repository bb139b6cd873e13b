//! How work is divided among threads. The division depends on shapes alone, so results do not depend on the pool.

use std::ops::Range;

use axlane_simd::Isa;
use axlane_threads::Pool;

use crate::Error;
use crate::lanes::fitting;
use crate::walk::element_count;

/// Work shorter than this stays on one thread. Tests lower it so that small cases are divided too.
const PARALLEL_NANOS: f32 = if cfg!(test) { 50.0 } else { 10_000.0 };
const TASK_NANOS: f32 = PARALLEL_NANOS * 0.4;
const MAX_TASKS: usize = 256;

/// The time that a core takes to read or write a byte in its second-level cache.
pub(crate) const BYTE_NANOS: f32 = 0.025;

/// How many tasks are worth making of `nanos` of work.
pub(crate) fn task_count(nanos: f32) -> usize {
    if nanos < PARALLEL_NANOS { 1 } else { ((nanos / TASK_NANOS) as usize).min(MAX_TASKS) }
}

/// How many of `units` go to one task: a positive multiple of `multiple`.
pub(crate) fn task_len(units: usize, unit_nanos: f32, multiple: usize) -> usize {
    units.div_ceil(task_count(units as f32 * unit_nanos)).max(1).next_multiple_of(multiple)
}

/// Calls `task(start, piece)` for each piece of `output`, without going through the pool if there is only one.
#[inline]
pub(crate) fn for_each_piece<T: Send>(
    pool: &Pool,
    output: &mut [T],
    piece_len: usize,
    task: impl Fn(usize, &mut [T]) + Sync,
) {
    if output.len() > piece_len {
        pool.for_each_chunk(output, piece_len, |index, piece| task(index * piece_len, piece));
    } else if !output.is_empty() {
        task(0, output);
    }
}

/// Row kernels take this many rows through each pass together, so that one row's sums and divisions overlap the next's.
pub(crate) const ROW_GROUP: usize = 4;

/// Where each row of one group lies. Zipping `chunks` would cost a division for every pass.
#[derive(Clone)]
pub(crate) struct RowGroup {
    next: usize,
    end: usize,
    len: usize,
}

impl Iterator for RowGroup {
    type Item = Range<usize>;

    #[inline(always)]
    fn next(&mut self) -> Option<Range<usize>> {
        let row = self.next..self.next + self.len;
        self.next = row.end;
        (row.end <= self.end).then_some(row)
    }
}

/// The groups of rows of `len` among `elements`.
#[inline(always)]
pub(crate) fn row_groups(elements: usize, len: usize) -> impl Iterator<Item = RowGroup> {
    let starts = (0..elements).step_by(ROW_GROUP * len);
    starts.map(move |next| RowGroup { next, end: elements.min(next + ROW_GROUP * len), len })
}

/// A kernel for whole rows, given a level whose vectors fit in one.
type RowKernel<'a> = dyn Fn(Isa, &[f32], &mut [f32]) + Sync + 'a;

/// The same with two inputs.
type PairKernel<'a> = dyn Fn(Isa, [&[f32]; 2], &mut [f32]) + Sync + 'a;

/// Dense rows, divided among tasks.
#[derive(Clone, Debug)]
pub(crate) struct Rows {
    pub(crate) len: usize,
    pub(crate) isa: Isa,
    fitting: Isa,
    elements: usize,
    task_len: usize,
}

impl Rows {
    pub(crate) fn new(rows: usize, len: usize, element_nanos: f32, isa: Isa) -> Result<Self, Error> {
        const ROW_NANOS: f32 = 15.0;
        let elements = element_count(&[rows, len])?;
        let task_len = task_len(rows, ROW_NANOS + len as f32 * element_nanos, 1) * len;
        Ok(Self { len, isa, fitting: fitting(isa, len), elements, task_len })
    }

    pub(crate) fn for_each(&self, input: &[f32], output: &mut [f32], pool: &Pool, kernel: &RowKernel<'_>) {
        self.for_each_pair([input; 2], output, pool, &|isa, [input, _], output| kernel(isa, input, output));
    }

    pub(crate) fn for_each_pair(&self, inputs: [&[f32]; 2], output: &mut [f32], pool: &Pool, kernel: &PairKernel<'_>) {
        let (elements, lens) = (self.elements, [inputs[0].len(), inputs[1].len(), output.len()]);
        assert!(lens == [elements; 3], "the rows were planned for {elements} elements");
        for_each_piece(pool, output, self.task_len, |start, output| {
            kernel(self.fitting, inputs.map(|input| &input[start..start + output.len()]), output);
        });
    }
}
