//! Read-only requests about stored runs.

use std::path::PathBuf;

use super::{Error, Service};
use crate::machine::State;
use crate::model::{EventRecord, RunId};
use crate::report::{Report, Summary};

pub(crate) struct ListedRun {
    pub id: RunId,
    /// `None` if the run's record is damaged.
    pub summary: Option<Summary>,
    pub folder: PathBuf,
}

/// A run with its whole log applied.
pub(crate) struct LoadedRun {
    pub id: RunId,
    pub state: State,
    pub summary: Summary,
    pub folder: PathBuf,
}

impl LoadedRun {
    /// The object that `orchestra show --json` prints.
    pub fn report(&self) -> Report {
        Report::new(&self.id, &self.summary, &self.folder, Some(&self.state))
    }
}

impl Service {
    /// Finds a run by its id, a unique prefix of its id, or `last`.
    pub fn find_run(&self, name: &str) -> Result<RunId, Error> {
        let history = self.engine.history_if_any()?;
        Ok(history.ok_or_else(|| Error::NoSuchRun { name: name.to_owned() })?.find(name)?)
    }

    /// The runs of this project, or of every project, newest first.
    pub fn list_runs(&self, all_projects: bool) -> Result<Vec<ListedRun>, Error> {
        let Some(history) = self.engine.history_if_any()? else { return Ok(Vec::new()) };
        let runs = history.runs(all_projects)?.into_iter().map(|entry| ListedRun {
            folder: history.store.folder_of(&entry.id),
            id: entry.id,
            summary: entry.summary,
        });
        Ok(runs.collect())
    }

    /// A run's stored summary, without reading its log. `None` if the run is missing or damaged.
    pub fn summary(&self, run: &RunId) -> Result<Option<Summary>, Error> {
        let entries = self.engine.history()?.store.runs_starting_with(&run.0)?;
        Ok(entries.into_iter().find_map(|entry| entry.summary))
    }

    /// Reads the run that `name` identifies, and passes each of its records to `visit`.
    pub fn load_run(
        &self,
        name: &str,
        visit: impl FnMut(&EventRecord),
    ) -> Result<LoadedRun, Error> {
        let history = self.engine.history()?;
        let id = history.find(name)?;
        let (state, _) = history.fold(&id, visit)?;
        let summary = history.summary(&id, &state);
        Ok(LoadedRun { folder: history.store.folder_of(&id), id, state, summary })
    }

    /// Passes each of a run's records to `visit`, until `visit` returns false. With `follow`, waits
    /// for new records until the run stops.
    pub fn read_log(
        &self,
        name: &str,
        follow: bool,
        visit: impl FnMut(&EventRecord) -> bool,
    ) -> Result<(), Error> {
        let history = self.engine.history()?;
        Ok(history.log(&history.find(name)?, follow, visit)?)
    }
}
