//! Errors in OpenAI's form.

use axlane_tasks::{llm, text::TextError};
use axum::{
    Json,
    http::{StatusCode, header},
    response::{IntoResponse, Response},
};
use serde_json::{Value, json};

/// A message may quote a part of a request, but not all of a large one.
const LONGEST_MESSAGE: usize = 600;

pub(crate) type Result<T> = std::result::Result<T, Refusal>;

#[derive(Debug)]
pub(crate) struct Refusal {
    status: StatusCode,
    message: String,
    parameter: Option<String>,
    code: Option<&'static str>,
}

impl Refusal {
    pub(crate) fn new(status: StatusCode, message: impl ToString) -> Self {
        Self {
            status,
            message: message.to_string().chars().take(LONGEST_MESSAGE).collect(),
            parameter: None,
            code: None,
        }
    }

    pub(crate) fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub(crate) fn parameter(name: &str, problem: impl std::fmt::Display) -> Self {
        Self { parameter: Some(name.chars().take(64).collect()), ..Self::bad(format!("`{name:.64}`: {problem}")) }
    }

    /// For work that ended in a panic.
    pub(crate) fn internal() -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, "the server failed on this request")
    }

    pub(crate) fn with(self, status: StatusCode, code: &'static str) -> Self {
        Self { status, code: Some(code), ..self }
    }

    pub(crate) fn body(&self) -> Value {
        let kind = match self.status {
            StatusCode::TOO_MANY_REQUESTS => "rate_limit_error",
            status if status.is_server_error() => "server_error",
            _ => "invalid_request_error",
        };
        json!({"error": {"message": self.message, "type": kind, "param": self.parameter, "code": self.code}})
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let advice = match self.status {
            StatusCode::TOO_MANY_REQUESTS => Some([(header::RETRY_AFTER, "1")]),
            StatusCode::UNAUTHORIZED => Some([(header::WWW_AUTHENTICATE, "Bearer")]),
            _ => None,
        };
        (self.status, advice, Json(self.body())).into_response()
    }
}

impl From<llm::Error> for Refusal {
    fn from(error: llm::Error) -> Self {
        match error {
            llm::Error::TooLong { .. } => Self::bad(error).with(StatusCode::BAD_REQUEST, "context_length_exceeded"),
            llm::Error::Request(_) | llm::Error::Text(_) => Self::bad(error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}

impl From<axlane_tasks::Error> for Refusal {
    fn from(error: axlane_tasks::Error) -> Self {
        match error {
            axlane_tasks::Error::Text(TextError::Tokenize { .. }) => Self::bad(error),
            _ => Self::new(StatusCode::INTERNAL_SERVER_ERROR, error),
        }
    }
}
