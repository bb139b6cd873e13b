//! One continuation: from its logits to its next token, and from that to text.

use std::time::Duration;

use super::{Event, Listener, Shared, Stop, Token, alone::Cache, pages::Held};
use crate::{
    Config, Settings,
    error::{Error, Result},
    recipe::{Penalties, Recipe},
    sample::{self, Sampler},
    schema::{Grammar, Grammars},
    stream::{Stops, TextStream},
};

pub(super) struct Request {
    /// The prompt's, and those so far.
    pub(super) tokens: Vec<u32>,
    pub(super) prompt_len: usize,
    /// How many of them have their keys in the cache.
    pub(super) cached: usize,
    pub(super) reused: usize,
    pub(super) held: Option<Held>,
    /// In place of that, for a program without pages.
    pub(super) own_cache: Option<Cache>,
    pub(super) time: Duration,
    pub(super) settings: Settings,
    listener: Box<dyn Listener>,
    has_ended: bool,
    sampler: Sampler,
    penalties: Penalties,
    grammar: Option<Grammar>,
    text: TextStream,
    stops: Stops,
}

impl Request {
    pub(super) fn new(
        shared: &Shared,
        prompt: &[u32],
        settings: &Settings,
        listener: Box<dyn Listener>,
    ) -> Result<Self> {
        let (Config { context_length: limit, vocab_size, .. }, tokenizer) = (&shared.config, &shared.tokenizer);
        if prompt.is_empty() {
            return Err(Error::Request("the prompt is empty, and the model needs a token to start from".to_owned()));
        } else if prompt.len() >= *limit {
            return Err(Error::TooLong { tokens: prompt.len(), limit: *limit });
        } else if let Some(token) = prompt.iter().find(|&&token| token as usize >= *vocab_size) {
            return Err(Error::Request(format!("the prompt has token {token}; the model has {vocab_size}")));
        }
        let Recipe { sampling, penalties } =
            Recipe::new(&shared.defaults, settings, *vocab_size, tokenizer.end_tokens(), prompt.len())?;
        let grammar = settings.schema.as_ref().map(|schema| {
            let grammars = shared.grammars.get_or_init(|| Grammars::new(tokenizer, *vocab_size));
            grammars.as_ref().map_err(String::clone)?.compile(schema)
        });
        Ok(Self {
            tokens: prompt.to_vec(),
            prompt_len: prompt.len(),
            cached: 0,
            reused: 0,
            held: None,
            own_cache: None,
            time: Duration::ZERO,
            settings: settings.clone(),
            listener,
            has_ended: false,
            sampler: Sampler::new(sampling, settings.seed),
            penalties,
            grammar: grammar
                .transpose()
                .map_err(|problem| Error::Request(format!("cannot use the schema: {problem}")))?,
            text: TextStream::after(tokenizer, prompt)?,
            stops: Stops::new(&settings.stop_strings),
        })
    }

    pub(super) fn is_over(&self) -> bool {
        self.has_ended || self.listener.has_left()
    }

    pub(super) fn end(&mut self, outcome: Result<Stop>) {
        self.has_ended = true;
        self.listener.hear(Event::End(outcome));
    }

    /// Takes the logits of what follows all its tokens.
    pub(super) fn advance(&mut self, shared: &Shared, logits: &mut [f32]) {
        match self.choose(shared, logits) {
            Ok((token, stop)) => {
                self.listener.hear(Event::Token(token));
                stop.into_iter().for_each(|stop| self.end(Ok(stop)));
            }
            Err(error) => self.end(Err(error)),
        }
    }

    fn choose(&mut self, shared: &Shared, logits: &mut [f32]) -> Result<(Token, Option<Stop>)> {
        let stuck = |problem| Error::Request(format!("cannot follow the schema: {problem}"));
        let own = self.settings.logprobs.map(|count| (count, logits.to_vec()));
        self.penalties.apply(&self.tokens, logits);
        self.grammar.as_mut().map(|grammar| grammar.restrict(logits)).transpose().map_err(stuck)?;
        let id = self.sampler.choose(logits).ok_or(Error::NonFinite(self.tokens.len()))?;
        self.tokens.push(id);

        let is_end = !self.settings.ignore_end && shared.tokenizer.end_tokens().contains(&id);
        let is_whole =
            self.grammar.as_mut().filter(|_| !is_end).map(|grammar| grammar.advance(id)).transpose().map_err(stuck)?;
        let stops = [
            (is_end || is_whole == Some(true), Stop::EndToken),
            (self.tokens.len() - self.prompt_len == self.settings.max_tokens, Stop::MaxTokens),
            (self.tokens.len() == shared.config.context_length, Stop::ContextFull),
        ];
        let stop = stops.into_iter().find(|stop| stop.0).map(|stop| stop.1);
        let mut text = if is_end { String::new() } else { self.text.push(id)? };
        if stop.is_some() {
            text += &self.text.waiting()?;
        }
        let (text, has_stopped) = self.stops.pass(&text, stop.is_some());
        let logprobs = own.map_or_else(Vec::new, |(count, logits)| sample::logprobs(&logits, id, count));
        let token = Token { id, text, logprobs, time: std::mem::take(&mut self.time), reused: self.reused };
        Ok((token, has_stopped.then_some(Stop::StopString).or(stop)))
    }
}
