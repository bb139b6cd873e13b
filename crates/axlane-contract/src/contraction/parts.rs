//! Contractions whose sum is too long for one chain of additions, done a part at a time and totalled in `f64`.

use axlane_simd::Isa;
use axlane_threads::{Pool, is_interrupted};

use super::{Axis, Contraction};
use crate::{
    Epilogue, Error,
    layout::{LINE, pieces},
    micro::LongSum,
};

/// The most terms in one chain. Equal terms, which are the worst, then err by about 2e-5.
pub(super) const MAX_CHAIN: usize = 1024;

#[derive(Clone, Debug)]
pub(super) struct Parts {
    /// The summed axis that is cut, and the positions in each part.
    axis: Axis,
    size: usize,
    pub whole: Contraction,
    /// For a shorter last part.
    rest: Option<Contraction>,
    totals_len: usize,
}

impl Parts {
    /// Cuts the outermost summed axis, so as to shorten chains of `chain` terms. A part may be cut again.
    pub(super) fn new(isa: Isa, output: &[Axis], summed: &[Axis], chain: usize, threads: usize) -> Result<Self, Error> {
        let cut = (0..summed.len()).filter(|&index| summed[index].size > 1);
        let cut = cut.max_by_key(|&index| summed[index].lhs.max(summed[index].rhs)).expect("a long sum has an axis");
        let axis = summed[cut];
        let size = axis.size.div_ceil(chain.div_ceil(MAX_CHAIN));
        let part = |size| {
            let mut summed = summed.to_vec();
            summed[cut].size = size;
            Contraction::new(isa, output, &summed, threads)
        };
        let rest = Some(axis.size % size).filter(|&rest| rest > 0).map(part).transpose()?;
        let totals_len = (2 * output.iter().map(|axis| axis.size).product::<usize>()).next_multiple_of(LINE);
        Ok(Self { axis, size, whole: part(size)?, rest, totals_len })
    }

    pub(super) fn scratch_len(&self) -> usize {
        self.totals_len + self.whole.scratch_len().max(self.rest.as_ref().map_or(0, Contraction::scratch_len))
    }

    pub(super) fn run(&self, pool: &Pool, lhs: &[f32], rhs: &[f32], out: &mut [f32], scratch: &mut [f32]) {
        let (totals, scratch) = scratch.split_at_mut(self.totals_len);
        for part in pieces(0..self.axis.size, self.size) {
            if is_interrupted(out.len()) {
                return;
            }
            let plan = self.rest.as_ref().filter(|_| part.len() < self.size).unwrap_or(&self.whole);
            let (lhs, rhs) = (&lhs[part.start * self.axis.lhs..], &rhs[part.start * self.axis.rhs..]);
            plan.run(pool, lhs, rhs, &Epilogue::new(), out, scratch);
            LongSum::fold(out, totals, [part.start == 0, part.end == self.axis.size]);
        }
    }
}
