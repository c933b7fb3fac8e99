//! Goal gates, and whether an exit ends the run well.

use super::Position;
use super::route::Router;
use crate::model::{Event, Fault, FaultKind, Node, NodeId, RunStatus, ScopeId, StepEnded, Stop};

/// Turns the walk back, or fails the run, if it reaches a good exit with a goal gate unmet.
pub(super) fn check_gates(
    router: &Router,
    scope: ScopeId,
    node: &Node,
    position: &Position,
) -> Option<Event> {
    let pipeline = router.pipeline;
    let unmet = position.unmet_gates.iter().filter(|_| node.is_good_exit());
    let (gate, how) = unmet.min_by_key(|(gate, _)| pipeline.index.get(*gate))?;
    let own = pipeline.node(gate.as_str()).into_iter().flat_map(|gate| &gate.retry_targets);
    // A good exit would turn the walk back again at once, for ever.
    let is_useful = |id: &&NodeId| !pipeline.node(id.as_str()).is_some_and(Node::is_good_exit);
    Some(match own.chain(router.retry_targets()).find(is_useful) {
        Some(to) => {
            Event::TurnedBack { scope, node: node.id.clone(), gate: gate.clone(), to: to.clone() }
        }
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

/// For a walk that ends with no exit to turn it back.
pub(super) fn unmet_gate(position: &Position) -> Option<Stop> {
    position.unmet_gates.iter().next().map(|(gate, how)| stop_at(gate, how))
}

fn passes_on_a_fail(router: &Router, node: &Node, position: &Position) -> bool {
    let is_excused = match node.exit_code {
        Some(code) => code == 0,
        None => router.continues_after(node, position),
    };
    position.outcome.is_fail() && !is_excused
}

pub(super) fn accepts(router: &Router, node: &Node, position: &Position) -> bool {
    node.is_good_exit() && !passes_on_a_fail(router, node, position)
}

/// Gives an exit's step the outcome of the run.
pub(super) fn judge(router: &Router, node: &Node, position: &Position, ended: &mut StepEnded) {
    if ended.outcome.is_fail() {
        // Its own report would not render.
    } else if passes_on_a_fail(router, node, position) {
        ended.outcome = position.outcome.clone();
        ended.passed_from.clone_from(&position.origin);
    } else if let Some(code) = node.exit_code.filter(|&code| code != 0) {
        let message = format!("this exit has the code {code}");
        ended.outcome = Fault::failure(FaultKind::Exit, message).into();
    }
}

pub(super) fn stop(node: &Node, position: &Position) -> Stop {
    let Some(fault) = &position.outcome.fault else { return Stop::new(RunStatus::Succeeded) };
    let culprit = position.origin.as_ref().unwrap_or(&node.id);
    let advice = (node.exit_code.is_none() && *culprit != node.id).then(|| {
        format!("the failure reached the exit `{}`; `exit_code=0` there would accept it", node.id)
    });
    let stop = Stop::failed(culprit, fault.clone(), advice);
    Stop { exit_code: node.exit_code.filter(|&code| code != 0).unwrap_or(stop.exit_code), ..stop }
}
