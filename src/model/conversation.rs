//! The turns of a conversation, as they are recorded.

use std::collections::HashSet;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Fault, FaultKind, Message, Role, ScopeId, StepId, ToolCall, ToolResult, Usage,
    without_reasoning,
};

/// Why a model stopped writing.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Finish {
    #[default]
    Complete,
    TokenLimit,
    ContextLimit,
    Refusal,
    Unfinished,
    /// The turn has no whole reply, and the next one continues it.
    Interrupted,
}

/// What a step needs, besides the messages, to continue from a recorded turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct AgentState {
    pub finish: Finish,
    /// 0 for the first reply to the prompt. Goes up each time that a verdict or JSON is asked for
    /// again.
    pub round: u32,
    /// The part of the turn's usage that earlier events have already counted.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<Usage>,
    /// The tokens of the model's context window that were in use after its reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u64>,
    /// The turn's messages replace all earlier ones except the system prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compacted: bool,
    /// The ids of the `steer` messages that the turn delivered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steered: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    /// How many of the turn's first messages are Orchestra's own instructions rather than the
    /// node's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub briefed: Option<usize>,
    /// The reason that a CLI agent failed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// The content of the step's status file at the end of the turn. The file itself is not copied
    /// to a fork or to another worker.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_file: Option<String>,
}

/// A conversation that a CLI agent keeps for itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Session {
    pub agent: String,
    pub id: String,
    /// The working folder, relative to the workspace root. An agent looks up its sessions by
    /// folder.
    pub cwd: String,
    /// The run and tree that own the session. A fork or a parallel branch must not append to a
    /// session that another owns.
    pub owner: String,
    /// The usage of the whole session so far, for agents that report running totals.
    pub totals: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct CallRecord {
    #[serde(flatten)]
    pub call: ToolCall,
    #[serde(flatten)]
    pub result: ToolResult,
}

/// One model call with its tool results, or one run of a CLI agent. A turn holds only the messages
/// that are new since the previous turn.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct AgentTurn {
    #[serde(flatten)]
    pub step: StepId,
    pub turn_number: u32,
    pub model: String,
    pub provider: String,
    pub messages: Vec<Message>,
    pub tool_calls: Vec<CallRecord>,
    pub files_written: Vec<String>,
    pub token_usage: Usage,
    pub agent_state: AgentState,
}

impl AgentTurn {
    fn answer(&self) -> Option<&Message> {
        self.messages.iter().rfind(|message| message.role == Role::Assistant)
    }

    /// The model's answer, without any reasoning that came before it.
    pub fn reply(&self) -> &str {
        self.answer().map_or("", |message| without_reasoning(&message.content))
    }

    /// The calls that the model asked Orchestra to run. A CLI agent runs its own.
    pub fn requested_calls(&self) -> &[ToolCall] {
        self.answer().map_or(&[], |message| &message.tool_calls)
    }

    /// A copy of the turn, completed with one result for each call that it requested.
    pub fn with_results(&self, results: impl IntoIterator<Item = ToolResult>) -> Self {
        let mut turn = self.clone();
        turn.agent_state.counted = Some(self.token_usage);
        for (call, result) in self.requested_calls().iter().cloned().zip(results) {
            turn.messages.push(Message::answering(&call, &result));
            turn.tool_calls.push(CallRecord { call, result });
        }
        turn.files_written =
            distinct(turn.tool_calls.iter().flat_map(|it| &it.result.files_written));
        turn
    }

    /// Whether the model has stopped with an answer, good or not.
    pub fn is_final(&self) -> bool {
        let state = &self.agent_state;
        !state.compacted && state.finish != Finish::Interrupted && self.requested_calls().is_empty()
    }

    /// The reason that a final reply is not a usable answer, if there is one.
    pub fn defect(&self) -> Option<Fault> {
        let (kind, what) = match self.agent_state.finish {
            _ if !self.is_final() => return None,
            _ if self.agent_state.fault.is_some() => return self.agent_state.fault.clone(),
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
            Finish::Unfinished | Finish::Interrupted => {
                (FaultKind::ModelError, "stopped before the end of its reply")
            }
        };
        Some(Fault::error(kind, format!("{} {what}", self.model)))
    }

    /// The messages of this turn that later requests include. An incomplete reply is left out.
    pub fn dialogue(&self) -> impl Iterator<Item = &Message> {
        let is_broken = self.agent_state.finish != Finish::Complete || self.defect().is_some();
        self.messages.iter().filter(move |message| match message.role {
            Role::System => false,
            Role::Assistant => !is_broken,
            Role::User | Role::Tool => true,
        })
    }
}

/// Removes duplicates, and keeps the order of first appearance.
pub(crate) fn distinct<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(*name)).cloned().collect()
}

/// The result of one tool call. It is committed before the turn that it belongs to.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolEnded {
    #[serde(flatten)]
    pub step: StepId,
    /// The index of the call within its turn.
    pub call: usize,
    pub tool: String,
    #[serde(flatten)]
    pub result: ToolResult,
    /// The same as [`AgentState::status_file`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_file: Option<String>,
}

/// A message from `orchestra steer`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Steering {
    pub id: u32,
    pub text: String,
    /// Set by a manager node: only the agents in this child's scope receive the message.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeId>,
    /// Set by `fork`: a step on the `direct` backend receives the message too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_any_model: bool,
}

/// A model request that got no reply. The provider may still have charged for it.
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
