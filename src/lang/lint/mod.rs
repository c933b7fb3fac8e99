//! Checks on a whole pipeline. Each finding has a place and, where there is one, a fix.

mod agents;
mod conditions;
mod names;
mod placement;
mod scopes;
mod structure;
mod templates;

use std::collections::HashSet;

use super::Catalog;
use super::graph::{Graph, GraphNode};
use crate::model::{Finding, Node, Pipeline};

/// A pipeline in both its forms: the graph has the places, the pipeline the meanings.
struct Subject<'a> {
    graph: &'a Graph,
    pipeline: &'a Pipeline,
    catalog: &'a Catalog,
}

impl<'a> Subject<'a> {
    fn nodes(&self) -> impl Iterator<Item = (&'a GraphNode, &'a Node)> + use<'a> {
        self.graph.nodes.iter().zip(&self.pipeline.nodes)
    }
}

type Lint = fn(&Subject, &mut Vec<Finding>);

const LINTS: [Lint; 18] = [
    structure::one_start_and_an_exit,
    structure::edges_respect_start_and_exits,
    structure::every_node_is_reached,
    structure::every_node_leads_on,
    structure::steps_are_complete,
    names::types_are_known,
    names::attributes_are_known,
    names::providers_are_known,
    agents::tools_are_known,
    agents::cli_agents_are_known,
    scopes::are_complete,
    scopes::defaults_are_choices,
    scopes::branches_stay_before_their_join,
    placement::limits_apply,
    conditions::can_hold,
    placement::attributes_apply,
    placement::assignments_are_allowed,
    templates::are_sound,
];

pub(super) fn check(
    graph: &Graph,
    pipeline: &Pipeline,
    catalog: &Catalog,
    found: &mut Vec<Finding>,
) {
    let subject = Subject { graph, pipeline, catalog };
    for lint in LINTS {
        lint(&subject, found);
    }
    // One edit mends all of these, so their first place is enough.
    let mut said = HashSet::new();
    found.retain(|it| {
        !["undefined_variable", "type_known", "unknown_provider"].contains(&it.rule)
            || said.insert(it.message.clone())
    });
    for (rule, check) in &catalog.lint_rules {
        found.extend(check(graph).into_iter().map(|problem| problem.finding(rule, graph)));
    }
}
