//! The ONNX standard's operator tests, each through `axlane check` in a process of its own.

mod case;

use std::{
    collections::BTreeSet,
    env, fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Mutex,
    thread,
    time::Duration,
};

use case::{Case, Outcome};

use crate::Result;

/// The version of Python's `onnx` package whose cases the list of refusals is about.
const ONNX_VERSION: &str = "1.24.0";

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// A folder of cases that exist already. Without one they are generated, which needs Python's onnx package.
    cases: Option<PathBuf>,
    /// The Python that generates the cases.
    #[arg(long, default_value = "python3")]
    python: PathBuf,
    /// The command to test. Without one it is built.
    #[arg(long, value_name = "PATH")]
    axlane: Option<PathBuf>,
    /// The list of known refusals [default: xtask/known-refusals.txt]
    #[arg(long, value_name = "PATH")]
    refusals: Option<PathBuf>,
    /// Where the command computes: cpu or gpu.
    #[arg(long, default_value = "cpu")]
    device: String,
    /// How long one case may take.
    #[arg(long, default_value = "60")]
    seconds: u64,
}

/// Whether a case expects the numbers of NumPy's generator, which the standard does not prescribe.
fn expects_numpy_stream(name: &str) -> bool {
    name.starts_with("test_bernoulli") || (name.starts_with("test_training_dropout") && !name.contains("zero_ratio"))
}

#[derive(Default)]
struct Tally {
    cases: usize,
    passed: usize,
    refused: usize,
    random: usize,
}

impl Tally {
    fn add(&mut self, case: &Case, outcome: &Outcome) {
        self.cases += 1;
        self.passed += usize::from(matches!(outcome, Outcome::Passed));
        self.refused += usize::from(matches!(outcome, Outcome::Refused(_)));
        self.random += usize::from(matches!(outcome, Outcome::Differs(_)) && expects_numpy_stream(&case.name));
    }

    fn print(&self, title: &str) {
        let Self { cases, passed, refused, random } = self;
        println!("{title}: {passed} of {cases} pass, {refused} are refused, {random} give other random numbers");
    }
}

pub(crate) fn run(root: &Path, settings: Settings) -> Result<()> {
    let list_path = settings.refusals.unwrap_or_else(|| root.join("xtask/known-refusals.txt"));
    let list_name = list_path.display();
    let list = fs::read_to_string(&list_path).map_err(|error| format!("cannot read {list_name}: {error}"))?;
    let mut known: BTreeSet<_> = list.lines().filter(|line| !line.is_empty() && !line.starts_with('#')).collect();
    let cases = case::find(&settings.cases.map_or_else(|| generate(root, &settings.python), Ok)?)?;
    let axlane = settings.axlane.map_or_else(build, Ok)?;

    let (mut all, mut plain, mut faults) = (Tally::default(), Tally::default(), Vec::new());
    for (case, outcome) in run_all(&cases, &axlane, &settings.device, Duration::from_secs(settings.seconds))? {
        let name = &case.name;
        all.add(case, &outcome);
        if case.is_plain {
            plain.add(case, &outcome);
        }
        match (outcome, known.remove(&**name)) {
            (Outcome::Passed, false) | (Outcome::Refused(_), true) => {}
            (Outcome::Differs(_), false) if expects_numpy_stream(name) => {}
            (Outcome::Passed, true) => faults.push(format!("{name} passes: take it out of {list_name}")),
            (Outcome::Refused(cause), false) => faults.push(format!("{name} is refused: {cause}")),
            (Outcome::Differs(cause) | Outcome::Broken(cause), _) => faults.push(format!("{name} fails: {cause}")),
        }
    }
    faults.extend(known.iter().map(|name| format!("{name} is in {list_name}, but not among the cases")));
    faults.iter().for_each(|fault| println!("{fault}"));
    all.print("All cases");
    plain.print("Plain numeric tensors in the default domain");
    match faults.len() {
        0 => Ok(()),
        count => Err(format!("{count} cases are not as expected for those of onnx {ONNX_VERSION}").into()),
    }
}

/// On every core, with the outcomes in the order of the names.
fn run_all<'a>(cases: &'a [Case], axlane: &Path, device: &str, limit: Duration) -> Result<Vec<(&'a Case, Outcome)>> {
    let (waiting, done) = (Mutex::new(cases.iter()), Mutex::new(Vec::new()));
    let next = || waiting.lock().ok()?.next();
    thread::scope(|scope| {
        for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let outcomes: Vec<_> =
                    std::iter::from_fn(next).map(|case| (case, case.run(axlane, device, limit))).collect();
                done.lock().map(|mut done| done.extend(outcomes)).ok()
            });
        }
    });
    let mut done = done.into_inner().map_err(|_| "a thread panicked")?;
    done.sort_by_key(|(case, _)| &case.name);
    let started = |(case, outcome): (_, std::io::Result<_>)| {
        Ok((case, outcome.map_err(|error| format!("cannot run {}: {error}", axlane.display()))?))
    };
    done.into_iter().map(started).collect()
}

/// Builds the command, which lands beside this task's own binary.
fn build() -> Result<PathBuf> {
    if !crate::cargo("build").args(["--bin", "axlane"]).status()?.success() {
        return Err("cannot build the axlane command".into());
    }
    Ok(env::current_exe()?.with_file_name(format!("axlane{}", env::consts::EXE_SUFFIX)))
}

fn generate(root: &Path, python: &Path) -> Result<PathBuf> {
    let (cases, draft) = (root.join(format!("target/onnx-cases-{ONNX_VERSION}")), root.join("target/onnx-cases-draft"));
    if !cases.exists() {
        if draft.exists() {
            fs::remove_dir_all(&draft)?;
        }
        let script = root.join("xtask/python/make_node_cases.py");
        let status = Command::new(python).arg(script).arg(&draft).arg(ONNX_VERSION).status();
        if !status.map_err(|error| format!("cannot run {}: {error}", python.display()))?.success() {
            return Err(format!("cannot generate the cases; they need `pip install onnx=={ONNX_VERSION}`").into());
        }
        fs::rename(&draft, &cases)?;
    }
    Ok(cases)
}
