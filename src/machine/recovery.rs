//! What `resume` does with a run that has stopped.

use super::State;
use super::scope_state::ScopeState;
use crate::model::{FaultKind, NodeId, RunStatus, Stop};

#[derive(Debug, PartialEq)]
pub(crate) enum Recovery {
    /// Continue from exactly where the run stopped.
    Continue,
    /// Undo the node's latest visit, and make it again.
    Repeat(NodeId),
    /// Other steps did work after this node, so it gets a new visit.
    Revisit(NodeId),
    /// The run ended where its author meant it to, so the same end would come again.
    Nothing,
}

impl Recovery {
    /// The `repeat` and `from` fields of a resume event.
    pub(super) fn into_repeat_and_from(self) -> (Option<NodeId>, Option<NodeId>) {
        match self {
            Self::Repeat(node) => (Some(node), None),
            Self::Revisit(node) => (None, Some(node)),
            Self::Continue | Self::Nothing => (None, None),
        }
    }
}

pub(crate) fn recovery(state: &State, has_new_inputs: bool) -> Recovery {
    let Some(stop) = &state.stop else { return Recovery::Continue };
    let is_at_a_limit =
        stop.failure.as_ref().is_some_and(|it| it.fault.kind == FaultKind::LoopLimit);
    // An exit with `halt=true`, inside a branch, an item or a child, ended the run.
    if stop.scope.is_some() && !is_at_a_limit {
        return Recovery::Nothing;
    }
    for_scope(state.root(), stop, has_new_inputs)
}

pub(super) fn for_scope(scope_state: &ScopeState, stop: &Stop, has_new_inputs: bool) -> Recovery {
    let Some(failure) = &stop.failure else {
        return if stop.status == RunStatus::Succeeded {
            Recovery::Nothing
        } else {
            Recovery::Continue
        };
    };
    match failure.fault.kind {
        FaultKind::LoopLimit => Recovery::Continue,
        FaultKind::NoRoute if has_new_inputs => Recovery::Continue,
        FaultKind::NoRoute => match &scope_state.data.origin {
            Some(origin) if scope_state.can_repeat(origin) => Recovery::Repeat(origin.clone()),
            _ => Recovery::Nothing,
        },
        // `--from` cannot name a node inside a member, so ask again at the human gate that led to
        // this exit.
        FaultKind::Exit if scope_state.origin.is_some() => {
            let gate = scope_state.last_gate.clone().filter(|gate| scope_state.can_repeat(gate));
            gate.map_or(Recovery::Nothing, Recovery::Repeat)
        }
        FaultKind::Exit | FaultKind::DeadEnd => Recovery::Nothing,
        _ if scope_state.can_repeat(&failure.node) => Recovery::Repeat(failure.node.clone()),
        _ => Recovery::Revisit(failure.node.clone()),
    }
}
