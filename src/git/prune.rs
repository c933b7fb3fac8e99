//! The git side of `cleanup`: finds work that exists only in a run, and removes the run's worktrees
//! and refs.

use std::path::Path;

use super::refs::STASH;
use super::run_repository::{exists, remove_folder};
use super::worktree::{Worktree, lock_repository};
use super::{Git, Result, Tree, Workspace, refs_of};
use crate::model::{Repo, RepoSnapshot, RunId, ScopeId};

/// The length of a run's id, which is the last component of its git branch's name.
const RUN_ID_LENGTH: usize = 12;

pub(super) fn is_run_branch(name: &str) -> bool {
    let last = name.rsplit('/').next().unwrap_or_default();
    last.len() == RUN_ID_LENGTH && last.chars().all(|c| c.is_ascii_hexdigit())
}

impl Tree {
    /// Checks the worktrees if they are on disk, and otherwise the latest snapshot. Writes nothing.
    async fn has_uncommitted_work(&mut self) -> Result<bool> {
        let record = self.record.clone();
        for worktree in &mut self.worktrees {
            let has_work = if worktree.is_in_place() {
                let git = worktree.git()?;
                let status = git
                    .call("status --porcelain --untracked-files=normal --ignore-submodules=none");
                // A nested repository counts as uncommitted work, because its commits exist only in
                // this worktree.
                let entries = git.call("ls-files -z --stage").names().await?;
                let links = entries
                    .iter()
                    .filter_map(|it| Some(it.strip_prefix("160000 ")?.split_once('\t')?.1));
                let has_nested =
                    links.into_iter().any(|it| worktree.path.join(it).join(".git").is_dir());
                has_nested || !status.text().await?.is_empty()
            } else if worktree.path.exists() {
                true
            } else if let Some(saved) =
                record.as_ref().and_then(|it| it.latest.get(&worktree.repo.name))
            {
                worktree.repo.git_dir.is_dir() && differs_from_head(worktree, saved).await?
            } else {
                false
            };
            if has_work {
                return Ok(true);
            }
        }
        Ok(false)
    }

    fn has_edits(&self) -> bool {
        self.record.as_ref().is_some_and(|it| it.is_behind || it.first != it.latest)
    }
}

async fn differs_from_head(worktree: &Worktree, saved: &RepoSnapshot) -> Result<bool> {
    let same =
        worktree.shared.call("diff-tree --quiet").args([&saved.head, &saved.files]).optional_text();
    Ok(same.await?.is_none())
}

/// Git with the user's refs and the objects of both repositories. It writes objects only to the
/// run's. `None` if the user's repository is gone.
fn refs_of_user(worktree: &Worktree) -> Option<Git> {
    let repo = &worktree.repo;
    let git_dir = repo.user_repository().filter(|it| it.join("HEAD").exists())?;
    let git = worktree.shared.of_repository(git_dir);
    if !(repo.is_private && exists(repo)) {
        return Some(git);
    }
    Some(git.with_objects_of(git_dir).with("GIT_OBJECT_DIRECTORY", repo.git_dir.join("objects")))
}

/// Whether the commit is on a ref other than a run's git branch, or its changes were squashed or
/// rebased into the base branch or the current branch.
async fn is_merged(git: &Git, repo: &Repo, commit: &str) -> Result<bool> {
    let containing_refs = git.call("for-each-ref --format=%(refname) --contains").args([
        commit,
        "refs/heads",
        "refs/remotes",
        "refs/tags",
    ]);
    if commit == repo.base || containing_refs.text().await?.lines().any(|name| !is_run_branch(name))
    {
        return Ok(true);
    }
    let bases = repo.base_branch.iter().filter(|it| !is_run_branch(it));
    let bases =
        bases.flat_map(|it| [format!("refs/heads/{it}"), format!("refs/remotes/origin/{it}")]);
    let current =
        git.call("symbolic-ref -q HEAD").optional_text().await?.filter(|it| !is_run_branch(it));
    for base in bases.chain(current) {
        let Some(tip) = git.resolve(&base).await? else { continue };
        let merged = git.call("merge-tree --write-tree").args([&tip, commit]).output().await?;
        if merged.code == 0
            && git
                .call("diff-tree --quiet")
                .args([&tip, merged.stdout.trim()])
                .optional_text()
                .await?
                .is_some()
        {
            return Ok(true);
        }
    }
    Ok(false)
}

impl Workspace {
    /// The run's own tree, and any other that has a record or a folder.
    pub(super) fn known_trees(&self) -> Vec<ScopeId> {
        let siblings = self
            .layout
            .folder
            .parent()
            .and_then(|it| it.read_dir().ok())
            .into_iter()
            .flatten()
            .flatten();
        let on_disk = siblings.filter_map(|entry| {
            entry
                .file_name()
                .to_str()?
                .strip_prefix(&format!("{}-", self.run))?
                .parse()
                .ok()
                .map(ScopeId::nth)
        });
        let mut ids: Vec<_> = on_disk.chain([ScopeId::ROOT]).collect();
        ids.extend(self.trees().all.keys());
        ids.sort();
        ids.dedup();
        ids
    }

    pub fn is_on_disk(&self) -> bool {
        self.known_trees().into_iter().any(|id| self.layout.folder_of(id).exists())
    }

    /// Describes work that is in no commit of the run's git branch, if any. `is_wanted` says
    /// whether the edits of a parallel branch or an item might still be merged.
    pub async fn uncommitted_work(
        &self,
        is_wanted: impl Fn(ScopeId) -> bool,
    ) -> Result<Option<String>> {
        for id in self.known_trees().into_iter().filter(|&id| !self.layout.is_user_folder(id)) {
            let tree = self.tree(id);
            let mut tree = tree.lock().await;
            let (is_root, path) = (id == ScopeId::ROOT, self.layout.path(id));
            if tree.holds_unsaved() || (is_root && tree.has_uncommitted_work().await?) {
                return Ok(Some(if path.exists() {
                    format!("uncommitted work in {}", path.display())
                } else {
                    "uncommitted work in its snapshots".to_owned()
                }));
            } else if !is_root && is_wanted(id) && tree.has_edits() {
                return Ok(Some("a branch's edits that no join has merged".to_owned()));
            }
        }
        Ok(None)
    }

    /// Describes commits that exist only in this run, if any. A git branch that the user has
    /// deleted is not reported.
    pub async fn unmerged_commits(&self, has_succeeded: bool) -> Result<Option<String>> {
        for repo in self.layout.repos.iter().filter(|repo| self.layout.is_in_place && exists(repo))
        {
            if let Some(gone) = repo.user_git_dir.as_ref().filter(|it| !it.join("HEAD").exists()) {
                return Ok(Some(format!(
                    "the only copy of {}, which `undo` restores",
                    gone.display()
                )));
            }
        }
        let tree = self.tree(ScopeId::ROOT);
        let tree = tree.lock().await;
        for worktree in tree.worktrees.iter().filter(|it| !it.repo.branch.is_empty()) {
            let (own, repo) = (&worktree.shared, &worktree.repo);
            let branch = format!("refs/heads/{}", repo.branch);
            let unmerged = Some(format!("the unmerged branch {}", repo.branch));
            let Some(git) = &refs_of_user(worktree) else {
                // Without the user's repository, the run's has the only copy.
                let is_only_copy = repo.is_private && exists(repo);
                if is_only_copy && own.resolve(&branch).await?.is_some_and(|it| it != repo.base) {
                    return Ok(unmerged);
                }
                continue;
            };
            if worktree.has_unpublished_commits().await?
                && let Some(tip) = own.resolve(&branch).await?
                && !is_merged(git, repo, &tip).await?
            {
                return Ok(unmerged);
            }
            for (name, commit) in worktree.side_work().await? {
                // A stash can hold untracked files, which a merge does not look at.
                if name == STASH || !is_merged(git, repo, &commit).await? {
                    return Ok(Some(format!("{name} in {}", repo.git_dir.display())));
                }
            }
            let Some(tip) = git.resolve(&branch).await? else { continue };
            if !is_merged(git, repo, &tip).await? {
                return Ok(unmerged);
            } else if has_succeeded || (repo.is_private && !exists(repo)) {
                continue;
            }
            let saved = tree.record.as_ref().and_then(|it| it.latest.get(&worktree.repo.name));
            if let Some(head) = saved.map(|it| &it.head).filter(|head| **head != tip)
                && !is_merged(git, repo, head).await?
            {
                return Ok(Some(format!("the unmerged commit {head}")));
            } else if let Some(name) =
                own.refs_under(&format!("{}/rescue", worktree.refs)).await?.pop()
            {
                return Ok(Some(format!("what a crash left, in {name}")));
            }
        }
        Ok(None)
    }

    /// Publishes what has been committed in the worktrees since the run stopped.
    pub async fn publish_late_work(&self) -> Result<()> {
        self.tree(ScopeId::ROOT).lock().await.publish().await?;
        self.publish_users_refs().await
    }

    pub async fn remove_worktrees(&self) -> Result<()> {
        for id in self.known_trees() {
            self.tree(id).lock().await.remove().await?;
            remove_folder(&self.layout.folder_of(id))?;
        }
        Ok(())
    }

    /// Removes the run's git branches and private refs. Git refuses to delete a branch that the
    /// user has checked out.
    pub async fn remove_refs(&self) -> Result<()> {
        for repo in &self.layout.repos {
            let git_dir = repo.user_repository().filter(|it| it.join("HEAD").exists());
            let Some(git_dir) = git_dir else { continue };
            let (git, branch) =
                (self.git.of_repository(git_dir), format!("refs/heads/{}", repo.branch));
            if !repo.branch.is_empty() && git.resolve(&branch).await?.is_some() {
                let _lock = lock_repository(git_dir).await;
                git.call("branch -q -D --").arg(&repo.branch).run().await?;
            }
            git.remove_refs_of(&self.run).await?;
        }
        Ok(())
    }
}

impl Git {
    pub(super) async fn remove_refs_of(&self, run: &RunId) -> Result<()> {
        let commands: String = self
            .refs_under(&refs_of(run))
            .await?
            .iter()
            .map(|it| format!("delete {it}\n"))
            .collect();
        self.call("update-ref --stdin").input(&commands).run().await
    }

    /// Removes the private refs that a `pull_request` node left in the user's own checkout, if that
    /// still exists.
    pub async fn remove_checkout_refs(&self, run: &RunId, checkout: &Path) {
        if checkout.ancestors().any(|it| it.join(".git").exists()) {
            let _ = self.at(checkout).remove_refs_of(run).await;
        }
    }
}
