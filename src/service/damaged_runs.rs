//! Finds what is left on disk of a run whose log cannot be read or was never begun, from the run's id alone.

use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::model::{Repo, RunId};
use crate::store::Store;

/// How long a run may take from creating its repository to storing its first record.
const START_TIMEOUT: Duration = Duration::from_secs(24 * 3600);

pub(super) struct Remains {
    pub worktrees: Vec<PathBuf>,
    pub has_repository: bool,
}

impl Remains {
    pub fn of(home: &Path, run: &RunId) -> Self {
        let is_own = |name: &str| match name.strip_prefix(&run.0) {
            Some(rest) => rest.is_empty() || rest.starts_with('-'),
            None => false,
        };
        let all = home.join("worktrees").read_dir().into_iter().flatten().flatten();
        let own = all.filter(|entry| entry.file_name().to_str().is_some_and(is_own));
        Self {
            worktrees: own.map(|entry| entry.path()).collect(),
            has_repository: Repo::folder_of_run(home, run).exists(),
        }
    }

    /// Without the log, nothing says whether the files in a worktree or a snapshot are anywhere else.
    pub fn may_hold_work(&self) -> bool {
        self.has_repository || !self.worktrees.is_empty()
    }
}

/// The time since a file in the run's folder was last written. The lock file does not count, because
/// `cleanup` may have just made it.
pub(super) fn idle_time(run_folder: &Path) -> Duration {
    let entries = run_folder.read_dir().into_iter().flatten().flatten();
    let entries = entries.filter(|entry| !entry.file_name().as_encoded_bytes().starts_with(b"."));
    let times = entries.filter_map(|entry| entry.metadata().ok()?.modified().ok());
    times.max().map_or(Duration::MAX, |time| time.elapsed().unwrap_or_default())
}

/// The repositories of runs that were killed while they started, before any step could do any work.
pub(super) fn abandoned_repositories(home: &Path, store: &Store) -> Vec<PathBuf> {
    let mut abandoned = Vec::new();
    for entry in Repo::folder_of_runs(home).read_dir().into_iter().flatten().flatten() {
        let run = RunId(entry.file_name().to_string_lossy().into_owned());
        let age =
            entry.metadata().and_then(|it| it.modified()).ok().and_then(|it| it.elapsed().ok());
        // A run of another store has its folder in the same place.
        if age.is_some_and(|age| age > START_TIMEOUT)
            && !store.folder_of(&run).exists()
            && Remains::of(home, &run).worktrees.is_empty()
            && store.runs_starting_with(&run.0).is_ok_and(|found| found.is_empty())
        {
            abandoned.push(entry.path());
        }
    }
    abandoned
}
