//! The limit on a run's memory.
//!
//! Linux grants more memory than it has, and kills the process that then uses it, so allocating is no test.

use std::{fs, path::Path};

use axlane_ir::Error;
use once_cell::sync::Lazy;

use crate::{Options, error::Result};

/// Any machine has this much, so smaller runs do not ask it.
const SURELY_AVAILABLE: usize = 64 << 20;

static MACHINE: Lazy<usize> = Lazy::new(|| {
    let read = |path: &Path| fs::read_to_string(path).ok();
    physical_bytes(&read).into_iter().chain(cgroup_bytes(&read)).min().unwrap_or(usize::MAX)
});

type Read<'a> = &'a dyn Fn(&Path) -> Option<String>;

fn physical_bytes(read: Read<'_>) -> Option<usize> {
    let text = read("/proc/meminfo".as_ref())?;
    let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
    total.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
}

/// The tightest limit of this process's group and those above it, in either version of cgroups.
fn cgroup_bytes(read: Read<'_>) -> Option<usize> {
    let groups = read("/proc/self/cgroup".as_ref())?;
    let limit = |line: &str| {
        let (controllers, group) = line.split_once(':')?.1.split_once(":/")?;
        let (root, file) = match controllers {
            "" => ("/sys/fs/cgroup", "memory.max"),
            _ if controllers.split(',').any(|name| name == "memory") => {
                ("/sys/fs/cgroup/memory", "memory.limit_in_bytes")
            }
            _ => return None,
        };
        let limit_of = |group: &Path| read(&Path::new(root).join(group).join(file))?.trim().parse::<usize>().ok();
        Path::new(group).ancestors().filter_map(limit_of).min()
    };
    groups.lines().filter_map(limit).min()
}

impl Options {
    /// Fails if `what` takes more `bytes` than a run may use.
    pub(crate) fn check_memory(&self, bytes: usize, what: impl FnOnce() -> String) -> Result<()> {
        let (limit, source) = match self.memory_limit {
            Some(limit) => (limit, "the memory limit"),
            None if bytes <= SURELY_AVAILABLE => return Ok(()),
            None => (*MACHINE, "this machine's memory"),
        };
        if bytes <= limit {
            return Ok(());
        }
        Err(Error::new(format_args!("{} needs {bytes} bytes, more than {source} of {limit}", what())))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(files: &'static [(&str, &str)]) -> impl Fn(&Path) -> Option<String> {
        |path| files.iter().find(|(name, _)| Path::new(name) == path).map(|(_, text)| (*text).to_owned())
    }

    #[test]
    fn reads_the_tightest_limit() {
        let read = files(&[
            ("/proc/meminfo", "MemTotal:       2048 kB\nMemFree: 1 kB\n"),
            ("/proc/self/cgroup", "0::/pods/mine\n"),
            ("/sys/fs/cgroup/pods/mine/memory.max", "max\n"),
            ("/sys/fs/cgroup/pods/memory.max", "5000\n"),
            ("/sys/fs/cgroup/memory.max", "9000\n"),
        ]);
        assert_eq!((physical_bytes(&read), cgroup_bytes(&read)), (Some(2 << 20), Some(5000)));
        let first_version = files(&[
            ("/proc/self/cgroup", "5:cpu,cpuacct:/\n4:memory:/docker/a\n"),
            ("/sys/fs/cgroup/memory/memory.limit_in_bytes", "7000\n"),
        ]);
        assert_eq!((physical_bytes(&first_version), cgroup_bytes(&first_version)), (None, Some(7000)));
    }
}
