//! Lists, locks and removes runs, and sends signals to the process that owns a run.

use super::database::{Result, RunFilter, RunRow};
use super::{RunLock, Store, StoreError};
use crate::model::{AddressedAnswer, RunId, RunStatus, Steering};
use crate::report::Summary;

pub(crate) struct RunEntry {
    pub id: RunId,
    pub project: String,
    /// `None` if the stored summary is damaged.
    pub summary: Option<Summary>,
}

/// A request to the process that owns a run. A run has one writer, so other processes must ask it.
#[derive(Clone, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
pub(crate) enum Signal {
    Cancel,
    Steer(Steering),
    Answer(AddressedAnswer),
}

impl Store {
    /// Lists runs, newest first. With no `project`, lists the runs of every project.
    pub fn runs(&self, project: Option<&str>, limit: Option<u32>) -> Result<Vec<RunEntry>> {
        self.entries(RunFilter::Newest { project, limit })
    }

    /// A few of the runs whose ids start with `prefix`.
    pub fn runs_starting_with(&self, prefix: &str) -> Result<Vec<RunEntry>> {
        self.entries(RunFilter::StartingWith(prefix))
    }

    fn entries(&self, filter: RunFilter) -> Result<Vec<RunEntry>> {
        let listed = self.database().list(filter)?;
        let entries = listed.into_iter().map(|RunRow { id, project, summary }| {
            let id = RunId(id);
            RunEntry {
                summary: parse_summary(summary).map(|it| self.verified(&id, it)),
                project,
                id,
            }
        });
        Ok(entries.collect())
    }

    /// The run's stored summary. `None` if there is no such run, or the summary is damaged.
    pub fn summary(&self, run: &RunId) -> Result<Option<Summary>> {
        let mut listed = self.database().list(RunFilter::StartingWith(&run.0))?.into_iter();
        Ok(listed.find(|row| row.id == run.0).and_then(|row| parse_summary(row.summary)))
    }

    /// Corrects a stored summary: a run that never stopped, and that no process has locked, was
    /// interrupted.
    pub fn verified(&self, run: &RunId, mut summary: Summary) -> Summary {
        if summary.should_be_locked() && !self.is_held(run) {
            // The run may have stopped cleanly since the summary was read.
            match self.summary(run) {
                Ok(Some(latest)) if latest.status != RunStatus::Running => summary = latest,
                _ => summary.status = RunStatus::Interrupted,
            }
        }
        summary
    }

    /// Makes this process the run's only writer. Returns `None` if another process has the lock.
    pub fn try_lock(&self, run: &RunId) -> Result<Option<RunLock>> {
        let folder = self.folder_of(run);
        super::create_private(&folder)?;
        self.database().try_lock(run, &folder)
    }

    /// Takes the run from an owner that has had time to release it, and that may be frozen.
    pub fn steal_lease(&self, run: &RunId) -> Result<Option<RunLock>> {
        let folder = self.folder_of(run);
        super::create_private(&folder)?;
        self.database().steal_lease(run, &folder)
    }

    pub fn is_held(&self, run: &RunId) -> bool {
        self.database().is_held(run, &self.folder_of(run))
    }

    pub fn send(&self, run: &RunId, signal: Signal) -> Result<()> {
        self.database().send(run, &serde_json::to_string(&signal)?)
    }

    /// Removes and returns the run's pending signals.
    pub fn drain_signals(&self, run: &RunId) -> Result<Vec<Signal>> {
        Ok(self
            .database()
            .drain_signals(run)?
            .iter()
            .filter_map(|body| serde_json::from_str(body).ok())
            .collect())
    }

    /// Removes a run that the caller has locked. Its records stay until [`Self::compact`].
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

fn parse_summary(summary: Option<String>) -> Option<Summary> {
    serde_json::from_str(&summary?).ok()
}
