//! HTTP and server-sent events, shared by the three protocols.

use std::net::IpAddr;
use std::sync::OnceLock;

use futures_util::{Stream, StreamExt, stream};
use reqwest::header::{CONTENT_TYPE, HeaderValue};
use reqwest::{Response, Url};
use serde_json::Value;
use sse_stream::SseByteStream;

use super::calls::{DraftCall, give_distinct_ids};
use super::error::retry_after;
use super::{CallError, Draft, Reply, Request, cost, protocol};
use crate::config::Api;
use crate::model::{FaultKind, Finish, Message, Native, Role, text};
use crate::process::open_files;

/// Far more than the longest real reply, with all its framing.
const LONGEST_STREAM: usize = 256 * 1024 * 1024;
/// Blocks and calls. Each takes far more memory than the event that starts it.
const MOST_PARTS: usize = 100_000;
const LONGEST_ERROR: usize = 1024 * 1024;

/// Made on first use, because loading the system's certificates is slow.
#[derive(Default)]
pub(crate) struct Client {
    remote: OnceLock<Result<reqwest::Client, String>>,
    loopback: OnceLock<Result<reqwest::Client, String>>,
}

#[derive(Debug, thiserror::Error)]
pub(super) enum Break {
    #[error("silence")]
    Silence,
    #[error("too long")]
    TooLong,
    #[error("{0}")]
    Connection(String),
}

impl Client {
    /// The caller holds `draft`, so that it can count a reply that breaks off or is abandoned.
    pub async fn call(
        &self,
        request: &Request<'_>,
        draft: &mut Draft,
        on_text: &mut (dyn FnMut(&str) + Send),
    ) -> Result<Reply, CallError> {
        let _socket = open_files::reserve(1).await;
        let response = self.send(request).await?;
        receive(request, chunks(request, response, LONGEST_STREAM), draft, on_text).await
    }

    async fn send(&self, request: &Request<'_>) -> Result<Response, CallError> {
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
        let response = match tokio::time::timeout(endpoint.idle_timeout, builder.send()).await {
            Err(_) => return Err(broken(request, &Break::Silence)),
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
        let mut chunks = std::pin::pin!(chunks(request, response, LONGEST_ERROR));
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
        // Idle ones are outside the count of open files.
        .pool_max_idle_per_host(16)
        .user_agent(concat!("orchestra/", env!("CARGO_PKG_VERSION")));
    let builder = if is_local(url) { builder.no_proxy().tls_certs_only([]) } else { builder };
    builder.build().map_err(|error| root_cause(&error))
}

/// The body's bytes. The timeout is on silence, so a keep-alive comment counts as life.
fn chunks(
    request: &Request,
    response: Response,
    limit: usize,
) -> impl Stream<Item = Result<bytes::Bytes, Break>> + use<> {
    let patience = request.endpoint.idle_timeout;
    stream::try_unfold((response, 0), move |(mut response, total)| async move {
        let chunk =
            tokio::time::timeout(patience, response.chunk()).await.map_err(|_| Break::Silence)?;
        match chunk.map_err(|error| Break::Connection(root_cause(&error.without_url())))? {
            Some(chunk) if total + chunk.len() > limit => Err(Break::TooLong),
            Some(chunk) => Ok(Some((chunk.clone(), (response, total + chunk.len())))),
            None => Ok(None),
        }
    })
}

pub(super) async fn receive(
    request: &Request<'_>,
    chunks: impl Stream<Item = Result<bytes::Bytes, Break>>,
    draft: &mut Draft,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Reply, CallError> {
    let finish = read(request, chunks, draft, on_text).await?;
    let draft = std::mem::take(draft);
    let (endpoint, usage) = (request.endpoint, cost::usage(request, &draft));
    let mut tool_calls: Vec<_> = draft.calls.iter().map(DraftCall::finished).collect();
    if endpoint.api == Api::OpenaiChat {
        give_distinct_ids(&mut tool_calls, request.question.dialogue);
    }
    let lost_its_calls = draft.awaits_results && tool_calls.is_empty();
    let finish =
        if lost_its_calls && finish == Finish::Complete { Finish::Unfinished } else { finish };
    let mut message = Message::new(Role::Assistant, draft.text);
    // No call of a reply that was cut off is ever run, however whole it looks.
    if finish == Finish::Complete {
        message.tool_calls = tool_calls;
        message.native = (!draft.items.is_empty()).then(|| Native {
            provider: endpoint.provider.clone(),
            model: endpoint.model.clone(),
            prefix: request.prefix.clone(),
            items: draft.items,
        });
    }
    Ok(Reply { message, finish, usage })
}

async fn read(
    request: &Request<'_>,
    chunks: impl Stream<Item = Result<bytes::Bytes, Break>>,
    draft: &mut Draft,
    on_text: &mut (dyn FnMut(&str) + Send),
) -> Result<Finish, CallError> {
    // Some servers leave out the blank line after their last event.
    let ending = stream::iter([Ok(bytes::Bytes::from_static(b"\n\n"))]);
    let mut events = std::pin::pin!(SseByteStream::new(chunks.chain(ending)));
    let mut trouble = Break::Connection("the stream ended before its last event".to_owned());
    while !draft.is_whole {
        let data = match events.next().await {
            Some(Ok(event)) => event.data.unwrap_or_default(),
            Some(Err(sse_stream::Error::Body(error))) => {
                trouble = error.downcast().map_or(trouble, |known| *known);
                break;
            }
            Some(Err(_)) | None => break,
        };
        match (data.trim(), serde_json::from_str::<Value>(&data)) {
            ("", _) => {}
            ("[DONE]", _) => draft.is_whole = true,
            // A piece of the reply is lost, so what follows cannot mend it.
            (_, Err(_)) => {
                return Err(broken(
                    request,
                    &Break::Connection("an event was not whole".to_owned()),
                ));
            }
            (_, Ok(event)) => {
                let shown = draft.text.len();
                let absorbed = protocol(request.endpoint.api).absorb(&event, draft);
                if let Some(error) =
                    event.get("error").filter(|error| !error.is_null()).or(absorbed.err())
                {
                    return Err(CallError::reported(request, None, None, error));
                }
                if draft.items.len() + draft.calls.len() > MOST_PARTS {
                    return Err(broken(request, &Break::TooLong));
                }
                on_text(draft.text.get(shown..).unwrap_or_default());
            }
        }
    }
    // Not every chat server sends all of a reason, the usage and `[DONE]`. Any two show that the
    // reply is whole, and asking again would pay for it twice.
    let has_usage = request.endpoint.api == Api::OpenaiChat && draft.counts.output.is_some();
    let finish = match draft.finish {
        Some(finish) if draft.is_whole || has_usage => finish,
        None if draft.is_whole && has_usage => Finish::Complete,
        _ => return Err(broken(request, &trouble)),
    };
    // llama.cpp's Responses endpoint calls a reply complete even when its limit cut it off.
    let is_doubtful = request.endpoint.api == Api::OpenaiResponses || draft.finish.is_none();
    let used_every_token =
        request.endpoint.max_tokens.is_some_and(|limit| draft.counts.output == Some(limit.into()));
    Ok(if finish == Finish::Complete && is_doubtful && used_every_token {
        Finish::TokenLimit
    } else {
        finish
    })
}

fn broken(request: &Request, trouble: &Break) -> CallError {
    let (kind, what) = match trouble {
        Break::Silence => (
            FaultKind::Timeout,
            format!("was silent for {}", text::duration(request.endpoint.idle_timeout)),
        ),
        Break::TooLong => {
            (FaultKind::TokenLimit, "sent a reply that does not end; set max_tokens".to_owned())
        }
        Break::Connection(why) => (FaultKind::Network, format!("broke off: {why}")),
    };
    CallError::new(request, kind, &what)
}

pub(crate) fn root_cause(error: &(dyn std::error::Error + 'static)) -> String {
    std::iter::successors(Some(error), |error| error.source())
        .last()
        .map(ToString::to_string)
        .unwrap_or_default()
}
