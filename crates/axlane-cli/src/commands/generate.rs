use std::{
    ffi::OsString,
    ops::ControlFlow,
    path::{Path, PathBuf},
};

use axlane::{
    data::Data,
    llm::{Generation, Generator, Message, Model, Stop},
};
use serde_json::{Value, json};

use crate::{
    Result,
    model::{self, ComputeFlags},
    terminal,
    writing::{self, WritingFlags},
};

#[derive(clap::Args)]
pub(crate) struct Generate {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// The user's message, or with --raw the text to continue; - reads it from standard input
    #[arg(required_unless_present_any = ["file", "messages"])]
    prompt: Option<String>,
    /// Read the prompt from this file
    #[arg(short, long, visible_alias = "prompt-file", conflicts_with = "prompt")]
    file: Option<PathBuf>,
    /// Go on from the conversation in this file: a JSON list of {"role", "content"}, or an object with "messages" and any "tools"
    #[arg(long, value_name = "FILE", conflicts_with = "raw")]
    messages: Option<PathBuf>,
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
    /// Print JSON at the end, in place of the text as it comes
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    writing: WritingFlags,
    #[command(flatten)]
    compute: ComputeFlags,
}

/// The messages and the tools in a file.
fn conversation(path: &Path) -> Result<(Vec<Message>, Vec<Value>)> {
    let data = Data::read(path)?;
    let values =
        serde_json::Deserializer::from_str(data.text()).into_iter().collect::<serde_json::Result<Vec<Value>>>();
    let (turns, tools) = match &values.map_err(|cause| format!("{} is not valid JSON: {cause}", data.name()))?[..] {
        [Value::Array(turns)] => (turns.clone(), Value::Null),
        [Value::Object(whole)] if whole.get("messages").is_some_and(Value::is_array) => {
            if let Some(key) = whole.keys().find(|key| !["messages", "model", "tools"].contains(&key.as_str())) {
                bail!("{} has {key:?}, which would be ignored; expected only \"messages\" and \"tools\"", data.name());
            }
            (serde_json::from_value(whole["messages"].clone())?, whole.get("tools").cloned().unwrap_or_default())
        }
        turns => (turns.to_vec(), Value::Null),
    };
    let read = |(number, turn)| {
        Message::from_json(turn).map_err(|cause| format!("{}, message {number}: {cause}", data.name()))
    };
    let tools = serde_json::from_value::<Option<_>>(tools)
        .map_err(|_| format!("{}: expected \"tools\" to be a list", data.name()))?;
    Ok(((1..).zip(&turns).map(read).collect::<std::result::Result<_, _>>()?, tools.unwrap_or_default()))
}

impl Generate {
    pub(crate) fn execute(mut self) -> Result {
        let (options, settings) = (self.compute.options()?, self.writing.settings()?.max_tokens(self.max_tokens));
        if let Some(path) =
            self.file.as_deref().or(self.prompt.as_deref().filter(|&prompt| prompt == "-").map(Path::new))
        {
            self.prompt = Some(Data::read(path)?.text().to_owned());
        }
        let earlier = self.messages.as_deref().map(conversation).transpose()?;
        let model = model::adapted_language_model(&self.model, self.adapter.as_deref())?;
        let prompt = self.prompt_tokens(&model, earlier)?;
        let generator = Generator::new(&model, options)?;

        let generation = if self.json {
            let generation = generator.generate(&prompt, &settings, &mut |_| ControlFlow::Continue(()))?;
            terminal::print_json(&self.describe(&prompt, &generation, &generator))?;
            generation
        } else {
            let generation = writing::print(generator.stream(&prompt, &settings)?, &|| false)?;
            terminal::note(&summary(&prompt, &generation));
            generation
        };
        if generation.stop == Stop::ContextFull {
            let limit = model.config().context_length;
            bail!("the text is unfinished: with the prompt it fills the model's context of {limit} tokens");
        }
        Ok(())
    }

    fn prompt_tokens(&self, model: &Model, earlier: Option<(Vec<Message>, Vec<Value>)>) -> Result<Vec<u32>> {
        let (tokenizer, text) = (model.tokenizer(), self.prompt.as_deref().unwrap_or_default());
        if self.raw {
            return Ok(tokenizer.encode(text)?);
        } else if self.system.is_none() && earlier.is_none() && !tokenizer.has_chat_template() {
            terminal::note("The model has no chat template, so it continues the prompt as it is.");
            return Ok(tokenizer.encode(text)?);
        }
        let ((earlier, tools), turn) = (earlier.unwrap_or_default(), |role, text: &Option<String>| {
            text.as_ref().map(|text| Message::new(role, text))
        });
        let messages =
            Vec::from_iter(turn("system", &self.system).into_iter().chain(earlier).chain(turn("user", &self.prompt)));
        if messages.is_empty() {
            bail!("the conversation has no message");
        }
        Ok(tokenizer.encode_prompt_with_tools(&messages, &tools)?)
    }

    fn describe(&self, prompt: &[u32], generation: &Generation, generator: &Generator) -> serde_json::Value {
        let (decoding, session) = (generation.decoding, generator.session());
        let milliseconds = |time: std::time::Duration| time.as_secs_f64() * 1e3;
        json!({
            "model": self.model.to_string_lossy(), "threads": session.threads(), "simd": session.simd_level().to_string(),
            "device": model::device(session),
            "text": generation.text, "tokens": generation.tokens, "prompt_tokens": prompt, "stop": generation.stop.name(),
            "first_token_ms": milliseconds(generation.first_token),
            "tokens_per_second": decoding.and_then(|times| times.tokens_per_second),
            "p50_ms": decoding.map(|times| milliseconds(times.p50)),
            "p99_ms": decoding.map(|times| milliseconds(times.p99)),
        })
    }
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
