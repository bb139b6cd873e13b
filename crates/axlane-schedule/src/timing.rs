//! The time evaluator.

use std::fmt;
use std::time::{Duration, Instant};

use axlane_threads::Pool;

use crate::{Error, Nest};

const MIN_SAMPLES: usize = 3;
/// Quicker runs are timed in batches, so that reading the clock does not count.
const MIN_SAMPLE_TIME: Duration = Duration::from_micros(100);

/// How long one run of a nest takes.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Timing {
    /// The median time.
    pub median: Duration,
    /// The shortest time.
    pub best: Duration,
    /// The number of runs timed.
    pub runs: usize,
    /// The rate of the median run, in GFLOP/s.
    pub gflops: f64,
}

impl Nest {
    /// Runs once to warm the caches, then repeats for at least `minimum` and three runs. `output` holds the result.
    ///
    /// # Errors
    /// As for [`run`](Self::run).
    pub fn time(&self, pool: &Pool, inputs: &[&[f32]], output: &mut [f32], minimum: Duration) -> Result<Timing, Error> {
        self.run(pool, inputs, output)?;
        let (mut samples, mut runs, mut batch, begun) = (Vec::new(), 0, 1, Instant::now());
        while samples.len() < MIN_SAMPLES || begun.elapsed() < minimum {
            let start = Instant::now();
            (0..batch).try_for_each(|_| self.run(pool, inputs, output))?;
            match start.elapsed() {
                time if time < MIN_SAMPLE_TIME => batch *= 2,
                time => {
                    samples.push(time / batch);
                    runs += batch as usize;
                }
            }
        }
        samples.sort_unstable();
        let median = samples[samples.len() / 2];
        Ok(Timing {
            median,
            best: samples[0],
            runs,
            gflops: self.compute.flops() as f64 / median.as_nanos().max(1) as f64,
        })
    }
}

impl fmt::Display for Timing {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:.3?}, {:.1} GFLOP/s (median of {} runs)", self.median, self.gflops, self.runs)
    }
}
