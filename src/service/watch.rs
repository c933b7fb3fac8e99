//! A run's state, kept in memory so that a reader that polls only applies the new records.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::{Error, History, Service, View};
use crate::machine::State;
use crate::model::{EventRecord, NodeId, RunId, RunStatus};
use crate::report::{LogIndex, Picture, Summary};
use crate::store::{Head, StoreError};

/// A laid-out graph, which can be reused while its view and its jumps stay the same.
pub(super) struct CachedPicture {
    pub view: View,
    /// The moves that the run made without following an edge.
    pub jumps: BTreeSet<(NodeId, NodeId)>,
    pub picture: Picture,
}

pub(crate) struct Watch {
    pub run: RunId,
    pub project: String,
    pub state: State,
    pub index: LogIndex,
    /// The summary as of the last refresh.
    pub summary: Summary,
    history: History,
    /// The position of each record in the store.
    heads: Vec<Head>,
    pub(super) picture: Option<CachedPicture>,
}

impl Service {
    pub fn watch(&self, run: RunId) -> Result<Watch, Error> {
        Watch::open(self.engine.history()?, run)
    }
}

impl Watch {
    pub(super) fn open(history: History, run: RunId) -> Result<Self, Error> {
        let mut index = LogIndex::default();
        let (state, head) = history.fold_up_to(&run, 1, |record| index.add(record))?;
        let entry = history.store.runs_starting_with(&run.0)?.into_iter().next();
        let project = entry.map(|entry| entry.project).unwrap_or_default();
        let summary = Summary::of(&state);
        let mut watch =
            Self { run, project, state, index, summary, history, heads: vec![head], picture: None };
        watch.refresh()?;
        Ok(watch)
    }

    /// Applies the records that were added since the last refresh.
    pub fn refresh(&mut self) -> Result<(), StoreError> {
        let store = &self.history.store;
        // Check the lock before reading too, so that a run that stops meanwhile is not shown as crashed.
        let was_held = store.is_held(&self.run);
        let new = store.heads(&self.run, self.heads.last().copied().unwrap_or_default())?;
        let mut positions = new.iter();
        store.read_at(&new, |records| {
            self.state.apply_all(&records);
            for record in &records {
                self.index.add(record);
            }
            self.heads.extend(positions.by_ref().take(records.len()));
        })?;
        self.summary = Summary::of(&self.state);
        if self.summary.should_be_locked() && !was_held && !store.is_held(&self.run) {
            self.summary.status = RunStatus::Interrupted;
        }
        Ok(())
    }

    /// The sequence number of the run's latest record.
    pub fn latest_seq(&self) -> u64 {
        self.heads.len() as u64
    }

    /// The record with this sequence number, counted from 1.
    pub fn record(&self, number: u64) -> Result<Option<EventRecord>, StoreError> {
        let head = usize::try_from(number).ok().and_then(|it| self.heads.get(it.checked_sub(1)?));
        head.map(|head| self.history.store.record_at(*head)).transpose()
    }

    pub fn folder(&self) -> PathBuf {
        self.history.store.folder_of(&self.run)
    }
}
