use axlane_profile::{GroupBy, Profile, Profiler};
use proptest::prelude::*;
use serde_json::{Value, json};
use unicode_width::UnicodeWidthStr;

use crate::{AWKWARD, AWKWARD_SHOWN, assert_inert, edited, named, small};

fn parse(json: &str) -> Value {
    assert_inert(json);
    serde_json::from_str(json).unwrap()
}

/// The small profile with a faster stem, a renamed node and more threads.
fn later() -> Profile {
    let edit = |saved: &mut Value| {
        (saved["steps"][0]["time_ns"], saved["steps"][3]["nodes"]) = (json!(1_000_000), json!(["renamed"]));
        (saved["notes"]["threads"], saved["limit_flops_per_second"]) = (json!("4"), json!(200_000_000_000u64));
    };
    edited(edit).unwrap()
}

#[test]
fn tables_match_their_snapshots() {
    assert_eq!(small().table(GroupBy::Node, 3, 100), include_str!("../fixtures/by_node.txt"));
    assert_eq!(small().table(GroupBy::Operator, 9, 50), include_str!("../fixtures/by_operator.txt"));
    assert_eq!(small().compare(&later(), GroupBy::Node).table(3, 100), include_str!("../fixtures/comparison.txt"));
}

#[test]
fn a_comparison_in_json_marks_what_is_new() {
    let report = parse(&small().compare(&later(), GroupBy::Node).to_json());
    assert_eq!(report["changes"][0], json!({ "name": "stem", "before_ns": 4_000_000, "after_ns": 1_000_000 }));
    assert_eq!(report["changes"][2], json!({ "name": "renamed", "before_ns": null, "after_ns": 500_000 }));
}

#[test]
fn a_profiles_chrome_trace_has_slices_and_a_counter_in_microseconds() {
    let trace = parse(&small().to_chrome_trace());
    let of_phase = |phase: &str, fields: &[&str]| {
        let events = trace["traceEvents"].as_array().unwrap().iter().filter(|event| event["ph"] == phase);
        Value::from_iter(events.map(|event| Value::from_iter(fields.iter().map(|&field| event[field].clone()))))
    };
    let slices = of_phase("X", &["name", "ts", "dur", "pid", "tid"]);
    assert_eq!((&slices[0], &slices[5]), (&json!(["run", 0.0, 1e4, 1, 1]), &json!(["Reshape #4", 9500.0, 0.9, 1, 1])));
    assert_eq!(of_phase("C", &["ts", "args"])[1], json!([4000.0, { "bytes": 5000 }]));
    assert_eq!(of_phase("M", &["name", "args"]), json!([["process_name", { "name": "small" }]]));
}

#[test]
fn awkward_names_stay_text_in_a_trace() {
    let profiler = Profiler::new();
    profiler.record(AWKWARD, || profiler.annotate(AWKWARD, AWKWARD));
    let trace = profiler.take_trace();
    let event = &parse(&trace.to_chrome_trace())["traceEvents"][1];
    assert_eq!((&event["name"], &event["args"]["metadata"]), (&json!(AWKWARD), &json!({ AWKWARD: AWKWARD })));
    assert_inert(&trace.to_string());
    assert!(format!("{trace:200}").contains(AWKWARD_SHOWN));
}

#[test]
fn awkward_names_stay_text_in_a_profile() {
    let profile = named(AWKWARD);
    assert!(profile.table(GroupBy::Node, 9, 400).contains(&format!("\n{AWKWARD_SHOWN}  ")));
    assert_inert(&profile.advice().concat());
    assert_inert(&profile.to_json());
    assert_eq!(Profile::from_json(&profile.to_json()).unwrap(), profile);
    assert_eq!(parse(&profile.to_chrome_trace())["traceEvents"][2]["name"], AWKWARD);
    assert_eq!(parse(&profile.compare(&small(), GroupBy::Node).to_json())["before"]["title"], AWKWARD);

    let page = profile.to_html();
    assert_inert(&page);
    assert_eq!(page.matches('<').count(), small().to_html().matches('<').count());
}

#[test]
fn empty_and_extreme_profiles_report_finite_figures() {
    let empty = |saved: &mut Value| {
        (saved["steps"], saved["run_ns"], saved["runs"]["min_ns"]) = (json!([]), json!(0), json!(0))
    };
    let extreme = |saved: &mut Value| {
        (saved["limit_flops_per_second"], saved["steps"][0]["time_ns"]) = (json!(1), json!(0));
        (0..4).for_each(|step| saved["steps"][step]["flops"] = json!(u64::MAX));
    };
    for profile in [edited(empty).unwrap(), edited(extreme).unwrap()] {
        let text = profile.table(GroupBy::Node, 9, 300) + &profile.compare(&small(), GroupBy::Node).table(9, 300);
        assert!(!text.contains("NaN") && !text.contains("inf"), "{text}");
        assert_eq!(Profile::from_json(&profile.to_json()).unwrap(), profile);
    }
}

proptest! {
    #[test]
    fn tables_fit_their_width_whatever_the_names(
        name in "([a-z /]|[層é😀❤\u{fe0f}\u{301}\u{200d}\u{3000}\u{202e}\u{1b}\u{9b}\n\t]){0,60}",
        width in 0..130usize,
        by in prop::sample::select(&[GroupBy::Node, GroupBy::Operator, GroupBy::Layer][..]),
    ) {
        let profile = named(&name);
        let text = profile.table(by, 2, width) + &profile.compare(&small(), by).table(2, width);
        assert_inert(&text);
        prop_assert_eq!(text.lines().find(|line| line.width() > width), None);
    }
}
