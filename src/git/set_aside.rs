//! Finds the work that a step has left behind with git: in a stash, on another git branch, or in
//! commits that HEAD has moved away from.

use std::collections::BTreeSet;
use std::path::PathBuf;

use super::refs::STASH;
use super::unsaved::list_of;
use super::{Checkout, Error, Result, Tree};
use crate::model::FaultKind;

impl Checkout<'_> {
    /// Fails if moving the run's git branch to `head` would take work off it.
    pub(super) async fn refuse_to_drop_commits(&self, head: &str) -> Result<()> {
        let Some(worktree) = self.worktree.filter(|it| it.branch().is_some()) else {
            return Ok(());
        };
        let (branch, folder) = (&worktree.repo.branch, self.root().display());
        let admin_folder = worktree.admin_folder()?;
        if ["rebase-merge", "rebase-apply"].iter().any(|it| admin_folder.join(it).exists()) {
            self.refuse_unmerged().await?;
            let error = Error::new(format!("a step has left a rebase of {branch} unfinished"));
            let fix = format!("run `git rebase --continue` or `--abort` in {folder}, and resume");
            return Err(error.fix(fix).of_kind(FaultKind::UnsavedWork));
        }
        let Some(tip) = self.new_tip().await? else { return Ok(()) };
        let dropped = self.dropped_paths(&worktree.repo.base, &tip, head).await?;
        if dropped.is_empty() {
            return Ok(());
        }
        let message = format!(
            "a step has moved HEAD away from the commits on {branch} that change {}",
            list_of(&Vec::from_iter(dropped))
        );
        let fix = format!(
            "run `git switch {branch}` in {folder}, or `git switch -C {branch}` to drop those \
             commits, and resume"
        );
        Err(Error::new(message).fix(fix).of_kind(FaultKind::UnsavedWork))
    }

    /// The files that the commits from `base` to `tip` change, and whose changes `head` lacks.
    async fn dropped_paths(&self, base: &str, tip: &str, head: &str) -> Result<BTreeSet<PathBuf>> {
        let shared = self.git.call("merge-base").args([tip, head]).optional_text().await?;
        let shared = shared.as_deref().unwrap_or(base);
        let of_run = self.changed_paths(&[base, tip]).await?;
        // A file that has changed on both sides counts as rewritten, as by an amended commit.
        let kept = self.changed_paths(&[shared]).await?;
        let mut dropped = self.changed_paths(&[shared, tip]).await?;
        dropped.retain(|path| of_run.contains(path) && !kept.contains(path));
        Ok(dropped)
    }

    /// The files that a stash or an unpushed git branch of the run changes, and that the run's own
    /// git branch is about to leave unchanged. They are relative to the root.
    pub(super) async fn files_set_aside(&self) -> Result<Vec<PathBuf>> {
        let Some(worktree) = self.worktree else { return Ok(Vec::new()) };
        let mut commits = String::new();
        for (name, commit) in worktree.side_work().await? {
            commits += &match name == STASH {
                true => self.git.call("rev-list --walk-reflogs refs/stash --").text().await?,
                false => commit,
            };
            commits.push('\n');
        }
        if commits.trim().is_empty() {
            return Ok(Vec::new());
        }
        let log = self.git.call(
            "log --stdin --format= --name-only --no-renames --root --diff-merges=first-parent \
             --no-show-signature --not HEAD --remotes --",
        );
        let mut paths = log.input(&commits).paths().await?;
        let staged = self.changed_paths(&["--cached", &worktree.repo.base]).await?;
        paths.retain(|path| !staged.contains(path));
        paths.sort();
        paths.dedup();
        Ok(paths)
    }

    async fn changed_paths(&self, sides: &[&str]) -> Result<BTreeSet<PathBuf>> {
        let diff = self.git.call("diff --name-only --no-renames --ignore-submodules=dirty");
        Ok(diff.args(sides.iter().copied()).arg("--").paths().await?.into_iter().collect())
    }
}

impl Tree {
    /// Fails if a step in this isolated tree has committed, and then checked out another commit. The
    /// tree has no git branch, so the join would take only what HEAD has.
    pub async fn refuse_abandoned_commits(&self) -> Result<()> {
        for worktree in &self.worktrees {
            let first = self.record.as_ref().and_then(|it| it.first.get(&worktree.repo.name));
            let reflog = worktree.admin_folder().map(|it| std::fs::read(it.join("logs/HEAD")));
            let (Some(first), Ok(Ok(reflog))) = (first, reflog) else { continue };
            for tip in commits_left_by_checkouts(&String::from_utf8_lossy(&reflog)) {
                // Work on a git branch or a tag is not lost. `files_set_aside` checks that.
                let holders = worktree.shared.call("for-each-ref --count=1 refs/heads refs/tags");
                if !holders.args(["--contains", tip]).text().await?.is_empty() {
                    continue;
                }
                let dropped =
                    Checkout::of(worktree).dropped_paths(&first.head, tip, "HEAD").await?;
                if !dropped.is_empty() {
                    let message = format!(
                        "a step has moved HEAD away from its commits that change {}",
                        list_of(&Vec::from_iter(dropped))
                    );
                    let fix = format!(
                        "run `git checkout {tip}` in {}, or `git reflog expire --expire=all HEAD` \
                         to drop those commits, and resume",
                        worktree.path.display()
                    );
                    return Err(Error::new(message).fix(fix).of_kind(FaultKind::UnsavedWork));
                }
            }
        }
        Ok(())
    }
}

/// The commits that were made in a worktree, and that a checkout then moved its HEAD away from.
fn commits_left_by_checkouts(reflog: &str) -> BTreeSet<&str> {
    let (mut made, mut left) = (BTreeSet::new(), BTreeSet::new());
    for (fields, action) in reflog.lines().filter_map(|line| line.split_once('\t')) {
        let mut ids = fields.split(' ');
        let (Some(old), Some(new)) = (ids.next(), ids.next()) else { continue };
        if action.starts_with("commit") {
            made.insert(new);
        } else if action.starts_with("checkout:") {
            left.extend(made.get(old).copied());
            left.remove(new);
        }
    }
    left
}
