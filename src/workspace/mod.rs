//! A run's git worktrees: their snapshots and merges, its commits, and its remotes and forges.
//!
//! All of it goes through the `git` program, so that credentials, filters and attributes are the user's.

mod checkout;
mod diffs;
mod forge;
mod git;
mod include;
mod merge;
mod plan;
mod prune;
mod relay;
mod remote;
mod snapshot;
mod tree;
mod variables;
mod worktree;

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::{fmt, io};

pub(crate) use checkout::{Ceremony, Checkout, writable_for_git};
pub(crate) use forge::{Forges, Request};
pub(crate) use git::Git;
pub(crate) use merge::Source;
pub(crate) use plan::{Plan, uncommitted_in};
pub(crate) use tree::Tree;

use crate::config::BadInput;
use crate::model::{Edits, Fault, FaultKind, Layout, RunId, ScopeId, TreeRecord};

/// What went wrong, and how to mend it.
#[derive(Debug)]
pub(crate) struct Error {
    kind: FaultKind,
    message: String,
    fix: Option<String>,
}

type Result<T> = std::result::Result<T, Error>;

impl Error {
    fn new(message: impl Into<String>) -> Self {
        Self { kind: FaultKind::Workspace, message: message.into(), fix: None }
    }

    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |error| Self::new(format!("cannot use {}: {error}", path.display()))
    }

    fn fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Says which repository it is about, if it has a name.
    fn within(self, repo: Option<&str>) -> Self {
        Self {
            message: repo.iter().map(|it| format!("in `{it}`, ")).chain([self.message]).collect(),
            ..self
        }
    }

    pub fn is_for_want_of_a_remote(&self) -> bool {
        self.kind == FaultKind::NoRemote
    }

    fn of_kind(self, kind: FaultKind) -> Self {
        Self { kind, ..self }
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        self.fix.iter().try_for_each(|fix| write!(f, "; {fix}"))
    }
}

impl From<Error> for BadInput {
    fn from(Error { message, fix, .. }: Error) -> Self {
        Self::Plain { message, fix }
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        // These two are verdicts on the work, which a later step may mend.
        let is_error = ![FaultKind::Commit, FaultKind::MergeConflict].contains(&error.kind);
        Self { kind: error.kind, message: error.to_string(), is_error }
    }
}

/// Steps that share a tree take turns at its snapshots and commits.
pub(crate) type SharedTree = Arc<tokio::sync::Mutex<Tree>>;

pub(crate) struct Workspace {
    pub layout: Arc<Layout>,
    run: RunId,
    git: Git,
    trees: Mutex<Trees>,
}

#[derive(Default)]
struct Trees {
    all: BTreeMap<ScopeId, SharedTree>,
    /// Those that no step will run in again, and that may still be on disk.
    spent: Vec<ScopeId>,
}

impl Workspace {
    /// It touches nothing. Each tree is made when a step first needs it.
    pub fn open(
        run: &RunId,
        layout: Arc<Layout>,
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

    /// What these trees hold. Called with no tree locked, so that locks are never nested.
    pub async fn sources(&self, edits: &[Edits]) -> Result<Vec<Source>> {
        let mut sources = Vec::new();
        for edits in edits {
            let record = self.tree(edits.tree).lock().await.current().await?;
            let lost = || Error::new(format!("the files of `{}` are not here", edits.name));
            sources.push(Source { edits: edits.clone(), record: record.ok_or_else(lost)? });
        }
        Ok(sources)
    }

    /// Marks the tree of a branch or an item that has ended, for the next [`Self::sweep`].
    pub fn retire(&self, id: ScopeId) {
        let mut trees = self.trees();
        if id != ScopeId::ROOT && trees.all.contains_key(&id) {
            trees.spent.push(id);
        }
    }

    /// Frees the disk of retired trees. Their snapshots stay, and `cleanup` takes any that is left.
    pub async fn sweep(&self) {
        let spent = std::mem::take(&mut self.trees().spent);
        for tree in spent.into_iter().map(|id| self.tree(id)) {
            let mut tree = tree.lock().await;
            if tree.is_all_saved()
                && let Err(error) = tree.remove().await
            {
                tracing::warn!(%error, "a worktree is left");
            }
        }
    }
}

/// Any text, as one component of a ref or a path.
fn slug(text: &str) -> String {
    let words = text.split(|c: char| !c.is_alphanumeric() && c != '_').filter(|it| !it.is_empty());
    let slug = words.collect::<Vec<_>>().join("-");
    if slug.is_empty() { "run".to_owned() } else { slug[..slug.floor_char_boundary(60)].to_owned() }
}

/// Where a run's private refs are. No branch, tag or default refspec reaches them.
pub(crate) fn refs_of(run: &RunId) -> String {
    format!("refs/orchestra/{run}")
}
