//! The events in a run's log.
//!
//! This is a stored format. A field may be added with a default, but none may be renamed or given
//! another meaning.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{
    AgentTurn, Answer, Baseline, FailedRequest, FanOut, ForkOrigin, Merged, NodeId, NodeType,
    Outcome, Output, Question, RunId, ScopeId, Settings, Setup, Snapshot, Status, Steering, StepId,
    Stop, Timestamp, ToolEnded, Usage, Values, WorkerPlacement,
};

/// An event with its sequence number and time.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct EventRecord {
    /// The position in the run's log, counted from 1.
    pub seq: u64,
    pub time: Timestamp,
    pub event: Event,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Event {
    RunStarted(Arc<Setup>),
    /// The first event that belongs to a fork. All earlier events are shared with the source run.
    RunForked(Arc<ForkOrigin>),
    StepStarted(StepStarted),
    /// An unfinished turn: a reply whose tool calls have not run yet, or a CLI agent's open
    /// session.
    TurnBegun {
        #[serde(flatten)]
        step: StepId,
        so_far: Arc<AgentTurn>,
    },
    ToolEnded(ToolEnded),
    /// The usage of a CLI agent's unfinished turn since it began, or since the previous `Spent`.
    Spent {
        #[serde(flatten)]
        step: StepId,
        token_usage: Usage,
    },
    AgentTurn(Arc<AgentTurn>),
    /// A warning for the user. The step continues.
    Warned {
        #[serde(flatten)]
        step: StepId,
        message: String,
    },
    Steered(Steering),
    /// The step's `creates` paths were checked, and some are missing or unfinished, so the step
    /// runs.
    #[serde(rename = "checked")]
    CreatesChecked {
        #[serde(flatten)]
        step: StepId,
        /// Relative to the workspace root.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        paths: Vec<String>,
    },
    /// Records the baseline that a `must_write` path is later compared with.
    #[serde(rename = "watched")]
    BaselineRecorded {
        #[serde(flatten)]
        step: StepId,
        baseline: Baseline,
    },
    /// The process was suspended for this long. The time does not count against a child's
    /// `timeout`.
    #[serde(rename = "suspended")]
    ProcessSuspended {
        duration_ms: u64,
    },
    Asked {
        #[serde(flatten)]
        step: StepId,
        question: Arc<Question>,
    },
    Answered {
        #[serde(flatten)]
        step: StepId,
        /// `None` if the question timed out.
        answer: Option<Answer>,
        /// The index of the `--answer` option that supplied the answer.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        given: Option<usize>,
    },
    #[serde(rename = "forked")]
    FannedOut(Arc<FanOut>),
    /// A member of a fan-out started. Here, in `ScopeEnded` and in `ScopeResumed`, `node` is the
    /// node that fanned out.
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
    /// `resume` restarted a scope that failed or was cancelled. `repeat` and `from` are as in
    /// `RunResumed`.
    ScopeResumed {
        scope: ScopeId,
        node: NodeId,
        repeat: Option<NodeId>,
        from: Option<NodeId>,
    },
    /// The parallel branches ended with this combined outcome, which is attributed to `node`.
    Joined {
        scope: ScopeId,
        node: NodeId,
        /// The join node, or `None` if it must not run.
        to: Option<NodeId>,
        #[serde(flatten)]
        outcome: Outcome,
        best: Option<usize>,
        /// The fan-out node, if it is a goal gate. A `fail` or a failed parallel branch leaves the
        /// gate unmet.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        unmet_gate: Option<NodeId>,
        /// The join's policy needs only some of the branches, and enough have passed.
        #[serde(default, skip_serializing_if = "std::ops::Not::not")]
        has_quorum: bool,
    },
    /// A tree was snapshotted. Recorded just before the end of the tool call, turn or step that
    /// changed the tree.
    Snapshot {
        tree: ScopeId,
        repos: Snapshot,
        /// The step that made the changes.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        by: Option<StepId>,
    },
    SnapshotFailed {
        tree: ScopeId,
        reason: String,
    },
    /// After a crash, the tree's files were saved under these refs, and its latest snapshot was
    /// restored.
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
        /// The index among the node's edges. `None` for a jump to a retry target.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        edge: Option<usize>,
        /// On a `loop_restart` edge: the keys that outlive the context.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        restart_keeping: Option<Vec<String>>,
    },
    /// An unmet goal gate sent the scope from the exit `node` back to a retry target.
    #[serde(rename = "turned_back")]
    GoalGateUnmet {
        scope: ScopeId,
        node: NodeId,
        gate: NodeId,
        to: NodeId,
    },
    /// A worker took over the run, and the run's files are on that worker.
    #[serde(rename = "taken_up")]
    ClaimedByWorker(Arc<WorkerPlacement>),
    /// An item of `node` continues in a child run. That run's events are copied in just before
    /// `Returned`.
    Delegated {
        scope: ScopeId,
        node: NodeId,
        name: String,
        run: RunId,
    },
    /// The child run of a `Delegated` item ended.
    Returned {
        scope: ScopeId,
        run: RunId,
        /// The last worker that drove the child run.
        worker: Option<String>,
    },
    RunStopped(Stop),
    RunResumed {
        /// The new settings, if they changed.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        settings: Option<Arc<Settings>>,
        /// Context keys from new inputs.
        #[serde(default, skip_serializing_if = "Values::is_empty")]
        context: Values,
        /// Undo this node's latest visit, and run it again.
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
            | Self::CreatesChecked { step, .. }
            | Self::BaselineRecorded { step, .. }
            | Self::Asked { step, .. }
            | Self::Answered { step, .. } => Some(step),
            _ => None,
        }
    }

    /// The scope that the event belongs to, if any.
    pub fn scope(&self) -> Option<ScopeId> {
        match self {
            Self::FannedOut(fan_out) => Some(fan_out.scope),
            Self::Merged(merged) => Some(merged.scope),
            Self::Steered(steering) => steering.scope,
            Self::ScopeOpened { scope, .. }
            | Self::ScopeEnded { scope, .. }
            | Self::ScopeResumed { scope, .. }
            | Self::Delegated { scope, .. }
            | Self::Returned { scope, .. }
            | Self::Joined { scope, .. }
            | Self::Routed { scope, .. }
            | Self::GoalGateUnmet { scope, .. } => Some(*scope),
            _ => self.step().map(|step| step.scope),
        }
    }

    /// What the event adds to the run's usage. An unfinished turn counts what it has used so far.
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
    pub handler: NodeType,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub goal_gate: bool,
    /// The step has `full` fidelity, so it continues `thread`, or else the latest conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub continues: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub thread: Option<String>,
    /// Another step with the same name is running, so this step gets a separate folder.
    #[serde(rename = "apart", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_own_stage: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct StepEnded {
    #[serde(flatten)]
    pub step: StepId,
    #[serde(flatten, deserialize_with = "Outcome::from_stored")]
    pub outcome: Outcome,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub output: Option<Output>,
    /// The same as [`StepStarted::apart`].
    #[serde(rename = "apart", default, skip_serializing_if = "std::ops::Not::not")]
    pub has_own_stage: bool,
    /// The JSON that matched the node's `output_schema`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub data: Option<Value>,
    /// The agent was stopped while working, and the next attempt continues its conversation.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub carries_over: bool,
    /// The step whose outcome this conditional or exit node passes on.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub passed_from: Option<NodeId>,
    /// The values of the node's `set.*` attributes.
    #[serde(default, skip_serializing_if = "Values::is_empty")]
    pub set: Values,
    /// The earliest time for the next attempt, if the step is to be retried.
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
