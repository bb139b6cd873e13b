//! The limits of a process's control group, in cgroup v1 and v2.

use std::fs;
use std::path::{Component, Path};

#[derive(Clone, Copy, PartialEq)]
enum Version {
    V1,
    V2,
}

/// The tightest quota, in CPUs.
pub(crate) fn cpu_quota(root: &Path) -> Option<f64> {
    tightest(root, "cpu", read_quota)
}

/// The tightest limit, in bytes. No limit is `max` in v2, and a huge number in v1.
pub(crate) fn memory_limit(root: &Path) -> Option<f64> {
    tightest(root, "memory", |version, group| {
        let file = if version == Version::V1 { "memory.limit_in_bytes" } else { "memory.max" };
        fs::read_to_string(group.join(file)).ok()?.trim().parse().ok()
    })
}

/// The least of a controller's limits, from the process's group up to the top of what is mounted under `root`.
fn tightest(root: &Path, controller: &str, limit: fn(Version, &Path) -> Option<f64>) -> Option<f64> {
    // Unrelated lines may hold paths that are not UTF-8.
    let read = |path| fs::read(root.join(path)).ok().map(|bytes| String::from_utf8_lossy(&bytes).into_owned());
    let (groups, mounts) = (read("proc/self/cgroup")?, read("proc/self/mountinfo")?);
    let mut quotas = Vec::new();
    for (version, top, mount_point) in mounts.lines().filter_map(|line| parse_mount(line, controller)) {
        for (_, group) in
            groups.lines().filter_map(|line| parse_group(line, controller)).filter(|(of, _)| *of == version)
        {
            // A container's mount starts at its own group. A group outside the mount cannot be read through it.
            let Ok(below) = Path::new(group).strip_prefix(&top) else { continue };
            if below.components().any(|part| part == Component::ParentDir) {
                continue;
            }
            let mount_point = root.join(mount_point.trim_start_matches('/'));
            quotas.extend(below.ancestors().filter_map(|group| limit(version, &mount_point.join(group))));
        }
    }
    quotas.into_iter().reduce(f64::min)
}

/// A line of `/proc/self/cgroup` is `ID:CONTROLLERS:PATH`; v2 lists no controllers.
fn parse_group<'a>(line: &'a str, controller: &str) -> Option<(Version, &'a str)> {
    let (controllers, path) = line.split_once(':')?.1.split_once(':')?;
    match controllers {
        "" => Some((Version::V2, path)),
        _ => names(controllers, controller).then_some((Version::V1, path)),
    }
}

/// A line of `mountinfo` is `ID PARENT DEVICE TOP MOUNT_POINT ... - TYPE SOURCE OPTIONS`.
fn parse_mount(line: &str, controller: &str) -> Option<(Version, String, String)> {
    let (mount, filesystem) = line.split_once(" - ")?;
    let mut filesystem = filesystem.split(' ');
    let version = match filesystem.next()? {
        "cgroup2" => Version::V2,
        "cgroup" if names(filesystem.nth(1)?, controller) => Version::V1,
        _ => return None,
    };
    let mut paths = mount.split(' ').skip(3).map(unescape);
    Some((version, paths.next()?, paths.next()?))
}

fn names(list: &str, controller: &str) -> bool {
    list.split(',').any(|name| name == controller)
}

/// The kernel writes these four characters of a path in octal.
fn unescape(path: &str) -> String {
    path.replace("\\040", " ").replace("\\011", "\t").replace("\\012", "\n").replace("\\134", "\\")
}

/// No limit is `-1` in v1 and `max` in v2; neither parses as unsigned.
fn read_quota(version: Version, group: &Path) -> Option<f64> {
    let read = |file| fs::read_to_string(group.join(file)).ok();
    let text = match version {
        Version::V1 => read("cpu.cfs_quota_us")? + " " + &read("cpu.cfs_period_us")?,
        Version::V2 => read("cpu.max")?,
    };
    let mut numbers = text.split_whitespace().map(|word| word.parse::<u64>().ok().filter(|&number| number > 0));
    Some(numbers.next()?? as f64 / numbers.next()?? as f64)
}
