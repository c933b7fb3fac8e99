//! Reports attributes on a type of node that does not use them.

use std::collections::HashSet;

use super::LintTarget;
use crate::lang::graph::{Attribute, GraphNode};
use crate::lang::{aliases, attributes, node_type};
use crate::model::{Finding, Node, NodeType, is_engine_key};

/// The attribute, if it was written on the node itself. Defaults, which come before the node's
/// first statement, and stylesheet values are meant for whichever nodes use them.
fn own<'a>(node: &'a GraphNode, name: &str) -> Option<&'a Attribute> {
    node.attributes.get(name).filter(|it| it.name_span > node.span && it.rule.is_none())
}

pub(super) fn attributes_apply(target: &LintTarget, found: &mut Vec<Finding>) {
    let joins: HashSet<_> = target.pipeline.nodes.iter().flat_map(|node| &node.join).collect();
    for (written, node) in target.nodes().filter(|(_, node)| node.node_type() != NodeType::Custom) {
        let is_read_by_backend = node.asks_a_model() && node.model.custom.is_some();
        if is_read_by_backend {
            continue;
        }
        for (name, _) in written.attributes.iter() {
            if let Some(attribute) = own(written, name)
                && let Some(home) =
                    attributes::belongs_elsewhere(name, node, joins.contains(&node.id))
                && !is_implied(name, attribute, written)
            {
                found.push(misplaced(written, node, name, attribute, home));
            }
        }
    }
}

/// Whether the attribute is the `backend` that `cli_agent` implies, which the author did not write.
fn is_implied(name: &str, attribute: &Attribute, node: &GraphNode) -> bool {
    name == "backend"
        && own(node, "cli_agent").is_some_and(|it| it.name_span == attribute.name_span)
}

fn misplaced(
    written: &GraphNode,
    node: &Node,
    name: &str,
    attribute: &Attribute,
    home: &str,
) -> Finding {
    let (id, span, written_name) = (&node.id, attribute.name_span, &attribute.written_name);
    let role = match node.node_type() {
        NodeType::Start => Some("start"),
        NodeType::Exit => Some("exit"),
        _ => None,
    };
    let is_work = ["prompt", "tool_command", "agent", "agent.task"].contains(&name);
    if let Some(role) = role
        && is_work
        && node_type::stated(written) != node.node_type()
    {
        // The author meant the node as a step, and the run would succeed without running it.
        let message =
            format!("`{id}` is treated as the {role}, so its `{written_name}` would never run");
        let fix =
            "add a node with `shape=Mdiamond` to start at, and one with `shape=Msquare` to end at";
        return Finding::error("ignored_attribute", span, message).fix(fix);
    }
    // Other engines use a prompt on the start or an exit as a description.
    let is_harmless = role.is_some() && name == "prompt";
    let level = if is_harmless { Finding::warning } else { Finding::error };
    level("ignored_attribute", span, format!("`{written_name}` has no effect on `{id}`"))
        .fix(format!("it belongs on {home}"))
}

pub(super) fn assignments_are_allowed(target: &LintTarget, found: &mut Vec<Finding>) {
    for (name, attribute) in target.graph.nodes.iter().flat_map(|node| node.attributes.iter()) {
        let key = name.strip_prefix("set.").map(aliases::context_key);
        if let Some(key) = key.filter(|key| is_engine_key(key)) {
            let message = format!("`{key}` reports what really happened, and cannot be set");
            found.push(
                Finding::error("attribute_value", attribute.name_span, message)
                    .fix("use a key of your own"),
            );
        }
    }
}

pub(super) fn limits_apply(target: &LintTarget, found: &mut Vec<Finding>) {
    for (written, node) in target.nodes() {
        let (name, fix) = match node.node_type() {
            NodeType::Wait => ("timeout", "a wait lasts for its `duration`"),
            NodeType::FanIn if node.asks_a_model() => continue,
            NodeType::Parallel | NodeType::FanIn => {
                ("max_retries", "put it on the branches' steps")
            }
            _ => continue,
        };
        found.extend(own(written, name).filter(|it| it.value.trim() != "0").map(|attribute| {
            let message = format!("`{name}` has no effect on `{}`", node.id);
            Finding::error("ignored_attribute", attribute.name_span, message).fix(fix)
        }));
    }
}
