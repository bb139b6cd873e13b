//! What is fixed about a step, and what is measured in each run.

use std::time::Duration;

use crate::Error;

/// One kernel call of a run. Start from [`Step::new`] and set the fields that are known.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "reports", derive(serde::Serialize, serde::Deserialize))]
#[non_exhaustive]
pub struct Step {
    /// The source nodes fused into the step. The first one names it.
    pub nodes: Vec<String>,
    /// The operator, such as `Conv`.
    pub operator: String,
    /// Its path in the model, such as `encoder.layer.3.attention`.
    pub layer: String,
    /// The kernel that ran.
    pub kernel: String,
    /// The kernel's SIMD level.
    pub simd: String,
    /// Whether the kernel is a portable one, used for want of a tuned one.
    pub fallback: bool,
    /// The shapes of the inputs.
    pub inputs: Vec<Vec<usize>>,
    /// The shapes of the weights that the kernel holds, which are not among its inputs.
    #[cfg_attr(feature = "reports", serde(default, skip_serializing_if = "Vec::is_empty"))]
    pub weights: Vec<Vec<usize>>,
    /// The shapes of the outputs.
    pub outputs: Vec<Vec<usize>>,
    /// Floating-point operations, as [`flops`](crate::flops) counts them.
    pub flops: u64,
    /// Bytes that it must read and write, weights included.
    pub bytes: u64,
    /// Arena bytes in use while it runs.
    pub live_bytes: u64,
}

impl Step {
    /// A step with nothing else filled in.
    pub fn new(operator: impl Into<String>, kernel: impl Into<String>) -> Self {
        Self { operator: operator.into(), kernel: kernel.into(), ..Self::default() }
    }
}

/// When a step ran.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Timing {
    /// Its start, after the start of the run.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
}

/// Checks that the steps follow one another within the run, which the reports rely on.
pub(crate) fn check_timings(steps: usize, timings: &[Timing], run_time: Duration) -> Result<(), Error> {
    let invalid = |reason| Err(Error::Invalid(reason));
    if steps != timings.len() {
        return invalid(format!("a run of {steps} steps needs as many timings, not {}", timings.len()));
    }
    if u64::try_from(run_time.as_nanos()).is_err() {
        return invalid(format!("a run of {run_time:?} is too long to store"));
    }
    let mut end = Duration::ZERO;
    for (step, &Timing { start, duration }) in timings.iter().enumerate() {
        if start < end {
            return invalid(format!("step {step} starts at {start:?}, before the previous one ends at {end:?}"));
        }
        end = start.saturating_add(duration);
        if end > run_time {
            return invalid(format!("step {step} ends at {end:?}, after the run ends at {run_time:?}"));
        }
    }
    Ok(())
}
