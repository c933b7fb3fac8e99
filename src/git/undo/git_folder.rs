//! Puts back the refs, the stash, the index and the other files of one git folder.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::Path;

use super::git_state::{GitHistory, GitState, HEAD, STASH, SYMBOLIC, git_in};
use super::history::Difference;
use super::{RefChange, Undo, Undone};
use crate::git::backup::RepositoryBackup;
use crate::git::{Error, Git, Result, disk};

/// Refs that come back if the run deleted them, and are otherwise left: they mirror a remote, or
/// belong to other runs.
const SHARED_REFS: [&str; 4] =
    ["refs/remotes/", "refs/prefetch/", "refs/orchestra/", "refs/heads/orchestra/"];
/// The folders in which git keeps an operation that is under way, as it does in `MERGE_HEAD`.
const OPERATION_FOLDERS: [&str; 3] = ["rebase-merge", "rebase-apply", "sequencer"];

type RefDifference = Difference<String, String>;

pub(super) struct GitFolderUndo<'a> {
    undo: &'a Undo<'a>,
    backup: &'a RepositoryBackup,
    history: GitHistory,
    git: Git,
}

impl<'a> GitFolderUndo<'a> {
    pub async fn plan(undo: &'a Undo<'a>, backup: &'a RepositoryBackup) -> Self {
        let history = GitHistory::read(undo.git, backup, undo.plan.target).await;
        Self { undo, backup, history, git: git_in(undo.git, &backup.git_folder, &backup.own) }
    }

    pub fn undoes_anything(&self) -> bool {
        self.history.undoes_anything()
    }

    pub async fn apply(&self, undone: &mut Undone) -> Result<()> {
        let (folder, history) = (&self.backup.git_folder, &self.history);
        if !history.is_readable_now && history.to_rebuild_from.is_none() {
            return Ok(());
        }
        self.backup.restore_objects().map_err(Error::at(folder))?;
        if let Some(state) = &history.to_rebuild_from {
            self.backup.restore_whole(state).map_err(Error::at(folder))?;
            undone.repositories.push(self.undo.name_of(folder));
        }
        self.remove_stale_locks();
        let (changes, is_head_kept) = self.plan_refs(undone).await?;
        let mut refs = history.latest.refs.clone();
        for change in &changes {
            match &change.wanted {
                Some(value) => refs.insert(change.key.clone(), value.clone()),
                None => refs.remove(&change.key),
            };
        }
        let (updated, deleted): (Vec<_>, Vec<_>) =
            changes.iter().partition(|it| it.wanted.is_some());
        // Deleting comes first, since `refs/heads/a/b` is in the way of `refs/heads/a`.
        self.write_refs(&deleted).await?;
        self.restore_files(&refs, is_head_kept).map_err(Error::at(folder))?;
        self.write_refs(&updated).await?;
        for Difference { key, wanted, found, .. } in changes {
            undone.refs.push(self.ref_change(key, found, wanted));
        }
        self.restore_stash(undone).await?;
        if !is_head_kept && self.restore_index().await? {
            undone.indexes.push(self.undo.name_of(folder));
        }
        Ok(())
    }

    fn ref_change(&self, name: String, from: Option<String>, to: Option<String>) -> RefChange {
        RefChange { repository: self.undo.name_of(&self.backup.git_folder), name, from, to }
    }

    /// Removes the locks of a git command that was killed in the middle of a call.
    fn remove_stale_locks(&self) {
        let (common, own) =
            (&self.backup.git_folder, self.backup.git_folder.join(&self.backup.own));
        let branch = self.history.latest.branch().map(|it| common.join(format!("{it}.lock")));
        let locks =
            [own.join("index.lock"), own.join("HEAD.lock"), common.join("packed-refs.lock")];
        for lock in locks.into_iter().chain(branch) {
            if self.undo.last_call.is_some_and(|call| call.has_changed(&lock)) {
                let _ = fs::remove_file(lock);
            }
        }
    }

    /// Chooses the refs to put back. Also returns whether HEAD stays where the user has put it.
    async fn plan_refs(&self, undone: &mut Undone) -> Result<(Vec<RefDifference>, bool)> {
        let (latest, elsewhere) = (&self.history.latest, self.branches_of_other_worktrees());
        let mut all = self
            .history
            .refs
            .differences(self.undo.earlier.is_undone, |it| latest.refs.get(it).cloned());
        all.retain(|it| {
            let is_shared = SHARED_REFS.iter().any(|prefix| it.key.starts_with(prefix));
            it.found.is_none() || !(is_shared || elsewhere.contains(&it.key))
        });
        let is_kept = |name: &str| all.iter().any(|it| it.key == name && it.has_users_change);
        let branch = latest.branch().unwrap_or(HEAD);
        // An interrupted `undo` may have put the git branch back, and not yet HEAD.
        let is_half_undone = [HEAD, branch]
            .into_iter()
            .zip(latest.head())
            .all(|(name, value)| self.history.refs.has_seen(&name.to_owned(), &value));
        let has_users_head = !self.history.heads.contains(&latest.head()) && !is_half_undone;
        let is_head_kept = is_kept(HEAD) || is_kept(branch) || has_users_head;
        let deleted = all.iter().filter(|it| it.wanted.is_none() && !it.has_users_change);
        let deleted: BTreeSet<_> = deleted.map(|it| it.key.clone()).collect();
        let mut changes = Vec::new();
        for change in all {
            let is_inside = |outer: &str, inner: &str| Path::new(inner).starts_with(outer);
            let is_blocked =
                change.found.is_none()
                    && latest.refs.keys().filter(|it| !deleted.contains(*it)).any(|other| {
                        is_inside(other, &change.key) || is_inside(&change.key, other)
                    });
            let is_checked_out = change.key == HEAD || change.key == branch;
            if change.has_users_change || is_blocked || (is_head_kept && is_checked_out) {
                changes.extend(self.keep(&change, undone).await);
            } else {
                changes.push(change);
            }
        }
        Ok((changes, is_head_kept))
    }

    /// Reports a ref that stays as the user has it. If the run had dropped commits from it, returns a
    /// new ref for them.
    async fn keep(&self, change: &RefDifference, undone: &mut Undone) -> Option<RefDifference> {
        let RefDifference { key, wanted, found, has_users_change } = change;
        if found.is_none() && *has_users_change {
            return None;
        }
        undone.kept_refs.push(self.ref_change(key.clone(), found.clone(), wanted.clone()));
        let wanted = wanted.as_ref().filter(|it| !it.starts_with(SYMBOLIC))?;
        if found.is_some() && self.git.is_ancestor(wanted, key).await.unwrap_or(false) {
            return None;
        }
        let name = if key == HEAD { "refs/heads/detached" } else { key.as_str() };
        let key = format!("{name}-before-{}", self.undo.run);
        let is_new = !self.history.latest.refs.contains_key(&key);
        is_new.then(|| Difference {
            key,
            wanted: Some(wanted.clone()),
            found: None,
            has_users_change: false,
        })
    }

    fn branches_of_other_worktrees(&self) -> BTreeSet<String> {
        let common = &self.backup.git_folder;
        let linked = disk::entries(&common.join("worktrees")).map(|it| it.path());
        let others =
            linked.chain([common.clone()]).filter(|it| *it != common.join(&self.backup.own));
        let heads = others.filter_map(|it| fs::read_to_string(it.join(HEAD)).ok());
        heads.filter_map(|it| Some(it.trim().strip_prefix(SYMBOLIC)?.to_owned())).collect()
    }

    async fn write_refs(&self, changes: &[&RefDifference]) -> Result<()> {
        let message = format!("orchestra undo {}", self.undo.run);
        let (mut commands, mut symbolic) = (String::new(), Vec::new());
        for Difference { key, wanted, .. } in changes {
            match wanted.as_deref().map(|it| (it, it.strip_prefix(SYMBOLIC))) {
                None => commands.push_str(&format!("delete {key}\n")),
                Some((_, Some(target))) => symbolic.push([key.as_str(), target]),
                // Git refuses to change HEAD and the branch that it names in one transaction.
                Some((id, None)) if key == HEAD => {
                    let update = self.git.call("update-ref --no-deref -m").arg(&message);
                    update.args([HEAD, id]).run().await?;
                }
                Some((id, None)) => commands.push_str(&format!("update {key} {id}\n")),
            }
        }
        if !commands.is_empty() {
            let update = self.git.call("update-ref --no-deref --stdin -m").arg(&message);
            update.input(&commands).run().await?;
        }
        for names in symbolic {
            self.git.call("symbolic-ref -m").arg(&message).args(names).run().await?;
        }
        let deleted = changes.iter().filter(|it| it.wanted.is_none());
        for branch in deleted.filter_map(|it| it.key.strip_prefix("refs/heads/")) {
            // This fails if the branch had no upstream.
            let remove = self.git.call("config --local --remove-section");
            remove.arg(format!("branch.{branch}")).output().await?;
        }
        Ok(())
    }

    /// Puts back the files that are neither refs nor the index. `refs` are those that there will be.
    fn restore_files(
        &self,
        refs: &BTreeMap<String, String>,
        is_head_kept: bool,
    ) -> std::io::Result<()> {
        let latest = &self.history.latest;
        let changes = self
            .history
            .files
            .differences(self.undo.earlier.is_undone, |it| latest.files.get(it).cloned());
        for Difference { key, wanted, found, has_users_change } in changes {
            let path = self.backup.git_folder.join(&key);
            let is_put_back = match kind_of(&key, &self.backup.own) {
                FileKind::Reflog(name) => {
                    if let Some(wanted) = wanted.as_ref().filter(|_| refs.contains_key(&name)) {
                        restore_reflog(&wanted.path, &path)?;
                    }
                    false
                }
                FileKind::WrittenByGit => false,
                FileKind::Operation => !has_users_change && !is_head_kept,
                FileKind::Info => !has_users_change,
                FileKind::Other => !has_users_change && found.is_none(),
            };
            match wanted {
                Some(wanted) if is_put_back => disk::copy(&wanted.path, &path)?,
                None if is_put_back => disk::remove(&path)?,
                _ => {}
            }
        }
        for name in OPERATION_FOLDERS {
            let _ = fs::remove_dir(self.backup.git_folder.join(&self.backup.own).join(name));
        }
        Ok(())
    }

    /// Appends the wanted entries, and only then drops the old ones, so that an interruption loses none.
    async fn restore_stash(&self, undone: &mut Undone) -> Result<()> {
        let found = &self.history.latest.stash;
        let mut wanted = self.history.latest.stash_by_commit();
        for change in self
            .history
            .stash
            .differences(self.undo.earlier.is_undone, |id| wanted.get(id).cloned())
        {
            match change.wanted {
                Some(message) if change.found.is_none() => {
                    wanted.insert(change.key.clone(), message);
                    undone.refs.push(self.ref_change(STASH.to_owned(), None, Some(change.key)));
                }
                None if !change.has_users_change => {
                    wanted.remove(&change.key);
                    undone.refs.push(self.ref_change(STASH.to_owned(), Some(change.key), None));
                }
                _ => {}
            }
        }
        let has_changes = wanted != self.history.latest.stash_by_commit();
        let order = self.history.stash_order.iter();
        let ordered: Vec<_> = order.filter_map(|id| wanted.get_key_value(id)).collect();
        // An interrupted `undo` can leave the right entries in the wrong order.
        let is_in_order = found.iter().map(|(id, _)| id).eq(ordered.iter().map(|(id, _)| *id));
        if is_in_order || !(has_changes || self.history.stash.undoes_anything()) {
            return Ok(());
        } else if wanted.is_empty() {
            return self.git.call("update-ref -d").arg(STASH).run().await;
        }
        for (id, message) in ordered {
            let message = if message.is_empty() { "stash" } else { message.as_str() };
            self.git
                .call("update-ref --create-reflog -m")
                .args([message, STASH, id.as_str()])
                .run()
                .await?;
        }
        let count = self.git.call("rev-list -g --count refs/stash --").text().await?;
        let old =
            (wanted.len()..count.parse().unwrap_or(0)).rev().map(|it| format!("{STASH}@{{{it}}}"));
        let old: Vec<_> = old.collect();
        if !old.is_empty() {
            self.git.call("reflog delete --updateref --rewrite").args(old).run().await?;
        }
        Ok(())
    }

    /// Returns whether the index changed. What the user has staged since stays.
    async fn restore_index(&self) -> Result<bool> {
        let GitHistory { latest, at_target, index, .. } = &self.history;
        let mut changes =
            index.differences(self.undo.earlier.is_undone, |it| latest.index.get(it).cloned());
        changes.retain(|it| !it.has_users_change);
        if changes.is_empty() {
            return Ok(false);
        }
        let (mut entries, mut commands) = (latest.index.clone(), String::new());
        for Difference { key, wanted, found, .. } in changes {
            if let Some(id) = found.as_ref().and_then(|lines| lines.split(' ').nth(1)) {
                commands.insert_str(0, &format!("0 {id}\t{key}\n"));
                entries.remove(&key);
            }
            if let Some(lines) = wanted {
                commands.push_str(&lines);
                entries.insert(key, lines);
            }
        }
        if !self.copy_index(at_target, &entries)? {
            self.git.call("update-index --index-info").input(&commands).run().await?;
        }
        Ok(true)
    }

    /// Copies a state's index if it has these entries, since only the file has flags such as that of
    /// `git add -N`. Returns whether it did.
    fn copy_index(&self, state: &GitState, entries: &BTreeMap<String, String>) -> Result<bool> {
        let name = self.backup.own.join("index");
        let path = self.backup.git_folder.join(&name);
        let is_split =
            state.files.keys().any(|it| it.file_stem().is_some_and(|it| it == "sharedindex"));
        match state.files.get(&name) {
            Some(copy)
                if state.index == *entries
                    && !is_split
                    && !path.with_extension("lock").exists() =>
            {
                disk::copy(&copy.path, &path).map(|()| true).map_err(Error::at(&path))
            }
            _ => Ok(false),
        }
    }
}

enum FileKind {
    /// The log of the ref with this name.
    Reflog(String),
    /// The refs and the index.
    WrittenByGit,
    /// Part of a merge, a rebase or the like in the user's checkout.
    Operation,
    /// A file such as `info/exclude`.
    Info,
    /// Anything else, which only comes back if the run deleted it.
    Other,
}

/// `own` is the path of the checkout's HEAD and index in the git folder.
fn kind_of(name: &Path, own: &Path) -> FileKind {
    let in_own = name.strip_prefix(own).ok().filter(|it| !it.starts_with("worktrees"));
    let first = in_own.and_then(|it| it.iter().next()?.to_str()).unwrap_or_default();
    let log_of = |path: &Path| Some(path.strip_prefix("logs").ok()?.to_string_lossy().into_owned());
    let shared_log = log_of(name).filter(|it| it != HEAD);
    let is_ref =
        |path: &Path| ["refs", "packed-refs", "reftable"].iter().any(|it| path.starts_with(it));
    let is_marker = !first.is_empty() && !first.contains(|c: char| c.is_ascii_lowercase());
    if let Some(log) = in_own.and_then(log_of).or(shared_log) {
        FileKind::Reflog(log)
    } else if is_ref(name) || in_own.is_some_and(is_ref) || matches!(first, HEAD | "index") {
        FileKind::WrittenByGit
    } else if is_marker || OPERATION_FOLDERS.contains(&first) {
        FileKind::Operation
    } else if name.starts_with("info") || first == "info" {
        FileKind::Info
    } else {
        FileKind::Other
    }
}

/// Puts the entries that the run removed from a reflog back in front of the others.
fn restore_reflog(copy: &Path, path: &Path) -> std::io::Result<()> {
    let (wanted, found) = (fs::read(copy)?, fs::read(path).unwrap_or_default());
    let lines = |log| <[u8]>::split_inclusive(log, |&byte| byte == b'\n');
    let present: BTreeSet<_> = lines(&found).collect();
    let missing: Vec<_> = lines(&wanted).filter(|line| !present.contains(line)).collect();
    if missing.is_empty() {
        return Ok(());
    }
    disk::write(path, &[missing.concat(), found.clone()].concat(), 0o644)
}
