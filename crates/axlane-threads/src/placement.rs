//! Which NUMA node each thread of a pool belongs to, and whom it steals from.

use std::ops::Range;

use crate::Topology;

/// Threads of one node have consecutive indices, so the node works on one contiguous part of the data.
pub(crate) struct Placement {
    groups: Vec<Group>,
    threads: usize,
    /// On a machine with one node, the scheduler is left alone.
    binds: bool,
}

struct Group {
    threads: Range<usize>,
    cpus: Vec<usize>,
}

impl Placement {
    /// Spreads `threads` over the fewest nodes that have a core for each, in proportion to their cores. The caller's
    /// node comes first: it is thread 0, and small pools in different processes should not all crowd onto node 0.
    pub(crate) fn new(topology: &Topology, threads: usize, caller_cpu: Option<usize>) -> Self {
        let all = &topology.nodes;
        let home = caller_cpu.and_then(|cpu| all.iter().position(|node| node.cpus.contains(&cpu))).unwrap_or(0);
        let (mut nodes, mut cores) = (Vec::new(), 0);
        for node in all[home..].iter().chain(&all[..home]) {
            if cores < threads {
                nodes.push((cores..cores + node.cores, &node.cpus));
                cores += node.cores;
            }
        }
        let thread_at = |core: usize| (core * threads).div_ceil(cores);
        let groups = nodes
            .into_iter()
            .map(|(cores, cpus)| Group { threads: thread_at(cores.start)..thread_at(cores.end), cpus: cpus.clone() })
            .filter(|group| !group.threads.is_empty())
            .collect();
        Self { groups, threads, binds: all.len() > 1 }
    }

    pub(crate) fn threads(&self) -> usize {
        self.threads
    }

    pub(crate) fn nodes(&self) -> usize {
        self.groups.len()
    }

    /// The CPUs to which a worker is kept, if any.
    pub(crate) fn cpus(&self, thread: usize) -> Option<&[usize]> {
        self.binds.then(|| self.group(thread).cpus.as_slice())
    }

    /// Every other thread, those of the same node first. Each thief starts after itself, so they do not collide.
    pub(crate) fn victims(&self, thief: usize) -> impl Iterator<Item = usize> {
        let Range { start, end } = self.group(thief).threads;
        (thief + 1..end).chain(start..thief).chain(end..self.threads).chain(0..start)
    }

    fn group(&self, thread: usize) -> &Group {
        &self.groups[self.groups.partition_point(|group| group.threads.end <= thread)]
    }
}
