//! Distributed items. Each is walked by a *delegate*: a fork of its run that is confined to the item's
//! scope. When that stops, its turns are copied back, so the run's log is as if one process wrote it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use super::journal::Journal;
use super::now;
use crate::machine::{State, limits};
use crate::model::{Event, Origin, Pause, RunId, RunStatus, ScopeId, Stop, Turn};
use crate::store::{Letter, Store, StoreError};
use crate::view::Summary;

/// For a delegate that is told to stop to record what its last request has cost.
const GRACE: Duration = Duration::from_secs(5);

/// Makes a delegate for each item that these turns, which have just been committed, hand out.
pub(super) fn create(journal: &Journal, committed: &[Turn]) -> Result<(), StoreError> {
    for turn in committed {
        let Event::Delegated { scope, run: id, .. } = &turn.event else { continue };
        let (store, project) = (journal.store(), journal.run.project_of_items());
        let (head, mut state) = (journal.head, journal.state.clone());
        let origin = Origin {
            from: journal.run.clone(),
            at: head.number,
            setup: state.setup.clone(),
            only: Some(*scope),
        };
        let events = [
            Event::RunForked(Arc::new(origin)),
            Event::RunStopped(Stop::paused(Pause::for_a_worker())),
        ];
        let turns: Vec<_> = events
            .into_iter()
            .zip(head.number + 1..)
            .map(|(event, number)| Turn { number, time: now(), event })
            .collect();
        state.apply_all(&turns);
        let _lock = store.hold(id)?;
        store.append(id, &project, head.shared(), &turns, &Summary::of(&state))?;
    }
    Ok(())
}

impl Journal {
    /// Takes back the items whose delegates have stopped. Returns what those paused for.
    pub fn take_back_the_stopped(&mut self) -> Result<Vec<Pause>, StoreError> {
        if self.state.away.is_empty() {
            return Ok(Vec::new());
        }
        let all = self.store().runs(Some(&self.run.project_of_items()), None)?;
        let all: std::collections::HashMap<_, _> =
            all.into_iter().filter_map(|it| Some((it.id, it.summary?))).collect();
        let (mut pauses, mut stopped) = (Vec::new(), Vec::new());
        for (scope, id) in &self.state.away {
            let summary = all.get(id);
            if summary.is_none_or(|it| it.status != RunStatus::Running) {
                pauses.extend(summary.and_then(|it| it.pause.clone()));
                stopped.push(*scope);
            }
        }
        self.take_back(&stopped).map(|()| pauses)
    }

    /// Stops these items' delegates, and takes them back with all that they have done.
    pub fn recall(&mut self, items: &[ScopeId]) -> Result<(), StoreError> {
        let (store, deadline) = (self.store(), Instant::now() + GRACE);
        let mut at_work: Vec<_> = items.iter().filter_map(|it| self.state.away.get(it)).collect();
        // Even one that no worker has yet, since one may take it up meanwhile.
        at_work.iter().try_for_each(|id| store.send(id, Letter::Cancel))?;
        while !at_work.is_empty() && Instant::now() < deadline {
            at_work.retain(|id| store.is_held(id));
            std::thread::sleep(Duration::from_millis(50));
        }
        self.take_back(items)
    }

    /// The turns stay waiting. Each delegate is fenced off, and is removed once they are committed.
    fn take_back(&mut self, items: &[ScopeId]) -> Result<(), StoreError> {
        for &scope in items {
            let Some(run) = self.state.away.get(&scope).cloned() else { continue };
            let lock = self.store().seize(&run)?;
            for Turn { time, event, .. } in own_turns(self.store(), &run)? {
                use Event::{RunForked, RunResumed, RunStopped, TakenUp};
                // The run's own machine will come to any stop again.
                if !matches!(event, RunForked(_) | RunResumed { .. } | RunStopped(_) | TakenUp(_)) {
                    self.add(time, event)?;
                }
            }
            let worker = self.store().summary(&run)?.and_then(|it| it.remote?.worker);
            self.add(now(), Event::Returned { scope, run: run.clone(), worker })?;
            self.spent.push((run, lock));
        }
        Ok(())
    }

    /// The state that a budget is to be held against, if other workers are spending from it too.
    pub fn with_all_usage(&self) -> Result<Option<State>, StoreError> {
        let (state, budget) = (&self.state, self.state.settings.budget);
        if (state.item_of().is_none() && state.away.is_empty())
            || (budget.cost_usd.is_none() && budget.tokens.is_none())
        {
            return Ok(None);
        }
        let whole = state.item_of().unwrap_or(&self.run);
        // In this order, an item that comes back in between is counted once.
        let delegates = self.store().runs(Some(&whole.project_of_items()), None)?;
        let Some(Summary { mut usage, remote: Some(remote), .. }) = self.store().summary(whole)?
        else {
            return Ok(None);
        };
        let out: std::collections::HashSet<_> = remote.items.iter().collect();
        let mut known_cost = remote.known_cost_usd;
        for summary in
            delegates.into_iter().filter(|it| out.contains(&it.id)).filter_map(|it| it.summary)
        {
            known_cost += summary.remote.map_or(0.0, |it| it.known_cost_usd);
            usage.add(
                &summary.usage.less(&summary.forked_from.map(|it| it.usage).unwrap_or_default()),
            );
        }
        Ok(Some(limits::with_usage(state, usage, known_cost)))
    }
}

/// None if a crash came before the delegate was made.
fn own_turns(store: &Store, run: &RunId) -> Result<Vec<Turn>, StoreError> {
    let mut turns = Vec::new();
    if let Some(origin) = store.summary(run)?.and_then(|it| it.forked_from) {
        let heads = store.heads(run, Default::default())?;
        store.read_at(heads.get(origin.turn as usize..).unwrap_or_default(), |some| {
            turns.extend(some)
        })?;
    }
    Ok(turns)
}
