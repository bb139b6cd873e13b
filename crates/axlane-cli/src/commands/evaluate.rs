use std::{ffi::OsString, path::PathBuf};

use axlane::{
    data::Format,
    finetune::{Dataset, Evaluation},
};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::finetune::warn_of_long_examples;
use crate::{
    Result,
    data::DataFlags,
    model::{self, ComputeFlags},
    terminal::{self, plural, table},
};

#[derive(clap::Args)]
pub(crate) struct Evaluate {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// Examples as for `axlane finetune`, or - for standard input
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Read the data as plain text, whatever its name
    #[arg(long, conflicts_with = "format")]
    text: bool,
    /// A LoRA adapter to apply, in place of any in the model's folder
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// The tokens in each window of plain text, and the most that are kept of an example [default: 512, and all]
    #[arg(long, value_name = "N", value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    length: Option<usize>,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    reading: DataFlags,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Evaluate {
    pub(crate) fn execute(mut self) -> Result {
        self.reading.format = self.reading.format.or(self.text.then_some(Format::Text));
        let (options, file) = (self.compute.options()?, self.reading.read(&self.data)?);
        let model = model::learner(&self.model, self.adapter.as_deref())?;
        let data = Dataset::read_to_evaluate(&file, &model, self.length)?;
        warn_of_long_examples(&data);

        let bar = terminal::progress_bar("evaluating", Some(data.example_count() as u64), "{pos}/{len}");
        let evaluation = Evaluation::of(&model, &data, options, &mut |examples| bar.inc(examples as u64));
        bar.finish_and_clear();
        let evaluation = evaluation?;

        if let Some(accuracy) = evaluation.accuracy {
            if self.json {
                return terminal::print_json(&json!({
                    "model": self.model.to_string_lossy(), "accuracy": accuracy, "loss": evaluation.loss,
                    "examples": data.example_count(), "length": data.length(), "cut_lines": data.cut_lines(),
                }));
            }
            let share = format!("{:.2}% of {}", 100.0 * accuracy, plural(data.example_count(), "example"));
            let rows = [("Accuracy", share), ("Loss", format!("{:.4}", evaluation.loss))];
            return terminal::print(&table("", "<<", rows.map(|(name, value)| vec![name.to_owned(), value])));
        } else if self.json {
            return terminal::print_json(&json!({
                "model": self.model.to_string_lossy(), "loss": evaluation.loss, "perplexity": evaluation.perplexity(),
                "tokens": evaluation.predictions, "examples": data.example_count(), "length": data.length(),
                "cut_lines": data.cut_lines(), "left_out_lines": data.left_out_lines(),
            }));
        }
        let (tokens, parts) =
            (plural(evaluation.predictions, "token"), if data.is_text() { "window" } else { "example" });
        let rows = [
            ("Loss", format!("{:.4}", evaluation.loss)),
            ("Perplexity", terminal::number(evaluation.perplexity())),
            ("Predicted", format!("{tokens} in {} of at most {}", plural(data.example_count(), parts), data.length())),
        ];
        terminal::print(&table("", "<<", rows.map(|(name, value)| vec![name.to_owned(), value])))
    }
}
