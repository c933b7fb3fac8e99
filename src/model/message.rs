//! The messages, tool calls and tool descriptions that are exchanged with a model.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::text;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    System,
    User,
    Assistant,
    Tool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Message {
    pub role: Role,
    pub content: String,
    /// The calls in an assistant message. One `Tool` message follows for each, in the same order.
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
        Self {
            role,
            content: content.into(),
            tool_calls: Vec::new(),
            tool_call_id: None,
            is_error: false,
            native: None,
        }
    }

    pub fn answering(call: &ToolCall, result: &ToolResult) -> Self {
        let (tool_call_id, is_error) = (Some(call.id.clone()), result.is_error);
        Self { tool_call_id, is_error, ..Self::new(Role::Tool, &result.output) }
    }

    /// The message as plain text, including its tool calls. Results and arguments are cut to
    /// `limit` bytes.
    pub fn to_plain_text(&self, limit: usize) -> String {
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

    /// The size of the content and the tool calls, in bytes.
    pub fn size(&self) -> usize {
        let calls = self.tool_calls.iter().map(|it| it.name.len() + it.arguments.to_string().len());
        self.content.len() + calls.sum::<usize>()
    }
}

/// A reply in its protocol's own format, with thinking blocks and signatures. It is sent back
/// unchanged, and only to the model that wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Native {
    pub provider: String,
    pub model: String,
    /// A hash of everything that the model had been sent. A signature is valid only after that same
    /// prefix.
    #[serde(default)]
    pub prefix: String,
    pub items: Vec<Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ToolCall {
    pub id: String,
    pub name: String,
    /// A JSON object, or a string with the model's raw text if that was not an object.
    pub arguments: Value,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct ToolResult {
    pub output: String,
    pub is_error: bool,
    /// Paths relative to the workspace root.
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
    /// The longest name that every provider accepts.
    pub(crate) const MAX_NAME_BYTES: usize = 64;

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
        (1..=Self::MAX_NAME_BYTES).contains(&name.len())
            && name.chars().all(Self::is_name_character)
    }
}
