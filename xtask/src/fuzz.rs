//! Builds the targets in `fuzz/` with coverage counters, and runs them under libFuzzer.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use crate::{Result, cargo_in};

/// Each target, and the most bytes that one of its inputs needs.
const TARGETS: [(&str, usize); 8] = [
    ("onnx", 16 << 10),
    ("program_json", 16 << 10),
    ("arti_json", 16 << 10),
    ("gguf", 8 << 10),
    ("npy", 1 << 10),
    ("tuning", 2 << 10),
    ("programs", 104),
    ("schedules", 134),
];

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The targets to run, one after another. All by default.
    #[arg(value_name = "TARGET", value_parser = TARGETS.map(|(name, _)| name))]
    targets: Vec<String>,
    /// How long each target runs.
    #[arg(long, default_value_t = 600, value_parser = clap::value_parser!(u32).range(1..))]
    seconds: u32,
    /// An input that takes this many seconds counts as a failure.
    #[arg(long, default_value_t = 20, value_name = "SECONDS")]
    input_timeout: u32,
    /// Run only this input, to repeat a failure of one target.
    #[arg(long, value_name = "FILE", requires = "targets")]
    replay: Option<PathBuf>,
}

pub(crate) fn run(root: &Path, settings: &Settings) -> Result<()> {
    let fuzz = root.join("fuzz");
    let mut build = cargo_in(&fuzz, "build");
    build.arg("--release").arg("--target-dir").arg(fuzz.join("target"));
    if !build.env("RUSTC_WRAPPER", fuzz.join("instrument.sh")).status()?.success() {
        return Err("cannot build the fuzz targets, which need a Unix shell and a C++ compiler".into());
    }

    let is_chosen = |name: &str| settings.targets.is_empty() || settings.targets.iter().any(|target| target == name);
    let mut failed = Vec::new();
    for (name, most_bytes) in TARGETS.into_iter().filter(|(name, _)| is_chosen(name)) {
        let [corpus, artifacts] = ["corpus", "artifacts"].map(|folder| fuzz.join(folder).join(name));
        fs::create_dir_all(&corpus).and_then(|()| fs::create_dir_all(&artifacts))?;
        println!("fuzzing {name}");
        let mut fuzzer = Command::new(fuzz.join("target/release").join(name));
        fuzzer.arg(settings.replay.as_ref().unwrap_or(&corpus));
        fuzzer
            .args(["-rss_limit_mb=2048", "-len_control=0", "-verbosity=0", "-print_funcs=0", "-print_final_stats=1"])
            .args([
                format!("-artifact_prefix={}/", artifacts.display()),
                format!("-max_len={most_bytes}"),
                format!("-max_total_time={}", settings.seconds),
                format!("-timeout={}", settings.input_timeout),
            ]);
        if !fuzzer.status()?.success() {
            failed.push(name);
        }
    }
    match failed[..] {
        [] => Ok(()),
        _ => Err(format!("{} failed; new inputs are in fuzz/artifacts, for `--replay`", failed.join(", ")).into()),
    }
}
