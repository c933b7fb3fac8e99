//! Decides whether a step gets another attempt. Retries come before routing.

use std::collections::BTreeSet;

use super::ScopeData;
use super::decide::{Moment, assignments};
use super::route::Router;
use super::scope_state::{Attempt, ScopeState};
use crate::model::{
    Fault, FaultKind, Node, NodeType, Output, RouteReason, Status, StepEnded, StepId, StepStarted,
    text,
};

/// Schedules another attempt. With none left, turns a `retry` outcome into a failure or a partial
/// success.
pub(super) fn apply_rules(
    router: &Router,
    node: &Node,
    scope_state: &ScopeState,
    attempt: &Attempt,
    moment: Moment,
    ended: &mut StepEnded,
) {
    let (outcome, rules) = (&ended.outcome, node.retry);
    let asks_for_retry = outcome.status == Status::Retry;
    let is_failure = outcome.is_fail() && !outcome.is_error();
    let is_transient = outcome.fault.as_ref().is_some_and(Fault::is_transient);
    if !(asks_for_retry || is_transient || (is_failure && rules.covers_failures)) {
        return;
    }
    // A status file cannot turn a non-zero exit into any kind of success.
    let exited_with_zero = !matches!(&ended.output, Some(Output::Command(it)) if it.exit_code != 0);
    let may_be_routed = asks_for_retry || (is_failure && node.node_type() == NodeType::Codergen);
    if may_be_routed
        && !scope_state.is_an_item()
        && has_edge_for_outcome(router, node, scope_state.data.clone(), attempt, ended)
    {
        return;
    }
    if attempt.retries < rules.retries {
        ended.retry_at = Some(moment.now.plus(rules.backoff.delay(attempt.retries, moment.random)));
    } else if asks_for_retry && rules.allow_partial && exited_with_zero {
        ended.outcome.status = Status::PartialSuccess;
    } else if asks_for_retry {
        let attempts = text::count(attempt.retries as usize + 1, "attempt");
        let notes =
            outcome.notes.as_deref().map(|notes| format!(": {}", text::one_line(notes, 200)));
        let message =
            format!("it still asks for a retry after {attempts}{}", notes.unwrap_or_default());
        let fault = Fault::failure(FaultKind::RetriesExhausted, message);
        ended.outcome = std::mem::take(&mut ended.outcome).failing(fault);
    }
}

/// Whether an edge is meant for this outcome. Follows diamonds ahead, as the run would.
fn has_edge_for_outcome<'a>(
    router: &Router<'a>,
    mut node: &'a Node,
    mut scope_data: ScopeData,
    attempt: &Attempt,
    ended: &StepEnded,
) -> bool {
    let (mut started, mut ended) = (attempt.started.clone(), ended.clone());
    let mut seen = BTreeSet::new();
    while seen.insert(&node.id) {
        scope_data.end(&started, &ended, attempt.usage.cost_usd);
        scope_data.context.extend(&assignments(node, &scope_data, false).unwrap_or_default());
        let Some(route) = router.select(node, &scope_data) else { break };
        let Some(edge) = route.edge.and_then(|index| node.edges.get(index)) else { break };
        let provides = match (&edge.condition, ended.outcome.is_fail()) {
            (_, true) => {
                !matches!(route.reason, RouteReason::ToDiamond | RouteReason::OnFailureContinue)
            }
            // `outcome!=fail` holds for a retry too, but was written for success.
            (Some(test), false) => {
                test.reads("outcome") && (test.tests_for_failure() || !test.tests_for_success())
            }
            (None, false) => false,
        };
        match router.pipeline.target(edge) {
            _ if provides => return true,
            Some(next) if next.node_type() == NodeType::Conditional => node = next,
            _ => break,
        }
        let visit = scope_data.visits_to(&node.id) + 1;
        let step = StepId { node: node.id.clone(), visit, ..ended.step.clone() };
        started = StepStarted {
            step: step.clone(),
            handler: node.node_type(),
            goal_gate: false,
            ..started
        };
        scope_data.start(&started, 0);
        let (outcome, passed_from) = (scope_data.outcome.clone(), scope_data.origin.clone());
        ended = StepEnded { step, outcome, passed_from, output: None, data: None, ..ended };
    }
    false
}
