//! A checked pipeline: what the machine walks. Text fields are templates unless they say otherwise.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Appearance, Condition, GroupRules, ModelChoice, NodeId};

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
    /// Whether a reply or a status file may set context keys.
    pub takes_updates: bool,
    pub workspace: WorkspaceRules,
    /// The words, beyond the standard ones, that conditions compare `outcome` with.
    pub custom_outcomes: BTreeSet<String>,
    /// The context keys that conditions read.
    pub condition_keys: BTreeSet<String>,
    pub appearance: Appearance,
    /// Of the run's own pipeline: every child, at any depth, by its file.
    pub children: BTreeMap<String, Pipeline>,
}

impl Pipeline {
    pub fn name_or_that_of(&self, file: &str) -> String {
        if self.name.is_empty() { file.to_owned() } else { self.name.clone() }
    }

    /// The child in this file, or else the pipeline itself.
    pub fn part(&self, file: &str) -> &Self {
        self.children.get(file).unwrap_or(self)
    }

    /// Its own nodes and all its children's, each with its file.
    pub fn all_nodes(&self) -> impl Iterator<Item = (&str, &Node)> {
        let parts =
            [("", self)].into_iter().chain(self.children.iter().map(|(file, it)| (&**file, it)));
        parts.flat_map(|(file, part)| part.nodes.iter().map(move |node| (file, node)))
    }

    /// The nodes that a user may mean by a name: `parent/child`, or an id in any of the pipelines.
    pub fn named(&self, name: &str) -> Vec<&Node> {
        let (mut part, mut rest) = (self, name);
        while let Some((child, after)) = rest
            .split_once('/')
            .and_then(|(id, after)| Some((part.node(id)?.child.as_ref()?, after)))
        {
            (part, rest) = (self.part(&child.pipeline), after);
        }
        let of_children = self.children.values().filter_map(|child| child.node(name));
        part.node(rest).into_iter().chain(of_children).collect()
    }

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

/// The graph's `workspace` and `workspace.*`.
#[derive(Debug)]
pub(crate) struct WorkspaceRules {
    pub wants_a_worktree: Option<bool>,
    pub include: Option<String>,
    pub setup: Option<String>,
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
    Human,
    Parallel,
    FanIn,
    Child,
    Wait,
    Commit,
    PullRequest,
    /// A type that the program has added.
    Custom,
    /// Of no node: the handler that starts the items of any node with a `for_each`.
    Items,
}

impl NodeKind {
    /// Whether a step's result comes from outside the run, so that a replay needs a record of it.
    pub fn needs_the_world(self) -> bool {
        use NodeKind::{Codergen, Commit, Custom, Human, PullRequest, Tool};
        matches!(self, Codergen | Tool | Human | Commit | PullRequest | Custom)
    }

    /// Whether the node does work of its own, rather than only steering the walk.
    pub fn works(self) -> bool {
        !matches!(self, Self::Start | Self::Exit | Self::Conditional | Self::Parallel | Self::FanIn)
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub kind: NodeKind,
    /// A prompt, a command, a gate's question, an exit's report, a commit's message or a pull
    /// request's description.
    pub body: Option<String>,
    pub system_prompt: Option<String>,
    pub agent: AgentParts,
    pub output_schema: Option<Value>,
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
    /// The `set.KEY` attributes.
    pub assignments: Vec<(String, String)>,
    pub model: ModelChoice,
    /// For each attribute of its model or tools that is set, what set it.
    pub rules: Vec<(&'static str, Arc<str>)>,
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
    pub halt: bool,
    pub creates: Option<String>,
    pub must_write: Option<String>,
    /// The file to keep an LLM step's conversation in.
    pub history: Option<String>,
    pub for_each: Option<ForEach>,
    pub group: GroupRules,
    /// Where its branches meet, if it starts any.
    pub join: Option<NodeId>,
    pub child: Option<Child>,
    pub gate: Gate,
    pub proposal: Proposal,
    /// Of a commit: whether it goes through the user's hooks and signing.
    pub runs_hooks: bool,
    pub isolate: Option<bool>,
    pub is_chat: bool,
    pub duration: Duration,
    /// Kept only for a handler or a backend of the program's own.
    pub attributes: BTreeMap<String, String>,
    /// In file order.
    pub edges: Vec<Edge>,
}

#[derive(Debug)]
pub(crate) struct ForEach {
    pub key: String,
    pub max_items: u32,
    /// On workers, each item is a workflow of its own.
    pub is_distributed: bool,
}

#[derive(Debug)]
pub(crate) struct Child {
    /// Its file, as in [`Pipeline::children`].
    pub pipeline: String,
    pub inputs: Vec<(String, String)>,
    pub stop_condition: Option<Condition>,
    pub steers: bool,
    pub poll_interval: Duration,
    pub max_cycles: u32,
    pub folder: Option<String>,
}

/// What a `pull_request` node says, beside its description.
#[derive(Debug, Default)]
pub(crate) struct Proposal {
    pub title: Option<String>,
    pub base: Option<String>,
    pub is_draft: bool,
}

#[derive(Debug, Default)]
pub(crate) struct Gate {
    pub mode: Option<GateMode>,
    pub default: Option<String>,
    /// In place of the previous step's output.
    pub show: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GateMode {
    YesNo,
    Freeform,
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
    pub fn distributes(&self) -> bool {
        self.for_each.as_ref().is_some_and(|it| it.is_distributed)
    }

    pub fn asks_a_model(&self) -> bool {
        match self.kind {
            NodeKind::Codergen => true,
            NodeKind::FanIn => self.body.is_some(),
            NodeKind::Commit => self.body.is_none(),
            _ => false,
        }
    }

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
    pub written_condition: Option<String>,
    pub weight: f64,
    /// Zero for no limit.
    pub max_visits: u32,
    pub loop_restart: bool,
    pub freeform: bool,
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
