//! Printed summaries of traces.

use std::fmt;

use super::table::Table;
use super::text::push_wrapped;
use super::units::{bytes, number, or_absent, plural, time};
use crate::{Statistics, Totals, Trace};

const ROWS: usize = 10;
const DEFAULT_WIDTH: usize = 80;

/// The totals, the ten slowest events and the ten slowest layers, in 80 columns or as many as `{trace:120}` gives.
impl fmt::Display for Trace {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let width = f.width().unwrap_or(DEFAULT_WIDTH);
        let mut facts = vec![format!("{} in {}", plural(self.events().len(), "event"), time(self.duration()))];
        facts.extend((self.dropped() > 0).then(|| format!("{} more dropped", self.dropped())));
        facts.extend(self.gflops_per_second().map(|rate| format!("{} GFLOP/s", number(rate))));
        facts.extend((self.peak_bytes() > 0).then(|| format!("peak memory {}", bytes(self.peak_bytes()))));
        let mut out = String::new();
        push_wrapped(&mut out, "", &facts.join(", "), width);

        let slowest = Vec::from_iter(self.slowest(ROWS).into_iter().map(|event| (&*event.name, Totals::of(event))));
        for (heading, rows) in [("slowest events", slowest), ("layers", self.by_layer())] {
            if rows.is_empty() {
                continue;
            }
            let mut table = Table::new(heading, [("time", 0), ("GFLOP/s", 1), ("allocated", 2), ("freed", 3)]);
            for (name, totals) in rows.iter().take(ROWS) {
                let rate = or_absent(totals.gflops_per_second(), number);
                table.push(name, [time(totals.time), rate, bytes(totals.allocated), bytes(totals.freed)], Vec::new());
            }
            out.push('\n');
            table.write(&mut out, width);
        }
        f.write_str(out.trim_end())
    }
}

impl fmt::Display for Statistics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [mean, p50, p99, min, max] = [self.mean, self.p50, self.p99, self.min, self.max].map(time);
        write!(f, "count {}, mean {mean}, p50 {p50}, p99 {p99}, min {min}, max {max}", self.count)?;
        self.tokens_per_second.map_or(Ok(()), |rate| write!(f, ", {} tokens/s", number(rate)))
    }
}
