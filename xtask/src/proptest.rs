//! Long runs of the workspace's properties.

use std::hash::{BuildHasher, RandomState};

use crate::{Result, cargo};

#[derive(clap::Args)]
pub(crate) struct Settings {
    /// The seed of an earlier run, to repeat it. A random one by default.
    #[arg(long)]
    seed: Option<u64>,
    /// How many cases each property gets.
    #[arg(long, default_value_t = 5000, value_parser = clap::value_parser!(u32).range(1..))]
    cases: u32,
    /// Test only this package. May be repeated.
    #[arg(short, long = "package", value_name = "NAME")]
    packages: Vec<String>,
}

pub(crate) fn run(settings: &Settings) -> Result<()> {
    let seed = settings.seed.unwrap_or_else(|| RandomState::new().hash_one(())).to_string();
    let cases = settings.cases.to_string();
    let packages: Vec<_> = settings.packages.iter().map(|name| format!("--package={name}")).collect();
    println!("seed {seed}, {cases} cases for each property");

    let mut command = cargo("test");
    command.args(["--tests", "--no-fail-fast"]).args(&packages);
    if command.env("PROPTEST_RNG_SEED", &seed).env("PROPTEST_CASES", &cases).status()?.success() {
        println!("seed {seed} passed");
        return Ok(());
    }
    let again = format!("cargo xtask proptest --seed {seed} --cases {cases} {}", packages.join(" "));
    Err(format!("the tests failed; repeat them with `{}`", again.trim_end()).into())
}
