//! Tool calls, as they arrive and as they go back.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::model::{Message, ToolCall, value_text};

/// A call whose arguments are still text.
#[derive(Default)]
pub(super) struct DraftCall {
    /// The protocol's own number for it.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
}

impl DraftCall {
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

/// Some chat servers give no ids, or the same ones in every reply.
pub(super) fn give_distinct_ids(calls: &mut [ToolCall], earlier: &[&Message]) {
    let earlier = earlier.iter().flat_map(|message| &message.tool_calls);
    let mut taken: HashSet<_> = earlier.map(|call| call.id.clone()).collect();
    for call in calls {
        if call.id.is_empty() || !taken.insert(call.id.clone()) {
            // Nine letters and digits, which is all that the strictest server takes.
            call.id = std::iter::repeat_with(fastrand::alphanumeric).take(9).collect();
        }
    }
}

/// Servers parse the calls in a request, so one that was not JSON goes back empty.
pub(super) fn arguments_of(call: &ToolCall) -> Value {
    if call.arguments.is_object() { call.arguments.clone() } else { json!({}) }
}
