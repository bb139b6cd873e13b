//! The self-contained HTML page.
//!
//! Users' text reaches the page only in one block of JSON, and the scripts put it into text nodes.

use std::path::Path;

use serde_json::{Map, Value, json};

use super::file::write_atomically;
use super::json::nanos;
use super::terminal::kernel_text;
use super::text::{inert_json, printable, shapes};
use crate::{Error, Group, GroupBy, Profile, Usage};

const HEAD: &str = concat!(
    include_str!("page/head.html"),
    "<style>\n",
    include_str!("page/page.css"),
    "</style>\n",
    include_str!("page/body.html"),
    "<script type=\"application/json\" id=\"data\">"
);
const TAIL: &str = concat!(
    "</script>\n<script>\n\"use strict\";\n",
    include_str!("page/common.js"),
    include_str!("page/plots.js"),
    include_str!("page/table.js"),
    "</script>\n"
);

/// `fields`, an object, with a name and the figures of `usage` added.
fn row(name: &str, usage: Usage, mut fields: Value) -> Value {
    fields["name"] = json!(printable(name));
    fields["time"] = json!(nanos(usage.time));
    fields["headroom"] = json!(nanos(usage.headroom));
    fields["flops"] = json!(usage.flops);
    fields["bytes"] = json!(usage.bytes);
    fields["gflops"] = json!(usage.gflops_per_second());
    fields["share"] = json!(usage.limit_share());
    fields["bound"] = json!(usage.bound().map(|bound| bound.to_string()));
    fields
}

impl Profile {
    /// One page that needs no other file or network: the advice, a timeline, memory over time, a roofline plot and a
    /// sortable table.
    pub fn to_html(&self) -> String {
        let names = self.step_names();
        let step = |at: usize| {
            let step = &self.steps[at];
            let fields = json!({
                "fused": Vec::from_iter(step.nodes.iter().skip(1).map(|node| printable(node))),
                "operator": printable(&step.operator),
                "kernel": printable(&kernel_text(step)),
                "fallback": step.fallback,
                "shapes": shapes(step),
                "start": nanos(self.timings[at].start),
                "live": step.live_bytes,
            });
            row(&names[at], self.usage([at]), fields)
        };
        let group = |group: Group| row(&group.name, group.usage, json!({ "steps": group.steps }));
        let groups = GroupBy::ALL.map(|by| (by.to_string(), Value::from_iter(self.groups(by).into_iter().map(group))));
        let fields = json!({
            "notes": printable(&self.notes_text()),
            "limits": { "gflops": self.limits.gflops_per_second(), "gbytes": self.limits.gigabytes_per_second() },
            "run": nanos(self.run_time),
            "runs": { "count": self.runs.count, "min": nanos(self.runs.min), "max": nanos(self.runs.max) },
            "weights": self.weight_bytes,
            "arena": self.arena_bytes(),
            "advice": self.advice(),
            "steps": Value::from_iter((0..self.steps.len()).map(step)),
            "groups": Map::from_iter(groups),
        });
        [HEAD, &inert_json(&row(&self.title, self.total(), fields), false), TAIL].concat()
    }

    /// Writes [`to_html`](Self::to_html) to a file, atomically.
    ///
    /// # Errors
    /// If the file cannot be written.
    pub fn save_html(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        write_atomically(path.as_ref(), &self.to_html())
    }
}
