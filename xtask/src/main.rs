//! Development tasks, run as `cargo xtask`.

mod codegen;
mod conformance;
mod fuzz;
mod proptest;
mod valgrind;

use std::{
    env,
    ffi::OsString,
    path::Path,
    process::{Command, ExitCode},
};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Development tasks of the axlane workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the benchmarks in a release build. `cargo xtask bench --help` lists the suites and options.
    #[command(disable_help_flag = true)]
    Bench {
        #[arg(allow_hyphen_values = true, trailing_var_arg = true)]
        arguments: Vec<OsString>,
    },
    /// Run the tests with many more random cases, from a new seed.
    Proptest(proptest::Settings),
    /// Fuzz the parsers, and compare random programs and schedules with their references.
    Fuzz(fuzz::Settings),
    /// Run the tests of the crates that have unsafe code under valgrind.
    Valgrind(valgrind::Settings),
    /// Write the generated files.
    Codegen {
        /// Write nothing, and fail if a file is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Run the ONNX standard's operator tests, and compare the refusals with the known ones.
    Conformance(conformance::Settings),
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

/// The Cargo that started this task, set to work on the workspace from any folder.
fn cargo(subcommand: &str) -> Command {
    cargo_in(workspace_root(), subcommand)
}

fn cargo_in(workspace: &Path, subcommand: &str) -> Command {
    let mut command = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
    command.arg(subcommand).arg("--manifest-path").arg(workspace.join("Cargo.toml"));
    command
}

fn bench(arguments: &[OsString]) -> Result<()> {
    let status = cargo("run").args(["--release", "--package", "axlane-benches", "--"]).args(arguments).status()?;
    if status.success() { Ok(()) } else { Err("the benchmarks failed".into()) }
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Bench { arguments } => bench(&arguments),
        Task::Proptest(settings) => proptest::run(&settings),
        Task::Fuzz(settings) => fuzz::run(workspace_root(), &settings),
        Task::Valgrind(settings) => valgrind::run(&settings),
        Task::Codegen { check } => codegen::run(workspace_root(), check),
        Task::Conformance(settings) => conformance::run(workspace_root(), settings),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
