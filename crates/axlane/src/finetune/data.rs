//! From JSON Lines to tokens.

use axlane_llm::{Message, Model, Tokenizer};
use serde_json::{Map, Value};

use super::Result;

/// How many bad lines an error describes.
const SHOWN: usize = 10;
const FORMS: &str = r#"expected "text", or "prompt" and "completion", or "messages""#;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// What is wrong with one line.
type Checked<T> = std::result::Result<T, String>;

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
    /// Reads JSON Lines. Each is `{"text"}`, `{"prompt", "completion"}` or `{"messages"}`; other keys are ignored.
    ///
    /// An example keeps its first `length` tokens, or as many as the model's context holds. One that then has nothing
    /// to learn is left out. The error for bad lines lists them by number, and calls the file `name`.
    pub fn parse(name: &str, text: &str, model: &Model, length: usize) -> Result<Self> {
        let length = length.min(model.config().context_length);
        if length < 2 {
            bail!("the length must be at least 2 tokens, one to read and one to predict");
        }
        let (examples, cut, left_out, has_conversations) = Default::default();
        let (mut data, mut problems) = (Self { examples, length, cut, left_out, has_conversations }, Vec::new());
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

enum Record {
    /// A prompt, if any, and what follows it.
    Plain(Option<String>, String),
    /// The turns, and how many of the first are only a prompt.
    Conversation(Vec<Message>, usize),
}

impl Record {
    fn parse(line: &str) -> Checked<Self> {
        let value: Value = line.parse().map_err(|cause: serde_json::Error| {
            format!("not valid JSON: {}", cause.to_string().replace("line 1 column", "column"))
        })?;
        let Value::Object(fields) = value else { return Err(format!("{FORMS} in an object, found {}", kind(&value))) };
        let field = |key: &str| fields.get(key).filter(|value| !value.is_null());
        match (field("text"), field("prompt").zip(field("completion")), field("messages")) {
            (Some(text), None, None) => Ok(Self::Plain(None, filled("text", text)?)),
            (None, Some((prompt @ Value::Array(_), completion)), None) => {
                let (prompt, completion) = (turns("prompt", prompt)?, answered("completion", completion)?);
                Ok(Self::Conversation([&prompt[..], &completion].concat(), prompt.len()))
            }
            (None, Some((prompt, completion)), None) => {
                Ok(Self::Plain(Some(string("prompt", prompt)?), filled("completion", completion)?))
            }
            (None, None, Some(messages)) => Ok(Self::Conversation(answered("messages", messages)?, 0)),
            (None, None, None) => {
                let keys = fields.iter().take(8).map(|(key, value)| format!("{key:?} ({})", kind(value)));
                let keys = if fields.is_empty() { "no keys".into() } else { Vec::from_iter(keys).join(", ") };
                Err(format!("{FORMS}; found {keys}"))
            }
            _ => Err(format!("{FORMS}, but it has more than one of these")),
        }
    }

    fn encode(&self, tokenizer: &Tokenizer) -> std::result::Result<Example, axlane_llm::Error> {
        let (tokens, mut is_learned, prompt) = match self {
            Self::Plain(prompt, rest) => {
                let mut tokens = tokenizer.encode(&format!("{}{rest}", prompt.as_deref().unwrap_or_default()))?;
                tokens.extend(tokenizer.eos_token().filter(|eos| tokens.last() != Some(eos)));
                let all = vec![true; tokens.len()];
                (tokens, all, prompt.as_deref().map(|prompt| tokenizer.encode(prompt)))
            }
            Self::Conversation(messages, prompt) => {
                let example = tokenizer.encode_conversation(messages)?;
                let start = || tokenizer.encode_conversation(&messages[..*prompt]).map(|start| start.tokens);
                (example.tokens, example.is_answer, (*prompt > 0).then(start))
            }
        };
        // A token that spans the prompt's end belongs to the answer.
        let prompt = prompt.transpose()?.unwrap_or_default();
        is_learned[..prompt.iter().zip(&tokens).take_while(|(a, b)| a == b).count()].fill(false);
        Ok(Example { tokens, is_learned })
    }
}

fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

fn string(key: &str, value: &Value) -> Checked<String> {
    value.as_str().map(str::to_owned).ok_or_else(|| format!("expected {key:?} to be a string, found {}", kind(value)))
}

fn filled(key: &str, value: &Value) -> Checked<String> {
    Some(string(key, value)?).filter(|text| !text.is_empty()).ok_or_else(|| format!("{key:?} is empty"))
}

fn turn(fields: &Map<String, Value>) -> Checked<Message> {
    let text = |key: &str| string(key, fields.get(key).ok_or_else(|| format!("it has no {key:?}"))?);
    if fields.get("tool_calls").and_then(Value::as_array).is_some_and(|calls| !calls.is_empty()) {
        return Err("\"tool_calls\" are not implemented".into());
    }
    let role = text("role")?;
    if !ROLES.contains(&role.as_str()) {
        return Err(format!("the role is {role:?}; expected one of {}", ROLES.join(", ")));
    }
    Ok(Message::new(role, text("content")?))
}

fn turns(key: &str, value: &Value) -> Checked<Vec<Message>> {
    let items = value.as_array().ok_or_else(|| format!("expected {key:?} to be a list, found {}", kind(value)))?;
    let read = |(number, item): (usize, &Value)| {
        let fields = item.as_object().ok_or_else(|| format!("expected an object, found {}", kind(item)));
        fields.and_then(turn).map_err(|problem| format!("turn {number} of {key:?}: {problem}"))
    };
    (1..).zip(items).map(read).collect()
}

fn answered(key: &str, value: &Value) -> Checked<Vec<Message>> {
    let has_answer = |turns: &Vec<Message>| turns.iter().any(|turn| turn.role == "assistant");
    Some(turns(key, value)?).filter(has_answer).ok_or_else(|| format!("{key:?} has no turn of the assistant to learn"))
}
