//! The virtual clock of a test or a replay, on which nobody waits for time to pass.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Notify, oneshot};

use crate::env::{Clock, Sleepers, now};
use crate::model::Timestamp;

/// The deadline of a step that is to wake only once nothing else can happen.
pub(super) const NEVER: Timestamp = Timestamp(i64::MAX);

#[derive(Default)]
pub(crate) struct VirtualClock {
    /// The start time of a frozen clock. `None` for a clock that also follows real time.
    frozen_at: Option<Timestamp>,
    state: Mutex<ClockState>,
    step_slept: Notify,
}

#[derive(Default)]
struct ClockState {
    /// The sum of all the jumps.
    skipped: Duration,
    sleepers: BTreeMap<WakeOrder, oneshot::Sender<()>>,
    arrivals: u64,
}

/// Sleeping steps wake in the order of these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct WakeOrder {
    deadline: Timestamp,
    order: u64,
    arrival: u64,
}

impl VirtualClock {
    /// A clock that follows real time, and jumps ahead whenever every step is asleep.
    pub fn skipping() -> Self {
        Self::default()
    }

    /// A clock that moves only by jumps, and wakes one step at a time.
    pub fn frozen_at(start: Timestamp) -> Self {
        Self { frozen_at: Some(start), ..Self::default() }
    }

    /// Does nothing if `time` has passed.
    pub fn jump_to(&self, time: Timestamp) {
        let ahead = time.since(self.now());
        self.state().skipped += ahead;
    }

    fn state(&self) -> MutexGuard<'_, ClockState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

#[async_trait]
impl Clock for VirtualClock {
    fn now(&self) -> Timestamp {
        self.frozen_at.unwrap_or_else(now).plus(self.state().skipped)
    }

    async fn sleep_until(&self, deadline: Timestamp, order: u64) {
        let (wake, woken) = oneshot::channel();
        {
            let mut state = self.state();
            state.arrivals += 1;
            let key = WakeOrder { deadline, order, arrival: state.arrivals };
            state.sleepers.insert(key, wake);
        }
        self.step_slept.notify_one();
        let _ = woken.await;
    }

    fn sleepers(&self) -> Sleepers {
        let mut state = self.state();
        state.sleepers.retain(|_, wake| !wake.is_closed());
        let first_deadline = state.sleepers.keys().next().map(|key| key.deadline);
        Sleepers { count: state.sleepers.len(), first_deadline }
    }

    fn is_real(&self) -> bool {
        false
    }

    fn advance(&self, running: usize, machine_deadline: Option<Timestamp>) -> bool {
        let Sleepers { count, first_deadline } = self.sleepers();
        let are_all_asleep = count == running;
        if are_all_asleep
            && let Some(deadline) = machine_deadline
            && first_deadline.is_none_or(|first| deadline < first)
        {
            self.jump_to(deadline);
            return true;
        }
        if let Some(first) = first_deadline
            && (are_all_asleep || (self.frozen_at.is_none() && first <= self.now()))
        {
            if first != NEVER {
                self.jump_to(first);
            }
            if let Some((_, wake)) = self.state().sleepers.pop_first() {
                let _ = wake.send(());
            }
        }
        false
    }

    async fn step_slept(&self) {
        self.step_slept.notified().await;
    }
}
