//! What a driver does otherwise on a worker: it lets go of a run that only waits.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tokio_util::sync::CancellationToken;

use super::driver::Driver;
use super::now;
use super::open::new_id;
use crate::model::{Event, Pause, PauseKind, Stop, Timestamp, text};
use crate::store::StoreError;

/// A shorter sleep costs less than making the worktree again.
const WORTH_LEAVING: Duration = Duration::from_secs(5);

pub(super) struct Shift {
    /// The worker is stopping, and lets what is under way finish.
    draining: CancellationToken,
    /// When time alone will next give the run something to do.
    wakes_at: Arc<OnceLock<Timestamp>>,
    /// Its files could not be pushed.
    pub is_stranded: bool,
}

impl Shift {
    pub fn new(draining: CancellationToken, wakes_at: Arc<OnceLock<Timestamp>>) -> Self {
        Self { draining, wakes_at, is_stranded: false }
    }
}

impl Driver {
    /// The pause to let go of the run with, if it is time to. It hands out the items that are ready.
    pub(super) fn end_of_shift(&mut self) -> Result<Option<Pause>, StoreError> {
        let is_going = self.now.stopping.is_none() && self.journal.state.stop.is_none();
        let Some(shift) = self.shift.as_ref().filter(|_| is_going) else { return Ok(None) };
        let ((waking, asleep), now) = (self.workers.site.staging.clock.sleepers(), now());
        if shift.draining.is_cancelled() {
            return Ok(Some(Pause::for_a_worker()));
        } else if asleep < self.now.running.len()
            || waking.is_some_and(|it| it.since(now) < WORTH_LEAVING)
        {
            return Ok(None);
        }
        for delegation in self.machine.delegations(&self.journal.state, new_id) {
            self.journal.add(now, delegation)?;
        }
        let state = &self.journal.state;
        let deadline = waking.into_iter().chain(self.machine.next_deadline(state, now)).min();
        deadline.into_iter().for_each(|it| _ = shift.wakes_at.set(it));
        Ok(Some(match (state.away.len(), waking) {
            (0, None) => super::interviews::awaiting_answers(state),
            (0, Some(time)) => {
                Pause { kind: PauseKind::Timer, message: format!("it waits until {time}") }
            }
            (away, _) => Pause {
                kind: PauseKind::Items,
                message: format!("it waits for {} on other workers", text::count(away, "item")),
            },
        }))
    }

    /// Work whose files no other worker could get must not count as done, so the run pauses before it.
    pub(super) fn recordable(&mut self, event: Box<Event>) -> Option<Box<Event>> {
        let Some(shift) = &mut self.shift else { return Some(event) };
        if let (Event::SnapshotFailed { reason, .. }, false) = (&*event, shift.is_stranded) {
            shift.is_stranded = true;
            let message = format!("its files cannot be saved: {reason}");
            self.now.stopping.take_if(|it| it.pause.is_some());
            self.wind_down(Stop::paused(Pause { kind: PauseKind::Worker, message }));
            self.now.cancel.cancel();
            return None;
        }
        match &*event {
            _ if !shift.is_stranded => Some(event),
            Event::RequestFailed(_) | Event::Spent { .. } | Event::TurnBegun { .. } => Some(event),
            // It has been paid for all the same.
            Event::AgentTurn(turn) => {
                Some(Box::new(Event::Spent { step: turn.step.clone(), token_usage: event.spent() }))
            }
            _ => None,
        }
    }
}
