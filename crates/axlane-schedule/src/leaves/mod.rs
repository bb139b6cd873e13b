//! The compiled code at the bottom of a nest. Each leaf checks the reach of a box once, and then uses pointers.

mod registers;
mod strided;
mod tile;

use std::slice;

use axlane_simd::{Isa, Simd, Vector};
use axlane_threads::SharedMut;
pub(crate) use strided::{Strided, UNROLL, pack};
pub(crate) use tile::{Kernel, RegisterTile, Terms};

use crate::compute::{OUTPUT, Offsets};
use crate::walk::Values;

#[derive(Clone, Debug)]
pub(crate) enum Leaf {
    Strided(Strided),
    Tile(RegisterTile),
}

impl Leaf {
    /// Whether each result is written once, whole.
    pub(crate) fn overwrites(&self) -> bool {
        matches!(self, Self::Tile(tile) if tile.overwrites)
    }

    /// The number of loops around its own that the leaf also runs.
    pub(crate) fn adopted_loops(&self) -> usize {
        usize::from(matches!(self, Self::Tile(tile) if tile.panels.is_some()))
    }

    /// Runs the leaf's loops, for these values of the outer ones.
    ///
    /// # Safety
    /// No other thread may use the results of these iterations.
    pub(crate) unsafe fn run(&self, isa: Isa, arrays: Arrays<'_>, values: &mut Values, terms: &mut Terms) {
        // SAFETY: the caller vouches for the results.
        unsafe {
            match self {
                Self::Strided(strided) => strided.run(isa, arrays, values),
                Self::Tile(tile) => tile.run(isa, arrays, values, terms),
            }
        }
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Arrays<'a> {
    pub(crate) factors: [&'a [f32]; 2],
    /// The element of each factor at offset 0.
    pub(crate) starts: [isize; 2],
    pub(crate) output: SharedMut<'a, f32>,
}

impl Arrays<'_> {
    /// Whether each array has the elements at these offsets and between them.
    fn hold(&self, reach: Reach) -> bool {
        let has = |array: usize, start: isize, len: usize| {
            start + reach.low[array] >= 0 && start + reach.high[array] < len as isize
        };
        (0..2).all(|factor| has(factor, self.starts[factor], self.factors[factor].len()))
            && has(OUTPUT, 0, self.output.len())
    }

    fn at(&self, offsets: Offsets) -> Pointers {
        let factor = |factor: usize| self.factors[factor].as_ptr().wrapping_offset(self.starts[factor]);
        Pointers { factors: [factor(0), factor(1)], output: self.output.as_ptr() }.offset(offsets, 1)
    }
}

/// The least and greatest offsets of some iterations.
#[derive(Clone, Copy, Debug, Default)]
struct Reach {
    low: Offsets,
    high: Offsets,
}

impl Reach {
    fn of(start: Offsets) -> Self {
        Self { low: start, high: start }
    }

    /// With a loop around.
    fn repeated(mut self, strides: Offsets, count: usize) -> Self {
        for (array, stride) in strides.into_iter().enumerate() {
            self.low[array] += stride.min(0) * (count as isize - 1);
            self.high[array] += stride.max(0) * (count as isize - 1);
        }
        self
    }
}

#[derive(Clone, Copy)]
struct Pointers {
    factors: [*const f32; 2],
    output: *mut f32,
}

impl Pointers {
    #[inline(always)]
    fn offset(self, strides: Offsets, count: usize) -> Self {
        let ([a, b], count) = (self.factors, count as isize);
        Self {
            factors: [a.wrapping_offset(strides[0] * count), b.wrapping_offset(strides[1] * count)],
            output: self.output.wrapping_offset(strides[OUTPUT] * count),
        }
    }
}

/// The first `len` lanes from elements that lie `stride` apart, which is 0 or 1.
///
/// # Safety
/// Those elements must be readable.
#[inline(always)]
unsafe fn load<S: Simd>(simd: S, source: *const f32, stride: isize, len: usize) -> S::F32 {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        match stride {
            0 => simd.splat(*source),
            _ if len == S::LANES => simd.load_ptr(source),
            _ => simd.load_partial(slice::from_raw_parts(source, len)),
        }
    }
}

/// # Safety
/// `len` elements must be writable.
#[inline(always)]
unsafe fn store<S: Simd>(vector: S::F32, target: *mut f32, len: usize) {
    // SAFETY: the caller vouches for the elements.
    unsafe {
        if len == S::LANES {
            vector.store_ptr(target)
        } else {
            vector.store_partial(slice::from_raw_parts_mut(target, len))
        }
    }
}
