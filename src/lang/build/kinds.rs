//! Reads the attributes that only one type of node has.

use std::time::Duration;

use super::{PipelineBuilder, name_in};
use crate::lang::graph::{Attributes, GraphNode};
use crate::lang::values;
use crate::model::{ChildSpec, GateSpec, NodeKind, NodeType, PullRequestSpec};

// The Attractor specification sets these two defaults.
const DEFAULT_POLL_INTERVAL: Duration = Duration::from_secs(45);
const DEFAULT_MAX_CYCLES: u32 = 1000;

impl PipelineBuilder<'_> {
    pub(super) fn kind(&mut self, node: &GraphNode, node_type: NodeType) -> NodeKind {
        let own = &node.attributes;
        let text = |name: &str| own.text(name).map(str::to_owned);
        // These are parsed on every node, so that a malformed value is reported wherever it is.
        let exit_code = self.read(own, "exit_code", values::exit_code);
        let halt = self.flag(own, "halt");
        let fail_on_sigpipe = self.read(own, "fail_on_sigpipe", values::boolean);
        let duration = self.read(own, "duration", values::interval).unwrap_or_default();
        let runs_hooks = self.read(own, "hooks", values::boolean).unwrap_or(true);
        match node_type {
            NodeType::Start => NodeKind::Start,
            NodeType::Exit => NodeKind::Exit { report: text("report"), exit_code, halt },
            NodeType::Conditional => NodeKind::Conditional,
            NodeType::Tool => NodeKind::Tool { command: text("tool_command"), fail_on_sigpipe },
            NodeType::Codergen => llm_step(node),
            NodeType::Human => NodeKind::Human(self.gate(node)),
            NodeType::Parallel => NodeKind::Parallel,
            NodeType::FanIn => NodeKind::FanIn { prompt: text("prompt") },
            NodeType::Child => NodeKind::Child { spec: self.child(own), prompt: text("prompt") },
            NodeType::Wait => NodeKind::Wait { duration },
            NodeType::Commit => NodeKind::Commit { message: text("message"), runs_hooks },
            NodeType::PullRequest => NodeKind::PullRequest(PullRequestSpec {
                title: text("title"),
                body: text("body"),
                base: text("base"),
                is_draft: self.flag(own, "draft"),
            }),
            // No node is given the type `Items`.
            NodeType::Custom | NodeType::Items => NodeKind::Custom,
        }
    }

    fn child(&mut self, own: &Attributes) -> Option<ChildSpec> {
        let inputs = own.iter().filter_map(|(name, it)| {
            Some((name.strip_prefix("input.")?.into(), it.value.to_string()))
        });
        Some(ChildSpec {
            inputs: inputs.collect(),
            folder: name_in(own, "stack.child_workdir")
                .or_else(|| name_in(&self.graph.attributes, "stack.child_workdir")),
            stop_condition: self.condition(own, "manager.stop_condition"),
            steers: values::list(own.text("manager.actions").unwrap_or_default())
                .any(|it| it == "steer"),
            poll_interval: self
                .read(own, "manager.poll_interval", values::interval)
                .unwrap_or(DEFAULT_POLL_INTERVAL),
            max_cycles: self
                .read(own, "manager.max_cycles", values::count)
                .unwrap_or(DEFAULT_MAX_CYCLES),
            pipeline: name_in(own, "pipeline")
                .or_else(|| name_in(&self.graph.attributes, "pipeline"))?,
        })
    }

    fn gate(&mut self, node: &GraphNode) -> GateSpec {
        let own = &node.attributes;
        let question = ["question", "prompt", "label"].into_iter().find_map(|name| own.text(name));
        GateSpec {
            question: question.unwrap_or(node.id.as_str()).to_owned(),
            mode: self.read(own, "mode", values::gate_mode).flatten(),
            default: name_in(own, "human.default_choice"),
            show: own.text("show").map(str::to_owned),
        }
    }
}

fn llm_step(node: &GraphNode) -> NodeKind {
    let own = &node.attributes;
    let mut prompt = own.text("prompt");
    if !own.has("agent.task") {
        // `\N` is Graphviz's default label, and stands for the node's id.
        let label = own.text("label").filter(|label| *label != "\\N");
        prompt = prompt.or(label).or(Some(node.id.as_str()));
    }
    let is_chat =
        name_in(own, "agent.mode").is_some_and(|mode| mode.eq_ignore_ascii_case("interactive"));
    NodeKind::Codergen { prompt: prompt.map(str::to_owned), is_chat }
}
