//! Snapshots that hold each file's exact bytes and permissions.
//!
//! `git add` converts line endings, runs filters, and leaves out ignored files and nested
//! repositories, so its snapshots could not put the user's folder back. Here Orchestra reads and
//! writes the files itself, and git only stores them. An ordinary worktree uses this for nothing
//! but the ignored files that file tools wrote.

mod contents;
mod dependencies;
mod git_state;
mod ignore_rules;
mod ignored_files;
mod import;
mod restore;
mod scan;
mod side_work;
mod stat_cache;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

pub(crate) use contents::{Contents, SavedFile};
use git_state::UserGitState;
pub(super) use ignore_rules::IgnoreRules;
pub(super) use scan::{Omission, Scan};
pub(super) use stat_cache::StatCache;

use super::worktree::Worktree;
use super::{Error, Result};
use crate::model::{RepoSnapshot, ScopeId};

const MAX_KEPT_FILES: usize = 10_000;

/// What a worktree remembers from one snapshot to the next.
#[derive(Default)]
pub(super) struct SnapshotCache {
    /// `None` until the first snapshot of this process, and after a failed one.
    files: Option<StatCache>,
    git: UserGitState,
    /// The paths that file tools have written since the last snapshot.
    written: BTreeSet<PathBuf>,
    /// The paths to warn about, because the snapshots lack them.
    pub omitted: BTreeMap<PathBuf, Omission>,
}

impl Worktree {
    /// Has snapshots keep a file, or the files in a folder, even if they are ignored and large.
    pub fn keep(&mut self, path: &Path) {
        let mut walker = ignore::WalkBuilder::new(path);
        walker.standard_filters(false).filter_entry(|entry| entry.file_name() != ".git");
        let entries = walker.build().flatten();
        let files = entries.filter(|it| it.file_type().is_some_and(|kind| !kind.is_dir()));
        for file in files.take(MAX_KEPT_FILES) {
            self.cache
                .written
                .extend(file.path().strip_prefix(&self.path).ok().map(Path::to_owned));
        }
    }

    /// Saves every file. Runs no git command if nothing has changed.
    pub async fn capture_exact(&mut self, earlier: Option<&RepoSnapshot>) -> Result<RepoSnapshot> {
        let mut saved = self.scan_exact(earlier).await?;
        if self.drop_resolved_conflicts(&saved.files).await? {
            (saved.head, saved.staged) = self.read_git_state(earlier).await?;
        }
        saved.conflicts.clone_from(&self.conflicts);
        Ok(saved)
    }

    async fn scan_exact(&mut self, earlier: Option<&RepoSnapshot>) -> Result<RepoSnapshot> {
        let (head, staged) = self.read_git_state(earlier).await?;
        let mut cache = self.take_stat_cache(earlier).await?;
        let (root, home, git) = (self.path.clone(), self.home.clone(), self.cache.git.clone());
        let written = self.cache.written.clone();
        // Any other tree is removed after its join, with whatever its snapshots lack.
        let limits_ignored = self.tree == ScopeId::ROOT;
        let (cache, found) = in_background(move || {
            let rules = IgnoreRules::new(&root, git.exclude_files);
            let mut scan = Scan::new(&root, &mut cache, &written);
            scan.limits_ignored = limits_ignored;
            scan.walk(rules, &git.tracked, &home);
            let found = scan.finish();
            (cache, found)
        })
        .await?;
        let cache = self.import(cache, found.changes).await?;

        // A run names the user's large ignored files once, at its start.
        self.cache.omitted = found.omitted;
        self.cache.omitted.retain(|_, why| *why != Omission::TooLarge);
        let saved = RepoSnapshot {
            commit: cache.commit.clone().unwrap_or_default(),
            files: cache.tree.clone(),
            ignored: cache.ignored_commit.clone(),
            head,
            staged,
            empty: found.empty,
            ..RepoSnapshot::default()
        };
        self.cache.written.clear();
        self.cache.files = Some(cache);
        Ok(saved)
    }

    /// Saves the ignored files that file tools have written in an ordinary worktree, and the files
    /// that `git add` has just `refused`. Returns their commit.
    pub async fn scan_written(
        &mut self,
        earlier: Option<&RepoSnapshot>,
        refused: BTreeSet<String>,
    ) -> Result<Option<String>> {
        let mut cache = self.take_stat_cache(earlier).await?;
        let candidates = cache.metadata.written.union(&self.cache.written);
        let pathspecs = candidates.filter_map(|it| Some(format!(":(literal){}", it.to_str()?)));
        let git = self.git_with_private_index()?;
        let mut written: BTreeSet<_> = refused.iter().map(PathBuf::from).collect();
        for pathspecs in pathspecs.collect::<Vec<_>>().chunks(500) {
            let list = git.call("ls-files -z --others --ignored --exclude-standard --");
            written.extend(list.args(pathspecs).names().await?.into_iter().map(PathBuf::from));
        }
        let mut scan = Scan::new(&self.path, &mut cache, &written);
        for path in &written {
            scan.visit_path(path, true);
        }
        let changes = scan.finish().changes;
        let cache = self.import(cache, changes).await?;
        let lost =
            refused.iter().map(PathBuf::from).filter(|it| !cache.metadata.written.contains(it));
        self.cache.omitted = lost.map(|path| (path, Omission::Refused)).collect();
        self.cache.written.clear();
        Ok(self.cache.files.insert(cache).ignored_commit.clone())
    }

    /// Takes the cache out, so that a snapshot that fails halfway leaves no wrong entries in it.
    async fn take_stat_cache(&mut self, earlier: Option<&RepoSnapshot>) -> Result<StatCache> {
        match (self.cache.files.take(), earlier) {
            (Some(cache), _) => Ok(cache),
            (None, Some(earlier)) => {
                let earlier = self.without_absent_ignored(earlier).await?;
                Ok(StatCache::after(&earlier, self.contents(&earlier).await?))
            }
            (None, None) => Ok(StatCache::default()),
        }
    }

    /// Ignored files are not sent to other workers, so a cluster's snapshot may name an absent commit.
    async fn without_absent_ignored(&self, saved: &RepoSnapshot) -> Result<RepoSnapshot> {
        let mut saved = saved.clone();
        if let Some(commit) = saved.ignored.as_ref().filter(|_| self.repo.snapshot_remote.is_some())
        {
            saved.ignored = self.shared.resolve(commit).await?;
        }
        Ok(saved)
    }

    /// Writes a snapshot's files into a new worktree: all of them if snapshots are exact, and
    /// otherwise the ignored ones.
    pub async fn fill_from(&mut self, saved: &RepoSnapshot) -> Result<()> {
        let mut saved = self.without_absent_ignored(saved).await?;
        let contents = self.contents(&saved).await?;
        let paths: BTreeSet<_> = contents.files.keys().cloned().collect();
        self.write_files(&contents, &(&paths - &contents.metadata.skipped)).await?;
        if self.repo.has_exact_snapshots {
            self.backdate_outputs(&contents);
            self.copy_skipped(&contents).await?;
        }
        // A merge may have replaced `files`, and the next snapshot is stored as changes to its commit.
        let tree_of =
            |commit: &str| self.shared.call("rev-parse").arg(format!("{commit}^{{tree}}"));
        if self.repo.has_exact_snapshots && tree_of(&saved.commit).text().await? != saved.files {
            saved.commit = self.shared.private_commit(&saved.files, &[&saved.commit]).await?;
            saved.files = tree_of(&saved.commit).text().await?;
        }
        self.cache.files = Some(StatCache::after(&saved, contents));
        Ok(())
    }

    /// Makes the files that [`Self::contents`] lists match `wanted`. Removes no ignored file.
    pub async fn check_out_contents(
        &self,
        current: &RepoSnapshot,
        wanted: &RepoSnapshot,
    ) -> Result<()> {
        let has_same_files = !self.repo.has_exact_snapshots || current.files == wanted.files;
        if has_same_files && current.ignored == wanted.ignored {
            return Ok(());
        }
        let wanted = self.without_absent_ignored(wanted).await?;
        let (current, wanted) = (self.contents(current).await?, self.contents(&wanted).await?);
        let mut paths = current.differing_paths(&wanted);
        paths.retain(|path| {
            wanted.files.contains_key(path)
                || current.files.get(path).is_some_and(|it| !it.is_ignored)
        });
        let is_unsaved = |path: &&PathBuf| {
            current.metadata.skipped.contains(*path)
                || (!current.files.contains_key(*path) && self.path.join(path).is_file())
        };
        if self.is_user_folder()
            && let Some(path) = paths.iter().find(is_unsaved)
        {
            let path = self.path.join(path);
            let message = format!("{} would be replaced, and no snapshot holds it", path.display());
            return Err(Error::new(message).fix("move it away, and resume the run"));
        }
        self.write_files(&wanted, &paths).await
    }
}

/// Runs `work` on another thread, so that a large folder does not block the run's other steps.
pub(super) async fn in_background<T: Send + 'static>(
    work: impl FnOnce() -> T + Send + 'static,
) -> Result<T> {
    let failed = |error| Error::new(format!("cannot work on the files: {error}"));
    tokio::task::spawn_blocking(work).await.map_err(failed)
}
