//! `/v1/embeddings` and `/v1/rerank`.

use std::time::Instant;

use axlane_tasks::text::{Scored, normalize};
use axum::{
    Json,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use base64::{Engine, engine::general_purpose::STANDARD};
use serde::Deserialize;
use serde_json::{Value, json};
use tokio::sync::oneshot;

use crate::{
    Model, Served, State,
    metrics::{self, label},
    parameters::Parameters,
    refusal::{Refusal, Result},
    routes::Place,
};

const MOST_TEXTS: usize = 2048;
/// One turn of the worker takes texts until they have this many bytes, each counted as at least the second.
const PIECE_BYTES: [usize; 2] = [8 << 10, 64];

/// The results of all of a request's texts, and the number of their tokens.
type Results<T> = (Vec<T>, usize);

pub(crate) struct Pending<T> {
    results: oneshot::Receiver<Result<Results<T>>>,
    write: Box<dyn FnOnce(Results<T>) -> Result<Value> + Send>,
}

impl<T: Send + 'static> Pending<T> {
    pub(crate) async fn answer(self) -> Result<Response> {
        let results = self.results.await.map_err(|_| Refusal::internal())??;
        let written = tokio::task::spawn_blocking(|| (self.write)(results).map(|answer| Json(answer).into_response()));
        written.await.map_err(|_| Refusal::internal())?
    }
}

/// The texts of a request.
struct Texts {
    key: &'static str,
    texts: Vec<String>,
    may_cut: bool,
    /// The bytes that go with each, such as a query's.
    shared_bytes: usize,
}

impl Texts {
    fn new(key: &'static str, texts: Vec<String>, shared_bytes: usize, mut parameters: Parameters) -> Result<Self> {
        if !(1..=MOST_TEXTS).contains(&texts.len()) {
            return Err(Refusal::parameter(key, format!("expected 1 to {MOST_TEXTS} texts")));
        }
        let may_cut = parameters.flag("truncate")?;
        parameters.finish().map(|()| Self { key, texts, may_cut, shared_bytes })
    }

    /// Has the worker `compute` them, a piece at a time, for as long as the client waits.
    fn start<T: Send + 'static>(
        self,
        (state, name, place): (&State, &str, Place),
        compute: impl Fn(&[&str]) -> std::result::Result<Scored<T>, axlane_tasks::Error> + Send + 'static,
    ) -> oneshot::Receiver<Result<Results<T>>> {
        let ((sender, receiver), metrics, labels) = (oneshot::channel(), state.metrics.clone(), label("model", name));
        let (mut sender, mut results, mut tokens, start) = (Some(sender), Vec::new(), 0, Instant::now());
        state.worker.add(move || {
            let Some(client) = sender.take().filter(|client| !client.is_closed()) else { return false };
            let (mut bytes, _held) = (0, &place);
            let mut piece = Vec::new();
            for text in &self.texts[results.len()..] {
                if bytes >= PIECE_BYTES[0] {
                    break;
                }
                bytes += (self.shared_bytes + text.len()).max(PIECE_BYTES[1]);
                piece.push(&**text);
            }
            let outcome = compute(&piece).map_err(Refusal::from).and_then(|scored| {
                if scored.truncated > 0 && !self.may_cut {
                    let problem = "a text is longer than the model reads; shorten it, or set `truncate` to true";
                    return Err(
                        Refusal::parameter(self.key, problem).with(StatusCode::BAD_REQUEST, "context_length_exceeded")
                    );
                }
                tokens += scored.tokens;
                results.extend(scored.results);
                Ok(())
            });
            if outcome.is_ok() && results.len() < self.texts.len() {
                sender = Some(client);
                return true;
            }
            metrics.count(metrics::PROMPT_TOKENS, &labels, tokens);
            metrics.time(metrics::ENCODING, &labels, start.elapsed());
            drop(client.send(outcome.map(|()| (std::mem::take(&mut results), tokens))));
            false
        });
        receiver
    }
}

pub(crate) fn embed(state: &State, mut parameters: Parameters, place: Place) -> Result<Pending<Vec<f32>>> {
    let embedder = |model: &Model| if let Model::Embedder(embedder) = model { Some(embedder.clone()) } else { None };
    let (name, embedder) =
        Served::find(&state.models, parameters.take::<String>("model")?.as_deref(), "embedder", embedder)?;
    let texts = parameters.texts("input")?.ok_or_else(|| Refusal::parameter("input", "it is missing"))?;
    let is_base64 = match parameters.take::<String>("encoding_format")?.as_deref() {
        None | Some("float") => false,
        Some("base64") => true,
        Some(_) => return Err(Refusal::parameter("encoding_format", "expected float or base64")),
    };
    let (dimensions, is_normalized) = (parameters.within("dimensions", 1..=usize::MAX)?, embedder.normalizes());
    let compute = move |texts: &[&str]| embedder.embed(texts).map(Scored::from);
    let results = Texts::new("input", texts, 0, parameters)?.start((state, &name, place), compute);
    let entry = move |(index, mut vector): (usize, Vec<f32>)| {
        match dimensions {
            Some(count) if count > vector.len() => {
                return Err(Refusal::parameter("dimensions", format!("the model has {}", vector.len())));
            }
            Some(count) if count < vector.len() => {
                vector.truncate(count);
                is_normalized.then(|| normalize(&mut vector));
            }
            _ => {}
        }
        let bytes = || STANDARD.encode(Vec::from_iter(vector.iter().flat_map(|value| value.to_le_bytes())));
        Ok(
            json!({"object": "embedding", "index": index, "embedding": if is_base64 { json!(bytes()) } else { json!(vector) }}),
        )
    };
    let write = move |(vectors, tokens): Results<_>| {
        let data = vectors.into_iter().enumerate().map(entry).collect::<Result<Vec<_>>>()?;
        Ok(
            json!({"object": "list", "data": data, "model": name, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}),
        )
    };
    Ok(Pending { results, write: Box::new(write) })
}

#[derive(Deserialize)]
#[serde(untagged, deny_unknown_fields, expecting = "expected strings, or objects with only a text")]
enum Document {
    Plain(String),
    Object { text: String },
}

/// As Cohere and Jina have it.
pub(crate) fn rerank(state: &State, mut parameters: Parameters, place: Place) -> Result<Pending<f32>> {
    let reranker = |model: &Model| if let Model::Reranker(reranker) = model { Some(reranker.clone()) } else { None };
    let (name, reranker) =
        Served::find(&state.models, parameters.take::<String>("model")?.as_deref(), "reranker", reranker)?;
    let (query, documents): (String, Vec<Document>) = (parameters.require("query")?, parameters.require("documents")?);
    let texts = Vec::from_iter(documents.into_iter().map(|(Document::Plain(text) | Document::Object { text })| text));
    let (top, shown) =
        (parameters.within("top_n", 1..=usize::MAX)?, parameters.flag("return_documents")?.then(|| texts.clone()));
    let texts = Texts::new("documents", texts, query.len(), parameters)?;
    let results = texts.start((state, &name, place), move |texts| reranker.score(&query, texts, &mut |_| {}));
    let write = move |(scores, tokens): Results<f32>| {
        let mut order = Vec::from_iter(0..scores.len());
        order.sort_by(|&a, &b| scores[b].total_cmp(&scores[a]));
        let entry = |index: usize| {
            let mut entry = json!({"index": index, "relevance_score": scores[index]});
            shown.iter().for_each(|texts| entry["document"] = json!({"text": texts[index]}));
            entry
        };
        let results = Vec::from_iter(order.into_iter().take(top.unwrap_or(usize::MAX)).map(entry));
        Ok(
            json!({"object": "list", "results": results, "model": name, "usage": {"prompt_tokens": tokens, "total_tokens": tokens}}),
        )
    };
    Ok(Pending { results, write: Box::new(write) })
}
