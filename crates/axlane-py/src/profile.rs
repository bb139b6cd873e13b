//! Profiles and their reports.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use axlane::profile::{self, GroupBy};
use pyo3::prelude::*;

use crate::error::error;

#[pyclass(frozen, module = "axlane._native")]
pub(crate) struct Profile(pub(crate) profile::Profile);

#[derive(IntoPyObject)]
struct Usage {
    seconds: f64,
    flops: u64,
    bytes: u64,
    limit_share: Option<f64>,
    bound: Option<String>,
}

impl From<profile::Usage> for Usage {
    fn from(usage: profile::Usage) -> Self {
        let (limit_share, bound) = (usage.limit_share(), usage.bound().map(|bound| bound.to_string()));
        Self { seconds: usage.time.as_secs_f64(), flops: usage.flops, bytes: usage.bytes, limit_share, bound }
    }
}

#[derive(IntoPyObject)]
struct Step {
    nodes: Vec<String>,
    operator: String,
    layer: String,
    kernel: String,
    simd: String,
    fallback: bool,
    inputs: Vec<Vec<usize>>,
    weights: Vec<Vec<usize>>,
    outputs: Vec<Vec<usize>>,
    live_bytes: u64,
    start: f64,
}

/// A group's name, and its seconds before and after.
type Change = (String, Option<f64>, Option<f64>);

#[pymethods]
impl Profile {
    #[staticmethod]
    fn load(path: PathBuf) -> PyResult<Self> {
        profile::Profile::load(path).map(Self).map_err(error)
    }

    #[staticmethod]
    fn from_json(text: &str) -> PyResult<Self> {
        profile::Profile::from_json(text).map(Self).map_err(error)
    }

    fn title(&self) -> &str {
        &self.0.title
    }

    fn notes(&self) -> BTreeMap<String, String> {
        self.0.notes.clone()
    }

    fn seconds(&self) -> f64 {
        self.0.run_time().as_secs_f64()
    }

    fn run_count(&self) -> usize {
        self.0.runs().count
    }

    fn peak_bytes(&self) -> u64 {
        self.0.peak_bytes()
    }

    fn weight_bytes(&self) -> u64 {
        self.0.weight_bytes()
    }

    fn is_steady(&self) -> bool {
        self.0.is_steady()
    }

    fn limits(&self) -> (f64, f64) {
        (self.0.limits().gflops_per_second(), self.0.limits().gigabytes_per_second())
    }

    fn total(&self) -> Usage {
        self.0.total().into()
    }

    fn steps(&self) -> Vec<(Step, Usage)> {
        let describe = |(at, step): (usize, profile::Step)| {
            let profile::Step {
                nodes,
                operator,
                layer,
                kernel,
                simd,
                fallback,
                inputs,
                weights,
                outputs,
                live_bytes,
                ..
            } = step;
            let start = self.0.timings()[at].start.as_secs_f64();
            let step =
                Step { nodes, operator, layer, kernel, simd, fallback, inputs, weights, outputs, live_bytes, start };
            (step, self.0.usage([at]).into())
        };
        self.0.steps().iter().cloned().enumerate().map(describe).collect()
    }

    fn groups(&self, by: &str) -> PyResult<Vec<(String, Vec<usize>, Usage)>> {
        Ok(self
            .0
            .groups(group_by(by)?)
            .into_iter()
            .map(|group| (group.name, group.steps, group.usage.into()))
            .collect())
    }

    fn advice(&self) -> Vec<String> {
        self.0.advice()
    }

    fn table(&self, by: &str, rows: usize, width: usize) -> PyResult<String> {
        Ok(self.0.table(group_by(by)?, rows, width))
    }

    fn to_json(&self) -> String {
        self.0.to_json()
    }

    fn to_chrome_trace(&self) -> String {
        self.0.to_chrome_trace()
    }

    fn to_html(&self) -> String {
        self.0.to_html()
    }

    fn save(&self, path: PathBuf) -> PyResult<()> {
        self.0.save(path).map_err(error)
    }

    fn save_chrome_trace(&self, path: PathBuf) -> PyResult<()> {
        self.0.save_chrome_trace(path).map_err(error)
    }

    fn save_html(&self, path: PathBuf) -> PyResult<()> {
        self.0.save_html(path).map_err(error)
    }

    fn changes(&self, after: &Self, by: &str) -> PyResult<Vec<Change>> {
        let seconds = |time: Option<Duration>| time.map(|time| time.as_secs_f64());
        let changes = self.0.compare(&after.0, group_by(by)?).changes.into_iter();
        Ok(changes.map(|change| (change.name, seconds(change.before), seconds(change.after))).collect())
    }

    fn comparison_table(&self, after: &Self, by: &str, rows: usize, width: usize) -> PyResult<String> {
        Ok(self.0.compare(&after.0, group_by(by)?).table(rows, width))
    }

    fn comparison_json(&self, after: &Self, by: &str) -> PyResult<String> {
        Ok(self.0.compare(&after.0, group_by(by)?).to_json())
    }
}

fn group_by(name: &str) -> PyResult<GroupBy> {
    name.parse().map_err(error)
}
