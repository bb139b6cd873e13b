mod flags;
mod plot;
mod progress;

use std::{ffi::OsString, path::PathBuf};

use axlane::finetune::{Dataset, Run};
use clap::{Args, builder::RangedU64ValueParser};
use serde_json::json;

use self::progress::Progress;
use crate::{
    Result, lines,
    model::{self, ComputeFlags},
    terminal::{self, note, plural, table},
};

const PLOT: &str = "loss.svg";

#[derive(Args)]
pub(crate) struct Finetune {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// JSON Lines of {"text"}, {"prompt", "completion"} or {"messages"}, or - for standard input
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The folder for the adapter in PEFT's format, the checkpoint and the losses
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The most tokens kept of an example; a longer one loses its end
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    length: usize,
    /// Print the result, with every loss, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    flags: flags::Flags,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Finetune {
    pub(crate) fn execute(self) -> Result {
        let (options, mut settings) = (self.compute.options()?, self.flags.settings(&self.out)?);
        let (text, name) = (lines::read(&self.data)?.join("\n"), self.model.to_string_lossy());
        // PEFT takes a repository's name without a revision.
        settings.base_model = name.strip_prefix("hf:").and_then(|name| name.split('@').next()).unwrap_or(&name).into();
        let model = model::language_model(&self.model)?;
        let data = Dataset::parse(&self.data.display().to_string(), &text, &model, self.length)?;
        let mut run = Run::start(&model, &data, &settings, &self.out, options)?;
        let resumed_from = run.checkpoint();
        introduce(&data, &run)?;

        let (mut progress, mut plotted) = (Progress::new(run.done(), run.steps()), run.checkpoint());
        let plot =
            |run: &Run<'_>| -> Result { Ok(run.add_file(PLOT, plot::svg(run.history(), run.steps())?.as_bytes())?) };
        while let Some(step) = run.step()? {
            progress.show(step);
            if std::mem::replace(&mut plotted, run.checkpoint()) != run.checkpoint() {
                plot(&run)?;
            }
        }
        plot(&run)?;
        let (speed, step_seconds) = (progress.tokens_per_second(), progress.step_seconds());
        drop(progress);

        if !self.json {
            terminal::print(&self.summary(&run, speed))?;
            let raw = if data.has_conversations() { "" } else { ", and --raw, as the data had no chat template" };
            note(&format!("To use it, give `axlane generate` this folder as --adapter{raw}"));
            return Ok(());
        }
        let validation = run.history().validation.iter().map(|(step, loss)| json!({"step": step, "loss": loss}));
        terminal::print_json(&json!({
            "adapter": self.out.to_string_lossy(), "parameters": run.adapter()?.parameter_count(),
            "examples": data.example_count(), "held_out": run.validation_count(),
            "cut_lines": data.cut_lines(), "left_out_lines": data.left_out_lines(),
            "steps": run.steps(), "resumed_from": resumed_from,
            "losses": run.history().losses, "validation": Vec::from_iter(validation),
            "tokens_per_second": speed, "step_seconds": step_seconds,
            "activation_bytes": run.trainer().session().execution_arena().stats().peak_leased_size,
        }))
    }

    fn summary(&self, run: &Run<'_>, speed: Option<f64>) -> String {
        let history = run.history();
        let course = |losses: &[f64]| Some(format!("{:.4} at first, {:.4} at last", losses.first()?, losses.last()?));
        let rows = [
            ("Steps", Some(run.steps().to_string())),
            ("Loss", course(&history.losses)),
            ("Validation loss", course(&Vec::from_iter(history.validation.iter().map(|&(_, loss)| loss)))),
            ("Speed", speed.map(|speed| format!("{speed:.0} tokens/s"))),
            ("Adapter", Some(self.out.display().to_string())),
            ("Plot", Some(self.out.join(PLOT).display().to_string())),
        ];
        table("", "<<", rows.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])))
    }
}

pub(super) fn warn_of_long_examples(data: &Dataset) {
    let length = data.length();
    for (lines, fate) in [
        (data.cut_lines(), format!("cut to {length} tokens")),
        (data.left_out_lines(), format!("left out, with no answer in the first {length} tokens")),
    ] {
        if !lines.is_empty() {
            let shown = Vec::from_iter(lines.iter().take(8).map(usize::to_string)).join(", ");
            let more = if lines.len() > 8 { ", ..." } else { "" };
            note(&format!("warning: {} {fate} (line {shown}{more}); see --length", plural(lines.len(), "example")));
        }
    }
}

fn introduce(data: &Dataset, run: &Run<'_>) -> Result {
    let adapter = run.adapter()?;
    warn_of_long_examples(data);
    note(&format!(
        "{} of {} in all, {} held out; training {} in {} for {}",
        plural(data.example_count(), "example"),
        plural(data.token_count(), "token"),
        run.validation_count(),
        plural(adapter.parameter_count(), "parameter"),
        plural(adapter.modules().count(), "module"),
        plural(run.steps() as usize, "step"),
    ));
    if let Some(step) = run.checkpoint() {
        note(&format!("Resuming after step {step}"));
    }
    Ok(())
}
