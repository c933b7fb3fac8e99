//! What `resume` does with a run that has stopped.

use super::State;
use super::walk::Walk;
use crate::model::{FaultKind, NodeId, RunStatus, Stop};

#[derive(Debug, PartialEq)]
pub(crate) enum Recovery {
    /// Go on from the very place where it stopped.
    GoOn,
    /// Undo the node's latest visit, and make it again.
    Repeat(NodeId),
    /// Work was done after this node, so it gets a new visit.
    Revisit(NodeId),
    /// The run ended where its author meant it to, so the same end would come again.
    Nothing,
}

impl Recovery {
    /// The node to repeat, and the one to visit anew.
    pub(super) fn into_moves(self) -> (Option<NodeId>, Option<NodeId>) {
        match self {
            Self::Repeat(node) => (Some(node), None),
            Self::Revisit(node) => (None, Some(node)),
            Self::GoOn | Self::Nothing => (None, None),
        }
    }
}

pub(crate) fn recovery(state: &State, has_new_inputs: bool) -> Recovery {
    let Some(stop) = &state.stop else { return Recovery::GoOn };
    let is_at_a_limit =
        stop.failure.as_ref().is_some_and(|it| it.fault.kind == FaultKind::LoopLimit);
    // An exit inside has halted the run.
    if stop.scope.is_some() && !is_at_a_limit {
        return Recovery::Nothing;
    }
    of_walk(state.root(), stop, has_new_inputs)
}

pub(super) fn of_walk(walk: &Walk, stop: &Stop, has_new_inputs: bool) -> Recovery {
    let Some(failure) = &stop.failure else {
        return if stop.status == RunStatus::Succeeded {
            Recovery::Nothing
        } else {
            Recovery::GoOn
        };
    };
    match failure.fault.kind {
        FaultKind::LoopLimit => Recovery::GoOn,
        FaultKind::NoRoute if has_new_inputs => Recovery::GoOn,
        FaultKind::NoRoute => match &walk.position.origin {
            Some(origin) if walk.can_repeat(origin) => Recovery::Repeat(origin.clone()),
            _ => Recovery::Nothing,
        },
        // `--from` cannot name a node inside, so a person who stopped it there is asked again.
        FaultKind::Exit if walk.origin.is_some() => {
            let gate = walk.last_gate.clone().filter(|gate| walk.can_repeat(gate));
            gate.map_or(Recovery::Nothing, Recovery::Repeat)
        }
        FaultKind::Exit | FaultKind::DeadEnd => Recovery::Nothing,
        _ if walk.can_repeat(&failure.node) => Recovery::Repeat(failure.node.clone()),
        _ => Recovery::Revisit(failure.node.clone()),
    }
}
