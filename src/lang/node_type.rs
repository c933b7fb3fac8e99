//! Decides the type of each node from its `type`, its `shape` and its other attributes.

use super::aliases::{self, Namespace};
use super::graph::{Graph, GraphNode};
use super::spelling;
use crate::model::{NodeType, text};

/// The Graphviz shapes that select no node type. `square` is one of these, not a typo of `Msquare`.
const DRAWING_SHAPES: &str = "polygon ellipse oval circle point egg triangle plaintext plain \
    trapezium pentagon septagon octagon doublecircle doubleoctagon invtriangle invtrapezium \
    invhouse Mcircle rect rectangle square star none underline cylinder note box3d promoter cds \
    terminator utr primersite restrictionsite fivepoverhang threepoverhang noverhang assembly \
    signature ribosite rnastab proteasesite proteinstab rpromoter rarrow larrow lpromoter record \
    Mrecord epsf custom";

pub(super) fn is_real_shape(shape: &str) -> bool {
    shapes().chain(DRAWING_SHAPES.split(' ')).any(|known| known.eq_ignore_ascii_case(shape))
}

/// The meaningful shape that `shape` is a typo of. Graphviz has a fixed list of shapes, so an
/// unknown name only needs to be closer to a meaningful shape than to any other.
pub(super) fn misspelt_shape(shape: &str) -> Option<&'static str> {
    if is_real_shape(shape) {
        return None;
    }
    let nearest = text::nearest(shape, shapes().chain(DRAWING_SHAPES.split(' ')));
    let nearest = spelling::typo_of(shape, shapes()).or(nearest)?;
    (of_shape(nearest).is_some() || nearest == "doublecircle").then_some(nearest)
}

/// The type that `name` is a typo of, or a short form of, as `human` is of `wait.human`.
pub(super) fn misspelt_type<'a>(name: &str, custom: &'a [String]) -> Option<&'a str> {
    let built_in = types().chain(aliases::others(Namespace::NodeType)).map(|it| -> &str { it });
    let known = built_in.chain(custom.iter().map(String::as_str));
    let shortened = types().find(|it| it.split_once('.').is_some_and(|(_, last)| last == name));
    spelling::typo_of(name, known).or(shortened)
}

/// Every shape that selects a node type.
pub(super) fn shapes() -> impl Iterator<Item = &'static str> {
    NodeType::BUILT_IN.iter().flat_map(|node_type| node_type.info().shapes).copied()
}

/// Every built-in value of the `type` attribute.
pub(super) fn types() -> impl Iterator<Item = &'static str> {
    NodeType::BUILT_IN.iter().map(|node_type| node_type.info().name)
}

pub(super) fn named(name: &str) -> Option<NodeType> {
    let name = name.trim().to_ascii_lowercase();
    let name = aliases::resolve(Namespace::NodeType, &name);
    NodeType::BUILT_IN.iter().copied().find(|node_type| node_type.info().name == name)
}

pub(super) fn of_shape(shape: &str) -> Option<NodeType> {
    NodeType::BUILT_IN.iter().copied().find(|node_type| {
        node_type.info().shapes.iter().any(|known| known.eq_ignore_ascii_case(shape))
    })
}

/// The type that the node's `type` or `shape` selects. An unknown one selects an LLM step.
pub(super) fn stated(node: &GraphNode) -> NodeType {
    let stated = match node.attributes.text("type") {
        Some(name) => named(name),
        None => of_shape(node.shape()),
    };
    stated.unwrap_or(NodeType::Codergen)
}

/// The stated type, unless the node's other attributes show that the author meant another.
fn infer(node: &GraphNode, custom_types: &[String]) -> NodeType {
    let has = |name| node.attributes.has(name);
    if let Some(name) = node.attributes.text("type")
        && custom_types.iter().any(|custom| custom == name.trim())
    {
        return NodeType::Custom;
    }
    match stated(node) {
        // As an LLM step, the node would never run the pipeline that it names.
        NodeType::Codergen if has("pipeline") => NodeType::Child,
        NodeType::Conditional if has("tool_command") => NodeType::Tool,
        NodeType::Conditional if has("prompt") || has("agent.task") => NodeType::Codergen,
        node_type => node_type,
    }
}

/// The type of every node. If no node is marked as the start or an exit, node ids decide.
pub(super) fn infer_all(graph: &Graph, custom_types: &[String]) -> Vec<NodeType> {
    let mut types: Vec<_> = graph.nodes.iter().map(|node| infer(node, custom_types)).collect();
    let is_named = |node: &GraphNode, name| node.id.as_str().eq_ignore_ascii_case(name);
    let mut assign_if_absent = |wanted, fits: &dyn Fn(&GraphNode) -> bool| {
        if types.contains(&wanted) {
            return;
        }
        for (node_type, node) in types.iter_mut().zip(&graph.nodes) {
            if fits(node) {
                *node_type = wanted;
            }
        }
    };
    assign_if_absent(NodeType::Start, &|node| is_named(node, "start"));
    assign_if_absent(NodeType::Exit, &|node| node.shape().eq_ignore_ascii_case("doublecircle"));
    assign_if_absent(NodeType::Exit, &|node| is_named(node, "exit") || is_named(node, "end"));
    types
}
