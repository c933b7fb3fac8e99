//! Checks a whole pipeline. Each finding has a span and, where possible, a fix.

mod agents;
mod attributes;
mod conditions;
mod edges;
mod goal_gates;
mod keys;
mod names;
mod placement;
mod scopes;
mod structure;
mod stylesheet;
mod templates;

use std::collections::{BTreeMap, HashSet};

use super::Catalog;
use super::graph::{Graph, GraphNode};
use super::usage::KeyUsage;
use crate::model::{Finding, Node, Pipeline, Severity};

/// A suggestion compares a name with every node, so only the first few typos in a file get one.
const MAX_SUGGESTIONS: usize = 50;

/// The pipeline being linted. `graph` has the source spans, and `pipeline` has the parsed values.
struct LintTarget<'a> {
    graph: &'a Graph,
    pipeline: &'a Pipeline,
    catalog: &'a Catalog,
    usage: &'a KeyUsage<'a>,
}

impl<'a> LintTarget<'a> {
    fn nodes(&self) -> impl Iterator<Item = (&'a GraphNode, &'a Node)> + use<'a> {
        self.graph.nodes.iter().zip(&self.pipeline.nodes)
    }
}

type Lint = fn(&LintTarget, &mut Vec<Finding>);

/// The lints that the engine relies on. The pipeline of a stored run must pass them too.
const LINTS: &[Lint] = &[
    structure::one_start_and_an_exit,
    structure::edges_respect_start_and_exits,
    structure::every_node_is_reached,
    structure::every_node_has_a_way_out,
    structure::steps_are_complete,
    agents::tools_are_known,
    agents::cli_agents_are_known,
    scopes::are_complete,
    scopes::defaults_are_choices,
    scopes::branches_stay_before_their_join,
    placement::assignments_are_allowed,
];

/// The lints for a pipeline that could run, but not as its author meant. They apply only to new
/// runs, so add a rule here if it rejects something that an earlier release accepted.
const MISTAKE_LINTS: &[Lint] = &[
    names::types_are_known,
    names::providers_are_known,
    attributes::are_known,
    attributes::are_not_on_subgraphs,
    placement::limits_apply,
    placement::attributes_apply,
    stylesheet::applies,
    conditions::can_hold,
    keys::are_spelt_right,
    goal_gates::can_fail,
    edges::conditions_differ,
    edges::labels_can_be_chosen,
    templates::are_sound,
];

pub(super) fn check(
    graph: &Graph,
    pipeline: &Pipeline,
    catalog: &Catalog,
    found: &mut Vec<Finding>,
) {
    let target = LintTarget { graph, pipeline, catalog, usage: &KeyUsage::of([pipeline]) };
    for lint in LINTS {
        lint(&target, found);
    }
}

/// `usage` and `by_file` cover the run's pipeline and all its children.
pub(super) fn find_mistakes<'a>(
    graph: &'a Graph,
    pipeline: &'a Pipeline,
    catalog: &'a Catalog,
    usage: &'a KeyUsage<'a>,
    by_file: &BTreeMap<&str, &Pipeline>,
) -> Vec<Finding> {
    // Run the custom rules first, so that the attributes they read count as used.
    let mut custom = Vec::new();
    for (rule, check) in &catalog.lint_rules {
        custom.extend(check(graph).into_iter().map(|problem| problem.finding(rule, graph)));
    }
    let (target, mut found) = (LintTarget { graph, pipeline, catalog, usage }, Vec::new());
    for lint in MISTAKE_LINTS {
        lint(&target, &mut found);
    }
    names::child_inputs_are_read(&target, by_file, &mut found);
    // A misspelt key is an error, and needs no warning about the same text.
    let misspelt: HashSet<_> =
        found.iter().filter(|it| it.rule == "unknown_key").map(|it| it.span).collect();
    found.retain(|it| {
        !["doubtful_condition", "template_name"].contains(&it.rule) || !misspelt.contains(&it.span)
    });
    // One edit fixes every repeat of these warnings, so report only the first.
    let mut reported = HashSet::new();
    found.retain(|it| {
        it.severity == Severity::Error
            || !["undefined_variable", "type_known", "unknown_provider"].contains(&it.rule)
            || reported.insert(it.message.clone())
    });
    found.extend(custom);
    found
}
