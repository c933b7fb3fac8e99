//! What a run starts from, and where. Part of the stored format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{NodeId, RunId, ScopeId, Settings, SourceFile, Values, WorkspaceLayout};

/// Everything that a run read before its first step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub pipeline: String,
    pub source: SourceFile,
    /// The text of each `@file`, by the name that the pipeline gave.
    pub files: BTreeMap<String, String>,
    /// The custom node types that the program had registered.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custom_types: Vec<String>,
    pub workdir: PathBuf,
    /// `None` for a run that works directly in `workdir`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Arc<WorkspaceLayout>>,
    /// Set in place of `workspace` if the run works directly in `workdir`, and takes snapshots there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub in_place: Option<Arc<WorkspaceLayout>>,
    pub start: NodeId,
    /// The graph's attributes, the goal and the inputs.
    pub context: Values,
    pub settings: Arc<Settings>,
}

impl Setup {
    /// Where the run's trees and repositories are. `None` for a run that takes no snapshots.
    pub fn layout(&self) -> Option<&Arc<WorkspaceLayout>> {
        self.workspace.as_ref().or(self.in_place.as_ref())
    }

    /// The working folder of the steps in the root scope.
    pub fn step_workdir(&self) -> PathBuf {
        self.workspace.as_ref().map_or(self.workdir.clone(), |it| it.workdir(ScopeId::ROOT))
    }
}

/// Where a fork or a child run came from.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct ForkOrigin {
    pub from: RunId,
    /// The sequence number of the last event that both runs share.
    pub at: u64,
    /// Replaces the source run's setup.
    pub setup: Arc<Setup>,
    /// For a child run: the scope of the one item that it runs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<ScopeId>,
}

/// Where a run's files are after a worker takes over the run.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkerPlacement {
    pub worker: String,
    /// `workdir` and `workspace` replace the fields of the same names in [`Setup`].
    pub workdir: PathBuf,
    pub workspace: Option<Arc<WorkspaceLayout>>,
}
