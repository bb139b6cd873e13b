//! Tests of detection and placement on machines described by their sysfs and cgroup files.

use std::fs;

use proptest::prelude::*;
use tempfile::TempDir;

use crate::Topology;
use crate::placement::Placement;
use crate::topology::parse_list;

const TWO_SOCKETS: &str = include_str!("../tests/machines/two_sockets.txt");
const INTERLEAVED: &str = include_str!("../tests/machines/interleaved.txt");
const HYBRID: &str = include_str!("../tests/machines/hybrid.txt");
const V1_CONTAINER: &str = include_str!("../tests/machines/cgroup_v1_container.txt");
const V2_NESTED: &str = include_str!("../tests/machines/cgroup_v2_nested.txt");

/// Unpacks listings in the form of `grep -r '' FILES`: a path, a colon and one line of that file. A later listing
/// replaces the files of an earlier one.
fn unpack(listings: &[&str]) -> TempDir {
    let root = TempDir::new().unwrap();
    for listing in listings {
        let mut files = std::collections::BTreeMap::<_, String>::new();
        for (path, line) in listing.lines().filter(|line| line.starts_with('/')).filter_map(|l| l.split_once(':')) {
            files.entry(root.path().join(&path[1..])).or_default().extend([line, "\n"]);
        }
        for (path, text) in files {
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
    }
    root
}

fn detect(listings: &[&str], mask: &str) -> Topology {
    Topology::read(unpack(listings).path(), parse_list(mask).unwrap())
}

/// Logical CPUs, physical cores, nodes and default threads.
fn counts(listings: &[&str], mask: &str) -> [usize; 4] {
    let topology = detect(listings, mask);
    [topology.logical_cpus(), topology.physical_cores(), topology.numa_nodes(), topology.default_threads()]
}

#[test]
fn cores_and_nodes_follow_the_mask() {
    assert_eq!(counts(&[TWO_SOCKETS], "0-15"), [16, 8, 2, 8]);
    assert_eq!(counts(&[TWO_SOCKETS], "4-7,12-15"), [8, 4, 1, 4]);
    assert_eq!(counts(&[TWO_SOCKETS], "1,9"), [2, 1, 1, 1]);
    assert_eq!(counts(&[TWO_SOCKETS], "8-9,15"), [3, 3, 2, 3]);
    assert_eq!(counts(&[INTERLEAVED], "0-7"), [8, 4, 2, 4]);
    assert_eq!(counts(&[HYBRID], "0-7"), [8, 6, 1, 6]);
}

#[test]
fn memory_is_the_tightest_limit() {
    let usable = |listings: &[&str]| crate::topology::memory_under(unpack(listings).path());
    let machine = "/proc/meminfo:MemTotal:       2048 kB\n/proc/meminfo:MemFree: 1 kB";
    let second = "/sys/fs/cgroup/batch.slice/job/memory.max:max\n/sys/fs/cgroup/batch.slice/memory.max:5000";
    let first = "/proc/self/cgroup:4:memory:/a\n/sys/fs/cgroup/memory/memory.limit_in_bytes:7000\n\
        /proc/self/mountinfo:38 36 0:34 /a /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory";
    assert_eq!([usable(&[]), usable(&[machine, V2_NESTED])], [None, Some(2 << 20)]);
    assert_eq!([usable(&[machine, V2_NESTED, second]), usable(&[machine, first])], [Some(5000), Some(7000)]);
}

#[test]
fn hidden_or_broken_files_leave_one_node() {
    assert_eq!(counts(&[], "0-5"), [6, 6, 1, 6]);
    for cpulist in ["0-2", "0-15", "7-4", "0-99999999999", "four"] {
        let broken = format!("/sys/devices/system/node/node1/cpulist:{cpulist}");
        assert_eq!(counts(&[TWO_SOCKETS, &broken], "0-15"), [16, 8, 1, 8], "{cpulist}");
    }
}

#[test]
fn the_tightest_v2_quota_on_the_way_up_binds() {
    let quota = |change| detect(&[V2_NESTED, change], "0").cpu_quota();
    assert_eq!(quota(""), Some(3.5));
    assert_eq!(quota("/sys/fs/cgroup/batch.slice/job/step/cpu.max:5000 20000"), Some(0.25));
    assert_eq!(quota("/sys/fs/cgroup/batch.slice/cpu.max:max 100000"), Some(6.0));
    assert_eq!(quota("/sys/fs/cgroup/batch.slice/cpu.max:100000 0"), Some(6.0));
    assert_eq!(quota("/proc/self/cgroup:0::/"), None);
    // Inside a cgroup namespace, the process's own group is the top of the mount.
    assert_eq!(quota("/proc/self/cgroup:0::/\n/sys/fs/cgroup/cpu.max:200000 100000"), Some(2.0));
    assert_eq!(quota("/proc/self/cgroup:0::/../other\n/sys/fs/cgroup/cpu.max:200000 100000"), None);
}

#[test]
fn a_v1_quota_is_found_through_the_containers_mount() {
    let quota = |change| detect(&[V1_CONTAINER, change], "0").cpu_quota();
    assert_eq!(quota(""), Some(2.0));
    assert_eq!(quota("/sys/fs/cgroup/cpu,cpuacct/inner/cpu.cfs_quota_us:75000"), Some(1.5));
    assert_eq!(quota("/sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us:-1"), None);
    assert_eq!(quota("/proc/self/cgroup:4:cpu,cpuacct:/elsewhere"), None);
}

#[test]
fn the_default_size_is_the_least_of_cores_and_quota() {
    let threads = |change, mask| detect(&[TWO_SOCKETS, V2_NESTED, change], mask).default_threads();
    assert_eq!(threads("", "0-15"), 3);
    assert_eq!(threads("", "0-1,8-9"), 2);
    assert_eq!(threads("/sys/fs/cgroup/batch.slice/cpu.max:10000 100000", "0-15"), 1);
}

#[test]
fn workers_stay_on_their_node_and_steal_there_first() {
    let placement = Placement::new(&detect(&[TWO_SOCKETS], "0-15"), 8, Some(0));
    assert_eq!(placement.nodes(), 2);
    assert_eq!(placement.cpus(3), parse_list("0-3,8-11").as_deref());
    assert_eq!(placement.cpus(4), parse_list("4-7,12-15").as_deref());
    assert_eq!(Vec::from_iter(placement.victims(2)), [3, 0, 1, 4, 5, 6, 7]);
    assert_eq!(Vec::from_iter(placement.victims(7)), [4, 5, 6, 0, 1, 2, 3]);
}

#[test]
fn a_small_pool_keeps_to_the_callers_node() {
    let placement = Placement::new(&detect(&[INTERLEAVED], "0-7"), 2, Some(5));
    assert_eq!((placement.nodes(), placement.cpus(1)), (1, Some([1, 3, 5, 7].as_slice())));
}

#[test]
fn threads_follow_the_allowed_cores_of_each_node() {
    let placement = Placement::new(&detect(&[TWO_SOCKETS], "0-2,7"), 8, None);
    assert_eq!(placement.cpus(5), Some([0, 1, 2].as_slice()));
    assert_eq!(placement.cpus(6), Some([7].as_slice()));
}

#[test]
fn one_node_needs_no_binding() {
    assert_eq!(Placement::new(&detect(&[HYBRID], "0-7"), 6, Some(0)).cpus(1), None);
}

#[test]
fn every_thief_visits_every_other_thread_once_and_neighbours_first() {
    let root = unpack(&[TWO_SOCKETS]);
    proptest!(|(mask in 1..=u16::MAX, threads in 1..20usize, caller in 0..17usize)| {
        let allowed = Vec::from_iter((0..16).filter(|cpu| mask >> cpu & 1 == 1));
        let placement = Placement::new(&Topology::read(root.path(), allowed.clone()), threads, Some(caller));
        for thief in 0..threads {
            prop_assert!(placement.cpus(thief).unwrap_or_default().iter().all(|cpu| allowed.contains(cpu)));
            let mut victims = Vec::from_iter(placement.victims(thief));
            prop_assert!(victims.is_sorted_by_key(|&victim| placement.cpus(victim) != placement.cpus(thief)));
            victims.push(thief);
            victims.sort_unstable();
            prop_assert_eq!(victims, Vec::from_iter(0..threads));
        }
    });
}

/// The host's own CPUs, presented as two nodes.
#[cfg(target_os = "linux")]
#[test]
fn a_worker_is_bound_to_its_node() {
    use crate::{crew::Crew, os};
    use std::sync::{Arc, Barrier, Mutex};

    let allowed = os::allowed_cpus().unwrap();
    let &[first, second, ..] = allowed.as_slice() else { return };
    let node = "/sys/devices/system/node";
    let listing = format!("{node}/online:0-1\n{node}/node0/cpulist:{first}\n{node}/node1/cpulist:{second}");
    let crew = Arc::new(Crew::new(Placement::new(&detect(&[&listing], &format!("{first},{second}")), 2, Some(first))));
    let (both, masks) = (Barrier::new(2), Mutex::new([None, None]));
    crew.run(2, &|thread, _| {
        both.wait();
        masks.lock().unwrap()[thread] = os::allowed_cpus();
    });
    crew.dismiss();
    assert_eq!(masks.into_inner().unwrap(), [Some(allowed), Some(vec![second])]);
}
