//! Child runs, which execute distributed items on other workers.
//!
//! A child run is a fork of its parent that is confined to one item's scope. When the child stops,
//! its records are copied into the parent's log, which then reads as if one process had written it.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::machine::{State, limits};
use crate::model::{Event, EventRecord, ForkOrigin, Pause, RunId, ScopeId, Stop};
use crate::report::Summary;
use crate::runtime::journal::Journal;
use crate::runtime::now;
use crate::store::{RunLock, Signal, Store, StoreError};

/// How long a cancelled child run has to record the cost of its last request.
const CANCEL_TIMEOUT: Duration = Duration::from_secs(5);
const CANCEL_POLL_INTERVAL: Duration = Duration::from_millis(50);

/// A child run whose records have been copied. The lock keeps it from writing any more.
pub(crate) struct FinishedChild {
    run: RunId,
    _lock: Option<RunLock>,
}

impl FinishedChild {
    pub fn delete(self, store: &Store) {
        // Ignore a failure to delete a finished child run: nothing refers to it any more.
        let _ = store.remove(&self.run);
    }
}

/// Creates a child run for each `Delegated` event among the records that were just committed.
pub(crate) async fn create(
    journal: &mut Journal,
    committed: &[EventRecord],
) -> Result<(), StoreError> {
    for record in committed {
        let Event::Delegated { scope, run: child, .. } = &record.event else { continue };
        let (head, mut state) = (journal.head, journal.state.clone());
        let origin = ForkOrigin {
            from: journal.run.clone(),
            at: head.number,
            setup: state.setup.clone(),
            only: Some(*scope),
        };
        let events = [
            Event::RunForked(Arc::new(origin)),
            Event::RunStopped(Stop::paused(Pause::for_a_worker())),
        ];
        let records: Vec<_> = events
            .into_iter()
            .zip(head.number + 1..)
            .map(|(event, seq)| EventRecord { seq, time: now(), event })
            .collect();
        state.apply_all(&records);
        let (child, project) = (child.clone(), journal.run.project_of_items());
        let summary = Summary::of(&state);
        let append = journal.writer.call(move |store| {
            let _lock = store.try_lock(&child)?;
            store.append(&child, &project, head.shared(), &records, &summary)
        });
        append.await?;
    }
    Ok(())
}

/// Stops the child runs of these items, and copies what they have done into the journal.
pub(crate) async fn cancel_children(
    journal: &mut Journal,
    items: &[ScopeId],
) -> Result<(), StoreError> {
    let mut running: Vec<_> =
        items.iter().filter_map(|item| journal.state.remote_items.get(item)).cloned().collect();
    let cancel = journal.writer.call(move |store| {
        let deadline = Instant::now() + CANCEL_TIMEOUT;
        // Signal even a child that no worker has yet, because one may start it meanwhile.
        for child in &running {
            store.send(child, Signal::Cancel)?;
        }
        while !running.is_empty() && Instant::now() < deadline {
            running.retain(|child| store.is_held(child));
            std::thread::sleep(CANCEL_POLL_INTERVAL);
        }
        Ok(())
    });
    cancel.await?;
    copy_back(journal, items).await
}

/// Fences off the child runs of these items, and adds their records to the journal, uncommitted.
pub(crate) async fn copy_back(journal: &mut Journal, items: &[ScopeId]) -> Result<(), StoreError> {
    use Event::{ClaimedByWorker, RunForked, RunResumed, RunStopped};
    for &scope in items {
        let Some(run) = journal.state.remote_items.get(&scope).cloned() else { continue };
        let read = journal.writer.call(move |store| {
            let lock = store.steal_lease(&run)?;
            let summary = store.summary(&run)?;
            let records = own_records(store, &run, summary.as_ref())?;
            Ok((FinishedChild { run, _lock: lock }, summary, records))
        });
        let (child, summary, records) = read.await?;
        for EventRecord { time, event, .. } in records {
            // The child's own lifecycle is left out. The parent's machine decides any stop again.
            if !matches!(
                event,
                RunForked(_) | RunResumed { .. } | RunStopped(_) | ClaimedByWorker(_)
            ) {
                journal.add(time, event)?;
            }
        }
        let worker = summary.and_then(|summary| summary.remote?.worker);
        journal.add(now(), Event::Returned { scope, run: child.run.clone(), worker })?;
        journal.finished_children.push(child);
    }
    Ok(())
}

/// The records that a child run added after its fork. A crash may have come before it was created.
fn own_records(
    store: &Store,
    child: &RunId,
    summary: Option<&Summary>,
) -> Result<Vec<EventRecord>, StoreError> {
    let mut records = Vec::new();
    if let Some(origin) = summary.and_then(|summary| summary.forked_from.as_ref()) {
        let heads = store.heads(child, Default::default())?;
        let own_heads = heads.get(origin.turn as usize..).unwrap_or_default();
        store.read_at(own_heads, |batch| records.extend(batch))?;
    }
    Ok(records)
}

/// The state to check the budget against, with the usage of the parent and all its child runs.
/// Returns `None` if no other run spends from the same budget.
pub(crate) async fn with_shared_usage(journal: &mut Journal) -> Result<Option<State>, StoreError> {
    let (state, budget) = (&journal.state, journal.state.settings.budget);
    if (state.item_of().is_none() && state.remote_items.is_empty())
        || (budget.cost_usd.is_none() && budget.tokens.is_none())
    {
        return Ok(None);
    }
    let parent = state.item_of().unwrap_or(&journal.run).clone();
    let read = journal.writer.call(move |store| {
        // Children are read first, so that one that is copied back in between is counted once.
        let children = store.runs(Some(&parent.project_of_items()), None)?;
        Ok((children, store.summary(&parent)?))
    });
    let (children, Some(Summary { mut usage, remote: Some(remote), .. })) = read.await? else {
        return Ok(None);
    };
    let remote_items: HashSet<_> = remote.items.iter().collect();
    let mut known_cost = remote.known_cost_usd;
    for child in children {
        if remote_items.contains(&child.id)
            && let Some(summary) = child.summary
        {
            known_cost += summary.remote.map_or(0.0, |remote| remote.known_cost_usd);
            let inherited = summary.forked_from.map(|origin| origin.usage).unwrap_or_default();
            usage.add(&summary.usage.less(&inherited));
        }
    }
    Ok(Some(limits::with_usage(state, usage, known_cost)))
}
