//! A request to a model, independent of any wire protocol.

use std::borrow::Cow;

use serde_json::Value;

use crate::config::Endpoint;
use crate::model::{Message, Role, ToolSpec};

/// The content of a request, independent of the model that it is sent to.
#[derive(Clone, Copy)]
pub(crate) struct CompletionRequest<'a> {
    pub system: &'a str,
    pub dialogue: &'a [&'a Message],
    pub tools: &'a [ToolSpec],
    pub schema: Option<&'a Value>,
    /// Routes requests that share a prefix to the same prompt cache.
    pub cache_key: &'a str,
}

/// A [`CompletionRequest`] that is prepared for one endpoint.
pub(crate) struct PreparedRequest<'a> {
    pub endpoint: &'a Endpoint,
    pub content: CompletionRequest<'a>,
    pub(super) messages: Vec<PreparedMessage<'a>>,
    /// A hash of everything before the reply. The reply's signed reasoning is valid only after the
    /// same prefix.
    pub(super) prefix: String,
}

pub(super) struct PreparedMessage<'a> {
    pub message: Cow<'a, Message>,
    /// The message in the protocol's format, if the same provider and model wrote it. Otherwise
    /// empty.
    pub native: &'a [Value],
    /// True if the system prompt, the tools and all earlier messages are unchanged since the
    /// message was written.
    pub has_same_prefix: bool,
}

impl<'a> PreparedRequest<'a> {
    pub fn new(endpoint: &'a Endpoint, content: CompletionRequest<'a>) -> Self {
        // The hasher is never reset, so each hash covers everything that was hashed before it.
        let mut hasher = blake3::Hasher::new();
        let mut hash = |parts: &[&str]| {
            for part in parts {
                hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
            }
            hasher.finalize().to_hex()[..16].to_owned()
        };
        let mut prefix = hash(&[content.system]);
        for tool in content.tools {
            prefix = hash(&[&tool.name, &tool.description, &tool.parameters.to_string()]);
        }
        let messages = content.dialogue.iter().map(|&message| {
            let as_text =
                if content.tools.is_empty() { tool_message_as_text(message) } else { None };
            let native = message.native.as_ref().filter(|native| {
                as_text.is_none()
                    && native.provider == endpoint.provider
                    && native.model == endpoint.model
            });
            let has_same_prefix = native.is_some_and(|native| native.prefix == prefix);
            let mut parts = vec![&*message.content, if has_same_prefix { "whole" } else { "bare" }];
            parts.extend(message.tool_calls.iter().map(|call| &*call.id));
            prefix = hash(&parts);
            PreparedMessage {
                message: as_text.map_or(Cow::Borrowed(message), Cow::Owned),
                native: native.map_or(&[], |native| &native.items),
                has_same_prefix,
            }
        });
        Self { endpoint, content, messages: messages.collect(), prefix }
    }

    pub(super) fn system(&self) -> Option<&str> {
        Some(self.content.system).filter(|system| !system.is_empty())
    }
}

impl CompletionRequest<'_> {
    /// The approximate size of the request, in bytes.
    pub fn size(&self) -> usize {
        let tools = self
            .tools
            .iter()
            .map(|tool| tool.description.len() + tool.parameters.to_string().len());
        let messages = self.dialogue.iter().map(|message| message.size());
        self.system.len() + tools.chain(messages).sum::<usize>()
    }
}

/// Rewrites a tool call or a tool result as plain text, because a request with no tools may contain
/// neither. `None` for any other message.
fn tool_message_as_text(message: &Message) -> Option<Message> {
    let is_about_tools = message.role == Role::Tool || !message.tool_calls.is_empty();
    let role = if message.role == Role::Tool { Role::User } else { message.role };
    is_about_tools.then(|| Message::new(role, message.to_plain_text(usize::MAX)))
}
