//! Three compiled loops that add each product to the output in memory, and the loops that pack.

use axlane_simd::{Isa, Simd, SimdOp, Vector};

use super::{Arrays, Pointers, Reach, load, store};
use crate::compute::{OUTPUT, Offsets, advance};
use crate::walk::{BOX_LOOPS, LoopBox, Values, Walk};

/// The copies of its body that an unrolled loop has.
pub(crate) const UNROLL: usize = 4;

#[derive(Clone, Debug)]
pub(crate) struct Strided {
    pub(crate) walk: Walk,
    pub(crate) vectorized: bool,
    pub(crate) unrolled: bool,
}

impl Strided {
    /// # Safety
    /// No other thread may use the results of these iterations.
    pub(super) unsafe fn run(&self, isa: Isa, arrays: Arrays<'_>, values: &mut Values) {
        let strides = self.walk.strides;
        self.walk.cover(values, &mut |LoopBox { start, counts }| {
            let reach = (0..BOX_LOOPS).fold(Reach::of(start), |reach, i| reach.repeated(strides[i], counts[i]));
            assert!(arrays.hold(reach), "a box leaves its arrays");
            let first = arrays.at(start);
            match (self.vectorized, self.unrolled) {
                (false, false) => Checked::<1> { first, counts, strides }.scalars(),
                (false, true) => Checked::<UNROLL> { first, counts, strides }.scalars(),
                (true, false) => isa.dispatch(Checked::<1> { first, counts, strides }),
                (true, true) => isa.dispatch(Checked::<UNROLL> { first, counts, strides }),
            }
        });
    }
}

/// A box that lies within its arrays, and whose results belong to this thread.
struct Checked<const COPIES: usize> {
    first: Pointers,
    counts: [usize; BOX_LOOPS],
    strides: [Offsets; BOX_LOOPS],
}

impl<const COPIES: usize> Checked<COPIES> {
    /// The loop at `level` of the box, with `COPIES` of its body.
    #[inline(always)]
    fn repeat(&self, level: usize, from: Pointers, body: impl Fn(Pointers)) {
        let (count, strides) = (self.counts[level], self.strides[level]);
        for group in 0..count / COPIES {
            for copy in 0..COPIES {
                body(from.offset(strides, group * COPIES + copy));
            }
        }
        for index in count - count % COPIES..count {
            body(from.offset(strides, index));
        }
    }

    fn scalars(&self) {
        for outer in 0..self.counts[0] {
            for middle in 0..self.counts[1] {
                let from = self.first.offset(self.strides[0], outer).offset(self.strides[1], middle);
                // SAFETY: this is an iteration of the box.
                self.repeat(2, from, |at| unsafe { *at.output += *at.factors[0] * *at.factors[1] });
            }
        }
    }

    #[inline(always)]
    fn vector<S: Simd>(&self, simd: S, at: Pointers, len: usize) {
        let lanes = self.strides[2];
        // SAFETY: these are `len` iterations of the box's innermost loop, whose strides are 0 or 1.
        unsafe {
            let (a, b) = (load(simd, at.factors[0], lanes[0], len), load(simd, at.factors[1], lanes[1], len));
            store::<S>(a.mul_add(b, load(simd, at.output, 1, len)), at.output, len);
        }
    }
}

impl<const COPIES: usize> SimdOp for Checked<COPIES> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (whole, rest) = (self.counts[2] / S::LANES, self.counts[2] % S::LANES);
        for outer in 0..self.counts[0] {
            self.repeat(
                1,
                self.first.offset(self.strides[0], outer),
                #[inline(always)]
                |at| {
                    for vector in 0..whole {
                        self.vector(simd, at.offset(self.strides[2], vector * S::LANES), S::LANES);
                    }
                    if rest > 0 {
                        self.vector(simd, at.offset(self.strides[2], whole * S::LANES), rest);
                    }
                },
            );
        }
    }
}

/// Copies along a walk whose first array is `source`, from element `first` on, and whose output is `packed`.
pub(crate) fn pack(walk: &Walk, values: &mut Values, source: &[f32], first: isize, packed: &mut [f32]) {
    let [outer, middle, inner] = walk.strides;
    walk.cover(values, &mut |LoopBox { start, counts }| {
        for i in 0..counts[0] {
            for j in 0..counts[1] {
                let at = advance(advance(start, outer, i), middle, j);
                let (from, target) = (first + at[0], &mut packed[at[OUTPUT] as usize..][..counts[2]]);
                if inner[0] == 1 {
                    target.copy_from_slice(&source[from as usize..][..counts[2]]);
                } else {
                    (0..).zip(target).for_each(|(k, value)| *value = source[(from + k * inner[0]) as usize]);
                }
            }
        }
    });
}
