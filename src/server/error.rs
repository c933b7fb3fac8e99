//! API errors: an HTTP status and a JSON body.

use axum::Json;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use schemars::JsonSchema;
use serde::Serialize;

use super::MAX_BODY_BYTES;
use crate::config::BadInput;
use crate::model::Diagnostic;
use crate::service::{Error, RuntimeError, StoreError, UNRESPONSIVE_HINT};

pub(super) struct ApiError {
    status: StatusCode,
    pub message: String,
    fix: Option<String>,
    diagnostics: Vec<Diagnostic>,
}

/// Why a request failed.
#[derive(Serialize, JsonSchema)]
#[schemars(rename = "Error")]
pub(super) struct ErrorBody {
    error: String,
    /// A hint at how to fix the request.
    #[serde(skip_serializing_if = "Option::is_none")]
    fix: Option<String>,
    /// The problems in a pipeline, as `orchestra validate --json` gives them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    diagnostics: Vec<Diagnostic>,
}

impl ApiError {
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

    /// Returns a conversion that gives bad input this `status` in place of 400. Use it where bad
    /// input can only mean one thing, such as a run that does not exist.
    pub fn meaning<E: Into<Error>>(status: StatusCode) -> impl Fn(E) -> Self {
        move |error| match error.into() {
            error @ Error::Runtime(RuntimeError::BadInput(_)) => Self { status, ..error.into() },
            other => other.into(),
        }
    }
}

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        match error {
            Error::Runtime(error) => error.into(),
            Error::NoSuchRun { .. } => Self::missing(error),
            Error::AlreadyEnded { .. } => Self::conflict(error),
            Error::Unresponsive { .. } => Self::conflict(error).with_fix(UNRESPONSIVE_HINT),
            _ => Self::bad(error),
        }
    }
}

impl From<RuntimeError> for ApiError {
    fn from(error: RuntimeError) -> Self {
        let message = error.to_string();
        match error {
            RuntimeError::BadInput(BadInput::Plain { message, fix }) => {
                Self { fix, ..Self::bad(message) }
            }
            RuntimeError::BadInput(BadInput::Untrusted(request)) => {
                Self::bad(request.message()).with_fix(request.fix())
            }
            RuntimeError::BadInput(BadInput::Diagnostics(diagnostics)) => {
                Self { diagnostics, ..Self::bad(message) }
            }
            RuntimeError::HalfDone(..) => Self::conflict(message),
            RuntimeError::Locked(run) => Self::conflict(format!("run {run} is running already")),
            _ => Self::internal(message),
        }
    }
}

impl From<StoreError> for ApiError {
    fn from(error: StoreError) -> Self {
        Self::internal(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let body = ErrorBody { error: self.message, fix: self.fix, diagnostics: self.diagnostics };
        (self.status, Json(body)).into_response()
    }
}

/// Converts axum's own plain-text rejections to the API's JSON errors.
pub(super) async fn as_json(response: Response) -> Response {
    let (status, kind) = (response.status(), response.headers().get(header::CONTENT_TYPE));
    if !status.is_client_error() || kind.is_some_and(|it| it == "application/json") {
        return response;
    }
    let (head, body) = response.into_parts();
    let text = axum::body::to_bytes(body, MAX_BODY_BYTES).await.unwrap_or_default();
    let error = match status {
        StatusCode::PAYLOAD_TOO_LARGE => {
            ApiError::new(status, format!("the body is larger than {} MiB", MAX_BODY_BYTES >> 20))
        }
        StatusCode::METHOD_NOT_ALLOWED => {
            ApiError::new(status, "the route does not take this method")
        }
        _ => ApiError::new(status, String::from_utf8_lossy(&text)),
    };
    let mut response = error.into_response();
    response
        .headers_mut()
        .extend(head.headers.get(header::ALLOW).map(|it| (header::ALLOW, it.clone())));
    response
}
