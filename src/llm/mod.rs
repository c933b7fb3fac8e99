//! Calls to models, over three wire protocols. One request, streamed; retries are the caller's.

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
pub(crate) use error::{CallError, Remedy, kind_of_error, retry_after, says_out_of_money};
pub(crate) use probe::probe;
pub(crate) use request::{Question, Request};
pub(crate) use transport::{Client, http_client, root_cause};

use crate::config::Api;
use crate::model::{Finish, Message, Usage};

pub(crate) struct Reply {
    pub message: Message,
    pub finish: Finish,
    pub usage: Usage,
}

/// A wire protocol: how to ask, and how to read the events of the answer.
trait Protocol: Sync {
    /// What follows the endpoint's `api_base`.
    fn path(&self, api_base: &str) -> &'static str;
    fn headers(&self, key: Option<&str>) -> Vec<(&'static str, String)> {
        key.map(|key| ("authorization", format!("Bearer {key}"))).into_iter().collect()
    }
    fn body(&self, request: &Request) -> Value;
    /// Takes in one event. An error is the provider's own description of it.
    fn absorb<'a>(&self, event: &'a Value, draft: &mut Draft) -> Result<(), &'a Value>;
}

fn protocol(api: Api) -> &'static dyn Protocol {
    match api {
        Api::Anthropic => &anthropic::Messages,
        Api::OpenaiResponses => &responses::Responses,
        Api::OpenaiChat => &chat::Chat,
    }
}

/// A reply that is still arriving.
#[derive(Default)]
pub(crate) struct Draft {
    text: String,
    /// What must go back in a later request, in the protocol's own form.
    items: Vec<Value>,
    calls: Vec<calls::DraftCall>,
    /// The provider says that the model stopped in order to call tools.
    awaits_results: bool,
    /// Bytes of thinking, once any has begun.
    thought: Option<usize>,
    finish: Option<Finish>,
    counts: cost::Counts,
    /// Nothing that matters can follow.
    is_whole: bool,
}

impl Draft {
    fn think(&mut self, text: &Value) {
        if let Some(text) = text.as_str() {
            *self.thought.get_or_insert(0) += text.len();
        }
    }

    /// What the request has cost so far, if its reply has begun.
    pub fn spent(&self, request: &Request) -> Option<Usage> {
        let has_begun = self.counts.fresh_input.is_some()
            || self.thought.is_some()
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
