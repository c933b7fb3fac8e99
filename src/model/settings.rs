//! The options that a run was started with. They are recorded, so that a resumed run keeps them.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Answer, NodeId, SourceFile};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Settings {
    pub simulate: bool,
    pub continue_on_failure: bool,
    /// Replaces the graph's limit, and lowers a node's own.
    pub max_visits: Option<u32>,
    /// The higher visit limits that `resume` gave to nodes that had reached theirs.
    pub raised_visits: BTreeMap<NodeId, u32>,
    pub budget: Budget,
    /// The command line's choice of model, which overrides every node's.
    pub model: ModelChoice,
    /// The provider whose API key was found first. It is recorded so that resuming with other keys
    /// does not switch provider.
    pub keyed_provider: Option<String>,
    /// All layers of `orchestra.yaml`, merged.
    pub config: Value,
    /// The files to search for API keys. The keys themselves are never recorded.
    pub env_files: Vec<PathBuf>,
    /// `None` until the run has a secret to search for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_commits: Option<StartCommits>,
    pub script: Option<SourceFile>,
    /// The `--answer` options, as pairs of node and answer.
    pub answers: Vec<(String, Answer)>,
    pub auto_approve: bool,
    /// A push may publish commits that the user had not pushed when the run started.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub allow_unpushed: bool,
    /// The HEAD of the user's checkout at the start, for a run that may push from there.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub start_head: Option<String>,
    /// The `workspace.scratch` patterns of the pipeline, its children and the configuration.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub scratch: Vec<String>,
    /// The project of the `serve` process that is driving the run. Cleared when anything else
    /// resumes the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub server: Option<String>,
    /// The task queue of the workers that drive the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remote: Option<String>,
}

/// The user's commits when a run started.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct StartCommits {
    /// The base commit of each repository, or an empty text for a folder that had none.
    pub bases: Vec<String>,
    /// The tips of the user's git branches.
    pub tips: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Budget {
    pub cost_usd: Option<f64>,
    pub tokens: Option<u64>,
    pub time_ms: Option<u64>,
}

impl Budget {
    pub fn new(cost_usd: Option<f64>, tokens: Option<u64>, time: Option<Duration>) -> Self {
        let time_ms = time.map(|time| u64::try_from(time.as_millis()).unwrap_or(u64::MAX));
        Self { cost_usd, tokens, time_ms }
    }

    pub fn or(self, other: Self) -> Self {
        Self {
            cost_usd: self.cost_usd.or(other.cost_usd),
            tokens: self.tokens.or(other.tokens),
            time_ms: self.time_ms.or(other.time_ms),
        }
    }
}

/// What one source (command line, node, stylesheet, agent, graph) says about a model.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct ModelChoice {
    pub model: Option<String>,
    pub provider: Option<String>,
    pub effort: Option<String>,
    pub backend: Option<BackendKind>,
    pub max_tokens: Option<u32>,
    pub max_turns: Option<u32>,
    pub cli_agent: Option<String>,
    /// The name of a backend that a program registered through the library.
    pub custom: Option<String>,
}

impl ModelChoice {
    /// Takes each property from `self` if it is set, and otherwise from `other`.
    pub fn or(&self, other: &Self) -> Self {
        Self {
            model: self.model.clone().or_else(|| other.model.clone()),
            provider: self.provider.clone().or_else(|| other.provider.clone()),
            effort: self.effort.clone().or_else(|| other.effort.clone()),
            backend: self.backend.or(other.backend),
            max_tokens: self.max_tokens.or(other.max_tokens),
            max_turns: self.max_turns.or(other.max_turns),
            custom: self.custom.clone().or_else(|| other.custom.clone()),
            cli_agent: self.cli_agent.clone().or_else(|| other.cli_agent.clone()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum BackendKind {
    Direct,
    Agent,
    Cli,
    Simulation,
    Custom,
}

impl fmt::Display for BackendKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
