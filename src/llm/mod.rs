//! Sends one streamed request to a model, in any of the wire protocols. The caller handles retries.

mod anthropic;
mod calls;
mod chat;
mod cost;
mod error;
mod probe;
mod request;
mod responses;
mod structured;
#[cfg(test)]
mod tests;
mod transport;

use serde_json::Value;

pub(crate) use cost::{dearest_call, priced};
pub(crate) use error::{CallError, RetryHint, kind_of_error, retry_after, says_out_of_money};
pub(crate) use probe::probe;
pub(crate) use request::{CompletionRequest, PreparedRequest};
pub(crate) use transport::{Client, http_client, root_cause};

use crate::config::{Api, Endpoint};
use crate::model::{Finish, Message, Usage};

pub(crate) struct ModelReply {
    pub message: Message,
    pub finish: Finish,
    pub usage: Usage,
}

/// A wire protocol: how to build a request, and how to read the streamed events of its reply.
///
/// The provided methods describe the most common behaviour. Override those that differ.
trait Protocol: Sync {
    /// The path to append to the endpoint's `api_base`, whose own path is `base_path`.
    fn path(&self, base_path: &str) -> &'static str;

    fn body(&self, request: &PreparedRequest) -> Value;

    /// Updates `partial` from one event. An error is the provider's own JSON description of it.
    fn read_event<'a>(&self, event: &'a Value, partial: &mut PartialReply)
    -> Result<(), &'a Value>;

    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }

    /// Like [`Self::path`], for a free GET request that tests the endpoint and its key.
    fn probe_path(&self, endpoint: &Endpoint, _base_path: &str) -> &'static str {
        probe::default_path(endpoint)
    }

    /// True if servers can enforce an output schema on a request that also has tools.
    fn allows_tools_with_schema(&self) -> bool {
        true
    }

    /// True if servers give every tool call an id that is unique in the conversation.
    fn has_unique_call_ids(&self) -> bool {
        true
    }

    /// True if the count of output tokens comes at the end, and so shows that a reply is complete.
    fn usage_marks_end(&self) -> bool {
        false
    }

    /// True if a server may report a reply as complete although `max_tokens` cut it off.
    fn may_hide_truncation(&self) -> bool {
        false
    }
}

/// Picks the implementation for a provider's `api`. No other code may tell the protocols apart.
fn protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Anthropic => &anthropic::AnthropicMessages,
        Api::OpenaiResponses => &responses::Responses,
        Api::OpenaiChat => &chat::ChatCompletions,
    }
}

/// True if the endpoint can enforce an output schema on a request that also has tools.
pub(crate) fn allows_tools_with_schema(endpoint: &Endpoint) -> bool {
    protocol(endpoint.api).allows_tools_with_schema()
}

/// A reply that is still arriving.
#[derive(Default)]
pub(crate) struct PartialReply {
    text: String,
    /// Items that later requests must send back, such as signed reasoning, in the protocol's
    /// format.
    items: Vec<Value>,
    calls: Vec<calls::PartialCall>,
    /// True if the provider said that the model stopped in order to call tools.
    stopped_for_tools: bool,
    /// The size of the model's thinking so far. `None` until thinking starts.
    thinking_bytes: Option<usize>,
    finish: Option<Finish>,
    counts: cost::TokenCounts,
    /// True once the stream's final event has arrived.
    is_complete: bool,
}

impl PartialReply {
    fn count_thinking(&mut self, text: &Value) {
        if let Some(text) = text.as_str() {
            *self.thinking_bytes.get_or_insert(0) += text.len();
        }
    }

    /// The usage of the request so far. `None` until the reply has started.
    pub fn spent(&self, request: &PreparedRequest) -> Option<Usage> {
        let has_begun = self.counts.uncached_input.is_some()
            || self.thinking_bytes.is_some()
            || !self.text.is_empty()
            || !self.calls.is_empty();
        has_begun.then(|| cost::usage(request, self))
    }
}

/// Adds streamed text to a string field of an object.
fn append(object: &mut Value, field: &str, more: &Value) {
    let (Some(object), Some(more)) = (object.as_object_mut(), more.as_str()) else { return };
    match object.get_mut(field) {
        Some(Value::String(text)) => text.push_str(more),
        _ => drop(object.insert(field.to_owned(), more.into())),
    }
}
