//! A validated pipeline, which is what the state machine runs.
//!
//! Text fields are templates unless their comment says otherwise.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use super::{Appearance, Condition, Node, NodeId, TemplateSource};

#[derive(Debug)]
pub(crate) struct Pipeline {
    pub name: String,
    pub start: NodeId,
    /// In file order.
    pub nodes: Vec<Node>,
    /// Each node's index in `nodes`.
    pub index: HashMap<NodeId, usize>,
    pub goal: String,
    /// Every graph attribute, under the name it was written with.
    pub attributes: BTreeMap<String, String>,
    /// The graph attributes that the author defined. Each is also a context key under its bare
    /// name.
    pub variables: BTreeSet<String>,
    pub inputs: Vec<DeclaredInput>,
    /// The graph's `retry_target`, then its `fallback_retry_target`.
    pub retry_targets: Vec<NodeId>,
    /// The context keys that survive a `loop_restart` edge.
    pub restart_keeps: Vec<String>,
    /// The visit limit for nodes that have none of their own. Zero means no limit.
    pub max_visits: u32,
    pub continue_on_failure: bool,
    /// Whether a reply or a status file may set context keys.
    pub allows_context_updates: bool,
    pub workspace: WorkspaceRules,
    /// The non-standard outcomes that the pipeline's conditions test for.
    pub custom_outcomes: BTreeSet<String>,
    /// The context keys that conditions read.
    pub condition_keys: BTreeSet<String>,
    /// The graph attributes that are templates. Each node lists its own.
    pub graph_templates: Vec<TemplateSource>,
    pub appearance: Appearance,
    /// Every child pipeline at any depth, by file. Only the root pipeline has this filled in.
    pub children: BTreeMap<String, Pipeline>,
}

impl Pipeline {
    /// The pipeline's name, or `file` if the graph has no name.
    pub fn name_or(&self, file: &str) -> String {
        if self.name.is_empty() { file.to_owned() } else { self.name.clone() }
    }

    /// The child pipeline in `file`, or this pipeline if there is no such child.
    pub fn part(&self, file: &str) -> &Self {
        self.children.get(file).unwrap_or(self)
    }

    /// The nodes of this pipeline and of all its children, each with its file.
    pub fn all_nodes(&self) -> impl Iterator<Item = (&str, &Node)> {
        let parts =
            [("", self)].into_iter().chain(self.children.iter().map(|(file, it)| (&**file, it)));
        parts.flat_map(|(file, part)| part.nodes.iter().map(move |node| (file, node)))
    }

    /// The nodes that match a name typed by a user: `parent/child`, or an id in any of the
    /// pipelines.
    pub fn named(&self, name: &str) -> Vec<&Node> {
        let (mut part, mut rest) = (self, name);
        while let Some((child, after)) =
            rest.split_once('/').and_then(|(id, after)| Some((part.node(id)?.child()?, after)))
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

/// The graph's `workspace` and `workspace.*` attributes.
#[derive(Debug)]
pub(crate) struct WorkspaceRules {
    pub uses_worktree: Option<bool>,
    pub include: Option<String>,
    pub scratch: Option<String>,
    pub setup: Option<String>,
    /// `workspace.setup_sandbox=off`.
    pub is_setup_unconfined: bool,
}

#[derive(Debug, PartialEq)]
pub(crate) struct DeclaredInput {
    pub name: String,
    pub default: Option<String>,
}

#[derive(Debug)]
pub(crate) struct Edge {
    pub to: NodeId,
    pub label: Option<String>,
    pub condition: Option<Condition>,
    pub written_condition: Option<String>,
    pub weight: f64,
    /// How often the edge may be taken. Zero means no limit.
    pub max_visits: u32,
    pub loop_restart: bool,
    pub freeform: bool,
    pub fidelity: Option<Fidelity>,
    pub thread: Option<String>,
}

impl Edge {
    /// Whether the edge has no condition.
    pub fn is_plain(&self) -> bool {
        self.condition.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct RetryRules {
    /// The number of attempts after the first.
    pub retries: u32,
    /// Whether a reported failure is retried as well as an error. Only a node's own setting enables
    /// this.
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
    const MAX_DELAY_SECONDS: f64 = 60.0;

    /// The delay after `retries_done` earlier retries. `jitter` is a random number in `0..1`.
    pub fn delay(self, retries_done: u32, jitter: f64) -> Duration {
        let grown = self.initial.as_secs_f64() * self.factor.powf(f64::from(retries_done));
        Duration::try_from_secs_f64(grown.min(Self::MAX_DELAY_SECONDS) * (0.5 + jitter))
            .unwrap_or(self.initial)
    }
}

/// How much of the run's history is put in front of a prompt.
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
