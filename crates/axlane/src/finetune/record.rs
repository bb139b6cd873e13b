//! What one line of training data says.

use axlane_llm::{Message, Tokenizer};
use serde_json::{Map, Value};

use super::data::Example;

pub(super) const FORMS: &str = r#"expected "text", or "prompt" and "completion", or "messages""#;
const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// The names that data sets give a system message beside the turns.
const SYSTEM: [&str; 3] = ["system", "system_message", "system_prompt"];

/// What other trainers call the switch that says whether a turn is learnt.
const SWITCHES: [&str; 4] = ["loss", "train", "training", "weight"];

/// Keys that say how much an example counts, or whether it is a good one. Only `true` or a weight of 1 changes nothing.
const VERDICTS: [&str; 2] = ["kto_tag", "label"];
const WEIGHTS: [&str; 4] = ["loss_scale", "loss_weight", "sample_weight", "weight"];

/// Keys with which other trainers add to a line's text or mask a part of it.
const REFUSED_IN_LINE: [&str; 17] = [
    "assistant_masks",
    "audio",
    "audios",
    "chat_template_kwargs",
    "completion_mask",
    "documents",
    "functions",
    "history",
    "image",
    "images",
    "input_ids",
    "labels",
    "loss_mask",
    "segments",
    "tools",
    "video",
    "videos",
];

/// The same, in a turn.
const REFUSED_IN_TURN: [&str; 14] = [
    "audio",
    "function_call",
    "images",
    "label",
    "loss_mask",
    "loss_scale",
    "mask",
    "masked",
    "reasoning",
    "reasoning_content",
    "refusal",
    "thinking",
    "tool_calls",
    "train_detail",
];

/// What is wrong with one line.
pub(super) type Checked<T> = Result<T, String>;

type Fields = Map<String, Value>;

pub(super) enum Record {
    /// A prompt, if any, and what follows it.
    Plain(Option<String>, String),
    Conversation(Vec<Message>),
}

impl Record {
    pub(super) fn parse(line: &str) -> Checked<Self> {
        let value: Value = line.parse().map_err(|cause: serde_json::Error| {
            format!("not valid JSON: {}", cause.to_string().replace("line 1 column", "column"))
        })?;
        let Value::Object(fields) = value else { return Err(format!("{FORMS} in an object, found {}", kind(&value))) };
        let mut record = Self::of_form(&fields)?;
        refuse(&fields, &REFUSED_IN_LINE)?;
        if let Some((key, value)) = given(&fields, &VERDICTS).find(|(_, value)| **value != true) {
            return Err(format!(
                "{key:?} is {value}, but only true is implemented: every example is learnt as a good one"
            ));
        }
        if let Some((key, value)) = given(&fields, &WEIGHTS).find(|(_, value)| **value != 1.0) {
            return Err(format!("{key:?} is {value}, but only 1 is implemented: every example counts alike"));
        }
        for (key, system) in given(&fields, &SYSTEM) {
            record.set_system(key, string(key, system)?)?;
        }
        // Data sets often repeat a part of the example under one of these.
        let is_whole_form = field(&fields, "prompt").and(field(&fields, "completion")).is_some();
        for (key, value) in given(&fields, &["prompt", "completion"]) {
            if !is_whole_form && !value.as_str().is_some_and(|part| record.holds(part)) {
                return Err(format!("{key:?} is no part of its text, and would be dropped: {FORMS}"));
            }
        }
        Ok(record)
    }

    fn of_form(fields: &Fields) -> Checked<Self> {
        let field = |key: &str| field(fields, key);
        match (field("text"), field("prompt").zip(field("completion")), field("messages")) {
            (Some(text), None, None) => Ok(Self::Plain(None, filled("text", text)?)),
            (None, Some((prompt @ Value::Array(_), completion)), None) => {
                let unlearnt = |turn: Message| if turn.is_answer() { turn.with("weight", 0) } else { turn };
                let prompt = turns("prompt", prompt)?.into_iter().map(unlearnt);
                Ok(Self::Conversation(prompt.chain(answered("completion", completion)?).collect()))
            }
            (None, Some((prompt, completion)), None) => {
                Ok(Self::Plain(Some(string("prompt", prompt)?), filled("completion", completion)?))
            }
            (None, None, Some(messages)) => Ok(Self::Conversation(answered("messages", messages)?)),
            (None, None, None) => {
                let keys = fields.iter().take(8).map(|(key, value)| format!("{key:?} ({})", kind(value)));
                let keys = if fields.is_empty() { "no keys".into() } else { Vec::from_iter(keys).join(", ") };
                Err(format!("{FORMS}; found {keys}"))
            }
            _ => Err(format!("{FORMS}, but it has more than one of these")),
        }
    }

    fn holds(&self, part: &str) -> bool {
        let part = part.trim();
        match self {
            Self::Plain(prompt, rest) => prompt.iter().chain([rest]).any(|text| text.contains(part)),
            Self::Conversation(turns) => turns.iter().any(|turn| turn.content.contains(part)),
        }
    }

    fn set_system(&mut self, key: &str, system: String) -> Checked<()> {
        let is_held = self.holds(&system);
        match self {
            Self::Conversation(turns) => match turns.iter().find(|turn| ROLES[..2].contains(&&*turn.role)) {
                None => turns.insert(0, Message::new("system", system)),
                Some(turn) if turn.content.trim() == system.trim() => {}
                Some(turn) => return Err(format!("{key:?} differs from the {} turn; keep one of them", turn.role)),
            },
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
                Ok(Example { is_learned: (0..tokens.len()).map(|at| at >= start).collect(), tokens })
            }
            Self::Conversation(messages) => {
                let example = tokenizer.encode_conversation(messages)?;
                Ok(Example { tokens: example.tokens, is_learned: example.is_answer })
            }
        }
    }
}

fn field<'a>(fields: &'a Fields, key: &str) -> Option<&'a Value> {
    fields.get(key).filter(|value| !value.is_null())
}

/// Those of the keys that say anything. A table gives every line all its columns, with nothing in the unused ones.
fn given<'a>(fields: &'a Fields, keys: &'a [&str]) -> impl Iterator<Item = (&'a str, &'a Value)> {
    let is_empty = |value: &Value| match value {
        Value::String(text) => ["", "[]", "{}"].contains(&text.trim()),
        Value::Array(items) => items.is_empty(),
        Value::Object(fields) => fields.is_empty(),
        _ => value.is_null(),
    };
    let is_wanted = |key: &str| keys.iter().any(|wanted| wanted.eq_ignore_ascii_case(key.trim()));
    fields.iter().filter(move |(key, value)| is_wanted(key) && !is_empty(value)).map(|(key, value)| (&key[..], value))
}

fn refuse(fields: &Fields, keys: &[&str]) -> Checked<()> {
    match given(fields, keys).next() {
        Some((key, _)) => Err(format!("{key:?} is not implemented; remove it to train without it")),
        None => Ok(()),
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

fn turn(fields: &Fields) -> Checked<Message> {
    let text = |key: &str| string(key, fields.get(key).ok_or_else(|| format!("it has no {key:?}"))?);
    refuse(fields, &REFUSED_IN_TURN)?;
    let role = text("role")?;
    if !ROLES.contains(&role.as_str()) {
        return Err(format!("the role is {role:?}; expected one of {}", ROLES.join(", ")));
    }
    let others = fields.iter().filter(|(key, value)| !["role", "content"].contains(&&key[..]) && !value.is_null());
    let mut turn =
        others.fold(Message::new(role, text("content")?), |turn, (key, value)| turn.with(key, value.clone()));
    for (key, value) in given(fields, &SWITCHES) {
        if *value == 0.0 || *value == false {
            turn = turn.with("weight", 0);
        } else if *value != 1.0 && *value != true {
            return Err(format!("{key:?} is {value}; expected 0 or 1"));
        } else if turn.role != "assistant" {
            return Err(format!("{key:?} is {value}, but only the assistant's turns can be learnt"));
        }
    }
    Ok(turn)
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
    let has_answer = |turns: &Vec<Message>| turns.iter().any(Message::is_answer);
    Some(turns(key, value)?).filter(has_answer).ok_or_else(|| format!("{key:?} has no turn of the assistant to learn"))
}
