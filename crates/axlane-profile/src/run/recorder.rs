//! Collecting the timings of many runs in bounded memory.

use std::collections::{BTreeMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use super::step::check_timings;
use super::{Limits, Profile, Step, Timing};
use crate::statistics::mean;
use crate::{Error, Statistics};

const KEPT_RUNS: usize = 64;
const KEPT_PLANS: usize = 16;

/// Keeps the latest 64 runs of each of the latest 16 plans, a plan being a list of steps.
///
/// ```
/// use std::{sync::Arc, time::Instant};
/// use axlane_profile::{Limits, Recorder, Step, Timing};
///
/// let data = vec![1.0f32; 4096];
/// let mut sum = Step::new("Sum", "sum_f32");
/// (sum.flops, sum.bytes) = (4096, 4 * 4096);
/// let steps: Arc<[Step]> = Arc::new([sum]);
///
/// let recorder = Recorder::new();
/// for _ in 0..10 {
///     let run = Instant::now();
///     let start = run.elapsed();
///     std::hint::black_box(data.iter().sum::<f32>());
///     let timings = [Timing { start, duration: run.elapsed() - start }];
///     recorder.record(&steps, &timings, run.elapsed())?;
/// }
/// let profile = &recorder.profiles("sum", Limits::new(90.0, 18.0)?)[0];
/// assert_eq!((profile.runs().count, profile.total().flops), (10, 4096));
/// # Ok::<(), axlane_profile::Error>(())
/// ```
#[derive(Debug, Default)]
pub struct Recorder {
    /// The most recently run comes first.
    plans: Mutex<Vec<Plan>>,
}

#[derive(Debug)]
struct Plan {
    steps: Arc<[Step]>,
    weight_bytes: u64,
    runs: VecDeque<Run>,
}

#[derive(Debug, Default)]
struct Run {
    time: Duration,
    timings: Vec<Timing>,
}

impl Recorder {
    /// An empty recorder.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a run that took `run_time`, with one timing for each step. It only copies the timings, and allocates nothing
    /// once the plan has 64 runs.
    ///
    /// # Errors
    /// If the counts differ, or the steps do not follow one another within the run.
    pub fn record(&self, steps: &Arc<[Step]>, timings: &[Timing], run_time: Duration) -> Result<(), Error> {
        self.record_with_weights(steps, timings, run_time, 0)
    }

    /// As [`record`](Self::record), for steps that hold `weight_bytes` of memory besides the arena.
    ///
    /// # Errors
    /// As for `record`.
    pub fn record_with_weights(
        &self,
        steps: &Arc<[Step]>,
        timings: &[Timing],
        run_time: Duration,
        weight_bytes: u64,
    ) -> Result<(), Error> {
        check_timings(steps.len(), timings, run_time)?;
        let mut plans = self.plans();
        let same = plans.iter().position(|plan| Arc::ptr_eq(&plan.steps, steps));
        let runs = match same.or_else(|| plans.iter().position(|plan| plan.steps == *steps)) {
            Some(at) => plans.remove(at).runs,
            None => VecDeque::new(),
        };
        plans.truncate(KEPT_PLANS - 1);
        plans.insert(0, Plan { steps: Arc::clone(steps), weight_bytes, runs });

        let runs = &mut plans[0].runs;
        let oldest = if runs.len() == KEPT_RUNS { runs.pop_front() } else { None };
        let mut run = oldest.unwrap_or_default();
        run.time = run_time;
        timings.clone_into(&mut run.timings);
        runs.push_back(run);
        Ok(())
    }

    /// A profile of each plan, the most recently run first.
    pub fn profiles(&self, title: &str, limits: Limits) -> Vec<Profile> {
        self.plans().iter().filter_map(|plan| plan.profile(title, limits)).collect()
    }

    /// Forgets every run.
    pub fn clear(&self) {
        self.plans().clear();
    }

    fn plans(&self) -> MutexGuard<'_, Vec<Plan>> {
        self.plans.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Plan {
    /// Averages the middle half of the runs. That ignores a cold or interrupted run as medians would, but unlike each
    /// step's median, the steps still add up to the run.
    fn profile(&self, title: &str, limits: Limits) -> Option<Profile> {
        let runs = Statistics::of_times(&Vec::from_iter(self.runs.iter().map(|run| run.time)))?;
        let mut sorted = Vec::from_iter(&self.runs);
        sorted.sort_by_key(|run| run.time);
        let middle = &sorted[(runs.count + 1) / 4..(runs.count * 3 / 4).max(1)];
        let timing = |step: usize| Timing {
            start: mean(middle.iter().map(|run| run.timings[step].start)),
            duration: mean(middle.iter().map(|run| run.timings[step].duration)),
        };
        let run_time = mean(middle.iter().map(|run| run.time));
        Some(Profile {
            title: title.to_owned(),
            notes: BTreeMap::new(),
            limits,
            runs,
            run_time,
            noise: run_time.saturating_sub(self.undisturbed_time()),
            weight_bytes: self.weight_bytes,
            steps: Arc::clone(&self.steps),
            timings: (0..self.steps.len()).map(timing).collect(),
        })
    }

    /// The sum of the lower quartiles of each step's time, and of the time between steps.
    ///
    /// The times of whole runs would not do: on a busy machine, every long run is interrupted, each at other steps.
    fn undisturbed_time(&self) -> Duration {
        let quartile = |time: &dyn Fn(&Run) -> Duration| {
            let mut times = Vec::from_iter(self.runs.iter().map(time));
            *times.select_nth_unstable((self.runs.len() - 1) / 4).1
        };
        let between = quartile(&|run| run.time - run.timings.iter().map(|timing| timing.duration).sum::<Duration>());
        between + (0..self.steps.len()).map(|step| quartile(&|run| run.timings[step].duration)).sum::<Duration>()
    }
}
