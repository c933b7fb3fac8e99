//! Stages only a run's own changes, in a checkout that also holds the user's uncommitted work.
//!
//! The commit is built in a temporary index. A file that only the run has changed goes in whole. If
//! the user had edited it too, the user's lines are taken out again.

mod history;
mod lines;
mod recorder;
mod separate;

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub(crate) use history::ChangeHistory;
pub(crate) use recorder::ChangeRecorder;

use super::entries::{Entries, is_behind_a_link};
use super::unsaved::{RunFiles, list_of};
use super::{Checkout, Error, Git, Result, Tree};
use crate::model::{FaultKind, Snapshot, Timestamp, WorkPeriod};
use history::{ChangedFile, Original, Period, has_changed_since};
use separate::{EditSeparator, Separation};

pub(super) struct OwnChanges {
    pub history: ChangeHistory,
    /// Git with the checkout's real index.
    real: Git,
    /// The temporary index.
    index: PathBuf,
    files: BTreeMap<PathBuf, ChangedFile>,
    /// The files that the run has changed inside submodules.
    pub in_submodules: BTreeSet<PathBuf>,
    /// The paths that differed from HEAD before any hook ran.
    uncommitted: BTreeSet<PathBuf>,
    /// The paths that changed during the run, though perhaps not by its steps.
    uncertain: BTreeSet<PathBuf>,
    takes_shared_files: bool,
}

/// What [`Checkout::limit_to`] needs to know about the run.
pub(crate) struct CommitScope<'a> {
    pub history: ChangeHistory,
    pub files: &'a RunFiles,
    pub started: Timestamp,
    /// Commit a file whole, rather than fail, if the user's edits cannot be taken out of it.
    pub takes_shared_files: bool,
}

impl Drop for OwnChanges {
    fn drop(&mut self) {
        let _ = fs::remove_file(&self.index);
    }
}

impl Tree {
    pub fn latest_snapshot(&self) -> Option<Snapshot> {
        Some(self.record.as_ref()?.latest.clone())
    }

    /// The history of the worktree at `root`, if it holds the user's uncommitted work.
    pub fn change_history(&self, root: &Path, periods: &[WorkPeriod]) -> Option<ChangeHistory> {
        let worktree = self.worktrees.iter().find(|it| it.path == root)?;
        let name = &worktree.repo.name;
        let periods = periods.iter().filter_map(|period| {
            let (before, after) = (period.before.get(name)?, period.after.get(name)?);
            Some(Period {
                head: Some(before.head.clone()).filter(|it| !it.is_empty()),
                head_after: Some(after.head.clone()).filter(|it| !it.is_empty()),
                staged: before.staged.clone(),
                before: before.files.clone(),
                after: after.files.clone(),
                shared_until: period.shared_until,
            })
        });
        let (objects, periods) = (worktree.shared.clone(), periods.collect());
        let is_exact = worktree.repo.has_exact_snapshots;
        is_exact.then_some(ChangeHistory { objects, is_exact, periods })
    }
}

impl Git {
    /// The absolute path of a file in the git folder.
    pub(super) async fn git_path(&self, name: &str) -> Result<PathBuf> {
        Ok(self.call("rev-parse --path-format=absolute --git-path").arg(name).text().await?.into())
    }

    /// A copy keeps the index's record of file times, so that git need not read every file again.
    pub(super) async fn copy_index_to(&self, copy: &Path) -> Result<()> {
        let _ = [copy.to_owned(), copy.with_extension("lock")].map(fs::remove_file);
        let index = self.git_path("index").await?;
        let Ok(time) = index.metadata().and_then(|it| it.modified()) else { return Ok(()) };
        // Git uses the index's own time to detect files that changed just after it was written.
        fs::copy(&index, copy)
            .and_then(|_| fs::File::options().write(true).open(copy)?.set_modified(time))
            .map_err(Error::at(copy))
    }
}

impl Checkout<'_> {
    /// Makes [`Self::stage`] and [`Self::commit`] take only the run's own changes.
    pub async fn limit_to(&mut self, scope: CommitScope<'_>) -> Result<()> {
        self.refuse_unmerged().await?;
        let real = self.git.clone();
        let merge_head = real.git_path("MERGE_HEAD").await?;
        if merge_head.exists() && !has_changed_since(&merge_head, scope.started) {
            let error = Error::new("a merge that you began before the run is unfinished");
            return Err(error.fix("commit or abort it, and resume").of_kind(FaultKind::Commit));
        }
        let changed = scope.history.changed_files(&real).await?;
        let run = self.run_id();
        let mut own = OwnChanges {
            index: real.git_path(&format!("orchestra-index-{run}")).await?,
            uncommitted: real.uncommitted_paths().await?,
            history: scope.history,
            real,
            files: changed.files,
            in_submodules: BTreeSet::new(),
            uncertain: changed.uncertain,
            takes_shared_files: scope.takes_shared_files,
        };
        own.follow_ignore_rules(scope.files, scope.started).await?;
        own.fold_submodules().await;
        own.find_uncertain(scope.started);
        own.files.retain(|path, _| self.covers(path));
        own.real.copy_index_to(&own.index).await?;
        self.git = own.real.clone().with("GIT_INDEX_FILE", &own.index);
        own.reset(&self.git).await?;
        self.own_changes = Some(Arc::new(own));
        Ok(())
    }

    /// A warning about uncommitted files that the run may or may not have changed.
    pub fn uncertain_changes(&self) -> Option<String> {
        let own = self.own_changes.as_ref()?;
        let files = own.uncertain.iter().filter(|it| own.uncommitted.contains(*it));
        let files: Vec<_> = files.filter(|it| self.covers(it)).collect();
        (!files.is_empty()).then(|| {
            format!("the commit leaves out changes that may be yours: {}", list_of(&files))
        })
    }
}

impl OwnChanges {
    /// Corrects the list of files where ignore rules have hidden a change, or have faked one.
    async fn follow_ignore_rules(&mut self, run: &RunFiles, started: Timestamp) -> Result<()> {
        let root = self.real.cwd.clone();
        let (first, staged) = (self.history.first_files().await, self.real.index_entries().await?);
        let head = self.real.tree_entries("HEAD").await;
        let mut hidden: Vec<_> = staged.keys().cloned().collect();
        hidden.retain(|path| !head.contains_key(path) && !first.contains_key(path));
        if self.files.keys().any(|path| path.ends_with(".gitignore")) {
            // A file of the user's that is no longer ignored only seems to be new.
            self.files.retain(|path, file| {
                file.original.on_disk.is_some() || has_changed_since(&root.join(path), started)
            });
            hidden.extend(head.keys().filter(|path| !staged.contains_key(*path)).cloned());
        }
        // These files were added with `git add -f`, or taken out with `git rm --cached`.
        let mut found = Vec::from_iter(self.real.ignored_among(&hidden).await?);
        // A file that the run wrote may have been ignored at the time.
        found.extend(run.files_under(&root).filter(|path| {
            !first.contains_key(path) && !head.contains_key(path) && root.join(path).is_file()
        }));
        for path in found {
            self.files.entry(path).or_default();
        }
        Ok(())
    }

    /// Replaces the files inside each submodule with the submodule itself.
    async fn fold_submodules(&mut self) {
        let start = self.history.periods.first().and_then(|it| it.head.as_deref());
        for submodule in self.real.submodule_paths(start.unwrap_or("HEAD")).await {
            let is_inside = |path: &&PathBuf| path.starts_with(&submodule) && **path != submodule;
            let inside: Vec<_> = self.files.keys().filter(is_inside).cloned().collect();
            if inside.is_empty() {
                continue;
            }
            for path in inside {
                self.files.remove(&path);
                self.in_submodules.insert(path);
            }
            self.files.insert(submodule, ChangedFile::default());
        }
    }

    /// Adds the files that changed between steps. A background process may have written them.
    fn find_uncertain(&mut self, started: Timestamp) {
        for path in &self.uncommitted {
            let file = self.real.cwd.join(path);
            if !self.files.contains_key(path) && file.is_file() && has_changed_since(&file, started)
            {
                self.uncertain.insert(path.clone());
            }
        }
    }

    /// Makes the temporary index match HEAD.
    async fn reset(&self, git: &Git) -> Result<()> {
        match git.resolve("HEAD").await? {
            Some(head) => git.call("read-tree --reset").arg(head).run().await,
            None => git.call("read-tree --empty").run().await,
        }
    }

    /// Fills the temporary index, which `git` uses, with HEAD and the run's changes.
    pub async fn stage(&self, git: &Git) -> Result<()> {
        let mut files = self.files.clone();
        // A hook may stage more files, but none that held the user's edits.
        for path in git.call("diff --cached --name-only --no-renames").paths().await? {
            if !self.uncommitted.iter().any(|it| path.starts_with(it)) {
                files.entry(path).or_default();
            }
        }
        let (head, real) = (git.tree_entries("HEAD").await, self.real.index_entries().await?);
        let ignored = git.ignored_among(&Vec::from_iter(files.keys().cloned())).await?;
        let submodules = git.submodule_paths("HEAD").await;
        let separator = EditSeparator { git, history: &self.history };
        let (mut whole, mut removed, mut shared) = (Vec::new(), Vec::new(), Vec::new());
        let (mut partial, mut unflagged) = (Entries::new(), Entries::new());
        for (path, ChangedFile { original, latest }) in files {
            let committed = head.get(&path);
            let on_disk = git.cwd.join(&path).symlink_metadata().ok();
            let is_there = on_disk.is_some_and(|it| !it.is_dir() || submodules.contains(&path))
                && !is_behind_a_link(&git.cwd, &path);
            if latest.is_some() && latest.as_ref() == committed {
                // The run's change is committed, so any later edit is the user's.
                continue;
            } else if !is_there || (ignored.contains(&path) && !real.contains_key(&path)) {
                removed.push(path);
                continue;
            }
            match separator.without_users_edit(&path, &original, committed).await? {
                Separation::Partial(version) => _ = partial.insert(path, version),
                Separation::Nothing => {}
                Separation::Impossible if !self.takes_shared_files => shared.push(path),
                Separation::Whole | Separation::Impossible => {
                    unflagged.extend(committed.map(|version| (path.clone(), version.clone())));
                    whole.push(path);
                }
            }
        }
        if !shared.is_empty() {
            let message = format!(
                "the run's changes to {} cannot be committed without your own uncommitted work in \
                 the same lines",
                list_of(&shared)
            );
            let fix = "commit those files yourself, and resume";
            return Err(Error::new(message).fix(fix).of_kind(FaultKind::UnsavedWork));
        }
        self.reset(git).await?;
        // A new entry has no flag such as assume-unchanged, with which git would skip the file.
        git.set_entries(&unflagged).await?;
        git.remove_entries(&removed).await?;
        git.add_entries(&whole).await?;
        git.set_entries(&partial).await
    }

    /// Adds the changes that `git` is about to commit to the real index, and keeps what the user has
    /// staged there.
    pub async fn update_real_index(&self, git: &Git) -> Result<()> {
        let (head, new) = (git.tree_entries("HEAD").await, git.index_entries().await?);
        let real = self.real.index_entries().await?;
        let separator = EditSeparator { git, history: &self.history };
        let (mut updated, mut removed) = (Entries::new(), Vec::new());
        for path in git.call("diff --cached --name-only --no-renames").paths().await? {
            let original = self.files.get(&path).map(|it| it.original.clone());
            let original: Original = original.unwrap_or_default();
            let Some(version) = new.get(&path) else {
                removed.push(path);
                continue;
            };
            let version = match [head.get(&path), real.get(&path)] {
                [Some(committed), Some(staged)]
                    if original.staged != original.committed && staged != committed =>
                {
                    separator
                        .with_users_edit(&path, &original, [committed, staged, version])
                        .await?
                }
                _ => version.clone(),
            };
            updated.insert(path, version);
        }
        self.real.remove_entries(&removed).await?;
        self.real.set_entries(&updated).await
    }
}
