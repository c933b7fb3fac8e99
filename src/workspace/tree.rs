//! The worktrees that one walk's steps run in, one for each repository.

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::worktree::Worktree;
use super::{Checkout, Error, Git, Result, Source, merge, refs_of};
use crate::model::{Event, FaultKind, Layout, Repo, RunId, Saved, ScopeId, Snapshot, TreeRecord};

pub(crate) struct Tree {
    id: ScopeId,
    layout: Arc<Layout>,
    pub(super) worktrees: Vec<Worktree>,
    /// As the log has it, or is about to.
    pub(super) record: Option<TreeRecord>,
    /// What the user has been told that no snapshot holds.
    told: BTreeSet<String>,
}

impl Tree {
    pub(super) fn new(
        run: &RunId,
        layout: Arc<Layout>,
        git: &Git,
        id: ScopeId,
        record: Option<TreeRecord>,
    ) -> Self {
        let worktree = |repo| Worktree::new(git, repo, id, layout.worktree(id, repo), refs_of(run));
        let worktrees = layout.repos.iter().map(worktree).collect();
        Self { id, layout, worktrees, record, told: BTreeSet::new() }
    }

    pub fn is_in_place(&mut self) -> bool {
        self.worktrees.iter_mut().all(Worktree::is_in_place)
    }

    pub fn is_recorded(&self) -> bool {
        self.record.is_some()
    }

    /// Makes those of its worktrees that are not on disk, from its latest snapshot. A new one is made
    /// from its parent's, with the edits that it `needs`. Returns what the user should know.
    pub async fn make(
        &mut self,
        parent: Option<&Snapshot>,
        needs: &[Source],
    ) -> Result<Vec<String>> {
        let mut remarks = Vec::new();
        for worktree in &mut self.worktrees {
            if worktree.is_in_place() {
                continue;
            }
            let own = self.record.as_ref().map(|it| &it.latest);
            let mut from = own.or(parent).and_then(|it| it.get(&worktree.repo.name)).cloned();
            if let (None, Some(from)) = (own, &mut from) {
                let conflicts = take_in(worktree, from, needs).await?;
                if !conflicts.is_empty() {
                    let message = format!(
                        "the items that it depends on conflict in {}",
                        Vec::from_iter(conflicts).join(", ")
                    );
                    return Err(Error::new(message).of_kind(FaultKind::MergeConflict));
                }
            }
            remarks.extend(worktree.make(from.as_ref()).await?);
        }
        Ok(remarks)
    }

    /// The worktrees that `setup` has yet to run in.
    pub fn not_set_up(&self) -> Vec<(Repo, PathBuf)> {
        let worktrees = self.worktrees.iter().filter(|it| !it.is_set_up());
        worktrees.map(|it| (it.repo.clone(), it.path.clone())).collect()
    }

    pub fn mark_set_up(&self) -> Result<()> {
        self.worktrees.iter().try_for_each(Worktree::mark_set_up)
    }

    /// Undoes what `setup` has done to the saved files of a tree that was made again from its snapshot.
    pub async fn undo_setup(&mut self) -> Result<()> {
        let Some(record) = self.record.clone().filter(|it| !it.is_behind) else { return Ok(()) };
        let found = self.capture().await?;
        for worktree in &self.worktrees {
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
        Ok(Arc::new(repos))
    }

    /// The event to record, unless nothing has changed. The caller records it before it next waits.
    pub async fn snapshot(&mut self) -> Option<Event> {
        match self.try_snapshot().await {
            Ok(event) => event,
            Err(error) => {
                self.record.iter_mut().for_each(|record| record.is_behind = true);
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

    /// Its record, with what it holds now if a snapshot has failed.
    pub async fn current(&mut self) -> Result<Option<TreeRecord>> {
        match self.record.clone() {
            Some(record) if record.is_behind => {
                Ok(Some(TreeRecord { latest: self.capture().await?, ..record }))
            }
            record => Ok(record),
        }
    }

    /// What it holds that no snapshot does, beside ignored files: each name, and why.
    fn unsaved(&self) -> Vec<(String, &'static str)> {
        let nested = self
            .worktrees
            .iter()
            .flat_map(|it| it.index.nested.iter().map(|name| self.layout.name_of(&it.repo, name)));
        let beside = self.layout.folder_of(self.id).read_dir().into_iter().flatten().flatten();
        let beside = beside.map(|entry| entry.file_name().to_string_lossy().into_owned());
        let stray = beside.filter(|name| self.layout.repos.iter().all(|repo| repo.name != *name));
        let nested = nested.map(|name| (name, "a git repository of its own"));
        nested.chain(stray.map(|name| (name, "outside every repository"))).collect()
    }

    /// A warning for each of those that is new.
    pub fn newly_unsaved(&mut self) -> Vec<String> {
        let new = self.unsaved().into_iter().filter(|(name, _)| self.told.insert(name.clone()));
        new.map(|(name, why)| format!("{name} is {why}, so no snapshot, merge or commit holds it"))
            .collect()
    }

    pub(super) fn holds_unsaved(&self) -> bool {
        !self.unsaved().is_empty()
    }

    pub(super) fn is_all_saved(&self) -> bool {
        self.record.as_ref().is_some_and(|it| !it.is_behind) && !self.holds_unsaved()
    }

    /// What a fork of it would lack: ignored files and nested repositories, as they are now.
    pub async fn left_out(&mut self) -> Result<Vec<String>> {
        let mut names = Vec::new();
        for worktree in self.worktrees.iter_mut().filter_map(|it| it.is_in_place().then_some(&*it))
        {
            let git = worktree.git()?;
            let ignored = git
                .call("ls-files -z --others --exclude-standard --ignored --directory")
                .names()
                .await?;
            let others = git.call("ls-files -z --others --exclude-standard").names().await?;
            let all = ignored.into_iter().chain(others.into_iter().filter(|it| it.ends_with('/')));
            names.extend(
                all.filter(|it| !worktree.repo.included.contains(it))
                    .map(|it| self.layout.name_of(&worktree.repo, &it)),
            );
        }
        Ok(names)
    }

    /// The files that still hold a join's conflict markers.
    pub async fn marked(&self) -> Result<Vec<String>> {
        let mut files = Vec::new();
        for worktree in &self.worktrees {
            files.extend(
                merge::marked(worktree)
                    .await?
                    .iter()
                    .map(|file| self.layout.name_of(&worktree.repo, file)),
            );
        }
        Ok(files)
    }

    /// The commits in the user's stashes, which all the worktrees of a repository share.
    pub fn stashed(&self) -> BTreeSet<String> {
        let logs = self
            .layout
            .repos
            .iter()
            .filter_map(|it| std::fs::read(it.git_dir.join("logs/refs/stash")).ok());
        let commits = |log: Vec<u8>| {
            String::from_utf8_lossy(&log)
                .lines()
                .filter_map(|line| Some(line.split(' ').nth(1)?.to_owned()))
                .collect::<Vec<_>>()
        };
        logs.flat_map(commits).collect()
    }

    /// After a crash: saves what it holds, and restores its latest snapshot, unless that is behind.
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
        self.worktrees.iter().for_each(Worktree::remove_stale_locks);
    }

    /// Keeps its snapshots alive under this run's refs, whatever becomes of the run that made them.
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

    /// Returns the files in conflict, which are left with markers.
    pub async fn merge(&mut self, sources: &[Source]) -> Result<Vec<String>> {
        let (before, mut conflicts) = (self.capture().await?, Vec::new());
        let mut merged = Vec::new();
        for (worktree, current) in
            self.worktrees.iter().filter_map(|it| Some((it, before.get(&it.repo.name)?)))
        {
            let mut wanted = current.clone();
            let files = take_in(worktree, &mut wanted, sources).await?;
            conflicts.extend(files.iter().map(|file| self.layout.name_of(&worktree.repo, file)));
            merged.push((worktree, current, wanted));
        }
        // Only now, so that a merge that fails has changed nothing.
        for (worktree, current, wanted) in merged {
            worktree.check_out(current, &wanted).await?;
        }
        Ok(conflicts)
    }

    /// The repositories that hold `cwd`, or that it holds.
    pub fn checkouts(&self, cwd: &Path) -> Vec<Checkout<'_>> {
        let near = self
            .worktrees
            .iter()
            .filter(|it| cwd.starts_with(&it.path) || it.path.starts_with(cwd));
        near.map(Checkout::of).collect()
    }

    pub fn writable_for_git(&self) -> Vec<PathBuf> {
        self.worktrees.iter().flat_map(Worktree::writable_for_git).collect()
    }

    pub fn clear_up_after_git(&self) {
        self.worktrees.iter().for_each(Worktree::clear_up_after_git);
    }

    pub async fn remove(&mut self) -> Result<()> {
        for worktree in &mut self.worktrees {
            worktree.remove().await?;
        }
        let _ = std::fs::remove_dir(self.layout.folder_of(self.id));
        Ok(())
    }
}

async fn take_in(
    worktree: &Worktree,
    ours: &mut Saved,
    sources: &[Source],
) -> Result<BTreeSet<String>> {
    let mut conflicts = BTreeSet::new();
    for Source { edits, record } in sources {
        let name = &worktree.repo.name;
        if let Some((first, latest)) = record.first.get(name).zip(record.latest.get(name)) {
            conflicts.extend(merge::edits(worktree, ours, edits, [first, latest]).await?);
        }
    }
    Ok(conflicts)
}
