//! Which type of step each node is.

use super::aliases::{self, Family};
use super::graph::{Graph, GraphNode};
use crate::model::NodeKind;

const SHAPES: [(&str, &str); 12] = [
    ("Mdiamond", "start"),
    ("Msquare", "exit"),
    ("box", "codergen"),
    ("tab", "codergen"),
    ("parallelogram", "tool"),
    ("diamond", "conditional"),
    ("hexagon", "wait.human"),
    ("component", "parallel"),
    ("tripleoctagon", "parallel.fan_in"),
    ("house", "stack.manager_loop"),
    ("folder", "stack.manager_loop"),
    ("insulator", "wait"),
];

const SHAPELESS: [&str; 2] = ["commit", "pull_request"];

pub(super) fn shapes() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().map(|(shape, _)| *shape)
}

pub(super) fn types() -> impl Iterator<Item = &'static str> {
    SHAPES.iter().map(|(_, name)| *name).chain(SHAPELESS)
}

pub(super) fn named(name: &str) -> Option<&'static str> {
    let name = name.trim().to_ascii_lowercase();
    types().find(|known| *known == aliases::resolve(Family::NodeType, &name))
}

pub(super) fn of_shape(shape: &str) -> Option<&'static str> {
    SHAPES.iter().find(|(known, _)| known.eq_ignore_ascii_case(shape)).map(|(_, name)| *name)
}

/// What the node says it is. An unknown type or shape makes an LLM step.
pub(super) fn stated(node: &GraphNode) -> &'static str {
    let stated = match node.attributes.text("type") {
        Some(name) => named(name),
        None => of_shape(node.shape()),
    };
    stated.unwrap_or("codergen")
}

fn stated_kind(node: &GraphNode, custom: &[String]) -> NodeKind {
    match stated(node) {
        _ if node
            .attributes
            .text("type")
            .is_some_and(|name| custom.iter().any(|it| it == name.trim())) =>
        {
            NodeKind::Custom
        }
        "wait.human" => NodeKind::Human,
        "parallel" => NodeKind::Parallel,
        "parallel.fan_in" => NodeKind::FanIn,
        "stack.manager_loop" => NodeKind::Child,
        "wait" => NodeKind::Wait,
        // It could only mean that, and as an LLM step would leave the child unrun.
        "codergen" if node.attributes.has("pipeline") => NodeKind::Child,
        "start" => NodeKind::Start,
        "exit" => NodeKind::Exit,
        "tool" => NodeKind::Tool,
        "conditional" if node.attributes.has("tool_command") => NodeKind::Tool,
        "conditional" if !["prompt", "agent.task"].iter().any(|it| node.attributes.has(it)) => {
            NodeKind::Conditional
        }
        "commit" => NodeKind::Commit,
        "pull_request" => NodeKind::PullRequest,
        _ => NodeKind::Codergen,
    }
}

/// The kind of every node. Where no shape marks a start or an exit, names do.
pub(super) fn kinds(graph: &Graph, custom: &[String]) -> Vec<NodeKind> {
    let mut kinds: Vec<_> = graph.nodes.iter().map(|node| stated_kind(node, custom)).collect();
    let is_named = |node: &GraphNode, name| node.id.as_str().eq_ignore_ascii_case(name);
    let mut failing_that = |kind, fits: &dyn Fn(&GraphNode) -> bool| {
        if !kinds.contains(&kind) {
            let fitting = kinds.iter_mut().zip(&graph.nodes).filter(|(_, node)| fits(node));
            fitting.for_each(|(slot, _)| *slot = kind);
        }
    };
    failing_that(NodeKind::Start, &|node| is_named(node, "start"));
    failing_that(NodeKind::Exit, &|node| node.shape().eq_ignore_ascii_case("doublecircle"));
    failing_that(NodeKind::Exit, &|node| is_named(node, "exit") || is_named(node, "end"));
    kinds
}
