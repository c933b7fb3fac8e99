//! Sorts a provider's refusals by what can be done about them.

use std::time::Duration;

use reqwest::header::HeaderMap;
use serde_json::Value;

use super::Request;
use crate::model::{Fault, FaultKind, Redactor, text, value_text};

const LONGEST_MESSAGE: usize = 400;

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

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Remedy {
    /// The same request may work later; the provider may have said when.
    Retry(Option<Duration>),
    AddCredit,
    None,
}

/// Its message holds no key, and nothing of the request.
pub(crate) struct CallError {
    pub fault: Fault,
    pub remedy: Remedy,
}

impl CallError {
    pub(super) fn new(request: &Request, kind: FaultKind, what: &str) -> Self {
        let fault = Fault::error(kind, format!("{} {what}", request.endpoint.provider));
        let remedy = if fault.is_transient() { Remedy::Retry(None) } else { Remedy::None };
        Self { fault, remedy }
    }

    /// `status` is `None` for an error that came under a 200.
    pub(super) fn reported(
        request: &Request,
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
        let said = if status.is_some() { "answered" } else { "reported an error" };
        let label = status.map(|status| format!(" {status}")).unwrap_or_default();

        let words = format!("{codes} {message}").to_lowercase();
        let message = cleaned(message, request);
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
        let mut error = Self::new(request, kind, &format!("{said}{label}{detail}{hint}"));
        // A 402 that says when to come back is about requests in flight, whatever its words.
        let is_empty = if status == 402 { wait.is_none() } else { says_out_of_money(&words) };
        if is_empty {
            error.remedy = Remedy::AddCredit;
        } else if error.remedy != Remedy::None {
            error.remedy = Remedy::Retry(wait);
        }
        error
    }
}

fn says(words: &str, phrases: &[&str]) -> bool {
    phrases.iter().any(|phrase| words.contains(phrase))
}

/// `words`, here and below, are an error's codes and message in lower case.
pub(crate) fn says_out_of_money(words: &str) -> bool {
    says(words, &OUT_OF_MONEY)
}

pub(crate) fn kind_of_error(status: u16, words: &str) -> FaultKind {
    match status {
        401 | 403 => FaultKind::Auth,
        400 if says(words, &["api key", "api_key_invalid"]) => FaultKind::Auth,
        402 | 429 => FaultKind::RateLimit,
        _ if status == 413 || says(words, &OUT_OF_CONTEXT) => FaultKind::ContextLimit,
        408 => FaultKind::Timeout,
        409 | 500.. => FaultKind::ModelError,
        _ => FaultKind::BadRequest,
    }
}

/// The status that an error inside a stream would have had by itself.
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

/// Some servers quote the request in their complaint. It ends where such a quotation starts.
fn cleaned(message: &str, request: &Request) -> String {
    /// Short enough to catch a quotation, and long enough not to be chance.
    const ECHO: usize = 24;
    // The key goes first: a cut could leave a part of it that no longer matches.
    let message = Redactor::new(request.endpoint.key.clone()).text(message).into_owned();
    let message = text::one_line(&message, LONGEST_MESSAGE);
    let sent = request.lines.iter().map(|line| line.message.content.as_str());
    let sent: Vec<_> =
        sent.chain(request.system()).map(|it| text::one_line(it, usize::MAX)).collect();
    let echoes = |rest: &str| {
        let sample = &rest[..rest.floor_char_boundary(ECHO)];
        sent.iter().any(|sent| match sent.len() {
            ..8 => false,
            8..ECHO => rest.starts_with(sent),
            _ => rest.len() >= ECHO && sent.contains(sample),
        })
    };
    let is_body = |rest: &str| {
        ["\"messages\"", "'messages':", "\"input\":", "'input':"]
            .iter()
            .any(|it| rest.starts_with(it))
    };
    match message
        .char_indices()
        .map(|(at, _)| at)
        .find(|&at| is_body(&message[at..]) || echoes(&message[at..]))
    {
        Some(at) => format!("{}[the request]", &message[..at]),
        None => message,
    }
}
