//! Which CPUs this process may use, and how they form cores and NUMA nodes.

use std::borrow::Cow;
use std::collections::BTreeSet;
use std::fs;
use std::path::Path;

use once_cell::race::OnceBox;

use crate::{cgroup, os};

/// The pool size that suits this process: [`Topology::default_threads`], detected once for the usual affinity mask.
pub fn default_threads() -> usize {
    Topology::cached().default_threads()
}

/// The part of the machine that the calling thread may use.
///
/// On Linux it comes from the affinity mask, sysfs and the cgroup files. Elsewhere, and where those are hidden, each CPU
/// counts as a core of a single node.
///
/// ```
/// let topology = axlane_threads::Topology::detect();
/// assert!(topology.default_threads() <= topology.physical_cores());
/// assert!(topology.physical_cores() <= topology.logical_cpus());
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Topology {
    allowed: Vec<usize>,
    pub(crate) nodes: Vec<Node>,
    quota: Option<f64>,
}

/// A NUMA node's allowed CPUs, of which there is at least one.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Node {
    pub(crate) cpus: Vec<usize>,
    pub(crate) cores: usize,
}

impl Topology {
    /// Reads the topology afresh.
    pub fn detect() -> Self {
        Self::read(Path::new("/"), allowed_cpus())
    }

    /// The number of CPUs in the affinity mask.
    pub fn logical_cpus(&self) -> usize {
        self.allowed.len()
    }

    /// The number of cores that have a CPU in the affinity mask.
    pub fn physical_cores(&self) -> usize {
        self.nodes.iter().map(|node| node.cores).sum()
    }

    /// The number of NUMA nodes that have a CPU in the affinity mask.
    pub fn numa_nodes(&self) -> usize {
        self.nodes.len()
    }

    /// The tightest CPU quota of the process's cgroup and those above it, in CPUs.
    pub fn cpu_quota(&self) -> Option<f64> {
        self.quota
    }

    /// One thread for each physical core, within the quota, and at least one.
    ///
    /// A core's second hardware thread shares its FMA units. A fractional quota is rounded down, because a group that
    /// exceeds it is stopped for the rest of the period.
    pub fn default_threads(&self) -> usize {
        self.physical_cores().min(self.quota.map_or(usize::MAX, |quota| quota as usize)).max(1)
    }

    /// Detection reads a file per CPU, so the first result is kept for as long as the mask matches.
    pub(crate) fn cached() -> Cow<'static, Self> {
        static FIRST: OnceBox<Topology> = OnceBox::new();
        let first = FIRST.get_or_init(|| Box::new(Self::detect()));
        if first.allowed == allowed_cpus() { Cow::Borrowed(first) } else { Cow::Owned(Self::detect()) }
    }

    /// Reads `sys` and `proc` under `root`. `allowed` is ascending and not empty.
    pub(crate) fn read(root: &Path, allowed: Vec<usize>) -> Self {
        let system = root.join("sys/devices/system");
        let node = |cpus: Vec<usize>| {
            let first_sibling = |&cpu: &usize| {
                let siblings = read_list(&system.join(format!("cpu/cpu{cpu}/topology/thread_siblings_list")));
                siblings.and_then(|siblings| siblings.first().copied()).unwrap_or(cpu)
            };
            Node { cores: cpus.iter().map(first_sibling).collect::<BTreeSet<_>>().len(), cpus }
        };
        let nodes = cpus_by_node(&system, &allowed).unwrap_or_else(|| vec![allowed.clone()]);
        Self { nodes: nodes.into_iter().map(node).collect(), quota: cgroup::cpu_quota(root), allowed }
    }
}

fn allowed_cpus() -> Vec<usize> {
    os::allowed_cpus().unwrap_or_else(|| (0..std::thread::available_parallelism().map_or(1, usize::from)).collect())
}

/// `None` unless the nodes account for exactly the allowed CPUs.
fn cpus_by_node(system: &Path, allowed: &[usize]) -> Option<Vec<Vec<usize>>> {
    let mut nodes = Vec::new();
    for id in read_list(&system.join("node/online"))? {
        let mut cpus = read_list(&system.join(format!("node/node{id}/cpulist")))?;
        cpus.retain(|cpu| allowed.binary_search(cpu).is_ok());
        if !cpus.is_empty() {
            nodes.push(cpus);
        }
    }
    let mut all = nodes.concat();
    all.sort_unstable();
    (all == allowed).then_some(nodes)
}

fn read_list(path: &Path) -> Option<Vec<usize>> {
    parse_list(&fs::read_to_string(path).ok()?)
}

/// Parses the kernel's list format, such as `0-3,8,10-11`.
pub(crate) fn parse_list(text: &str) -> Option<Vec<usize>> {
    let mut list = Vec::new();
    for item in text.trim().split_terminator(',') {
        let (first, last) = item.split_once('-').unwrap_or((item, item));
        let (first, last): (usize, usize) = (first.parse().ok()?, last.parse().ok()?);
        if first > last || last >= os::MAX_CPUS {
            return None;
        }
        list.extend(first..=last);
    }
    Some(list)
}

/// The bytes that this process may use: the machine's memory, or less if its cgroup says so. `None` outside Linux.
pub fn usable_memory() -> Option<usize> {
    memory_under(Path::new("/"))
}

pub(crate) fn memory_under(root: &Path) -> Option<usize> {
    let physical = || {
        let text = std::fs::read_to_string(root.join("proc/meminfo")).ok()?;
        let total = text.lines().find_map(|line| line.strip_prefix("MemTotal:"))?;
        total.trim().strip_suffix(" kB")?.parse::<usize>().ok()?.checked_mul(1024)
    };
    physical().into_iter().chain(cgroup::memory_limit(root).map(|bytes| bytes as usize)).min()
}
