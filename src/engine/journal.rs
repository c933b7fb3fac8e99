//! The one writer of a run: its lock, its state, and the turns that are not yet durable.

use std::path::PathBuf;
use std::sync::Arc;

use super::History;
use crate::machine::{Input, Machine, Moment, State};
use crate::model::{Event, Redactor, RunId, Setup, Timestamp, Turn};
use crate::store::{Head, Letter, RunLock, Store, StoreError};
use crate::view::Summary;

pub(super) struct Journal {
    pub run: RunId,
    /// Ahead of the store by the turns that are waiting. Act on it only after [`Self::commit`].
    pub state: State,
    pub redactor: Redactor,
    store: Store,
    /// Recorded by the first append, which makes the run.
    project: String,
    pub head: Head,
    waiting: Vec<Turn>,
    /// Delegates whose turns are among those.
    pub spent: Vec<(RunId, Option<RunLock>)>,
    _lock: RunLock,
}

impl Journal {
    pub fn begin(
        store: Store,
        lock: RunLock,
        run: RunId,
        project: String,
        redactor: Redactor,
        (time, setup): (Timestamp, Setup),
    ) -> Result<Self, StoreError> {
        let setup = Arc::new(redacted(&redactor, setup)?);
        let state = State::new(time, setup.clone());
        let waiting = vec![Turn { number: 1, time, event: Event::RunStarted(setup) }];
        Ok(Self {
            run,
            state,
            redactor,
            store,
            project,
            head: Head::default(),
            waiting,
            spent: Vec::new(),
            _lock: lock,
        })
    }

    /// The lock comes first, so that nobody can add to what is read.
    pub fn reopen(history: History, lock: RunLock, run: RunId) -> Result<Self, StoreError> {
        let folded = history.fold(&run, |_| {})?;
        Ok(Self::after(history.store, lock, run, String::new(), folded))
    }

    /// It goes on from turns that are in the store.
    pub fn after(
        store: Store,
        lock: RunLock,
        run: RunId,
        project: String,
        (state, head): (State, Head),
    ) -> Self {
        let (redactor, waiting, spent) = Default::default();
        Self { run, state, redactor, store, project, head, waiting, spent, _lock: lock }
    }

    /// Secrets go before the event is applied, so that the state is always the fold of the store.
    pub fn add(&mut self, time: Timestamp, event: Event) -> Result<(), StoreError> {
        let event = redacted(&self.redactor, event)?;
        self.state.apply(time, &event);
        self.queue(time, event);
        Ok(())
    }

    /// Adds the events that follow from an input.
    pub fn decide(
        &mut self,
        machine: &Machine,
        input: Input,
        moment: Moment,
    ) -> Result<(), StoreError> {
        let mut was_recalled = false;
        while !self.state.away.is_empty() {
            let cut_short =
                self.state.cut_short_by(&machine.decide(&self.state, input.clone(), moment).0);
            if cut_short.is_empty() {
                break;
            }
            self.recall(&cut_short)?;
            was_recalled = true;
        }
        self.adopt(moment.now, machine.decide(&self.state, input, moment))?;
        // What they had done may have more to follow from it.
        if was_recalled { self.decide(machine, Input::Advance, moment) } else { Ok(()) }
    }

    /// The events lead to the state `after`, unless they hold a secret.
    fn adopt(
        &mut self,
        time: Timestamp,
        (events, after): (Vec<Event>, State),
    ) -> Result<(), StoreError> {
        if events.iter().any(|event| without_secrets(&self.redactor, event).is_some()) {
            return events.into_iter().try_for_each(|event| self.add(time, event));
        }
        self.state = after;
        events.into_iter().for_each(|event| self.queue(time, event));
        Ok(())
    }

    fn queue(&mut self, time: Timestamp, event: Event) {
        let number = self.head.number + self.waiting.len() as u64 + 1;
        self.waiting.push(Turn { number, time, event });
    }

    /// Makes the waiting turns durable, with one sync, and returns them.
    pub fn commit(&mut self) -> Result<Vec<Turn>, StoreError> {
        if !self.waiting.is_empty() {
            let summary = Summary::of(&self.state);
            self.head =
                self.store.append(&self.run, &self.project, self.head, &self.waiting, &summary)?;
            tracing::debug!(run = %self.run, turn = self.head.number, "committed");
        }
        // One that is left behind is named by nothing, and harms nothing.
        self.spent.drain(..).for_each(|(run, _lock)| _ = self.store.remove(&run));
        Ok(std::mem::take(&mut self.waiting))
    }

    pub fn store(&self) -> &Store {
        &self.store
    }

    /// Lets go of the run.
    pub fn release(self) -> (RunId, State) {
        (self.run, self.state)
    }

    /// Lets go of the run, to read it from outside.
    pub fn into_reader(self) -> (RunId, State, Store, Head) {
        (self.run, self.state, self.store, self.head)
    }

    pub fn is_recorded(&self) -> bool {
        self.head.is_of_a_run()
    }

    pub fn letters(&self) -> Result<Vec<Letter>, StoreError> {
        self.store.collect(&self.run)
    }

    pub fn folder(&self) -> PathBuf {
        self.store.folder_of(&self.run)
    }
}

fn redacted<T: serde::Serialize + serde::de::DeserializeOwned>(
    redactor: &Redactor,
    value: T,
) -> Result<T, StoreError> {
    Ok(without_secrets(redactor, &value).map_or(Ok(value), serde_json::from_value)?)
}

/// `None` if it holds none.
fn without_secrets(
    redactor: &Redactor,
    value: &impl serde::Serialize,
) -> Option<serde_json::Value> {
    // What cannot be serialised is refused by the store.
    let mut json = (!redactor.is_empty()).then(|| serde_json::to_value(value).ok())??;
    redactor.json(&mut json).then_some(json)
}
