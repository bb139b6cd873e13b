//! `/v1/completions`.

use axlane_tasks::llm::{Stop, Token, Tokenizer};
use serde::Deserialize;
use serde_json::{Map, Value, json};

use crate::{
    State,
    chat::spelling,
    choices::{Choices, MOST_LOGPROBS, Order, Writer, finish_reason},
    parameters::Parameters,
    refusal::Result,
    routes::Place,
};

/// OpenAI's default.
const USUAL_TOKENS: usize = 16;

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected a string, a list of tokens, or a list of either")]
enum Prompts {
    Text(String),
    Texts(Vec<String>),
    Tokens(Vec<u32>),
    Lists(Vec<Vec<u32>>),
}

pub(crate) fn submit(state: &State, mut parameters: Parameters, place: Place) -> Result<Choices> {
    let order = Order::read(state, &mut parameters)?;
    let (tokenizer, prompts) = (order.engine.tokenizer().clone(), parameters.require("prompt")?);
    let logprobs = parameters.within("logprobs", 0..=MOST_LOGPROBS)?;
    let settings = parameters.sampling()?.max_tokens(parameters.take("max_tokens")?.unwrap_or(USUAL_TOKENS));
    let settings = settings.logprobs(logprobs).schema(parameters.schema()?);
    [("best_of", json!(1)), ("echo", json!(false)), ("suffix", json!(""))]
        .into_iter()
        .try_for_each(|(key, usual)| parameters.only(key, usual))?;
    parameters.finish()?;

    let prompts = match prompts {
        Prompts::Text(text) => vec![tokenizer.encode(&text)?],
        Prompts::Texts(texts) => texts.iter().map(|text| Ok(tokenizer.encode(text)?)).collect::<Result<_>>()?,
        Prompts::Tokens(tokens) => vec![tokens],
        Prompts::Lists(lists) => lists,
    };
    let writer = || -> Box<dyn Writer> {
        Box::new(Continuation {
            tokenizer: tokenizer.clone(),
            text: String::new(),
            characters: 0,
            logprobs: logprobs.map(|_| Vec::new()),
        })
    };
    order.submit((state, place), (&prompts, &settings), ["cmpl-", "text_completion", "text_completion"], &writer)
}

struct Continuation {
    tokenizer: Tokenizer,
    text: String,
    /// Of all its tokens so far.
    characters: usize,
    /// For each token: its text, its log-probability, the likeliest ones', and its place in the text.
    logprobs: Option<Vec<[Value; 4]>>,
}

impl Writer for Continuation {
    fn push(&mut self, token: Token) {
        self.text += &token.text;
        let mut entries = token
            .logprobs
            .into_iter()
            .map(|(token, logprob)| (spelling(&self.tokenizer, token).0, json!(logprob.max(-9999.0))));
        if let Some(((text, logprob), all)) = entries.next().zip(self.logprobs.as_mut()) {
            // Tokens that are parts of characters may read alike, and the likeliest stands for them.
            let mut likeliest = Map::new();
            for (text, logprob) in entries {
                likeliest.entry(text).or_insert(logprob);
            }
            let end = self.characters + text.chars().count();
            all.push([text.into(), logprob, likeliest.into(), std::mem::replace(&mut self.characters, end).into()]);
        }
    }

    fn take(&mut self, stop: Option<Stop>, _streams: bool) -> Option<Value> {
        if stop.is_none() && self.text.is_empty() {
            return None;
        }
        let logprobs = self.logprobs.as_mut().map(std::mem::take).map(|all| {
            let keys = ["tokens", "token_logprobs", "top_logprobs", "text_offset"].into_iter().enumerate();
            Value::from_iter(
                keys.map(|(column, key)| (key, Value::from_iter(all.iter().map(|row| row[column].clone())))),
            )
        });
        Some(
            json!({"text": std::mem::take(&mut self.text), "logprobs": logprobs, "finish_reason": stop.map(finish_reason)}),
        )
    }
}
