//! Sums of so many blocks that adding them up in `f32` would lose digits.

/// The blocks whose sums are added in `f32`. With blocks of 576 terms, that errs by at most about 2e-5.
const BLOCKS_PER_CARRY: usize = 256;

/// A sum that tiles add to its results one block after another.
#[derive(Clone, Copy, Debug)]
pub struct LongSum {
    blocks: usize,
}

impl LongSum {
    /// A sum of this many blocks.
    pub const fn new(blocks: usize) -> Self {
        Self { blocks }
    }

    /// The values of scratch that hold the `f64` totals of this many results. 0 unless the sum is long.
    pub const fn scratch_len(self, results: usize) -> usize {
        if self.blocks > BLOCKS_PER_CARRY { results.saturating_mul(2) } else { 0 }
    }

    /// To be called before each block is added. Now and then it moves the results into `totals`, and before the last
    /// block it brings them all back.
    ///
    /// # Safety
    /// `results` must be `rows` rows of `cols` values, `stride` apart, that nothing else uses meanwhile.
    #[inline]
    pub unsafe fn carry(self, block: usize, results: *mut f32, [rows, cols, stride]: [usize; 3], totals: &mut [f32]) {
        let is_last = block + 1 == self.blocks;
        if block < BLOCKS_PER_CARRY || !(is_last || block.is_multiple_of(BLOCKS_PER_CARRY)) {
            return;
        }
        for (row, totals) in totals[..2 * rows * cols].chunks_exact_mut(2 * cols).enumerate() {
            // SAFETY: the caller vouches for the row.
            let results = unsafe { std::slice::from_raw_parts_mut(results.add(row * stride), cols) };
            Self::fold(results, totals, [block == BLOCKS_PER_CARRY, is_last]);
        }
    }

    /// Adds `results` to the totals, and leaves zeros in their place or, the last time, the totals.
    pub(crate) fn fold(results: &mut [f32], totals: &mut [f32], [is_first, is_last]: [bool; 2]) {
        for (result, total) in results.iter_mut().zip(totals.as_chunks_mut::<2>().0) {
            let sum = f64::from(*result) + if is_first { 0.0 } else { bytemuck::cast(*total) };
            (*result, *total) = (if is_last { sum as f32 } else { 0.0 }, bytemuck::cast(sum));
        }
    }
}
