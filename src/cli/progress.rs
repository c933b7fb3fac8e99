//! Progress for a file or a pipe: one plain line an event.

use super::{Terminal, summary};
use crate::engine::Observer;
use crate::machine::State;
use crate::model::{Event, Pause, RouteReason, RunId, RunStatus, ScopeId, Turn, text};
use crate::view::describe;

pub(super) struct Plain {
    pub run: RunId,
    pub terminal: Terminal,
}

/// The lines that open a run's progress, if this turn opens it.
pub(super) fn opening(run: &RunId, turn: &Turn, state: &State) -> Option<String> {
    let first = match &turn.event {
        Event::RunStarted(setup) => format!("run {run}: {}", setup.pipeline),
        Event::RunResumed { .. } if state.is_first_after_a_fork(turn) => {
            let origin = &state.origin.as_ref()?.0;
            format!(
                "run {run}: {}, forked from run {} at turn {}",
                state.setup.pipeline, origin.from, origin.at
            )
        }
        // Each worker that takes it up resumes it.
        Event::RunResumed { .. }
            if state.settings.remote.is_some()
                && state.stop.as_ref().is_none_or(|it| it.pause != Some(Pause::for_a_worker())) =>
        {
            return None;
        }
        Event::RunResumed { .. } => format!(
            "run {run}: {}, {}",
            state.setup.pipeline,
            describe(turn).trim_start_matches("run ")
        ),
        _ => return None,
    };
    Some(
        [first]
            .into_iter()
            .chain(summary::pretence(&state.settings))
            .chain(
                state
                    .setup
                    .workspace
                    .as_ref()
                    .filter(|it| !it.is_relayed())
                    .map(|it| format!("working in {}", it.path(ScopeId::ROOT).display())),
            )
            .collect::<Vec<_>>()
            .join("\n"),
    )
}

/// A jump, a wait or a warning that the next step's line would not explain.
pub(super) fn is_surprising(event: &Event) -> bool {
    match event {
        Event::RequestFailed(request) => {
            request.retry_in_ms.is_some() || request.fallback.is_some()
        }
        Event::Routed { reason, restart_keeping, .. } => {
            *reason == RouteReason::RetryTarget || restart_keeping.is_some()
        }
        Event::AgentTurn(turn) => turn.agent_state.compacted,
        Event::Answered { answer, .. } => answer.is_none(),
        Event::ScopeEnded { stop, .. } => stop.status == RunStatus::Cancelled,
        other => {
            matches!(
                other,
                Event::SnapshotFailed { .. }
                    | Event::Rescued { .. }
                    | Event::Merged(_)
                    | Event::TurnedBack { .. }
                    | Event::Warned { .. }
                    | Event::Steered(_)
                    | Event::TakenUp(_)
                    | Event::Delegated { .. }
                    | Event::Returned { .. }
            )
        }
    }
}

impl Observer for Plain {
    fn recorded(&self, turns: &[Turn], state: &State) {
        let lines = turns.iter().filter_map(|turn| {
            let is_shown = match &turn.event {
                Event::StepStarted(started) => started.handler.works(),
                Event::TurnBegun { .. }
                | Event::Asked { .. }
                | Event::Answered { .. }
                | Event::Forked(_) => true,
                Event::ToolEnded(ended) => {
                    ended.result.is_error || !ended.result.files_written.is_empty()
                }
                Event::AgentTurn(turn) if !turn.agent_state.compacted => {
                    turn.requested_calls().is_empty() && turn.token_usage.tokens() > 0
                }
                other => matches!(other, Event::StepEnded(_)) || is_surprising(other),
            };
            let line = || {
                format!(
                    "[{:>6}] {}",
                    text::duration(state.elapsed()),
                    describe(turn).replace('\n', " ")
                )
            };
            opening(&self.run, turn, state).or_else(|| is_shown.then(line))
        });
        let lines = lines.collect::<Vec<_>>().join("\n");
        if !lines.is_empty() {
            self.terminal.say(&self.terminal.safe(&lines));
        }
    }
}
