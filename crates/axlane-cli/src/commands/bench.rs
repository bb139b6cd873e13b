use std::{ffi::OsString, time::Instant};

use serde_json::json;

use crate::{
    Result,
    inputs::SampleInputs,
    model::{self, ComputeFlags},
    repeat::RepeatFlags,
    terminal::{self, plural, time},
};

#[derive(clap::Args)]
pub(crate) struct Bench {
    #[arg(help = model::HELP)]
    model: OsString,
    /// Print JSON, with times in milliseconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: SampleInputs,
    #[command(flatten)]
    repeat: RepeatFlags,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Bench {
    pub(crate) fn execute(self) -> Result {
        let (options, source) = (self.compute.options()?, model::find(&self.model)?);
        let start = Instant::now();
        let session = model::session(model::read(&source)?, options)?;
        let load = start.elapsed();

        let inputs = self.inputs.gather(&source, session.program())?;
        let first = self.repeat.warm_up(&session, &inputs.views())?;
        let mut times = self.repeat.measure(&session, &inputs.views())?;
        times.sort_unstable();
        let [min, lower, median, upper, max] =
            [0, 1, 2, 3, 4].map(|quarter| times[(times.len() * quarter).div_ceil(4).max(1) - 1]);
        let spread = (upper - lower).div_duration_f64(median);

        if self.json {
            let [load, first, min, median, max] = [load, first, min, median, max].map(|t| t.as_nanos() as f64 / 1e6);
            let shapes = inputs.0.iter().map(|(name, tensor)| (name.clone(), json!(tensor.shape())));
            return terminal::print_json(&json!({
                "model": source.to_string(), "inputs": serde_json::Map::from_iter(shapes),
                "device": model::device(&session), "threads": session.threads(), "simd": session.simd_level().name(),
                "load_ms": load, "first_run_ms": first, "runs": times.len(),
                "median_ms": median, "min_ms": min, "max_ms": max, "spread": spread,
            }));
        }
        let rows = [
            ("Model", source.to_string()),
            ("Inputs", inputs.describe()),
            ("Device", model::device(&session).into()),
            ("Machine", format!("{}, {}", plural(session.threads(), "thread"), session.simd_level())),
            ("Load", time(load)),
            ("First run", time(first)),
            ("Median", format!("{} of {}", time(median), plural(times.len(), "run"))),
            ("Spread", format!("{:.1}% between quartiles; {} to {} in all", 100.0 * spread, time(min), time(max))),
        ];
        terminal::print(&terminal::table("", "<<", rows.map(|(label, text)| vec![label.into(), text])))
    }
}
