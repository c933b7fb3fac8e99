//! Sends a signal to the process that holds a run, and waits for the event that acknowledges it.

use std::time::{Duration, Instant};

use crate::model::{Event, RunId};
use crate::store::{Head, RunLock, Signal, Store, StoreError};

/// How often the run's log is read while waiting.
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// How often a signal is sent again while it has had no effect.
const RESEND_INTERVAL: Duration = Duration::from_millis(200);
/// Longer than the time that a cancelled command is given to exit.
const SIGNAL_TIMEOUT: Duration = Duration::from_secs(30);

pub(super) enum Delivery {
    /// The process that owns the run has recorded this event.
    Acknowledged(Box<Event>),
    /// No process held the run, so this one has locked it and must act itself.
    Locked(RunLock),
    TimedOut,
}

/// The position of the run's latest event.
pub(super) fn latest_head(store: &Store, run: &RunId) -> Result<Head, StoreError> {
    Ok(store.heads(run, Head::default())?.pop().unwrap_or_default())
}

/// Sends `signal` until an event after `head` acknowledges it, or the run's lock becomes free.
///
/// The run may change owner at any moment. A signal is lost if the owner dies after draining it, or
/// if the next owner discards it. So the signal is repeated, and the driver ignores duplicates.
pub(super) async fn send_or_lock(
    store: &Store,
    run: &RunId,
    mut head: Head,
    signal: Signal,
    acknowledges: impl Fn(&Event) -> bool,
) -> Result<Delivery, StoreError> {
    let mut next_send = Instant::now();
    let deadline = Instant::now() + SIGNAL_TIMEOUT;
    loop {
        // Lock before reading, so that the owner's last events are not missed.
        let lock = if store.is_held(run) { None } else { store.try_lock(run)? };
        if let Some(event) = find_new_event(store, run, &mut head, &acknowledges)? {
            return Ok(Delivery::Acknowledged(Box::new(event)));
        }
        if let Some(lock) = lock {
            return Ok(Delivery::Locked(lock));
        }
        if Instant::now() >= deadline {
            return Ok(Delivery::TimedOut);
        }
        if Instant::now() >= next_send {
            store.send(run, signal.clone())?;
            next_send = Instant::now() + RESEND_INTERVAL;
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Sends `signal` once, and never takes the run's lock. Returns false if the run's owner stops, or
/// the time runs out, before an event acknowledges the signal.
pub(super) async fn send_once(
    store: &Store,
    run: &RunId,
    signal: Signal,
    acknowledges: impl Fn(&Event) -> bool,
) -> Result<bool, StoreError> {
    let mut head = latest_head(store, run)?;
    let mut is_held = store.is_held(run);
    let deadline = Instant::now() + SIGNAL_TIMEOUT;
    if is_held {
        store.send(run, signal)?;
    }
    while is_held && Instant::now() < deadline {
        tokio::time::sleep(POLL_INTERVAL).await;
        // Check the lock before reading, so that the owner's last events are not missed.
        is_held = store.is_held(run);
        if find_new_event(store, run, &mut head, &acknowledges)?.is_some() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// Returns the first matching event after `head`, and moves `head` to the end of the log.
fn find_new_event(
    store: &Store,
    run: &RunId,
    head: &mut Head,
    matches: impl Fn(&Event) -> bool,
) -> Result<Option<Event>, StoreError> {
    let mut found = None;
    *head = store.read(run, *head, |record| {
        if found.is_none() && matches(&record.event) {
            found = Some(record.event);
        }
    })?;
    Ok(found)
}
