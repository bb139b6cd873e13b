//! Questions to ask of recorded events.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::time::Duration;

use super::profiler::add;
use crate::layer::{layer_of, numbered_layer};
use crate::statistics::billions_per_second;

/// Something that took time on one thread. Its figures include those of the events nested in it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Event {
    /// The name it was given.
    pub name: String,
    /// A number for its thread, counted from 1 in the order that the process's threads first used a profiler.
    pub thread: u64,
    /// The position in [`Trace::events`] of the event it is nested in.
    pub parent: Option<usize>,
    /// When it began, after the start of the trace.
    pub start: Duration,
    /// How long it took.
    pub duration: Duration,
    /// Bytes that its thread allocated meanwhile.
    pub allocated: u64,
    /// Bytes that its thread freed meanwhile.
    pub freed: u64,
    /// Bytes in use by all threads when it ended.
    pub live_bytes: u64,
    /// Floating-point operations.
    pub flops: u64,
    /// What [`Profiler::annotate`](crate::Profiler::annotate) set.
    pub metadata: BTreeMap<String, String>,
}

/// The sums over a set of events.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Totals {
    /// How many events there are.
    pub count: usize,
    /// Their time, summed over threads.
    pub time: Duration,
    /// Bytes allocated.
    pub allocated: u64,
    /// Bytes freed.
    pub freed: u64,
    /// Floating-point operations.
    pub flops: u64,
}

impl Totals {
    /// The time per event, if there are any.
    pub fn mean(&self) -> Option<Duration> {
        self.time.as_nanos().checked_div(self.count as u128).map(Duration::from_nanos_u128)
    }

    /// The achieved rate, if any operations were counted.
    pub fn gflops_per_second(&self) -> Option<f64> {
        billions_per_second(self.flops, self.time)
    }

    pub(crate) fn of(event: &Event) -> Self {
        Self { count: 1, time: event.duration, allocated: event.allocated, freed: event.freed, flops: event.flops }
    }

    fn include(&mut self, other: Self) {
        self.count += other.count;
        self.time += other.time;
        add(&mut self.allocated, other.allocated);
        add(&mut self.freed, other.freed);
        add(&mut self.flops, other.flops);
    }

    fn exclude(&mut self, child: &Event) {
        self.time = self.time.saturating_sub(child.duration);
        self.allocated = self.allocated.saturating_sub(child.allocated);
        self.freed = self.freed.saturating_sub(child.freed);
        self.flops = self.flops.saturating_sub(child.flops);
    }
}

/// What a [`Profiler`](crate::Profiler) recorded. With the `reports` feature, `Display` prints a summary.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Trace {
    pub(super) events: Vec<Event>,
    pub(super) duration: Duration,
    pub(super) dropped: u64,
    pub(super) flops: u64,
    pub(super) tokens: u64,
    pub(super) peak_bytes: u64,
}

impl Trace {
    /// The events that were kept, in the order they began.
    pub fn events(&self) -> &[Event] {
        &self.events
    }

    /// How many events there was no room for. The trace's duration, operations, tokens and peak still cover them.
    pub fn dropped(&self) -> u64 {
        self.dropped
    }

    /// From the first event's start to the last one's end.
    pub fn duration(&self) -> Duration {
        self.duration
    }

    /// Floating-point operations on all threads.
    pub fn flops(&self) -> u64 {
        self.flops
    }

    /// The tokens that were counted.
    pub fn tokens(&self) -> u64 {
        self.tokens
    }

    /// The most bytes in use at any instant, inside events or between them.
    pub fn peak_bytes(&self) -> u64 {
        self.peak_bytes
    }

    /// Operations over [`duration`](Self::duration), if any were counted.
    pub fn gflops_per_second(&self) -> Option<f64> {
        billions_per_second(self.flops, self.duration)
    }

    /// The `count` longest events, longest first.
    pub fn slowest(&self, count: usize) -> Vec<&Event> {
        let mut events = Vec::from_iter(&self.events);
        events.sort_by_key(|event| Reverse(event.duration));
        events.truncate(count);
        events
    }

    /// The sums over events whose name starts with `prefix`. A match inside another match is already part of that one's
    /// figures, and is not counted again.
    pub fn totals(&self, prefix: &str) -> Totals {
        let mut totals = Totals::default();
        let mut counted: Vec<bool> = Vec::with_capacity(self.events.len());
        for event in &self.events {
            let inside_match = event.parent.is_some_and(|parent| counted[parent]);
            let matches = !inside_match && event.name.starts_with(prefix);
            if matches {
                totals.include(Totals::of(event));
            }
            counted.push(inside_match || matches);
        }
        totals
    }

    /// The sums for each layer, longest first. Every instant counts for its innermost event, so the layers add up.
    ///
    /// A name is a path with `.` or `/` between its parts, and its layer runs to the first part that ends in a digit:
    /// `blocks.3.mlp` is in `blocks.3`. Events nested in such a layer belong to it too. Any other event is listed under
    /// the first part of its name.
    pub fn by_layer(&self) -> Vec<(&str, Totals)> {
        let mut own = Vec::from_iter(self.events.iter().map(Totals::of));
        let mut numbered: Vec<Option<&str>> = Vec::with_capacity(self.events.len());
        for event in &self.events {
            if let Some(parent) = event.parent {
                own[parent].exclude(event);
            }
            numbered.push(event.parent.and_then(|parent| numbered[parent]).or_else(|| numbered_layer(&event.name)));
        }
        let mut layers = BTreeMap::<&str, Totals>::new();
        for ((event, numbered), own) in self.events.iter().zip(numbered).zip(own) {
            layers.entry(numbered.unwrap_or_else(|| layer_of(&event.name))).or_default().include(own);
        }
        let mut layers = Vec::from_iter(layers);
        layers.sort_by_key(|(_, totals)| Reverse(totals.time));
        layers
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::Statistics;

    const MS: Duration = Duration::from_millis(1);

    fn trace(duration: u32, tokens: u64) -> Trace {
        let event = |name: &str, parent, ms: u32, flops| Event {
            name: name.to_owned(),
            parent,
            duration: MS * ms,
            flops,
            allocated: flops / 1000,
            ..Event::default()
        };
        let events = vec![
            event("forward", None, 100, 60_000_000),
            event("blocks.1", Some(0), 30, 20_000_000),
            event("blocks.1.attention", Some(1), 10, 5_000_000),
            event("fc2", Some(1), 15, 15_000_000),
            event("blocks.10.mlp", Some(0), 50, 40_000_000),
        ];
        Trace { events, duration: MS * duration, dropped: 0, flops: 60_000_000, tokens, peak_bytes: 0 }
    }

    #[test]
    fn a_prefix_counts_nested_matches_once() {
        let trace = trace(120, 0);
        let blocks = trace.totals("blocks.");
        assert_eq!((blocks.count, blocks.time, blocks.mean()), (2, MS * 80, Some(MS * 40)));
        assert_eq!((blocks.gflops_per_second(), trace.gflops_per_second()), (Some(0.75), Some(0.5)));
        assert_eq!(trace.totals("blocks.1.").time, MS * 10);
        assert_eq!(trace.totals("absent").mean(), None);
    }

    #[test]
    fn the_slowest_come_first() {
        let trace = trace(100, 0);
        assert_eq!(Vec::from_iter(trace.slowest(2).iter().map(|event| &event.name)), ["forward", "blocks.10.mlp"]);
        assert_eq!(trace.slowest(99).len(), 5);
    }

    #[test]
    fn layers_add_up_to_the_whole() {
        let trace = trace(100, 0);
        let layers = Vec::from_iter(trace.by_layer().into_iter().map(|(name, sum)| (name, sum.time, sum.allocated)));
        assert_eq!(layers, [("blocks.10", MS * 50, 40_000), ("blocks.1", MS * 30, 20_000), ("forward", MS * 20, 0)]);
    }

    #[test]
    fn statistics_span_traces() {
        let all = Statistics::of_traces(&Vec::from_iter((1..=200).rev().map(|ms| trace(ms, 201)))).unwrap();
        assert_eq!((all.count, all.min, all.p50, all.p99, all.max), (200, MS, MS * 100, MS * 198, MS * 200));
        assert_eq!(all.mean, MS * 201 / 2);
        assert!((all.tokens_per_second.unwrap() - 2000.0).abs() < 1e-9);
        assert_eq!(Statistics::of_traces(&[trace(5, 0)]).unwrap().tokens_per_second, None);
        assert_eq!(Statistics::of_traces(&[]), None);
    }

    #[cfg(feature = "reports")]
    #[test]
    fn the_summary_lists_events_and_layers() {
        assert_eq!(format!("{}\n", trace(120, 0)), include_str!("../../tests/fixtures/summary.txt"));
        let expected = "count 1, mean 50.0 ms, p50 50.0 ms, p99 50.0 ms, min 50.0 ms, max 50.0 ms, 20.0 tokens/s";
        assert_eq!(Statistics::of_traces(&[trace(50, 1)]).unwrap().to_string(), expected);
    }
}
