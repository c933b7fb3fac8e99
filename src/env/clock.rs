//! The clock that a run's steps and its driver read and sleep on.

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;

use crate::model::Timestamp;

/// The system's time.
pub(crate) fn now() -> Timestamp {
    Timestamp::default().plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}

#[async_trait]
pub(crate) trait Clock: Send + Sync {
    fn now(&self) -> Timestamp;

    /// Among steps with the same deadline, a virtual clock wakes the lowest `order` first.
    async fn sleep_until(&self, deadline: Timestamp, order: u64);

    /// The steps that are in [`Self::sleep_until`].
    fn sleepers(&self) -> Sleepers;

    /// False for a virtual clock, which the driver must [advance](Self::advance).
    fn is_real(&self) -> bool;

    /// Wakes the next sleeping step if its time has come, or if all the `running` steps are asleep.
    /// Returns true if the clock has jumped to `machine_deadline` instead.
    fn advance(&self, running: usize, machine_deadline: Option<Timestamp>) -> bool;

    /// Completes when a step has gone to sleep, after which a virtual clock may be able to advance.
    async fn step_slept(&self);
}

pub(crate) struct Sleepers {
    pub count: usize,
    pub first_deadline: Option<Timestamp>,
}

/// Real time. The clock tracks its sleeping steps, so that a worker can release a run that only waits.
#[derive(Default)]
pub(crate) struct SystemClock {
    /// The deadline of each sleep, with an id that makes the entry unique.
    sleeps: Mutex<BTreeSet<(Timestamp, u64)>>,
    next_id: AtomicU64,
}

impl SystemClock {
    fn sleeps(&self) -> MutexGuard<'_, BTreeSet<(Timestamp, u64)>> {
        self.sleeps.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Removes a sleep from its clock when the sleep ends or is cancelled.
struct SleepGuard<'a> {
    clock: &'a SystemClock,
    entry: (Timestamp, u64),
}

impl Drop for SleepGuard<'_> {
    fn drop(&mut self) {
        self.clock.sleeps().remove(&self.entry);
    }
}

#[async_trait]
impl Clock for SystemClock {
    fn now(&self) -> Timestamp {
        now()
    }

    async fn sleep_until(&self, deadline: Timestamp, _order: u64) {
        let entry = (deadline, self.next_id.fetch_add(1, Ordering::Relaxed));
        self.sleeps().insert(entry);
        let _guard = SleepGuard { clock: self, entry };
        tokio::time::sleep(deadline.since(now())).await;
    }

    fn sleepers(&self) -> Sleepers {
        let sleeps = self.sleeps();
        let first_deadline = sleeps.first().map(|(deadline, _)| *deadline);
        Sleepers { count: sleeps.len(), first_deadline }
    }

    fn is_real(&self) -> bool {
        true
    }

    fn advance(&self, _running: usize, _machine_deadline: Option<Timestamp>) -> bool {
        false
    }

    async fn step_slept(&self) {
        std::future::pending().await
    }
}
