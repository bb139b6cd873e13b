//! From JSON Lines or plain text to tokens.

use axlane_llm::{Model, Tokenizer};
use serde_json::Value;

use super::{
    Result,
    record::{Checked, FORMS, Record},
};

/// How many bad lines an error describes.
const SHOWN: usize = 10;

/// One line's tokens.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Example {
    pub(super) tokens: Vec<u32>,
    /// For each token, whether the loss counts its prediction. That of the first never does.
    pub(super) is_learned: Vec<bool>,
}

/// The examples of a file, checked and tokenized.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Dataset {
    pub(super) examples: Vec<Example>,
    length: usize,
    cut: Vec<usize>,
    left_out: Vec<usize>,
    has_conversations: bool,
}

impl Dataset {
    /// Reads JSON Lines. Each is `{"text"}`, `{"prompt", "completion"}` or `{"messages"}`.
    ///
    /// `system` and a turn's `weight` are honoured. Other keys that would change what is learnt, such as `label` or
    /// `tools`, are refused, and the rest are ignored.
    ///
    /// An example keeps its first `length` tokens, or as many as the model's context holds. One that then has nothing
    /// to learn is left out. The error for bad lines lists them by number, and calls the file `name`.
    pub fn parse(name: &str, text: &str, model: &Model, length: usize) -> Result<Self> {
        let (mut data, mut problems) = (Self::empty(model, length)?, Vec::new());
        let length = data.length;
        for (number, line) in (1..).zip(text.split('\n')) {
            // Files that were joined have a byte-order mark at the start of each part.
            let line = line.trim_start_matches('\u{feff}').trim_end();
            if !line.is_empty()
                && let Err(problem) = data.add(number, line, model.tokenizer())
            {
                problems.push(format!("line {number}: {}", axlane_ir::printable(&problem)));
            }
        }
        match &problems[..] {
            [] if !data.examples.is_empty() => Ok(data),
            [] if data.left_out.is_empty() => bail!("{name} has no examples: on each line, {FORMS}"),
            [] => bail!("no answer in {name} starts within the first {length} tokens; raise the length"),
            [only] => bail!("{name}, {only}"),
            _ if text.trim_start_matches('\u{feff}').parse::<Value>().is_ok() => {
                bail!("{name}, line 1: this is one JSON value on many lines; expected JSON Lines, one object to a line")
            }
            all => {
                let more =
                    if all.len() > SHOWN { format!("\n  and {} more", all.len() - SHOWN) } else { String::new() };
                bail!("{name} has {} bad lines:\n  {}{more}", all.len(), all[..all.len().min(SHOWN)].join("\n  "))
            }
        }
    }

    /// Cuts a text into windows of `length` tokens, or as many as the model's context holds. They do not overlap.
    ///
    /// Each starts with the tokenizer's start token, if it adds one to texts. All tokens but a window's first count.
    pub fn from_text(name: &str, text: &str, model: &Model, length: usize) -> Result<Self> {
        let (mut data, tokenizer) = (Self::empty(model, length)?, model.tokenizer());
        let [start, _] = tokenizer.frame()?;
        if data.length <= start.len() {
            bail!("the length must be above the {} tokens that start each text", start.len());
        }
        let windows = tokenizer.encode_bare(text)?;
        let windows = windows.chunks(data.length - start.len()).map(|window| [&start, window].concat());
        data.examples.extend(windows.filter(|tokens| tokens.len() > 1).map(|tokens| {
            let is_learned = (0..tokens.len()).map(|at| at >= start.len().max(1)).collect();
            Example { tokens, is_learned }
        }));
        if data.examples.is_empty() {
            bail!("{name} is too short: it has no token to predict");
        }
        Ok(data)
    }

    fn empty(model: &Model, length: usize) -> Result<Self> {
        let length = length.min(model.config().context_length);
        if length < 2 {
            bail!("the length must be at least 2 tokens, one to read and one to predict");
        }
        let (examples, cut, left_out, has_conversations) = Default::default();
        Ok(Self { examples, length, cut, left_out, has_conversations })
    }

    /// The number of examples.
    pub fn example_count(&self) -> usize {
        self.examples.len()
    }

    /// The number of tokens in them.
    pub fn token_count(&self) -> usize {
        self.examples.iter().map(|example| example.tokens.len()).sum()
    }

    /// The most tokens that an example keeps.
    pub fn length(&self) -> usize {
        self.length
    }

    /// The numbers of the lines that lost their ends to the length.
    pub fn cut_lines(&self) -> &[usize] {
        &self.cut
    }

    /// The numbers of the lines that are left out, because their answers start beyond the length.
    pub fn left_out_lines(&self) -> &[usize] {
        &self.left_out
    }

    /// Whether any line went through the chat template.
    pub fn has_conversations(&self) -> bool {
        self.has_conversations
    }

    fn add(&mut self, number: usize, line: &str, tokenizer: &Tokenizer) -> Checked<()> {
        let record = Record::parse(line)?;
        self.has_conversations |= matches!(record, Record::Conversation(..));
        let Example { mut tokens, mut is_learned } = record.encode(tokenizer).map_err(|cause| cause.to_string())?;
        is_learned.iter_mut().take(1).for_each(|first| *first = false);
        let Some(last) = is_learned.iter().rposition(|&is_learned| is_learned) else {
            return Err("it has no token to learn".into());
        };
        match is_learned.iter().take(self.length).rposition(|&is_learned| is_learned) {
            Some(last_kept) => {
                // What follows the last answer cannot affect the loss.
                tokens.truncate(last_kept + 1);
                is_learned.truncate(last_kept + 1);
                self.examples.push(Example { tokens, is_learned });
                self.cut.extend((last_kept < last).then_some(number));
            }
            None => self.left_out.push(number),
        }
        Ok(())
    }
}
