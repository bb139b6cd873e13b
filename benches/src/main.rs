//! The benchmarks, run as `cargo xtask bench`. docs/internals/testing.md describes the method.

#![forbid(unsafe_code)]

mod engine;
mod llama;
mod python;
mod report;
mod rounds;
mod suites;
mod worker;
mod workload;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use axlane::ir::printable;
use clap::{Parser, ValueEnum, builder::RangedU64ValueParser};

use crate::{engine::Engine, python::Python, suites::Suite};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Times axlane against this machine's limits, or against other runtimes.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Settings {
    /// The suites to run. By default, all but gpu.
    #[arg(value_name = "SUITE")]
    suites: Vec<Suite>,
    /// Add onnxruntime, OpenVINO, NumPy and PyTorch, from a Python environment that is set up under target/.
    #[arg(long)]
    peers: bool,
    /// Use this Python as it is, and set up nothing.
    #[arg(long, value_name = "PATH", requires = "peers")]
    python: Option<PathBuf>,
    /// A folder of models in the ONNX backend-test layout [default: models].
    #[arg(long, value_name = "DIR")]
    zoo: Option<PathBuf>,
    /// For `decode` and `finetune`: a folder or hf:OWNER/NAME [default: SmolLM2 with --peers, else a small random one].
    #[arg(long, value_name = "MODEL")]
    language_model: Option<String>,
    /// For `gguf`: a file to run. It may be given several times.
    #[arg(long, value_name = "FILE")]
    gguf: Vec<PathBuf>,
    /// For `gguf`: race the llama.cpp that this program belongs to.
    #[arg(long, value_name = "PATH", requires = "gguf")]
    llama_bench: Option<PathBuf>,
    /// For `gguf`: the tokens that come before those which are timed.
    #[arg(long, value_name = "N", default_value_t = 0, requires = "gguf")]
    depth: u32,
    /// Run only the cases whose names contain one of these texts.
    #[arg(long, value_name = "TEXT,...", value_delimiter = ',')]
    cases: Vec<String>,
    /// Leave out the cases whose names contain one of these texts.
    #[arg(long, value_name = "TEXT,...", value_delimiter = ',')]
    skip: Vec<String>,
    /// Leave out these engines.
    #[arg(long, value_name = "ENGINE,...", value_delimiter = ',')]
    without: Vec<Engine>,
    /// The thread counts to measure. The suite gpu always has all cores.
    #[arg(long, value_name = "N,...", value_delimiter = ',', default_value = "1,2", value_parser = count())]
    threads: Vec<usize>,
    /// How many rounds the engines alternate for [default: 3].
    #[arg(long, value_name = "N", value_parser = count())]
    repeat: Option<usize>,
    /// Untimed calls after the checked one. They stop early at --max-time.
    #[arg(long, value_name = "N", default_value_t = 3)]
    warmup: usize,
    /// How long an engine is timed on a case in one round [default: 0.3].
    #[arg(long, value_name = "SECONDS", value_parser = seconds)]
    max_time: Option<f64>,
    /// One short round, without the largest cases.
    #[arg(long)]
    quick: bool,
    /// Where tables, JSON and plots go [default: target/bench].
    #[arg(long, value_name = "DIR")]
    out: Option<PathBuf>,
    /// Draw the tables and plots again from the JSON that is there, and measure nothing.
    #[arg(long)]
    redraw: bool,
    /// Measure this job, given as JSON, in this process.
    #[arg(long, hide = true)]
    job: Option<String>,
}

impl Settings {
    fn rounds(&self) -> usize {
        self.repeat.unwrap_or(if self.quick { 1 } else { 3 })
    }

    fn max_time(&self) -> f64 {
        self.max_time.unwrap_or(if self.quick { 0.05 } else { 0.3 })
    }

    fn selects(&self, case: &str) -> bool {
        let matches = |texts: &[String]| texts.iter().any(|text| case.contains(text));
        (self.cases.is_empty() || matches(&self.cases)) && !matches(&self.skip)
    }
}

fn count() -> RangedU64ValueParser<usize> {
    RangedU64ValueParser::new().range(1..=4096)
}

fn seconds(text: &str) -> std::result::Result<f64, &'static str> {
    text.parse().ok().filter(|time| (0.001..=3600.0).contains(time)).ok_or("expected 0.001 to 3600 seconds")
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("the benchmarks lie inside the workspace")
}

fn run(settings: &Settings) -> Result<()> {
    if let Some(job) = &settings.job {
        return worker::serve(&serde_json::from_str(job)?);
    }
    let out = settings.out.clone().unwrap_or_else(|| workspace_root().join("target/bench"));
    let usual = Vec::from_iter(Suite::value_variants().iter().copied().filter(|&suite| suite != Suite::Gpu));
    let suites = if settings.suites.is_empty() { &usual } else { &settings.suites };
    if settings.redraw {
        return suites.iter().try_for_each(|&suite| report::Report::load(&out, suite)?.publish(&out));
    }
    let python = settings.peers.then(|| Python::find(settings.python.as_deref())).transpose()?;
    let mut plans = Vec::new();
    for &suite in suites {
        let mut cases = suite.cases(settings, python.as_ref())?;
        cases.retain(|case| settings.selects(&case.name));
        plans.extend((!cases.is_empty()).then_some((suite, cases)));
    }
    if plans.is_empty() {
        return Err("--cases and --skip leave no case to run".into());
    }
    let mut failures = 0;
    for (suite, cases) in plans {
        let report = rounds::measure(suite, &cases, settings, python.as_ref())?;
        report.publish(&out)?;
        failures += report.rows.iter().filter(|row| !row.engine.is_peer() && row.failure.is_some()).count();
    }
    eprintln!("The results are in {}", out.display());
    if failures == 0 { Ok(()) } else { Err(format!("{failures} of axlane's measurements failed").into()) }
}

fn main() -> ExitCode {
    let outcome = run(&Settings::parse());
    if let Err(error) = &outcome {
        eprintln!("error: {}", printable(&error.to_string()));
    }
    ExitCode::from(u8::from(outcome.is_err()))
}
