//! Stops a run whose route depends on the part of a command's output that was cut.

use super::ScopeData;
use super::route::Router;
use crate::model::{Condition, Fault, FaultKind, Node, Stop};

/// Whether only the cut part of an output could decide the condition.
pub(super) fn is_unknown(condition: &Condition, scope_data: &ScopeData) -> bool {
    let context = &scope_data.context;
    condition.holds_or(context, true) != condition.holds_or(context, false)
}

/// Stops the scope if the cut part could make it take another edge from this node.
pub(super) fn check_route(router: &Router, node: &Node, scope_data: &ScopeData) -> Option<Stop> {
    let mut conditions = node.edges.iter().filter_map(|edge| edge.condition.as_ref());
    let unknown = conditions.find(|condition| is_unknown(condition, scope_data))?;
    let target = |assume_if_cut| {
        let route = Router { assume_if_cut, ..*router }.next(node, scope_data)?;
        Some((route.to, route.edge))
    };
    (target(true) != target(false)).then(|| stop(node, unknown, scope_data))
}

pub(super) fn stop(node: &Node, condition: &Condition, scope_data: &ScopeData) -> Stop {
    let key = condition.searched_cut_key(&scope_data.context).unwrap_or_default();
    let message = format!(
        "a condition searches `{key}`, which is over 1 MiB, and the text may be in the part that \
         was cut"
    );
    let advice = "have the command search its own output, with `grep`, and print only the result";
    let step = scope_data.origin.as_ref().unwrap_or(&node.id);
    Stop::failed(step, Fault::error(FaultKind::OutputLimit, message), Some(advice.to_owned()))
}
