//! Keeps the backup of the user's git folders up to date while a run works in their folder.

use std::path::PathBuf;
use std::sync::{Arc, Mutex, PoisonError};

use crate::config::files::resolve_links;
use crate::config::{BadInput, Keys};
use crate::git::{self, Backup, FolderUse, Git};
use crate::machine::State;
use crate::model::{Event, EventRecord, Repo, RunId, ScopeId};
use crate::runtime::wiring::PreparedRun;
use crate::runtime::workspace_setup::discard;
use crate::runtime::{Engine, Observer};

/// The folder with the run's repositories, its backup and what its guard has reverted.
pub(crate) fn private_folder(engine: &Engine, run: &RunId) -> PathBuf {
    Repo::folder_of_run(&resolve_links(&engine.home), run)
}

/// Reverts the hooks and git settings that any crashed run's last call has left.
/// It must come before anything runs git with those settings, or copies them.
pub(crate) async fn revert_after_crashes(engine: &Engine) {
    let run = RunId(String::new());
    let git = || Git::new(&run, Keys::well_known().child_environment());
    git::revert_after_crashes(git, &private_folder(engine, &run)).await;
}

/// Like [`revert_after_crashes`], and returns warnings about all that was reverted with no step
/// there to say so.
pub(crate) async fn revert_and_report(engine: &Engine) -> Vec<String> {
    revert_after_crashes(engine).await;
    git::take_unreported(&private_folder(engine, &RunId(String::new())))
}

/// Takes the backup, if the run works in the user's folder. `next_turn` is 0 for a new run.
pub(super) async fn take(
    engine: &Engine,
    run: &RunId,
    next_turn: u64,
    prepared: &mut PreparedRun,
) -> Result<(), BadInput> {
    let workspace = prepared.target.workspace();
    let Some(layout) = workspace.map(|it| it.layout.clone()).filter(|it| it.is_in_place) else {
        return Ok(());
    };
    let folder = private_folder(engine, run);
    if let Some(workspace) = workspace {
        workspace.note_interrupted_changes(&folder).await?;
    }
    let taken = tokio::task::spawn_blocking(move || -> git::Result<_> {
        let backup = Backup::take(&folder, &layout, next_turn)?;
        let warnings = backup.link_large_files(&layout);
        Ok((backup, warnings, FolderUse::begin(&folder, &layout)?))
    });
    match taken.await.unwrap_or_else(|error| Err(git::Error::new(error.to_string()))) {
        Ok((backup, warnings, folder_use)) => {
            prepared.notices.extend(warnings);
            prepared.notices.extend(folder_use.others.iter().map(|other| {
                format!(
                    "run {other} is working in this folder too, so their edits will mix; \
                     `--workspace worktree` keeps runs apart"
                )
            }));
            let observer = BackupObserver { backup: Mutex::new(backup), _folder_use: folder_use };
            prepared.observers.push(Arc::new(observer));
            Ok(())
        }
        Err(error) => {
            if next_turn == 0 {
                discard(workspace).await;
            }
            Err(error
                .fix("make room there, or put ORCHESTRA_HOME on the project's file system")
                .into())
        }
    }
}

/// The driver calls an observer before it lets any step act, so each state belongs to its turn.
struct BackupObserver {
    backup: Mutex<Backup>,
    _folder_use: FolderUse,
}

impl Observer for BackupObserver {
    fn recorded(&self, records: &[EventRecord], _: &State) {
        let (mut turn, mut has_worked, mut is_last) = (None, false, false);
        for EventRecord { seq, event, .. } in records {
            match event {
                Event::Snapshot { tree, by, .. } => {
                    has_worked |= *tree == ScopeId::ROOT && by.is_some()
                }
                Event::Merged(_) => has_worked = true,
                Event::RunStopped(_) => is_last = true,
                Event::TurnBegun { .. }
                | Event::ToolEnded(_)
                | Event::AgentTurn(_)
                | Event::StepEnded(_) => {}
                _ => continue,
            }
            turn.get_or_insert(*seq);
        }
        let mut backup = self.backup.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(turn) = turn
            && let Err(error) = backup.record_changes(turn, has_worked, is_last)
        {
            tracing::warn!(%error, "the backup is behind");
        }
    }
}
