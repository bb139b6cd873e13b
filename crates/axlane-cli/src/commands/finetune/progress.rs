//! A bar on a terminal, and a line for each step in a log.

use std::time::{Duration, Instant};

use axlane::finetune::Step;
use indicatif::{HumanDuration, ProgressBar, ProgressStyle};

use crate::terminal;

pub(super) struct Progress {
    bar: ProgressBar,
    steps: u64,
    /// Those of this process.
    taken: Vec<Step>,
    /// When the last step before the steady ones ended.
    steady_since: Instant,
}

impl Progress {
    pub(super) fn new(done: u64, steps: u64) -> Self {
        let style = ProgressStyle::with_template("{bar:20} {wide_msg}").expect("the template is valid");
        let bar = ProgressBar::new(steps).with_style(style).with_position(done).with_message("preparing");
        bar.tick();
        Self { bar, steps, taken: Vec::new(), steady_since: Instant::now() }
    }

    /// All but the first, which also compiles the program and packs the weights, unless it is the only one.
    fn steady(&self) -> &[Step] {
        &self.taken[usize::from(self.taken.len() > 1)..]
    }

    pub(super) fn tokens_per_second(&self) -> Option<f64> {
        let (tokens, time) = self.steady().iter().fold((0, Duration::ZERO), |(n, t), x| (n + x.tokens, t + x.time));
        (tokens > 0).then(|| tokens as f64 / time.as_secs_f64())
    }

    pub(super) fn step_seconds(&self) -> Vec<f64> {
        self.taken.iter().map(|step| step.time.as_secs_f64()).collect()
    }

    pub(super) fn show(&mut self, step: Step) {
        self.taken.push(step);
        let pace = self.steady_since.elapsed().as_secs_f64() / self.steady().len() as f64;
        if self.taken.len() == 1 {
            self.steady_since = Instant::now();
        }
        let left = Duration::try_from_secs_f64(pace * (self.steps - step.number) as f64).unwrap_or(Duration::MAX);
        let (place, speed) =
            (format!("step {}/{}", step.number, self.steps), step.tokens as f64 / step.time.as_secs_f64());
        let line = format!("{place}: loss {:.4}, {speed:.0} tokens/s, {} left", step.loss, HumanDuration(left));
        if self.bar.is_hidden() {
            terminal::note(&line);
        }
        self.bar.set_position(step.number);
        self.bar.set_message(line);
        if let Some(loss) = step.validation_loss {
            self.bar.suspend(|| terminal::note(&format!("validation after {place}: {loss:.4}")));
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.bar.finish_and_clear();
    }
}
