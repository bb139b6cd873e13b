//! Many continuations at once. Each step reads a token of every one under way, and a part of the prompts that wait.

mod alone;
mod pages;
mod request;
mod schedule;

use std::{
    fmt,
    sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, TryLockError},
    time::Duration,
};

use axlane_ir::{PAGE, Program};
use axlane_models::Fields;
use axlane_runtime::{Options, Session};
use axlane_tensor::DType;

use self::{pages::PagedCache, request::Request, schedule::Schedule};
use crate::{
    Config, Model, Settings, Tokenizer,
    error::{Error, Result},
    schema::Grammars,
};

/// How much an [`Engine`] takes on. Start from `Limits::default()`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Limits {
    /// The requests that are under way at once; 32. The others wait.
    pub requests: usize,
    /// The tokens that the cache holds, of all requests together. Up to this, it keeps finished texts for requests that
    /// start alike. Without a limit, as by default, it grows only for requests under way.
    pub cache_tokens: Option<usize>,
}

impl Default for Limits {
    fn default() -> Self {
        Self { requests: 32, cache_tokens: None }
    }
}

/// Why generation ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Stop {
    /// The model gave one of its [end tokens](Tokenizer::end_tokens), or finished its [schema](Settings::schema).
    EndToken,
    /// It wrote one of the [stop strings](Settings::stop_strings).
    StopString,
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
            Self::StopString => "stop_string",
            Self::MaxTokens => "max_tokens",
            Self::ContextFull => "context_full",
            Self::Cancelled => "cancelled",
        }
    }
}

/// One generated token.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Token {
    /// Its number.
    pub id: u32,
    /// The text that it settles. A part of a character, or what may become a stop string, waits for a later token.
    pub text: String,
    /// If [asked for](Settings::logprobs), itself and then the likeliest tokens, each with the logarithm of its probability.
    pub logprobs: Vec<(u32, f32)>,
    /// The time of the engine's steps since the token before, or since the request came.
    pub time: Duration,
    /// How many of the prompt's tokens were found in the cache.
    pub reused: usize,
}

/// What becomes of a request: some tokens, and then its end.
#[derive(Debug)]
pub enum Event {
    /// The next token.
    Token(Token),
    /// There are no more.
    End(Result<Stop>),
}

/// Gets the events of one request, on the thread that calls [`Engine::step`]. It must not wait.
pub trait Listener: Send {
    /// Takes the next event.
    fn hear(&mut self, event: Event);

    /// Whether nobody wants more. The request is then dropped.
    fn has_left(&self) -> bool {
        false
    }
}

impl<F: FnMut(Event) + Send> Listener for F {
    fn hear(&mut self, event: Event) {
        self(event);
    }
}

/// Continues many prompts together. Any thread may submit one, and any may step. Clones are the same engine.
///
/// A request's tokens and log-probabilities have the same bits whatever runs beside it, and whatever ran before.
///
/// ```
/// use axlane_llm::{Engine, Event, Limits, Model, Settings};
///
/// # let folder = tempfile::tempdir()?;
/// # axlane_llm::testing::TinyModel::new().write(folder.path())?;
/// let model = Model::open(folder.path())?;
/// let engine = Engine::new(&model, Default::default(), Limits::default())?;
/// for prompt in ["The tide", "The lamp"] {
///     engine.submit(&model.tokenizer().encode(prompt)?, &Settings::default().max_tokens(4), move |event| {
///         if let Event::Token(token) = event {
///             println!("{prompt}: {}", token.text);
///         }
///     })?;
/// }
/// while engine.step() {}
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[derive(Clone)]
pub struct Engine(Arc<Shared>);

struct Shared {
    session: Session,
    /// Its context is no longer than the cache.
    config: Config,
    tokenizer: Tokenizer,
    defaults: Arc<Fields>,
    grammars: OnceLock<Result<Grammars, String>>,
    limits: Limits,
    /// Apart from the schedule, so that submitting never waits for a step.
    arrivals: Mutex<Vec<Request>>,
    schedule: Mutex<Schedule>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Engine {
    /// An engine of the model as it is. Without [byte activations](Options::byte_activations), its cache is `f32` too.
    pub fn new(model: &Model, options: Options, limits: Limits) -> Result<Self> {
        Self::with_program(model, model.engine_program(options.has_byte_activations())?, options, limits)
    }

    /// An engine of the same model with another adapter. The two share their threads and packed weights.
    pub fn sibling(&self, model: &Model) -> Result<Self> {
        let program = model.engine_program(self.0.session.options().has_byte_activations())?;
        Self::with_session(model, self.0.session.sibling(program)?, self.0.limits)
    }

    pub(crate) fn with_program(model: &Model, program: Program, options: Options, limits: Limits) -> Result<Self> {
        // Strassen's product would make a row depend on its neighbour.
        Self::with_session(model, Session::new(program, options.winograd(false))?, limits)
    }

    fn with_session(model: &Model, session: Session, limits: Limits) -> Result<Self> {
        if limits.requests == 0 || limits.cache_tokens.is_some_and(|tokens| tokens < PAGE) {
            return Err(Error::Request(format!("an engine needs room for a request, and a cache of {PAGE} tokens")));
        }
        let mut config = model.config().clone();
        config.context_length = config.context_length.min(limits.cache_tokens.unwrap_or(usize::MAX));
        let key_type =
            session.program().find("past.0.keys").map_or(DType::F32, |keys| session.program().type_of(keys).dtype);
        let cache = session.program().find("picked").map(|_| PagedCache::new(&config, key_type, limits.cache_tokens));
        let schedule = Schedule::new(cache.transpose()?, limits.requests).into();
        let (tokenizer, defaults, (grammars, arrivals)) =
            (model.tokenizer().clone(), model.generation.clone(), Default::default());
        Ok(Self(Arc::new(Shared { session, config, tokenizer, defaults, grammars, limits, arrivals, schedule })))
    }

    /// Checks a request, and adds it to those that wait. `listener` hears its events during later steps.
    pub fn submit(&self, prompt: &[u32], settings: &Settings, listener: impl Listener + 'static) -> Result<()> {
        let request = Request::new(&self.0, prompt, settings, Box::new(listener))?;
        lock(&self.0.arrivals).push(request);
        Ok(())
    }

    /// Runs the model once, for as many requests as fit. Says whether there were any.
    pub fn step(&self) -> bool {
        self.step_in(lock(&self.0.schedule))
    }

    /// The same, unless another thread is at it.
    pub(crate) fn try_step(&self) -> Option<bool> {
        match self.0.schedule.try_lock() {
            Ok(schedule) => Some(self.step_in(schedule)),
            Err(TryLockError::Poisoned(schedule)) => Some(self.step_in(schedule.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    fn step_in(&self, mut schedule: MutexGuard<'_, Schedule>) -> bool {
        if self.0.schedule.is_poisoned() {
            schedule.abandon();
            self.0.schedule.clear_poison();
        }
        schedule.step(&self.0)
    }

    /// The most tokens in a prompt and its continuation: the model's context, unless the cache is smaller.
    pub fn context_length(&self) -> usize {
        self.0.config.context_length
    }

    /// The model's tokenizer.
    pub fn tokenizer(&self) -> &Tokenizer {
        &self.0.tokenizer
    }

    /// The session, to profile it.
    pub fn session(&self) -> &Session {
        &self.0.session
    }
}

impl fmt::Debug for Engine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Engine").field("config", &self.0.config).field("limits", &self.0.limits).finish_non_exhaustive()
    }
}
