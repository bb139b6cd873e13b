//! How the sum of a direct convolution is cut into runs of adjacent inputs, and into slabs that fit the cache.

use std::ops::Range;

use crate::tiling::{LINE, piece, piece_size};
use crate::{Algorithm, FilterKey};

/// The deepest slab. A tile's inputs then fit L1, and several panels fit L2.
pub(crate) const MAX_DEPTH: usize = 576;
/// The most runs in a slab, which bounds the table of pointers.
pub(super) const MAX_RUNS: usize = 64;

/// The sum runs over `[filter row][filter column][input channel]`. A run is one tap, or for a stem one filter row.
#[derive(Clone, Copy, Debug)]
pub(super) struct Slabs {
    pub(super) count: usize,
    pub(super) run_len: usize,
    runs: usize,
    slab_runs: usize,
    /// The slabs that each run is cut into. If there are several, `slab_runs` is 1.
    parts: usize,
    part_len: usize,
}

/// Either whole runs, or part of one.
pub(super) struct Slab {
    pub(super) runs: Range<usize>,
    /// The values of each run.
    pub(super) part: Range<usize>,
    /// The terms of the whole sum.
    pub(super) rows: Range<usize>,
}

impl Slabs {
    pub(super) fn new(key: &FilterKey) -> Self {
        let (runs, run_len) = match key.algorithm {
            // An empty sum still takes one pass, for the epilogue.
            _ if key.group_inputs == 0 => (1, 0),
            Algorithm::Stem => (key.size[0], key.size[1] * key.group_inputs),
            _ => (key.taps(), key.group_inputs),
        };
        let part_len = piece_size(run_len, run_len.div_ceil(MAX_DEPTH), LINE).min(run_len.max(1));
        let parts = run_len.div_ceil(part_len).max(1);
        let most_runs = if parts > 1 { 1 } else { (MAX_DEPTH / part_len).min(MAX_RUNS) };
        let slab_runs = piece_size(runs, runs.div_ceil(most_runs), 1);
        Self { count: runs.div_ceil(slab_runs) * parts, run_len, runs, slab_runs, parts, part_len }
    }

    /// The terms in the deepest slab.
    pub(super) fn depth(&self) -> usize {
        self.slab_runs * self.part_len
    }

    pub(super) fn get(&self, index: usize) -> Slab {
        let runs = piece(index / self.parts, self.slab_runs, self.runs);
        let part = piece(index % self.parts, self.part_len, self.run_len);
        let first = runs.start * self.run_len + part.start;
        Slab { rows: first..first + runs.len() * part.len(), runs, part }
    }
}
