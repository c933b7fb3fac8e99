//! A run's worktrees and their snapshots, as they are recorded.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::{Fault, NodeId, RunId, ScopeId, Timestamp, Values};

/// The location of a run's worktrees. A *tree* is a set with one worktree for each repository. The
/// run has one tree, and each isolated parallel branch or item has another, identified by its
/// scope.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct WorkspaceLayout {
    /// The folder of the run's own tree. The other trees are its siblings.
    pub folder: PathBuf,
    pub repos: Vec<Repo>,
    /// The run's own tree is the user's folder, and nothing is stored at `folder`. The first
    /// repository holds the steps' working folder.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_in_place: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Repo {
    pub name: String,
    /// The root of the user's own checkout.
    pub checkout: PathBuf,
    /// The git folder that holds the run's snapshots, and that its worktrees belong to.
    pub git_dir: PathBuf,
    /// `git_dir` is the run's own repository. Otherwise it is the user's, as in runs of the first
    /// release, or a worker's clone.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub is_private: bool,
    /// The user's git folder, if they have one and the run's repository is private.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub user_git_dir: Option<PathBuf>,
    /// The `git_dir` of a fork's parent, whose objects the fork's repository starts with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub parent_git_dir: Option<PathBuf>,
    /// The subfolder that the user named or started in, relative to the repository root.
    pub prefix: PathBuf,
    pub branch: String,
    /// The commit that the run started from.
    pub base: String,
    /// The git branch that was checked out when the run started.
    pub base_branch: Option<String>,
    /// The user's uncommitted files that are copied into the worktree, relative to the repository
    /// root.
    pub included: Vec<String>,
    /// The included files that git does not ignore. The run's commits contain them.
    pub borrowed: Vec<String>,
    /// Set for a run on workers. `checkout` and `git_dir` then refer to the latest worker's clone.
    #[serde(rename = "relay", default, skip_serializing_if = "Option::is_none")]
    pub snapshot_remote: Option<SnapshotRemote>,
    /// Snapshots hold each file's bytes as they are on disk, without git's conversions. Set for a
    /// run in the user's folder, and for its forks.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub has_exact_snapshots: bool,
    /// The ignored paths in the user's folder that are too large for snapshots. Only the process
    /// that starts the run needs them, to link them into the backup.
    #[serde(skip)]
    pub large_ignored: Vec<PathBuf>,
}

impl Repo {
    /// The folder that holds a run's repositories. It is apart from the run's folder, which must hold
    /// no secret.
    pub fn folder_of_run(home: &Path, run: &RunId) -> PathBuf {
        Self::folder_of_runs(home).join(&run.0)
    }

    pub fn folder_of_runs(home: &Path) -> PathBuf {
        home.join("git")
    }

    /// Gives the run a repository of its own. Until then, `git_dir` is the user's git folder, that of
    /// a fork's parent, or empty if there is neither.
    pub fn use_private_repository(&mut self, home: &Path, run: &RunId) {
        let own = Self::folder_of_run(home, run).join(format!("{}.git", self.name));
        let earlier = Some(std::mem::replace(&mut self.git_dir, own));
        let earlier = earlier.filter(|it| !it.as_os_str().is_empty());
        match self.is_private {
            true => self.parent_git_dir = earlier,
            false => self.user_git_dir = earlier,
        }
        self.is_private = true;
    }

    /// The git folder that has the run's git branch for the user.
    pub fn user_repository(&self) -> Option<&Path> {
        if self.is_private { self.user_git_dir.as_deref() } else { Some(&self.git_dir) }
    }

    /// The common git folder that the git commands of steps use in a worktree.
    pub fn steps_git_dir(&self) -> PathBuf {
        if self.is_private { self.git_dir.join("steps") } else { self.git_dir.clone() }
    }
}

/// The remote through which a repository's snapshots pass from one machine to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct SnapshotRemote {
    pub address: String,
    /// The prefix of the run's refs on the remote.
    pub refs: String,
    /// A commit on top of the base that adds the `borrowed` files.
    pub seed: String,
}

impl WorkspaceLayout {
    pub fn syncs_snapshots(&self) -> bool {
        self.repos.iter().any(|repo| repo.snapshot_remote.is_some())
    }

    /// `ORCHESTRA_HOME`, for a run on this machine.
    pub fn home(&self) -> &Path {
        self.folder.ancestors().nth(2).unwrap_or(&self.folder)
    }

    pub fn is_user_folder(&self, tree: ScopeId) -> bool {
        self.is_in_place && tree == ScopeId::ROOT
    }

    /// The folder that Orchestra makes for the tree. It is never the user's.
    pub fn folder_of(&self, tree: ScopeId) -> PathBuf {
        let mut folder = self.folder.clone().into_os_string();
        if tree != ScopeId::ROOT {
            folder.push(format!("-{tree}"));
        }
        folder.into()
    }

    pub fn worktree(&self, tree: ScopeId, repo: &Repo) -> PathBuf {
        match self.is_user_folder(tree) {
            true => repo.checkout.clone(),
            false => self.folder_of(tree).join(&repo.name),
        }
    }

    /// The tree's only worktree, or the folder that contains its worktrees if there are several.
    pub fn path(&self, tree: ScopeId) -> PathBuf {
        match self.repos.as_slice() {
            [first, ..] if self.is_in_place => self.worktree(tree, first),
            [only] => self.worktree(tree, only),
            _ => self.folder_of(tree),
        }
    }

    /// The working folder of the steps that run in the tree.
    pub fn workdir(&self, tree: ScopeId) -> PathBuf {
        match self.repos.as_slice() {
            [first, others @ ..] if self.is_in_place || others.is_empty() => {
                self.worktree(tree, first).iter().chain(&first.prefix).collect()
            }
            _ => self.folder_of(tree),
        }
    }

    /// The path of a repository's file, relative to [`Self::path`].
    pub fn name_of(&self, repo: &Repo, file: &str) -> String {
        if self.repos.len() == 1 { file.to_owned() } else { format!("{}/{file}", repo.name) }
    }

    pub fn context(&self, tree: ScopeId) -> Values {
        let mut values = Values::new();
        if self.is_in_place {
            return values;
        }
        let mut describe = |prefix: &str, path: PathBuf, repo: &Repo| {
            values.insert(format!("{prefix}.path"), path.display().to_string().into());
            values.insert(format!("{prefix}.branch"), repo.branch.as_str().into());
            values.insert(format!("{prefix}.base"), repo.base.as_str().into());
        };
        if let Some(first) = self.repos.first() {
            describe("workspace", self.path(tree), first);
        }
        if self.repos.len() > 1 {
            for repo in &self.repos {
                describe(
                    &format!("workspace.repos.{}", repo.name),
                    self.worktree(tree, repo),
                    repo,
                );
            }
        }
        values
    }
}

/// One worktree at one moment, as git objects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct RepoSnapshot {
    /// A commit whose git tree is `files`. Its parents keep the other objects and earlier snapshots
    /// from being garbage collected.
    pub commit: String,
    pub head: String,
    pub files: String,
    /// The git index, written as a git tree. `None` while the index has a conflict.
    pub staged: Option<String>,
    /// The folders with no file in `files`. Git cannot record empty folders.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub empty: Vec<String>,
    #[serde(default, skip_serializing_if = "UnmarkedConflicts::is_empty")]
    pub conflicts: UnmarkedConflicts,
    /// A commit with the ignored files that are kept. It is apart from `commit`, so that they are
    /// never pushed or shown in a diff.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ignored: Option<String>,
    #[serde(default, skip_serializing_if = "SubmoduleSnapshots::is_empty")]
    pub submodules: SubmoduleSnapshots,
}

/// The submodules that differ from the run's base, by their paths from the repository root.
pub(crate) type SubmoduleSnapshots = BTreeMap<String, SubmoduleEdits>;

/// One submodule at one moment. `base`, `head` and `files` are objects of the submodule.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct SubmoduleEdits {
    /// The commit that it was filled with, if any.
    pub base: Option<String>,
    pub head: Option<String>,
    pub files: String,
    /// A commit in the run's repository. Its only file is a pack of the objects that `base` lacks.
    pub pack: String,
}

/// A period in which a run's steps changed a tree.
#[derive(Clone, Debug)]
pub(crate) struct WorkPeriod {
    pub before: Snapshot,
    pub after: Snapshot,
    /// Set if the run crashed in the period, so that the user may have worked in it too, until this
    /// time.
    pub shared_until: Option<Timestamp>,
}

/// The unresolved merge conflicts that have no markers: each path, with the version that the merge
/// left there.
pub(crate) type UnmarkedConflicts = BTreeMap<String, FileVersion>;

/// A file's git mode and object id.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct FileVersion {
    pub mode: String,
    pub object: String,
}

/// The snapshot of each worktree in a tree, by repository name.
pub(crate) type Snapshot = Arc<BTreeMap<String, RepoSnapshot>>;

/// The recorded snapshots of one tree.
#[derive(Clone, Debug)]
pub(crate) struct TreeRecord {
    /// The snapshot at creation. The tree's edits are measured from it.
    pub first: Snapshot,
    pub latest: Snapshot,
    /// A snapshot failed, so the files may have changed since `latest`.
    pub is_behind: bool,
}

impl TreeRecord {
    pub fn after(earlier: Option<&Self>, snapshot: &Snapshot) -> Self {
        let first = earlier.map_or(snapshot, |it| &it.first).clone();
        Self { first, latest: snapshot.clone(), is_behind: false }
    }
}

/// The tree of a parallel branch or item, with the name to use in conflict markers.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Edits {
    pub name: String,
    pub tree: ScopeId,
}

/// The result of merging the members of `node`'s fan-out into the tree of `scope`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Merged {
    pub scope: ScopeId,
    pub node: NodeId,
    pub edits: Vec<Edits>,
    pub conflicts: Vec<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<Fault>,
}

/// The state of a `must_write` path at the node's first visit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Baseline {
    /// Relative to the workspace root.
    pub path: String,
    /// Changes when the workspace is rebuilt, after which `metadata` no longer applies.
    pub generation: String,
    /// A digest of the times, sizes and inodes of the files under the path.
    pub metadata: String,
    /// A digest of the files' content. Set only in a worktree.
    pub content: Option<String>,
    /// The path is known to have been written since the first visit.
    pub is_written: bool,
}
