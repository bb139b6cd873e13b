//! Files that are damaged, or that ask for far more than their size, give a result or a clear error.

mod changed;
mod claims;
mod damaged;
mod formats;
mod tiny_gguf;

use std::{env, process::Command};

const CAPPED: &str = "AXLANE_TEST_IS_CAPPED";

/// Runs the calling test again, in a process with 2 GiB of address space and five minutes of processor time.
///
/// An abort or an endless loop then fails that test, and the end of what it printed says where.
fn with_caps(test: impl FnOnce()) {
    if !cfg!(target_os = "linux") || env::var_os(CAPPED).is_some() {
        return test();
    }
    let mut command = Command::new("sh");
    command.args(["-c", r#"ulimit -v 2097152 && ulimit -t 300 && exec "$0" --exact "$1" --nocapture"#]);
    command.arg(env::current_exe().unwrap()).arg(std::thread::current().name().unwrap()).env(CAPPED, "1");
    let output = command.output().unwrap();

    let said = String::from_utf8_lossy(&output.stderr);
    let end = said.lines().skip(said.lines().count().saturating_sub(40)).collect::<Vec<_>>().join("\n");
    assert!(output.status.success(), "{}:\n{end}", output.status);
    assert!(String::from_utf8_lossy(&output.stdout).contains("1 passed"));
}
