//! Development tasks, run as `cargo xtask`.

mod codegen;
mod conformance;

use std::{
    path::{Path, PathBuf},
    process::ExitCode,
};

use clap::Parser;

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

/// Development tasks of the axlane workspace.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Write the generated files.
    Codegen {
        /// Write nothing, and fail if a file is out of date.
        #[arg(long)]
        check: bool,
    },
    /// Run the ONNX standard's operator tests, and compare the refusals with the known ones.
    Conformance {
        /// A folder of cases that exist already. Without one they are generated, which needs Python's onnx package.
        cases: Option<PathBuf>,
        /// The Python that generates the cases.
        #[arg(long, default_value = "python3")]
        python: PathBuf,
    },
}

fn workspace_root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask lies inside the workspace")
}

fn main() -> ExitCode {
    let outcome = match Task::parse() {
        Task::Codegen { check } => codegen::run(workspace_root(), check),
        Task::Conformance { cases, python } => conformance::run(workspace_root(), cases, &python),
    };
    match outcome {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}
