//! One run, kept folded for a reader that comes back again and again.

use std::collections::BTreeSet;
use std::path::PathBuf;

use serde_json::{Value, json};

use super::{Error, History, View, copies};
use crate::machine::State;
use crate::model::{NodeId, RunId, RunStatus, Turn};
use crate::store::{Head, StoreError};
use crate::view::{Overview, Picture, Summary};

type Jumps = BTreeSet<(NodeId, NodeId)>;

pub(crate) struct Watch {
    pub run: RunId,
    pub project: String,
    pub state: State,
    pub overview: Overview,
    /// As of the last refresh.
    pub summary: Summary,
    history: History,
    heads: Vec<Head>,
    /// The last that was asked for, with the jumps that it holds.
    pub(super) picture: Option<(View, Jumps, Picture)>,
}

impl History {
    pub fn watch(self, run: RunId) -> Result<Watch, Error> {
        let mut overview = Overview::default();
        let (state, head) = self.fold_up_to(&run, 1, |turn| overview.add(turn))?;
        let entry = self.store.runs_starting_with(&run.0)?.into_iter().next();
        let (project, summary) =
            (entry.map(|it| it.project).unwrap_or_default(), Summary::of(&state));
        let mut watch = Watch {
            run,
            project,
            state,
            overview,
            summary,
            history: self,
            heads: vec![head],
            picture: None,
        };
        watch.refresh()?;
        Ok(watch)
    }
}

impl Watch {
    /// Takes in the turns that have come since.
    pub fn refresh(&mut self) -> Result<(), StoreError> {
        let store = &self.history.store;
        // Asked before reading too, so that a run which stops in between is not taken for dead.
        let was_held = store.is_held(&self.run);
        let new = store.heads(&self.run, self.heads.last().copied().unwrap_or_default())?;
        let mut places = new.iter();
        store.read_at(&new, |turns| {
            self.state.apply_all(&turns);
            turns.iter().for_each(|turn| self.overview.add(turn));
            self.heads.extend(places.by_ref().take(turns.len()));
        })?;
        self.summary = Summary::of(&self.state);
        if self.summary.needs_a_holder() && !was_held && !store.is_held(&self.run) {
            self.summary.status = RunStatus::Interrupted;
        }
        Ok(())
    }

    pub fn latest(&self) -> u64 {
        self.heads.len() as u64
    }

    pub fn turn(&self, number: u64) -> Result<Option<Turn>, StoreError> {
        let head = usize::try_from(number).ok().and_then(|it| self.heads.get(it.checked_sub(1)?));
        head.map(|head| self.history.store.turn_at(*head)).transpose()
    }

    pub fn folder(&self) -> PathBuf {
        self.history.store.folder_of(&self.run)
    }

    pub fn checkpoint(&self, status: RunStatus) -> Value {
        json!(copies::checkpoint(&self.state, status))
    }
}
