//! From a path to its answer.

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::{Body, HttpBody, to_bytes},
    extract::{self, Path, Request},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
use serde_json::{Value, json};
use tokio::sync::OwnedSemaphorePermit;

use crate::{
    Served, State, access, chat, completions,
    metrics::{REQUESTS, label},
    parameters::Parameters,
    refusal::{Refusal, Result},
    vectors,
};

/// A client that takes longer over its body is told so.
const BODY_TIME: Duration = Duration::from_secs(60);
const COUNTED: [&str; 5] = ["/v1/chat/completions", "/v1/completions", "/v1/embeddings", "/v1/rerank", "/v1/models"];

type Shared = extract::State<Arc<State>>;

/// A place in the queue. It is free again once the last of a request's work has ended.
pub(crate) type Place = Arc<OwnedSemaphorePermit>;

pub(crate) fn router(state: Arc<State>) -> Router {
    Router::new()
        .route(COUNTED[0], post(async |state, body| accept(state, body, chat::submit).await?.answer().await))
        .route(COUNTED[1], post(async |state, body| accept(state, body, completions::submit).await?.answer().await))
        .route(COUNTED[2], post(async |state, body| accept(state, body, vectors::embed).await?.answer().await))
        .route(COUNTED[3], post(async |state, body| accept(state, body, vectors::rerank).await?.answer().await))
        .route(
            COUNTED[4],
            get(async |state: Shared| {
                Json(json!({"object": "list", "data": Vec::from_iter(state.models.iter().map(describe))}))
            }),
        )
        .route("/v1/models/{*name}", get(one_model))
        .route("/health", get(async || Json(json!({"status": "ok"}))))
        .route("/metrics", get(metrics))
        .fallback(async || {
            Refusal::new(StatusCode::NOT_FOUND, format!("there is no such path; there are {}", COUNTED.join(", ")))
        })
        .method_not_allowed_fallback(async || {
            Refusal::new(StatusCode::METHOD_NOT_ALLOWED, "this path takes another method")
        })
        .layer(from_fn_with_state(state.clone(), guard))
        .with_state(state)
}

async fn guard(state: Shared, request: Request, next: Next) -> Response {
    let path = COUNTED.into_iter().find(|&path| path == request.uri().path());
    let response = match access::check(&state.settings, request.headers(), request.uri().path() != "/health") {
        Ok(()) => next.run(request).await,
        Err(refusal) => refusal.into_response(),
    };
    if let Some(path) = path {
        state.metrics.count(REQUESTS, &[label("path", path), label("status", response.status().as_str())].join(","), 1);
    }
    response
}

/// Reads a request, gives it a place in the queue, and has `submit` start its work.
async fn accept<T: Send + 'static>(
    extract::State(state): Shared,
    body: Body,
    submit: fn(&State, Parameters, Place) -> Result<T>,
) -> Result<T> {
    let limit = state.settings.body_bytes;
    let too_large = || {
        Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, format!("the body is cut short, or has more than {limit} bytes"))
    };
    if body.size_hint().lower() > limit as u64 {
        return Err(too_large());
    }
    let bytes = tokio::time::timeout(BODY_TIME, to_bytes(body, limit)).await;
    let bytes = bytes
        .map_err(|_| Refusal::new(StatusCode::REQUEST_TIMEOUT, "the body came too slowly"))?
        .map_err(|_| too_large())?;
    let full = |_| Refusal::bad("the queue is full; try again soon").with(StatusCode::TOO_MANY_REQUESTS, "queue_full");
    let place = state.queue.clone().try_acquire_owned().map_err(full)?;
    let submitted = tokio::task::spawn_blocking(move || submit(&state, Parameters::parse(&bytes)?, place.into()));
    submitted.await.map_err(|_| Refusal::internal())?
}

fn describe(served: &Served) -> Value {
    json!({"id": served.names[0], "object": "model", "created": 0, "owned_by": "axlane"})
}

async fn one_model(state: Shared, Path(name): Path<String>) -> Result<Json<Value>> {
    let (name, model) = Served::find(&state.models, Some(&name), "model", |model| Some(model.clone()))?;
    Ok(Json(describe(&Served::new(&name, model))))
}

async fn metrics(state: Shared) -> Result<impl IntoResponse> {
    let text =
        state.metrics.text(state.settings.queue - state.queue.available_permits()).map_err(|_| Refusal::internal())?;
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], text))
}
