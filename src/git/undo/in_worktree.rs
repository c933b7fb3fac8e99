//! Puts back the worktrees and the git branch of a run that never touched the user's folder.

use std::collections::BTreeSet;

use super::{RefChange, Undo, Undone};
use crate::git::worktree::Worktree;
use crate::git::{Error, Result, Workspace, merge};
use crate::model::{RepoSnapshot, ScopeId};

impl Workspace {
    pub(super) async fn undo_in_worktrees(&self, undo: &Undo<'_>) -> Result<Undone> {
        let tree = self.tree(ScopeId::ROOT);
        let mut tree = tree.lock().await;
        if !tree.is_in_place() {
            let message = "the run's worktree is gone, and the run did not change your folder";
            return Err(Error::new(message).fix("to drop its work, delete its git branch"));
        }
        tree.remove_stale_locks();
        let (mut undone, mut plans) = (Undone::default(), Vec::new());
        for worktree in &mut tree.worktrees {
            plans.push(plan(undo, worktree, &mut undone).await?);
        }
        if !undone.conflicts.is_empty() && !undo.plan.force {
            return Ok(Undone { conflicts: undone.conflicts, ..Undone::default() });
        }
        let is_undone = undo.snapshot_at(undo.plan.target) != undo.snapshot_at(u64::MAX);
        undo.record(is_undone)?;
        for (worktree, plan) in tree.worktrees.iter_mut().zip(plans) {
            let Some([found, wanted]) = plan else { continue };
            if found.files != wanted.files {
                let name = format!(
                    "{}/rescue/{}",
                    worktree.refs,
                    found.commit.get(..8).unwrap_or_default()
                );
                worktree.shared.set_ref(&name, &found.commit).await?;
                undone.saved_commits.push(found.commit.clone());
            }
            worktree.check_out(&found, &wanted).await?;
            if found.head != wanted.head {
                undone.refs.push(RefChange {
                    repository: undo.name_of(&worktree.path.join(".git")),
                    name: worktree.branch().unwrap_or_default(),
                    from: Some(found.head),
                    to: Some(wanted.head),
                });
            }
        }
        undone.warnings = tree.publish().await?;
        Ok(undone)
    }
}

/// Returns the worktree as it is, and as it should be.
async fn plan(
    undo: &Undo<'_>,
    worktree: &mut Worktree,
    undone: &mut Undone,
) -> Result<Option<[RepoSnapshot; 2]>> {
    let name = worktree.repo.name.clone();
    let at = |turn| undo.snapshot_at(turn).and_then(|it| it.get(&name));
    let left_at = undo.earlier.target().unwrap_or(u64::MAX);
    let (Some(target), Some(left)) = (at(undo.plan.target), at(left_at)) else { return Ok(None) };
    let found = worktree.capture(at(u64::MAX)).await?;
    let snapshots = undo.plan.snapshots.iter().filter_map(|it| it.repos.get(&name));
    let heads: BTreeSet<_> = snapshots.map(|it| &it.head).collect();
    if !heads.contains(&found.head) || worktree.tip_with_users_commits(false).await?.is_some() {
        let message =
            format!("{} has commits that no snapshot of the run has", worktree.repo.branch);
        return Err(
            Error::new(message).fix("use `git revert` there; the run did not change your folder")
        );
    }
    let by_run = changed_files(worktree, &target.files, &left.files, "").await?;
    let by_user = changed_files(worktree, &left.files, &found.files, "").await?;
    let differing = changed_files(worktree, &target.files, &found.files, "").await?;
    let shown = |file: &String| undo.name_of(&worktree.path.join(file));
    let both = by_run.intersection(&by_user).filter(|it| differing.contains(*it));
    let conflicts: Vec<_> = both.map(shown).collect();
    let mut files = target.files.clone();
    if conflicts.is_empty() && !by_user.is_empty() {
        files = merge::trees(worktree, [&left.files, &target.files, &found.files], "undo").await?.0;
    }
    undone.conflicts.extend(conflicts);
    undone
        .restored
        .extend(changed_files(worktree, &found.files, &files, "d").await?.iter().map(shown));
    undone
        .removed
        .extend(changed_files(worktree, &found.files, &files, "D").await?.iter().map(shown));
    let wanted = RepoSnapshot { files, ignored: found.ignored.clone(), ..target.clone() };
    Ok(Some([found, wanted]))
}

/// The files that differ between two git trees. `kinds` is a value for `--diff-filter`.
async fn changed_files(
    worktree: &Worktree,
    old: &str,
    new: &str,
    kinds: &str,
) -> Result<BTreeSet<String>> {
    let diff = worktree.shared.call("diff-tree -r -z --name-only");
    let filter = (!kinds.is_empty()).then(|| format!("--diff-filter={kinds}"));
    Ok(diff.args(filter).args([old, new]).names().await?.into_iter().collect())
}
