//! Contractions with no product worth tiling: the output is written in order, with vectors along its last axis.

#![expect(clippy::needless_range_loop, reason = "indexing by constants keeps the sums in registers")]

use std::ops::Range;

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::{Pool, is_interrupted};

use super::nest::{self, A, B, Loop, Nest, OUT};
use crate::{
    layout::{even_size, pieces},
    tasks::{LONGEST_TASK, useful_tasks, useful_threads},
};

/// Vectors of a long row that are summed together.
const CHAINS: usize = 4;
/// Terms that a long row takes in one pass: each is a stream for the hardware to prefetch.
const STREAMS: usize = 8;
/// Columns in such a pass, whose sums stay in L1.
const PASS_COLS: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Direct {
    outer: Nest,
    /// The last three axes of the output get loops of their own.
    planes: Loop,
    rows: Loop,
    cols: Loop,
    pub depth: Loop,
}

impl Direct {
    /// `kept` is in the output's order.
    pub(super) fn new(mut kept: Nest, depth: Loop) -> Self {
        let [cols, rows, planes] = [(); 3].map(|()| kept.pop().unwrap_or(Loop::ONCE));
        Self { outer: kept, planes, rows, cols, depth }
    }

    fn uses_vectors(&self) -> bool {
        self.cols.size > 1 && self.cols.strides[A] <= 1 && self.cols.strides[B] <= 1
    }

    /// A rough number of cycles.
    pub(super) fn cost(&self, lanes: usize) -> f32 {
        let vectors = self.cols.size.div_ceil(if self.uses_vectors() { lanes } else { 1 });
        let per_term = match (vectors >= CHAINS, self.depth.size > 16) {
            (true, _) if self.uses_vectors() || self.depth.size <= 16 => 1.3,
            (false, false) => 2.0,
            _ => 4.0,
        };
        let per_row = 8.0 + vectors as f32 * (3.0 + self.depth.size as f32 * per_term);
        nest::steps(&self.outer) as f32 * (40.0 + self.planes.size as f32 * self.rows.size as f32 * per_row)
    }

    /// The operands must cover the plan's strides: that is what makes the loads sound, so it is checked here.
    pub(super) fn run(&self, isa: Isa, pool: &Pool, a: &[f32], b: &[f32], out: &mut [f32]) {
        let inner = [self.planes, self.rows, self.cols, self.depth];
        let last = self.outer.iter().chain(&inner).fold([0; 3], |at, each| each.step(at, each.size - 1));
        assert!(last[A] < a.len() && last[B] < b.len() && last[OUT] + 1 == out.len());

        let work = self.cost(8) as usize;
        let tasks = useful_tasks(work, useful_threads(work, pool.threads())).max(work / LONGEST_TASK);
        let unit = if out.len() / self.cols.size >= 4 * tasks { self.cols.size } else { 64 };
        let chunk = even_size(out.len(), out.len().div_ceil(tasks), unit);
        let pool = if tasks == 1 { Pool::serial() } else { pool };
        pool.for_each_chunk(out, chunk, |index, out| {
            if is_interrupted(out.len() * self.depth.size) {
                return;
            }
            // With one lane, any stride along the row will do.
            let isa = if self.uses_vectors() { isa } else { Isa::SCALAR };
            isa.dispatch(Part { plan: self, a, b, first: index * chunk, out });
        });
    }
}

/// Fills `out`, which is the output from element `first` on.
struct Part<'a> {
    plan: &'a Direct,
    a: &'a [f32],
    b: &'a [f32],
    first: usize,
    out: &'a mut [f32],
}

impl SimdOp for Part<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(mut self, simd: S) {
        let &Direct { ref outer, planes, rows, cols, .. } = self.plan;
        let (mut col, index) = (self.first % cols.size, self.first / cols.size);
        let (mut row, index) = (index % rows.size, index / rows.size);
        let (mut plane, mut index) = (index % planes.size, index / planes.size);
        let mut corner = nest::offsets(outer, index);
        let mut at = rows.step(planes.step(corner, plane), row);
        let mut done = 0;
        loop {
            let len = (cols.size - col).min(self.out.len() - done);
            let start = cols.step(at, col);
            let start = [start[A], start[B], done];
            let mut advanced = 1;
            if cols.size <= S::LANES && col == 0 {
                advanced = self.vectors(simd, start, Loop { size: rows.size - row, strides: rows.strides });
            } else {
                self.long_row(simd, start, len);
            }
            done += len * advanced;
            if done == self.out.len() {
                return;
            }
            (col, row, at) = (0, row + advanced, rows.step(at, advanced));
            if row == rows.size {
                (row, plane) = (0, plane + 1);
                if plane == planes.size {
                    (plane, index) = (0, index + 1);
                    corner = nest::offsets(outer, index);
                }
                at = planes.step(corner, plane);
            }
        }
    }
}

impl Part<'_> {
    #[inline(always)]
    fn long_row<S: Simd>(&mut self, simd: S, start: [usize; 3], len: usize) {
        let Direct { cols, depth, .. } = *self.plan;
        let streams = if S::LANES > 1 && len >= 16 * S::LANES { STREAMS } else { depth.size };
        let whole = len - len % (CHAINS * S::LANES);
        for pass in pieces(0..whole, PASS_COLS) {
            for terms in pieces(0..depth.size, streams) {
                for col in pass.clone().step_by(CHAINS * S::LANES) {
                    self.chains(simd, cols.step(start, col), terms.clone());
                }
            }
        }
        let mut col = whole;
        while col < len {
            let along = Loop { size: (len - col).div_ceil(S::LANES), strides: cols.step([0; 3], S::LANES) };
            col += S::LANES * self.vectors(simd, cols.step(start, col), along);
        }
    }

    /// Adds `terms` to `CHAINS` whole vectors of a row.
    #[inline(always)]
    fn chains<S: Simd>(&mut self, simd: S, start: [usize; 3], terms: Range<usize>) {
        let Direct { cols, depth, .. } = *self.plan;
        let out = &mut self.out[start[OUT]..][..CHAINS * S::LANES];
        let mut sums = [simd.zero(); CHAINS];
        if terms.start > 0 {
            for chain in 0..CHAINS {
                sums[chain] = simd.load(&out[chain * S::LANES..]);
            }
        }
        for term in terms {
            for chain in 0..CHAINS {
                let at = cols.step(depth.step(start, term), chain * S::LANES);
                // SAFETY: these are elements of the operands, which `Direct::run` checked.
                let (a, b) = unsafe {
                    (
                        load(simd, self.a.as_ptr().add(at[A]), cols.strides[A]),
                        load(simd, self.b.as_ptr().add(at[B]), cols.strides[B]),
                    )
                };
                sums[chain] = a.mul_add(b, sums[chain]);
            }
        }
        for chain in 0..CHAINS {
            sums[chain].store(&mut out[chain * S::LANES..]);
        }
    }

    /// Computes the first few of the vectors `along` a loop, and says how many.
    ///
    /// Lanes past the end of a row land on later rows, which are written afterwards.
    #[inline(always)]
    fn vectors<S: Simd>(&mut self, simd: S, start: [usize; 3], along: Loop) -> usize {
        let Direct { cols, depth, .. } = *self.plan;
        let count = along.size.min(CHAINS);
        let last = depth.step(along.step(start, count - 1), depth.size - 1);
        let mut sums = [simd.zero(); CHAINS];
        if last[A] + S::LANES > self.a.len()
            || last[B] + S::LANES > self.b.len()
            || last[OUT] + S::LANES > self.out.len()
        {
            for term in 0..depth.size {
                let at = depth.step(start, term);
                let a = load_near_end(simd, &self.a[at[A]..], cols.strides[A]);
                sums[0] = a.mul_add(load_near_end(simd, &self.b[at[B]..], cols.strides[B]), sums[0]);
            }
            sums[0].store_partial(&mut self.out[start[OUT]..]);
            return 1;
        }
        // With fewer vectors than chains, the last is computed more than once: that costs less than its latency.
        let starts: [_; CHAINS] = std::array::from_fn(|chain| along.step(start, chain.min(count - 1)));
        let (mut a, mut b) = (self.a.as_ptr(), self.b.as_ptr());
        for _ in 0..depth.size {
            for chain in 0..CHAINS {
                let at = starts[chain];
                // SAFETY: even the last term's last vectors lie within the slices.
                let (a, b) =
                    unsafe { (load(simd, a.add(at[A]), cols.strides[A]), load(simd, b.add(at[B]), cols.strides[B])) };
                sums[chain] = a.mul_add(b, sums[chain]);
            }
            (a, b) = (a.wrapping_add(depth.strides[A]), b.wrapping_add(depth.strides[B]));
        }
        for chain in 0..CHAINS {
            sums[chain].store(&mut self.out[starts[chain][OUT]..]);
        }
        count
    }
}

#[inline(always)]
unsafe fn load<S: Simd>(simd: S, source: *const f32, stride: usize) -> S::F32 {
    // SAFETY: the caller vouches for one value, or for a vector if the stride is not 0.
    unsafe { if stride == 0 { simd.splat(*source) } else { simd.load_ptr(source) } }
}

#[inline(always)]
fn load_near_end<S: Simd>(simd: S, source: &[f32], stride: usize) -> S::F32 {
    if stride == 0 { simd.splat(source[0]) } else { simd.load_partial(source) }
}
