//! Errors, as a status and a JSON body.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use serde_json::json;

use super::LARGEST_BODY;
use crate::config::BadInput;
use crate::engine::Error;
use crate::model::Diagnostic;
use crate::store::StoreError;

pub(super) struct Refusal {
    status: StatusCode,
    pub message: String,
    fix: Option<String>,
    diagnostics: Vec<Diagnostic>,
}

impl Refusal {
    pub fn new(status: StatusCode, message: impl ToString) -> Self {
        Self { status, message: message.to_string(), fix: None, diagnostics: Vec::new() }
    }

    pub fn bad(message: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, message)
    }

    pub fn missing(message: impl ToString) -> Self {
        Self::new(StatusCode::NOT_FOUND, message)
    }

    pub fn conflict(message: impl ToString) -> Self {
        Self::new(StatusCode::CONFLICT, message)
    }

    pub fn internal(message: impl ToString) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, message)
    }

    pub fn with_fix(self, fix: impl ToString) -> Self {
        Self { fix: Some(fix.to_string()), ..self }
    }

    /// For an error whose bad input can only be of one kind.
    pub fn meaning(status: StatusCode) -> impl Fn(Error) -> Self {
        move |error| match error {
            Error::BadInput(_) => Self { status, ..error.into() },
            other => other.into(),
        }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let message = error.to_string();
        match error {
            Error::BadInput(BadInput::Plain { message, fix }) => Self { fix, ..Self::bad(message) },
            Error::BadInput(BadInput::Diagnostics(diagnostics)) => {
                Self { diagnostics, ..Self::bad(message) }
            }
            Error::Held(run) => Self::conflict(format!("run {run} is running already")),
            Error::Store(_) | Error::Unrecorded(..) | Error::Unsent(..) | Error::Unwatched(..) => {
                Self::internal(message)
            }
        }
    }
}

impl From<StoreError> for Refusal {
    fn from(error: StoreError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let mut body = json!({"error": self.message});
        self.fix.into_iter().for_each(|fix| body["fix"] = fix.into());
        if !self.diagnostics.is_empty() {
            body["diagnostics"] = json!(self.diagnostics);
        }
        (self.status, Json(body)).into_response()
    }
}

/// axum's own refusals are plain text.
pub(super) async fn as_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|it| it == "application/json") {
        return response;
    }
    let (head, body) = response.into_parts();
    let words = axum::body::to_bytes(body, LARGEST_BODY).await.unwrap_or_default();
    let refusal = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            Refusal::new(status, format!("the body is larger than {} MiB", LARGEST_BODY >> 20))
        }
        StatusCode::METHOD_NOT_ALLOWED => {
            Refusal::new(status, "the route does not take this method")
        }
        _ => Refusal::new(status, String::from_utf8_lossy(&words)),
    };
    let mut response = refusal.into_response();
    response
        .headers_mut()
        .extend(head.headers.get(header::ALLOW).map(|it| (header::ALLOW, it.clone())));
    response
}
