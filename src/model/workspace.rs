//! A run's worktrees and their snapshots, as they are recorded.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fault, NodeId, ScopeId, Values};

/// Where a run's worktrees are. A *tree* is one worktree of each repository; the run has one, and
/// so has each isolated branch or item, by its scope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Layout {
    /// It holds the run's own tree. The others stand beside it.
    pub folder: PathBuf,
    pub repos: Vec<Repo>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repo {
    pub name: String,
    /// The root of the user's own.
    pub checkout: PathBuf,
    /// What all its worktrees share.
    pub git_dir: PathBuf,
    /// The folder in it that the user named, or was in.
    pub prefix: PathBuf,
    pub branch: String,
    /// The commit that the run started from, and the branch that was there.
    pub base: String,
    pub base_branch: Option<String>,
    /// The user's uncommitted files that are copied in, from its root.
    pub included: Vec<String>,
    /// Those of them that git does not ignore, and so that the run's commits take in.
    pub borrowed: Vec<String>,
    /// Of a run on workers, whose `checkout` and `git_dir` are the latest worker's copy.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub relay: Option<Relay>,
}

/// The remote through which a repository's snapshots pass from one machine to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Relay {
    pub address: String,
    /// Where the run's refs are, there.
    pub refs: String,
    /// A commit on the base, with the borrowed files.
    pub seed: String,
}

impl Layout {
    pub fn is_relayed(&self) -> bool {
        self.repos.iter().any(|repo| repo.relay.is_some())
    }

    pub fn folder_of(&self, tree: ScopeId) -> PathBuf {
        let mut folder = self.folder.clone().into_os_string();
        if tree != ScopeId::ROOT {
            folder.push(format!("-{tree}"));
        }
        folder.into()
    }

    pub fn worktree(&self, tree: ScopeId, repo: &Repo) -> PathBuf {
        self.folder_of(tree).join(&repo.name)
    }

    /// The one worktree, or the folder that holds several.
    pub fn path(&self, tree: ScopeId) -> PathBuf {
        match self.repos.as_slice() {
            [only] => self.worktree(tree, only),
            _ => self.folder_of(tree),
        }
    }

    /// Where steps run.
    pub fn workdir(&self, tree: ScopeId) -> PathBuf {
        match self.repos.as_slice() {
            [only] => self.worktree(tree, only).iter().chain(&only.prefix).collect(),
            _ => self.folder_of(tree),
        }
    }

    /// A file of a repository, from [`Self::path`].
    pub fn name_of(&self, repo: &Repo, file: &str) -> String {
        if self.repos.len() == 1 { file.to_owned() } else { format!("{}/{file}", repo.name) }
    }

    pub fn context(&self, tree: ScopeId) -> Values {
        let mut values = Values::new();
        let mut describe = |family: &str, path: PathBuf, repo: &Repo| {
            values.insert(format!("{family}.path"), path.display().to_string().into());
            values.insert(format!("{family}.branch"), repo.branch.as_str().into());
            values.insert(format!("{family}.base"), repo.base.as_str().into());
        };
        self.repos.iter().take(1).for_each(|first| describe("workspace", self.path(tree), first));
        for repo in self.repos.iter().filter(|_| self.repos.len() > 1) {
            describe(&format!("workspace.repos.{}", repo.name), self.worktree(tree, repo), repo);
        }
        values
    }
}

/// One worktree at one moment, as git objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Saved {
    /// Its tree is `files`, and through its parents it keeps the rest, and earlier snapshots, alive.
    pub commit: String,
    pub head: String,
    pub files: String,
    /// The index, as a tree. None while it holds a conflict.
    pub staged: Option<String>,
    /// The folders that hold no file of `files`, which git cannot record.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty: Vec<String>,
}

/// By repository.
pub(crate) type Snapshot = Arc<BTreeMap<String, Saved>>;

/// What the log knows of a tree.
#[derive(Clone, Debug)]
pub(crate) struct TreeRecord {
    /// As it was made, which is what its edits are measured from.
    pub first: Snapshot,
    pub latest: Snapshot,
    /// Its files may have changed since, because a snapshot failed.
    pub is_behind: bool,
}

impl TreeRecord {
    pub fn after(earlier: Option<&Self>, snapshot: &Snapshot) -> Self {
        let first = earlier.map_or(snapshot, |it| &it.first).clone();
        Self { first, latest: snapshot.clone(), is_behind: false }
    }
}

/// A branch's or an item's tree, with the name that conflict markers give it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edits {
    pub name: String,
    pub tree: ScopeId,
}

/// What came of bringing edits into the tree of the walk `scope`, at the fork of `node`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Merged {
    pub scope: ScopeId,
    pub node: NodeId,
    pub edits: Vec<Edits>,
    pub conflicts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}
