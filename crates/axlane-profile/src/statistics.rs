//! The distribution of a set of times.

use std::time::Duration;

use crate::Trace;

/// A summary of several times. Percentiles are by nearest rank, so each is one of the times.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub struct Statistics {
    /// How many times there are.
    pub count: usize,
    /// Their mean.
    pub mean: Duration,
    /// The median.
    pub p50: Duration,
    /// The 99th percentile.
    pub p99: Duration,
    /// The shortest.
    pub min: Duration,
    /// The longest.
    pub max: Duration,
    /// All tokens over all time, for traces that counted tokens.
    pub tokens_per_second: Option<f64>,
}

impl Statistics {
    /// Summarises `times`, unless there are none.
    pub fn of_times(times: &[Duration]) -> Option<Self> {
        let mut times = times.to_vec();
        times.sort_unstable();
        let (&min, &max) = (times.first()?, times.last()?);
        let percentile = |percent: usize| times[(times.len() * percent).div_ceil(100) - 1];
        let (count, p50, p99) = (times.len(), percentile(50), percentile(99));
        Some(Self { count, mean: mean(times.iter().copied()), p50, p99, min, max, tokens_per_second: None })
    }

    /// Summarises the durations of `traces`, unless there are none.
    pub fn of_traces(traces: &[Trace]) -> Option<Self> {
        let times = Vec::from_iter(traces.iter().map(Trace::duration));
        let tokens = traces.iter().map(Trace::tokens).fold(0, u64::saturating_add);
        let tokens_per_second = per_second(tokens, times.iter().sum());
        Some(Self { tokens_per_second, ..Self::of_times(&times)? })
    }
}

/// Rounds down to a nanosecond. The mean of nothing is zero.
pub(crate) fn mean(times: impl ExactSizeIterator<Item = Duration>) -> Duration {
    let count = times.len().max(1) as u128;
    Duration::from_nanos_u128(times.map(|time| time.as_nanos()).sum::<u128>() / count)
}

/// `None` when nothing was counted or no time passed.
pub(crate) fn per_second(amount: u64, time: Duration) -> Option<f64> {
    (amount > 0 && !time.is_zero()).then(|| amount as f64 / time.as_secs_f64())
}

pub(crate) fn billions_per_second(amount: u64, time: Duration) -> Option<f64> {
    per_second(amount, time).map(|rate| rate / 1e9)
}
