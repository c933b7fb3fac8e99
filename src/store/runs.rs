//! Finding, holding and removing runs, and leaving letters for the process that holds one.

use super::database::{Result, Which};
use super::{RunLock, Store, StoreError};
use crate::model::{Addressed, RunId, RunStatus, Steering};
use crate::view::Summary;

pub(crate) struct RunEntry {
    pub id: RunId,
    pub project: String,
    /// `None` if it is damaged.
    pub summary: Option<Summary>,
}

/// A run has one writer, so other processes ask it to act.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Letter {
    Cancel,
    Steer(Steering),
    Answer(Addressed),
}

impl Store {
    /// Newest first; every project's if none is named.
    pub fn runs(&self, project: Option<&str>, limit: Option<u32>) -> Result<Vec<RunEntry>> {
        self.entries(Which::Newest(project, limit))
    }

    /// A few of the runs whose ids start with `prefix`.
    pub fn runs_starting_with(&self, prefix: &str) -> Result<Vec<RunEntry>> {
        self.entries(Which::StartingWith(prefix))
    }

    fn entries(&self, which: Which) -> Result<Vec<RunEntry>> {
        let listed = self.database().list(which)?;
        let entries = listed.into_iter().map(|(id, project, summary)| {
            let id = RunId(id);
            RunEntry { summary: parsed(summary).map(|it| self.verified(&id, it)), project, id }
        });
        Ok(entries.collect())
    }

    /// As it was last recorded. `None` if there is no such run, or it is damaged.
    pub fn summary(&self, run: &RunId) -> Result<Option<Summary>> {
        let mut listed = self.database().list(Which::StartingWith(&run.0))?.into_iter();
        Ok(listed.find(|it| it.0 == run.0).and_then(|it| parsed(it.2)))
    }

    /// A run that never stopped, and that nobody holds, was interrupted.
    pub fn verified(&self, run: &RunId, mut summary: Summary) -> Summary {
        if summary.needs_a_holder() && !self.is_held(run) {
            // It may have stopped cleanly since the summary was read.
            match self
                .summary(run)
                .ok()
                .flatten()
                .filter(|latest| latest.status != RunStatus::Running)
            {
                Some(stopped) => summary = stopped,
                None => summary.status = RunStatus::Interrupted,
            }
        }
        summary
    }

    /// Makes this process the run's one writer. `None` if another is.
    pub fn hold(&self, run: &RunId) -> Result<Option<RunLock>> {
        let folder = self.folder_of(run);
        super::create_private(&folder)?;
        self.database().hold(run, &folder)
    }

    /// From a holder that has had its chance to let go, and that may be frozen.
    pub fn seize(&self, run: &RunId) -> Result<Option<RunLock>> {
        let folder = self.folder_of(run);
        super::create_private(&folder)?;
        self.database().seize(run, &folder)
    }

    pub fn is_held(&self, run: &RunId) -> bool {
        self.database().is_held(run, &self.folder_of(run))
    }

    pub fn send(&self, run: &RunId, letter: Letter) -> Result<()> {
        self.database().send(run, &serde_json::to_string(&letter)?)
    }

    /// Takes the run's letters.
    pub fn collect(&self, run: &RunId) -> Result<Vec<Letter>> {
        Ok(self
            .database()
            .collect(run)?
            .iter()
            .filter_map(|body| serde_json::from_str(body).ok())
            .collect())
    }

    /// The caller holds the run. Its turns stay until [`Self::compact`].
    pub fn remove(&self, run: &RunId) -> Result<()> {
        self.database().remove(run)?;
        let folder = self.folder_of(run);
        if folder.exists() {
            std::fs::remove_dir_all(&folder).map_err(StoreError::at(&folder))
        } else {
            Ok(())
        }
    }

    pub fn compact(&self) -> Result<()> {
        let runs = self.runs(None, None)?.into_iter().filter_map(|run| run.summary);
        self.database().compact(runs.into_iter().all(|it| it.status != RunStatus::Running))
    }
}

fn parsed(summary: Option<String>) -> Option<Summary> {
    serde_json::from_str(&summary?).ok()
}
