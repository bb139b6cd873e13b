//! The verdicts of `cargo xtask conformance`, on a stand-in for the command that ends each case as its name says.

#![cfg(unix)]

use std::{fs, os::unix::fs::PermissionsExt, path::Path, process::Command};

const STAND_IN: &str = r#"#!/bin/sh
case ${2##*/} in
    good*) echo '{"cases": [{"passed": true}]}' ;;
    crash) exit 134 ;;
    endless) exec sleep 600 ;;
    test_bernoulli) echo '{"cases": [{"failed_in": "compare", "failure": "cause"}]}'; exit 1 ;;
    *) name=${2##*/}; echo "{\"cases\": [{\"failed_in\": \"${name%_*}\", \"failure\": \"cause\"}]}"; exit 1 ;;
esac
"#;

/// Whether the task succeeds, and what it prints.
fn conformance(cases: &[&str], refusals: &str) -> (bool, String) {
    let folder = tempfile::tempdir().unwrap();
    let (path, models) = (|name: &str| folder.path().join(name), Path::new("../crates/axlane-onnx/tests/cases"));
    for case in cases {
        let model = if *case == "good_elsewhere" { "optimised_encoder" } else { "gather_negative_indices" };
        fs::create_dir_all(path("cases").join(case)).unwrap();
        fs::copy(models.join(model).join("model.onnx"), path("cases").join(case).join("model.onnx")).unwrap();
    }
    fs::write(path("refusals"), refusals).unwrap();
    fs::write(path("axlane"), STAND_IN).unwrap();
    fs::set_permissions(path("axlane"), fs::Permissions::from_mode(0o755)).unwrap();
    let seconds = if cases == ["endless"] { "1" } else { "600" };
    let arguments = ["conformance", "cases", "--axlane", "./axlane", "--refusals", "refusals", "--seconds", seconds];
    let output = Command::new(env!("CARGO_BIN_EXE_xtask")).args(arguments).current_dir(&folder).output().unwrap();
    (output.status.success(), String::from_utf8(output.stdout).unwrap())
}

// One test, since a script that one thread is writing cannot be run by a process that another has just forked.
#[test]
fn only_passes_and_listed_refusals_are_accepted() {
    let (succeeded, report) = conformance(&["good", "good_elsewhere", "load", "test_bernoulli"], "# A note\nload\n");
    assert!(succeeded, "{report}");
    assert!(report.contains("All cases: 2 of 4 pass, 1 are refused, 1 give"), "{report}");
    assert!(report.contains("default domain: 1 of 3 pass"), "{report}");

    for (case, refusals, complaint) in [
        ("good", "good", "good passes: take it out"),
        ("good", "gone", "gone is in refusals, but not among"),
        ("load", "", "load is refused: cause"),
        ("compare", "", "compare fails"),
        ("run", "run", "run fails"),
        ("panic", "panic", "panic fails"),
        ("crash", "crash", "gave no report"),
        ("endless", "endless", "took more than 1s"),
    ] {
        let (succeeded, report) = conformance(&[case], refusals);
        assert!(!succeeded && report.contains(complaint), "{case}: {report}");
    }
}
