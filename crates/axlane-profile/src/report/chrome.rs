//! The Trace Event Format, which Perfetto and Chrome open.
//!
//! Times are in microseconds and may have a fraction. Complete events (`X`) on one thread must nest, each `args` entry
//! of a counter event (`C`) is a series, and metadata events (`M`) name processes and threads.

use std::path::Path;
use std::time::Duration;

use serde_json::{Value, json};

use super::file::write_atomically;
use super::text::{inert_json, shapes};
use crate::{Error, Profile, Trace};

fn micros(time: Duration) -> f64 {
    time.as_nanos() as f64 / 1e3
}

fn slice(name: &str, category: &str, thread: u64, start: Duration, duration: Duration, args: Value) -> Value {
    let (ts, dur) = (micros(start), micros(duration));
    json!({ "ph": "X", "name": name, "cat": category, "pid": 1, "tid": thread, "ts": ts, "dur": dur, "args": args })
}

fn memory(at: Duration, bytes: u64) -> Value {
    json!({ "ph": "C", "name": "memory", "pid": 1, "tid": 1, "ts": micros(at), "args": { "bytes": bytes } })
}

fn document(process: &str, mut events: Vec<Value>) -> String {
    events.insert(0, json!({ "ph": "M", "name": "process_name", "pid": 1, "tid": 1, "args": { "name": process } }));
    inert_json(&json!({ "displayTimeUnit": "ns", "traceEvents": events }), false)
}

impl Trace {
    /// The events as a Chrome trace, with a track for each thread and one for memory.
    pub fn to_chrome_trace(&self) -> String {
        let mut events = Vec::new();
        for event in self.events() {
            let (flops, allocated, freed, metadata) = (event.flops, event.allocated, event.freed, &event.metadata);
            let args = json!({ "flops": flops, "allocated": allocated, "freed": freed, "metadata": metadata });
            events.push(slice(&event.name, "event", event.thread, event.start, event.duration, args));
            events.extend((self.peak_bytes() > 0).then(|| memory(event.start + event.duration, event.live_bytes)));
        }
        document("trace", events)
    }

    /// Writes [`to_chrome_trace`](Self::to_chrome_trace) to a file, atomically.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save_chrome_trace(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), &self.to_chrome_trace())
    }
}

impl Profile {
    /// The typical run as a Chrome trace, with its steps nested in it and a track for memory.
    pub fn to_chrome_trace(&self) -> String {
        let mut events = vec![slice("run", "run", 1, Duration::ZERO, self.run_time, json!(self.notes))];
        let names = self.step_names();
        for (at, (step, timing)) in self.steps.iter().zip(&self.timings).enumerate() {
            let usage = self.usage([at]);
            let args = json!({
                "nodes": step.nodes,
                "operator": step.operator,
                "layer": step.layer,
                "kernel": step.kernel,
                "simd": step.simd,
                "fallback": step.fallback,
                "shapes": shapes(step),
                "flops": step.flops,
                "bytes": step.bytes,
                "limit_share": usage.limit_share(),
                "bound": usage.bound().map(|bound| bound.to_string()),
            });
            let category = if step.fallback { "fallback" } else { "step" };
            events.push(slice(&names[at], category, 1, timing.start, timing.duration, args));
            events.push(memory(timing.start, step.live_bytes));
        }
        document(&self.title, events)
    }

    /// Writes [`to_chrome_trace`](Self::to_chrome_trace) to a file, atomically.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save_chrome_trace(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), &self.to_chrome_trace())
    }
}
