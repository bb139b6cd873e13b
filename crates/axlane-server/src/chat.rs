//! `/v1/chat/completions`.

use axlane_tasks::llm::{Message, Stop, Token, Tokenizer};
use serde_json::{Value, json};

use crate::{
    State,
    choices::{Choices, MOST_LOGPROBS, Order, Writer, finish_reason},
    parameters::Parameters,
    refusal::{Refusal, Result},
    routes::Place,
    tools::Tools,
};

const MOST_MESSAGES: usize = 4096;

pub(crate) fn submit(state: &State, mut parameters: Parameters, place: Place) -> Result<Choices> {
    let order = Order::read(state, &mut parameters)?;
    let (tokenizer, messages) = (order.engine.tokenizer().clone(), messages(parameters.require("messages")?)?);
    let (tools, schema) = (Tools::read(&mut parameters, &tokenizer)?, parameters.schema()?);
    if schema.is_some() && tools.may_call() {
        return Err(Refusal::parameter(
            "response_format",
            "a schema together with tools that may be called is not implemented",
        ));
    }
    let logprobs = match (parameters.flag("logprobs")?, parameters.within("top_logprobs", 0..=MOST_LOGPROBS)?) {
        (false, Some(1..)) => return Err(Refusal::parameter("top_logprobs", "it needs `logprobs`")),
        (is_on, likeliest) => is_on.then(|| likeliest.unwrap_or(0)),
    };
    let [newer, older] = ["max_completion_tokens", "max_tokens"].map(|key| parameters.within(key, 1..=usize::MAX));
    let settings = parameters.sampling()?.max_tokens(newer?.or(older?).unwrap_or(usize::MAX));
    let settings = settings.logprobs(logprobs).schema(schema.or(tools.schema()?));
    parameters.only("modalities", json!(["text"]))?;
    parameters.finish()?;

    let prompt = tokenizer.encode_prompt_with_tools(&messages, tools.described())?;
    let writer = || -> Box<dyn Writer> {
        let (tokenizer, tools, logprobs) = (tokenizer.clone(), tools.clone(), logprobs.map(|_| Vec::new()));
        Box::new(Answer { tokenizer, tools, logprobs, text: String::new(), given: 0, has_started: false })
    };
    order.submit(
        (state, place),
        (&[prompt], &settings),
        ["chatcmpl-", "chat.completion", "chat.completion.chunk"],
        &writer,
    )
}

fn messages(given: Vec<Value>) -> Result<Vec<Message>> {
    if !(1..=MOST_MESSAGES).contains(&given.len()) {
        return Err(Refusal::parameter("messages", format!("expected 1 to {MOST_MESSAGES} messages")));
    }
    let read = |(index, turn): (usize, &Value)| {
        let refuse = |problem| Refusal::parameter(&format!("messages[{index}]"), problem);
        if let Some(key) = ["audio", "function_call"].into_iter().find(|&key| !turn[key].is_null()) {
            return Err(refuse(format!("{key:?} is not implemented")));
        }
        let mut message = Message::from_json(turn).map_err(|cause| refuse(cause.to_string()))?;
        if message.role == "developer" {
            message.role = "system".into();
        }
        Ok(message)
    };
    given.iter().enumerate().map(read).collect()
}

struct Answer {
    tokenizer: Tokenizer,
    tools: Tools,
    logprobs: Option<Vec<Value>>,
    text: String,
    /// The bytes of the text that the client has.
    given: usize,
    has_started: bool,
}

/// A token's text, and its bytes.
pub(crate) fn spelling(tokenizer: &Tokenizer, token: u32) -> (String, Vec<u8>) {
    let bytes = tokenizer.text_bytes(token).unwrap_or_else(|| tokenizer.spelling(token).unwrap_or_default().into());
    (String::from_utf8_lossy(&bytes).into_owned(), bytes)
}

impl Writer for Answer {
    fn push(&mut self, token: Token) {
        self.text += &token.text;
        let mut entries = token.logprobs.into_iter().map(|(token, logprob)| {
            let (text, bytes) = spelling(&self.tokenizer, token);
            json!({"token": text, "logprob": logprob.max(-9999.0), "bytes": bytes})
        });
        if let Some((mut own, all)) = entries.next().zip(self.logprobs.as_mut()) {
            own["top_logprobs"] = entries.collect();
            all.push(own);
        }
    }

    fn take(&mut self, stop: Option<Stop>, streams: bool) -> Option<Value> {
        let (end, mut calls) = match stop {
            Some(_) => self.tools.calls_in(&self.text).unwrap_or((self.text.len(), Vec::new())),
            None => (self.tools.settled(&self.text), Vec::new()),
        };
        let end = end.max(self.given);
        let text = &self.text[std::mem::replace(&mut self.given, end)..end];
        if stop.is_none() && text.is_empty() && self.has_started {
            return None;
        }
        let mut message = json!({"content": Some(text).filter(|text| calls.is_empty() || !text.is_empty())});
        if !std::mem::replace(&mut self.has_started, true) {
            message["role"] = "assistant".into();
        }
        let reason = if calls.is_empty() { stop.map(finish_reason) } else { Some("tool_calls") };
        if !calls.is_empty() {
            calls.iter_mut().enumerate().filter(|_| streams).for_each(|(index, call)| call["index"] = index.into());
            message["tool_calls"] = calls.into();
        }
        let logprobs = self.logprobs.as_mut().map(|all| json!({"content": std::mem::take(all)}));
        Some(json!({if streams { "delta" } else { "message" }: message, "logprobs": logprobs, "finish_reason": reason}))
    }
}
