//! What one line of training data says.

use axlane_data::Forms;
use axlane_llm::{Message, Tokenizer};
use serde_json::{Map, Value};

use super::{
    data::Example,
    turns::{answered, turns},
};

pub(super) const COLUMNS: Forms<'_> = &[
    &["text"],
    &["prompt", "completion"],
    &["messages"],
    &["conversations"],
    &["instruction", "output"],
    &["instruction", "response"],
];
pub(super) const FORMS: &str = r#"expected "text", or "prompt" and "completion", or "instruction" and "output", or "messages", or "conversations""#;

/// The names that data sets give a system message beside the turns.
const SYSTEM: [&str; 3] = ["system", "system_message", "system_prompt"];

/// Keys that say how much an example counts, or whether it is a good one. Only `true` or a weight of 1 changes nothing.
const VERDICTS: [&str; 2] = ["kto_tag", "label"];
const WEIGHTS: [&str; 4] = ["loss_scale", "loss_weight", "sample_weight", "weight"];

/// Keys with which other trainers add to a line's text or mask a part of it.
const REFUSED_IN_LINE: [&str; 15] = [
    "assistant_masks",
    "audio",
    "audios",
    "chat_template_kwargs",
    "completion_mask",
    "documents",
    "functions",
    "image",
    "images",
    "input_ids",
    "labels",
    "loss_mask",
    "segments",
    "video",
    "videos",
];

/// What is wrong with one line.
pub(super) type Checked<T> = Result<T, String>;

pub(super) type Fields = Map<String, Value>;

pub(super) enum Record {
    /// A prompt, if any, and what follows it.
    Plain(Option<String>, String),
    /// The turns, and the tools that the assistant may call.
    Conversation(Vec<Message>, Vec<Value>),
}

impl Record {
    /// Without a chat template, a row that is also written out as `text` is taken as that.
    pub(super) fn read(fields: &Fields, has_template: bool) -> Checked<Self> {
        // A table gives every row all its columns, with nothing in the unused ones.
        let is_blank = |key: &str| fields.get(key).is_some_and(|value| value == "");
        let has_other =
            |key: &str| COLUMNS.iter().any(|form| !form.contains(&key) && given(fields, form).count() == form.len());
        let fields =
            &Fields::from_iter(fields.clone().into_iter().filter(|(key, _)| !(is_blank(key) && has_other(key))));
        let mut record = Self::of_form(fields, has_template)?;
        refuse(fields, &REFUSED_IN_LINE)?;
        // A cell is text, whatever it means.
        let says = |value: &Value, words: [&str; 2]| {
            value.as_str().is_some_and(|x| words.iter().any(|word| x.trim().eq_ignore_ascii_case(word)))
        };
        if let Some((key, value)) =
            given(fields, &VERDICTS).find(|(_, value)| **value != true && !says(value, ["true"; 2]))
        {
            return Err(format!(
                "{key:?} is {value}, but only true is implemented: a language model learns every example as a good one. \
                 To learn labels, name an encoder such as BERT"
            ));
        }
        if let Some((key, value)) =
            given(fields, &WEIGHTS).find(|(_, value)| **value != 1.0 && !says(value, ["1", "1.0"]))
        {
            return Err(format!("{key:?} is {value}, but only 1 is implemented: every example counts alike"));
        }
        for (key, value) in given(fields, &["tools", "history"]) {
            let Self::Conversation(turns, tools) = &mut record else {
                return Err(format!(
                    r#"{key:?} needs the chat template, which only turns go through: write "messages""#
                ));
            };
            if key == "tools" {
                *tools = listed(key, value)?;
            } else if !fields.contains_key("instruction") {
                return Err(r#""history" goes only with "instruction"; put its turns among the others"#.into());
            } else {
                let pairs: Vec<[String; 2]> = serde_json::from_value(listed(key, value)?.into())
                    .map_err(|_| r#"expected "history" to be pairs of an instruction and its answer"#)?;
                turns.splice(
                    ..0,
                    pairs
                        .into_iter()
                        .flat_map(|[ask, answer]| [Message::new("user", ask), Message::new("assistant", answer)]),
                );
            }
        }
        for (key, system) in given(fields, &SYSTEM) {
            record.set_system(key, string(key, system)?)?;
        }
        // Data sets often repeat a part of the example under one of these.
        let is_whole_form = field(fields, "prompt").and(field(fields, "completion")).is_some();
        for (key, value) in given(fields, &["prompt", "completion"]) {
            if !is_whole_form && !value.as_str().is_some_and(|part| record.holds(part)) {
                return Err(format!("{key:?} is no part of its text, and would be dropped: {FORMS}"));
            }
        }
        Ok(record)
    }

    fn of_form(fields: &Fields, has_template: bool) -> Checked<Self> {
        let field = |key: &str| field(fields, key);
        let talk = |turns| Ok(Self::Conversation(turns, Vec::new()));
        let answer = ["output", "response"].into_iter().find_map(|key| Some((key, field(key)?)));
        let listed_turns = ["messages", "conversations"].into_iter().find_map(|key| Some((key, field(key)?)));
        let pair = field("prompt").zip(field("completion"));
        if let (Some(instruction), Some((key, answer)), None, None) = (field("instruction"), answer, pair, listed_turns)
            && (has_template || field("text").is_none())
        {
            let parts = given(fields, &["input", "context"]).map(|(key, value)| string(key, value));
            let ask = [filled("instruction", instruction)]
                .into_iter()
                .chain(parts)
                .collect::<Checked<Vec<_>>>()?
                .join("\n\n");
            return talk(vec![Message::new("user", ask), Message::new("assistant", filled(key, answer)?)]);
        }
        match (field("text"), pair, listed_turns) {
            (Some(text), None, None) => Ok(Self::Plain(None, filled("text", text)?)),
            (None, Some((prompt @ Value::Array(_), completion)), None) => {
                let unlearnt = |turn: Message| if turn.is_answer() { turn.with("weight", 0) } else { turn };
                talk(
                    turns("prompt", prompt)?
                        .into_iter()
                        .map(unlearnt)
                        .chain(answered("completion", completion)?)
                        .collect(),
                )
            }
            (None, Some((prompt, completion)), None) => {
                Ok(Self::Plain(Some(string("prompt", prompt)?), filled("completion", completion)?))
            }
            (None, None, Some((key, messages))) => talk(answered(key, messages)?),
            (None, None, None) => {
                let keys = fields.iter().take(8).map(|(key, value)| format!("{key:?} ({})", kind(value)));
                let keys = if fields.is_empty() { "no keys".into() } else { Vec::from_iter(keys).join(", ") };
                Err(format!("{FORMS}; found {keys}. Name other columns with --columns"))
            }
            _ => Err(format!("{FORMS}, but it has more than one of these")),
        }
    }

    fn holds(&self, part: &str) -> bool {
        let part = part.trim();
        match self {
            Self::Plain(prompt, rest) => prompt.iter().chain([rest]).any(|text| text.contains(part)),
            Self::Conversation(turns, _) => turns.iter().any(|turn| turn.content.contains(part)),
        }
    }

    fn set_system(&mut self, key: &str, system: String) -> Checked<()> {
        let is_held = self.holds(&system);
        match self {
            Self::Conversation(turns, _) => {
                match turns.iter().find(|turn| Message::ROLES[..2].contains(&&*turn.role)) {
                    None => turns.insert(0, Message::new("system", system)),
                    Some(turn) if turn.content.trim() == system.trim() => {}
                    Some(turn) => return Err(format!("{key:?} differs from the {} turn; keep one of them", turn.role)),
                }
            }
            Self::Plain(..) if is_held => {}
            Self::Plain(..) => {
                return Err(format!(
                    r#"{key:?} needs the chat template, which only turns go through: write "messages""#
                ));
            }
        }
        Ok(())
    }

    pub(super) fn encode(&self, tokenizer: &Tokenizer) -> Result<Example, axlane_llm::Error> {
        match self {
            Self::Plain(prompt, rest) => {
                let mut tokens = tokenizer.encode(&format!("{}{rest}", prompt.as_deref().unwrap_or_default()))?;
                tokens.extend(tokenizer.eos_token().filter(|eos| tokens.last() != Some(eos)));
                let prompt = prompt.as_deref().map(|prompt| tokenizer.encode(prompt)).transpose()?.unwrap_or_default();
                // A token that spans the prompt's end belongs to the answer.
                let start = prompt.iter().zip(&tokens).take_while(|(a, b)| a == b).count();
                Ok(Example {
                    is_learned: (0..tokens.len()).map(|at| at >= start).collect(),
                    tokens,
                    ..Example::default()
                })
            }
            Self::Conversation(messages, tools) => {
                let example = tokenizer.encode_conversation_with_tools(messages, tools)?;
                Ok(Example { tokens: example.tokens, is_learned: example.is_answer, ..Example::default() })
            }
        }
    }
}

fn field<'a>(fields: &'a Fields, key: &str) -> Option<&'a Value> {
    fields.get(key).filter(|value| !value.is_null())
}

/// Those of the keys that say anything. A table gives every line all its columns, with nothing in the unused ones.
pub(super) fn given<'a>(fields: &'a Fields, keys: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let is_empty = |value: &Value| match value {
        Value::String(text) => ["", "[]", "{}"].contains(&text.trim()),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => value.is_null(),
    };
    let is_wanted = |key: &str| keys.iter().any(|wanted| wanted.eq_ignore_ascii_case(key.trim()));
    fields.iter().filter(move |(key, value)| is_wanted(key) && !is_empty(value)).map(|(key, value)| (&key[..], value))
}

pub(super) fn refuse(fields: &Fields, keys: &[&str]) -> Checked<()> {
    match given(fields, keys).next() {
        Some((key, _)) => Err(format!("{key:?} is not implemented; remove it to train without it")),
        None => Ok(()),
    }
}

pub(super) fn kind(value: &Value) -> &'static str {
    match value {
        Value::Null => "null",
        Value::Bool(_) => "a boolean",
        Value::Number(_) => "a number",
        Value::String(_) => "a string",
        Value::Array(_) => "a list",
        Value::Object(_) => "an object",
    }
}

pub(super) fn string(key: &str, value: &Value) -> Checked<String> {
    value.as_str().map(str::to_owned).ok_or_else(|| format!("expected {key:?} to be a string, found {}", kind(value)))
}

fn filled(key: &str, value: &Value) -> Checked<String> {
    Some(string(key, value)?).filter(|text| !text.is_empty()).ok_or_else(|| format!("{key:?} is empty"))
}

/// A list, or one in JSON as a cell holds it.
pub(super) fn listed(key: &str, value: &Value) -> Checked<Vec<Value>> {
    match value {
        Value::Array(items) => Ok(items.clone()),
        Value::String(text) if text.trim_start().starts_with('[') => {
            serde_json::from_str(text).map_err(|cause| format!("{key:?} is not valid JSON: {cause}"))
        }
        _ => Err(format!("expected {key:?} to be a list, found {}", kind(value))),
    }
}
