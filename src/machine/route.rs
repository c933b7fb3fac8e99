//! Which node comes next. A failure goes on only where the author planned for it.

use super::Position;
use crate::lang::label;
use crate::model::{
    Context, Edge, Fault, FaultKind, Node, NodeId, NodeKind, Outcome, Pipeline, RouteReason,
    Status, Stop,
};

#[derive(Clone, Copy)]
pub(super) struct Route<'a> {
    pub to: &'a NodeId,
    pub edge: Option<usize>,
    pub reason: RouteReason,
}

pub(super) struct Router<'a> {
    pub pipeline: &'a Pipeline,
    /// `on_failure=continue`, from the graph or the command line.
    pub continues: bool,
    pub is_in_a_branch: bool,
}

/// The edges of a node that are not used up.
struct Choices<'a>(Vec<(usize, &'a Edge)>);

impl<'a> Choices<'a> {
    fn of(node: &'a Node, position: &Position) -> Self {
        let open = node.edges.iter().enumerate().filter(|(_, edge)| position.may_take(edge));
        Self(open.collect())
    }

    /// The heaviest edge that fits; among equals, the first target in byte order.
    fn best(&self, reason: RouteReason, fits: impl Fn(&Edge) -> bool) -> Option<Route<'a>> {
        let fitting = self.0.iter().filter(|(_, edge)| fits(edge));
        let order = |a: &Edge, b: &Edge| b.weight.total_cmp(&a.weight).then(a.to.cmp(&b.to));
        let (at, edge) = fitting.min_by(|(_, a), (_, b)| order(a, b))?;
        Some(Route { to: &edge.to, edge: Some(*at), reason })
    }

    fn by_condition(&self, context: &Context) -> Option<Route<'a>> {
        self.best(RouteReason::Condition, |edge| {
            edge.condition.as_ref().is_some_and(|condition| condition.holds(context))
        })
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

impl<'a> Router<'a> {
    pub fn select(&self, node: &'a Node, position: &Position) -> Option<Route<'a>> {
        let (choices, outcome) = (Choices::of(node, position), &position.outcome);
        let chosen = outcome.chosen_edge.filter(|_| node.kind == NodeKind::Human);
        if let Some((at, edge)) = chosen.and_then(|at| Some((at, node.edges.get(at)?))) {
            return Some(Route { to: &edge.to, edge: Some(at), reason: RouteReason::Answer });
        } else if outcome.is_fail() {
            return self.edge_after_fail(node, position, &choices).or_else(|| {
                let to = self.retry_target(node, position)?;
                Some(Route { to, edge: None, reason: RouteReason::RetryTarget })
            });
        }
        let as_success = || {
            let mut context = position.context.clone();
            context.set("outcome", Status::Success.as_str());
            let counts = matches!(outcome.status, Status::PartialSuccess | Status::Skipped);
            choices.by_condition(&context).filter(|_| counts)
        };
        (choices.by_condition(&position.context))
            .or_else(|| choices.chosen_by(outcome))
            .or_else(|| choices.best(RouteReason::Plain, Edge::is_plain))
            .or_else(as_success)
    }

    /// For a fan-out that starts no branches, or whose branches have failed.
    pub fn select_planned(&self, node: &'a Node, position: &Position) -> Option<Route<'a>> {
        let mut choices = Choices::of(node, position);
        choices.0.retain(|(_, edge)| edge.is_for_failure());
        let target = self.retry_target(node, position).filter(|_| position.outcome.is_fail());
        (choices.by_condition(&position.context))
            .or_else(|| Some(Route { to: target?, edge: None, reason: RouteReason::RetryTarget }))
    }

    /// The graph's, which would lead out of a branch.
    pub fn retry_targets(&self) -> &'a [NodeId] {
        if self.is_in_a_branch { &[] } else { &self.pipeline.retry_targets }
    }

    fn edge_after_fail(
        &self,
        node: &Node,
        position: &Position,
        choices: &Choices<'a>,
    ) -> Option<Route<'a>> {
        let is_failure = !position.outcome.is_error();
        let planned = choices.best(RouteReason::Condition, |edge| {
            edge.condition.as_ref().is_some_and(|condition| {
                (condition.reads_outcome_or_failure() || (is_failure && !condition.has_negation()))
                    && condition.holds(&position.context)
            })
        });
        let plain = || {
            let mut conditions = node.edges.iter().filter_map(|edge| edge.condition.as_ref());
            let reason = if conditions.any(|condition| condition.tests_for_success()) {
                RouteReason::BesideSuccess
            // A person's no is never carried on with.
            } else if self.continues_after(node, position) && !position.outcome.is_a_refusal() {
                RouteReason::OnFailureContinue
            } else {
                return None;
            };
            choices.best(reason, Edge::is_plain)
        };
        let leads_to_diamond = |edge: &Edge| {
            let target = self.pipeline.target(edge);
            edge.is_plain() && target.is_some_and(|node| node.kind == NodeKind::Conditional)
        };
        planned
            .or_else(|| is_failure.then(|| choices.chosen_by(&position.outcome).or_else(plain))?)
            .or_else(|| choices.best(RouteReason::ToDiamond, leads_to_diamond))
    }

    fn origin(&self, position: &Position) -> Option<&'a Node> {
        self.pipeline.node(position.origin.as_ref()?.as_str())
    }

    /// A diamond's own setting, else that of the step whose failure it routes, else the run's.
    pub fn continues_after(&self, node: &Node, position: &Position) -> bool {
        let of_origin = || self.origin(position)?.continue_on_failure;
        node.continue_on_failure.or_else(of_origin).unwrap_or(self.continues)
    }

    fn retry_target(&self, node: &'a Node, position: &Position) -> Option<&'a NodeId> {
        let origin = self.origin(position).unwrap_or(node);
        let of_graph = self.retry_targets().first().filter(|_| node.goal_gate || origin.goal_gate);
        node.retry_targets.first().or(origin.retry_targets.first()).or(of_graph)
    }

    /// The end of a run that found no way on from `node`.
    pub fn dead_end(&self, node: &Node, position: &Position) -> Stop {
        let (id, outcome) = (&node.id, &position.outcome);
        if let Some(fault) = &outcome.fault {
            let advice = match node
                .edges
                .iter()
                .find(|it| it.is_for_failure() && !position.may_take(it))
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
                position.origin.as_ref().unwrap_or(id),
                fault.clone(),
                Some(advice).filter(|_| !fault.is_error),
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
