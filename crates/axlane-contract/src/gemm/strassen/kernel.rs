//! The tile of one of the seven products. The first tile of each also forms the right operand for the others.

// Indexing by constants is what keeps the sums in registers.
#![expect(clippy::needless_range_loop)]

use axlane_simd::{Bits, Simd, Vector, prefetch};

use super::{LANES, NR};
use crate::{WeightType, layout::LINE, micro::Weight};

const VECTORS: usize = NR / LANES;
/// How far ahead the left operands are fetched, in values: enough to cover the latency of L3.
pub(super) const LEFT_AHEAD: usize = 12 * LINE;
/// Lines of the next weights that each run of [`LANES`] rows may fetch.
pub(super) const FETCHES_PER_RUN: usize = 2;

/// Whether a panel's two vectors hold its even and its odd columns, in the right operands and so in the sums.
///
/// One shift or one mask then widens a vector of bfloat16 values.
pub(super) const fn parts_columns(element: WeightType) -> bool {
    matches!(element, WeightType::Bf16)
}

/// Puts a panel's even and odd columns back in order.
#[inline(always)]
pub(super) fn rejoin_columns<S: Simd>(simd: S, panel: &mut [S::F32; VECTORS]) {
    let (mut even, mut odd, mut joined) = ([0.0; LANES], [0.0; LANES], [0.0; NR]);
    panel[0].store(&mut even);
    panel[1].store(&mut odd);
    for lane in 0..LANES {
        (joined[2 * lane], joined[2 * lane + 1]) = (even[lane], odd[lane]);
    }
    *panel = [simd.load(&joined), simd.load(&joined[LANES..])];
}

/// Gives one row of a right operand after another.
pub(super) trait Right: Copy {
    /// # Safety
    /// `at` must start a vector within the operand.
    unsafe fn load<S: Simd>(self, simd: S, at: usize) -> S::F32;

    fn skip(self, values: usize) -> Self;
}

/// An operand that lies ready.
#[derive(Clone, Copy)]
pub(super) struct Ready(pub *const f32);

/// Weights, widened and less `minus` if they `SUBTRACT`, which are stored in `copy` as they are read.
pub(super) struct Formed<W, const SUBTRACT: bool> {
    pub weights: *const W,
    pub minus: *const f32,
    pub copy: *mut f32,
}

impl<W, const SUBTRACT: bool> Clone for Formed<W, SUBTRACT> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<W, const SUBTRACT: bool> Copy for Formed<W, SUBTRACT> {}

impl Right for Ready {
    #[inline(always)]
    unsafe fn load<S: Simd>(self, simd: S, at: usize) -> S::F32 {
        // SAFETY: the caller vouches for the place.
        unsafe { simd.load_ptr(self.0.add(at)) }
    }

    #[inline(always)]
    fn skip(self, values: usize) -> Self {
        Self(self.0.wrapping_add(values))
    }
}

impl<W: Weight, const SUBTRACT: bool> Right for Formed<W, SUBTRACT> {
    #[inline(always)]
    unsafe fn load<S: Simd>(self, simd: S, at: usize) -> S::F32 {
        // SAFETY: the caller vouches for the place, in all three.
        unsafe {
            let weights = if const { parts_columns(W::TYPE) } {
                let pairs = simd.load_ptr(self.weights.add(at - at % NR).cast()).to_bits();
                let half =
                    if at.is_multiple_of(NR) { pairs.shift_left(16) } else { pairs & simd.splat_bits(0xffff << 16) };
                half.to_float_bits()
            } else {
                W::load(simd, self.weights.add(at))
            };
            let value = if SUBTRACT { weights - simd.load_ptr(self.minus.add(at)) } else { weights };
            value.store_ptr(self.copy.add(at));
            value
        }
    }

    #[inline(always)]
    fn skip(self, values: usize) -> Self {
        Self {
            weights: self.weights.wrapping_add(values),
            minus: self.minus.wrapping_add(values),
            copy: self.copy.wrapping_add(values),
        }
    }
}

/// What advances from one tile to the next.
pub(super) struct Cursor {
    /// The next left operand.
    pub left: *const f32,
    /// The next tile's sums, in dense rows of [`NR`].
    pub sums: *mut f32,
    /// The next weights to fetch into cache, and the bytes between fetches.
    pub ahead: *const u8,
    pub step: usize,
    /// A multiple of [`LANES`], and not 0.
    pub depth: usize,
    /// Whether the sums are added to those of earlier blocks.
    pub accumulate: bool,
}

impl Cursor {
    /// Computes the next tile.
    ///
    /// # Safety
    /// Both operands must be `depth` deep, and the left one and the sums must have `ROWS` rows left.
    #[inline(always)]
    pub(super) unsafe fn tile<S: Simd, const ROWS: usize>(&mut self, simd: S, mut right: impl Right) {
        let mut sums = [[simd.zero(); VECTORS]; ROWS];
        let (mut left, mut ahead) = (self.left, self.ahead);
        // SAFETY: the caller vouches for the operands and the sums.
        unsafe {
            let end = left.add(ROWS * self.depth);
            loop {
                macro_rules! steps {
                    ($($k:literal)*) => {$(
                        if $k % (LANES / FETCHES_PER_RUN) == 0 {
                            prefetch(ahead);
                            ahead = ahead.wrapping_add(self.step);
                        } else if $k % 2 == 1 && $k / 2 * LINE < ROWS * LANES {
                            prefetch(left.wrapping_add(LEFT_AHEAD + $k / 2 * LINE));
                        }
                        let mut weights = [simd.zero(); VECTORS];
                        for vector in 0..VECTORS {
                            weights[vector] = right.load(simd, $k * NR + vector * LANES);
                        }
                        for row in 0..ROWS {
                            let value = simd.splat(*left.add(row * LANES + $k));
                            for vector in 0..VECTORS {
                                sums[row][vector] = value.mul_add(weights[vector], sums[row][vector]);
                            }
                        }
                    )*};
                }
                steps!(0 1 2 3 4 5 6 7);
                (left, right) = (left.add(ROWS * LANES), right.skip(LANES * NR));
                if left == end {
                    break;
                }
            }
            for row in 0..ROWS {
                for vector in 0..VECTORS {
                    let place = self.sums.add(row * NR + vector * LANES);
                    if self.accumulate {
                        sums[row][vector] += simd.load_ptr(place);
                    }
                    sums[row][vector].store_ptr(place);
                }
            }
            (self.left, self.ahead, self.sums) = (left, ahead, self.sums.add(ROWS * NR));
        }
    }
}
