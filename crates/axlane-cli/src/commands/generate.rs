use std::{
    ffi::OsString,
    io::{self, IsTerminal, Write},
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use axlane::{
    data::Data,
    llm::{Generation, Generator, Message, Model, Settings, Stop},
};
use serde_json::json;

use crate::{
    Result,
    model::{self, ComputeFlags},
    terminal,
};

#[derive(clap::Args)]
pub(crate) struct Generate {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// The user's message, or with --raw the text to continue; - reads it from standard input
    prompt: String,
    /// A LoRA adapter to apply, in place of any in the model's folder: a folder that `axlane finetune` or PEFT wrote
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// The most tokens to generate
    #[arg(long, default_value_t = 256, value_name = "N")]
    max_tokens: usize,
    /// Continue the prompt as it is, without the model's chat template
    #[arg(long)]
    raw: bool,
    /// A system message to put before the prompt
    #[arg(long, value_name = "TEXT", conflicts_with = "raw")]
    system: Option<String>,
    /// Lower the logits of tokens that have come by this factor; 1 is no penalty [default: the model's, or 1]
    #[arg(long, value_name = "X")]
    repetition_penalty: Option<f64>,
    /// Take nothing but the end tokens from the model's generation_config.json
    #[arg(long)]
    no_model_defaults: bool,
    /// Print JSON at the end, in place of the text as it comes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sampling: Sampling,
    #[command(flatten)]
    compute: ComputeFlags,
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
    /// The same seed gives the same text [default: 0]
    #[arg(long, value_name = "N")]
    seed: Option<u64>,
}

impl Sampling {
    fn settings(&self) -> Settings {
        let samples = self.top_k.is_some() || self.top_p.is_some() || self.seed.is_some();
        let settings = Settings::default().sample(samples).temperature(self.temperature);
        settings.top_k(self.top_k).top_p(self.top_p).seed(self.seed.unwrap_or(0))
    }
}

impl Generate {
    pub(crate) fn execute(mut self) -> Result {
        let (options, settings) = (self.compute.options()?, self.sampling.settings().max_tokens(self.max_tokens));
        let settings = settings.repetition_penalty(self.repetition_penalty).model_defaults(!self.no_model_defaults);
        settings.check()?;
        if self.prompt == "-" {
            self.prompt = Data::read(Path::new("-"))?.text().to_owned();
        }
        let model = model::adapted_language_model(&self.model, self.adapter.as_deref())?;
        let prompt = self.prompt_tokens(&model)?;
        let generator = Generator::new(&model, options)?;

        let generation = if self.json {
            let generation = generator.generate(&prompt, &settings, &mut |_| ControlFlow::Continue(()))?;
            terminal::print_json(&self.describe(&prompt, &generation, &generator))?;
            generation
        } else {
            let generation = stream(&generator, &prompt, &settings)?;
            terminal::note(&summary(&prompt, &generation));
            generation
        };
        if generation.stop == Stop::ContextFull {
            let limit = model.config().context_length;
            bail!("the text is unfinished: with the prompt it fills the model's context of {limit} tokens");
        }
        Ok(())
    }

    fn prompt_tokens(&self, model: &Model) -> Result<Vec<u32>> {
        let tokenizer = model.tokenizer();
        if self.raw {
            return Ok(tokenizer.encode(&self.prompt)?);
        } else if self.system.is_none() && !tokenizer.has_chat_template() {
            terminal::note("The model has no chat template, so it continues the prompt as it is.");
            return Ok(tokenizer.encode(&self.prompt)?);
        }
        let system = self.system.iter().map(|text| Message::new("system", text));
        Ok(tokenizer.encode_prompt(&Vec::from_iter(system.chain([Message::new("user", &self.prompt)])))?)
    }

    fn describe(&self, prompt: &[u32], generation: &Generation, generator: &Generator) -> serde_json::Value {
        let (decoding, session) = (generation.decoding, generator.session());
        let milliseconds = |time: std::time::Duration| time.as_secs_f64() * 1e3;
        json!({
            "model": self.model.to_string_lossy(), "threads": session.threads(), "simd": session.simd_level().to_string(),
            "text": generation.text, "tokens": generation.tokens, "prompt_tokens": prompt, "stop": generation.stop.name(),
            "first_token_ms": milliseconds(generation.first_token),
            "tokens_per_second": decoding.and_then(|times| times.tokens_per_second),
            "p50_ms": decoding.map(|times| milliseconds(times.p50)),
            "p99_ms": decoding.map(|times| milliseconds(times.p99)),
        })
    }
}

/// Prints the text as it comes, and then a line break. A reader that has gone ends it, and is no failure.
fn stream(generator: &Generator, prompt: &[u32], settings: &Settings) -> Result<Generation> {
    let (mut out, mut written, mut is_started) = (io::stdout().lock(), Ok(()), false);
    let is_terminal = out.is_terminal();
    let generation = generator.generate(prompt, settings, &mut |text| {
        let text = if is_terminal { &for_terminal(text) } else { text };
        (written, is_started) = (out.write_all(text.as_bytes()).and_then(|()| out.flush()), true);
        if written.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    });
    match written {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => bail!("cannot write to standard output: {error}"),
        _ if is_started || generation.is_ok() => terminal::print("")?,
        _ => {}
    }
    Ok(generation?)
}

/// Escapes the control characters that a terminal would obey, but for line breaks and tabs.
fn for_terminal(text: &str) -> String {
    let show = |c: char| if c.is_control() && !"\n\t".contains(c) { c.escape_debug().collect() } else { c.to_string() };
    text.chars().map(show).collect()
}

fn summary(prompt: &[u32], generation: &Generation) -> String {
    let mut line = format!("{} after a prompt of {}", terminal::plural(generation.tokens.len(), "token"), prompt.len());
    if generation.stop == Stop::MaxTokens {
        line += " (cut off by --max-tokens)";
    }
    if !generation.tokens.is_empty() {
        line += &format!("; the first took {}", terminal::time(generation.first_token));
    }
    if let Some((times, rate)) = generation.decoding.and_then(|times| Some((times, times.tokens_per_second?))) {
        line +=
            &format!(", then {rate:.1} tokens/s, p50 {}, p99 {}", terminal::time(times.p50), terminal::time(times.p99));
    }
    line
}
