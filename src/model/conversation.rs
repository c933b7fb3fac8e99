//! What was said to a model, and what it answered.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Fault, FaultKind, StepId, Usage};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Role {
    System,
    User,
    Assistant,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Message {
    pub role: Role,
    pub content: String,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub native: Option<Native>,
}

impl Message {
    pub fn new(role: Role, content: impl Into<String>) -> Self {
        Self { role, content: content.into(), native: None }
    }
}

/// A reply in its protocol's own form, with thinking blocks and signatures. It goes back
/// untouched, and only to the model that wrote it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Native {
    pub provider: String,
    pub model: String,
    pub items: Vec<Value>,
}

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finish {
    #[default]
    Complete,
    TokenLimit,
    ContextLimit,
    Refusal,
    Unfinished,
}

/// What a step needs, beside the messages, to go on from a recorded turn.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentState {
    pub finish: Finish,
}

/// One answered model call. It holds only the messages that are new since the last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct AgentTurn {
    #[serde(flatten)]
    pub step: StepId,
    pub turn_number: u32,
    pub model: String,
    pub provider: String,
    pub messages: Vec<Message>,
    pub tool_calls: Vec<Value>,
    pub files_written: Vec<String>,
    pub token_usage: Usage,
    pub agent_state: AgentState,
}

impl AgentTurn {
    pub fn reply(&self) -> &str {
        let last = self.messages.last().filter(|message| message.role == Role::Assistant);
        last.map_or("", |message| &message.content)
    }

    /// Why the reply cannot be taken for an answer, if it cannot.
    pub fn defect(&self) -> Option<Fault> {
        let (kind, what) = match self.agent_state.finish {
            Finish::Complete if !self.reply().trim().is_empty() => return None,
            Finish::Complete => (FaultKind::EmptyReply, "gave an empty reply"),
            Finish::TokenLimit => {
                (FaultKind::TokenLimit, "was cut off at its token limit; raise max_tokens")
            }
            Finish::ContextLimit => (
                FaultKind::ContextLimit,
                "ran out of context; shorten the prompt or lower the fidelity",
            ),
            Finish::Refusal => (FaultKind::Refusal, "refused to answer"),
            Finish::Unfinished => (FaultKind::ModelError, "stopped before the end of its reply"),
        };
        Some(Fault::error(kind, format!("{} {what}", self.model)))
    }
}

/// A request that brought no reply. It may still have been charged for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct FailedRequest {
    #[serde(flatten)]
    pub step: StepId,
    pub model: String,
    pub provider: String,
    pub reason: String,
    pub token_usage: Usage,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_in_ms: Option<u64>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<String>,
}
