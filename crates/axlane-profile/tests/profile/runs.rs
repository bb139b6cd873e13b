use std::sync::Arc;
use std::time::Duration;

use axlane_profile::{Bound, GroupBy, Limits, Profile, Recorder, Step, Timing};
use proptest::prelude::*;

use crate::{edited, small};

const US: Duration = Duration::from_micros(1);

fn plan(name: &str, steps: usize) -> Arc<[Step]> {
    vec![Step::new(name, "kernel"); steps].into()
}

/// Records steps of the given nanoseconds, back to back.
fn record(recorder: &Recorder, steps: &Arc<[Step]>, nanos: &[u64]) {
    let mut end = Duration::ZERO;
    let timings = Vec::from_iter(nanos.iter().copied().map(Duration::from_nanos).map(|duration| {
        end += duration;
        Timing { start: end - duration, duration }
    }));
    recorder.record(steps, &timings, end).unwrap();
}

fn profiles(recorder: &Recorder) -> Vec<Profile> {
    recorder.profiles("title", Limits::new(100.0, 10.0).unwrap())
}

#[test]
fn a_profile_averages_the_middle_runs() {
    let (recorder, steps) = (Recorder::new(), plan("Add", 2));
    for nanos in [[90_000, 90_000], [1000, 5000], [10, 10], [3000, 1000]] {
        record(&recorder, &steps, &nanos);
    }
    let profile = &profiles(&recorder)[0];
    assert_eq!(profile.timings()[1], Timing { start: US * 2, duration: US * 3 });
    assert_eq!((profile.run_time(), profile.runs().count, profile.runs().max), (US * 5, 4, US * 180));
}

#[test]
fn only_the_latest_runs_and_plans_are_kept() {
    let (recorder, steady) = (Recorder::new(), plan("steady", 1));
    for run in 1..=1000 {
        record(&recorder, &plan(&run.to_string(), 1), &[1]);
        // A plan that was rebuilt is still the same plan.
        record(&recorder, &if run % 7 == 0 { plan("steady", 1) } else { Arc::clone(&steady) }, &[run * 1000]);
    }
    let all = profiles(&recorder);
    assert_eq!((all.len(), all[0].runs().count, all[0].runs().min), (16, 64, US * 937));
    assert_eq!([0, 1, 15].map(|at| all[at].steps()[0].operator.as_str()), ["steady", "1000", "986"]);
    drop(all);
    recorder.clear();
    assert_eq!((profiles(&recorder).len(), Arc::strong_count(&steady)), (0, 1));
}

#[test]
fn inconsistent_arguments_are_errors() {
    let error =
        |timings: &[Timing], run| Recorder::new().record(&plan("Add", 2), timings, run).unwrap_err().to_string();
    let at = |start, duration| Timing { start: US * start, duration: US * duration };
    assert_eq!(error(&[at(0, 1)], US), "a run of 2 steps needs as many timings, not 1");
    assert_eq!(error(&[at(0, 2), at(1, 1)], US * 9), "step 1 starts at 1µs, before the previous one ends at 2µs");
    assert_eq!(error(&[at(0, 1), at(1, 9)], US * 9), "step 1 ends at 10µs, after the run ends at 9µs");
    assert!(error(&[at(0, 1), at(1, 1)], Duration::MAX).contains("too long"));
    for rate in [0.0, -1.0, f64::NAN, f64::INFINITY] {
        assert!(Limits::new(rate, 1.0).unwrap_err().to_string().contains("GFLOP/s"));
        assert!(Limits::new(1.0, rate).unwrap_err().to_string().contains("GB/s"));
    }
    assert!("kernel".parse::<GroupBy>().unwrap_err().to_string().contains("node, operator or layer"));
}

#[test]
fn a_step_is_measured_against_the_limit_that_binds() {
    let profile = small();
    let verdict = |steps: &[usize]| {
        let usage = profile.usage(steps.iter().copied());
        (usage.limit_share().map(|share| (share * 100.0).round()), usage.bound(), usage.headroom)
    };
    assert_eq!(verdict(&[0]), (Some(50.0), Some(Bound::Compute), US * 2000));
    assert_eq!(verdict(&[1]), (Some(10.0), Some(Bound::Memory), US * 2700));
    assert_eq!(verdict(&[2]), (Some(200.0), Some(Bound::Compute), Duration::ZERO));
    assert_eq!(verdict(&[4]), (None, None, Duration::from_nanos(900)));
    assert_eq!(verdict(&[0, 1, 2]), (Some(70.0), Some(Bound::Compute), US * 4700));
}

#[test]
fn steps_group_by_node_operator_and_layer() {
    let groups = |by: &str| {
        let groups = small().groups(by.parse().unwrap());
        Vec::from_iter(groups.iter().map(|group| format!("{} {:?}", group.name, group.steps)))
    };
    assert_eq!(groups("node"), ["stem [0]", "pool [1]", "conv10 [2]", "conv2 [3]", "Reshape #4 [4]"]);
    assert_eq!(groups("operator"), ["Conv [0, 2, 3]", "MaxPool [1]", "Reshape [4]"]);
    assert_eq!(groups("layer"), ["blocks.0 [1, 2]", "stem [0]", "blocks.1 [3]", "(no layer) [4]"]);
}

#[test]
fn advice_follows_the_cause() {
    let advice = |flops: u64, bytes: u64, nanos: u64| {
        let (recorder, mut step) = (Recorder::new(), Step::new("Op", "kernel"));
        (step.flops, step.bytes) = (flops, bytes);
        record(&recorder, &Arc::from([step]), &[nanos]);
        profiles(&recorder)[0].advice().join("\n")
    };
    assert!(advice(990_000, 0, 10_000).starts_with("No operator could win 3%"));
    assert!(advice(900_000, 0, 10_000).ends_with("do less arithmetic."));
    assert!(advice(0, 50_000, 10_000).ends_with("would save memory traffic."));
    assert!(advice(100, 100, 1000).contains("Fixed costs"));
    assert!(advice(0, 0, 1000).contains("no arithmetic or bytes"));

    let idle = edited(|saved| (saved["run_ns"], saved["runs"]["max_ns"]) = (20_000_000.into(), 20_000_000.into()));
    assert!(idle.unwrap().advice()[0].starts_with("10.5 ms (52% of the run) is spent outside the steps"));
}

#[test]
fn unsteady_timings_get_a_warning_and_no_advice() {
    // Every run takes the same time, but is held up at another step.
    let profile = |delay: u64| {
        let (recorder, steps) = (Recorder::new(), plan("Add", 4));
        for run in 0..8 {
            record(&recorder, &steps, &[0, 1, 2, 3].map(|step| 10_000 + if step == run % 4 { delay } else { 0 }));
        }
        profiles(&recorder).remove(0)
    };
    let (idle, busy) = (profile(2000), profile(40_000));
    assert_eq!((idle.noise(), idle.is_steady(), busy.noise(), busy.is_steady()), (US * 2, true, US * 40, false));
    assert!(idle.advice()[0].contains("goes to the 4 Add steps"));
    assert!(matches!(&busy.advice()[..], [only] if only.contains("unsteady: 40.0 µs (50% of the run) is noise")));
    assert!(idle.compare(&busy, GroupBy::Node).table(1, 99).contains("timings after are unsteady"));
    assert!(edited(|saved| saved["noise_ns"] = u64::MAX.into()).unwrap_err().to_string().contains("noise_ns"));
}

#[test]
fn a_loop_takes_a_few_lines_however_long_it_runs() {
    let iteration = |length: usize| {
        let mut steps = ["MatMul", "Concat", "Copy"].map(|operator| Step::new(operator, "kernel"));
        (steps[0].nodes, steps[0].fallback, steps[0].flops) = (vec!["same".to_owned()], true, 1);
        (steps[1].nodes, steps[1].outputs) = (vec!["growing".to_owned()], vec![vec![length]]);
        steps
    };
    let recorder = Recorder::new();
    record(&recorder, &(0..500).flat_map(iteration).collect(), &[1000; 1500]);
    let table = profiles(&recorder)[0].table(GroupBy::Node, 9, 200);
    assert!(table.lines().count() < 25, "{table}");
    for part in ["500 times MatMul", "and 496 other steps", "500 times Copy", "Start with same (500 µs)", ": same.\n"]
    {
        assert!(table.contains(part), "{table}\nlacks {part}");
    }
}

#[test]
fn the_peak_counts_the_weights() {
    let (recorder, mut step) = (Recorder::new(), Step::new("Op", "kernel"));
    step.live_bytes = 500_000;
    recorder.record_with_weights(&Arc::from([step]), &[Timing::default()], US, 2_000_000).unwrap();
    let profile = Profile::from_json(&profiles(&recorder)[0].to_json()).unwrap();
    assert_eq!((profile.arena_bytes(), profile.peak_bytes()), (500_000, 2_500_000));
    assert!(profile.table(GroupBy::Node, 1, 200).contains("peak memory 2.50 MB with 2.00 MB of weights"));
}

proptest! {
    #[test]
    fn steps_add_up_to_the_run_and_survive_saving(runs in prop::collection::vec([0..1000u64, 0..9, 0..1 << 40], 1..12)) {
        let (recorder, steps) = (Recorder::new(), plan("Add", 3));
        runs.iter().for_each(|nanos| record(&recorder, &steps, nanos));
        let profile = profiles(&recorder).remove(0);
        prop_assert!((profile.run_time() - profile.total().time).as_nanos() < 3);
        prop_assert_eq!(Profile::from_json(&profile.to_json()).unwrap(), profile);
    }
}
