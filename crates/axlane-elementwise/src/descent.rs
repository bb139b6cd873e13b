//! The optimisers' updates, each in one pass over a variable, its state and its gradient.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use axlane_simd::{Isa, Mask, Simd, SimdOp, Vector, stream_fence};
use axlane_threads::{Pool, SharedMut};

use crate::stream::LINE;

/// The values of a task. It is fixed, so that sums do not depend on the pool.
const PIECE: usize = if cfg!(test) { 32 } else { 16 << 10 };

/// One step of gradient descent. The gradient is first multiplied by `scale`.
#[derive(Clone, Copy, Debug)]
#[allow(missing_docs)]
pub enum Descent {
    /// `direction = gradient + decay * weight + momentum * last direction`. With a momentum, the state is the direction.
    Sgd { scale: f32, rate: f32, decay: f32, momentum: f32 },
    /// The state is two moments, which move by their `shares` towards the gradient and its square. Then
    /// `weight = weight * shrink - stride * first / (sqrt(second) * spread + epsilon)`.
    AdamW { scale: f32, shares: [f32; 2], shrink: f32, stride: f32, spread: f32, epsilon: f32 },
}

impl Descent {
    /// Computes `new` from `old`, each the weights and then the state, and clears the gradient. Says whether all the new
    /// values are finite.
    ///
    /// # Panics
    /// If the lengths differ, or there are more than three parts.
    pub fn apply(self, old: &[&[f32]], new: &mut [&mut [f32]], gradient: &mut [f32], isa: Isa, pool: &Pool) -> bool {
        let mut lens = old.iter().map(|part| part.len()).chain(new.iter().map(|part| part.len()));
        assert!(old.len() == new.len() && (1..=3).contains(&old.len()) && lens.all(|len| len == gradient.len()));
        // The weights are read again soon, but the state only a whole step later.
        let streams = gradient.len() > PIECE && new.iter().all(|part| part.as_ptr().addr().is_multiple_of(LINE));
        let (new, is_finite) = (Vec::from_iter(new.iter_mut().map(|part| SharedMut::new(part))), AtomicBool::new(true));
        pool.for_each_chunk(gradient, PIECE, |task, gradient| {
            let range = task * PIECE..task * PIECE + gradient.len();
            let old = [0, 1, 2].map(|part| old.get(part).map_or(&[][..], |old| &old[range.clone()]));
            // SAFETY: the range is the task's.
            let new =
                [0, 1, 2].map(|part| new.get(part).map_or(&mut [][..], |new| unsafe { new.slice(range.clone()) }));
            if !isa.dispatch(Piece { rule: self, old, new, gradient, streams }) {
                is_finite.store(false, Relaxed);
            }
        });
        is_finite.into_inner()
    }

    /// The sum of the squares, in `f64`.
    pub fn sum_of_squares(values: &[f32], isa: Isa, pool: &Pool) -> f64 {
        let mut sums = vec![0.0; values.len().div_ceil(PIECE)];
        pool.for_each_chunk(&mut sums, 1, |task, sum| {
            sum[0] = isa.dispatch(Squares(&values[task * PIECE..values.len().min((task + 1) * PIECE)]));
        });
        sums.iter().sum()
    }
}

/// A part that the rule lacks is empty.
struct Piece<'a> {
    rule: Descent,
    old: [&'a [f32]; 3],
    new: [&'a mut [f32]; 3],
    gradient: &'a mut [f32],
    streams: bool,
}

impl SimdOp for Piece<'_> {
    type Output = bool;

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) -> bool {
        let Self { rule, old, mut new, gradient, streams } = self;
        // Zero times a value is NaN unless that is finite.
        let (zero, mut probe) = (simd.zero(), simd.zero());
        for (at, gradient) in (0..).step_by(S::LANES).zip(gradient.chunks_mut(S::LANES)) {
            let (given, len) = (simd.load_partial(gradient), gradient.len());
            // Most rows of an embedding's gradient are zero already, and need not be written back to memory.
            if !given.eq(zero).all() {
                zero.store_partial(gradient);
            }
            macro_rules! old {
                ($part:literal) => {
                    old[$part].get(at..at + len).map_or(
                        zero,
                        #[inline(always)]
                        |values| simd.load_partial(values),
                    )
                };
            }
            let (weight, first, second) = (old![0], old![1], old![2]);
            let results = match rule {
                Descent::Sgd { scale, rate, decay, momentum } => {
                    let direction =
                        given * simd.splat(scale) + simd.splat(decay) * weight + simd.splat(momentum) * first;
                    [weight - simd.splat(rate) * direction, direction, zero]
                }
                Descent::AdamW { scale, shares, shrink, stride, spread, epsilon } => {
                    let scaled = given * simd.splat(scale);
                    let first = simd.splat(shares[0]).mul_add(scaled - first, first);
                    let second = simd.splat(shares[1]).mul_add(scaled * scaled - second, second);
                    let divisor = second.sqrt().mul_add(simd.splat(spread), simd.splat(epsilon));
                    // The lanes past the end would be 0 / 0 without an epsilon.
                    let divisor = S::F32::select(first.eq(zero), simd.splat(1.0), divisor);
                    [weight * simd.splat(shrink) - simd.splat(stride) * first / divisor, first, second]
                }
            };
            probe += results[0] * zero + results[2] * zero;
            for (new, result) in new.iter_mut().zip(results) {
                match new.get_mut(at..at + len) {
                    // SAFETY: the part starts a cache line, so each whole vector is aligned. The fence follows.
                    Some(new) if streams && len == S::LANES => unsafe { result.stream_ptr(new.as_mut_ptr()) },
                    Some(new) => result.store_partial(new),
                    None => {}
                }
            }
        }
        stream_fence();
        probe.eq(probe).all()
    }
}

/// The compiler turns its loop into vector code.
struct Squares<'a>(&'a [f32]);

impl SimdOp for Squares<'_> {
    type Output = f64;

    #[inline(always)]
    fn run<S: Simd>(self, _: S) -> f64 {
        let (square, mut sums) = (|value: &f32| f64::from(*value) * f64::from(*value), [0.0; 16]);
        let (runs, rest) = self.0.as_chunks::<16>();
        for run in runs {
            (0..16).for_each(|lane| sums[lane] += square(&run[lane]));
        }
        sums.into_iter().chain(rest.iter().map(square)).sum()
    }
}
