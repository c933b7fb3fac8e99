//! Classifies a provider's errors, and decides which can be retried.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::PreparedRequest;
use crate::model::{Fault, FaultKind, Redactor, Secret, text, value_text};

const MAX_MESSAGE_BYTES: usize = 400;

/// Phrases, in an error's code or message, that mean that the account has no money.
const OUT_OF_MONEY: [&str; 9] = [
    "insufficient_quota",
    "billing_error",
    "billing_hard_limit",
    "spend_limit",
    "spend limit",
    "spending limit",
    "credit balance",
    "insufficient credits",
    "api usage limits",
];

const OUT_OF_CONTEXT: [&str; 6] = [
    "context_length",
    "context length",
    "context window",
    "context size",
    "prompt is too long",
    "exceeds the maximum number of tokens",
];

/// Says whether a failed request can succeed later, and what must happen first.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum RetryHint {
    /// The same request may succeed later. Holds the provider's `Retry-After`, if it sent one.
    Retry(Option<Duration>),
    AddCredit,
    None,
}

/// A failed model call. The message never contains the API key or text from the request.
pub(crate) struct CallError {
    pub fault: Fault,
    pub retry_hint: RetryHint,
}

impl CallError {
    pub(super) fn new(request: &PreparedRequest, kind: FaultKind, what: &str) -> Self {
        let fault = Fault::error(kind, format!("{} {what}", request.endpoint.provider));
        let retry_hint =
            if fault.is_transient() { RetryHint::Retry(None) } else { RetryHint::None };
        Self { fault, retry_hint }
    }

    /// An error that the provider reported. `status` is `None` if it came in a successful HTTP
    /// response.
    pub(super) fn reported(
        request: &PreparedRequest,
        status: Option<u16>,
        wait: Option<Duration>,
        body: &Value,
    ) -> Self {
        // Gemini wraps its error in a list.
        let body = body.get(0).unwrap_or(body);
        let error = body.get("error").filter(|error| !error.is_null()).unwrap_or(body);
        let message =
            [error, &error["message"], &error["detail"]].into_iter().find_map(Value::as_str);
        let message = message.unwrap_or_default();
        let codes =
            ["type", "code", "status", "details"].map(|field| value_text(&error[field])).join(" ");
        let verb = if status.is_some() { "answered" } else { "reported an error" };
        let label = status.map(|status| format!(" {status}")).unwrap_or_default();

        let words = format!("{codes} {message}").to_lowercase();
        let message = sanitize(message, request);
        let code = error["code"].as_u64().and_then(|code| u16::try_from(code).ok());
        let status = status
            .or(code.filter(|code| (400..600).contains(code)))
            .unwrap_or_else(|| implied_status(&codes));
        let kind = kind_of_error(status, &words);
        let detail = if message.is_empty() { String::new() } else { format!(": {message}") };
        let hint = match (kind, &request.endpoint.key_variable) {
            (FaultKind::Auth, Some(variable)) => format!(" (check {variable})"),
            (FaultKind::Auth, None) => " (set `api_key_env` for it)".to_owned(),
            _ if matches!(status, 300..400 | 404) => {
                format!(" (check `api_base`, and the model `{}`)", request.endpoint.model)
            }
            _ => String::new(),
        };
        let mut error = Self::new(request, kind, &format!("{verb}{label}{detail}{hint}"));
        // A 402 with `Retry-After` means too many requests in flight, whatever its message says.
        let is_out_of_credit =
            if status == 402 { wait.is_none() } else { says_out_of_money(&words) };
        if is_out_of_credit {
            error.retry_hint = RetryHint::AddCredit;
        } else if error.retry_hint != RetryHint::None {
            error.retry_hint = RetryHint::Retry(wait);
        }
        error
    }
}

fn contains_any(words: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| words.contains(phrase))
}

/// True if an error means that the account has no credit. `words` are the error's codes and
/// message, in lower case.
pub(crate) fn says_out_of_money(words: &str) -> bool {
    contains_any(words, &OUT_OF_MONEY)
}

/// Classifies an error by its HTTP status, and by its codes and message in lower case.
pub(crate) fn kind_of_error(status: u16, words: &str) -> FaultKind {
    match status {
        401 | 403 => FaultKind::Auth,
        400 if contains_any(words, &["api key", "api_key_invalid"]) => FaultKind::Auth,
        402 | 429 => FaultKind::RateLimit,
        _ if status == 413 || contains_any(words, &OUT_OF_CONTEXT) => FaultKind::ContextLimit,
        408 => FaultKind::Timeout,
        409 | 500.. => FaultKind::ModelError,
        _ => FaultKind::BadRequest,
    }
}

/// The HTTP status that corresponds to the codes of an error inside a stream.
fn implied_status(codes: &str) -> u16 {
    let known = [
        ("authentication", 401),
        ("invalid_api_key", 401),
        ("permission", 403),
        ("not_found", 404),
        ("rate_limit", 429),
        ("invalid_", 400),
    ];
    known.iter().find(|(word, _)| codes.contains(word)).map_or(500, |(_, status)| *status)
}

pub(crate) fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let header = |name: &str| headers.get(name)?.to_str().ok().map(str::trim);
    let scaled = |name, unit: f64| {
        Duration::try_from_secs_f64(header(name)?.parse::<f64>().ok()? * unit).ok()
    };
    scaled("retry-after-ms", 0.001).or_else(|| scaled("retry-after", 1.0)).or_else(|| {
        let date = jiff::fmt::rfc2822::parse(header("retry-after")?).ok()?.timestamp();
        Some(Duration::try_from(date.duration_since(jiff::Timestamp::now())).unwrap_or_default())
    })
}

/// Redacts the key from an error message, and cuts the message where it starts to quote the
/// request, as some servers do.
fn sanitize(message: &str, request: &PreparedRequest) -> String {
    /// A match of this length is taken as a quotation: it is too long to be chance.
    const MIN_QUOTE_BYTES: usize = 24;
    // Redact before shortening: a cut could leave part of the key, which would no longer match.
    let key = Secret::key("the API key", request.endpoint.key.as_deref().unwrap_or_default());
    let message = Redactor::new(key).text(message).into_owned();
    let message = text::one_line(&message, MAX_MESSAGE_BYTES);
    let sent = request.messages.iter().map(|prepared| prepared.message.content.as_str());
    let sent: Vec<_> =
        sent.chain(request.system()).map(|content| text::one_line(content, usize::MAX)).collect();
    let quotes_request = |rest: &str| {
        let sample = &rest[..rest.floor_char_boundary(MIN_QUOTE_BYTES)];
        sent.iter().any(|sent| match sent.len() {
            ..8 => false,
            8..MIN_QUOTE_BYTES => rest.starts_with(sent),
            _ => rest.len() >= MIN_QUOTE_BYTES && sent.contains(sample),
        })
    };
    let is_body = |rest: &str| {
        ["\"messages\"", "'messages':", "\"input\":", "'input':"]
            .iter()
            .any(|field| rest.starts_with(field))
    };
    match message
        .char_indices()
        .map(|(at, _)| at)
        .find(|&at| is_body(&message[at..]) || quotes_request(&message[at..]))
    {
        Some(at) => format!("{}[the request]", &message[..at]),
        None => message,
    }
}
