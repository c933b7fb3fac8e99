//! Whether an attempt is made again. Retries come before routing.

use std::collections::BTreeSet;

use super::Position;
use super::decide::{Moment, assignments};
use super::route::Router;
use super::walk::{Attempt, Walk};
use crate::model::{
    Fault, FaultKind, Node, NodeKind, Output, RouteReason, Status, StepEnded, StepId, StepStarted,
    text,
};

/// Schedules another attempt, or settles what a `retry` with none left becomes.
pub(super) fn judge(
    router: &Router,
    node: &Node,
    walk: &Walk,
    attempt: &Attempt,
    moment: Moment,
    ended: &mut StepEnded,
) {
    let (outcome, rules) = (&ended.outcome, node.retry);
    let asks = outcome.status == Status::Retry;
    let is_failure = outcome.is_fail() && !outcome.is_error();
    let is_transient = outcome.fault.as_ref().is_some_and(Fault::is_transient);
    if !(asks || is_transient || (is_failure && rules.covers_failures)) {
        return;
    }
    // A status file cannot turn a non-zero exit into any kind of success.
    let exited_well = !matches!(&ended.output, Some(Output::Command(it)) if it.exit_code != 0);
    let may_be_routed = asks || (is_failure && node.kind == NodeKind::Codergen);
    if may_be_routed
        && !walk.is_an_item()
        && is_provided_for(router, node, walk.position.clone(), attempt, ended)
    {
        return;
    }
    if attempt.retries < rules.retries {
        ended.retry_at = Some(moment.now.plus(rules.backoff.delay(attempt.retries, moment.draw)));
    } else if asks && rules.allow_partial && exited_well {
        ended.outcome.status = Status::PartialSuccess;
    } else if asks {
        let attempts = text::count(attempt.retries as usize + 1, "attempt");
        let notes =
            outcome.notes.as_deref().map(|notes| format!(": {}", text::one_line(notes, 200)));
        let message =
            format!("it still asks for a retry after {attempts}{}", notes.unwrap_or_default());
        let fault = Fault::failure(FaultKind::RetriesExhausted, message);
        ended.outcome = std::mem::take(&mut ended.outcome).failing(fault);
    }
}

/// Walks ahead through diamonds, as the run would, looking for an edge meant for this outcome.
fn is_provided_for<'a>(
    router: &Router<'a>,
    mut node: &'a Node,
    mut position: Position,
    attempt: &Attempt,
    ended: &StepEnded,
) -> bool {
    let (mut started, mut ended) = (attempt.started.clone(), ended.clone());
    let mut seen = BTreeSet::new();
    while seen.insert(&node.id) {
        position.end(&started, &ended, attempt.usage.cost_usd);
        position.context.extend(&assignments(node, &position, false).unwrap_or_default());
        let Some(route) = router.select(node, &position) else { break };
        let Some(edge) = route.edge.and_then(|at| node.edges.get(at)) else { break };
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
            Some(next) if next.kind == NodeKind::Conditional => node = next,
            _ => break,
        }
        let visit = position.visits_to(&node.id) + 1;
        let step = StepId { node: node.id.clone(), visit, ..ended.step.clone() };
        started =
            StepStarted { step: step.clone(), handler: node.kind, goal_gate: false, ..started };
        position.start(&started, 0);
        let (outcome, passed_from) = (position.outcome.clone(), position.origin.clone());
        ended = StepEnded { step, outcome, passed_from, output: None, data: None, ..ended };
    }
    false
}
