//! The turns of a conversation.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use crate::error::{Error, Result};

/// One turn of a conversation.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Message {
    /// Who speaks: usually `system`, `user` or `assistant`.
    pub role: String,
    /// What they say.
    pub content: String,
    /// The turn's other keys, such as `name`. The chat template gets them too.
    #[serde(flatten)]
    pub(crate) other: Map<String, Value>,
}

impl Message {
    /// The roles that [`from_json`](Self::from_json) takes.
    pub const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

    /// A turn.
    pub fn new(role: impl Into<String>, content: impl Into<String>) -> Self {
        Self { role: role.into(), content: content.into(), other: Map::new() }
    }

    /// A turn as OpenAI writes it. Its content may be a list of texts, or absent beside `tool_calls`.
    pub fn from_json(turn: &Value) -> Result<Self> {
        Self::read(turn).map_err(Error::Request)
    }

    fn read(turn: &Value) -> Result<Self, String> {
        let mut other = turn.as_object().ok_or("expected an object with a role and a content")?.clone();
        other.retain(|key, value| !value.is_null() && (key != "tool_calls" || *value != json!([])));
        let role = match other.shift_remove("role") {
            Some(Value::String(role)) if Self::ROLES.contains(&&*role) => role,
            Some(role) => return Err(format!("the role is {role}; expected one of {}", Self::ROLES.join(", "))),
            None => return Err("it has no \"role\"".into()),
        };
        let content = match other.shift_remove("content") {
            Some(Value::String(text)) => text,
            Some(Value::Array(parts)) => parts.iter().map(text_of).collect::<Result<_, _>>()?,
            Some(_) => return Err("expected \"content\" to be a string, or a list of texts".into()),
            None if other.contains_key("tool_calls") => String::new(),
            None => return Err("it has no \"content\"".into()),
        };
        if let Some(calls) = other.get_mut("tool_calls") {
            calls.as_array_mut().ok_or("expected \"tool_calls\" to be a list")?.iter_mut().try_for_each(open_call)?;
        }
        Ok(Self { role, content, other })
    }

    /// With one more key for the chat template. A `weight` of 0 also keeps an answer from being
    /// [marked](Tokenizer::encode_conversation).
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.other.insert(key.into(), value.into());
        self
    }

    /// Whether the turn is one of the assistant's that a model should learn.
    pub fn is_answer(&self) -> bool {
        self.role == "assistant" && self.other.get("weight").and_then(Value::as_f64) != Some(0.0)
    }
}

fn text_of(part: &Value) -> Result<&str, String> {
    match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text" | "input_text" | "output_text"), Some(text)) => Ok(text),
        _ => Err(format!("a part of \"content\" has the type {}, and only text is implemented", part["type"])),
    }
}

/// As chat templates take it: OpenAI has the arguments as JSON within a string.
fn open_call(call: &mut Value) -> Result<(), String> {
    if call.get("function").is_none() {
        *call = json!({"type": "function", "function": call.take()});
    }
    if !call["function"]["name"].is_string() {
        return Err("a tool call has no \"name\"".into());
    }
    if let Some(text) = call["function"]["arguments"].as_str() {
        let arguments = text.parse().map_err(|cause| format!("a tool call's arguments are not valid JSON: {cause}"));
        call["function"]["arguments"] = arguments?;
    }
    Ok(())
}
