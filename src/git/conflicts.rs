//! Tracks merge conflicts that leave no markers, as in a binary file or an edit against a delete.
//!
//! Snapshots hold the list, so it follows the files into forks, parallel branches and workers.
//! Each file is also unmerged in git's index, so that `git status` shows it and `git add`
//! resolves it. The user's own index is left alone, and there `touch` resolves it.

use std::collections::BTreeMap;
use std::path::Path;

use super::worktree::Worktree;
use super::{Error, Result};
use crate::model::{FileVersion, UnmarkedConflicts};

/// A file in the run's repository, whose time is that of the last conflict in the user's folder.
const CONFLICT_TIME_FILE: &str = "conflict-time";
const MERGED_STAGE: u8 = 0;
const OUR_STAGE: u8 = 2;

impl Worktree {
    /// The versions that a git tree holds of these paths.
    pub async fn versions_in(&self, tree: &str, paths: Vec<String>) -> Result<UnmarkedConflicts> {
        if paths.is_empty() {
            return Ok(UnmarkedConflicts::new());
        }
        let lines = self.shared.call("ls-tree -r -z --full-tree").arg(tree).names().await?;
        let mut all = merged_entries(&lines);
        Ok(paths.iter().filter_map(|path| all.remove_entry(path)).collect())
    }

    /// Replaces the worktree's conflicts with these.
    pub async fn set_conflicts(&mut self, conflicts: UnmarkedConflicts) -> Result<()> {
        let mut updates = String::new();
        for (path, version) in &conflicts {
            updates += &removal(path, version);
            updates += &entry(path, version, OUR_STAGE);
        }
        if self.is_user_folder() && !conflicts.is_empty() {
            let path = self.repo.git_dir.join(CONFLICT_TIME_FILE);
            std::fs::write(&path, "\n").map_err(Error::at(&path))?;
        } else {
            self.update_index(&updates).await?;
        }
        self.conflicts = conflicts;
        Ok(())
    }

    /// Drops the conflicts whose file has changed or has been staged. `files` is the git tree of the
    /// worktree as it is now. Returns whether git's index had to be changed.
    pub async fn drop_resolved_conflicts(&mut self, files: &str) -> Result<bool> {
        if self.conflicts.is_empty() {
            return Ok(false);
        }
        let current = self.versions_in(files, self.conflicts.keys().cloned().collect()).await?;
        if self.is_user_folder() {
            let time = |path: &Path| path.symlink_metadata().and_then(|it| it.modified()).ok();
            let conflict_time = time(&self.repo.git_dir.join(CONFLICT_TIME_FILE));
            self.conflicts.retain(|path, version| {
                current.get(path) == Some(&*version) && time(&self.path.join(path)) <= conflict_time
            });
            return Ok(false);
        }
        let staged = merged_entries(&self.git()?.call("ls-files -z --stage").names().await?);
        let (mut unresolved, mut updates) = (UnmarkedConflicts::new(), String::new());
        for (path, version) in &self.conflicts {
            let (on_disk, in_index) = (current.get(path), staged.get(path));
            if on_disk == Some(version) && in_index != Some(version) {
                unresolved.insert(path.clone(), version.clone());
            } else if in_index.is_none() {
                // Git refuses to commit while the file is unmerged.
                updates += &removal(path, version);
                updates.extend(on_disk.map(|version| entry(path, version, MERGED_STAGE)));
            }
        }
        self.update_index(&updates).await?;
        self.conflicts = unresolved;
        Ok(!updates.is_empty())
    }

    async fn update_index(&self, updates: &str) -> Result<()> {
        if updates.is_empty() {
            return Ok(());
        }
        self.git()?.call("update-index -z --index-info").input(updates).run().await
    }
}

/// Reads the output of `ls-files --stage` or `ls-tree`, and leaves out the unmerged files.
fn merged_entries(lines: &[String]) -> BTreeMap<String, FileVersion> {
    let mut entries = BTreeMap::new();
    for (fields, path) in lines.iter().filter_map(|line| line.split_once('\t')) {
        if let [mode, object, "0"] | [mode, "blob" | "commit", object] =
            fields.split(' ').collect::<Vec<_>>()[..]
        {
            let version = FileVersion { mode: mode.to_owned(), object: object.to_owned() };
            entries.insert(path.to_owned(), version);
        }
    }
    entries
}

fn entry(path: &str, version: &FileVersion, stage: u8) -> String {
    format!("{} {} {stage}\t{path}\0", version.mode, version.object)
}

/// An index entry that removes every stage of the path. Git requires an object id with mode 0, and
/// ignores it.
fn removal(path: &str, version: &FileVersion) -> String {
    format!("0 {}\t{path}\0", version.object)
}
