//! How the learning rate changes.

use std::f64::consts::PI;

use crate::error::Result;

/// The learning rate of each step, as the `get_*_schedule_with_warmup` functions of transformers give it.
///
/// ```
/// let schedule = axlane_train::Schedule::linear(0.5, 6).warm_up(2);
/// assert_eq!([0, 1, 2, 4, 6].map(|done| schedule.rate(done)), [0.0, 0.25, 0.5, 0.25, 0.0]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Schedule {
    peak: f64,
    warm_up: u64,
    decay: Decay,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Decay {
    None,
    Linear(u64),
    Cosine(u64),
}

impl Schedule {
    /// Always `rate`.
    pub fn constant(rate: f64) -> Self {
        Self { peak: rate, warm_up: 0, decay: Decay::None }
    }

    /// Falls in a straight line from `rate` to 0 after `steps` steps.
    pub fn linear(rate: f64, steps: u64) -> Self {
        Self { decay: Decay::Linear(steps), ..Self::constant(rate) }
    }

    /// Falls along half a cosine wave from `rate` to 0 after `steps` steps.
    pub fn cosine(rate: f64, steps: u64) -> Self {
        Self { decay: Decay::Cosine(steps), ..Self::constant(rate) }
    }

    /// Rises in a straight line from 0 over the first `steps` steps. Any fall takes the remaining ones.
    #[must_use]
    pub fn warm_up(self, steps: u64) -> Self {
        Self { warm_up: steps, ..self }
    }

    /// The rate of the step that follows `done` earlier ones.
    pub fn rate(&self, done: u64) -> f64 {
        let Some(past_peak) = done.checked_sub(self.warm_up) else {
            return self.peak * done as f64 / self.warm_up as f64;
        };
        let progress = |steps: u64| (past_peak as f64 / steps.saturating_sub(self.warm_up).max(1) as f64).min(1.0);
        match self.decay {
            Decay::None => self.peak,
            Decay::Linear(steps) => self.peak * (1.0 - progress(steps)),
            Decay::Cosine(steps) => self.peak * 0.5 * (1.0 + (PI * progress(steps)).cos()),
        }
    }

    pub(crate) fn check(&self) -> Result<()> {
        let rate = self.peak;
        ensure!(rate.is_finite() && rate >= 0.0, "the learning rate must be finite and not negative, found {rate}");
        Ok(())
    }
}
