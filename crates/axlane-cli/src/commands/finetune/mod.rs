mod flags;
mod plot;
mod progress;

use std::{ffi::OsString, path::PathBuf};

use axlane::finetune::{Dataset, Run};
use clap::{Args, builder::RangedU64ValueParser};
use serde_json::json;

use self::{flags::Validation, progress::Progress};
use crate::{
    Result,
    data::DataFlags,
    model::{self, ComputeFlags},
    terminal::{self, note, plural, table},
};

const PLOT: &str = "loss.svg";

#[derive(Args)]
pub(crate) struct Finetune {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// JSON Lines, JSON, CSV, TSV or plain text, or - for standard input. Rows have text; prompt and completion;
    /// instruction and output; messages; or conversations. For an encoder, they have text and label
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// The folder for the adapter in PEFT's format or the whole model, the checkpoint and the losses
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
    /// The most tokens kept of an example; a longer one loses its end [default: the model's context]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    length: Option<usize>,
    /// Print the result, with every loss, as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: DataFlags,
    #[command(flatten)]
    flags: flags::Flags,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Finetune {
    pub(crate) fn execute(self) -> Result {
        let (options, mut settings) = (self.compute.options()?, self.flags.settings(&self.out)?);
        let file = self.reading.read(&self.data)?;
        let held_out = match &self.flags.validation {
            Some(Validation::File(path)) => Some(self.reading.read(path)?),
            _ => None,
        };
        let model = model::learner(&self.model, None)?;
        settings.rate = self.flags.lr.unwrap_or(model.usual_rate(settings.all_weights));
        settings.base_model = self.model.to_string_lossy().into();
        let mut data = Dataset::read(&file, &model, self.length)?;
        warn_of_long_examples(&data);
        if let Some(file) = held_out {
            warn_of_long_examples(&data.hold_out(&file, &model, self.length)?);
        }
        let mut run = Run::start(&model, &data, &settings, &self.out, options.clone())?;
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
        let accuracy = run.validation_accuracy(options)?;

        if !self.json {
            terminal::print(&self.summary(&run, speed, accuracy, settings.all_weights))?;
            let command = if model.is_classifier() { "classify" } else { "generate" };
            let role = if settings.all_weights { "its model" } else { "--adapter" };
            let is_raw = !model.is_classifier() && !data.has_conversations();
            let raw = if is_raw { ", and --raw, as the data had no chat template" } else { "" };
            note(&format!("To use it, give `axlane {command}` this folder as {role}{raw}"));
            return Ok(());
        }
        let validation = run.history().validation.iter().map(|(step, loss)| json!({"step": step, "loss": loss}));
        terminal::print_json(&json!({
            "adapter": self.out.to_string_lossy(), "parameters": run.adapter()?.parameter_count(),
            "examples": data.example_count(), "held_out": run.validation_count(),
            "cut_lines": data.cut_lines(), "left_out_lines": data.left_out_lines(),
            "steps": run.steps(), "resumed_from": resumed_from,
            "losses": run.history().losses, "validation": Vec::from_iter(validation),
            "labels": data.labels(), "validation_accuracy": accuracy,
            "tokens_per_second": speed, "step_seconds": step_seconds,
            "activation_bytes": run.trainer().session().execution_arena().stats().peak_leased_size,
        }))
    }

    fn summary(&self, run: &Run<'_>, speed: Option<f64>, accuracy: Option<f64>, is_whole: bool) -> String {
        let history = run.history();
        let course = |losses: &[f64]| Some(format!("{:.4} at first, {:.4} at last", losses.first()?, losses.last()?));
        let rows = [
            ("Steps", Some(run.steps().to_string())),
            ("Loss", course(&history.losses)),
            ("Validation loss", course(&Vec::from_iter(history.validation.iter().map(|&(_, loss)| loss)))),
            ("Validation accuracy", accuracy.map(|share| format!("{:.2}%", 100.0 * share))),
            ("Speed", speed.map(|speed| format!("{speed:.0} tokens/s"))),
            (if is_whole { "Model" } else { "Adapter" }, Some(self.out.display().to_string())),
            ("Plot", Some(self.out.join(PLOT).display().to_string())),
        ];
        table("", "<<", rows.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])))
    }
}

pub(super) fn warn_of_long_examples(data: &Dataset) {
    data.warnings().iter().for_each(|warning| note(&format!("warning: {warning}; see --length")));
}

fn introduce(data: &Dataset, run: &Run<'_>) -> Result {
    let adapter = run.adapter()?;
    let modules =
        adapter.modules().count() + adapter.replaced().keys().filter(|name| name.ends_with(".weight")).count();
    if let labels @ [_, ..] = data.labels() {
        note(&format!("{} classes: {}", labels.len(), terminal::shortened(&labels.join(", "), 100)));
    }
    note(&format!(
        "{} of {} in all, {} held out; training {} in {} for {}",
        plural(data.example_count(), "example"),
        plural(data.token_count(), "token"),
        run.validation_count(),
        plural(adapter.parameter_count(), "parameter"),
        plural(modules, "module"),
        plural(run.steps() as usize, "step"),
    ));
    if let Some(step) = run.checkpoint() {
        note(&format!("Resuming after step {step}"));
    }
    Ok(())
}
