//! Reports edges that a run can never take, because another edge of their node always wins.

use std::collections::{HashMap, HashSet};

use super::LintTarget;
use crate::lang::label;
use crate::model::{Condition, Edge, Finding, Node, NodeType, Operand, Span};

/// A command that chooses an edge probably contains one of these strings.
const EDGE_CHOICE_HINTS: [&str; 6] = [
    "status.json",
    "ORCHESTRA_STATUS_FILE",
    "KILROY_STAGE_STATUS_PATH",
    "_STAGE_DIR",
    "preferred_",
    "suggested_next_ids",
];

pub(super) fn conditions_differ(target: &LintTarget, found: &mut Vec<Finding>) {
    for (node, edges) in edges_by_priority(target) {
        // A fan-out takes every edge that holds, and a gate offers each as a choice.
        if edges.len() < 2 || node.node_type() == NodeType::Parallel {
            continue;
        }
        let mut winners: HashMap<String, &Edge> = HashMap::new();
        for (edge, span) in edges {
            let Some(condition) = &edge.condition else { continue };
            if node.node_type() == NodeType::Human && edge.label.is_some() {
                continue;
            }
            let form = canonical(condition);
            if let Some(winner) = winners.get(&form) {
                let message = format!(
                    "`{0} -> {1}` is never taken: `{0} -> {2}` has the same condition",
                    node.id, edge.to, winner.to
                );
                let fix = "change one condition; to run both steps, fan out from a `component`";
                found.push(Finding::warning("duplicate_condition", span, message).fix(fix));
            } else if edge.max_visits == 0 && !form.is_empty() {
                winners.insert(form, edge);
            }
        }
    }
}

pub(super) fn labels_can_be_chosen(target: &LintTarget, found: &mut Vec<Finding>) {
    // A conditional node routes on the label of the step before it.
    let (mut after_silent, mut after_others) = (HashSet::new(), HashSet::new());
    for node in &target.pipeline.nodes {
        let targets = if gives_no_label(node) { &mut after_silent } else { &mut after_others };
        targets.extend(node.edges.iter().map(|edge| &edge.to));
    }
    for (node, mut edges) in edges_by_priority(target) {
        let routes_a_command = node.node_type() == NodeType::Conditional
            && after_silent.contains(&node.id)
            && !after_others.contains(&node.id);
        if routes_a_command || gives_no_label(node) {
            // An edge with `max_visits` yields to the next one once it is used up.
            edges.retain(|(edge, _)| edge.is_plain() && edge.max_visits == 0);
            found.extend(unchosen_edge(node, &edges));
        }
    }
}

fn unchosen_edge(node: &Node, edges: &[(&Edge, Span)]) -> Option<Finding> {
    let ((winner, _), others) = edges.split_first()?;
    let is_labelled =
        |edge: &Edge| edge.label.as_deref().is_some_and(|it| !label::normalize(it).is_empty());
    let (loser, span) = others
        .iter()
        .find(|(edge, _)| edge.to != winner.to && (is_labelled(edge) || is_labelled(winner)))?;
    let message = format!(
        "a command does not choose among labels, so a success at `{}` leads to `{}`, never to `{}`",
        node.id, winner.to, loser.to
    );
    let fix = "give the edges conditions, such as `outcome=fail`, or have the command write \
        `preferred_label` to $ORCHESTRA_STATUS_FILE";
    Some(Finding::warning("ambiguous_edges", *span, message).fix(fix))
}

fn gives_no_label(node: &Node) -> bool {
    let command = node.body().unwrap_or_default();
    node.node_type() == NodeType::Tool
        && node.output_schema.is_none()
        && !EDGE_CHOICE_HINTS.iter().any(|sign| command.contains(sign))
}

/// Each node with its edges and their spans, in the order that routing prefers them.
fn edges_by_priority<'a>(
    target: &LintTarget<'a>,
) -> impl Iterator<Item = (&'a Node, Vec<(&'a Edge, Span)>)> {
    let mut spans = vec![Vec::new(); target.graph.nodes.len()];
    for edge in &target.graph.edges {
        spans[edge.from].push(edge.span);
    }
    target.pipeline.nodes.iter().zip(spans).map(|(node, spans)| {
        let mut edges: Vec<_> = node.edges.iter().zip(spans).collect();
        edges.sort_by(|(a, _), (b, _)| b.weight.total_cmp(&a.weight).then(a.to.cmp(&b.to)));
        (node, edges)
    })
}

/// A normal form, equal for conditions that differ only in spacing, aliases or the order of their
/// tests. Empty for a malformed condition.
fn canonical(condition: &Condition) -> String {
    let joined = |parts: &[Condition], operator: &str| {
        let mut parts: Vec<_> = parts.iter().map(|it| format!("({})", canonical(it))).collect();
        parts.sort();
        parts.join(operator)
    };
    match condition {
        Condition::Any(parts) => joined(parts, "||"),
        Condition::All(parts) => joined(parts, "&&"),
        Condition::Not(inner) => format!("!({})", canonical(inner)),
        Condition::Truthy(key) => key.clone(),
        Condition::Compare { key, comparison, operand } => match operand {
            Operand::Literal(text) => format!("{key} {comparison:?} {text:?}"),
            Operand::Key(other) => format!("{key} {comparison:?} {other}"),
            Operand::Pattern(pattern) => format!("{key} {comparison:?} {:?}", pattern.as_str()),
        },
    }
}
