//! Reports fan-outs, child pipelines, waits and gates with missing or conflicting attributes.

use super::LintTarget;
use crate::lang::{gate, join, values};
use crate::model::{Answer, Finding, JoinPolicy, NodeType};

pub(super) fn are_complete(target: &LintTarget, found: &mut Vec<Finding>) {
    for (written, node) in target.nodes() {
        let id = &node.id;
        let join = node.join.as_ref().and_then(|join| target.pipeline.node(join.as_str()));
        let rules = node.group.or(join.map(|join| join.group).unwrap_or_default());
        let is_distributed =
            written.attributes.text("distribute").is_some_and(|it| values::boolean(it) == Ok(true));
        let (rule, message, fix) = match node.node_type() {
            NodeType::Parallel if node.join.is_none() => (
                "fan_out_join",
                format!("the branches of `{id}` never meet again"),
                "lead each of them to one node, such as a `tripleoctagon`",
            ),
            NodeType::Child if node.child().is_none() => (
                "child_pipeline",
                format!("`{id}` names no pipeline to run"),
                "add `pipeline=\"FILE\"`",
            ),
            NodeType::Wait if !written.attributes.has("duration") => (
                "attribute_value",
                format!("`{id}` waits, and has no `duration`"),
                "add `duration=30s`",
            ),
            _ if is_distributed && (node.for_each.is_none() || node.child().is_none()) => (
                "attribute_value",
                format!("`{id}` has `distribute`, which is for the items of a child pipeline"),
                "give it `for_each` and `pipeline`, or remove `distribute`",
            ),
            _ if is_distributed && node.isolate == Some(false) => (
                "attribute_value",
                format!("the items of `{id}` are distributed, so they cannot share a worktree"),
                "remove `isolate=false`",
            ),
            _ if join.is_some()
                && rules.join_policy == Some(JoinPolicy::KOfN)
                && rules.k.is_none() =>
            {
                (
                    "attribute_value",
                    format!("`{id}` joins by `k_of_n`, and has no `k`"),
                    "add `k=2`",
                )
            }
            _ => continue,
        };
        found.push(Finding::error(rule, written.span, message).fix(fix));
    }
}

pub(super) fn defaults_are_choices(target: &LintTarget, found: &mut Vec<Finding>) {
    for (written, node) in target.nodes().filter(|(_, node)| node.node_type() == NodeType::Human) {
        let Some(default) = written.attributes.get("human.default_choice") else { continue };
        if let Err(why) = gate::question(node, |_| true).read(&Answer::new(&*default.value)) {
            let finding = Finding::warning("default_choice", default.value_span, why);
            found.push(finding.fix("name one choice by its key, label or target"));
        }
    }
}

pub(super) fn branches_stay_before_their_join(target: &LintTarget, found: &mut Vec<Finding>) {
    for (written, node) in target.nodes() {
        let Some((join, past)) = node.join.as_ref().zip(join::bypass(target.pipeline, node)) else {
            continue;
        };
        let message = format!(
            "a branch of `{}` can go round its join to `{past}`, which would then run twice",
            node.id
        );
        let fix = format!("lead that branch to `{join}`, and route from there");
        found.push(Finding::warning("fan_out_join", written.span, message).fix(fix));
    }
}
