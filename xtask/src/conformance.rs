//! The ONNX standard's operator tests, through the importer and the reference evaluator.

#[path = "../../crates/axlane-onnx/tests/onnx/case.rs"]
mod case;

use std::{
    collections::BTreeSet,
    fs, panic,
    path::{Path, PathBuf},
    process::Command,
};

use case::Failure;

use crate::Result;

const REFUSALS: &str = "xtask/known-refusals.txt";

/// The version of Python's `onnx` package whose cases the list of refusals is about.
const ONNX_VERSION: &str = "1.24.0";

/// Whether a case expects the numbers of NumPy's generator, which the standard does not prescribe.
fn expects_numpy_stream(name: &str) -> bool {
    name.starts_with("test_bernoulli") || (name.starts_with("test_training_dropout") && !name.contains("zero_ratio"))
}

pub(crate) fn run(root: &Path, cases: Option<PathBuf>, python: &Path) -> Result<()> {
    let cases = cases.map_or_else(|| generate(root, python), Ok)?;
    let folders = case::folders(&cases).map_err(|error| format!("cannot read {}: {error}", cases.display()))?;
    let list = fs::read_to_string(root.join(REFUSALS)).map_err(|error| format!("cannot read {REFUSALS}: {error}"))?;
    let mut known: BTreeSet<_> = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let (mut passed, mut refused, mut random, mut faults) = (0, 0, 0, Vec::new());
    for folder in &folders {
        let name = folder.file_name().unwrap_or_default().to_string_lossy();
        let outcome = panic::catch_unwind(|| case::run(folder));
        match (outcome.unwrap_or_else(|_| Err(Failure::Broken("it panicked".to_owned()))), known.remove(&*name)) {
            (Ok(()), false) => passed += 1,
            (Ok(()), true) => faults.push(format!("{name} passes: take it out of {REFUSALS}")),
            (Err(Failure::Refused(_)), true) => refused += 1,
            (Err(Failure::Refused(cause)), false) => faults.push(format!("{name} is refused: {cause}")),
            (Err(Failure::Differs(_)), false) if expects_numpy_stream(&name) => random += 1,
            (Err(Failure::Differs(cause) | Failure::Broken(cause)), _) => faults.push(format!("{name} fails: {cause}")),
        }
    }
    faults.extend(known.iter().map(|name| format!("{name} is in {REFUSALS}, but not among the cases")));
    faults.iter().for_each(|fault| println!("{fault}"));
    println!(
        "{} cases: {passed} pass, {refused} are known refusals, {random} give other random numbers",
        folders.len()
    );
    match faults.len() {
        0 => Ok(()),
        count => Err(format!("{count} cases are not as expected for those of onnx {ONNX_VERSION}").into()),
    }
}

fn generate(root: &Path, python: &Path) -> Result<PathBuf> {
    let (cases, draft) = (root.join(format!("target/onnx-cases-{ONNX_VERSION}")), root.join("target/onnx-cases-draft"));
    if !cases.exists() {
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        let status = Command::new(python).arg(root.join("xtask/python/make_node_cases.py")).arg(&draft).status();
        if !status.map_err(|error| format!("cannot run {}: {error}", python.display()))?.success() {
            return Err(format!("cannot generate the cases; they need `pip install onnx=={ONNX_VERSION}`").into());
        }
        fs::rename(&draft, &cases)?;
    }
    Ok(cases)
}
