//! The loop that continues a prompt.

use std::{ops::ControlFlow, sync::Arc, time::Duration};

use axlane_ir::Program;
use axlane_profile::{Profiler, Statistics};
use axlane_runtime::{Options, Session};
use axlane_tensor::{DType, Tensor, TensorView};

use crate::{
    Config, Model, Settings, Tokenizer,
    cache::Cache,
    error::{Error, Result},
    files::Fields,
    recipe::Recipe,
    sample::Sampler,
    stream::TextStream,
};

/// A prompt is read this many tokens at a time, which bounds the mask and the intermediates.
const PROMPT_CHUNK: usize = 256;

/// Continues prompts. Each call has its own cache, so several threads may share one generator.
#[derive(Debug)]
pub struct Generator {
    session: Session,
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
        Ok(Self { session: Session::new(step, options)?, config, tokenizer, defaults: model.generation.clone() })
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
        self.check(prompt)?;
        let Recipe { sampling, penalties } =
            Recipe::new(&self.defaults, settings, self.config.vocab_size, self.tokenizer.end_tokens(), prompt.len())?;
        let mut sampler = Sampler::new(sampling, settings.seed);
        let mut stream = TextStream::after(&self.tokenizer, prompt)?;
        let mut cache = Cache::new(&self.config, self.session.program(), PROMPT_CHUNK, prompt.len())?;
        let (mut cached, mut tokens) = (0, prompt.to_vec());
        let (profiler, mut traces, mut text) = (Profiler::new(), Vec::new(), String::new());
        let mut show = |piece: String| {
            text += &piece;
            if piece.is_empty() { ControlFlow::Continue(()) } else { on_text(&piece) }
        };
        let stop = loop {
            if tokens.len() - prompt.len() == settings.max_tokens {
                break Stop::MaxTokens;
            } else if tokens.len() == self.config.context_length {
                break Stop::ContextFull;
            }
            let token = profiler.record("token", || {
                let mut logits = self.read(&mut cache, &tokens, cached)?;
                penalties.apply(&tokens, logits.as_mut_slice()?);
                sampler.choose(logits.as_slice()?).ok_or(Error::NonFinite(tokens.len()))
            })?;
            profiler.add_tokens(1);
            traces.push(profiler.take_trace());
            cached = tokens.len();
            tokens.push(token);
            if !settings.ignore_end && self.tokenizer.end_tokens().contains(&token) {
                break Stop::EndToken;
            } else if show(stream.push(token)?).is_break() {
                break Stop::Cancelled;
            }
        };
        // Nothing follows, so it does not matter whether the receiver wants more.
        let _ = show(stream.waiting()?);
        let first_token = traces.first().map_or(Duration::ZERO, |trace| trace.duration());
        let decoding = traces.get(1..).and_then(Statistics::of_traces);
        Ok(Generation { tokens: tokens.split_off(prompt.len()), text, stop, first_token, decoding })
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

    /// Adds the tokens from `start` on to the cache, and gives the logits of what follows them.
    fn read(&self, cache: &mut Cache, tokens: &[u32], mut start: usize) -> Result<Tensor> {
        loop {
            let end = tokens.len().min(start + PROMPT_CHUNK);
            cache.reserve(end)?;
            let chunk: Vec<_> = tokens[start..end].iter().map(|&token| i64::from(token)).collect();
            let (shape, positions) = ([1, chunk.len()], Vec::from_iter(start as i64..end as i64));
            let inputs = [
                ("tokens", TensorView::from_slice(&shape, &chunk)?),
                ("positions", TensorView::from_slice(&shape[1..], &positions)?),
            ];
            let outputs = self.session.run_donating(&inputs, &mut cache.donate())?;
            if end == tokens.len() {
                let logits =
                    outputs.into_iter().next().filter(|logits| logits.shape() == [1, 1, self.config.vocab_size]);
                let wrong = "the step program's first output besides the cache must be the last position's logits";
                return logits.ok_or_else(|| Error::Request(wrong.to_owned()));
            }
            start = end;
        }
    }
}
