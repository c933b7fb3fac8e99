//! The turns of a conversation, as they are recorded.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use super::{Fault, FaultKind, Message, Role, ScopeId, StepId, ToolCall, ToolResult, Usage};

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
    /// A CLI agent was stopped, and can go on.
    Interrupted,
}

/// What a step needs, beside the messages, to go on from a recorded turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct AgentState {
    pub finish: Finish,
    /// 0 while the prompt is answered; one more each time that a verdict or JSON is asked for again.
    pub round: u32,
    /// The part of the turn's usage that earlier entries of the log have counted already.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub counted: Option<Usage>,
    /// How much of the model's context was in use after its reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub context_tokens: Option<u64>,
    /// The turn's messages take the place of all earlier ones, but for the system prompt.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub compacted: bool,
    /// The ids of the `steer` messages that the turn delivered.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub steered: Vec<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<Session>,
    /// How many of the turn's first messages are Orchestra's own instructions, and not the node's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub briefed: Option<usize>,
    /// What a CLI agent failed with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
    /// What the step's status file held at the turn's end. The file itself does not follow a fork or a move.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub status_file: Option<String>,
}

/// A conversation that a CLI agent keeps for itself.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Session {
    pub agent: String,
    pub id: String,
    /// An agent finds its sessions by the folder that they ran in. From the workspace's root.
    pub cwd: String,
    /// The run and the tree that it belongs to. A fork or a branch must not add to another's.
    pub owner: String,
    /// Of the whole session so far, where the agent reports running totals.
    pub totals: Usage,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct CallRecord {
    #[serde(flatten)]
    pub call: ToolCall,
    #[serde(flatten)]
    pub result: ToolResult,
}

/// One model call with its tool results, or one run of a CLI agent. It holds only the messages that
/// are new since the last one.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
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

    pub fn reply(&self) -> &str {
        self.answer().map_or("", |message| &message.content)
    }

    /// The calls that the model asked Orchestra to run. A CLI agent runs its own.
    pub fn requested_calls(&self) -> &[ToolCall] {
        self.answer().map_or(&[], |message| &message.tool_calls)
    }

    /// The turn, closed with one result for each call that it requested.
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

    /// Why a final reply cannot be taken for an answer, if it cannot.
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

    /// What a later request holds of this turn. A reply that broke off is left out.
    pub fn dialogue(&self) -> impl Iterator<Item = &Message> {
        let is_broken = self.agent_state.finish != Finish::Complete || self.defect().is_some();
        self.messages.iter().filter(move |message| match message.role {
            Role::System => false,
            Role::Assistant => !is_broken,
            Role::User | Role::Tool => true,
        })
    }
}

/// In the order that each first came.
pub(crate) fn distinct<'a>(names: impl IntoIterator<Item = &'a String>) -> Vec<String> {
    let mut seen = HashSet::new();
    names.into_iter().filter(|name| seen.insert(*name)).cloned().collect()
}

/// One result, durable before its turn is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ToolEnded {
    #[serde(flatten)]
    pub step: StepId,
    /// The call's place among those of the turn, from 0.
    pub call: usize,
    pub tool: String,
    #[serde(flatten)]
    pub result: ToolResult,
    /// As in [`AgentState`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub status_file: Option<String>,
}

/// A message from `orchestra steer`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Steering {
    pub id: u32,
    pub text: String,
    /// From a manager, for the agents in this child alone.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeId>,
    /// From `fork`, and so for a step on the `direct` backend too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_for_any_model: bool,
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
