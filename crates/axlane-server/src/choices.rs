//! The continuations of one request, from the engine to the client: whole, or as server-sent events.

use std::{
    convert::Infallible,
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use axlane_tasks::llm::{Engine, Event, Listener, Settings, Stop, Token};
use axum::{
    Json,
    response::{IntoResponse, Response, Sse, sse},
};
use futures_util::{StreamExt, stream};
use serde_json::{Value, json};
use tokio::sync::mpsc::{self, UnboundedReceiver, UnboundedSender};

use crate::{
    Model, Served, State,
    metrics::{self, Metrics, label},
    parameters::Parameters,
    refusal::{Refusal, Result},
    routes::Place,
};

/// The continuations that one request may ask for, of all its prompts.
pub(crate) const MOST_CHOICES: usize = 16;
pub(crate) const MOST_LOGPROBS: usize = 20;

/// How an endpoint writes one choice.
pub(crate) trait Writer: Send {
    /// Takes the next token.
    fn push(&mut self, token: Token);

    /// What has come since the last call. There is no more after a `stop`. Unless it `streams`, that is the only call.
    fn take(&mut self, stop: Option<Stop>, streams: bool) -> Option<Value>;
}

pub(crate) fn finish_reason(stop: Stop) -> &'static str {
    if matches!(stop, Stop::MaxTokens | Stop::ContextFull) { "length" } else { "stop" }
}

pub(crate) fn new_id(prefix: &str) -> String {
    format!("{prefix}{:016x}", RandomState::new().hash_one(()))
}

/// The engine that a request names, and how it wants its choices.
pub(crate) struct Order {
    name: String,
    pub(crate) engine: Engine,
    count: usize,
    seed: Option<u64>,
    streams: bool,
    streams_usage: bool,
}

impl Order {
    pub(crate) fn read(state: &State, parameters: &mut Parameters) -> Result<Self> {
        let engine = |model: &Model| if let Model::Language(engine) = model { Some(engine.clone()) } else { None };
        let (name, engine) =
            Served::find(&state.models, parameters.take::<String>("model")?.as_deref(), "language model", engine)?;
        let seed = parameters.within("seed", i64::MIN.into()..=i128::from(u64::MAX))?.map(|seed| seed as u64);
        let streams_usage =
            parameters.take::<Value>("stream_options")?.is_some_and(|options| options["include_usage"] == true);
        let (count, streams) = (parameters.within("n", 1..=MOST_CHOICES)?.unwrap_or(1), parameters.flag("stream")?);
        Ok(Self { name, engine, count, seed, streams, streams_usage })
    }

    /// Starts the choices. `kind` has the start of the answer's id, and its `object` when whole and when streamed.
    pub(crate) fn submit(
        self,
        (state, place): (&State, Place),
        (prompts, settings): (&[Vec<u32>], &Settings),
        kind: [&str; 3],
        writer: &dyn Fn() -> Box<dyn Writer>,
    ) -> Result<Choices> {
        if !(1..=MOST_CHOICES).contains(&(prompts.len() * self.count)) {
            return Err(Refusal::parameter(
                "n",
                format!("expected 1 to {MOST_CHOICES} choices for all the prompts together"),
            ));
        }
        let ((sender, events), mut writers) = (mpsc::unbounded_channel(), Vec::new());
        let each = prompts.iter().flat_map(|prompt| (0..self.count).map(move |turn| (prompt, turn)));
        let submitted = each.enumerate().try_for_each(|(index, (prompt, turn))| {
            let (metrics, labels) = (state.metrics.clone(), label("model", &self.name));
            let listener = Forward {
                index,
                sender: sender.clone(),
                metrics,
                labels,
                prompt_len: Some(prompt.len()),
                _place: place.clone(),
            };
            writers.push(writer());
            self.engine.submit(
                prompt,
                &settings.clone().seed(self.seed.map(|seed| seed.wrapping_add(turn as u64))),
                listener,
            )
        });
        state.worker.wake();
        submitted?;
        let created = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs();
        let head = json!({"id": new_id(kind[0]), "object": kind[1 + usize::from(self.streams)], "created": created, "model": self.name});
        let (open, reused, prompt_tokens) = (writers.len(), vec![0; prompts.len()], prompts.iter().map(Vec::len).sum());
        Ok(Choices { order: self, head, events, writers, open, prompt_tokens, reused, generated: 0 })
    }
}

/// Its channel has no bound, so a client that reads slowly holds up no step. The context bounds what it can hold.
struct Forward {
    index: usize,
    sender: UnboundedSender<(usize, Event)>,
    metrics: Metrics,
    labels: String,
    /// Until the first token.
    prompt_len: Option<usize>,
    _place: Place,
}

impl Listener for Forward {
    fn hear(&mut self, event: Event) {
        if let Event::Token(token) = &event {
            let (Self { metrics, labels, .. }, prompt_len) = (&*self, self.prompt_len);
            metrics.time(if prompt_len.is_some() { metrics::FIRST_TOKEN } else { metrics::TOKEN }, labels, token.time);
            metrics.count(metrics::GENERATED_TOKENS, labels, 1);
            if let Some(length) = prompt_len {
                metrics.count(metrics::PROMPT_TOKENS, labels, length);
                metrics.count(metrics::REUSED_TOKENS, labels, token.reused);
            }
            self.prompt_len = None;
        }
        // A client that has gone is noticed before the next step.
        let _ = self.sender.send((self.index, event));
    }

    fn has_left(&self) -> bool {
        self.sender.is_closed()
    }
}

pub(crate) struct Choices {
    order: Order,
    head: Value,
    events: UnboundedReceiver<(usize, Event)>,
    writers: Vec<Box<dyn Writer>>,
    open: usize,
    prompt_tokens: usize,
    /// By prompt.
    reused: Vec<usize>,
    generated: usize,
}

impl Choices {
    pub(crate) async fn answer(mut self) -> Result<Response> {
        if self.order.streams {
            let chunks = stream::unfold(Some(self), async |choices| Self::next_chunk(choices?).await);
            let lines = chunks.map(|chunk| chunk.to_string()).chain(stream::iter(["[DONE]".to_owned()]));
            let events = lines.map(|line| Ok::<_, Infallible>(sse::Event::default().data(line)));
            return Ok(Sse::new(events).into_response());
        }
        let mut choices = Vec::new();
        while let Some(choice) = self.next().await? {
            choices.push(choice);
        }
        choices.sort_by_key(|choice| choice["index"].as_u64());
        Ok(Json(self.wrapped(choices, true)).into_response())
    }

    async fn next_chunk(mut self) -> Option<(Value, Option<Self>)> {
        match self.next().await {
            Ok(Some(choice)) => Some((self.wrapped(vec![choice], false), Some(self))),
            Ok(None) => self.order.streams_usage.then(|| (self.wrapped(Vec::new(), true), None)),
            Err(refusal) => Some((refusal.body(), None)),
        }
    }

    /// The next choice that is whole, or in a stream, the next part of one.
    async fn next(&mut self) -> Result<Option<Value>> {
        while self.open > 0 {
            let (index, event) = self.events.recv().await.ok_or_else(Refusal::internal)?;
            let stop = match event {
                Event::Token(token) => {
                    self.generated += 1;
                    if index % self.order.count == 0 {
                        self.reused[index / self.order.count] = token.reused;
                    }
                    self.writers[index].push(token);
                    None
                }
                Event::End(outcome) => Some(outcome?),
            };
            self.open -= usize::from(stop.is_some());
            if let Some(mut choice) = (self.order.streams || stop.is_some())
                .then(|| self.writers[index].take(stop, self.order.streams))
                .flatten()
            {
                choice["index"] = index.into();
                return Ok(Some(choice));
            }
        }
        Ok(None)
    }

    fn wrapped(&self, choices: Vec<Value>, has_usage: bool) -> Value {
        let mut answer = self.head.clone();
        answer["choices"] = choices.into();
        if has_usage {
            answer["usage"] = json!({
                "prompt_tokens": self.prompt_tokens, "completion_tokens": self.generated,
                "total_tokens": self.prompt_tokens + self.generated,
                "prompt_tokens_details": {"cached_tokens": self.reused.iter().sum::<usize>()},
            });
        }
        answer
    }
}
