//! What `generate` and `chat` share: the flags that choose tokens, and printing a text as it comes.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
};

use axlane::{
    data::Data,
    llm::{Generation, Settings, Stream},
};

use crate::{Result, terminal};

#[derive(clap::Args)]
pub(crate) struct WritingFlags {
    /// End the text before this; may be repeated
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    stop: Vec<String>,
    /// Hold the text to the JSON schema in this file
    #[arg(long, visible_alias = "json-schema", value_name = "FILE")]
    schema: Option<PathBuf>,
    /// Lower the logits of tokens that have come by this factor; 1 is no penalty [default: the model's, or 1]
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f64>,
    /// Take this, from -2 to 2, off the logit of each token that has been generated
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    presence_penalty: f64,
    /// The same, for each time that it has been
    #[arg(long, value_name = "X", default_value_t = 0.0, allow_negative_numbers = true)]
    frequency_penalty: f64,
    /// Take nothing but the end tokens from the model's generation_config.json
    #[arg(long)]
    no_model_defaults: bool,
    #[command(flatten)]
    sampling: Sampling,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Sampling (greedy without any of these)")]
struct Sampling {
    /// What the logits are divided by; 0 is greedy [default: with another of these flags, the model's or 1]
    #[arg(long, value_name = "T")]
    temperature: Option<f64>,
    /// Sample from only the K likeliest tokens [default: the model's, or all]
    #[arg(long, value_name = "K")]
    top_k: Option<usize>,
    /// Sample from only the likeliest tokens whose probabilities add up to P [default: the model's, or 1]
    #[arg(long, value_name = "P")]
    top_p: Option<f64>,
    /// Sample from only the tokens with at least P times the greatest probability [default: the model's, or 0]
    #[arg(long, value_name = "P")]
    min_p: Option<f64>,
    /// The same seed gives the same text [default: a new one each time]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl WritingFlags {
    pub(crate) fn settings(&self) -> Result<Settings> {
        let schema = self.schema.as_deref().map(|path| -> Result<serde_json::Value> {
            Ok(Data::read(path)?
                .text()
                .parse()
                .map_err(|cause| format!("{} is not valid JSON: {cause}", path.display()))?)
        });
        let Sampling { temperature, top_k, top_p, min_p, seed } = self.sampling;
        let settings = Settings::default().sample(top_k.is_some() || top_p.or(min_p).is_some() || seed.is_some());
        let settings = settings.temperature(temperature).top_k(top_k).top_p(top_p).min_p(min_p).seed(seed);
        let settings = settings.presence_penalty(self.presence_penalty).frequency_penalty(self.frequency_penalty);
        let settings = settings.repetition_penalty(self.repetition_penalty).model_defaults(!self.no_model_defaults);
        let settings = settings.stop_strings(&self.stop).schema(schema.transpose()?);
        Ok(settings.check().map(|()| settings)?)
    }
}

/// Prints the text as it comes, and then a line break. A reader that has gone ends it, and is no failure.
pub(crate) fn print(mut stream: Stream, is_interrupted: &dyn Fn() -> bool) -> Result<Generation> {
    let (mut out, mut is_started) = (io::stdout().lock(), false);
    while let Some(piece) = (!is_interrupted()).then(|| stream.advance()).flatten() {
        let text = piece.inspect_err(|_| drop(is_started.then(|| terminal::print(""))))?;
        let text = if out.is_terminal() { for_terminal(&text) } else { text };
        is_started |= !text.is_empty();
        match out.write_all(text.as_bytes()).and_then(|()| out.flush()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => stream.cancel(),
            written => written.map_err(|error| format!("cannot write to standard output: {error}"))?,
        }
    }
    terminal::print("").map(|()| stream.finish())
}

/// Escapes the control characters that a terminal would obey, but for line breaks and tabs.
fn for_terminal(text: &str) -> String {
    let show = |c: char| if c.is_control() && !"\n\t".contains(c) { c.escape_debug().collect() } else { c.to_string() };
    text.chars().map(show).collect()
}
