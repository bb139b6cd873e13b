//! A suite's results, and the files that show them.

mod bar_plot;
mod size_plot;
mod table;
#[cfg(test)]
mod tests;

use std::{
    collections::BTreeMap,
    fs,
    io::{self, Write},
    path::Path,
};

use plotters::style::RGBColor;
use serde::{Deserialize, Serialize};

use crate::{
    Result,
    engine::{Answer, Engine, Measurement},
    suites::Suite,
};

/// Of the JSON file.
pub(crate) const VERSION: u32 = 1;

const FONT: &str = "sans-serif";
/// Colours that stay apart under the common kinds of colour blindness.
const COLOURS: [RGBColor; 4] =
    [RGBColor(0, 114, 178), RGBColor(230, 159, 0), RGBColor(0, 158, 115), RGBColor(204, 121, 167)];
const GRID: RGBColor = RGBColor(225, 225, 225);

/// What a plot shows of a row.
type Figure<'a> = &'a dyn Fn(&Row) -> Option<f64>;

#[derive(Serialize, Deserialize)]
pub(crate) struct Report {
    pub(crate) version: u32,
    pub(crate) suite: Suite,
    pub(crate) cpu: String,
    pub(crate) simd: String,
    /// The GPU adapter, and whether it is a software one.
    #[serde(default)]
    pub(crate) adapter: Option<(String, bool)>,
    /// The language that axlane was called from.
    pub(crate) called_from: String,
    pub(crate) packages: BTreeMap<String, String>,
    pub(crate) rounds: usize,
    pub(crate) max_time: f64,
    pub(crate) limits: Vec<Limit>,
    pub(crate) rows: Vec<Row>,
}

/// What this many threads can do in a second.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Limit {
    pub(crate) threads: usize,
    pub(crate) gflops: f64,
    pub(crate) gigabytes: f64,
}

/// What one call must do.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub(crate) struct Work {
    pub(crate) flops: u64,
    pub(crate) bytes: u64,
}

/// One engine on one case with one thread count.
#[derive(Serialize, Deserialize)]
pub(crate) struct Row {
    pub(crate) case: String,
    group: String,
    pub(crate) threads: usize,
    pub(crate) engine: Engine,
    work: Option<Work>,
    /// Absent if any round failed.
    median_seconds: Option<f64>,
    /// The interquartile range over the median.
    spread: Option<f64>,
    pub(crate) failure: Option<String>,
    rounds: Vec<Measurement>,
}

impl Row {
    pub(crate) fn new(case: &str, group: &str, threads: usize, engine: Engine, work: Option<Work>) -> Self {
        let (median_seconds, spread, failure, rounds) = Default::default();
        Self { case: case.into(), group: group.into(), threads, engine, work, median_seconds, spread, failure, rounds }
    }

    pub(crate) fn add(&mut self, answer: Answer) {
        match answer {
            Ok(measurement) => self.rounds.push(measurement),
            Err(cause) => self.failure = Some(cause),
        }
        let rounds = self.rounds.iter().filter(|_| self.failure.is_none());
        let samples: Vec<_> = rounds.flat_map(|round| round.seconds.iter().copied()).collect();
        let quartiles = quartiles(samples.iter().copied());
        self.median_seconds = quartiles.map(|[_, median, _]| median);
        self.spread = quartiles.filter(|_| samples.len() > 1).map(|[low, median, high]| (high - low) / median);
    }

    fn median_of(&self, figure: impl Fn(&Measurement) -> Option<f64>) -> Option<f64> {
        quartiles(self.rounds.iter().filter_map(figure)).map(|[_, median, _]| median)
    }
}

fn quartiles(values: impl Iterator<Item = f64>) -> Option<[f64; 3]> {
    let mut sorted: Vec<_> = values.collect();
    sorted.sort_by(f64::total_cmp);
    let last = sorted.len().checked_sub(1)? as f64;
    Some([0.25, 0.5, 0.75].map(|share| {
        let place = last * share;
        let (below, above) = (sorted[place.floor() as usize], sorted[place.ceil() as usize]);
        below + (above - below) * place.fract()
    }))
}

impl Report {
    pub(crate) fn load(folder: &Path, suite: Suite) -> Result<Self> {
        let path = folder.join(format!("{}.json", suite.name()));
        let read = || -> Result<Self> {
            let json: serde_json::Value = serde_json::from_slice(&fs::read(&path)?)?;
            if json["version"] != VERSION {
                return Err(format!("its version is {}, not {VERSION}", json["version"]).into());
            }
            Ok(serde_json::from_value(json)?)
        };
        Ok(read().map_err(|error| format!("cannot read {}: {error}", path.display()))?)
    }

    /// Prints the table, and writes it with the JSON and the plots.
    pub(crate) fn publish(&self, folder: &Path) -> Result<()> {
        let table = table::markdown(self);
        // A closed pipe must not cost the measurements.
        writeln!(io::stdout(), "{table}").ok();
        fs::create_dir_all(folder).map_err(|error| format!("cannot create {}: {error}", folder.display()))?;
        let write = |ending: &str, text: &str| -> Result<()> {
            let path = folder.join(self.suite.name() + ending);
            let written = axlane::tensor::files::write(&path, &|file| file.write_all(text.as_bytes()));
            Ok(written.map_err(|error| format!("cannot write {}: {error}", path.display()))?)
        };
        write(".json", &serde_json::to_string(self)?)?;
        write(".md", &table)?;
        let of_threads =
            |&Limit { threads, .. }: &Limit| write(&format!("-{threads}.svg"), &size_plot::abs(self, threads)?);
        match self.suite {
            Suite::Abs => self.limits.iter().try_for_each(of_threads),
            Suite::Gpu => write(".svg", &size_plot::gpu(self)?),
            _ => write(".svg", &bar_plot::svg(self)?),
        }
    }

    /// Makes each limit the median of the probes with its thread count.
    pub(crate) fn set_limits(&mut self, probes: &[Limit]) {
        for limit in &mut self.limits {
            let alike = || probes.iter().filter(|probe| probe.threads == limit.threads);
            let median = |figure: fn(&Limit) -> f64| quartiles(alike().map(figure)).map_or(figure(limit), |q| q[1]);
            (limit.gflops, limit.gigabytes) = (median(|probe| probe.gflops), median(|probe| probe.gigabytes));
        }
    }

    fn adapter_text(&self) -> Option<String> {
        let (name, is_software) = self.adapter.as_ref()?;
        Some(if *is_software { format!("{name}, which is not a GPU") } else { name.clone() })
    }

    fn has_peers(&self) -> bool {
        self.rows.iter().any(|row| row.engine.is_peer())
    }

    /// The rows of the same case and thread count that have a time.
    fn beside<'a>(&'a self, row: &'a Row) -> impl Iterator<Item = (&'a Row, f64)> {
        let same = self.rows.iter().filter(|other| (&other.case, other.threads) == (&row.case, row.threads));
        same.filter_map(|other| Some((other, other.median_seconds?)))
    }

    /// How many times as fast as the fastest of these engines a row is.
    fn speed_up(&self, row: &Row, is_rival: impl Fn(Engine) -> bool) -> Option<f64> {
        let rivals = self.beside(row).filter(|(other, _)| is_rival(other.engine));
        Some(rivals.map(|(_, time)| time).min_by(f64::total_cmp)? / row.median_seconds?)
    }

    /// How many times as fast as a row that is held to a lower SIMD level axlane otherwise is.
    fn gain_over_level(&self, row: &Row) -> Option<f64> {
        row.engine.level().and(self.speed_up(row, |engine| engine == Engine::Axlane)).map(f64::recip)
    }

    /// The least time that the FMA rate and the bandwidth allow, over the time taken.
    fn share_of_limit(&self, row: &Row) -> Option<f64> {
        let work = row.work.filter(|_| !matches!(row.engine, Engine::AxlaneGpu | Engine::TorchCuda));
        let (work, limit) = (work?, self.limits.iter().find(|limit| limit.threads == row.threads)?);
        Some((work.flops as f64 / limit.gflops).max(work.bytes as f64 / limit.gigabytes) / 1e9 / row.median_seconds?)
    }
}

fn threads_text(threads: usize) -> String {
    format!("{threads} thread{}", if threads == 1 { "" } else { "s" })
}

/// To three significant digits.
fn rounded(value: f64) -> String {
    format!("{value:.*}", (2.0 - value.log10().floor()).clamp(0.0, 4.0) as usize)
}

fn time_text(seconds: f64) -> String {
    let units = [(1.0, "s"), (1e-3, "ms"), (1e-6, "µs")];
    let (unit, name) = units.into_iter().find(|&(unit, _)| seconds >= unit * 0.9995).unwrap_or((1e-9, "ns"));
    format!("{} {name}", rounded(seconds / unit))
}
