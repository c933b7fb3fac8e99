//! Takes back what a run did after a given turn, and leaves what the user did.
//!
//! Each step compares what is there with what is wanted, so an interrupted `undo` can be repeated.

mod files;
mod git_folder;
mod git_state;
mod history;
mod in_worktree;

use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use files::FilePlan;
use git_folder::GitFolderUndo;

use super::backup::{find_dot_gits, is_made_by_run};
use super::guard::{LastCall, last_call};
use super::{Backup, Error, Git, Result, Workspace, disk};
use crate::model::{RunId, ScopeId, Snapshot};

/// The folder for what `undo` keeps, in the run's private folder.
const FOLDER: &str = "undo";

/// One snapshot of the run's own tree.
pub(crate) struct LoggedSnapshot {
    pub turn: u64,
    pub repos: Snapshot,
    /// A step made the changes since the previous snapshot. Otherwise the user did.
    pub is_by_step: bool,
}

/// What to undo.
pub(crate) struct UndoPlan {
    /// The run's private folder.
    pub run_folder: PathBuf,
    pub snapshots: Vec<LoggedSnapshot>,
    /// The last turn whose changes stay, and its time. 0 undoes the whole run.
    pub target: u64,
    pub target_time: Option<SystemTime>,
    pub last_turn: u64,
    /// Replaces files even if the user has changed them since.
    pub force: bool,
}

/// What `undo` did. Paths are relative to the tree.
#[derive(Default, Serialize)]
pub(crate) struct Undone {
    /// The files that both the run and the user have changed. Without `force`, nothing was done.
    pub conflicts: Vec<String>,
    pub restored: Vec<String>,
    pub removed: Vec<String>,
    /// The paths that the run deleted, and that no snapshot holds.
    pub lost: Vec<String>,
    /// The git folders that the run had destroyed.
    pub repositories: Vec<String>,
    /// The git folders whose index was put back.
    pub indexes: Vec<String>,
    pub refs: Vec<RefChange>,
    /// The changes to refs that were not made, because the user has worked there since.
    pub kept_refs: Vec<RefChange>,
    /// The folder with the files that were replaced.
    pub saved: Option<String>,
    /// In a worktree, the commits that hold the files that were replaced.
    pub saved_commits: Vec<String>,
    pub warnings: Vec<String>,
    /// Why `undo` stopped halfway. The lists then include changes that it has not made.
    pub error: Option<String>,
}

/// A value is an object id or `ref: NAME`, and `None` if the ref or the stash entry does not exist.
#[derive(Serialize)]
pub(crate) struct RefChange {
    pub repository: String,
    pub name: String,
    pub from: Option<String>,
    pub to: Option<String>,
}

/// What earlier calls of `undo` have done to a run.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct UndoRecord {
    /// The turns that they went back to.
    targets: Vec<u64>,
    /// The files lack work that the log shows as done.
    pub is_undone: bool,
}

impl UndoRecord {
    fn path(run_folder: &Path) -> PathBuf {
        run_folder.join(FOLDER).join("record")
    }

    pub fn load(run_folder: &Path) -> Self {
        disk::load(&Self::path(run_folder)).unwrap_or_default()
    }

    pub fn store(&self, run_folder: &Path) -> Result<()> {
        let (folder, path) = (run_folder.join(FOLDER), Self::path(run_folder));
        let stored = disk::create_private(&folder).and_then(|()| disk::store(&path, self));
        stored.map_err(Error::at(&path))
    }

    /// The turn that the last `undo` went back to.
    pub fn target(&self) -> Option<u64> {
        self.targets.last().copied().filter(|_| self.is_undone)
    }
}

/// What the parts of one `undo` share.
struct Undo<'a> {
    git: &'a Git,
    run: &'a RunId,
    plan: &'a UndoPlan,
    root: PathBuf,
    earlier: UndoRecord,
    last_call: Option<LastCall>,
}

impl Undo<'_> {
    fn name_of(&self, path: &Path) -> String {
        path.strip_prefix(&self.root).unwrap_or(path).display().to_string()
    }

    fn record(&self, is_undone: bool) -> Result<()> {
        let targets = self.earlier.targets.iter().copied().chain([self.plan.target]).collect();
        UndoRecord { targets, is_undone }.store(&self.plan.run_folder)
    }

    /// The latest snapshot at `turn`, or the first if there was none yet.
    fn snapshot_at(&self, turn: u64) -> Option<&Snapshot> {
        let all = &self.plan.snapshots;
        all.iter().rfind(|it| it.turn <= turn).or(all.first()).map(|it| &it.repos)
    }
}

/// The folder in which one `undo` saves what it replaces. It is created when it is first needed.
struct Saved<'a> {
    undo: &'a Undo<'a>,
    folder: Option<PathBuf>,
}

impl Saved<'_> {
    /// Where to save the file at `path`.
    fn place_for(&mut self, path: &Path) -> Result<PathBuf> {
        let parent = self.undo.plan.run_folder.join(FOLDER);
        let folder = match self.folder.take() {
            Some(folder) => folder,
            None => disk::create_numbered(&parent).map_err(Error::at(&parent))?,
        };
        let name = path.strip_prefix(&self.undo.root).or_else(|_| path.strip_prefix("/"));
        Ok(self.folder.insert(folder).join(name.unwrap_or(path)))
    }

    fn copy(&mut self, path: &Path) -> Result<()> {
        disk::copy(path, &self.place_for(path)?).map_err(Error::at(path))
    }

    fn take(&mut self, path: &Path) -> Result<()> {
        disk::move_to(path, &self.place_for(path)?).map_err(Error::at(path))
    }
}

impl Workspace {
    /// The caller has locked the run, and ended its processes.
    pub async fn undo(&self, plan: &UndoPlan) -> Result<Undone> {
        let undo = Undo {
            git: &self.git,
            run: &self.run,
            plan,
            root: self.layout.path(ScopeId::ROOT),
            earlier: UndoRecord::load(&plan.run_folder),
            last_call: last_call(&plan.run_folder),
        };
        if self.layout.is_in_place {
            self.undo_in_place(&undo).await
        } else {
            self.undo_in_worktrees(&undo).await
        }
    }

    async fn undo_in_place(&self, undo: &Undo<'_>) -> Result<Undone> {
        let tree = self.tree(ScopeId::ROOT);
        let mut tree = tree.lock().await;
        tree.remove_stale_locks();
        let (mut undone, mut file_plans) = (Undone::default(), Vec::new());
        for worktree in &mut tree.worktrees {
            file_plans.push(FilePlan::new(undo, worktree, &mut undone).await?);
        }
        if !undone.conflicts.is_empty() && !undo.plan.force {
            return Ok(Undone { conflicts: undone.conflicts, ..Undone::default() });
        }
        let mut backup = Backup::open(&undo.plan.run_folder);
        if let Some(backup) = &mut backup {
            backup.record_while_stopped(undo.plan.last_turn + 1)?;
        }
        let mut git_plans = Vec::new();
        for repository in backup.iter().flat_map(|it| &it.repositories) {
            git_plans.push(GitFolderUndo::plan(undo, repository).await);
        }
        // An interrupted redo must still be able to redo.
        let is_undone = file_plans.iter().any(|it| it.undoes_anything)
            || git_plans.iter().any(GitFolderUndo::undoes_anything);
        undo.record(is_undone || undo.earlier.is_undone)?;

        let mut saved = Saved { undo, folder: None };
        let apply = async {
            if let Some(backup) = &backup {
                self.remove_new_repositories(backup, &mut saved, &mut undone)?;
            }
            for (plan, worktree) in file_plans.iter().zip(&tree.worktrees) {
                plan.apply(worktree, &mut saved).await?;
            }
            for plan in &git_plans {
                plan.apply(&mut undone).await?;
            }
            if let Some(backup) = &backup {
                restore_git_files(undo, backup, &mut undone)?;
            }
            undo.record(is_undone)
        };
        let error = apply.await.err().map(|error| error.to_string());
        Ok(Undone { error, saved: saved.folder.map(|it| it.display().to_string()), ..undone })
    }

    /// Moves away each `.git` that the run made where the user had none, or had a file.
    fn remove_new_repositories(
        &self,
        backup: &Backup,
        saved: &mut Saved<'_>,
        undone: &mut Undone,
    ) -> Result<()> {
        let undo = saved.undo;
        let Some(call) = undo.last_call else { return Ok(()) };
        let since = undo.plan.target_time.unwrap_or(backup.manifest.started);
        for repo in &self.layout.repos {
            for dot_git in find_dot_gits(&repo.checkout, &undo.plan.run_folder) {
                let is_new = match backup.manifest.dot_gits.get(dot_git.as_os_str()) {
                    Some(text) => text.is_some() && disk::is_folder(&dot_git),
                    None => true,
                };
                if is_new && is_made_by_run(&dot_git, since, call) {
                    saved.take(&dot_git)?;
                    undone.removed.push(undo.name_of(&dot_git));
                }
            }
        }
        Ok(())
    }
}

/// Puts back the `.git` files that tie submodules and linked worktrees to their git folders.
fn restore_git_files(undo: &Undo<'_>, backup: &Backup, undone: &mut Undone) -> Result<()> {
    for (path, text) in &backup.manifest.dot_gits {
        let path = Path::new(path);
        // An empty folder is a submodule that the user has deinitialized.
        let has_files = path.parent().is_some_and(|it| disk::entries(it).next().is_some());
        if let Some(text) = text.as_ref().filter(|_| has_files && !disk::exists(path)) {
            disk::write(path, text, 0o644).map_err(Error::at(path))?;
            undone.restored.push(undo.name_of(path));
        }
    }
    Ok(())
}
