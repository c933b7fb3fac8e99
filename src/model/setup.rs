//! What a run starts from, and where. Part of the stored format.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Layout, NodeId, RunId, ScopeId, Settings, SourceFile, Values};

/// All that a run read before its first step.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Setup {
    pub pipeline: String,
    pub source: SourceFile,
    /// The text of each `@file`, by the name that the pipeline gave.
    pub files: BTreeMap<String, String>,
    /// The types of node that the program had added.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub custom_types: Vec<String>,
    pub workdir: PathBuf,
    /// None for a run that works in `workdir` itself.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub workspace: Option<Arc<Layout>>,
    pub start: NodeId,
    /// The graph's attributes, the goal and the inputs.
    pub context: Values,
    pub settings: Arc<Settings>,
}

impl Setup {
    /// Where the run's own steps work.
    pub fn folder_of_steps(&self) -> PathBuf {
        self.workspace.as_ref().map_or(self.workdir.clone(), |it| it.workdir(ScopeId::ROOT))
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Origin {
    pub from: RunId,
    /// The last turn that the two share.
    pub at: u64,
    /// It takes the place of the first run's.
    pub setup: Arc<Setup>,
    /// The item that it walks for that run, and nothing else.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub only: Option<ScopeId>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Placement {
    pub worker: String,
    /// These two take the place of those in `Setup`.
    pub workdir: PathBuf,
    pub workspace: Option<Arc<Layout>>,
}
