//! What is said to a model, and what it answers.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub role: Role,
    pub content: String,
    /// Of an assistant. One `Tool` message follows for each, in the same order.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tool_calls: Vec<ToolCall>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tool_call_id: Option<String>,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_error: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        let (tool_calls, tool_call_id, is_error, native) = Default::default();
        Self { role, content: content.into(), tool_calls, tool_call_id, is_error, native }
    }

    pub fn answering(call: &ToolCall, result: &ToolResult) -> Self {
        let (tool_call_id, is_error) = (Some(call.id.clone()), result.is_error);
        Self { tool_call_id, is_error, ..Self::new(Role::Tool, &result.output) }
    }

    /// With its calls written out. A result, and a call's arguments, are cut to `limit` bytes.
    pub fn in_words(&self, limit: usize) -> String {
        if self.role == Role::Tool {
            let kind = if self.is_error { "error" } else { "result" };
            return format!("[The tool's {kind}]\n{}", text::head_and_tail(&self.content, limit));
        }
        let calls = self.tool_calls.iter().map(|ToolCall { name, arguments, .. }| {
            format!("[Called {name} with {}]", text::head_and_tail(&arguments.to_string(), limit))
        });
        let said = Some(self.content.clone()).filter(|content| !content.is_empty());
        said.into_iter().chain(calls).collect::<Vec<_>>().join("\n")
    }

    /// In bytes, as a model reads it.
    pub fn size(&self) -> usize {
        let calls = self.tool_calls.iter().map(|it| it.name.len() + it.arguments.to_string().len());
        self.content.len() + calls.sum::<usize>()
    }
}

/// A reply in its protocol's own form, with thinking blocks and signatures. It goes back
/// untouched, and only to the model that wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Native {
    pub provider: String,
    pub model: String,
    /// A hash of all that the model had been sent, which is what a signature holds for.
    #[serde(default)]
    pub prefix: String,
    pub items: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// An object; or, as a string, what the model wrote in place of one.
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolResult {
    pub output: String,
    pub is_error: bool,
    /// From the workspace's root.
    pub files_written: Vec<String>,
}

impl ToolResult {
    pub fn error(output: impl Into<String>) -> Self {
        Self { output: output.into(), is_error: true, files_written: Vec::new() }
    }
}

/// What a model is told about a tool.
#[derive(Clone, Debug)]
pub struct ToolSpec {
    pub(crate) name: String,
    pub(crate) description: String,
    pub(crate) parameters: Value,
    pub(crate) is_read_only: bool,
}

impl ToolSpec {
    /// The longest name that every provider takes.
    pub(crate) const LONGEST_NAME: usize = 64;

    /// `name` is at most 64 ASCII letters, digits, `_` and `-`. `parameters` is the JSON Schema of
    /// the object of arguments.
    pub fn new(name: impl Into<String>, description: impl Into<String>, parameters: Value) -> Self {
        Self { name: name.into(), description: description.into(), parameters, is_read_only: false }
    }

    /// Says that the tool changes nothing, so that its calls may run at the same time as others.
    #[must_use]
    pub fn read_only(self) -> Self {
        Self { is_read_only: true, ..self }
    }

    pub(crate) fn is_name_character(c: char) -> bool {
        c.is_ascii_alphanumeric() || c == '_' || c == '-'
    }

    pub(crate) fn is_name(name: &str) -> bool {
        (1..=Self::LONGEST_NAME).contains(&name.len()) && name.chars().all(Self::is_name_character)
    }
}
