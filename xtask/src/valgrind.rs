//! The tests of the crates that have `unsafe` kernels or storage, under valgrind's memcheck.

use std::process::Command;

use crate::{Result, cargo};

const PACKAGES: [&str; 7] = [
    "axlane-simd",
    "axlane-threads",
    "axlane-tensor",
    "axlane-elementwise",
    "axlane-contract",
    "axlane-attention",
    "axlane-conv",
];

/// Valgrind runs one thread at a time, and without fair scheduling a spinning one starves the others.
const RUNNER: &str =
    r#"target.'cfg(unix)'.runner = ["valgrind", "--quiet", "--error-exitcode=99", "--fair-sched=yes"]"#;

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// How many cases each property gets.
    #[arg(long, default_value_t = 8, value_parser = clap::value_parser!(u32).range(1..))]
    cases: u32,
    /// Test only this package. May be repeated.
    #[arg(short, long = "package", value_name = "NAME", default_values = PACKAGES)]
    packages: Vec<String>,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    Command::new("valgrind").arg("--version").status().map_err(|error| format!("cannot run valgrind: {error}"))?;
    let mut command = cargo("test");
    command.args(["--config", RUNNER, "--tests", "--no-fail-fast"]);
    command.args(settings.packages.iter().map(|name| format!("--package={name}")));
    match command.env("PROPTEST_CASES", settings.cases.to_string()).status()?.success() {
        true => Ok(()),
        false => Err("a test failed, or valgrind found an error (exit status 99)".into()),
    }
}
