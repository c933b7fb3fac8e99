//! A run's git worktrees: snapshots, merges, commits and pushes.
//!
//! Everything goes through the `git` program, so that the user's credentials, filters and
//! attributes apply.

mod backup;
mod before_push;
mod checkout;
mod command;
mod commit;
mod conflicts;
mod diffs;
mod disk;
mod entries;
mod exact;
mod guard;
mod hooks;
mod identity;
mod in_place;
mod include;
mod merge;
mod nested;
mod object_links;
mod overlap;
mod own_changes;
mod plan;
mod prune;
mod publish;
mod refs;
mod refused_files;
mod remote;
mod repository_settings;
mod run_repository;
mod secret_guard;
mod secret_search;
mod set_aside;
mod snapshot;
mod snapshot_sync;
mod stopped_run;
mod submodules;
mod tree;
mod undo;
mod unsaved;
mod variables;
mod without_login;
mod worktree;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

use tokio_util::sync::CancellationToken;

pub(crate) use backup::Backup;
pub(crate) use checkout::{Checkout, CommitHooks, writable_for_git};
pub(crate) use command::Git;
pub(crate) use commit::CommitOptions;
pub(crate) use guard::{Caller, GitGuards, revert_after_crashes, take_unreported};
pub(crate) use hooks::{HookCall, HookRunner};
pub(crate) use merge::MergeSource;
pub(crate) use overlap::{FolderUse, overlapping_runs};
pub(crate) use own_changes::{ChangeHistory, ChangeRecorder, CommitScope};
pub(crate) use plan::{LayoutPlanner, uncommitted_in};
pub(crate) use refs::EarlierRefs;
pub(crate) use remote::{PushTarget, TokenSource};
pub(crate) use run_repository::remove_folder;
pub(crate) use tree::Tree;
pub(crate) use undo::{LoggedSnapshot, RefChange, UndoPlan, UndoRecord, Undone};
pub(crate) use unsaved::{RunFiles, UnsavedWork};
pub(crate) use without_login::GitWithoutLogin;

use crate::config::BadInput;
use crate::model::{Edits, Fault, FaultKind, RunId, ScopeId, TreeRecord, WorkspaceLayout};

/// A failure of git or a forge, with an optional hint on how to fix it.
#[derive(Debug)]
pub(crate) struct Error {
    kind: FaultKind,
    message: String,
    fix: Option<String>,
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

impl Error {
    pub fn new(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Workspace, message: message.into(), fix: None }
    }

    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::new(format!("cannot use {}: {error}", path.display()))
    }

    pub fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Prefixes the message with the repository's name, if there is one.
    fn within(self, repo: Option<&str>) -> Self {
        match repo {
            Some(repo) => Self { message: format!("in `{repo}`, {}", self.message), ..self },
            None => self,
        }
    }

    pub fn is_no_remote(&self) -> bool {
        self.kind == FaultKind::NoRemote
    }

    pub fn of_kind(self, kind: FaultKind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(fix) = &self.fix {
            write!(f, "; {fix}")?;
        }
        Ok(())
    }
}

impl From<Error> for BadInput {
    fn from(Error { message, fix, .. }: Error) -> Self {
        Self::Plain { message, fix }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        // These are failures of the work, which a later step may fix.
        let is_error = ![FaultKind::Commit, FaultKind::MergeConflict, FaultKind::UnsavedWork]
            .contains(&error.kind);
        Self { is_error, ..Self::failure(error.kind, error.to_string()) }
    }
}

/// The lock serializes the snapshots and commits of steps that share a tree.
pub(crate) type SharedTree = Arc<tokio::sync::Mutex<Tree>>;

/// All the trees of a run: its own, and one for each isolated parallel branch or item.
pub(crate) struct Workspace {
    pub layout: Arc<WorkspaceLayout>,
    run: RunId,
    git: Git,
    trees: Mutex<Trees>,
}

#[derive(Default)]
struct Trees {
    all: BTreeMap<ScopeId, SharedTree>,
    /// Trees that no step will use again, and that may still be on disk.
    retired: Vec<ScopeId>,
    retirements: BTreeMap<ScopeId, CancellationToken>,
}

impl Workspace {
    /// Does no I/O. Each tree is created when a step first needs it.
    pub fn open(
        run: &RunId,
        layout: Arc<WorkspaceLayout>,
        git: Git,
        records: impl IntoIterator<Item = (ScopeId, TreeRecord)>,
    ) -> Self {
        let workspace = Self { layout, run: run.clone(), git, trees: Mutex::default() };
        let all =
            records.into_iter().map(|(id, record)| (id, workspace.new_tree(id, Some(record))));
        workspace.trees().all = all.collect();
        workspace
    }

    fn new_tree(&self, id: ScopeId, record: Option<TreeRecord>) -> SharedTree {
        Arc::new(Tree::new(&self.run, self.layout.clone(), &self.git, id, record).into())
    }

    fn trees(&self) -> MutexGuard<'_, Trees> {
        self.trees.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn tree(&self, id: ScopeId) -> SharedTree {
        self.trees().all.entry(id).or_insert_with(|| self.new_tree(id, None)).clone()
    }

    /// Looks up the snapshots for these edits. Call this with no tree locked, so that locks are
    /// never nested.
    pub async fn sources(&self, edits: &[Edits]) -> Result<Vec<MergeSource>> {
        let mut sources = Vec::new();
        for edits in edits {
            let record = self.tree(edits.tree).lock().await.current().await?;
            let lost = || Error::new(format!("the files of `{}` are not here", edits.name));
            sources.push(MergeSource { edits: edits.clone(), record: record.ok_or_else(lost)? });
        }
        Ok(sources)
    }

    /// Marks the tree of a finished parallel branch or item for removal by the next
    /// [`Self::sweep`].
    pub fn retire(&self, id: ScopeId) {
        let mut trees = self.trees();
        if id != ScopeId::ROOT && trees.all.contains_key(&id) {
            trees.retired.push(id);
            if let Some(token) = trees.retirements.remove(&id) {
                token.cancel();
            }
        }
    }

    /// A token that is cancelled when the tree is retired.
    pub fn retirement(&self, id: ScopeId) -> CancellationToken {
        self.trees().retirements.entry(id).or_default().clone()
    }

    /// Removes the worktrees of retired trees. Their snapshots stay, and `cleanup` removes any
    /// worktree that is left.
    pub async fn sweep(&self) {
        let retired = std::mem::take(&mut self.trees().retired);
        for tree in retired.into_iter().map(|id| self.tree(id)) {
            let mut tree = tree.lock().await;
            if tree.is_all_saved()
                && !tree.has_submodule_commits().await
                && let Err(error) = tree.remove().await
            {
                tracing::warn!(%error, "a worktree is left");
            }
        }
    }
}

/// Turns any text into one component of a ref or a path.
fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty());
    let slug = words.collect::<Vec<_>>().join("-");
    if slug.is_empty() { "run".to_owned() } else { slug[..slug.floor_char_boundary(60)].to_owned() }
}

/// The prefix of a run's private refs. No default refspec pushes or fetches them.
pub(crate) fn refs_of(run: &RunId) -> String {
    format!("refs/orchestra/{run}")
}
