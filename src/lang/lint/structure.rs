//! Checks the structure of the graph: its start, its exits, reachability and dead ends.

use std::collections::HashSet;

use super::{LintTarget, MAX_SUGGESTIONS};
use crate::lang::join;
use crate::model::{Finding, Node, NodeType, text};

pub(super) fn one_start_and_an_exit(target: &LintTarget, found: &mut Vec<Finding>) {
    let span = target.graph.span;
    let mut starts = target.nodes().filter(|(_, node)| node.node_type() == NodeType::Start);
    match starts.next() {
        None => found.push(
            Finding::error("start_node", span, "the pipeline has no start")
                .fix("add `start [shape=Mdiamond]`, with an edge to the first step"),
        ),
        Some((_, first)) => found.extend(starts.map(|(written, node)| {
            let message = format!("`{}` is a second start, after `{}`", node.id, first.id);
            Finding::error("start_node", written.span, message).fix("keep one")
        })),
    }
    if target.nodes().all(|(_, node)| node.node_type() != NodeType::Exit) {
        found.push(
            Finding::error("terminal_node", span, "the pipeline has no exit")
                .fix("add `exit [shape=Msquare]`, with an edge from the last step"),
        );
    }
}

pub(super) fn edges_respect_start_and_exits(target: &LintTarget, found: &mut Vec<Finding>) {
    for edge in &target.graph.edges {
        let (from, to) = (&target.pipeline.nodes[edge.from], &target.pipeline.nodes[edge.to]);
        if to.node_type() == NodeType::Start {
            let message = format!("`{}` leads back to the start", from.id);
            let finding = Finding::error("start_no_incoming", edge.span, message);
            found.push(finding.fix("point the edge at the first step instead"));
        }
        if from.node_type() == NodeType::Exit {
            let message = format!("the exit `{}` has an edge to `{}`", from.id, to.id);
            let finding = Finding::error("exit_no_outgoing", edge.span, message);
            found.push(finding.fix("remove it: a run ends at an exit"));
        }
    }
}

pub(super) fn every_node_is_reached(target: &LintTarget, found: &mut Vec<Finding>) {
    let pipeline = target.pipeline;
    let starts = pipeline.nodes.iter().filter(|node| node.node_type() == NodeType::Start);
    let mut waiting: Vec<_> = starts.map(|node| &node.id).collect();
    if waiting.is_empty() {
        return;
    }
    waiting.extend(&pipeline.retry_targets);
    let mut reached = HashSet::new();
    while let Some(id) = waiting.pop() {
        if let Some(node) = pipeline.node(id.as_str())
            && reached.insert(id)
        {
            waiting.extend(node.edges.iter().map(|edge| &edge.to).chain(&node.retry_targets));
        }
    }
    for (written, node) in target.nodes().filter(|(_, node)| !reached.contains(&node.id)) {
        let message = format!("no path from the start reaches `{}`", node.id);
        let finding = Finding::error("reachability", written.span, message);
        found.push(finding.fix("add an edge to it, or remove it"));
    }
}

pub(super) fn every_node_has_a_way_out(target: &LintTarget, found: &mut Vec<Finding>) {
    let mut suggestions = 0..MAX_SUGGESTIONS;
    for (written, node) in target.nodes().filter(|(_, node)| node.node_type() != NodeType::Exit) {
        let (id, span) = (&node.id, written.span);
        if !written.has_statement && node.node_type() != NodeType::Start {
            let stated = target.graph.nodes.iter().filter(|other| other.has_statement);
            let near = suggestions.next().and_then(|_| {
                text::did_you_mean(id.as_str(), stated.map(|other| other.id.as_str()))
            });
            let finding = if node.edges.is_empty() {
                let message = format!("`{id}` is named only in edges, and has no way out");
                Finding::error("edge_target_exists", span, message)
            } else {
                Finding::warning("implicit_node", span, format!("`{id}` is named only in edges"))
            };
            found.push(
                finding.fix(near.unwrap_or_else(|| format!("state it: `{id} [prompt=\"...\"]`"))),
            );
        } else if node.edges.is_empty() {
            let message = format!("`{id}` has no edge out, so a run that gets there fails");
            let fix = "add an edge to an exit; an exit with `exit_code=1` fails on purpose";
            found.push(Finding::warning("dead_end", span, message).fix(fix));
        }
        if let Some(winner) = chosen_by_alphabet(node) {
            let message =
                format!("`{id}` has several plain edges, and takes `{winner}` by the alphabet");
            let fix = "give them conditions, labels or weights";
            found.push(Finding::warning("ambiguous_edges", span, message).fix(fix));
        }
    }
}

fn chosen_by_alphabet(node: &Node) -> Option<&str> {
    let plain = || node.edges.iter().filter(|edge| edge.is_plain());
    let heaviest = plain().map(|edge| edge.weight).reduce(f64::max)?;
    let tied: Vec<_> = plain().filter(|edge| edge.weight == heaviest).collect();
    let arbitrary = !matches!(node.node_type(), NodeType::Human | NodeType::Parallel)
        && join::is_undecided(&tied)
        && node.join.is_none();
    if arbitrary { tied.iter().map(|edge| edge.to.as_str()).min() } else { None }
}

pub(super) fn steps_are_complete(target: &LintTarget, found: &mut Vec<Finding>) {
    for (written, node) in target.nodes() {
        let (id, span, own) = (&node.id, written.span, &written.attributes);
        let is_llm = node.node_type() == NodeType::Codergen;
        if node.node_type() == NodeType::Tool && node.body().is_none() {
            let finding =
                Finding::error("tool_command", span, format!("the tool `{id}` has no command"));
            found.push(finding.fix("add `tool_command=\"...\"`"));
        } else if is_llm
            && written.has_statement
            && !["prompt", "label", "agent.task"].iter().any(|name| own.has(name))
        {
            let message = format!("the LLM step `{id}` has no prompt, so its id is the prompt");
            let finding = Finding::warning("prompt_on_llm_nodes", span, message);
            found.push(finding.fix("add `prompt=\"...\"`"));
        }
        let has_way_back = !node.retry_targets.is_empty()
            || !target.pipeline.retry_targets.is_empty()
            || node.edges.iter().any(|edge| edge.is_for_failure());
        if node.goal_gate && !has_way_back {
            let message = format!(
                "the goal gate `{id}` has no retry target, so the run fails if it is unmet"
            );
            let finding = Finding::warning("goal_gate_has_retry", span, message);
            found.push(finding.fix("add `retry_target=NODE` to it, or to the graph"));
        }
    }
}
