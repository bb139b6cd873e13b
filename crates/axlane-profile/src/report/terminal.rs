//! Profiles and comparisons for a terminal.

use std::collections::{BTreeSet, HashMap};
use std::time::Duration;

use super::table::Table;
use super::text::{push_wrapped, shapes};
use super::units::{self, ABSENT, fraction, number, or_absent, percent, plural, time};
use crate::{Change, Comparison, GroupBy, Limits, Profile, Step};

/// Limits measured twice on one machine differ by less than this.
const LIMIT_NOISE: f64 = 0.1;
/// Kinds of step that are described under one node.
const MOST_KINDS: usize = 4;

impl Profile {
    /// The `rows` longest groups, then the [`advice`](Self::advice), in lines of at most `width` columns.
    ///
    /// A narrow table drops its less important columns and shortens names. Under each node are its kernel, SIMD level,
    /// shapes and fused nodes.
    pub fn table(&self, by: GroupBy, rows: usize, width: usize) -> String {
        let mut out = String::new();
        self.headline().iter().for_each(|line| push_wrapped(&mut out, "", line, width));
        out.push('\n');

        let mut table = Table::new(
            &by.to_string(),
            [
                ("steps", 7),
                ("time", 0),
                ("of run", 2),
                ("FLOPs", 3),
                ("bytes", 4),
                ("GFLOP/s", 6),
                ("GB/s", 8),
                ("of limit", 1),
                ("bound", 5),
            ],
        );
        let mut push = |name: &str, steps: &[usize], details| {
            let usage = self.usage(steps.iter().copied());
            let cells = [
                steps.len().to_string(),
                time(usage.time),
                percent(fraction(usage.time, self.run_time)),
                units::count(usage.flops),
                units::bytes(usage.bytes),
                or_absent(usage.gflops_per_second(), number),
                or_absent(usage.gigabytes_per_second(), number),
                or_absent(usage.limit_share(), percent),
                or_absent(usage.bound(), |bound| bound.to_string()),
            ];
            table.push(name, cells, details);
        };
        let groups = self.groups(by);
        let (shown, rest) = groups.split_at(rows.min(groups.len()));
        for group in shown {
            let steps = group.steps.iter().map(|&at| &self.steps[at]);
            let details = match by {
                GroupBy::Node => describe_kinds(steps),
                _ => match steps.filter(|step| step.fallback).count() {
                    0 => Vec::new(),
                    count => vec![format!("portable fallback in {}", plural(count, "step"))],
                },
            };
            push(&group.name, &group.steps, details);
        }
        if !rest.is_empty() {
            let steps = Vec::from_iter(rest.iter().flat_map(|group| &group.steps).copied());
            push(&format!("({} more)", rest.len()), &steps, Vec::new());
        }
        push("all steps", &Vec::from_iter(0..self.steps.len()), Vec::new());
        table.write(&mut out, width);

        out.push('\n');
        self.advice().iter().for_each(|advice| push_wrapped(&mut out, "* ", advice, width));
        out
    }

    fn headline(&self) -> [String; 3] {
        let (runs, typical) = (plural(self.runs.count, "run"), time(self.run_time));
        let (min, max, mut peak) = (time(self.runs.min), time(self.runs.max), units::bytes(self.peak_bytes()));
        if self.weight_bytes > 0 {
            peak += &format!(" with {} of weights", units::bytes(self.weight_bytes));
        }
        [
            format!("{}: {typical} a run ({min} to {max} over {runs}), peak memory {peak}", self.title),
            self.notes_text(),
            format!("Limits: {}", limits_text(self.limits)),
        ]
    }

    pub(super) fn notes_text(&self) -> String {
        Vec::from_iter(self.notes.iter().map(|(key, value)| format!("{key}: {value}"))).join("; ")
    }
}

fn limits_text(limits: Limits) -> String {
    format!("{} GFLOP/s and {} GB/s", number(limits.gflops_per_second()), number(limits.gigabytes_per_second()))
}

/// The kernel, with its SIMD level and whether it is a fallback.
pub(super) fn kernel_text(step: &Step) -> String {
    let mut remarks = vec![step.simd.as_str(), if step.fallback { "portable fallback" } else { "" }];
    remarks.retain(|remark| !remark.is_empty());
    if remarks.is_empty() { step.kernel.clone() } else { format!("{} ({})", step.kernel, remarks.join(", ")) }
}

/// A line for each kind of step, however often a loop repeats it.
fn describe_kinds<'a>(steps: impl Iterator<Item = &'a Step>) -> Vec<String> {
    let mut kinds = HashMap::<String, (usize, usize)>::new();
    for (at, step) in steps.enumerate() {
        kinds.entry(describe(step)).or_insert((at, 0)).1 += 1;
    }
    let mut kinds = Vec::from_iter(kinds);
    kinds.sort_by_key(|&(_, (first, _))| first);
    let rest: usize = kinds.iter().skip(MOST_KINDS).map(|(_, (_, count))| count).sum();
    let line = |(text, (_, count)): (String, (usize, usize))| match count {
        1 => text,
        _ => format!("{count} times {text}"),
    };
    let rest = (rest > 0).then(|| format!("and {}", plural(rest, "other step")));
    kinds.into_iter().take(MOST_KINDS).map(line).chain(rest).collect()
}

fn describe(step: &Step) -> String {
    let mut parts = vec![format!("{} on {}", step.operator, kernel_text(step)), shapes(step)];
    if let [_, fused @ ..] = step.nodes.as_slice()
        && !fused.is_empty()
    {
        parts.push(format!("fused with {}", fused.join(", ")));
    }
    parts.retain(|part| !part.is_empty());
    parts.join("; ")
}

impl Comparison<'_> {
    /// The `rows` largest changes, then what else differs between the profiles, in lines of at most `width` columns.
    pub fn table(&self, rows: usize, width: usize) -> String {
        let mut out = String::new();
        push_wrapped(&mut out, "Before: ", &self.before.headline()[0], width);
        push_wrapped(&mut out, "After:  ", &self.after.headline()[0], width);
        out.push('\n');

        let mut table = Table::new(&self.by.to_string(), [("before", 2), ("after", 2), ("change", 0), ("speed", 1)]);
        let mut push = |name: &str, before, after| table.push(name, change_cells(before, after), Vec::new());
        let (shown, rest) = self.changes.split_at(rows.min(self.changes.len()));
        shown.iter().for_each(|change| push(&change.name, change.before, change.after));
        if !rest.is_empty() {
            let sum = |side: fn(&Change) -> Option<Duration>| rest.iter().filter_map(side).reduce(|a, b| a + b);
            push(&format!("({} more)", rest.len()), sum(|change| change.before), sum(|change| change.after));
        }
        push("whole run", Some(self.before.run_time), Some(self.after.run_time));
        table.write(&mut out, width);

        let caveats = self.caveats();
        out.extend((!caveats.is_empty()).then_some('\n'));
        caveats.iter().for_each(|caveat| push_wrapped(&mut out, "* ", caveat, width));
        out
    }

    /// Reasons other than the code for which the times might differ.
    pub(super) fn caveats(&self) -> Vec<String> {
        let Self { before, after, .. } = self;
        let mut caveats = Vec::new();
        let differs = |rate: fn(&Limits) -> f64| (rate(&after.limits) / rate(&before.limits)).ln().abs() > LIMIT_NOISE;
        if differs(Limits::gflops_per_second) || differs(Limits::gigabytes_per_second) {
            let [was, is] = [before.limits, after.limits].map(limits_text);
            caveats.push(format!("The machine's limits differ: {was} before, {is} after."));
        }
        for key in BTreeSet::from_iter(before.notes.keys().chain(after.notes.keys())) {
            let [was, is] = [before, after].map(|profile| profile.notes.get(key).map_or("not given", String::as_str));
            if was != is {
                caveats.push(format!("{key}: {was} before, {is} after."));
            }
        }
        for (when, profile) in [("before", before), ("after", after)] {
            if !profile.is_steady() {
                let share = percent(fraction(profile.noise, profile.run_time));
                caveats.push(format!("The timings {when} are unsteady: {share} of the run is noise."));
            }
        }
        if before.runs.min <= after.runs.max && after.runs.min <= before.runs.max {
            caveats.push("The two ranges of run times overlap, so a small change may be noise.".to_owned());
        }
        caveats
    }
}

fn change_cells(before: Option<Duration>, after: Option<Duration>) -> [String; 4] {
    let (was, is) = (before.unwrap_or_default(), after.unwrap_or_default());
    let speed = match (before, after) {
        (None, _) => "new".to_owned(),
        (_, None) => "gone".to_owned(),
        _ if was.is_zero() || is.is_zero() => ABSENT.to_owned(),
        _ => format!("{}x", number(fraction(was, is))),
    };
    let sign = if is < was { '-' } else { '+' };
    [or_absent(before, time), or_absent(after, time), format!("{sign}{}", time(was.abs_diff(is))), speed]
}
