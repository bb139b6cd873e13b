//! Recording which kernels ran, and for how long.

use std::{
    sync::{
        Arc, Mutex, MutexGuard,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use axlane_profile::{Recorder, Step, Timing};

use crate::{
    context::{Recent, lock},
    describe,
    error::{Explain, Result},
    plan::Plan,
    request::Request,
};

/// As many as the recorder keeps.
const KEPT_DESCRIPTIONS: usize = 16;

/// The plans of one run, and the times of their steps.
pub(crate) struct Trace {
    start: Instant,
    plans: Vec<Arc<Plan>>,
    timings: Vec<Timing>,
}

impl Trace {
    pub(crate) fn start() -> Self {
        Self { start: Instant::now(), plans: Vec::new(), timings: Vec::new() }
    }

    pub(crate) fn enter(&mut self, plan: &Arc<Plan>) {
        self.timings.reserve(plan.steps.len());
        self.plans.push(plan.clone());
    }

    pub(crate) fn time<T>(&mut self, step: impl FnOnce() -> T) -> T {
        let start = self.start.elapsed();
        let result = step();
        self.timings.push(Timing { start, duration: self.start.elapsed() - start });
        result
    }

    pub(crate) fn now(&self) -> Duration {
        self.start.elapsed()
    }

    /// Steps that a device and the host have timed, which may overlap, as if each followed the last from `start` on.
    pub(crate) fn add_in_a_row(&mut self, mut start: Duration, times: &[Duration]) {
        let (room, total) = ((self.now() - start).as_nanos(), times.iter().sum::<Duration>().as_nanos().max(1));
        for time in times {
            let duration = Duration::from_nanos((time.as_nanos() * room.min(total) / total) as u64);
            self.timings.push(Timing { start, duration });
            start += duration;
        }
    }

    pub(crate) fn steps(&self, request: &Request) -> impl Iterator<Item = Step> {
        self.plans.iter().flat_map(|plan| describe::steps(plan, request.attribution()))
    }
}

/// The identities of a run's plans, their steps, and the bytes of their weights.
type Description = (Arc<[u64]>, Arc<[Step]>, u64);

#[derive(Default)]
pub(crate) struct Observer {
    records_names: AtomicBool,
    records_times: AtomicBool,
    names: Mutex<Vec<String>>,
    descriptions: Recent<Description>,
    pub(crate) recorder: Recorder,
}

impl Observer {
    #[inline]
    pub(crate) fn is_on(&self) -> bool {
        self.records_names.load(Relaxed) || self.records_times.load(Relaxed)
    }

    pub(crate) fn record_names(&self, on: bool) {
        self.records_names.store(on, Relaxed);
    }

    pub(crate) fn record_times(&self, on: bool) {
        self.records_times.store(on, Relaxed);
    }

    pub(crate) fn names(&self) -> MutexGuard<'_, Vec<String>> {
        lock(&self.names)
    }

    pub(crate) fn observe(&self, request: &Request, trace: &Trace) -> Result<()> {
        let run_time = trace.start.elapsed();
        if self.records_names.load(Relaxed) {
            let mut names = self.names();
            for step in trace.plans.iter().flat_map(|plan| &plan.steps) {
                if !names.contains(&step.call.name) {
                    names.push(step.call.name.clone());
                }
            }
        }
        if self.records_times.load(Relaxed) {
            let ids = || trace.plans.iter().map(|plan| plan.id);
            let known = self.descriptions.find(|(known, ..)| ids().eq(known.iter().copied()));
            let (_, steps, weight_bytes) = known.unwrap_or_else(|| {
                let description = (ids().collect(), trace.steps(request).collect(), request.weight_bytes(&trace.plans));
                self.descriptions.insert(description, KEPT_DESCRIPTIONS)
            });
            self.recorder.record_with_weights(&steps, &trace.timings, run_time, weight_bytes).explain()?;
        }
        Ok(())
    }
}
