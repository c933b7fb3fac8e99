//! How a run or a walk has stopped. Part of the stored format.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Fault, NodeId, ScopeId};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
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
    /// The walk came to its end, well or not.
    pub fn has_a_result(self) -> bool {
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
    /// The branch, item or child that ended the whole run.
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
    /// How the author could plan for it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub advice: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Pause {
    pub kind: PauseKind,
    pub message: String,
}

impl Pause {
    pub fn for_a_worker() -> Self {
        Self { kind: PauseKind::Queue, message: "it waits for a worker".to_owned() }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PauseKind {
    Answer,
    Account,
    Cost,
    Tokens,
    Time,
    /// `serve` has as many runs going as it may, or no worker has the run yet.
    Queue,
    /// In these two, a worker has let go of a run that only waits. Their time counts as running.
    Timer,
    Items,
    /// Workers cannot go on with it.
    Worker,
    /// A replay has come to the end of what was recorded.
    Record,
}
