//! HTTP and server-sent events, shared by all protocols.

use std::net::IpAddr;
use std::sync::OnceLock;

use futures_util::{Stream, StreamExt, stream};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;
use sse_stream::SseByteStream;

use super::calls::{PartialCall, make_ids_unique};
use super::error::retry_after;
use super::{CallError, ModelReply, PartialReply, PreparedRequest, cost, protocol};

use crate::model::{FaultKind, Finish, Message, Native, Role, text};
use crate::process::open_files;
use crate::timer;

/// The limit on a streamed reply. It is far above the longest real reply, framing included.
const MAX_STREAM_BYTES: usize = 256 * 1024 * 1024;
/// The limit on a reply's content blocks and tool calls. Each takes far more memory than the event
/// that starts it.
const MAX_REPLY_PARTS: usize = 100_000;
const MAX_ERROR_BYTES: usize = 1024 * 1024;

/// The HTTP clients for model calls. Each is built on first use, because loading the system's
/// certificates is slow.
#[derive(Default)]
pub(crate) struct Client {
    remote: OnceLock<Result<reqwest::Client, String>>,
    loopback: OnceLock<Result<reqwest::Client, String>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum StreamError {
    #[error("silence")]
    IdleTimeout,
    #[error("too long")]
    TooLong,
    #[error("{0}")]
    Connection(String),
}

impl Client {
    /// Sends one request and reads its reply. The caller owns `partial`, so that it can count the
    /// usage of a reply that breaks off or is abandoned.
    pub async fn call(
        &self,
        request: &PreparedRequest<'_>,
        partial: &mut PartialReply,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<ModelReply, CallError> {
        let _socket = open_files::reserve(1).await;
        let response = self.send(request).await?;
        receive(request, chunks(request, response, MAX_STREAM_BYTES), partial, on_text).await
    }

    async fn send(&self, request: &PreparedRequest<'_>) -> Result<Response, CallError> {
        let (endpoint, protocol) = (request.endpoint, protocol(request.endpoint.api));
        let unusable = |why: &str| {
            CallError::new(request, FaultKind::BadRequest, &format!("cannot be called: {why}"))
        };
        let mut url =
            Url::parse(&endpoint.api_base).map_err(|error| unusable(&error.to_string()))?;
        let base = url.path().trim_end_matches('/').to_owned();
        url.set_path(&format!("{base}{}", protocol.path(&base)));
        let origin = url.origin().ascii_serialization();

        let mut builder =
            self.client(&url).map_err(|why| unusable(why))?.post(url).json(&protocol.body(request));
        for (name, value) in protocol.headers(endpoint.key.as_deref()) {
            let mut value = HeaderValue::from_str(&value)
                .map_err(|_| unusable("its key is not a valid header"))?;
            value.set_sensitive(true);
            builder = builder.header(name, value);
        }
        tracing::debug!(provider = endpoint.provider, model = endpoint.model, origin, "calling");
        let response = match timer::timeout(endpoint.idle_timeout, builder.send()).await {
            Err(_) => return Err(call_error(request, &StreamError::IdleTimeout)),
            Ok(Err(error)) => {
                let what =
                    format!("cannot be reached at {origin}: {}", root_cause(&error.without_url()));
                return Err(CallError::new(request, FaultKind::Network, &what));
            }
            Ok(Ok(response)) => response,
        };
        let (status, wait) = (response.status(), retry_after(response.headers()));
        let kind = response
            .headers()
            .get(CONTENT_TYPE)
            .and_then(|kind| kind.to_str().ok())
            .unwrap_or_default();
        if status.is_success() && !kind.contains("json") && !kind.contains("html") {
            return Ok(response);
        }
        let mut chunks = std::pin::pin!(chunks(request, response, MAX_ERROR_BYTES));
        let mut bytes = Vec::new();
        while let Some(Ok(chunk)) = chunks.next().await {
            bytes.extend(chunk);
        }
        let body: Value = serde_json::from_slice(&bytes).unwrap_or_default();
        if status.is_success() && body["error"].is_null() && body[0]["error"].is_null() {
            return Err(unusable("its answer is not an event stream (check `api` and `api_base`)"));
        }
        Err(CallError::reported(
            request,
            (!status.is_success()).then_some(status.as_u16()),
            wait,
            &body,
        ))
    }

    fn client(&self, url: &Url) -> Result<&reqwest::Client, &String> {
        let slot = if is_local(url) { &self.loopback } else { &self.remote };
        slot.get_or_init(|| http_client(url)).as_ref()
    }
}

fn is_local(url: &Url) -> bool {
    let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
    let is_loopback = host == "localhost" || host.parse().is_ok_and(|ip: IpAddr| ip.is_loopback());
    is_loopback && url.scheme() == "http"
}

pub(crate) fn http_client(url: &Url) -> Result<reqwest::Client, String> {
    // A redirect would carry the key to an address that the user never named.
    let builder = reqwest::Client::builder()
        .redirect(reqwest::redirect::Policy::none())
        // Idle connections are not counted by `open_files`, so keep few of them.
        .pool_max_idle_per_host(16)
        .user_agent(concat!("orchestra/", env!("CARGO_PKG_VERSION")));
    let builder = if is_local(url) { builder.no_proxy().tls_certs_only([]) } else { builder };
    builder.build().map_err(|error| root_cause(&error))
}

/// Streams the response body. The timeout is on silence, so a keep-alive comment resets it.
fn chunks(
    request: &PreparedRequest,
    response: Response,
    limit: usize,
) -> impl Stream<Item = Result<bytes::Bytes, StreamError>> + use<> {
    let idle_timeout = request.endpoint.idle_timeout;
    stream::try_unfold((response, 0), move |(mut response, total)| async move {
        let chunk = timer::timeout(idle_timeout, response.chunk())
            .await
            .map_err(|_| StreamError::IdleTimeout)?;
        match chunk.map_err(|error| StreamError::Connection(root_cause(&error.without_url())))? {
            Some(chunk) if total + chunk.len() > limit => Err(StreamError::TooLong),
            Some(chunk) => Ok(Some((chunk.clone(), (response, total + chunk.len())))),
            None => Ok(None),
        }
    })
}

pub(super) async fn receive(
    request: &PreparedRequest<'_>,
    chunks: impl Stream<Item = Result<bytes::Bytes, StreamError>>,
    partial: &mut PartialReply,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<ModelReply, CallError> {
    let finish = read(request, chunks, partial, on_text).await?;
    let partial = std::mem::take(partial);
    let (endpoint, usage) = (request.endpoint, cost::usage(request, &partial));
    let mut tool_calls: Vec<_> = partial.calls.iter().map(PartialCall::finished).collect();
    if !protocol(endpoint.api).has_unique_call_ids() {
        make_ids_unique(&mut tool_calls, request.content.dialogue);
    }
    let lost_its_calls = partial.stopped_for_tools && tool_calls.is_empty();
    let finish =
        if lost_its_calls && finish == Finish::Complete { Finish::Unfinished } else { finish };
    let mut message = Message::new(Role::Assistant, partial.text);
    // Never run a tool call from a reply that was cut off, even if the call looks complete.
    if finish == Finish::Complete {
        message.tool_calls = tool_calls;
        message.native = (!partial.items.is_empty()).then(|| Native {
            provider: endpoint.provider.clone(),
            model: endpoint.model.clone(),
            prefix: request.prefix.clone(),
            items: partial.items,
        });
    }
    Ok(ModelReply { message, finish, usage })
}

async fn read(
    request: &PreparedRequest<'_>,
    chunks: impl Stream<Item = Result<bytes::Bytes, StreamError>>,
    partial: &mut PartialReply,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Finish, CallError> {
    let protocol = protocol(request.endpoint.api);
    // Some servers leave out the blank line after their last event.
    let ending = stream::iter([Ok(bytes::Bytes::from_static(b"\n\n"))]);
    let mut events = std::pin::pin!(SseByteStream::new(chunks.chain(ending)));
    let mut stream_error =
        StreamError::Connection("the stream ended before its last event".to_owned());
    while !partial.is_complete {
        let data = match events.next().await {
            Some(Ok(event)) => event.data.unwrap_or_default(),
            Some(Err(sse_stream::Error::Body(error))) => {
                stream_error = error.downcast().map_or(stream_error, |known| *known);
                break;
            }
            Some(Err(_)) | None => break,
        };
        match (data.trim(), serde_json::from_str::<Value>(&data)) {
            ("", _) => {}
            ("[DONE]", _) => partial.is_complete = true,
            // Part of the reply is lost, and later events cannot repair it.
            (_, Err(_)) => {
                return Err(call_error(
                    request,
                    &StreamError::Connection("an event was not whole".to_owned()),
                ));
            }
            (_, Ok(event)) => {
                let shown_bytes = partial.text.len();
                let result = protocol.read_event(&event, partial);
                if let Some(error) =
                    event.get("error").filter(|error| !error.is_null()).or(result.err())
                {
                    return Err(CallError::reported(request, None, None, error));
                }
                if partial.items.len() + partial.calls.len() > MAX_REPLY_PARTS {
                    return Err(call_error(request, &StreamError::TooLong));
                }
                on_text(partial.text.get(shown_bytes..).unwrap_or_default());
            }
        }
    }
    // Chat servers may omit the finish reason, the usage or `[DONE]`. Any two of them show that the
    // reply is complete, and a retry would pay for it twice.
    let has_usage = protocol.usage_marks_end() && partial.counts.output.is_some();
    let finish = match partial.finish {
        Some(finish) if partial.is_complete || has_usage => finish,
        None if partial.is_complete && has_usage => Finish::Complete,
        _ => return Err(call_error(request, &stream_error)),
    };
    // If the finish reason is missing or unreliable, a reply that used exactly `max_tokens` was cut
    // off.
    let is_finish_unreliable = protocol.may_hide_truncation() || partial.finish.is_none();
    let used_every_token = request
        .endpoint
        .max_tokens
        .is_some_and(|limit| partial.counts.output == Some(limit.into()));
    Ok(if finish == Finish::Complete && is_finish_unreliable && used_every_token {
        Finish::TokenLimit
    } else {
        finish
    })
}

fn call_error(request: &PreparedRequest, stream_error: &StreamError) -> CallError {
    let (kind, what) = match stream_error {
        StreamError::IdleTimeout => (
            FaultKind::Timeout,
            format!("was silent for {}", text::duration(request.endpoint.idle_timeout)),
        ),
        StreamError::TooLong => {
            (FaultKind::TokenLimit, "sent a reply that does not end; set max_tokens".to_owned())
        }
        StreamError::Connection(why) => (FaultKind::Network, format!("broke off: {why}")),
    };
    CallError::new(request, kind, &what)
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
