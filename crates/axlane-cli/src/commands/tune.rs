use std::{ffi::OsString, path::Path, time::Duration};

use axlane::{
    runtime::tuning::{Geometry, Outcome, Tuner},
    tensor::files::Output,
};
use serde_json::json;

use crate::{
    Result,
    inputs::SampleInputs,
    model::{self, ComputeFlags},
    terminal::{self, plural, time},
};

const DEFAULT_FILE: &str = "axlane-tuning.json";

#[derive(clap::Args)]
#[command(mut_arg("tuning", |flag| flag.help(format!("The file to add the results to [default: {DEFAULT_FILE}]"))))]
pub(crate) struct Tune {
    #[arg(help = model::HELP)]
    model: OsString,
    /// The most time to spend searching
    #[arg(long, value_name = "SECONDS", default_value = "60", value_parser = crate::units::seconds)]
    budget: Duration,
    /// Print JSON, with times in milliseconds
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    inputs: SampleInputs,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Tune {
    pub(crate) fn execute(mut self) -> Result {
        let path = &self.compute.tuning.take().unwrap_or(DEFAULT_FILE.into());
        if path.is_dir() || !std::path::absolute(path)?.parent().is_some_and(Path::is_dir) {
            bail!("cannot write the tuning file {path:?}: it must be a file in a folder that exists");
        }
        let (source, session) = model::open(&self.model, self.compute.options()?)?;
        if session.options().chosen_device().is_some() {
            bail!("tuning chooses among the CPU's kernels: leave out --device gpu");
        }
        let inputs = self.inputs.gather(&source, session.program())?;
        Output::new(path).map_err(|cause| format!("cannot write the tuning file {path:?}: {cause}"))?;
        let mut tuner = Tuner::new(&session, &inputs.views(), self.budget)?;
        let bar = terminal::progress_bar("Tuning", Some(tuner.len() as u64), "{pos}/{len} shapes");
        bar.tick();
        let outcomes = bar.wrap_iter(&mut tuner).collect::<std::result::Result<Vec<_>, _>>();
        bar.finish_and_clear();
        let outcomes = outcomes?;

        for outcome in &outcomes {
            for choice in &outcome.rejected {
                terminal::note(&format!("warning: {choice} gave a wrong result for {}", describe(&outcome.geometry)));
            }
        }
        let decided = outcomes.iter().filter(|outcome| outcome.default_time.is_some()).count();
        if decided < outcomes.len() {
            let left = plural(outcomes.len() - decided, "shape");
            terminal::note(&format!("warning: no verdict on {left}; try a larger --budget"));
        }
        if decided > 0
            && let Some(warning) = tuner.tuning().save(path)?
        {
            terminal::note(&format!("warning: {warning}"));
        }
        if self.json {
            return terminal::print_json(&json!({
                "model": source.to_string(), "file": (decided > 0).then(|| path.to_string_lossy()),
                "threads": session.threads(), "simd": session.simd_level().name(),
                "shapes": outcomes.iter().map(as_json).collect::<Vec<_>>(),
            }));
        }
        match (outcomes.len(), decided) {
            (0, _) => terminal::print("The model has no convolutions to tune."),
            (_, 0) => terminal::print(&report(&outcomes)),
            _ => terminal::print(&format!("{}\nSaved. Use it with --tuning {path:?}", report(&outcomes))),
        }
    }
}

/// As `56x56 64->128 3x3 /2`.
fn describe(geometry: &Geometry) -> String {
    let Geometry { input: [height, width], in_channels, out_channels, groups, window: [rows, columns], .. } = *geometry;
    let mut text = format!("{height}x{width} {in_channels}->{out_channels} {}x{}", rows.size, columns.size);
    for (mark, count) in [("/", columns.stride), ("d", columns.dilation), ("g", groups)] {
        text.extend((count > 1).then(|| format!(" {mark}{count}")));
    }
    text
}

fn report(outcomes: &[Outcome]) -> String {
    let header = ["Shape", "Layers", "Tried", "Default", "Time", "Winner", "Time"].map(String::from).to_vec();
    let row = |outcome: &Outcome| {
        let verdict = if outcome.default_time.is_some() { "the default" } else { "undecided" };
        vec![
            describe(&outcome.geometry),
            outcome.nodes.len().to_string(),
            outcome.tried.to_string(),
            outcome.default.to_string(),
            outcome.default_time.map(time).unwrap_or_default(),
            outcome.winner.map_or(verdict.into(), |winner| winner.0.to_string()),
            outcome.winner.map(|winner| time(winner.1)).unwrap_or_default(),
        ]
    };
    let total = |of: fn(&Outcome) -> Option<Duration>| {
        time(outcomes.iter().filter_map(|outcome| Some(of(outcome)? * outcome.nodes.len() as u32)).sum())
    };
    let before = total(|outcome| outcome.default_time);
    let after = total(|outcome| outcome.winner.map(|winner| winner.1).or(outcome.default_time));
    let footer = ["Total", "", "", "", &before, "", &after].map(String::from).to_vec();
    terminal::table("", "<>><><>", [header].into_iter().chain(outcomes.iter().map(row)).chain([footer]))
}

fn as_json(outcome: &Outcome) -> serde_json::Value {
    let milliseconds = |time: Duration| time.as_nanos() as f64 / 1e6;
    json!({
        "nodes": outcome.nodes, "geometry": outcome.geometry, "tried": outcome.tried, "rejected": outcome.rejected,
        "default": outcome.default, "default_ms": outcome.default_time.map(milliseconds),
        "winner": outcome.winner.map(|winner| winner.0), "winner_ms": outcome.winner.map(|winner| milliseconds(winner.1)),
    })
}
