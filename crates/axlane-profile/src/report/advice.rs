//! Where most time could be won, in plain words.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::text::printable;
use super::units::{fraction, percent, plural, time};
use crate::{Bound, Group, GroupBy, Profile};

/// A gain smaller than this part of the run is lost in noise.
const WORTHWHILE: f64 = 0.03;
/// Tuned kernels rarely do better than this share of a limit.
const NEAR_LIMIT: f64 = 0.8;
/// Shorter steps spend much of their time starting and finishing.
const TINY_STEP: Duration = Duration::from_micros(3);
const MOST_OPERATORS: usize = 3;
const MOST_NAMES: usize = 3;

impl Profile {
    /// Where most time could be won, the largest gain first, and which steps fell back to a portable kernel. Each item
    /// is a short paragraph that is safe to print.
    ///
    /// Unless the timings are [steady](Self::is_steady), a warning takes the place of the gains.
    pub fn advice(&self) -> Vec<String> {
        let mut advice = self.unsteadiness().map_or_else(|| self.gains(), |warning| vec![warning]);
        advice.extend(self.advise_on_fallbacks());
        advice.iter().map(|text| printable(text).into_owned()).collect()
    }

    fn unsteadiness(&self) -> Option<String> {
        (!self.is_steady()).then(|| {
            format!(
                "The timings are unsteady: {} is noise, as when other programs use the CPU. Profile again on an idle \
                 machine, or with fewer threads, to learn where time could be won.",
                self.of_run(self.noise)
            )
        })
    }

    fn gains(&self) -> Vec<String> {
        let worthwhile = |gain| fraction(gain, self.run_time) >= WORTHWHILE;
        let mut operators = self.groups(GroupBy::Operator);
        operators.sort_by_key(|group| Reverse(group.usage.headroom));
        let operators = operators.iter().take(MOST_OPERATORS).filter(|group| worthwhile(group.usage.headroom));
        let mut gains = Vec::from_iter(operators.map(|group| (group.usage.headroom, self.advise_on_operator(group))));

        let between = self.run_time.saturating_sub(self.total().time);
        if worthwhile(between) {
            let text = format!("{} is spent outside the steps, where no kernel can win it.", self.of_run(between));
            gains.push((between, text));
        }
        gains.sort_by_key(|gain| Reverse(gain.0));

        let mut advice = Vec::from_iter(gains.into_iter().map(|gain| gain.1));
        if advice.is_empty() {
            advice.push(format!(
                "No operator could win {:.0}% of the run by reaching this machine's limits. More speed needs less work \
                 or a faster machine.",
                WORTHWHILE * 100.0
            ));
        }
        advice
    }

    /// The names of these steps, each once with the sum of its `cost`, the costliest first.
    fn ranked(&self, steps: &[usize], cost: impl Fn(&usize) -> Duration) -> Vec<(String, Duration)> {
        let (names, mut sums) = (self.step_names(), BTreeMap::<String, Duration>::new());
        steps.iter().for_each(|at| *sums.entry(names[*at].clone()).or_default() += cost(at));
        let mut sums = Vec::from_iter(sums);
        sums.sort_by_key(|&(_, sum)| Reverse(sum));
        sums
    }

    fn of_run(&self, part: Duration) -> String {
        format!("{} ({} of the run)", time(part), percent(fraction(part, self.run_time)))
    }

    fn advise_on_operator(&self, Group { name, steps: all, .. }: &Group) -> String {
        // Steps that beat their limit would hide how slow the others are.
        let headroom = |&at: &usize| self.usage([at]).headroom;
        let steps = Vec::from_iter(all.iter().copied().filter(|at| !headroom(at).is_zero()));
        let usage = self.usage(steps.iter().copied());
        let ranked = self.ranked(&steps, headroom);
        let place = match (steps.len(), all.len()) {
            (1, _) => format!("the {name} step {}", ranked[0].0),
            (slow, all) if slow == all => format!("the {all} {name} steps"),
            (slow, all) => format!("{slow} of the {all} {name} steps"),
        };
        let gain = self.of_run(usage.headroom);
        let (Some(share), Some(bound)) = (usage.limit_share(), usage.bound()) else {
            return format!("{gain} goes to {place}, where no arithmetic or bytes are counted.");
        };
        let limit = if bound == Bound::Compute { "multiply-add rate" } else { "memory bandwidth" };
        let mut text = format!("Up to {gain} could be won in {place}, now at {} of the {limit}.", percent(share));
        if let [(worst, gain), ..] = &ranked[..]
            && steps.len() > 1
        {
            text += &format!(" Start with {worst} ({}).", time(*gain));
        }
        let in_fallbacks: Duration = steps.iter().filter(|&&at| self.steps[at].fallback).map(headroom).sum();
        text + match bound {
            _ if fraction(in_fallbacks, usage.headroom) > 0.5 => " A tuned kernel should replace the portable one.",
            _ if usage.time.div_f64(steps.len() as f64) < TINY_STEP => {
                " Fixed costs dominate steps this short: fuse them, or use a larger batch."
            }
            Bound::Compute if share >= NEAR_LIMIT => {
                " That is near the limit, so look for a way to do less arithmetic."
            }
            Bound::Compute => " Tuning the kernel for these shapes is the first thing to try.",
            Bound::Memory => " Fusion with a neighbour, narrower types or a larger batch would save memory traffic.",
        }
    }

    fn advise_on_fallbacks(&self) -> Option<String> {
        let steps = Vec::from_iter((0..self.steps.len()).filter(|&at| self.steps[at].fallback));
        if steps.is_empty() {
            return None;
        }
        let ranked = self.ranked(&steps, |&at| self.timings[at].duration);
        let operators = Vec::from_iter(BTreeSet::from_iter(steps.iter().map(|&at| self.steps[at].operator.as_str())));
        let mut names = Vec::from_iter(ranked.iter().take(MOST_NAMES).map(|(name, _)| name.as_str())).join(", ");
        if ranked.len() > MOST_NAMES {
            names += &format!(" and {} more", ranked.len() - MOST_NAMES);
        }
        let (count, cost) = (plural(steps.len(), "step"), self.of_run(self.usage(steps.iter().copied()).time));
        Some(format!("{count} of {} fell back to a portable kernel, taking {cost}: {names}.", operators.join(", ")))
    }
}
