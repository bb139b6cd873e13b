//! Hashes of positions, from which random numbers are made.

use axlane_simd::{Isa, Simd, SimdOp};
use axlane_threads::Pool;

use crate::stream::LINE;
use crate::tasks::{for_each_piece, task_len};

const HASH_NANOS: f32 = 1.5;

/// A generator of SplitMix64's form: `start + position * increment`, then three rounds of `x ^= x >> shift` with a
/// multiplication between them.
#[derive(Clone, Copy, Debug)]
pub struct PositionHash {
    /// From one position to the next.
    pub increment: u64,
    /// Each is below 64.
    pub shifts: [u32; 3],
    /// After the first and the second round.
    pub factors: [u64; 2],
}

impl PositionHash {
    /// The hash of each position.
    pub fn words(self, start: u64, out: &mut [u64], isa: Isa, pool: &Pool) {
        self.fill(start, out, isa, pool, |word| word);
    }

    /// `hash >> shift & mask` for each position, through `i32` to `f32`.
    pub fn fields(self, start: u64, shift: u32, mask: u64, out: &mut [f32], isa: Isa, pool: &Pool) {
        self.fill(start, out, isa, pool, move |word| (word >> shift & mask) as i32 as f32);
    }

    fn fill<T: Send>(self, start: u64, out: &mut [T], isa: Isa, pool: &Pool, finish: impl Fn(u64) -> T + Copy + Sync) {
        for_each_piece(pool, out, task_len(out.len(), HASH_NANOS, LINE), |first, out| {
            isa.dispatch(Fill(self, start.wrapping_add(self.increment.wrapping_mul(first as u64)), out, finish));
        });
    }
}

/// The compiler turns its loop into vector code.
struct Fill<'a, T, F>(PositionHash, u64, &'a mut [T], F);

impl<T, F: Fn(u64) -> T> SimdOp for Fill<'_, T, F> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, _: S) {
        let Self(PositionHash { increment, shifts, factors }, mut state, out, finish) = self;
        for out in out {
            let word = (state ^ state >> shifts[0]).wrapping_mul(factors[0]);
            let word = (word ^ word >> shifts[1]).wrapping_mul(factors[1]);
            (*out, state) = (finish(word ^ word >> shifts[2]), state.wrapping_add(increment));
        }
    }
}
