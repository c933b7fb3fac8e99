//! Visit limits and budgets.

use std::time::Duration;

use super::State;
use crate::model::{
    Budget, Node, NodeId, Pause, PauseKind, Pipeline, Settings, Timestamp, Usage, text,
};

/// What a step is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    ModelCall,
    /// Any step, which takes time even if it costs nothing.
    Step,
    /// Part of an agent turn that is already paid for, so no budget blocks it.
    ToolCall,
}

/// How often the node may run; zero for no limit.
pub(crate) fn visits(pipeline: &Pipeline, node: &Node, name: &NodeId, settings: &Settings) -> u32 {
    let usual = match (node.max_visits, settings.max_visits) {
        (Some(own), Some(cap)) => {
            [own, cap].into_iter().filter(|&limit| limit != 0).min().unwrap_or(0)
        }
        (own, cap) => own.or(cap).unwrap_or(pipeline.max_visits),
    };
    settings.raised_visits.get(name).copied().unwrap_or(usual)
}

/// The state with the usage of the whole run on all its workers, for a budget check.
pub(crate) fn with_usage(state: &State, usage: Usage, known_cost: f64) -> State {
    State { usage, known_cost: state.known_cost.max(known_cost), ..state.clone() }
}

/// Returns what is left of the budget, or the pause if the budget has been reached.
pub(crate) fn check(state: &State, work: Work, now: Timestamp) -> Result<Budget, Pause> {
    if work != Work::ToolCall {
        check_limits(state, work, now)?;
    }
    let budget = state.settings.budget;
    Ok(Budget::new(
        budget.cost_usd.map(|limit| limit - state.known_cost),
        budget.tokens.map(|limit| limit.saturating_sub(state.usage.tokens())),
        budget.time_ms.map(|ms| Duration::from_millis(ms).saturating_sub(state.elapsed_at(now))),
    ))
}

fn check_limits(state: &State, work: Work, now: Timestamp) -> Result<(), Pause> {
    let (budget, usage) = (state.settings.budget, state.usage);
    let reached = |kind, spent: String, limit: String| {
        Err(Pause { kind, message: format!("it has used {spent}, and its budget is {limit}") })
    };
    let elapsed = state.elapsed_at(now);
    if let Some(limit) = budget.time_ms.map(Duration::from_millis).filter(|&limit| elapsed >= limit)
    {
        return reached(PauseKind::Time, text::duration(elapsed), text::duration(limit));
    }
    if work == Work::Step {
        return Ok(());
    }
    if let Some(limit) = budget.tokens.filter(|&limit| usage.tokens() >= limit) {
        return reached(PauseKind::Tokens, format!("{} tokens", usage.tokens()), limit.to_string());
    }
    let spent = text::dollars(state.known_cost);
    match budget.cost_usd {
        Some(limit) if state.known_cost >= limit => {
            reached(PauseKind::Cost, spent, text::dollars(limit))
        }
        Some(limit) if state.has_unpriced_reply => reached(
            PauseKind::Cost,
            format!("{spent} and a reply of unknown cost"),
            text::dollars(limit),
        ),
        _ => Ok(()),
    }
}
