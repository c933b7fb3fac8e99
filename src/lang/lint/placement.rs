//! Attributes on a type of node that does not use them.

use super::Subject;
use crate::lang::graph::{Attribute, GraphNode};
use crate::lang::{aliases, node_type};
use crate::model::{Finding, NodeKind, is_engine_key};

/// Defaults come before a node's first statement, and are meant for whichever nodes use them.
fn own<'a>(node: &'a GraphNode, name: &str) -> Option<&'a Attribute> {
    node.attributes.get(name).filter(|attribute| attribute.name_span > node.span)
}

pub(super) fn attributes_apply(subject: &Subject, found: &mut Vec<Finding>) {
    use NodeKind::{Child, Codergen, Commit, Exit, FanIn, Human, PullRequest, Tool};
    const LLM_STEP: &str = "an LLM step (`shape=box`)";
    const STEP: &str = "an LLM step or a tool";
    const PULL_REQUEST: &str = "a node with `type=pull_request`";
    const HOMES: [(&str, &[NodeKind], &str); 16] = [
        ("prompt", &[Codergen, Human, FanIn, Child], LLM_STEP),
        ("agent", &[Codergen, FanIn], LLM_STEP),
        ("agent.task", &[Codergen], LLM_STEP),
        ("agent.tools", &[Codergen, FanIn], LLM_STEP),
        ("tool_command", &[Tool], "a tool (`shape=parallelogram`)"),
        ("cwd", &[Codergen, Tool, Commit, PullRequest], STEP),
        ("show", &[Human], "a gate (`shape=hexagon`)"),
        ("history", &[Codergen], LLM_STEP),
        ("message", &[Commit], "a node with `type=commit`"),
        ("hooks", &[Commit], "a node with `type=commit`"),
        ("body", &[PullRequest], PULL_REQUEST),
        ("base", &[PullRequest], PULL_REQUEST),
        ("draft", &[PullRequest], PULL_REQUEST),
        ("output_schema", &[Codergen, Tool], STEP),
        ("exit_code", &[Exit], "an exit (`shape=Msquare`)"),
        ("report", &[Exit], "an exit (`shape=Msquare`)"),
    ];
    for (written, node) in subject.nodes().filter(|(_, node)| node.kind != NodeKind::Custom) {
        let role = match node.kind {
            NodeKind::Start => Some("start"),
            NodeKind::Exit => Some("exit"),
            _ => None,
        };
        let role_by_name = role.filter(|role| node_type::stated(written) != *role);
        for (name, kinds, home) in HOMES.into_iter().filter(|it| !it.1.contains(&node.kind)) {
            let Some(attribute) = own(written, name) else { continue };
            let (id, span, name) = (&node.id, attribute.name_span, &attribute.written_name);
            found.push(match role_by_name.filter(|_| kinds[0].works()) {
                // The author meant it as a step, and the run would succeed without it.
                Some(role) => {
                    let message =
                        format!("`{id}` is taken for the {role}, so its `{name}` would never run");
                    let fix = "add a node with `shape=Mdiamond` to start at, and one with \
                        `shape=Msquare` to end at";
                    Finding::error("ignored_attribute", span, message).fix(fix)
                }
                None => Finding::warning(
                    "ignored_attribute",
                    span,
                    format!("`{name}` has no effect on `{id}`"),
                )
                .fix(format!("it belongs on {home}")),
            });
        }
    }
}

pub(super) fn assignments_are_allowed(subject: &Subject, found: &mut Vec<Finding>) {
    for (name, attribute) in subject.graph.nodes.iter().flat_map(|node| node.attributes.iter()) {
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

pub(super) fn limits_apply(subject: &Subject, found: &mut Vec<Finding>) {
    for (written, node) in subject.nodes() {
        let (name, fix) = match node.kind {
            NodeKind::Wait => ("timeout", "a wait lasts for its `duration`"),
            NodeKind::FanIn if node.asks_a_model() => continue,
            NodeKind::Parallel | NodeKind::FanIn => {
                ("max_retries", "put it on the branches' steps")
            }
            _ => continue,
        };
        found.extend(own(written, name).filter(|it| it.value.trim() != "0").map(|attribute| {
            let message = format!("`{name}` has no effect on `{}`", node.id);
            Finding::warning("ignored_attribute", attribute.name_span, message).fix(fix)
        }));
    }
}
