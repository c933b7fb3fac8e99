//! A tree: the worktrees that one scope's steps run in, with one worktree for each repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::worktree::Worktree;
use super::{Checkout, Error, Git, MergeSource, Result, merge, refs_of};
use crate::model::{
    Event, FaultKind, Repo, RepoSnapshot, RunId, ScopeId, Snapshot, TreeRecord, WorkspaceLayout,
};

/// A snapshot this recent is taken to hold all of the user's edits.
const FRESH_SNAPSHOT_AGE: Duration = Duration::from_millis(100);

pub(crate) struct Tree {
    id: ScopeId,
    pub(super) layout: Arc<WorkspaceLayout>,
    pub(super) worktrees: Vec<Worktree>,
    /// The tree's snapshots, as recorded in the log or about to be.
    pub(super) record: Option<TreeRecord>,
    /// The unsaved paths that the user has already been warned about.
    warned_about: BTreeSet<String>,
    last_capture: Option<Instant>,
    /// Each step that is working in the tree holds a clone.
    in_use: Arc<()>,
}

impl Tree {
    pub(super) fn new(
        run: &RunId,
        layout: Arc<WorkspaceLayout>,
        git: &Git,
        id: ScopeId,
        record: Option<TreeRecord>,
    ) -> Self {
        let mut worktrees = Vec::new();
        for repo in &layout.repos {
            let mut worktree =
                Worktree::new(git, repo, id, layout.worktree(id, repo), refs_of(run));
            if let Some(saved) = record.as_ref().and_then(|it| it.latest.get(&repo.name)) {
                worktree.conflicts.clone_from(&saved.conflicts);
            }
            worktree.home = layout.home().to_owned();
            worktrees.push(worktree);
        }
        Self {
            id,
            layout,
            worktrees,
            record,
            warned_about: BTreeSet::new(),
            last_capture: None,
            in_use: Arc::default(),
        }
    }

    pub fn is_in_place(&mut self) -> bool {
        self.worktrees.iter_mut().all(Worktree::is_in_place)
    }

    pub fn is_user_folder(&self) -> bool {
        self.layout.is_user_folder(self.id)
    }

    /// The run's git folder for the tree's first repository.
    pub fn git_dir(&self) -> Option<&Path> {
        Some(&self.worktrees.first()?.repo.git_dir)
    }

    pub fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    /// Creates the missing worktrees from the tree's latest snapshot. A new tree starts from its
    /// parent's snapshot, merged with the edits that it `needs`. Returns warnings for the user.
    pub async fn make(
        &mut self,
        parent: Option<&Snapshot>,
        needs: &[MergeSource],
    ) -> Result<Vec<String>> {
        let mut warnings = Vec::new();
        for worktree in &mut self.worktrees {
            if worktree.is_in_place() {
                continue;
            }
            let own = self.record.as_ref().map(|it| &it.latest);
            let mut from = own.or(parent).and_then(|it| it.get(&worktree.repo.name)).cloned();
            if let (None, Some(from)) = (own, &mut from) {
                let conflicts = merge_sources(worktree, from, needs).await?;
                if !conflicts.is_empty() {
                    let message = format!(
                        "the items that it depends on conflict in {}",
                        Vec::from_iter(conflicts).join(", ")
                    );
                    return Err(Error::new(message).of_kind(FaultKind::MergeConflict));
                }
            }
            let has_newer_files =
                self.record.as_ref().is_some_and(|it| it.is_behind) && worktree.path.exists();
            warnings.extend(worktree.make(from.as_ref()).await?);
            if has_newer_files {
                warnings.push("the last snapshot lacks the newest edits".to_owned());
                let fix = format!("copy them to {}, and resume", worktree.path.display());
                return Err(Error::new(warnings.join("; ")).fix(fix));
            }
            if own.is_none() {
                let conflicts = worktree.merge_ignored(needs, from.as_ref()).await?;
                warnings.extend(
                    conflicts
                        .iter()
                        .map(|it| format!("the items that it depends on conflict in {it}")),
                );
            }
        }
        Ok(warnings)
    }

    /// The worktrees that `setup` has yet to run in.
    pub fn not_set_up(&self) -> Vec<(Repo, PathBuf)> {
        let worktrees =
            self.worktrees.iter().filter(|it| !it.is_set_up() && !self.layout.is_in_place);
        worktrees.map(|it| (it.repo.clone(), it.path.clone())).collect()
    }

    pub fn mark_set_up(&self) -> Result<()> {
        self.worktrees.iter().try_for_each(Worktree::mark_set_up)
    }

    /// Reverts the changes that `setup` made to saved files, in a tree that was recreated from its
    /// snapshot.
    pub async fn undo_setup(&mut self) -> Result<()> {
        let Some(record) = self.record.clone().filter(|it| !it.is_behind) else { return Ok(()) };
        let found = self.capture().await?;
        for worktree in &mut self.worktrees {
            let name = &worktree.repo.name;
            if let Some((found, saved)) = found.get(name).zip(record.latest.get(name)) {
                worktree.check_out(found, saved).await?;
            }
        }
        Ok(())
    }

    async fn capture(&mut self) -> Result<Snapshot> {
        let mut repos = BTreeMap::new();
        for worktree in &mut self.worktrees {
            let name = worktree.repo.name.clone();
            let earlier = self.record.as_ref().and_then(|it| it.latest.get(&name));
            worktree.is_in_place();
            repos.insert(name, worktree.capture(earlier).await?);
        }
        self.last_capture = Some(Instant::now());
        Ok(Arc::new(repos))
    }

    /// Has snapshots keep a file, or the files in a folder, even if git ignores them.
    pub fn keep(&mut self, path: &Path) {
        for worktree in self.worktrees.iter_mut().filter(|it| path.starts_with(&it.path)) {
            worktree.keep(path);
        }
    }

    /// Marks the tree as in use until the result is dropped.
    pub fn begin_step(&self) -> Arc<()> {
        self.in_use.clone()
    }

    /// Saves what the user has changed in their folder, before the calling step can overwrite it.
    /// Does nothing while another step is working there, because the changes may be that step's.
    pub async fn snapshot_user_edits(&mut self) -> Option<Event> {
        let is_alone = Arc::strong_count(&self.in_use) <= 2;
        let is_fresh = self.last_capture.is_some_and(|it| it.elapsed() < FRESH_SNAPSHOT_AGE);
        let is_complete = self.record.as_ref().is_some_and(|it| !it.is_behind);
        if self.is_user_folder() && is_alone && is_complete && !is_fresh {
            self.snapshot().await
        } else {
            None
        }
    }

    /// Takes a snapshot, and returns the event to record, or `None` if nothing has changed. The
    /// caller must record the event before its next `await`.
    pub async fn snapshot(&mut self) -> Option<Event> {
        match self.try_snapshot().await {
            Ok(event) => event,
            Err(error) => {
                if let Some(record) = &mut self.record {
                    record.is_behind = true;
                }
                Some(Event::SnapshotFailed { tree: self.id, reason: error.to_string() })
            }
        }
    }

    pub async fn try_snapshot(&mut self) -> Result<Option<Event>> {
        let repos = self.capture().await?;
        if self.record.as_ref().is_some_and(|it| it.latest == repos && !it.is_behind) {
            return Ok(None);
        }
        self.record = Some(TreeRecord::after(self.record.as_ref(), &repos));
        Ok(Some(Event::Snapshot { tree: self.id, repos, by: None }))
    }

    /// The tree's record. If the last snapshot failed, the current files take the place of the
    /// latest snapshot.
    pub async fn current(&mut self) -> Result<Option<TreeRecord>> {
        match self.record.clone() {
            Some(record) if record.is_behind => {
                Ok(Some(TreeRecord { latest: self.capture().await?, ..record }))
            }
            record => Ok(record),
        }
    }

    /// The name of each path that no snapshot holds, apart from ignored files, and the reason.
    fn unsaved(&self) -> Vec<(String, &'static str)> {
        let entries = self.layout.folder_of(self.id).read_dir().into_iter().flatten().flatten();
        let entries = entries.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let stray = entries.filter(|name| self.layout.repos.iter().all(|repo| repo.name != *name));
        let omitted = self.worktrees.iter().flat_map(|it| {
            let name = |path: &Path| self.layout.name_of(&it.repo, &path.to_string_lossy());
            it.cache.omitted.iter().map(move |(path, why)| (name(path), why.describe()))
        });
        omitted.chain(stray.map(|name| (name, "outside every repository"))).collect()
    }

    /// Returns a warning for each unsaved path that has not been reported yet.
    pub fn newly_unsaved(&mut self) -> Vec<String> {
        let new =
            self.unsaved().into_iter().filter(|(name, _)| self.warned_about.insert(name.clone()));
        new.map(|(name, why)| format!("{name} is {why}, so no snapshot, merge or commit holds it"))
            .collect()
    }

    pub(super) fn holds_unsaved(&self) -> bool {
        !self.unsaved().is_empty()
    }

    pub(super) fn is_all_saved(&self) -> bool {
        self.record.as_ref().is_some_and(|it| !it.is_behind) && !self.holds_unsaved()
    }

    /// The paths that a fork of this tree would lack: ignored files.
    pub async fn omitted_from_fork(&mut self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for worktree in &mut self.worktrees {
            if !worktree.is_in_place() {
                continue;
            }
            let saved = self.record.as_ref().and_then(|it| it.latest.get(&worktree.repo.name));
            let kept = match saved {
                _ if worktree.repo.has_exact_snapshots => continue,
                Some(saved) => worktree.contents(saved).await?.files,
                None => BTreeMap::new(),
            };
            let git = worktree.git()?;
            let ignored = git
                .call("ls-files -z --others --exclude-standard --ignored --directory")
                .names()
                .await?;
            names.extend(
                ignored
                    .into_iter()
                    .filter(|it| !worktree.repo.included.contains(it))
                    .filter(|it| !kept.keys().any(|path| path.starts_with(it)))
                    .map(|it| self.layout.name_of(&worktree.repo, &it)),
            );
        }
        Ok(names)
    }

    /// The files that still hold a join's conflict markers.
    pub async fn files_with_markers(&mut self) -> Result<Vec<String>> {
        let (current, mut files) = (self.capture().await?, Vec::new());
        for worktree in &self.worktrees {
            let Some(current) = current.get(&worktree.repo.name) else { continue };
            files.extend(
                merge::files_with_markers(worktree, current)
                    .await?
                    .iter()
                    .map(|file| self.layout.name_of(&worktree.repo, file)),
            );
        }
        Ok(files)
    }

    /// The files in a conflict that has no markers, which have neither changed nor been staged since.
    pub async fn unmarked_conflicts(&mut self) -> Result<Vec<String>> {
        if self.worktrees.iter().any(|it| !it.conflicts.is_empty()) {
            self.capture().await?;
        }
        let mut files = Vec::new();
        for worktree in &self.worktrees {
            files.extend(
                worktree.conflicts.keys().map(|it| self.layout.name_of(&worktree.repo, it)),
            );
        }
        Ok(files)
    }

    /// The files that differ from an earlier snapshot.
    pub async fn changed_since(&mut self, earlier: &Snapshot) -> Result<Vec<String>> {
        let (current, mut files) = (self.capture().await?, Vec::new());
        for worktree in &self.worktrees {
            let repo = &worktree.repo;
            let Some((old, new)) = earlier.get(&repo.name).zip(current.get(&repo.name)) else {
                continue;
            };
            let (before, after) = (worktree.contents(old).await?, worktree.contents(new).await?);
            let paths = before.changed_paths(&after);
            let mut names: Vec<_> =
                paths.iter().map(|it| it.to_string_lossy().into_owned()).collect();
            if !repo.has_exact_snapshots {
                let diff = worktree.shared.call("diff-tree -r -z --name-only");
                names.extend(diff.args([&old.files, &new.files]).names().await?);
            }
            files.extend(names.iter().map(|it| self.layout.name_of(repo, it)));
        }
        Ok(files)
    }

    /// After a crash, saves the current files under a ref and restores the latest snapshot. Does
    /// nothing if the last snapshot failed.
    pub async fn rescue(&mut self) -> Result<Option<Event>> {
        let (mut refs, record) = (Vec::new(), self.record.as_ref().filter(|it| !it.is_behind));
        for worktree in &mut self.worktrees {
            if let Some(saved) = record.and_then(|it| it.latest.get(&worktree.repo.name)) {
                refs.extend(worktree.rescue(saved).await?);
            }
        }
        Ok((!refs.is_empty()).then_some(Event::Rescued { tree: self.id, refs }))
    }

    pub fn remove_stale_locks(&mut self) {
        self.is_in_place();
        for worktree in &self.worktrees {
            worktree.remove_stale_locks();
        }
    }

    /// Pins the latest snapshots under this run's refs, so that they outlive the run that made
    /// them.
    pub async fn pin(&self) -> Result<()> {
        for worktree in &self.worktrees {
            if let Some(saved) =
                self.record.as_ref().and_then(|it| it.latest.get(&worktree.repo.name))
            {
                worktree.pin(saved).await?;
            }
        }
        Ok(())
    }

    /// Merges the sources into this tree. Returns the files left in conflict, with or without
    /// markers.
    pub async fn merge(&mut self, sources: &[MergeSource]) -> Result<Vec<String>> {
        let (before, mut merged) = (self.capture().await?, Vec::new());
        for worktree in &mut self.worktrees {
            let Some(current) = before.get(&worktree.repo.name) else { continue };
            let mut wanted = current.clone();
            let files = merge_sources(worktree, &mut wanted, sources).await?;
            merged.push((worktree, current, wanted, files));
        }
        // Write files only after every repository has merged, so that a failed merge changes
        // nothing.
        let mut conflicts = Vec::new();
        for (worktree, current, mut wanted, files) in merged {
            worktree.check_out(current, &wanted).await?;
            conflicts.extend(files.iter().map(|file| self.layout.name_of(&worktree.repo, file)));
            if !files.is_empty() {
                let marked = merge::files_with_markers(worktree, &wanted).await?;
                let unmarked = files.into_iter().filter(|file| !marked.contains(file)).collect();
                wanted.conflicts.extend(worktree.versions_in(&wanted.files, unmarked).await?);
                worktree.set_conflicts(wanted.conflicts).await?;
            }
            let ignored = worktree.merge_ignored(sources, Some(current)).await?;
            conflicts.extend(ignored.iter().map(|file| self.layout.name_of(&worktree.repo, file)));
        }
        Ok(conflicts)
    }

    /// The checkouts that contain `cwd`, or are inside it.
    pub fn checkouts(&self, cwd: &Path) -> Vec<Checkout<'_>> {
        let related = self
            .worktrees
            .iter()
            .filter(|it| cwd.starts_with(&it.path) || it.path.starts_with(cwd));
        related.map(Checkout::of).collect()
    }

    pub fn writable_for_git(&self) -> Vec<PathBuf> {
        self.worktrees.iter().flat_map(Worktree::writable_for_git).collect()
    }

    pub fn remove_stale_markers(&self) {
        for worktree in &self.worktrees {
            worktree.remove_stale_markers();
        }
    }

    pub async fn remove(&mut self) -> Result<()> {
        for worktree in &mut self.worktrees {
            worktree.remove().await?;
        }
        let _ = std::fs::remove_dir(self.layout.folder_of(self.id));
        Ok(())
    }
}

/// Merges each source's edits into `ours`, and returns the files in conflict.
async fn merge_sources(
    worktree: &Worktree,
    ours: &mut RepoSnapshot,
    sources: &[MergeSource],
) -> Result<BTreeSet<String>> {
    let mut conflicts = BTreeSet::new();
    for MergeSource { edits, record } in sources {
        let name = &worktree.repo.name;
        if let Some((first, latest)) = record.first.get(name).zip(record.latest.get(name)) {
            conflicts.extend(merge::edits(worktree, ours, edits, [first, latest]).await?);
        }
    }
    Ok(conflicts)
}
