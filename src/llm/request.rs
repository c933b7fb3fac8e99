//! A request, before any protocol has shaped it.

use std::borrow::Cow;

use serde_json::Value;

use crate::config::Endpoint;
use crate::model::{Message, Role, ToolSpec};

/// What is asked, whichever model it goes to.
#[derive(Clone, Copy)]
pub(crate) struct Question<'a> {
    pub system: &'a str,
    pub dialogue: &'a [&'a Message],
    pub tools: &'a [ToolSpec],
    pub schema: Option<&'a Value>,
    /// Steers requests that share a prefix to the same cache.
    pub cache_key: &'a str,
}

pub(crate) struct Request<'a> {
    pub endpoint: &'a Endpoint,
    pub question: Question<'a>,
    pub(super) lines: Vec<Line<'a>>,
    /// What the reply's signatures will hold for.
    pub(super) prefix: String,
}

pub(super) struct Line<'a> {
    pub message: Cow<'a, Message>,
    /// The message's own form, if this very model wrote it. Otherwise empty.
    pub native: &'a [Value],
    /// The system prompt, the tools and all earlier messages are as they were when it was written.
    pub is_in_place: bool,
}

impl<'a> Request<'a> {
    pub fn new(endpoint: &'a Endpoint, question: Question<'a>) -> Self {
        let mut hasher = blake3::Hasher::new();
        let mut hash = |parts: &[&str]| {
            for part in parts {
                hasher.update(&part.len().to_le_bytes()).update(part.as_bytes());
            }
            hasher.finalize().to_hex()[..16].to_owned()
        };
        let mut prefix = hash(&[question.system]);
        for tool in question.tools {
            prefix = hash(&[&tool.name, &tool.description, &tool.parameters.to_string()]);
        }
        let lines = question.dialogue.iter().map(|&message| {
            let in_words = question.tools.is_empty().then(|| in_words(message)).flatten();
            let native = message.native.as_ref().filter(|native| {
                in_words.is_none()
                    && native.provider == endpoint.provider
                    && native.model == endpoint.model
            });
            let is_in_place = native.is_some_and(|native| native.prefix == prefix);
            let mut parts = vec![&*message.content, if is_in_place { "whole" } else { "bare" }];
            parts.extend(message.tool_calls.iter().map(|call| &*call.id));
            prefix = hash(&parts);
            Line {
                message: in_words.map_or(Cow::Borrowed(message), Cow::Owned),
                native: native.map_or(&[], |native| &native.items),
                is_in_place,
            }
        });
        Self { endpoint, question, lines: lines.collect(), prefix }
    }

    pub(super) fn system(&self) -> Option<&str> {
        Some(self.question.system).filter(|system| !system.is_empty())
    }
}

impl Question<'_> {
    /// In bytes.
    pub fn size(&self) -> usize {
        let tools =
            self.tools.iter().map(|it| it.description.len() + it.parameters.to_string().len());
        let messages = self.dialogue.iter().map(|message| message.size());
        self.system.len() + tools.chain(messages).sum::<usize>()
    }
}

/// A call or a result as plain text, because a request with no tools may hold neither.
fn in_words(message: &Message) -> Option<Message> {
    let is_about_tools = message.role == Role::Tool || !message.tool_calls.is_empty();
    let role = if message.role == Role::Tool { Role::User } else { message.role };
    is_about_tools.then(|| Message::new(role, message.in_words(usize::MAX)))
}
