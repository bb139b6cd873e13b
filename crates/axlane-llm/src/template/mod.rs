//! Chat templates, rendered with the settings and functions that transformers gives Jinja.

mod clock;
mod json;
mod methods;

use std::{
    collections::BTreeMap,
    io,
    ops::Range,
    path::PathBuf,
    time::{Duration, SystemTime},
};

use minijinja::{AutoEscape, Environment, ErrorKind, Value};
use serde::Deserialize;

use crate::{
    Message,
    error::{Error, Result},
};
use axlane_models::{Fields, Files};

const NAME: &str = "template";

/// Instructions that one rendering may run. Real templates take about a hundred for each message.
const FUEL: u64 = 5_000_000;

/// Bytes that a template may write besides its messages.
const MAX_ADDED_BYTES: usize = 16 << 20;

/// 26 July 2024, the date that Llama 3's templates show when they have no clock.
const TRAINING_DATE: Duration = Duration::from_secs(1_721_952_000);

/// Stands in for an answer. Its ends are private-use characters, which no filter trims.
const MARKER: &str = "\u{e000}answer\u{e001}";

/// The descriptions of the functions that the assistant may call.
type Tools<'a> = &'a [serde_json::Value];

pub(crate) struct Template {
    path: PathBuf,
    pub(crate) source: String,
    /// A template that does not compile fails only those who use it.
    environment: Result<Environment<'static>, minijinja::Error>,
    special_tokens: BTreeMap<String, String>,
    /// What every conversation starts with, even if the template does not write it.
    start: String,
}

impl Template {
    pub(crate) fn load(
        files: &Files<'_>,
        settings: &Fields,
        special_tokens: BTreeMap<String, String>,
    ) -> Result<Option<Self>> {
        let (source, path) = match files.find("chat_template.jinja")? {
            Some(path) => (Some(axlane_files::text::read(&path).map_err(|cause| Error::file(&path, cause))?), path),
            None => (stored_source(settings)?, settings.path().to_owned()),
        };
        Ok(source.map(|source| Self::new(path, &source, special_tokens)))
    }

    pub(crate) fn new(path: PathBuf, source: &str, special_tokens: BTreeMap<String, String>) -> Self {
        Self { path, source: source.to_owned(), environment: compile(source), special_tokens, start: String::new() }
    }

    pub(crate) fn starting_with(self, start: &str) -> Self {
        Self { start: start.to_owned(), ..self }
    }

    pub(crate) fn render(
        &self,
        messages: &[Message],
        tools: Tools<'_>,
        add_generation_prompt: bool,
        now: SystemTime,
    ) -> Result<String> {
        // A server's clients get this message, and need not learn its folders.
        let failed = |cause: &dyn std::fmt::Display| {
            Error::Text(format!(
                "the chat template in {} failed: {cause}",
                self.path.file_name().unwrap_or_default().display()
            ))
        };
        let environment = self.environment.as_ref().map_err(|cause| failed(cause))?;
        let mut context = BTreeMap::from([
            ("messages", Value::from_serialize(messages)),
            ("add_generation_prompt", Value::from(add_generation_prompt)),
            ("tools", Value::from_serialize(Some(tools).filter(|tools| !tools.is_empty()))),
            ("documents", Value::from(())),
            ("strftime_now", Value::from_function(move |format: &str| clock::strftime(format, now).map_err(refusal))),
        ]);
        context.extend(self.special_tokens.iter().map(|(name, token)| (&name[..], Value::from(token))));
        let given: usize = messages.iter().map(|message| message.content.len()).sum();
        let mut text = Bounded { bytes: Vec::new(), limit: MAX_ADDED_BYTES + 8 * given };
        let template = environment.get_template(NAME).map_err(|cause| failed(&cause))?;
        match template.render_captured_to(Value::from_iter(context), &mut text) {
            Ok(_) => {
                let text = String::from_utf8(text.bytes).map_err(|cause| failed(&cause))?;
                Ok(if text.starts_with(&self.start) { text } else { self.start.clone() + &text })
            }
            Err(cause) if cause.kind() == ErrorKind::WriteFailure => {
                Err(failed(&"it writes far more than its messages"))
            }
            Err(cause) => Err(failed(&cause)),
        }
    }

    /// As `render`, but it fails if the template does not write the tools.
    pub(crate) fn render_with_tools(
        &self,
        messages: &[Message],
        tools: Tools<'_>,
        add_generation_prompt: bool,
        now: SystemTime,
    ) -> Result<String> {
        let text = self.render(messages, tools, add_generation_prompt, now)?;
        let is_dropped = !tools.is_empty()
            && self.render(messages, &[], add_generation_prompt, now).is_ok_and(|without| without == text);
        if is_dropped { Err(dropped("\"tools\"")) } else { Ok(text) }
    }

    /// A finished conversation, and where each of the assistant's answers lies in it.
    ///
    /// An answer is what changes when a marker takes its place. Comparing with the shorter conversation before it would
    /// fail on templates that move the system message to the last turn.
    pub(crate) fn render_with_answers(
        &self,
        messages: &[Message],
        tools: Tools<'_>,
    ) -> Result<(String, Vec<Range<usize>>)> {
        let date = SystemTime::UNIX_EPOCH + TRAINING_DATE;
        let render = |messages: &[Message]| self.render(messages, tools, false, date);
        let (text, mut marked, mut answers) =
            (self.render_with_tools(messages, tools, false, date)?, messages.to_vec(), Vec::new());
        for (index, message) in messages.iter().enumerate().filter(|(_, message)| message.is_answer()) {
            if marked[index].other.shift_remove("tool_calls").is_some()
                && render(&marked).is_ok_and(|without| without == text)
            {
                return Err(dropped("\"tool_calls\""));
            }
            marked[index].content = MARKER.to_owned();
            let answer = render(&marked)?.split_once(MARKER).and_then(|(before, after)| {
                Some(before.len()..before.len() + text.strip_prefix(before)?.strip_suffix(after)?.len())
            });
            answers.push(answer.ok_or_else(|| {
                Error::Text(format!("the chat template does not write message {} once and in one piece", index + 1))
            })?);
            marked[index].clone_from(message);
        }
        Ok((text, answers))
    }
}

fn dropped(what: &str) -> Error {
    Error::Text(format!("the model's chat template does not write {what}, which would be lost"))
}

/// One template, or the one named `default` in a list.
fn stored_source(settings: &Fields) -> Result<Option<String>> {
    #[derive(Deserialize)]
    struct Named {
        name: String,
        template: String,
    }
    if !settings.value("chat_template").is_some_and(serde_json::Value::is_array) {
        return Ok(settings.text("chat_template")?);
    }
    let all: Vec<Named> = settings.get("chat_template", "a template, or a list of named ones")?.unwrap_or_default();
    Ok(all.into_iter().find(|one| one.name == "default").map(|one| one.template))
}

fn compile(source: &str) -> Result<Environment<'static>, minijinja::Error> {
    let mut environment = Environment::new();
    environment.set_trim_blocks(true);
    environment.set_lstrip_blocks(true);
    environment.set_fuel(Some(FUEL));
    environment.set_auto_escape_callback(|_| AutoEscape::None);
    environment.set_unknown_method_callback(methods::call);
    // minijinja can iterate over none, and Python cannot.
    environment.add_test("iterable", |value: &Value| !value.is_none() && value.try_iter().is_ok());
    environment.add_filter("tojson", json::dumps);
    environment.add_function("raise_exception", |message: String| Err::<Value, _>(refusal(message)));
    // Jinja reads every kind of line end as a line feed.
    let source = source.replace("\r\n", "\n").replace('\r', "\n");
    environment.add_template_owned(NAME, without_generation_tags(&source))?;
    Ok(environment)
}

fn refusal(message: String) -> minijinja::Error {
    minijinja::Error::new(ErrorKind::InvalidOperation, message)
}

/// transformers' `{% generation %}` block only marks answers. A `with` block has the same scope and white space.
fn without_generation_tags(source: &str) -> String {
    let replace = |part: &str| {
        let word = part.split_once("%}").map(|(tag, _)| tag.trim_matches(['-', '+']).trim());
        match word {
            Some("generation" | "endgeneration") => part.replacen("generation", "with", 1),
            _ => part.to_owned(),
        }
    };
    source.split("{%").map(replace).collect::<Vec<_>>().join("{%")
}

struct Bounded {
    bytes: Vec<u8>,
    limit: usize,
}

impl io::Write for Bounded {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.bytes.len() + bytes.len() > self.limit {
            return Err(io::ErrorKind::FileTooLarge.into());
        }
        self.bytes.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
