use std::{ffi::OsString, path::PathBuf};

use axlane::finetune::{Dataset, Evaluation};
use clap::builder::RangedU64ValueParser;
use serde_json::json;

use super::finetune::warn_of_long_examples;
use crate::{
    Result, lines,
    model::{self, ComputeFlags},
    terminal::{self, plural, table},
};

#[derive(clap::Args)]
pub(crate) struct Evaluate {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// JSON Lines as for `axlane finetune`, or plain text in a .txt file, or - for standard input
    #[arg(long, value_name = "FILE")]
    data: PathBuf,
    /// Read the data as plain text, whatever its name
    #[arg(long)]
    text: bool,
    /// A LoRA adapter to apply, in place of any in the model's folder
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// The tokens in each window of plain text, and the most that are kept of an example
    #[arg(long, value_name = "N", default_value_t = 512, value_parser = RangedU64ValueParser::<usize>::new().range(2..))]
    length: usize,
    /// Print the result as JSON
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Evaluate {
    pub(crate) fn execute(self) -> Result {
        let (options, text) = (self.compute.options()?, lines::read(&self.data)?.join("\n"));
        let model = model::adapted_language_model(&self.model, self.adapter.as_deref())?;
        let is_text = self.text || self.data.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("txt"));
        let name = self.data.display().to_string();
        let data = match if is_text { Dataset::from_text } else { Dataset::parse }(&name, &text, &model, self.length) {
            Err(error) if !is_text && !text.trim_start().starts_with(['{', '[']) => {
                bail!("{error}\nIf it is plain text, give --text")
            }
            data => data?,
        };
        warn_of_long_examples(&data);

        let bar = terminal::progress_bar("evaluating", Some(data.example_count() as u64), "{pos}/{len}");
        let evaluation = Evaluation::of(&model, &data, options, &mut |examples| bar.inc(examples as u64));
        bar.finish_and_clear();
        let evaluation = evaluation?;

        if self.json {
            return terminal::print_json(&json!({
                "model": self.model.to_string_lossy(), "loss": evaluation.loss, "perplexity": evaluation.perplexity(),
                "tokens": evaluation.predictions, "examples": data.example_count(), "length": data.length(),
                "cut_lines": data.cut_lines(), "left_out_lines": data.left_out_lines(),
            }));
        }
        let (tokens, parts) = (plural(evaluation.predictions, "token"), if is_text { "window" } else { "example" });
        let rows = [
            ("Loss", format!("{:.4}", evaluation.loss)),
            ("Perplexity", terminal::number(evaluation.perplexity())),
            ("Predicted", format!("{tokens} in {} of at most {}", plural(data.example_count(), parts), data.length())),
        ];
        terminal::print(&table("", "<<", rows.map(|(name, value)| vec![name.to_owned(), value])))
    }
}
