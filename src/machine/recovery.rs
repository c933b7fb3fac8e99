//! What `resume` does with a run that has stopped.

use super::State;
use crate::model::{FaultKind, NodeId, RunStatus};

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

pub(crate) fn recovery(state: &State, has_new_inputs: bool) -> Recovery {
    let Some(stop) = &state.stop else { return Recovery::GoOn };
    let Some(failure) = &stop.failure else {
        return if stop.status == RunStatus::Succeeded {
            Recovery::Nothing
        } else {
            Recovery::GoOn
        };
    };
    let walk = state.root();
    match failure.fault.kind {
        FaultKind::LoopLimit => Recovery::GoOn,
        FaultKind::NoRoute if has_new_inputs => Recovery::GoOn,
        FaultKind::NoRoute => match &walk.position.origin {
            Some(origin) if walk.can_repeat(origin) => Recovery::Repeat(origin.clone()),
            _ => Recovery::Nothing,
        },
        FaultKind::Exit | FaultKind::DeadEnd => Recovery::Nothing,
        _ if walk.can_repeat(&failure.node) => Recovery::Repeat(failure.node.clone()),
        _ => Recovery::Revisit(failure.node.clone()),
    }
}
