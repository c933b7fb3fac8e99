//! Budgets. Reaching one pauses the run; nothing that is under way is cut short.

use std::time::Duration;

use super::State;
use crate::model::{Pause, PauseKind, Timestamp, text};

/// What a step is about to do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Work {
    ModelCall,
    /// Any step: it takes time, even if it costs nothing.
    Step,
}

pub(crate) fn check(state: &State, work: Work, now: Timestamp) -> Result<(), Pause> {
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
    match (budget.cost_usd, usage.cost_usd) {
        (Some(limit), Some(spent)) if spent >= limit => {
            reached(PauseKind::Cost, text::dollars(spent), text::dollars(limit))
        }
        (Some(limit), None) => {
            reached(PauseKind::Cost, "an unknown amount".to_owned(), text::dollars(limit))
        }
        _ => Ok(()),
    }
}
