//! How a worker drives a run during one activity: it releases a run that only waits, and records
//! no work whose files it could not push.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use crate::machine::Machine;
use crate::model::{Event, Pause, PauseKind, Timestamp, text};
use crate::runtime::interviews::awaiting_answers;
use crate::runtime::journal::Journal;
use crate::runtime::now;
use crate::runtime::open::new_id;
use crate::runtime::remote::WorkerPolicy;
use crate::store::StoreError;

/// The worker keeps a run through a shorter sleep, which costs less than a new worktree.
const MIN_SLEEP_TO_RELEASE: Duration = Duration::from_secs(5);

pub(super) struct WorkerActivity {
    /// Cancelled when the worker is shutting down, and lets running calls finish.
    draining: CancellationToken,
    /// Set on release, to the run's next deadline.
    wakes_at: Arc<OnceLock<Timestamp>>,
    has_snapshot_failed: bool,
}

impl WorkerActivity {
    pub fn new(draining: CancellationToken, wakes_at: Arc<OnceLock<Timestamp>>) -> Self {
        Self { draining, wakes_at, has_snapshot_failed: false }
    }
}

impl WorkerPolicy for WorkerActivity {
    /// Before it releases a run, the worker gives each distributed item that is ready a child run.
    fn should_release(
        &self,
        journal: &mut Journal,
        machine: &Machine,
        are_all_steps_asleep: bool,
        next_wake: Option<Timestamp>,
    ) -> Result<Option<Pause>, StoreError> {
        if self.draining.is_cancelled() {
            return Ok(Some(Pause::for_a_worker()));
        }
        let now = now();
        let wakes_soon = next_wake.is_some_and(|time| time.since(now) < MIN_SLEEP_TO_RELEASE);
        if !are_all_steps_asleep || wakes_soon {
            return Ok(None);
        }
        for event in machine.start_remote_items(&journal.state, new_id) {
            journal.add(now, event)?;
        }
        let state = &journal.state;
        if let Some(time) = next_wake.into_iter().chain(machine.next_deadline(state, now)).min() {
            let _ = self.wakes_at.set(time);
        }
        Ok(Some(match (state.remote_items.len(), next_wake) {
            (0, None) => awaiting_answers(state),
            (0, Some(time)) => {
                Pause { kind: PauseKind::Timer, message: format!("it waits until {time}") }
            }
            (items, _) => Pause {
                kind: PauseKind::Items,
                message: format!("it waits for {} on other workers", text::count(items, "item")),
            },
        }))
    }

    /// Work whose files no other worker can fetch must not count as done. After a failed snapshot
    /// the run pauses, and only what it has spent is recorded.
    fn filter_event(&mut self, event: Box<Event>) -> Result<Option<Box<Event>>, Pause> {
        if !self.has_snapshot_failed {
            let Event::SnapshotFailed { reason, .. } = &*event else { return Ok(Some(event)) };
            self.has_snapshot_failed = true;
            let message = format!("its files cannot be saved: {reason}");
            return Err(Pause { kind: PauseKind::Worker, message });
        }
        Ok(match &*event {
            Event::RequestFailed(_) | Event::Spent { .. } | Event::TurnBegun { .. } => Some(event),
            Event::AgentTurn(turn) => {
                Some(Box::new(Event::Spent { step: turn.step.clone(), token_usage: event.spent() }))
            }
            _ => None,
        })
    }

    fn can_save_work(&self) -> bool {
        !self.has_snapshot_failed
    }
}
