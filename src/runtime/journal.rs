//! The one writer of a run: its lock, its state, and the records that are not yet durable.

use std::path::PathBuf;
use std::sync::Arc;

use crate::machine::{Input, Machine, Moment, State};
use crate::model::{Event, EventRecord, Redactor, RunId, Setup, Timestamp};
use crate::report::Summary;
use crate::runtime::History;
use crate::runtime::child_runs::{self, FinishedChild};
use crate::store::{Head, RunLock, Signal, Store, StoreError, StoreWriter};

pub(crate) struct Journal {
    pub run: RunId,
    /// The state includes the uncommitted records, so act on it only after [`Self::commit`].
    pub state: State,
    pub redactor: Redactor,
    pub writer: StoreWriter,
    /// The project is recorded by the first append, which creates the run.
    project: String,
    /// The last committed record.
    pub head: Head,
    uncommitted: Vec<EventRecord>,
    /// Child runs whose records are among the uncommitted ones. The next commit deletes them.
    pub finished_children: Vec<FinishedChild>,
    _lock: RunLock,
}

impl Journal {
    /// Starts the log of a new run.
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
        let mut journal = Self::after(store, lock, run, project, (state, Head::default()));
        journal.redactor = redactor;
        journal.enqueue(time, Event::RunStarted(setup));
        Ok(journal)
    }

    /// Reads an existing run's log. The caller locks the run first, so that the log cannot grow.
    pub fn reopen(history: History, lock: RunLock, run: RunId) -> Result<Self, StoreError> {
        let folded = history.fold(&run, |_| {})?;
        Ok(Self::after(history.store, lock, run, String::new(), folded))
    }

    /// Continues a log after `head`, whose records lead to `state`.
    pub fn after(
        store: Store,
        lock: RunLock,
        run: RunId,
        project: String,
        (state, head): (State, Head),
    ) -> Self {
        Self {
            run,
            state,
            redactor: Redactor::default(),
            writer: StoreWriter::new(store),
            project,
            head,
            uncommitted: Vec::new(),
            finished_children: Vec::new(),
            _lock: lock,
        }
    }

    /// Redacts the event before applying it, so that the state is always the fold of the store.
    pub fn add(&mut self, time: Timestamp, event: Event) -> Result<(), StoreError> {
        let event = redacted(&self.redactor, event)?;
        self.state.apply(time, &event);
        self.enqueue(time, event);
        Ok(())
    }

    /// Gives an input to the machine, and adds the events that it decides on.
    pub async fn decide(
        &mut self,
        machine: &Machine,
        mut input: Input,
        moment: Moment,
    ) -> Result<(), StoreError> {
        loop {
            // A child run's records must be in the log before any event that ends its item.
            let mut has_cancelled_children = false;
            while !self.state.remote_items.is_empty() {
                let (events, _) = machine.decide(&self.state, input.clone(), moment);
                let items = self.state.remote_items_cancelled_by(&events);
                if items.is_empty() {
                    break;
                }
                child_runs::cancel_children(self, &items).await?;
                has_cancelled_children = true;
            }
            let (events, after) = machine.decide(&self.state, input, moment);
            self.add_decided(moment.now, events, after)?;
            if !has_cancelled_children {
                return Ok(());
            }
            // The children's records may give the machine more to decide.
            input = Input::Advance;
        }
    }

    /// Reuses the state that the machine computed, unless redaction changes one of the events.
    fn add_decided(
        &mut self,
        time: Timestamp,
        events: Vec<Event>,
        after: State,
    ) -> Result<(), StoreError> {
        if events.iter().any(|event| without_secrets(&self.redactor, event).is_some()) {
            return events.into_iter().try_for_each(|event| self.add(time, event));
        }
        self.state = after;
        for event in events {
            self.enqueue(time, event);
        }
        Ok(())
    }

    fn enqueue(&mut self, time: Timestamp, event: Event) {
        let seq = self.head.number + self.uncommitted.len() as u64 + 1;
        self.uncommitted.push(EventRecord { seq, time, event });
    }

    /// Makes the uncommitted records durable in one transaction, and returns them.
    ///
    /// After an error the state is ahead of the store, and the journal must not be used to write.
    pub async fn commit(&mut self) -> Result<Vec<EventRecord>, StoreError> {
        if self.uncommitted.is_empty() {
            return Ok(Vec::new());
        }
        let records = std::mem::take(&mut self.uncommitted);
        let children = std::mem::take(&mut self.finished_children);
        let (run, project, parent) = (self.run.clone(), self.project.clone(), self.head);
        let summary = Summary::of(&self.state);
        let append = self.writer.call(move |store| {
            let head = store.append(&run, &project, parent, &records, &summary)?;
            for child in children {
                child.delete(store);
            }
            Ok((head, records))
        });
        let (head, records) = append.await?;
        self.head = head;
        tracing::debug!(run = %self.run, turn = head.number, "committed");
        Ok(records)
    }

    /// Takes the signals that other processes have sent to this run.
    pub async fn drain_signals(&mut self) -> Result<Vec<Signal>, StoreError> {
        let run = self.run.clone();
        self.writer.call(move |store| store.drain_signals(&run)).await
    }

    pub fn store(&self) -> &Store {
        self.writer.store()
    }

    /// Unlocks the run.
    pub fn release(self) -> (RunId, State) {
        (self.run, self.state)
    }

    /// Returns true once the run exists in the store.
    pub fn is_recorded(&self) -> bool {
        self.head.run_exists()
    }

    pub fn folder(&self) -> PathBuf {
        self.store().folder_of(&self.run)
    }
}

fn redacted<T: serde::Serialize + serde::de::DeserializeOwned>(
    redactor: &Redactor,
    value: T,
) -> Result<T, StoreError> {
    match without_secrets(redactor, &value) {
        Some(json) => Ok(serde_json::from_value(json)?),
        None => Ok(value),
    }
}

/// The value as redacted JSON, or `None` if it holds no secret.
fn without_secrets(
    redactor: &Redactor,
    value: &impl serde::Serialize,
) -> Option<serde_json::Value> {
    // A value that cannot be serialised leaks nothing, because the store refuses it too.
    let mut json = serde_json::to_value(value).ok()?;
    redactor.record(&mut json).then_some(json)
}
