//! Diffs between snapshots, for display.

use std::path::Path;

use super::worktree::Worktree;
use super::{Error, Git, Result, Tree};
use crate::model::{Snapshot, WorkspaceLayout};

impl Tree {
    /// The name and the `git diff --stat` of each repository that differs from the run's base.
    pub async fn diffstat(&self) -> Result<Vec<(String, String)>> {
        let mut stats = Vec::new();
        for Worktree { repo, shared, .. } in self.worktrees.iter().filter(|it| !it.is_user_folder())
        {
            let Some(saved) = self.record.as_ref().and_then(|it| it.latest.get(&repo.name)) else {
                continue;
            };
            // The files in a fork of the user's folder include their own uncommitted work.
            let work = if repo.has_exact_snapshots { &saved.head } else { &saved.files };
            let stat = shared
                .call("diff --no-ext-diff --stat=70,50,12")
                .args([&repo.base, work])
                .text()
                .await?;
            if !stat.is_empty() {
                stats.push((repo.name.clone(), stat));
            }
        }
        Ok(stats)
    }
}

impl Git {
    /// The patch between two snapshots. `after` belongs to the run with the layout `other`, if any.
    pub async fn patch(
        &self,
        layout: &WorkspaceLayout,
        other: Option<&WorkspaceLayout>,
        home: &Path,
        [before, after]: [&Snapshot; 2],
    ) -> Result<String> {
        let mut patches = Vec::new();
        for repo in &layout.repos {
            let Some((before, after)) = before.get(&repo.name).zip(after.get(&repo.name)) else {
                return Err(Error::new("the runs are in different repositories"));
            };
            let local = self.fetch_commits(repo, home, &[&before.commit, &after.commit]).await?;
            let (git, name) = (self.of_repository(&local.git_dir), layout.name_of(repo, ""));
            let other = other.and_then(|it| it.repos.iter().find(|it| it.name == repo.name));
            let git = match other.filter(|it| it.snapshot_remote.is_none()) {
                Some(other) => git.with_objects_of(&other.git_dir),
                None => git,
            };
            let diff = git.call("diff-tree -r -p --no-renames --no-ext-diff --no-textconv");
            let diff =
                diff.args([format!("--src-prefix=a/{name}"), format!("--dst-prefix=b/{name}")]);
            patches.push(diff.args([&before.files, &after.files]).text().await?);
        }
        let lines = patches
            .iter()
            .flat_map(|patch| patch.lines())
            .filter(|line| !line.starts_with("index "));
        Ok(lines.collect::<Vec<_>>().join("\n"))
    }
}
