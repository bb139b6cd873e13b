//! The functions that a model may call, and its calls.
//!
//! A call is a JSON object of a `name` and its `arguments` or `parameters`. Models write them between `<tool_call>` tags
//! after any text, or as the whole answer, alone or in a list.

use std::sync::Arc;

use axlane_tasks::llm::{Message, Tokenizer};
use serde_json::{Deserializer, Value, json};

use crate::{
    choices::new_id,
    parameters::{Parameters, small_schema},
    refusal::{Refusal, Result},
};

const TAGS: [&str; 2] = ["<tool_call>", "</tool_call>"];
const MOST_TOOLS: usize = 128;

#[derive(Clone)]
pub(crate) struct Tools {
    described: Arc<[Value]>,
    /// The positions of those that may be called.
    allowed: Vec<usize>,
    must_call: bool,
    may_call_several: bool,
}

impl Tools {
    pub(crate) fn read(parameters: &mut Parameters, tokenizer: &Tokenizer) -> Result<Self> {
        let described: Vec<Value> = parameters.take("tools")?.unwrap_or_default();
        if described.len() > MOST_TOOLS
            || !described.iter().all(|tool| tool["type"] == "function" && tool["function"]["name"].is_string())
        {
            return Err(Refusal::parameter(
                "tools",
                format!("expected at most {MOST_TOOLS}, each of the type function and with a name"),
            ));
        }
        let (choice, all) =
            (parameters.take::<Value>("tool_choice")?.unwrap_or_else(|| "auto".into()), 0..described.len());
        let (allowed, must_call): (Vec<_>, _) = match choice.as_str() {
            Some("none") => (Vec::new(), false),
            Some(word @ ("auto" | "required")) => (all.collect(), word == "required"),
            _ => (
                all.filter(|&at| {
                    choice["type"] == "function" && described[at]["function"]["name"] == choice["function"]["name"]
                })
                .collect(),
                true,
            ),
        };
        if must_call && allowed.is_empty() {
            return Err(Refusal::parameter(
                "tool_choice",
                "expected none, auto, or with `tools`, required or one of those functions",
            ));
        } else if !must_call && allowed.iter().any(|&at| described[at]["function"]["strict"] == true) {
            return Err(Refusal::parameter(
                "tools",
                "`strict` is implemented only for a `tool_choice` that requires a call",
            ));
        } else if !must_call && !allowed.is_empty() && !writes_json_calls(tokenizer) {
            return Err(Refusal::parameter("tools", "this model's chat template does not write calls as JSON"));
        }
        let may_call_several = parameters.take("parallel_tool_calls")?.unwrap_or(true);
        // With none allowed, a model that was shown them would write calls as text.
        Ok(Self {
            described: if allowed.is_empty() { [].into() } else { described.into() },
            allowed,
            must_call,
            may_call_several,
        })
    }

    pub(crate) fn described(&self) -> &[Value] {
        &self.described
    }

    pub(crate) fn may_call(&self) -> bool {
        !self.allowed.is_empty()
    }

    fn functions(&self) -> impl Iterator<Item = &Value> {
        self.allowed.iter().map(|&at| &self.described[at]["function"])
    }

    /// That of one call, if the answer must be one.
    pub(crate) fn schema(&self) -> Result<Option<Value>> {
        let call = |(index, function): (usize, &Value)| {
            let mut arguments = function
                .get("parameters")
                .filter(|schema| schema.is_object())
                .cloned()
                .unwrap_or(json!({"additionalProperties": false}));
            // With an identity of its own, its references still point into it.
            arguments["$id"] = format!("urn:tool:{index}").into();
            arguments["type"] = "object".into();
            let properties = json!({"name": {"const": function["name"]}, "arguments": arguments});
            json!({"type": "object", "properties": properties, "required": ["name", "arguments"], "additionalProperties": false})
        };
        self.must_call
            .then(|| small_schema("tools", json!({"anyOf": Vec::from_iter(self.functions().enumerate().map(call))})))
            .transpose()
    }

    /// How much of an unfinished answer is surely no part of a call.
    pub(crate) fn settled(&self, text: &str) -> usize {
        if !self.may_call() {
            return text.len();
        } else if text.trim_start().starts_with(['{', '[']) {
            return 0;
        }
        let may_be_tag = |&at: &usize| text[at..].starts_with(TAGS[0]) || TAGS[0].starts_with(&text[at..]);
        text[..text.match_indices('<').map(|(at, _)| at).find(may_be_tag).unwrap_or(text.len())].trim_end().len()
    }

    /// Where the text of a whole answer ends, and the calls that make up all the rest.
    pub(crate) fn calls_in(&self, text: &str) -> Option<(usize, Vec<Value>)> {
        let (end, mut calls) = (self.settled(text), Vec::new());
        let mut rest = &text[end..];
        loop {
            rest = rest.trim_start_matches(|character: char| character.is_whitespace() || character == ';');
            if let Some(after) = TAGS.iter().find_map(|tag| rest.strip_prefix(tag)) {
                rest = after;
                continue;
            }
            let mut values = Deserializer::from_str(rest).into_iter();
            match values.next().transpose().ok()? {
                Some(Value::Array(several)) => calls.extend(several),
                Some(one) => calls.push(one),
                None => break,
            }
            rest = &rest[values.byte_offset()..];
        }
        let call = |call: &Value| {
            let name = self.functions().map(|function| &function["name"]).find(|name| **name == call["name"])?;
            let arguments = call
                .get("arguments")
                .or(call.get("parameters"))
                .map_or("{}".into(), |given| given.as_str().map_or_else(|| given.to_string(), str::to_owned));
            // Mistral's template takes only nine letters and digits.
            Some(json!({"id": new_id("")[..9], "type": "function", "function": {"name": name, "arguments": arguments}}))
        };
        let calls: Vec<_> =
            calls.iter().take(if self.may_call_several { usize::MAX } else { 1 }).map(call).collect::<Option<_>>()?;
        (!calls.is_empty()).then_some((end, calls))
    }
}

fn writes_json_calls(tokenizer: &Tokenizer) -> bool {
    let call = json!({"id": "a00000000", "type": "function", "function": {"name": "probe", "arguments": {"x": 1}}});
    let turns = [Message::new("user", "a"), Message::new("assistant", "").with("tool_calls", json!([call]))];
    // A template that fails on this may still take the request.
    tokenizer.render_chat(&turns, false).map_or(true, |text| text.replace(' ', "").contains(r#""name":"probe""#))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn tools() -> Tools {
        let described = [json!({"function": {"name": "tide"}})].into();
        Tools { described, allowed: vec![0], must_call: false, may_call_several: true }
    }

    #[test]
    fn calls_are_found_in_each_form_and_never_streamed_as_text() {
        let call = r#"{"name": "tide", "arguments": {"at": "</tool_call>"}}"#;
        for (text, before, count) in [
            (format!("One < two. \n<tool_call>\n{call}\n</tool_call>\n<tool_call>{call}</tool_call>"), "One < two.", 2),
            (format!(" [{call}, {call}]"), "", 2),
            (call.replace("arguments", "parameters"), "", 1),
        ] {
            let (end, calls) = tools().calls_in(&text).unwrap();
            assert_eq!((&text[..end], calls.len()), (before, count));
            assert_eq!(calls[0]["function"]["arguments"], r#"{"at":"</tool_call>"}"#);
            assert!((0..text.len()).all(|length| tools().settled(&text[..length]) <= end));
        }
    }

    #[test]
    fn anything_else_stays_text() {
        for text in
            ["Hello ", "[1]", r#"{"name": "other"}"#, r#"<tool_call>{"name": "tide""#, r#"{"name": "tide"} and so"#]
        {
            assert_eq!(tools().calls_in(text), None);
        }
    }
}
