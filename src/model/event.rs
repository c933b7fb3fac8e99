//! The log's entries. This is a stored format: a field may be added with a default, but none may
//! be renamed or given another meaning.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AgentTurn, Answer, FailedRequest, Fork, Merged, NodeId, NodeKind, Origin, Outcome, Output,
    Placement, Question, RunId, ScopeId, Settings, Setup, Snapshot, Status, Steering, StepId, Stop,
    Timestamp, ToolEnded, Usage, Values,
};

/// An event, with its place in a run.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Turn {
    /// Counts from 1.
    pub number: u64,
    pub time: Timestamp,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Event {
    RunStarted(Arc<Setup>),
    /// The first turn of a fork's own. All before it are shared with the run that it came from.
    RunForked(Arc<Origin>),
    StepStarted(StepStarted),
    /// A turn as far as it has come: a reply whose calls have yet to run, or a CLI agent's session.
    TurnBegun {
        #[serde(flatten)]
        step: StepId,
        so_far: Arc<AgentTurn>,
    },
    ToolEnded(ToolEnded),
    /// What a CLI agent's open turn has used since it began, or since the last of these.
    Spent {
        #[serde(flatten)]
        step: StepId,
        token_usage: Usage,
    },
    AgentTurn(Arc<AgentTurn>),
    /// Something that the user should know, and that does not end the step.
    Warned {
        #[serde(flatten)]
        step: StepId,
        message: String,
    },
    Steered(Steering),
    /// The paths of the step's `creates` were not all there, so it runs.
    Checked {
        #[serde(flatten)]
        step: StepId,
    },
    Asked {
        #[serde(flatten)]
        step: StepId,
        question: Arc<Question>,
    },
    Answered {
        #[serde(flatten)]
        step: StepId,
        /// None if the question timed out.
        answer: Option<Answer>,
        /// Its place among those of `--answer`.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        given: Option<usize>,
    },
    Forked(Arc<Fork>),
    /// In these three, `node` is the one that forked.
    ScopeOpened {
        scope: ScopeId,
        parent: ScopeId,
        node: NodeId,
        member: usize,
        name: String,
    },
    ScopeEnded {
        scope: ScopeId,
        node: NodeId,
        name: String,
        outcome: Status,
        stop: Stop,
    },
    /// `resume` takes up a walk that failed or was cancelled. The fields are as in `RunResumed`.
    ScopeResumed {
        scope: ScopeId,
        node: NodeId,
        repeat: Option<NodeId>,
        from: Option<NodeId>,
    },
    /// The branches have come to this outcome, which `node` answers for.
    Joined {
        scope: ScopeId,
        node: NodeId,
        /// The join, unless it must not run.
        to: Option<NodeId>,
        #[serde(flatten)]
        outcome: Outcome,
        best: Option<usize>,
        /// The fan-out, if it is a goal gate that this outcome leaves unmet.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unmet_gate: Option<NodeId>,
    },
    /// It comes just before the end of the call, the turn or the step that changed the tree.
    Snapshot {
        tree: ScopeId,
        repos: Snapshot,
        /// The step that had just been at work.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<StepId>,
    },
    SnapshotFailed {
        tree: ScopeId,
        reason: String,
    },
    /// After a crash, what a tree held was saved under these refs, and its latest snapshot restored.
    Rescued {
        tree: ScopeId,
        refs: Vec<String>,
    },
    Merged(Arc<Merged>),
    RequestFailed(FailedRequest),
    StepEnded(Box<StepEnded>),
    Routed {
        scope: ScopeId,
        node: NodeId,
        to: NodeId,
        reason: RouteReason,
        /// The position among the node's edges; none for a jump to a retry target.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edge: Option<usize>,
        /// On a `loop_restart` edge: the keys that outlive the context.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        restart_keeping: Option<Vec<String>>,
    },
    /// An unmet goal gate turned the walk back from the exit `node`.
    TurnedBack {
        scope: ScopeId,
        node: NodeId,
        gate: NodeId,
        to: NodeId,
    },
    /// A worker has the run, and its files are now there.
    TakenUp(Arc<Placement>),
    /// An item of `node` goes on in another run, whose turns come just before its `Returned`.
    Delegated {
        scope: ScopeId,
        node: NodeId,
        name: String,
        run: RunId,
    },
    Returned {
        scope: ScopeId,
        run: RunId,
        /// The last that had it.
        worker: Option<String>,
    },
    RunStopped(Stop),
    RunResumed {
        /// Only if they changed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settings: Option<Arc<Settings>>,
        /// Context keys from new inputs.
        #[serde(default, skip_serializing_if = "Values::is_empty")]
        context: Values,
        /// Undo this node's latest visit, and make it again.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        repeat: Option<NodeId>,
        /// Make a new visit to this node.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        from: Option<NodeId>,
    },
}

impl Event {
    pub fn step(&self) -> Option<&StepId> {
        match self {
            Self::StepStarted(started) => Some(&started.step),
            Self::AgentTurn(turn) => Some(&turn.step),
            Self::RequestFailed(request) => Some(&request.step),
            Self::StepEnded(ended) => Some(&ended.step),
            Self::ToolEnded(ended) => Some(&ended.step),
            Self::TurnBegun { step, .. }
            | Self::Spent { step, .. }
            | Self::Warned { step, .. }
            | Self::Checked { step }
            | Self::Asked { step, .. }
            | Self::Answered { step, .. } => Some(step),
            _ => None,
        }
    }

    /// The walk that it moves on, if it is about one.
    pub fn scope(&self) -> Option<ScopeId> {
        match self {
            Self::Forked(fork) => Some(fork.scope),
            Self::Merged(merged) => Some(merged.scope),
            Self::Steered(steering) => steering.scope,
            Self::ScopeOpened { scope, .. }
            | Self::ScopeEnded { scope, .. }
            | Self::ScopeResumed { scope, .. }
            | Self::Delegated { scope, .. }
            | Self::Returned { scope, .. }
            | Self::Joined { scope, .. }
            | Self::Routed { scope, .. }
            | Self::TurnedBack { scope, .. } => Some(*scope),
            _ => self.step().map(|step| step.scope),
        }
    }

    /// What the event adds to the run's usage. A turn counts as far as it has come.
    pub fn spent(&self) -> Usage {
        match self {
            Self::TurnBegun { so_far: turn, .. } | Self::AgentTurn(turn) => {
                turn.agent_state.counted.map_or(turn.token_usage, |it| turn.token_usage.less(&it))
            }
            Self::Spent { token_usage, .. } => *token_usage,
            Self::RequestFailed(request) => request.token_usage,
            _ => Usage::default(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepStarted {
    #[serde(flatten)]
    pub step: StepId,
    pub handler: NodeKind,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub goal_gate: bool,
    /// Its fidelity is `full`, so it goes on with `thread`, or else with the latest conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// Another step of this name is running, so this one has a folder of its own.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub apart: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepEnded {
    #[serde(flatten)]
    pub step: StepId,
    #[serde(flatten)]
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// As in `StepStarted`.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub apart: bool,
    /// The JSON that matched the node's `output_schema`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
    /// An agent was stopped in mid-work, and the visit's next attempt goes on with its conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub carries_over: bool,
    /// The step whose outcome this diamond or exit passes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_from: Option<NodeId>,
    /// The values of the node's `set.*` attributes.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub set: Values,
    /// The visit goes on with another attempt, not before this time.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_at: Option<Timestamp>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct EdgeRef {
    pub from: NodeId,
    pub index: usize,
}

/// Which routing rule chose the next node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RouteReason {
    Answer,
    Condition,
    Label,
    SuggestedId,
    Plain,
    BesideSuccess,
    OnFailureContinue,
    ToDiamond,
    RetryTarget,
    ShortestWay,
}

impl fmt::Display for RouteReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
