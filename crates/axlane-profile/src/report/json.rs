//! The saved form of a profile.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::BufReader;
use std::path::Path;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value, json};

use super::file::write_atomically;
use super::text::{inert_json, printable};
use crate::run::check_timings;
use crate::{Comparison, Error, Limits, Profile, Statistics, Step, Timing};

const FORMAT: &str = "axlane-profile";
const VERSION: u64 = 1;

/// Steps are read as plain values first, so that an error can say which one is wrong. Fields that are skipped on loading
/// are derived from the others, for the convenience of scripts.
#[derive(Serialize, Deserialize)]
struct Saved<S> {
    format: String,
    version: u64,
    title: String,
    notes: BTreeMap<String, String>,
    limit_flops_per_second: u64,
    limit_bytes_per_second: u64,
    run_ns: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    noise_ns: u64,
    #[serde(default, skip_serializing_if = "is_zero")]
    weight_bytes: u64,
    runs: SavedRuns,
    #[serde(skip_deserializing)]
    advice: Vec<String>,
    steps: Vec<S>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

#[derive(Serialize, Deserialize)]
struct SavedRuns {
    count: usize,
    mean_ns: u64,
    p50_ns: u64,
    p99_ns: u64,
    min_ns: u64,
    max_ns: u64,
}

#[derive(Serialize, Deserialize)]
struct SavedStep {
    #[serde(flatten)]
    step: Step,
    start_ns: u64,
    time_ns: u64,
    #[serde(skip_deserializing)]
    limit_share: Option<f64>,
    #[serde(skip_deserializing)]
    bound: Option<String>,
}

/// Every time in a profile is within a run, whose length was checked to fit.
pub(super) fn nanos(time: Duration) -> u64 {
    u64::try_from(time.as_nanos()).unwrap_or(u64::MAX)
}

impl Serialize for Profile {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Statistics { count, mean, p50, p99, min, max, .. } = self.runs;
        let [mean_ns, p50_ns, p99_ns, min_ns, max_ns] = [mean, p50, p99, min, max].map(nanos);
        let step = |at: usize| SavedStep {
            step: self.steps[at].clone(),
            start_ns: nanos(self.timings[at].start),
            time_ns: nanos(self.timings[at].duration),
            limit_share: self.usage([at]).limit_share(),
            bound: self.usage([at]).bound().map(|bound| bound.to_string()),
        };
        let saved = Saved {
            format: FORMAT.to_owned(),
            version: VERSION,
            title: self.title.clone(),
            notes: self.notes.clone(),
            limit_flops_per_second: self.limits.flops_per_second,
            limit_bytes_per_second: self.limits.bytes_per_second,
            run_ns: nanos(self.run_time),
            noise_ns: nanos(self.noise),
            weight_bytes: self.weight_bytes,
            runs: SavedRuns { count, mean_ns, p50_ns, p99_ns, min_ns, max_ns },
            advice: self.advice(),
            steps: (0..self.steps.len()).map(step).collect(),
        };
        saved.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Profile {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        restore(Value::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}

fn restore(json: Value) -> Result<Profile, String> {
    if json["format"] != FORMAT {
        let found = if json.get("traceEvents").is_some() { "a Chrome trace" } else { "other JSON" };
        return Err(format!("expected a saved profile, with \"format\": \"{FORMAT}\", but this is {found}"));
    }
    if json["version"] != VERSION {
        return Err(format!("its version is {}, and this release reads version {VERSION}", json["version"]));
    }
    let saved: Saved<Value> = serde_json::from_value(json).map_err(|error| error.to_string())?;

    let limits =
        Limits { flops_per_second: saved.limit_flops_per_second, bytes_per_second: saved.limit_bytes_per_second };
    if limits.flops_per_second == 0 || limits.bytes_per_second == 0 {
        return Err("limit_flops_per_second and limit_bytes_per_second must be above 0".to_owned());
    }
    let SavedRuns { count, mean_ns, p50_ns, p99_ns, min_ns, max_ns } = saved.runs;
    if count == 0 || ![mean_ns, p50_ns, p99_ns, saved.run_ns].iter().all(|time| (min_ns..=max_ns).contains(time)) {
        return Err("runs must have a count above 0, and every run time must be between min_ns and max_ns".to_owned());
    }
    if saved.noise_ns > saved.run_ns {
        return Err("noise_ns must be at most run_ns".to_owned());
    }
    let [run_time, mean, p50, p99, min, max] =
        [saved.run_ns, mean_ns, p50_ns, p99_ns, min_ns, max_ns].map(Duration::from_nanos);
    let runs = Statistics { count, mean, p50, p99, min, max, tokens_per_second: None };

    let (mut steps, mut timings) = (Vec::new(), Vec::new());
    for (at, step) in saved.steps.into_iter().enumerate() {
        let saved: SavedStep = serde_json::from_value(step).map_err(|error| format!("step {at}: {error}"))?;
        steps.push(saved.step);
        timings.push(Timing {
            start: Duration::from_nanos(saved.start_ns),
            duration: Duration::from_nanos(saved.time_ns),
        });
    }
    check_timings(steps.len(), &timings, run_time).map_err(|error| error.to_string())?;
    let (title, notes, weight_bytes) = (saved.title, saved.notes, saved.weight_bytes);
    let noise = Duration::from_nanos(saved.noise_ns);
    Ok(Profile { title, notes, limits, runs, run_time, noise, weight_bytes, steps: steps.into(), timings })
}

fn explain(parsed: serde_json::Result<Value>) -> Result<Profile, String> {
    let json = parsed.map_err(|error| match error {
        _ if error.is_io() => error.to_string(),
        _ if error.is_eof() => format!("it is empty or cut short ({error})"),
        _ => format!("it is not JSON ({error})"),
    });
    json.and_then(restore).map_err(|reason| printable(&reason).into_owned())
}

impl Profile {
    /// The profile in its versioned JSON form, with each step's share of the limit and the advice.
    pub fn to_json(&self) -> String {
        inert_json(self, true)
    }

    /// Reads what [`to_json`](Self::to_json) wrote.
    ///
    /// # Errors
    /// If the text is not a consistent profile of a known version.
    pub fn from_json(json: &str) -> Result<Self, Error> {
        explain(serde_json::from_str(json))
            .map_err(|reason| Error::Invalid(format!("cannot read the profile: {reason}")))
    }

    /// Writes [`to_json`](Self::to_json) to a file, atomically.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), &self.to_json())
    }

    /// Reads what [`save`](Self::save) wrote.
    ///
    /// # Errors
    /// If the file cannot be read, or is not a consistent profile of a known version.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, Error> {
        load(path.as_ref())
    }
}

fn load(path: &Path) -> Result<Profile, Error> {
    // Parsing as it reads refuses a large file of another kind at its first bytes.
    let parsed = File::open(path).map_err(serde_json::Error::io).map(BufReader::new).and_then(serde_json::from_reader);
    explain(parsed).map_err(|reason| Error::Load { path: path.to_owned(), reason })
}

impl Comparison<'_> {
    /// The run times, every change and the caveats as JSON. A group that one side lacks has `null` there.
    pub fn to_json(&self) -> String {
        let side = |profile: &Profile| json!({ "title": profile.title, "run_ns": nanos(profile.run_time) });
        let changes = Vec::from_iter(self.changes.iter().map(
            |change| json!({ "name": change.name, "before_ns": change.before.map(nanos), "after_ns": change.after.map(nanos) }),
        ));
        let report = json!({
            "before": side(self.before),
            "after": side(self.after),
            "by": self.by.to_string(),
            "changes": changes,
            "caveats": self.caveats(),
        });
        inert_json(&report, true)
    }
}
