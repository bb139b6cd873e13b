//! The turns of a conversation, as OpenAI and ShareGPT write them.

use axlane_llm::Message;
use serde_json::{Value, json};

use super::record::{Checked, Fields, given, kind, listed, refuse, string};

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
    let mut usual = fields.clone();
    if let Some(speaker) = fields.get("from").filter(|_| !fields.contains_key("role")) {
        let (speaker, content) = (string("from", speaker)?, usual.shift_remove("value").ok_or("it has no \"value\"")?);
        usual.shift_remove("from");
        usual.insert(
            "role".into(),
            SPEAKERS.iter().find(|names| names.0 == speaker).map_or(&*speaker, |names| names.1).into(),
        );
        match content.as_str().filter(|_| speaker == "function_call") {
            Some(text) => {
                let call: Value = text.parse().map_err(|cause| format!("its call is not valid JSON: {cause}"))?;
                usual.insert("tool_calls".into(), if call.is_array() { call } else { json!([call]) })
            }
            None => usual.insert("content".into(), content),
        };
    }
    if let Some(calls) = fields.get("tool_calls") {
        usual["tool_calls"] =
            given(fields, &["tool_calls"]).next().map_or(Ok(Vec::new()), |_| listed("tool_calls", calls))?.into();
    }
    let mut turn = Message::from_json(&usual.into()).map_err(|cause| cause.to_string())?;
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
