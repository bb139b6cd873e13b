//! Measures what recording costs: `cargo run --release -p axlane-profile --example overhead`.

use std::hint::black_box;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axlane_profile::{Profiler, Recorder, Statistics, Step, Timing};

const STEPS: usize = 100;

fn report(name: &str, mut run: impl FnMut()) {
    let times = Vec::from_iter((0..2000).map(|_| {
        let start = Instant::now();
        run();
        start.elapsed()
    }));
    let median = Statistics::of_times(&times).map_or(Duration::ZERO, |times| times.p50);
    println!("{name:<14} {median:>9.2?} for {STEPS} empty steps");
}

fn main() {
    let steps: Arc<[Step]> = vec![Step::new("Empty", "empty"); STEPS].into();
    let (recorder, mut timings) = (Recorder::new(), [Timing::default(); STEPS]);
    report("recorder", || {
        let run = Instant::now();
        for timing in &mut timings {
            let start = run.elapsed();
            *timing = Timing { start, duration: run.elapsed() - start };
        }
        recorder.record(&steps, &timings, run.elapsed()).expect("the timings are in order");
    });

    let profiler = Profiler::new();
    for (name, enabled) in [("profiler on", true), ("profiler off", false)] {
        profiler.set_enabled(enabled);
        report(name, || (0..STEPS).for_each(|step| black_box(&profiler).record(format_args!("step.{step}"), || {})));
    }
}
