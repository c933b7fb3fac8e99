//! A checked pipeline: what the machine walks. Text fields are templates unless they say otherwise.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, ModelChoice, NodeId};

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub name: String,
    pub start: NodeId,
    /// In file order.
    pub nodes: Vec<Node>,
    pub index: HashMap<NodeId, usize>,
    pub goal: String,
    /// Every graph attribute, under the name it was written with.
    pub attributes: BTreeMap<String, String>,
    /// Those attributes that are the author's own, and so are context keys by themselves.
    pub variables: BTreeSet<String>,
    pub inputs: Vec<DeclaredInput>,
    /// The graph's `retry_target`, then its `fallback_retry_target`.
    pub retry_targets: Vec<NodeId>,
    pub restart_keeps: Vec<String>,
    /// For nodes with no limit of their own; zero for none.
    pub max_visits: u32,
    pub continue_on_failure: bool,
    /// The words, beyond the standard ones, that conditions compare `outcome` with.
    pub custom_outcomes: BTreeSet<String>,
    /// The context keys that conditions read.
    pub condition_keys: BTreeSet<String>,
}

impl Pipeline {
    pub fn node(&self, id: &str) -> Option<&Node> {
        self.nodes.get(*self.index.get(id)?)
    }

    pub fn target(&self, edge: &Edge) -> Option<&Node> {
        self.node(edge.to.as_str())
    }

    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.nodes.iter().map(|node| node.id.as_str())
    }
}

#[derive(Debug, PartialEq)]
pub(crate) struct DeclaredInput {
    pub name: String,
    pub default: Option<String>,
}

/// Which handler runs a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NodeKind {
    Start,
    Exit,
    Conditional,
    Tool,
    Codergen,
    /// A type of the language that has no handler yet. A pipeline with one never starts.
    Unsupported,
}

impl NodeKind {
    /// Whether the node does work of its own, rather than only steering the walk.
    pub fn works(self) -> bool {
        matches!(self, Self::Tool | Self::Codergen)
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub kind: NodeKind,
    /// The prompt of an LLM step, the command of a tool, or the report of an exit.
    pub body: Option<String>,
    pub system_prompt: Option<String>,
    pub agent: AgentParts,
    pub output_schema: Option<Value>,
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
    /// The `set.KEY` attributes.
    pub assignments: Vec<(String, String)>,
    pub model: ModelChoice,
    pub fidelity: Fidelity,
    pub thread: Option<String>,
    /// The graph's, else a subgraph's class. An edge's `thread_id` outranks it.
    pub default_thread: Option<String>,
    pub goal_gate: bool,
    pub auto_status: bool,
    /// The node's own `on_failure`, if it has one.
    pub continue_on_failure: Option<bool>,
    pub retry: RetryRules,
    pub retry_targets: Vec<NodeId>,
    /// The node's own limit; zero for none.
    pub max_visits: Option<u32>,
    pub exit_code: Option<u8>,
    /// In file order.
    pub edges: Vec<Edge>,
}

/// What an LLM step has from `agent`, `agent.*` and `tool_hooks.*`.
#[derive(Debug, Default)]
pub(crate) struct AgentParts {
    /// The role, persona and personality that are set. Plain text.
    pub layers: Vec<String>,
    pub task: Option<String>,
    /// The allowlist; with none, every tool.
    pub tools: Option<Vec<String>>,
    pub hooks: Hooks,
}

/// Shell commands, as written, to run around each tool call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Hooks {
    pub pre: Option<String>,
    pub post: Option<String>,
}

impl Node {
    /// An exit whose code makes the run a failed one.
    pub fn is_failing_exit(&self) -> bool {
        self.kind == NodeKind::Exit && self.exit_code.is_some_and(|code| code != 0)
    }

    pub fn is_good_exit(&self) -> bool {
        self.kind == NodeKind::Exit && !self.is_failing_exit()
    }
}

#[derive(Debug)]
pub(crate) struct Edge {
    pub to: NodeId,
    pub label: Option<String>,
    pub condition: Option<Condition>,
    pub weight: f64,
    /// Zero for no limit.
    pub max_visits: u32,
    pub loop_restart: bool,
    pub fidelity: Option<Fidelity>,
    pub thread: Option<String>,
}

impl Edge {
    pub fn is_plain(&self) -> bool {
        self.condition.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RetryRules {
    /// Attempts after the first.
    pub retries: u32,
    /// Only a node's own setting retries a verdict of failure.
    pub covers_failures: bool,
    pub allow_partial: bool,
    pub backoff: Backoff,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Backoff {
    pub initial: Duration,
    pub factor: f64,
}

impl Backoff {
    const LONGEST_SECONDS: f64 = 60.0;

    /// The wait after `retries_done` earlier retries. `draw`, in `0..1`, is the jitter.
    pub fn delay(self, retries_done: u32, draw: f64) -> Duration {
        let grown = self.initial.as_secs_f64() * self.factor.powf(f64::from(retries_done));
        Duration::try_from_secs_f64(grown.min(Self::LONGEST_SECONDS) * (0.5 + draw))
            .unwrap_or(self.initial)
    }
}

/// How much of the run so far precedes a prompt.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Fidelity {
    Full,
    #[default]
    Compact,
    SummaryHigh,
    SummaryMedium,
    SummaryLow,
    Truncate,
}
