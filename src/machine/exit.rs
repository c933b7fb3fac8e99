//! Checks goal gates, and decides whether an exit ends the run in success.

use super::ScopeData;
use super::route::Router;
use crate::model::{Event, Fault, FaultKind, Node, NodeId, RunStatus, ScopeId, StepEnded, Stop};

/// At a successful exit with an unmet goal gate, goes back to a retry target or fails the run.
pub(super) fn check_gates(
    router: &Router,
    scope: ScopeId,
    node: &Node,
    scope_data: &ScopeData,
) -> Option<Event> {
    let pipeline = router.pipeline;
    if !node.is_good_exit() {
        return None;
    }
    let unmet = scope_data.unmet_gates.iter();
    let (gate, how) = unmet.min_by_key(|(gate, _)| pipeline.index.get(*gate))?;
    let own = pipeline.node(gate.as_str()).into_iter().flat_map(|gate| &gate.retry_targets);
    // A retry target that is a successful exit would send the scope back again, forever.
    let is_useful = |id: &&NodeId| !pipeline.node(id.as_str()).is_some_and(Node::is_good_exit);
    Some(match own.chain(router.retry_targets()).find(is_useful) {
        Some(to) => Event::GoalGateUnmet {
            scope,
            node: node.id.clone(),
            gate: gate.clone(),
            to: to.clone(),
        },
        None => Event::RunStopped(stop_at(gate, how)),
    })
}

fn stop_at(gate: &NodeId, how: &str) -> Stop {
    let fault = Fault::failure(FaultKind::GoalGate, format!("the goal gate is unmet ({how})"));
    Stop::failed(
        gate,
        fault,
        Some(format!("to have the run try again, give `{gate}` a `retry_target`")),
    )
}

/// The stop for an unmet goal gate, in a scope that ends without reaching an exit.
pub(super) fn unmet_gate(scope_data: &ScopeData) -> Option<Stop> {
    scope_data.unmet_gates.iter().next().map(|(gate, how)| stop_at(gate, how))
}

fn passes_on_a_fail(router: &Router, node: &Node, scope_data: &ScopeData) -> bool {
    let is_excused = match node.exit_code() {
        Some(code) => code == 0,
        None => router.continues_after(node, scope_data),
    };
    scope_data.outcome.is_fail() && !is_excused
}

/// Whether this exit would end the scope in success.
pub(super) fn accepts(router: &Router, node: &Node, scope_data: &ScopeData) -> bool {
    node.is_good_exit() && !passes_on_a_fail(router, node, scope_data)
}

/// Gives an exit's step the outcome of the run.
pub(super) fn set_outcome(
    router: &Router,
    node: &Node,
    scope_data: &ScopeData,
    ended: &mut StepEnded,
) {
    if ended.outcome.is_fail() {
        // The exit's report failed to render, so keep that failure.
    } else if passes_on_a_fail(router, node, scope_data) {
        ended.outcome = scope_data.outcome.clone();
        ended.passed_from.clone_from(&scope_data.origin);
    } else if let Some(code) = node.exit_code().filter(|&code| code != 0) {
        let message = format!("this exit has the code {code}");
        ended.outcome = Fault::failure(FaultKind::Exit, message).into();
    }
}

/// The stop for a scope whose exit step has ended.
pub(super) fn stop(node: &Node, scope_data: &ScopeData) -> Stop {
    let Some(fault) = &scope_data.outcome.fault else { return Stop::new(RunStatus::Succeeded) };
    let failed_node = scope_data.origin.as_ref().unwrap_or(&node.id);
    let advice = (node.exit_code().is_none() && *failed_node != node.id).then(|| {
        format!("the failure reached the exit `{}`; `exit_code=0` there would accept it", node.id)
    });
    let stop = Stop::failed(failed_node, fault.clone(), advice);
    Stop { exit_code: node.exit_code().filter(|&code| code != 0).unwrap_or(stop.exit_code), ..stop }
}
