//! What changed between two profiles.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::{GroupBy, Profile};

/// Two profiles, matched group by group.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Comparison<'a> {
    /// The earlier profile.
    pub before: &'a Profile,
    /// The later one.
    pub after: &'a Profile,
    /// What the steps were gathered by.
    pub by: GroupBy,
    /// The groups of either profile, the largest change in time first.
    pub changes: Vec<Change>,
}

/// A group's time in each of two profiles.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Change {
    /// The group's name.
    pub name: String,
    /// `None` if the group is new.
    pub before: Option<Duration>,
    /// `None` if the group is gone, for instance fused into another.
    pub after: Option<Duration>,
}

impl Profile {
    /// Compares this profile with a later one.
    pub fn compare<'a>(&'a self, after: &'a Self, by: GroupBy) -> Comparison<'a> {
        let mut times = BTreeMap::<String, [Option<Duration>; 2]>::new();
        for (side, profile) in [self, after].into_iter().enumerate() {
            for group in profile.groups(by) {
                times.entry(group.name).or_default()[side] = Some(group.usage.time);
            }
        }
        let mut changes =
            Vec::from_iter(times.into_iter().map(|(name, [before, after])| Change { name, before, after }));
        changes.sort_by_key(|c| Reverse(c.before.unwrap_or_default().abs_diff(c.after.unwrap_or_default())));
        Comparison { before: self, after, by, changes }
    }
}
