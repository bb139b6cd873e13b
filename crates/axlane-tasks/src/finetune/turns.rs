//! The turns of a conversation, as OpenAI and ShareGPT write them.

use axlane_llm::Message;
use serde_json::{Value, json};

use super::record::{Checked, Fields, given, kind, listed, refuse, string};

pub(super) const ROLES: [&str; 5] = ["system", "developer", "user", "assistant", "tool"];

/// What ShareGPT's `from` calls them.
const SPEAKERS: [(&str, &str); 7] = [
    ("bard", "assistant"),
    ("bing", "assistant"),
    ("chatgpt", "assistant"),
    ("function_call", "assistant"),
    ("gpt", "assistant"),
    ("human", "user"),
    ("observation", "tool"),
];

/// What other trainers call the switch that says whether a turn is learnt.
const SWITCHES: [&str; 4] = ["loss", "train", "training", "weight"];

/// Keys with which other trainers add to a turn's text or mask a part of it.
const REFUSED: [&str; 13] = [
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
    "train_detail",
];

pub(super) fn turns(key: &str, value: &Value) -> Checked<Vec<Message>> {
    let read = |(number, item): (usize, Value)| {
        let fields = item.as_object().ok_or_else(|| format!("expected an object, found {}", kind(&item)));
        fields.and_then(turn).map_err(|problem| format!("turn {number} of {key:?}: {problem}"))
    };
    (1..).zip(listed(key, value)?).map(read).collect()
}

pub(super) fn answered(key: &str, value: &Value) -> Checked<Vec<Message>> {
    let has_answer = |turns: &Vec<Message>| turns.iter().any(Message::is_answer);
    Some(turns(key, value)?).filter(has_answer).ok_or_else(|| format!("{key:?} has no turn of the assistant to learn"))
}

fn turn(fields: &Fields) -> Checked<Message> {
    refuse(fields, &REFUSED)?;
    let is_shared = fields.contains_key("from") && !fields.contains_key("role");
    let keys = if is_shared { ["from", "value"] } else { ["role", "content"] };
    let required = |key: &str| fields.get(key).ok_or_else(|| format!("it has no {key:?}"));
    let speaker = string(keys[0], required(keys[0])?)?;
    let role = SPEAKERS.iter().find(|names| is_shared && names.0 == speaker).map_or(&*speaker, |names| names.1);
    if !ROLES.contains(&role) {
        return Err(format!("the role is {role:?}; expected one of {}", ROLES.join(", ")));
    }
    let calls = given(fields, &["tool_calls"]).next().map(|(key, calls)| listed(key, calls)).transpose()?;
    let (content, calls) = match (fields.get(keys[1]), calls) {
        (None | Some(Value::Null), calls @ Some(_)) => (String::new(), calls),
        (Some(Value::String(text)), None) if speaker == "function_call" => {
            let call = text.parse().map_err(|cause| format!("its call is not valid JSON: {cause}"))?;
            (String::new(), Some(if let Value::Array(calls) = call { calls } else { vec![call] }))
        }
        (_, calls) => (text_of(keys[1], required(keys[1])?)?, calls),
    };
    let others =
        fields.iter().filter(|(key, value)| !keys.contains(&&key[..]) && *key != "tool_calls" && !value.is_null());
    let mut turn = others.fold(Message::new(role, content), |turn, (key, value)| turn.with(key, value.clone()));
    if let Some(calls) = calls {
        turn = turn.with("tool_calls", calls.into_iter().map(tool_call).collect::<Checked<Vec<_>>>()?);
    }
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

/// A string, or OpenAI's list of parts.
fn text_of(key: &str, content: &Value) -> Checked<String> {
    let Value::Array(parts) = content else { return string(key, content) };
    let text = |part: &Value| match (part["type"].as_str(), part["text"].as_str()) {
        (Some("text" | "input_text" | "output_text"), Some(text)) => Ok(text.to_owned()),
        _ => Err(format!("a part of {key:?} has the type {}, and only text is implemented", part["type"])),
    };
    parts.iter().map(text).collect()
}

/// As chat templates take it: OpenAI has the arguments as JSON within a string.
fn tool_call(mut call: Value) -> Checked<Value> {
    if call.get("function").is_none() {
        call = json!({"type": "function", "function": call});
    }
    if !call["function"]["name"].is_string() {
        return Err("a tool call has no \"name\"".into());
    }
    if let Some(text) = call["function"]["arguments"].as_str() {
        let arguments = text.parse().map_err(|cause| format!("a tool call's arguments are not valid JSON: {cause}"));
        call["function"]["arguments"] = arguments?;
    }
    Ok(call)
}
