//! What tuning needs to know of the processor.

use std::{env, fs};

/// The lines of `/proc/cpuinfo` that tell one design from another, on x86 and on Arm.
const IDENTIFYING: [&str; 5] = ["model name", "cpu family", "model", "CPU implementer", "CPU part"];
const ASSUMED_CACHE: usize = 32 << 20;
/// A server's cache is shared with so many cores that one process never holds more than this.
const MOST_CACHE: usize = 64 << 20;

/// The processor's name and model numbers where the system gives them, and otherwise its architecture.
pub(super) fn cpu_name() -> String {
    name_in(&fs::read_to_string("/proc/cpuinfo").unwrap_or_default())
}

fn name_in(cpuinfo: &str) -> String {
    let fields = || cpuinfo.lines().filter_map(|line| line.split_once(':'));
    let values = IDENTIFYING.iter().filter_map(|&key| fields().find(|field| field.0.trim() == key));
    [env::consts::ARCH].into_iter().chain(values.map(|field| field.1.trim())).collect::<Vec<_>>().join(" / ")
}

/// The bytes in the last level of cache.
pub(super) fn cache_bytes() -> usize {
    let size = |index: usize| {
        let text = fs::read_to_string(format!("/sys/devices/system/cpu/cpu0/cache/index{index}/size")).ok()?;
        text.trim().strip_suffix('K')?.parse::<usize>().ok()?.checked_mul(1024)
    };
    (0..8).filter_map(size).max().unwrap_or(ASSUMED_CACHE).min(MOST_CACHE)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_name_leaves_out_what_changes_between_runs() {
        let cpuinfo = "cpu family\t: 23\nmodel\t\t: 1\nmodel name\t: AMD EPYC\ncpu MHz\t\t: 2199.9\n\nmodel\t\t: 1\n";
        assert_eq!(name_in(cpuinfo), format!("{} / AMD EPYC / 23 / 1", env::consts::ARCH));
        assert_eq!(name_in(""), env::consts::ARCH);
    }
}
