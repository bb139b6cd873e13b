//! The loop that continues a prompt.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use axlane_ir::Program;
use axlane_profile::{Profiler, Statistics, Trace};
use axlane_runtime::{Options, Session};
use axlane_tensor::{DType, Tensor, TensorView};

use crate::{
    Config, Model, Settings, Tokenizer,
    cache::Cache,
    error::{Error, Result},
    recipe::{Penalties, Recipe},
    sample::Sampler,
    stream::TextStream,
};
use axlane_models::Fields;

/// A prompt is read this many tokens at a time, which bounds the mask and the intermediates.
const PROMPT_CHUNK: usize = 256;

/// Continues prompts. Each call has its own cache, so several threads may share one generator.
///
/// Clones share its session.
#[derive(Clone, Debug)]
pub struct Generator {
    session: Arc<Session>,
    config: Config,
    tokenizer: Tokenizer,
    defaults: Arc<Fields>,
}

/// Why generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model gave one of its [end tokens](Tokenizer::end_tokens).
    EndToken,
    /// It gave as many tokens as were asked for.
    MaxTokens,
    /// The prompt and the tokens fill the model's context.
    ContextFull,
    /// The receiver of the text asked for no more.
    Cancelled,
}

impl Stop {
    /// As `end_token`.
    pub fn name(self) -> &'static str {
        match self {
            Self::EndToken => "end_token",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
            Self::Cancelled => "cancelled",
        }
    }
}

/// A continuation, and the time that it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// The new tokens, with the end token if there was one.
    pub tokens: Vec<u32>,
    /// Their text, less special tokens.
    pub text: String,
    /// Why there are no more.
    pub stop: Stop,
    /// The time to the first token. A generator's first call also compiles the program and packs the weights.
    pub first_token: Duration,
    /// The times of the later tokens, if there were any, and their rate.
    pub decoding: Option<Statistics>,
}

impl Generator {
    /// A generator of the model as it is. Without [byte activations](Options::byte_activations), its cache is `f32` too.
    pub fn new(model: &Model, options: Options) -> Result<Self> {
        let step =
            if options.has_byte_activations() { model.step_program() } else { model.step_program_with(DType::F32) };
        Self::with_program(model, step?, options)
    }

    /// A generator that runs an edited [step program](Model::step_program).
    pub fn with_program(model: &Model, step: Program, options: Options) -> Result<Self> {
        let (config, tokenizer) = (model.config().clone(), model.tokenizer().clone());
        Ok(Self { session: Session::new(step, options)?.into(), config, tokenizer, defaults: model.generation.clone() })
    }

    /// The session, to profile it.
    pub fn session(&self) -> &Session {
        &self.session
    }

    /// Continues `prompt`, and gives `on_text` each piece of text as soon as its characters are whole.
    pub fn generate(
        &self,
        prompt: &[u32],
        settings: &Settings,
        on_text: &mut dyn FnMut(&str) -> ControlFlow<()>,
    ) -> Result<Generation> {
        let mut stream = self.stream(prompt, settings)?;
        while let Some(piece) = stream.next() {
            if on_text(&piece?).is_break() {
                stream.cancel();
            }
        }
        stream.finish()
    }

    /// The same as an iterator over the pieces, which computes each when it is asked for.
    pub fn stream(&self, prompt: &[u32], settings: &Settings) -> Result<Stream> {
        self.check(prompt)?;
        let Recipe { sampling, penalties } =
            Recipe::new(&self.defaults, settings, self.config.vocab_size, self.tokenizer.end_tokens(), prompt.len())?;
        Ok(Stream {
            generator: self.clone(),
            settings: settings.clone(),
            sampler: Sampler::new(sampling, settings.seed),
            penalties,
            cache: None,
            cached: 0,
            tokens: prompt.to_vec(),
            prompt_len: prompt.len(),
            decoder: TextStream::after(&self.tokenizer, prompt)?,
            text: String::new(),
            profiler: Profiler::new(),
            traces: Vec::new(),
            stop: None,
            has_ended: false,
        })
    }

    fn check(&self, prompt: &[u32]) -> Result<()> {
        let Config { context_length: limit, vocab_size, .. } = self.config;
        if prompt.is_empty() {
            return Err(Error::Request("the prompt is empty, and the model needs a token to start from".to_owned()));
        } else if prompt.len() >= limit {
            return Err(Error::TooLong { tokens: prompt.len(), limit });
        }
        match prompt.iter().find(|&&token| token as usize >= vocab_size) {
            Some(token) => Err(Error::Request(format!("the prompt has token {token}; the model has {vocab_size}"))),
            None => Ok(()),
        }
    }

    /// The logits of what follows `tokens`, of which the first `cached` are in the cache. The others join them.
    fn read(&self, cache: &mut Option<Cache>, tokens: &[u32], mut cached: usize) -> Result<Tensor> {
        let (program, length) = (self.session.program(), [tokens.len() as i64]);
        let ids = |tokens: &[u32]| Vec::from_iter(tokens.iter().map(|&token| i64::from(token)));
        let checked = |outputs: Vec<Tensor>| {
            let logits = outputs.into_iter().next().filter(|logits| logits.shape() == [1, 1, self.config.vocab_size]);
            let wrong = "the step program's first output besides the cache must be the last position's logits";
            logits.ok_or_else(|| Error::Request(wrong.to_owned()))
        };
        if program.find("input_ids").is_some() {
            let (shape, values) = ([1, tokens.len()], [ids(tokens), vec![1; tokens.len()]]);
            let [ids, mask] = values.each_ref().map(|values| TensorView::from_slice(&shape, values));
            return checked(self.session.run(&[("input_ids", ids?), ("attention_mask", mask?)])?);
        }
        if self.config.rotation_changes_after.is_some_and(|limit| (cached..tokens.len()).contains(&limit)) {
            (*cache, cached) = (None, 0);
        }
        let cache = match cache {
            Some(cache) => cache,
            None => cache.insert(Cache::new(&self.config, program, PROMPT_CHUNK, tokens.len())?),
        };
        loop {
            let end = tokens.len().min(cached + PROMPT_CHUNK);
            cache.reserve(end)?;
            let (chunk, positions) = (ids(&tokens[cached..end]), Vec::from_iter(cached as i64..end as i64));
            let shape = [1, chunk.len()];
            let inputs = [
                ("tokens", TensorView::from_slice(&shape, &chunk)?),
                ("positions", TensorView::from_slice(&shape[1..], &positions)?),
                ("length", TensorView::from_slice(&[], &length)?),
            ];
            let inputs = &inputs[..2 + usize::from(program.find("length").is_some())];
            let outputs = self.session.run_donating(inputs, &mut cache.donate())?;
            if end == tokens.len() {
                return checked(outputs);
            }
            cached = end;
        }
    }
}

/// A continuation under way. Each item is a piece of its text, which is never empty. It ends after an error.
pub struct Stream {
    generator: Generator,
    settings: Settings,
    sampler: Sampler,
    penalties: Penalties,
    cache: Option<Cache>,
    cached: usize,
    tokens: Vec<u32>,
    prompt_len: usize,
    decoder: TextStream,
    text: String,
    profiler: Profiler,
    traces: Vec<Trace>,
    stop: Option<Stop>,
    /// Whether the text that still waited at the stop has been given too.
    has_ended: bool,
}

impl Stream {
    /// Computes no more tokens.
    pub fn cancel(&mut self) {
        self.stop.get_or_insert(Stop::Cancelled);
    }

    /// Stops, and gives all that there has been.
    pub fn finish(&mut self) -> Result<Generation> {
        self.cancel();
        self.next().transpose()?;
        Ok(Generation {
            tokens: self.tokens[self.prompt_len..].to_vec(),
            text: self.text.clone(),
            stop: self.stop.unwrap_or(Stop::Cancelled),
            first_token: self.traces.first().map_or(Duration::ZERO, |trace| trace.duration()),
            decoding: self.traces.get(1..).and_then(Statistics::of_traces),
        })
    }

    /// The text that one more token completes, which may be none.
    fn advance(&mut self) -> Result<String> {
        let Self { generator, settings, sampler, penalties, cache, tokens, .. } = self;
        if tokens.len() - self.prompt_len == settings.max_tokens {
            self.stop.get_or_insert(Stop::MaxTokens);
        } else if tokens.len() == generator.config.context_length {
            self.stop.get_or_insert(Stop::ContextFull);
        }
        if self.stop.is_some() {
            (self.has_ended, *cache) = (true, None);
            return self.decoder.waiting();
        }
        let token = self.profiler.record("token", || {
            let mut logits = generator.read(cache, tokens, self.cached)?;
            penalties.apply(tokens, logits.as_mut_slice()?);
            sampler.choose(logits.as_slice()?).ok_or(Error::NonFinite(tokens.len()))
        })?;
        self.profiler.add_tokens(1);
        self.traces.push(self.profiler.take_trace());
        self.cached = tokens.len();
        tokens.push(token);
        if !settings.ignore_end && generator.tokenizer.end_tokens().contains(&token) {
            self.stop = Some(Stop::EndToken);
            return Ok(String::new());
        }
        self.decoder.push(token)
    }
}

impl Iterator for Stream {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        while !self.has_ended {
            match self.advance() {
                Ok(piece) if piece.is_empty() => {}
                piece => return Some(piece.inspect(|piece| self.text += piece).inspect_err(|_| self.has_ended = true)),
            }
        }
        None
    }
}

impl std::fmt::Debug for Stream {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Stream").field("text", &self.text).field("stop", &self.stop).finish_non_exhaustive()
    }
}
