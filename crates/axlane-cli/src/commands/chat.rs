use std::{
    ffi::OsString,
    io::{self, IsTerminal},
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use axlane::llm::{Error, Generator, Message, Stop};
use rustyline::{DefaultEditor, error::ReadlineError};

use crate::{
    Result,
    model::{self, ComputeFlags},
    terminal::note,
    writing::{self, WritingFlags},
};

const HELP: &str = "/clear forgets the conversation, and /exit or Ctrl-D ends it. Ctrl-C stops an answer. A last \\ goes on to another line.";

static IS_INTERRUPTED: AtomicBool = AtomicBool::new(false);

#[derive(clap::Args)]
pub(crate) struct Chat {
    #[arg(help = model::LANGUAGE_MODEL_HELP)]
    model: OsString,
    /// A LoRA adapter to apply, in place of any in the model's folder
    #[arg(long, value_name = "DIR")]
    adapter: Option<PathBuf>,
    /// A system message to put before the conversation
    #[arg(long, value_name = "TEXT")]
    system: Option<String>,
    /// The most tokens in an answer
    #[arg(long, default_value_t = 1024, value_name = "N")]
    max_tokens: usize,
    /// Keep what you type in this file, for the arrow keys in later chats
    #[arg(long, value_name = "FILE")]
    history: Option<PathBuf>,
    #[command(flatten)]
    writing: WritingFlags,
    #[command(flatten)]
    compute: ComputeFlags,
}

impl Chat {
    pub(crate) fn execute(self) -> Result {
        let (options, settings) = (self.compute.options()?, self.writing.settings()?.max_tokens(self.max_tokens));
        let model = model::adapted_language_model(&self.model, self.adapter.as_deref())?;
        if !model.tokenizer().has_chat_template() {
            bail!("the model has no chat template; `axlane generate` continues a text with it");
        }
        let (generator, mut editor) = (Generator::new(&model, options)?, DefaultEditor::new()?);
        if let Some(path) = self.history.as_ref().filter(|path| path.exists()) {
            editor.load_history(path)?;
        }
        if io::stdin().is_terminal() {
            ctrlc::set_handler(|| IS_INTERRUPTED.store(true, Relaxed))?;
            note(HELP);
        }
        let mut messages = Vec::from_iter(self.system.iter().map(|text| Message::new("system", text)));
        let opening = messages.len();
        while let Some(text) = read(&mut editor)? {
            editor.add_history_entry(&text)?;
            self.history.iter().try_for_each(|path| editor.append_history(path))?;
            match text.trim() {
                "" => {}
                "/exit" | "/quit" => break,
                "/help" => note(HELP),
                "/clear" => messages.truncate(opening),
                _ => {
                    messages.push(Message::new("user", text));
                    IS_INTERRUPTED.store(false, Relaxed);
                    let stream = match generator.stream(&model.tokenizer().encode_prompt(&messages)?, &settings) {
                        Err(error @ Error::TooLong { .. }) if io::stdin().is_terminal() => {
                            note(&format!("{error}; /clear starts anew"));
                            messages.pop();
                            continue;
                        }
                        stream => stream?,
                    };
                    let answer = writing::print(stream, &|| IS_INTERRUPTED.load(Relaxed))?;
                    match answer.stop {
                        Stop::MaxTokens => note("(cut off by --max-tokens)"),
                        Stop::ContextFull => note("(cut off: the model's context is full; /clear starts anew)"),
                        Stop::Cancelled if !IS_INTERRUPTED.load(Relaxed) => break,
                        _ => {}
                    }
                    messages.push(Message::new("assistant", answer.text));
                }
            }
        }
        Ok(())
    }
}

/// The next message, of one line or several. `None` is the end of the input.
fn read(editor: &mut DefaultEditor) -> Result<Option<String>> {
    let mut text = String::new();
    loop {
        let prompt = if !io::stdin().is_terminal() {
            ""
        } else if text.is_empty() {
            "> "
        } else {
            ". "
        };
        match editor.readline(prompt) {
            Ok(line) => match line.strip_suffix('\\') {
                Some(start) => text += &format!("{start}\n"),
                None => return Ok(Some(text + &line)),
            },
            Err(ReadlineError::Interrupted) => text.clear(),
            Err(ReadlineError::Eof) => return Ok(Some(text).filter(|text| !text.is_empty())),
            Err(cause) => bail!("cannot read standard input: {cause}"),
        }
    }
}
