//! Puts a run's files back as they were before it, or at one of its turns.

use serde::Serialize;

use super::{Error, Service};
pub(crate) use crate::git::{RefChange, Undone};
use crate::model::RunId;
use crate::process::CrashRecorder;
use crate::runtime::backups;
use crate::runtime::undo::{UndoOutcome, undo};

pub(crate) struct UndoRequest {
    /// An id, a unique prefix of one, or `last`.
    pub run: String,
    /// The turn to go back to, written as for a fork. `None` undoes the whole run.
    pub at: Option<String>,
    /// Replaces files even if the user has changed them since.
    pub force: bool,
}

#[derive(Serialize)]
pub(crate) struct UndoResponse {
    pub run: RunId,
    /// False if conflicts stopped the command before it changed anything, or an error stopped it.
    pub undone: bool,
    /// The user's folder, or the run's worktree.
    pub folder: String,
    #[serde(skip)]
    pub is_in_place: bool,
    /// The last turn whose changes stay.
    pub turn: u64,
    /// The turn to give as `at` to bring the run's work back.
    pub last_turn: u64,
    #[serde(flatten)]
    pub changes: Undone,
}

impl Service {
    /// Reverts the git hooks and settings that the last calls of crashed runs have left.
    pub async fn revert_after_crashes(&self) {
        backups::revert_after_crashes(&self.engine).await;
    }

    /// Has this program started again with `subcommand` if it is killed in the middle of a call. That
    /// command must call [`Self::revert_after_crashes`].
    pub fn after_a_crash_run(&self, subcommand: &'static str) {
        CrashRecorder::follow_up_with(subcommand, &self.engine.home);
    }

    pub async fn undo(&self, request: &UndoRequest) -> Result<UndoResponse, Error> {
        let UndoOutcome { run, folder, is_in_place, turn, last_turn, undone: changes } =
            undo(&self.engine, &request.run, request.at.as_deref(), request.force).await?;
        let undone = (request.force || changes.conflicts.is_empty()) && changes.error.is_none();
        Ok(UndoResponse { run, undone, folder, is_in_place, turn, last_turn, changes })
    }
}
