//! Weighted sums of picked rows.

use std::ops::{Add, Range};

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use crate::lanes::MAX_LANES;
use crate::tasks::{for_each_piece, task_len};

/// The sums that are in flight together.
const AT_ONCE: usize = 4;
/// The terms that are added in one chain.
const RUN: usize = 256;
const PRODUCT_NANOS: f32 = 0.2;

/// `out[plane, pick, column]` is the sum over terms of `weights[term, pick] * data[plane, places[term, pick], column]`.
#[derive(Clone, Copy, Debug)]
pub struct Blend<'a> {
    /// Dense planes of rows.
    pub data: &'a [f32],
    /// The row that each term of each pick reads.
    pub places: &'a [usize],
    /// Each term's weight in each pick.
    pub weights: &'a [f32],
    /// The picks.
    pub count: usize,
    /// The rows in a plane.
    pub choices: usize,
    /// The columns.
    pub row_len: usize,
}

impl Blend<'_> {
    /// Fills `out`, which says how many planes there are.
    ///
    /// # Panics
    /// If a place is outside its plane, or a slice does not fit the sizes.
    pub fn run(&self, isa: Isa, out: &mut [f32], pool: &Pool) {
        if out.is_empty() {
            return;
        }
        let (plane, places) = (self.count.saturating_mul(self.row_len), &self.places[..self.weights.len()]);
        let needed = (out.len() / plane).saturating_mul(self.choices).saturating_mul(self.row_len);
        assert!(out.len().is_multiple_of(plane) && needed <= self.data.len(), "the slices do not fit the sizes");
        assert!(places.iter().all(|&place| place < self.choices), "a place is outside its plane");
        let unit = if self.row_len < MAX_LANES { AT_ONCE * plane } else { self.row_len };
        let task_len = task_len(out.len(), PRODUCT_NANOS * (1 + places.len() / self.count) as f32, unit);
        for_each_piece(pool, out, task_len, |start, out| isa.dispatch(Rows(self, start / self.row_len, out)));
    }

    /// Sums over the terms of one pick. `add` gets a term's offset within a plane of the data, and its weight.
    #[inline(always)]
    fn sums<T: Copy + Add<Output = T>>(
        &self,
        pick: usize,
        zero: T,
        add: impl Fn(&mut [T; AT_ONCE], usize, f32),
    ) -> [T; AT_ONCE] {
        let (mut totals, mut at) = ([zero; AT_ONCE], pick);
        while at < self.weights.len() {
            let (mut sums, end) = ([zero; AT_ONCE], self.weights.len().min(at + RUN * self.count));
            while at < end {
                add(&mut sums, self.places[at] * self.row_len, self.weights[at]);
                at += self.count;
            }
            for index in 0..AT_ONCE {
                totals[index] = totals[index] + sums[index];
            }
        }
        totals
    }

    fn plane(&self, outer: usize) -> Range<usize> {
        outer * self.choices * self.row_len..(outer + 1) * self.choices * self.row_len
    }
}

/// Rows of the output from the numbered one on. Short rows come in whole planes.
struct Rows<'a>(&'a Blend<'a>, usize, &'a mut [f32]);

impl SimdOp for Rows<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let Self(blend @ &Blend { data, count, row_len, .. }, first, out) = self;
        if row_len < S::LANES {
            for (group, out) in out.chunks_mut(AT_ONCE * count * row_len).enumerate() {
                // Planes past the end repeat the last.
                let numbers: [_; AT_ONCE] = std::array::from_fn(|index| index.min(out.len() / (count * row_len) - 1));
                let planes = numbers.map(|number| data[blend.plane(first / count + group * AT_ONCE + number)].as_ptr());
                for pick in 0..count {
                    for column in 0..row_len {
                        let sums = blend.sums(
                            pick,
                            0.0,
                            #[inline(always)]
                            |sums, at, weight| {
                                for index in 0..AT_ONCE {
                                    // SAFETY: `run` checked that every place is within a plane.
                                    sums[index] += weight * unsafe { *planes[index].add(at + column) };
                                }
                            },
                        );
                        (0..AT_ONCE)
                            .for_each(|index| out[(numbers[index] * count + pick) * row_len + column] = sums[index]);
                    }
                }
            }
            return;
        }
        for (row, out) in (first..).zip(out.chunks_exact_mut(row_len)) {
            let (plane, pick) = (data[blend.plane(row / count)].as_ptr(), row % count);
            for group in 0..row_len.div_ceil(AT_ONCE * S::LANES) {
                // Vectors past the end repeat the last whole one.
                let starts: [_; AT_ONCE] =
                    std::array::from_fn(|index| ((group * AT_ONCE + index) * S::LANES).min(row_len - S::LANES));
                let sums = blend.sums(
                    pick,
                    simd.zero(),
                    #[inline(always)]
                    |sums, at, weight| {
                        for index in 0..AT_ONCE {
                            // SAFETY: as above.
                            sums[index] = unsafe { simd.load_ptr(plane.add(at + starts[index])) }
                                .mul_add(simd.splat(weight), sums[index]);
                        }
                    },
                );
                for index in 0..AT_ONCE {
                    sums[index].store(&mut out[starts[index]..]);
                }
            }
        }
    }
}
