//! Continuing a prompt on the caller's own thread.

use std::{
    ops::ControlFlow,
    sync::{
        Arc, Weak,
        mpsc::{self, Receiver, Sender, TryRecvError},
    },
    time::Duration,
};

use axlane_ir::Program;
use axlane_profile::Statistics;
use axlane_runtime::{Options, Session};

use crate::{Engine, Event, Limits, Listener, Model, Settings, Stop, error::Result};

/// How long a stream waits for another thread's step before it looks again.
const PATIENCE: Duration = Duration::from_millis(1);

/// Continues prompts with an [`Engine`]. Threads that share a generator, or its clones, share its steps too.
#[derive(Clone, Debug)]
pub struct Generator(Engine);

/// A continuation, and the time that it took.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Generation {
    /// The new tokens, with the end token if there was one.
    pub tokens: Vec<u32>,
    /// Their text, less special tokens and any stop string.
    pub text: String,
    /// Why there are no more.
    pub stop: Stop,
    /// The time to the first token. A generator's first call also compiles the program and packs the weights.
    pub first_token: Duration,
    /// The times of the later tokens, if there were any, and their rate.
    pub decoding: Option<Statistics>,
    /// How many of the prompt's tokens an earlier call had read.
    pub reused: usize,
}

impl From<Engine> for Generator {
    fn from(engine: Engine) -> Self {
        Self(engine)
    }
}

impl Generator {
    /// A generator of the model as it is. Without [byte activations](Options::byte_activations), its cache is `f32` too.
    pub fn new(model: &Model, options: Options) -> Result<Self> {
        Engine::new(model, options, Limits::default()).map(Self)
    }

    /// A generator that runs an edited [step program](Model::step_program), which reads one text at a time.
    pub fn with_program(model: &Model, step: Program, options: Options) -> Result<Self> {
        Engine::with_program(model, step, options, Limits::default()).map(Self)
    }

    /// The session, to profile it.
    pub fn session(&self) -> &Session {
        self.0.session()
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
        Ok(stream.finish())
    }

    /// The same as an iterator over the pieces, which computes each when it is asked for.
    pub fn stream(&self, prompt: &[u32], settings: &Settings) -> Result<Stream> {
        let ((sender, events), interest) = (mpsc::channel(), Arc::new(()));
        self.0.submit(prompt, settings, Forward(sender, Arc::downgrade(&interest)))?;
        let (tokens, text, first_token, decoding, reused) = Default::default();
        let so_far = Generation { tokens, text, stop: Stop::Cancelled, first_token, decoding, reused };
        Ok(Stream { engine: self.0.clone(), events, interest: Some(interest), so_far, times: Vec::new() })
    }
}

struct Forward(Sender<Event>, Weak<()>);

impl Listener for Forward {
    fn hear(&mut self, event: Event) {
        // A stream that has gone is noticed before the next step.
        let _ = self.0.send(event);
    }

    fn has_left(&self) -> bool {
        self.1.strong_count() == 0
    }
}

/// A continuation under way. Each item is a piece of its text, which is never empty. It ends after an error.
#[derive(Debug)]
pub struct Stream {
    engine: Engine,
    events: Receiver<Event>,
    /// It has this for as long as it wants more.
    interest: Option<Arc<()>>,
    so_far: Generation,
    times: Vec<Duration>,
}

impl Stream {
    /// Computes no more tokens.
    pub fn cancel(&mut self) {
        self.interest = None;
    }

    /// Stops, and gives all that there has been.
    pub fn finish(&mut self) -> Generation {
        self.cancel();
        let mut decoding = self.times.get(1..).and_then(Statistics::of_times);
        decoding.iter_mut().for_each(|times| times.tokens_per_second = Some(times.mean.as_secs_f64().recip()));
        Generation { first_token: self.times.first().copied().unwrap_or_default(), decoding, ..self.so_far.clone() }
    }

    /// Waits for at most one step, and gives the text that it settled, which may be none. `None` is the end.
    pub fn advance(&mut self) -> Option<Result<String>> {
        self.interest.as_ref()?;
        let event = match self.events.try_recv() {
            Err(TryRecvError::Disconnected) => return None,
            Err(TryRecvError::Empty) if self.engine.try_step().is_some() => self.events.try_recv().ok(),
            Err(TryRecvError::Empty) => self.events.recv_timeout(PATIENCE).ok(),
            Ok(event) => Some(event),
        };
        match event {
            None => Some(Ok(String::new())),
            Some(Event::Token(token)) => {
                self.times.push(token.time);
                self.so_far.tokens.push(token.id);
                self.so_far.text += &token.text;
                self.so_far.reused = token.reused;
                Some(Ok(token.text))
            }
            Some(Event::End(outcome)) => {
                self.cancel();
                outcome.map(|stop| self.so_far.stop = stop).err().map(Err)
            }
        }
    }
}

impl Iterator for Stream {
    type Item = Result<String>;

    fn next(&mut self) -> Option<Result<String>> {
        std::iter::from_fn(|| self.advance()).find(|piece| !piece.as_ref().is_ok_and(String::is_empty))
    }
}
