//! A typical run, and its steps gathered into groups.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};
use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use super::{Limits, Step, Timing, Usage};
use crate::layer::layer_of;
use crate::{Error, Statistics};

/// With more of a run lost to noise than this, the gains that advice names would be mostly noise too.
const STEADY_NOISE: f64 = 0.15;

/// A typical run of a list of steps: the mean of the middle half of the runs that a [`Recorder`](super::Recorder) kept,
/// ranked by their time.
#[derive(Clone, Debug, PartialEq)]
pub struct Profile {
    /// What was run.
    pub title: String,
    /// Facts to show with it, such as the CPU, the thread count and the input sizes.
    pub notes: BTreeMap<String, String>,
    pub(crate) limits: Limits,
    pub(crate) runs: Statistics,
    pub(crate) run_time: Duration,
    pub(crate) noise: Duration,
    pub(crate) weight_bytes: u64,
    pub(crate) steps: Arc<[Step]>,
    pub(crate) timings: Vec<Timing>,
}

/// What steps are gathered by. It parses from, and prints as, `node`, `operator` or `layer`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum GroupBy {
    /// The first source node. Steps without one are named by their operator and the position of their first equal.
    #[default]
    Node,
    /// The operator.
    Operator,
    /// The layer path up to its first part that ends in a digit, or else its first part: `blocks.3.mlp` is in `blocks.3`.
    Layer,
}

impl GroupBy {
    pub(crate) const ALL: [Self; 3] = [Self::Node, Self::Operator, Self::Layer];
}

impl fmt::Display for GroupBy {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Node => "node",
            Self::Operator => "operator",
            Self::Layer => "layer",
        })
    }
}

impl FromStr for GroupBy {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let unknown = || Error::Invalid(format!("steps can be grouped by node, operator or layer, not by {text:?}"));
        Self::ALL.into_iter().find(|by| by.to_string() == text).ok_or_else(unknown)
    }
}

/// Steps that share a node, an operator or a layer.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Group {
    /// What they share.
    pub name: String,
    /// Their positions in [`Profile::steps`], ascending.
    pub steps: Vec<usize>,
    /// What they did together.
    pub usage: Usage,
}

impl Profile {
    /// The limits of the machine it ran on.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// The times of all the runs that were kept.
    pub fn runs(&self) -> &Statistics {
        &self.runs
    }

    /// The time of the typical run, with what was spent between steps.
    pub fn run_time(&self) -> Duration {
        self.run_time
    }

    /// The steps, in the order they run.
    pub fn steps(&self) -> &[Step] {
        &self.steps
    }

    /// When each step ran.
    pub fn timings(&self) -> &[Timing] {
        &self.timings
    }

    /// The part of the typical run that would go if each step took only what it took in the fastest quarter of its runs.
    pub fn noise(&self) -> Duration {
        self.noise
    }

    /// Whether the [noise](Self::noise) is at most 15% of the run. More means that something else had the CPU.
    pub fn is_steady(&self) -> bool {
        self.noise <= self.run_time.mul_f64(STEADY_NOISE)
    }

    /// The memory that the weights take, in every form in which they are held.
    pub fn weight_bytes(&self) -> u64 {
        self.weight_bytes
    }

    /// The most arena bytes that any step had in use.
    pub fn arena_bytes(&self) -> u64 {
        self.steps.iter().map(|step| step.live_bytes).max().unwrap_or(0)
    }

    /// The weights and the arena together.
    pub fn peak_bytes(&self) -> u64 {
        self.weight_bytes.saturating_add(self.arena_bytes())
    }

    /// What the steps at the given positions did together.
    ///
    /// # Panics
    /// If a position is past the last step.
    pub fn usage(&self, steps: impl IntoIterator<Item = usize>) -> Usage {
        let mut usage = Usage::default();
        steps.into_iter().for_each(|at| usage.include(&self.steps[at], self.timings[at].duration, self.limits));
        usage
    }

    /// What all the steps did together.
    pub fn total(&self) -> Usage {
        self.usage(0..self.steps.len())
    }

    /// Every step in one group, the longest group first.
    pub fn groups(&self, by: GroupBy) -> Vec<Group> {
        let mut members = BTreeMap::<String, Vec<usize>>::new();
        for (at, (step, node)) in self.steps.iter().zip(self.step_names()).enumerate() {
            let name = match by {
                GroupBy::Node => node,
                GroupBy::Operator => step.operator.clone(),
                GroupBy::Layer => layer_of(&step.layer).to_owned(),
            };
            members.entry(name).or_default().push(at);
        }
        let group = |(name, steps): (_, Vec<_>)| Group { name, usage: self.usage(steps.iter().copied()), steps };
        let mut groups = Vec::from_iter(members.into_iter().map(group));
        groups.sort_by_key(|group| Reverse(group.usage.time));
        groups
    }

    /// A step has the same name in each iteration of a loop.
    pub(crate) fn step_names(&self) -> Vec<String> {
        let mut firsts = HashMap::new();
        let mut names = Vec::new();
        for (at, step) in self.steps.iter().enumerate() {
            names.push(match step.nodes.iter().find(|node| !node.is_empty()) {
                Some(node) => node.clone(),
                None => format!("{} #{}", step.operator, firsts.entry(step).or_insert(at)),
            });
        }
        names
    }
}
