//! The roofline model: work takes at least as long as its arithmetic, and at least as long as its memory traffic.

use std::fmt;
use std::time::Duration;

use super::Step;
use crate::Error;
use crate::statistics::billions_per_second;

/// What a machine can do, measured with as many threads as the run uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(crate) flops_per_second: u64,
    pub(crate) bytes_per_second: u64,
}

impl Limits {
    /// Limits from the multiply-add rate in GFLOP/s and the memory bandwidth in GB/s.
    ///
    /// # Errors
    /// Unless both are between 1e-9 and 1e9.
    pub fn new(gflops_per_second: f64, gigabytes_per_second: f64) -> Result<Self, Error> {
        let whole = |rate: f64, unit| match rate {
            1e-9..=1e9 => Ok((rate * 1e9).round() as u64),
            _ => Err(Error::Invalid(format!("a limit must be between 1e-9 and 1e9 {unit}, not {rate:?}"))),
        };
        Ok(Self {
            flops_per_second: whole(gflops_per_second, "GFLOP/s")?,
            bytes_per_second: whole(gigabytes_per_second, "GB/s")?,
        })
    }

    /// The multiply-add rate.
    pub fn gflops_per_second(&self) -> f64 {
        self.flops_per_second as f64 / 1e9
    }

    /// The memory bandwidth.
    pub fn gigabytes_per_second(&self) -> f64 {
        self.bytes_per_second as f64 / 1e9
    }
}

/// Which limit binds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Bound {
    /// The multiply-add rate.
    Compute,
    /// The memory bandwidth.
    Memory,
}

impl fmt::Display for Bound {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Compute => "compute",
            Self::Memory => "memory",
        })
    }
}

/// What one or more steps did, and how near the machine's limits they came.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[non_exhaustive]
pub struct Usage {
    /// The time they took.
    pub time: Duration,
    /// Floating-point operations.
    pub flops: u64,
    /// Bytes read and written.
    pub bytes: u64,
    /// The time that would be saved if every step below its limit reached it.
    pub headroom: Duration,
    /// Seconds that the steps bound by each limit would take at that limit.
    compute_floor: f64,
    memory_floor: f64,
}

impl Usage {
    /// The time at the limits over the time taken; `None` with no work or no time.
    ///
    /// It exceeds 1 when the data stays in cache, or an algorithm such as Winograd's does fewer operations than the
    /// count.
    pub fn limit_share(&self) -> Option<f64> {
        let floor = self.compute_floor + self.memory_floor;
        (floor > 0.0 && !self.time.is_zero()).then(|| floor / self.time.as_secs_f64())
    }

    /// The limit that accounts for most of the time at the limits; `None` with no work.
    pub fn bound(&self) -> Option<Bound> {
        let bound = if self.compute_floor >= self.memory_floor { Bound::Compute } else { Bound::Memory };
        (self.flops > 0 || self.bytes > 0).then_some(bound)
    }

    /// The achieved rate of arithmetic, if there was any.
    pub fn gflops_per_second(&self) -> Option<f64> {
        billions_per_second(self.flops, self.time)
    }

    /// The achieved rate of memory traffic, if there was any.
    pub fn gigabytes_per_second(&self) -> Option<f64> {
        billions_per_second(self.bytes, self.time)
    }

    pub(super) fn include(&mut self, step: &Step, time: Duration, limits: Limits) {
        let compute = step.flops as f64 / limits.flops_per_second as f64;
        let memory = step.bytes as f64 / limits.bytes_per_second as f64;
        if compute >= memory {
            self.compute_floor += compute;
        } else {
            self.memory_floor += memory;
        }
        self.time += time;
        self.flops = self.flops.saturating_add(step.flops);
        self.bytes = self.bytes.saturating_add(step.bytes);
        self.headroom += time.saturating_sub(Duration::try_from_secs_f64(compute.max(memory)).unwrap_or(time));
    }
}
