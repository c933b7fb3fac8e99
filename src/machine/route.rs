//! Chooses the next node. A failure continues only along a route that the author planned for it.

use super::ScopeData;
use super::failure_edges::{FailedStep, Relevance};
use crate::lang::label;
use crate::model::{
    Condition, Context, Edge, Fault, FaultKind, Node, NodeId, NodeType, Outcome, Pipeline,
    RouteReason, Status, Stop,
};

#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub to: &'a NodeId,
    pub edge: Option<usize>,
    pub reason: RouteReason,
}

/// The routing rules for one scope.
#[derive(Clone, Copy)]
pub(super) struct Router<'a> {
    pub pipeline: &'a Pipeline,
    /// `on_failure=continue`, from the graph or the command line.
    pub continue_on_failure: bool,
    pub is_in_a_branch: bool,
    /// The value to assume for a condition that only the cut part of an output could decide.
    pub assume_if_cut: bool,
}

/// The edges of a node that have not reached their `max_visits`, each with its index.
struct OpenEdges<'a> {
    edges: Vec<(usize, &'a Edge)>,
    /// The same as `Router::assume_if_cut`.
    assume_if_cut: bool,
}

impl<'a> OpenEdges<'a> {
    /// The heaviest edge that fits; among equals, the first target in byte order.
    fn best(&self, reason: RouteReason, fits: impl Fn(&Edge) -> bool) -> Option<Route<'a>> {
        self.best_ranked(reason, |edge| fits(edge).then_some(()))
    }

    /// Like [`Self::best`], but the higher rank decides between edges of equal weight.
    fn best_ranked<R: Ord>(
        &self,
        reason: RouteReason,
        rank: impl Fn(&Edge) -> Option<R>,
    ) -> Option<Route<'a>> {
        let ranked =
            self.edges.iter().filter_map(|&(index, edge)| Some((index, edge, rank(edge)?)));
        let (index, edge, _) = ranked.min_by(|(_, a, rank_of_a), (_, b, rank_of_b)| {
            b.weight.total_cmp(&a.weight).then(rank_of_b.cmp(rank_of_a)).then(a.to.cmp(&b.to))
        })?;
        Some(Route { to: &edge.to, edge: Some(index), reason })
    }

    /// The best edge whose condition holds, after a step that did not fail. A condition on the
    /// outcome alone loses to a narrower one.
    fn by_condition(&self, context: &Context) -> Option<Route<'a>> {
        let holding = self.edges.iter().copied().filter(|(_, edge)| {
            edge.condition.as_ref().is_some_and(|it| it.holds_or(context, self.assume_if_cut))
        });
        let holding = Self { edges: holding.collect(), ..*self };
        let narrow = holding.edges.iter().filter(|(_, edge)| is_a_narrow_outcome_test(edge));
        let narrow_weight = narrow.map(|(_, edge)| edge.weight).reduce(f64::max);
        holding.best(RouteReason::Condition, |edge| {
            !is_a_bare_outcome_test(edge) || narrow_weight.is_none_or(|it| it < edge.weight)
        })
    }

    /// The best edge whose condition holds after a failed step, and is at least this relevant to
    /// the failure.
    fn by_relevance(
        &self,
        scope_data: &ScopeData,
        at_least: Relevance,
        reason: RouteReason,
    ) -> Option<Route<'a>> {
        let failed = FailedStep { scope_data, assume_if_cut: self.assume_if_cut };
        self.best_ranked(reason, |edge| {
            failed.relevance(edge.condition.as_ref()?).filter(|it| *it >= at_least)
        })
    }

    /// The edge whose condition was written for this failure. An error leaves no output, so a test
    /// of the output does not count after one.
    fn planned(&self, scope_data: &ScopeData) -> Option<Route<'a>> {
        let is_error = scope_data.outcome.is_error();
        let at_least = if is_error { Relevance::AnyFailure } else { Relevance::OwnKey };
        self.by_relevance(scope_data, at_least, RouteReason::Condition)
    }

    /// The plain edge that the step asked for.
    fn chosen_by(&self, outcome: &Outcome) -> Option<Route<'a>> {
        let labelled = |edge: &Edge| match (&edge.label, &outcome.preferred_label) {
            (Some(label), Some(preferred)) => edge.is_plain() && label::same(label, preferred),
            _ => false,
        };
        self.best(RouteReason::Label, labelled).or_else(|| {
            outcome.suggested_next_ids.iter().find_map(|id| {
                self.best(RouteReason::SuggestedId, |edge| {
                    edge.is_plain() && edge.to.as_str() == id
                })
            })
        })
    }
}

fn is_a_bare_outcome_test(edge: &Edge) -> bool {
    edge.condition.as_ref().is_some_and(|it| it.keys().iter().all(|key| *key == "outcome"))
}

fn is_a_narrow_outcome_test(edge: &Edge) -> bool {
    let is_a_conjunction =
        matches!(&edge.condition, Some(all @ Condition::All(_)) if all.reads("outcome"));
    is_a_conjunction && !is_a_bare_outcome_test(edge)
}

impl<'a> Router<'a> {
    /// The route from a node that is not starting parallel branches.
    pub fn next(&self, node: &'a Node, scope_data: &ScopeData) -> Option<Route<'a>> {
        match node.join {
            Some(_) => self.route_without_branches(node, scope_data),
            None => self.select(node, scope_data),
        }
    }

    fn choices(&self, node: &'a Node, scope_data: &ScopeData) -> OpenEdges<'a> {
        let open = node.edges.iter().enumerate().filter(|(_, edge)| scope_data.may_take(edge));
        OpenEdges { edges: open.collect(), assume_if_cut: self.assume_if_cut }
    }

    pub fn select(&self, node: &'a Node, scope_data: &ScopeData) -> Option<Route<'a>> {
        let (choices, outcome) = (self.choices(node, scope_data), &scope_data.outcome);
        if node.node_type() == NodeType::Human
            && let Some(index) = outcome.chosen_edge
            && let Some(edge) = node.edges.get(index)
        {
            return Some(Route { to: &edge.to, edge: Some(index), reason: RouteReason::Answer });
        } else if outcome.is_fail() {
            let edge = self.edge_after_fail(node, scope_data, &choices);
            return edge.or_else(|| self.route_to_retry_target(node, scope_data));
        }
        (choices.by_condition(&scope_data.context))
            .or_else(|| choices.chosen_by(outcome))
            .or_else(|| choices.best(RouteReason::Plain, Edge::is_plain))
            .or_else(|| self.as_a_success(node, scope_data))
    }

    /// Routes a `partial_success` or a `skipped` that no edge fits as a success. Edges that name
    /// that outcome, such as `outcome!=skipped`, were already tried.
    fn as_a_success(&self, node: &'a Node, scope_data: &ScopeData) -> Option<Route<'a>> {
        let status = &scope_data.outcome.status;
        if !matches!(status, Status::PartialSuccess | Status::Skipped) {
            return None;
        }
        let mut choices = self.choices(node, scope_data);
        choices.edges.retain(|(_, edge)| {
            let mut named = edge.condition.iter().flat_map(|it| it.literals("outcome"));
            named.all(|(word, _)| word != status.as_str())
        });
        let mut context = scope_data.context.clone();
        context.set("outcome", Status::Success.as_str());
        choices.by_condition(&context)
    }

    /// The route from a fan-out that starts no branches, or whose branches have failed. Its plain
    /// edges are the branches, so only its failure edges can be taken.
    fn route_without_branches(&self, node: &'a Node, scope_data: &ScopeData) -> Option<Route<'a>> {
        let mut choices = self.choices(node, scope_data);
        choices.edges.retain(|(_, edge)| edge.is_for_failure());
        if scope_data.outcome.is_fail() {
            choices.planned(scope_data).or_else(|| self.route_to_retry_target(node, scope_data))
        } else {
            choices.by_condition(&scope_data.context)
        }
    }

    /// The graph's retry targets. A parallel branch has none, because they would lead out of it.
    pub fn retry_targets(&self) -> &'a [NodeId] {
        if self.is_in_a_branch { &[] } else { &self.pipeline.retry_targets }
    }

    fn edge_after_fail(
        &self,
        node: &Node,
        scope_data: &ScopeData,
        choices: &OpenEdges<'a>,
    ) -> Option<Route<'a>> {
        let leads_to_a_diamond = |edge: &Edge| {
            let target = self.pipeline.target(edge);
            edge.is_plain() && target.is_some_and(|node| node.node_type() == NodeType::Conditional)
        };
        let tests_for_failure = |edge: &Edge| {
            let onward =
                self.pipeline.target(edge).map(|diamond| self.choices(diamond, scope_data));
            let route = onward.and_then(|it| {
                it.by_relevance(scope_data, Relevance::AnyFailure, RouteReason::Condition)
            });
            route.is_some()
        };
        let failed = FailedStep { scope_data, assume_if_cut: self.assume_if_cut };
        let planned = choices.planned(scope_data);
        let planned_edge = planned.as_ref().and_then(|route| node.edges.get(route.edge?));
        // A test for failure beats a test of the step's output, even if it is behind a diamond.
        if let Some(Edge { condition: Some(condition), weight, .. }) = planned_edge
            && failed.relevance(condition) == Some(Relevance::OwnKey)
            && let Some(route) = choices.best(RouteReason::ToDiamond, |edge| {
                edge.weight >= *weight && leads_to_a_diamond(edge) && tests_for_failure(edge)
            })
        {
            return Some(route);
        }
        planned
            .or_else(|| self.fallback_edge(node, scope_data, choices))
            .or_else(|| choices.best(RouteReason::ToDiamond, leads_to_a_diamond))
    }

    /// The extra routes that a failure may take, and an error may not.
    fn fallback_edge(
        &self,
        node: &Node,
        scope_data: &ScopeData,
        choices: &OpenEdges<'a>,
    ) -> Option<Route<'a>> {
        let outcome = &scope_data.outcome;
        if outcome.is_error() {
            return None;
        }
        let any_condition = |reason| choices.by_relevance(scope_data, Relevance::Unrelated, reason);
        let mut route = choices.chosen_by(outcome);
        if scope_data.failures.is_planned_for {
            // An edge has led the failure to this diamond, whose job is to sort it further.
            route = route.or_else(|| any_condition(RouteReason::Condition));
        }
        let mut conditions = node.edges.iter().filter_map(|edge| edge.condition.as_ref());
        if conditions.any(Condition::tests_for_success) {
            route = route.or_else(|| choices.best(RouteReason::BesideSuccess, Edge::is_plain));
        }
        // `on_failure=continue` never overrides a person's rejection.
        if self.continues_after(node, scope_data) && !outcome.is_rejection() {
            let reason = RouteReason::OnFailureContinue;
            route = route.or_else(|| any_condition(reason));
            route = route.or_else(|| choices.best(reason, Edge::is_plain));
        }
        route
    }

    fn origin(&self, scope_data: &ScopeData) -> Option<&'a Node> {
        self.pipeline.node(scope_data.origin.as_ref()?.as_str())
    }

    /// Whether `on_failure=continue` applies: by the node's own setting, else that of the step
    /// whose failure it routes, else the run's.
    pub fn continues_after(&self, node: &Node, scope_data: &ScopeData) -> bool {
        let of_origin = || self.origin(scope_data)?.continue_on_failure;
        node.continue_on_failure.or_else(of_origin).unwrap_or(self.continue_on_failure)
    }

    fn route_to_retry_target(&self, node: &'a Node, scope_data: &ScopeData) -> Option<Route<'a>> {
        let origin = self.origin(scope_data).unwrap_or(node);
        let graph_target =
            if node.goal_gate || origin.goal_gate { self.retry_targets().first() } else { None };
        let to = node.retry_targets.first().or(origin.retry_targets.first()).or(graph_target)?;
        Some(Route { to, edge: None, reason: RouteReason::RetryTarget })
    }

    /// The stop for a scope that has no route from `node`.
    pub fn dead_end(&self, node: &Node, scope_data: &ScopeData) -> Stop {
        let (id, outcome) = (&node.id, &scope_data.outcome);
        if let Some(fault) = &outcome.fault {
            let advice = match node
                .edges
                .iter()
                .find(|it| it.is_for_failure() && !scope_data.may_take(it))
            {
                Some(spent) => format!(
                    "the edge `{id} -> {}` has reached its max_visits of {}; raise that, or add \
                     another for the failure",
                    spent.to, spent.max_visits
                ),
                None => format!(
                    "to plan for it, add an edge `{id} -> NODE [condition=\"outcome=fail\"]`"
                ),
            };
            return Stop::failed(
                scope_data.origin.as_ref().unwrap_or(id),
                fault.clone(),
                if fault.is_error { None } else { Some(advice) },
            );
        }
        let (kind, message, advice) = if node.edges.is_empty() {
            let message = "it has no edge out, and only an exit ends a run well".to_owned();
            (FaultKind::DeadEnd, message, "an edge to an exit")
        } else {
            let label =
                outcome.preferred_label.as_ref().map(|label| format!(" and label `{label}`"));
            let message =
                format!("no edge fits outcome `{}`{}", outcome.status, label.unwrap_or_default());
            (FaultKind::NoRoute, message, "an edge with no condition, as a default")
        };
        Stop::failed(id, Fault::failure(kind, message), Some(format!("give `{id}` {advice}")))
    }
}
