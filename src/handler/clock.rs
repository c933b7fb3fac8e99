//! A run's time. In a test or a replay, nobody waits for it to pass.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Duration;

use tokio::sync::{Notify, oneshot};

use super::now;
use crate::model::Timestamp;

/// For a step that is to wake only once nothing else can happen.
pub(super) const NEVER: Timestamp = Timestamp(i64::MAX);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Pace {
    #[default]
    Real,
    /// Real, and it knows who sleeps, so that a worker need not stay for them.
    Watched,
    /// It runs, and jumps ahead whenever every step is asleep.
    Skipping,
    /// It moves only by jumps, from this time, and wakes one step at a time.
    Frozen(Timestamp),
}

#[derive(Default)]
pub(crate) struct Clock {
    pace: Pace,
    inner: Mutex<Inner>,
    /// A step has gone to sleep.
    pub dozed: Notify,
}

/// By deadline, then rank, then arrival.
type Place = (Timestamp, u64, u64);

#[derive(Default)]
struct Inner {
    skipped: Duration,
    sleepers: BTreeMap<Place, oneshot::Sender<()>>,
    arrivals: u64,
}

impl Clock {
    pub fn new(pace: Pace) -> Self {
        Self { pace, ..Self::default() }
    }

    pub fn is_real(&self) -> bool {
        matches!(self.pace, Pace::Real | Pace::Watched)
    }

    fn inner(&self) -> MutexGuard<'_, Inner> {
        self.inner.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn now(&self) -> Timestamp {
        match self.pace {
            Pace::Real | Pace::Watched => now(),
            Pace::Skipping => now().plus(self.inner().skipped),
            Pace::Frozen(start) => start.plus(self.inner().skipped),
        }
    }

    pub fn jump_to(&self, time: Timestamp) {
        let ahead = time.since(self.now());
        self.inner().skipped += ahead;
    }

    pub(super) async fn sleep_until(&self, deadline: Timestamp, rank: u64) {
        if self.pace == Pace::Real {
            return tokio::time::sleep(deadline.since(now())).await;
        }
        let (wake, woken) = oneshot::channel();
        {
            let mut inner = self.inner();
            inner.arrivals += 1;
            let place = (deadline, rank, inner.arrivals);
            inner.sleepers.insert(place, wake);
        }
        self.dozed.notify_one();
        match self.pace {
            Pace::Watched => _ = tokio::time::timeout(deadline.since(now()), woken).await,
            _ => _ = woken.await,
        }
    }

    /// When the first wakes, and how many there are.
    pub fn sleepers(&self) -> (Option<Timestamp>, usize) {
        let mut inner = self.inner();
        inner.sleepers.retain(|_, wake| !wake.is_closed());
        (inner.sleepers.keys().next().map(|place| place.0), inner.sleepers.len())
    }

    /// Wakes the next sleeper if its time has come, or if all the `running` steps are asleep. Returns
    /// true if it has jumped to `other`, the machine's own next deadline, instead.
    pub fn advance(&self, running: usize, other: Option<Timestamp>) -> bool {
        let (first, asleep) = self.sleepers();
        let are_all_asleep = asleep == running;
        if let Some(other) =
            other.filter(|&it| are_all_asleep && first.is_none_or(|first| it < first))
        {
            self.jump_to(other);
            return true;
        }
        let is_due = |first: &Timestamp| {
            are_all_asleep || (self.pace == Pace::Skipping && *first <= self.now())
        };
        if let Some(first) = first.filter(is_due) {
            if first != NEVER {
                self.jump_to(first);
            }
            let _ = self.inner().sleepers.pop_first().map(|(_, wake)| wake.send(()));
        }
        false
    }
}
