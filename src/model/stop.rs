//! How a run or a scope stopped. Part of the stored format.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Fault, NodeId, ScopeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum RunStatus {
    Running,
    Paused,
    Interrupted,
    Cancelled,
    Failed,
    Succeeded,
}

impl RunStatus {
    /// Whether the run finished, with either success or failure.
    pub fn is_finished(self) -> bool {
        matches!(self, Self::Succeeded | Self::Failed)
    }
}

impl fmt::Display for RunStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Stop {
    pub status: RunStatus,
    pub exit_code: u8,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub failure: Option<Failure>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub pause: Option<Pause>,
    /// The parallel branch, item or child pipeline that ended the whole run.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub scope: Option<ScopeId>,
}

impl Stop {
    pub fn new(status: RunStatus) -> Self {
        let exit_code = match status {
            RunStatus::Succeeded => 0,
            RunStatus::Failed => 1,
            RunStatus::Paused => 3,
            RunStatus::Running | RunStatus::Interrupted | RunStatus::Cancelled => 130,
        };
        Self { status, exit_code, failure: None, pause: None, scope: None }
    }

    pub fn failed(node: &NodeId, fault: Fault, advice: Option<String>) -> Self {
        let failure = Some(Failure { node: node.clone(), fault, advice });
        Self { failure, ..Self::new(RunStatus::Failed) }
    }

    pub fn paused(pause: Pause) -> Self {
        Self { pause: Some(pause), ..Self::new(RunStatus::Paused) }
    }

    pub fn pause_kind(&self) -> Option<PauseKind> {
        self.pause.as_ref().map(|pause| pause.kind)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Failure {
    pub node: NodeId,
    pub fault: Fault,
    /// Advice on how the pipeline could handle this failure.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Pause {
    pub kind: PauseKind,
    pub message: String,
}

impl Pause {
    pub fn for_a_worker() -> Self {
        Self { kind: PauseKind::Queue, message: "it waits for a worker".to_owned() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PauseKind {
    Answer,
    Account,
    Cost,
    Tokens,
    Time,
    /// `serve` is at its limit of concurrent runs, or no worker has started the run yet.
    Queue,
    /// A worker released the run while it waits for a timer. The time counts as running time.
    Timer,
    /// A worker released the run while it waits for distributed items. The time counts as running
    /// time.
    Items,
    /// The workers cannot continue the run.
    Worker,
    /// A replay reached the end of the recorded log.
    Record,
}
