//! Assembles streamed tool calls, and prepares them to be sent back in later requests.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::model::{Message, ToolCall, value_text};

/// A tool call that is still arriving, with its arguments as unparsed text.
#[derive(Default)]
pub(super) struct PartialCall {
    /// The index by which the protocol's events refer to this call.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl PartialCall {
    pub fn new(index: Option<u64>, id: &Value, name: &Value) -> Self {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        Self { index, id: text(id), name: text(name), arguments: String::new() }
    }

    /// Most servers stream arguments as text, and a few send the object itself.
    pub fn add(&mut self, arguments: &Value) {
        self.arguments.push_str(&value_text(arguments));
    }

    pub fn finished(&self) -> ToolCall {
        let arguments = match serde_json::from_str(&self.arguments) {
            _ if self.arguments.trim().is_empty() => json!({}),
            Ok(object @ Value::Object(_)) => object,
            _ => self.arguments.as_str().into(),
        };
        ToolCall { id: self.id.clone(), name: self.name.clone(), arguments }
    }
}

/// Replaces each call id that is missing or already used with a random one.
pub(super) fn make_ids_unique(calls: &mut [ToolCall], earlier: &[&Message]) {
    let earlier = earlier.iter().flat_map(|message| &message.tool_calls);
    let mut taken: HashSet<_> = earlier.map(|call| call.id.clone()).collect();
    for call in calls {
        if call.id.is_empty() || !taken.insert(call.id.clone()) {
            // The strictest server accepts only ids of nine letters and digits.
            call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
        }
    }
}

/// The arguments to send back. Servers parse them, so invalid arguments are sent as `{}`.
pub(super) fn arguments_of(call: &ToolCall) -> Value {
    if call.arguments.is_object() { call.arguments.clone() } else { json!({}) }
}
