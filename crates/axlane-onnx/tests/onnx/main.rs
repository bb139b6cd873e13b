//! Tests of import and export, through the reference evaluator.

mod bad_files;
mod case;
mod export;
mod graphs;
mod loops;
mod writer;

use std::path::{Path, PathBuf};

fn case_folders() -> Vec<PathBuf> {
    case::folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/cases")).unwrap()
}

#[test]
fn every_case_gives_its_expected_outputs() {
    let control = case::folders(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/control")).unwrap();
    let folders = [case_folders(), control].concat();
    assert!(folders.len() >= 22);
    let failures: Vec<_> = folders.iter().filter_map(|folder| Some((folder, case::run(folder).err()?))).collect();
    assert!(failures.is_empty(), "{failures:#?}");
}

#[test]
fn operators_are_sorted_and_distinct() {
    assert!(axlane_onnx::operators().is_sorted_by(|a, b| a.name() < b.name()));
}
