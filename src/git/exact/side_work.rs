//! Brings to the user's repository what isolated agents have put in git, apart from HEAD's commits.

use std::fs;
use std::path::Path;

use crate::git::run_repository::COPIED_REFS_FILE;
use crate::git::worktree::Worktree;
use crate::git::{Git, MergeSource, Result, Tree};

impl Tree {
    /// Call this after a join. Does nothing outside the user's folder. Returns warnings.
    pub async fn bring_side_work(&self, sources: &[MergeSource]) -> Vec<String> {
        let mut results = Vec::new();
        for worktree in self.worktrees.iter().filter(|it| it.is_user_folder()) {
            let Some(user) = worktree.own_git() else { continue };
            results.push(worktree.bring_stash(&user).await);
            results.push(worktree.bring_new_refs().await);
            for source in sources {
                let folder = self.layout.worktree(source.edits.tree, &worktree.repo);
                results.push(worktree.bring_submodule_commits(&user, &folder).await);
            }
        }
        results.into_iter().filter_map(Result::err).map(|it| it.to_string()).collect()
    }
}

impl Worktree {
    /// An agent's stash holds the user's uncommitted work too, which the join takes out of their folder.
    async fn bring_stash(&self, user: &Git) -> Result<()> {
        let known = stash_entries(user).await?;
        for (commit, message) in stash_entries(&self.shared).await? {
            if known.iter().all(|(it, _)| *it != commit) {
                user.fetch_objects(&self.repo.git_dir, &[&commit]).await?;
                let store = user.call("update-ref --create-reflog -m");
                store.args([message.as_str(), "refs/stash", commit.as_str()]).run().await?;
            }
        }
        Ok(())
    }

    /// Creates the new git branches and tags. Moves and deletes none of the user's.
    async fn bring_new_refs(&self) -> Result<()> {
        match fs::read_to_string(self.repo.git_dir.join(COPIED_REFS_FILE)) {
            Ok(copied) => self.shared.publish_refs(&self.repo, &copied, true).await,
            Err(_) => Ok(()),
        }
    }

    /// `source` is a merged worktree. It is still on disk if its submodules have new commits.
    async fn bring_submodule_commits(&self, user: &Git, source: &Path) -> Result<()> {
        if !source.is_dir() {
            return Ok(());
        }
        let gitlinks = user.gitlinks_in("HEAD").await;
        for submodule in user.submodules(&gitlinks, &self.repo.base).await? {
            let theirs = source.join(&submodule.path).join(".git");
            if !submodule.is_filled() || !theirs.exists() {
                continue;
            }
            let git = &submodule.git;
            let new = git.clone().with("GIT_DIR", &theirs).resolve("HEAD").await?;
            if let Some((old, new)) = git.resolve("HEAD").await?.zip(new)
                && old != new
            {
                git.fetch_objects(&theirs, &[&new]).await?;
                if git.is_ancestor(&old, &new).await? {
                    git.move_head_and_index(&old, &new).await?;
                }
            }
        }
        Ok(())
    }
}

/// The commit and the message of each stash entry, oldest first.
async fn stash_entries(git: &Git) -> Result<Vec<(String, String)>> {
    if git.resolve("refs/stash").await?.is_none() {
        return Ok(Vec::new());
    }
    let log = git.call("log -g --no-show-signature --format=%H%x09%gs refs/stash --");
    let log = log.text().await?;
    let entries = log.lines().rev().filter_map(|line| line.split_once('\t'));
    Ok(entries.map(|(commit, message)| (commit.to_owned(), message.to_owned())).collect())
}
