//! Quick measurements of the limits that kernels are compared with.

use std::{hint::black_box, time::Instant};

use axlane_simd::{Isa, Simd, SimdOp, Vector};
use axlane_threads::Pool;

use crate::{Error, layout::allocate};

/// Enough independent sums to fill two pipes, and few enough for sixteen registers.
const CHAINS: usize = 12;
const STEPS: usize = 10_000;
const TASKS_PER_THREAD: usize = 32;
/// Larger than the share of last-level cache that a core can reach on most machines.
const BANDWIDTH_BYTES: usize = 256 << 20;
const READ_CHUNK: usize = 1 << 18;

fn best_seconds(trials: usize, mut work: impl FnMut()) -> f64 {
    let time = |_| {
        let start = Instant::now();
        work();
        start.elapsed().as_secs_f64()
    };
    (0..trials).map(time).fold(f64::INFINITY, f64::min)
}

/// The rate at which the pool's threads multiply and add in registers, in GFLOP/s. Takes some tens of milliseconds.
pub fn measure_fma_gflops(isa: Isa, pool: &Pool) -> f64 {
    let tasks = pool.threads() * TASKS_PER_THREAD;
    let seconds = best_seconds(12, || pool.for_each(tasks, |_| isa.dispatch(MultiplyAdd)));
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
    Ok(BANDWIDTH_BYTES as f64 / best_seconds(3, || pool.for_each(values.len() / READ_CHUNK, read)) / 1e9)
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
                *sum = *sum + simd.load(&self.0[stream * part + at..]);
            }
        }
        black_box(sums);
    }
}
