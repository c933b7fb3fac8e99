//! Nodes: the fields that all of them have, and what each type of node adds.
//!
//! Text fields are templates unless their comment says otherwise.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Condition, Edge, Fidelity, GroupRules, ModelChoice, NodeId, RetryRules, text};

/// Selects the handler that runs a step. The log stores this tag; [`NodeKind`] holds the settings.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum NodeType {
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
    /// A type that a program registered through the library.
    Custom,
    /// The handler that starts the items of a `for_each`. No node has this type.
    Items,
}

/// The fixed facts about one [`NodeType`].
pub(crate) struct NodeTypeInfo {
    /// The value of the `type` attribute that selects the type.
    pub name: &'static str,
    /// The Graphviz shapes that select the type. Pictures draw the first by default.
    pub shapes: &'static [&'static str],
    effect: Effect,
}

/// What a step of some type does.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Effect {
    /// The step only decides where the run goes next.
    Routing,
    /// The step does work whose result the engine can compute again in a replay.
    Internal,
    /// The step's result comes from outside the run: a model, a command, a person or git.
    External,
}

impl NodeType {
    /// The types that a pipeline can select with `type` or `shape`.
    pub const BUILT_IN: &[Self] = &[
        Self::Start,
        Self::Exit,
        Self::Codergen,
        Self::Tool,
        Self::Conditional,
        Self::Human,
        Self::Parallel,
        Self::FanIn,
        Self::Child,
        Self::Wait,
        Self::Commit,
        Self::PullRequest,
    ];

    pub fn info(self) -> NodeTypeInfo {
        use Effect::{External, Internal, Routing};
        let info =
            |name, shapes: &'static [&'static str], effect| NodeTypeInfo { name, shapes, effect };
        match self {
            Self::Start => info("start", &["Mdiamond"], Routing),
            Self::Exit => info("exit", &["Msquare"], Routing),
            Self::Codergen => info("codergen", &["box", "tab"], External),
            Self::Tool => info("tool", &["parallelogram"], External),
            Self::Conditional => info("conditional", &["diamond"], Routing),
            Self::Human => info("wait.human", &["hexagon"], External),
            Self::Parallel => info("parallel", &["component"], Routing),
            Self::FanIn => info("parallel.fan_in", &["tripleoctagon"], Routing),
            Self::Child => info("stack.manager_loop", &["folder", "house"], Internal),
            Self::Wait => info("wait", &["insulator"], Internal),
            Self::Commit => info("commit", &[], External),
            Self::PullRequest => info("pull_request", &[], External),
            Self::Custom => info("custom", &[], External),
            Self::Items => info("items", &[], Internal),
        }
    }

    /// Whether a step's result comes from outside the run, so that a replay must read it from the log.
    pub fn needs_replay_record(self) -> bool {
        self.info().effect == Effect::External
    }

    /// Whether a step does work of its own, rather than only routing.
    pub fn does_work(self) -> bool {
        self.info().effect != Effect::Routing
    }

    /// The shape to draw, or `None` if the type has no shape. The written shape is used only if it
    /// selects this type, so that a shape means the same in every picture.
    pub fn drawn_shape(self, written: Option<&str>) -> Option<&'static str> {
        let shapes = self.info().shapes;
        let written = written.unwrap_or_default().trim();
        shapes.iter().find(|shape| shape.eq_ignore_ascii_case(written)).or(shapes.first()).copied()
    }
}

/// A node's type, with the settings that only that type has.
#[derive(Debug)]
pub(crate) enum NodeKind {
    Start,
    Exit {
        report: Option<String>,
        exit_code: Option<u8>,
        /// Ends the whole run, even from inside a parallel branch or a child pipeline.
        halt: bool,
    },
    Conditional,
    Tool {
        /// `None` only in a pipeline that fails validation.
        command: Option<String>,
        /// Whether the command fails when a filter such as `head` closes its pipe early.
        /// The default is true for a goal gate.
        fail_on_sigpipe: Option<bool>,
    },
    Codergen {
        /// `None` if `agent.task` is the whole prompt.
        prompt: Option<String>,
        is_chat: bool,
    },
    Human(GateSpec),
    Parallel,
    FanIn {
        /// Asks a model to choose the best parallel branch.
        prompt: Option<String>,
    },
    Child {
        /// `None` only in a pipeline that fails validation.
        spec: Option<ChildSpec>,
        /// The guidance that a steering manager sends to the child's agent.
        prompt: Option<String>,
    },
    Wait {
        duration: Duration,
    },
    Commit {
        /// With no message, a model writes one.
        message: Option<String>,
        /// Whether the commit goes through the user's git hooks and signing.
        runs_hooks: bool,
    },
    PullRequest(PullRequestSpec),
    Custom,
}

impl NodeKind {
    pub fn node_type(&self) -> NodeType {
        match self {
            Self::Start => NodeType::Start,
            Self::Exit { .. } => NodeType::Exit,
            Self::Conditional => NodeType::Conditional,
            Self::Tool { .. } => NodeType::Tool,
            Self::Codergen { .. } => NodeType::Codergen,
            Self::Human(_) => NodeType::Human,
            Self::Parallel => NodeType::Parallel,
            Self::FanIn { .. } => NodeType::FanIn,
            Self::Child { .. } => NodeType::Child,
            Self::Wait { .. } => NodeType::Wait,
            Self::Commit { .. } => NodeType::Commit,
            Self::PullRequest(_) => NodeType::PullRequest,
            Self::Custom => NodeType::Custom,
        }
    }

    /// The node's main text: its prompt, command, question, report, message or description.
    fn body(&self) -> Option<&str> {
        match self {
            Self::Exit { report, .. } => report.as_deref(),
            Self::Tool { command, .. } => command.as_deref(),
            Self::Codergen { prompt, .. } | Self::FanIn { prompt } | Self::Child { prompt, .. } => {
                prompt.as_deref()
            }
            Self::Human(gate) => Some(&gate.question),
            Self::Commit { message, .. } => message.as_deref(),
            Self::PullRequest(spec) => spec.body.as_deref(),
            Self::Start | Self::Conditional | Self::Parallel | Self::Wait { .. } | Self::Custom => {
                None
            }
        }
    }

    /// The note that a picture shows under the node's label.
    pub fn caption(&self) -> Option<String> {
        match self {
            Self::Exit { exit_code: Some(code @ 1..), .. } => Some(format!("exit {code}")),
            Self::Codergen { is_chat: true, .. } => Some("chat".to_owned()),
            Self::Wait { duration } => Some(text::duration(*duration)),
            Self::Commit { .. } => Some("git commit".to_owned()),
            Self::PullRequest(_) => Some("pull request".to_owned()),
            Self::Start
            | Self::Exit { .. }
            | Self::Conditional
            | Self::Tool { .. }
            | Self::Codergen { .. }
            | Self::Human(_)
            | Self::Parallel
            | Self::FanIn { .. }
            | Self::Child { .. }
            | Self::Custom => None,
        }
    }
}

#[derive(Debug)]
pub(crate) struct Node {
    pub id: NodeId,
    pub kind: NodeKind,
    pub system_prompt: Option<String>,
    pub agent: AgentParts,
    pub output_schema: Option<Value>,
    pub cwd: Option<String>,
    pub timeout: Option<Duration>,
    /// The `set.KEY` attributes, as pairs of key and template.
    pub assignments: Vec<(String, String)>,
    pub model: ModelChoice,
    /// Each model or tool attribute that is set, and what set it, such as a stylesheet rule.
    pub rules: Vec<(&'static str, Arc<str>)>,
    pub fidelity: Fidelity,
    pub thread: Option<String>,
    /// The graph's default thread, or else a subgraph's class. An edge's `thread_id` overrides it.
    pub default_thread: Option<String>,
    pub goal_gate: bool,
    pub auto_status: bool,
    /// `sandbox=off`: the step's processes have the user's rights and the full environment.
    pub is_unconfined: bool,
    /// The node's own `on_failure`, if it has one.
    pub continue_on_failure: Option<bool>,
    pub retry: RetryRules,
    pub retry_targets: Vec<NodeId>,
    /// The node's own visit limit. Zero means no limit.
    pub max_visits: Option<u32>,
    pub creates: Option<String>,
    pub must_write: Option<String>,
    /// The file to keep an LLM step's conversation in.
    pub history: Option<String>,
    pub for_each: Option<ForEach>,
    pub group: GroupRules,
    /// The node where this node's parallel branches meet, if it starts any.
    pub join: Option<NodeId>,
    pub isolate: Option<bool>,
    /// Every template of the node, for finding the names that a pipeline uses.
    pub template_sources: Vec<TemplateSource>,
    /// The attributes as written. Empty unless the node has a custom handler or backend.
    pub attributes: BTreeMap<String, String>,
    /// The outgoing edges, in file order.
    pub edges: Vec<Edge>,
}

impl Node {
    pub fn node_type(&self) -> NodeType {
        self.kind.node_type()
    }

    /// The node's main text: its prompt, command, question, report, message or description.
    pub fn body(&self) -> Option<&str> {
        self.kind.body()
    }

    pub fn child(&self) -> Option<&ChildSpec> {
        if let NodeKind::Child { spec, .. } = &self.kind { spec.as_ref() } else { None }
    }

    pub fn gate(&self) -> Option<&GateSpec> {
        if let NodeKind::Human(gate) = &self.kind { Some(gate) } else { None }
    }

    pub fn pull_request(&self) -> Option<&PullRequestSpec> {
        if let NodeKind::PullRequest(spec) = &self.kind { Some(spec) } else { None }
    }

    pub fn exit_code(&self) -> Option<u8> {
        if let NodeKind::Exit { exit_code, .. } = self.kind { exit_code } else { None }
    }

    /// Whether the node is an exit with `halt=true`.
    pub fn halts(&self) -> bool {
        matches!(self.kind, NodeKind::Exit { halt: true, .. })
    }

    pub fn is_chat(&self) -> bool {
        matches!(self.kind, NodeKind::Codergen { is_chat: true, .. })
    }

    /// Whether the node is a commit that goes through the user's git hooks and signing.
    pub fn runs_hooks(&self) -> bool {
        matches!(self.kind, NodeKind::Commit { runs_hooks: true, .. })
    }

    /// Whether the node's command fails when a filter such as `head` closes its pipe early.
    pub fn fails_on_sigpipe(&self) -> bool {
        match self.kind {
            NodeKind::Tool { fail_on_sigpipe: Some(fails), .. } => fails,
            _ => self.goal_gate,
        }
    }

    /// How long a wait node waits. Zero for every other node.
    pub fn wait_duration(&self) -> Duration {
        if let NodeKind::Wait { duration } = self.kind { duration } else { Duration::ZERO }
    }

    pub fn distributes(&self) -> bool {
        self.for_each.as_ref().is_some_and(|for_each| for_each.is_distributed)
    }

    pub fn asks_a_model(&self) -> bool {
        matches!(
            self.kind,
            NodeKind::Codergen { .. }
                | NodeKind::FanIn { prompt: Some(_) }
                | NodeKind::Commit { message: None, .. }
        )
    }

    /// Whether the node is an exit whose code makes the run fail.
    pub fn is_failing_exit(&self) -> bool {
        self.exit_code().is_some_and(|code| code != 0)
    }

    pub fn is_good_exit(&self) -> bool {
        self.node_type() == NodeType::Exit && !self.is_failing_exit()
    }
}

/// The unrendered text of one template.
#[derive(Debug)]
pub(crate) struct TemplateSource {
    pub text: Arc<str>,
    /// A shell command is rendered with its values quoted.
    pub is_command: bool,
}

#[derive(Debug)]
pub(crate) struct ForEach {
    /// The context key that holds the list. Not a template.
    pub key: String,
    pub max_items: u32,
    /// On workers, each item runs as a workflow of its own.
    pub is_distributed: bool,
}

/// The settings of a node that runs a child pipeline.
#[derive(Debug)]
pub(crate) struct ChildSpec {
    /// The child's file, which is its key in `Pipeline::children`. Not a template.
    pub pipeline: String,
    /// The `input.NAME` attributes, as pairs of name and template.
    pub inputs: Vec<(String, String)>,
    pub stop_condition: Option<Condition>,
    pub steers: bool,
    pub poll_interval: Duration,
    pub max_cycles: u32,
    pub folder: Option<String>,
}

/// The settings of a `pull_request` node.
#[derive(Debug)]
pub(crate) struct PullRequestSpec {
    pub title: Option<String>,
    pub body: Option<String>,
    pub base: Option<String>,
    pub is_draft: bool,
}

/// The settings of a human gate.
#[derive(Debug)]
pub(crate) struct GateSpec {
    pub question: String,
    pub mode: Option<GateMode>,
    /// The answer to use on a timeout. Not a template.
    pub default: Option<String>,
    /// The text to show in place of the previous step's output.
    pub show: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum GateMode {
    YesNo,
    Freeform,
}

/// An LLM step's `agent`, `agent.*` and `tool_hooks.*` attributes.
#[derive(Debug, Default)]
pub(crate) struct AgentParts {
    /// The role, persona and personality that are set. Not templates.
    pub layers: Vec<String>,
    pub task: Option<String>,
    /// The tool allowlist. `None` allows every tool.
    pub tools: Option<Vec<String>>,
    pub hooks: Hooks,
}

impl AgentParts {
    /// False under `tools=none`.
    pub fn allows_any_tool(&self) -> bool {
        self.tools.as_ref().is_none_or(|allowed| !allowed.is_empty())
    }
}

/// Shell commands to run before and after each tool call. Not templates.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub(crate) struct Hooks {
    pub pre: Option<String>,
    pub post: Option<String>,
}
