//! Counts and percentiles, in Prometheus' text format.

use std::{
    collections::{BTreeMap, VecDeque},
    fmt::Write,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use axlane_profile::Statistics;

/// Percentiles are of this many of the latest times.
const WINDOW: usize = 1024;

/// A metric's name after `axlane_`, and its help.
pub(crate) type Metric = (&'static str, &'static str);

pub(crate) const REQUESTS: Metric = ("requests_total", "Requests that have been answered, by path and status.");
pub(crate) const PROMPT_TOKENS: Metric = ("prompt_tokens_total", "Tokens of prompts and of texts.");
pub(crate) const REUSED_TOKENS: Metric = ("reused_tokens_total", "Those of them that the cache already held.");
pub(crate) const GENERATED_TOKENS: Metric = ("generated_tokens_total", "Tokens that have been generated.");
pub(crate) const FIRST_TOKEN: Metric =
    ("first_token_seconds", "The time from a request's arrival in the engine to its first token.");
pub(crate) const TOKEN: Metric = ("token_seconds", "The time from one token of a request to its next.");
pub(crate) const ENCODING: Metric = ("encoding_seconds", "The time to embed or rerank the texts of a request.");

#[derive(Default)]
struct Series {
    count: u64,
    sum: Duration,
    latest: VecDeque<Duration>,
}

/// By metric, and then by labels. No label comes from a request, so their number is bounded.
#[derive(Clone, Default)]
pub(crate) struct Metrics(Arc<Mutex<BTreeMap<Metric, BTreeMap<String, Series>>>>);

pub(crate) fn label(name: &str, value: &str) -> String {
    format!("{name}=\"{}\"", value.replace('\\', "\\\\").replace('"', "\\\"").replace('\n', "\\n"))
}

impl Metrics {
    fn lock(&self) -> MutexGuard<'_, BTreeMap<Metric, BTreeMap<String, Series>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(crate) fn count(&self, metric: Metric, labels: &str, amount: usize) {
        self.lock().entry(metric).or_default().entry(labels.to_owned()).or_default().count += amount as u64;
    }

    pub(crate) fn time(&self, metric: Metric, labels: &str, time: Duration) {
        let mut all = self.lock();
        let series = all.entry(metric).or_default().entry(labels.to_owned()).or_default();
        (series.count, series.sum) = (series.count + 1, series.sum + time);
        series.latest.drain(..series.latest.len().saturating_sub(WINDOW - 1));
        series.latest.push_back(time);
    }

    pub(crate) fn text(&self, queued: usize) -> Result<String, std::fmt::Error> {
        let mut text = String::from("# HELP axlane_queued_requests Requests that are under way or waiting.\n");
        writeln!(text, "# TYPE axlane_queued_requests gauge\naxlane_queued_requests {queued}")?;
        for ((name, help), all) in self.lock().iter_mut() {
            let kind = if name.ends_with("_total") { "counter" } else { "summary" };
            writeln!(text, "# HELP axlane_{name} {help}\n# TYPE axlane_{name} {kind}")?;
            for (labels, Series { count, sum, latest }) in all {
                let Some(times) = Statistics::of_times(latest.make_contiguous()) else {
                    writeln!(text, "axlane_{name}{{{labels}}} {count}")?;
                    continue;
                };
                for (quantile, time) in [(0.5, times.p50), (0.99, times.p99)] {
                    writeln!(text, "axlane_{name}{{{labels},quantile=\"{quantile}\"}} {}", time.as_secs_f64())?;
                }
                writeln!(
                    text,
                    "axlane_{name}_sum{{{labels}}} {}\naxlane_{name}_count{{{labels}}} {count}",
                    sum.as_secs_f64()
                )?;
            }
        }
        Ok(text)
    }
}
