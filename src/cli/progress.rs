//! Progress for a file or a pipe: one plain line for each event.

use super::{Terminal, summary};
use crate::model::{Event, EventRecord, PauseKind, RouteReason, RunId, RunStatus, ScopeId, text};
use crate::report::describe;
use crate::service::{Observer, State};

pub(super) struct PlainProgress {
    pub run: RunId,
    pub terminal: Terminal,
}

/// The first lines of a run's progress, if this record starts or resumes the run.
pub(super) fn header(run: &RunId, record: &EventRecord, state: &State) -> Option<String> {
    let first = match &record.event {
        Event::RunStarted(setup) => format!("run {run}: {}", setup.pipeline),
        Event::RunResumed { .. } if state.is_first_after_a_fork(record) => {
            let origin = &state.origin.as_ref()?.0;
            format!(
                "run {run}: {}, forked from run {} at turn {}",
                state.setup.pipeline, origin.from, origin.at
            )
        }
        // Every move to another worker is recorded as a resume. Only the user's own gets a header.
        Event::RunResumed { .. }
            if state.settings.remote.is_some()
                && state
                    .stop
                    .as_ref()
                    .is_none_or(|it| it.pause_kind() != Some(PauseKind::Queue)) =>
        {
            return None;
        }
        Event::RunResumed { .. } => format!(
            "run {run}: {}, {}",
            state.setup.pipeline,
            describe(record).trim_start_matches("run ")
        ),
        _ => return None,
    };
    let mut lines = vec![first];
    lines.extend(summary::mode_notice(&state.settings));
    if let Some(layout) = &state.setup.workspace
        && !layout.syncs_snapshots()
    {
        lines.push(format!("working in {}", layout.path(ScopeId::ROOT).display()));
    }
    Some(lines.join("\n"))
}

/// True for a jump, a wait or a warning, which the next step's line would not explain.
pub(super) fn is_notable(event: &Event) -> bool {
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
                    | Event::GoalGateUnmet { .. }
                    | Event::Warned { .. }
                    | Event::Steered(_)
                    | Event::ClaimedByWorker(_)
                    | Event::Delegated { .. }
                    | Event::Returned { .. }
            )
        }
    }
}

impl Observer for PlainProgress {
    fn recorded(&self, records: &[EventRecord], state: &State) {
        let lines = records.iter().filter_map(|record| {
            let is_shown = match &record.event {
                Event::StepStarted(started) => started.handler.does_work(),
                Event::TurnBegun { .. }
                | Event::Asked { .. }
                | Event::Answered { .. }
                | Event::FannedOut(_) => true,
                Event::ToolEnded(ended) => {
                    ended.result.is_error || !ended.result.files_written.is_empty()
                }
                Event::AgentTurn(turn) if !turn.agent_state.compacted => {
                    turn.requested_calls().is_empty() && turn.token_usage.tokens() > 0
                }
                other => matches!(other, Event::StepEnded(_)) || is_notable(other),
            };
            let line = || {
                format!(
                    "[{:>6}] {}",
                    text::duration(state.elapsed()),
                    describe(record).replace('\n', " ")
                )
            };
            header(&self.run, record, state).or_else(|| is_shown.then(line))
        });
        let lines = lines.collect::<Vec<_>>().join("\n");
        if !lines.is_empty() {
            self.terminal.say(&self.terminal.safe(&lines));
        }
    }
}
