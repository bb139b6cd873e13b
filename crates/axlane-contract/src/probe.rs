//! Quick measurements of the limits that kernels are compared with.

use std::{hint::black_box, time::Instant};

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use crate::{Error, layout::allocate};

/// Enough independent sums to fill two pipes, and few enough for sixteen registers.
const CHAINS: usize = 12;
const STEPS: usize = 10_000;
/// A trial lasts about as long as a small model's run: a shorter one can fit inside a burst of the clock.
const TASKS_PER_THREAD: usize = 256;
const FMA_TRIALS: usize = 11;
/// Larger than the share of last-level cache that a core can reach on most machines.
const BANDWIDTH_BYTES: usize = 256 << 20;
const READ_CHUNK: usize = 1 << 18;

/// The time of each trial, shortest first.
fn sorted_seconds(trials: usize, mut work: impl FnMut()) -> Vec<f64> {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    let mut seconds: Vec<_> = (0..trials).map(time).collect();
    seconds.sort_by(f64::total_cmp);
    seconds
}

/// The rate of multiply-adds in registers that the pool's threads sustain, in GFLOP/s.
///
/// It is the median of trials that take about a tenth of a second in all.
pub fn measure_fma_gflops(isa: Isa, pool: &Pool) -> f64 {
    let tasks = pool.threads() * TASKS_PER_THREAD;
    let seconds = sorted_seconds(FMA_TRIALS, || pool.for_each(tasks, |_| isa.dispatch(MultiplyAdd)))[FMA_TRIALS / 2];
    (2 * CHAINS * STEPS * crate::micro::Microkernels::of(isa).lanes()) as f64 * tasks as f64 / seconds / 1e9
}

struct MultiplyAdd;

impl SimdOp for MultiplyAdd {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        let (factor, addend) = (simd.splat(black_box(0.5)), simd.splat(black_box(1.0)));
        let mut chains = black_box([addend; CHAINS]);
        for _ in 0..STEPS {
            for chain in &mut chains {
                *chain = chain.mul_add(factor, addend);
            }
        }
        black_box(chains.into_iter().reduce(std::ops::Add::add));
    }
}

/// The rate at which the pool's threads read main memory, in GB/s. Takes 256 MB for a fraction of a second.
///
/// # Errors
/// If that memory cannot be had.
pub fn measure_read_bandwidth(pool: &Pool) -> Result<f64, Error> {
    let mut storage = allocate(BANDWIDTH_BYTES)?;
    // Pages that were never written all map to one page of zeros.
    pool.for_each_chunk(storage.as_mut_slice::<f32>(), READ_CHUNK, |_, chunk| chunk.fill(1.0));
    let (values, isa) = (storage.as_slice::<f32>(), Isa::best());
    let read = |task: usize| isa.dispatch(Read(&values[task * READ_CHUNK..][..READ_CHUNK]));
    Ok(BANDWIDTH_BYTES as f64 / sorted_seconds(3, || pool.for_each(values.len() / READ_CHUNK, read))[0] / 1e9)
}

struct Read<'a>(&'a [f32]);

impl SimdOp for Read<'_> {
    type Output = ();

    #[inline(always)]
    fn run<S: Simd>(self, simd: S) {
        // Several streams keep more requests in flight than one.
        const STREAMS: usize = 4;
        let part = self.0.len() / STREAMS;
        let mut sums = [simd.zero(); STREAMS];
        for at in (0..part).step_by(S::LANES) {
            for (stream, sum) in sums.iter_mut().enumerate() {
                *sum += simd.load(&self.0[stream * part + at..]);
            }
        }
        black_box(sums);
    }
}
