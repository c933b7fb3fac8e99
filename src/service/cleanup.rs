//! Frees the disk space of finished runs, without losing work.

use std::path::Path;
use std::time::Duration;

use serde::Serialize;

use super::damaged_runs::{Remains, abandoned_repositories, idle_time};
use super::{Error, History, Service};
use crate::config::BadInput;
use crate::git::{self, Workspace};
use crate::machine::State;
use crate::model::{FaultKind, Repo, RunId, RunStatus};
use crate::process::{has_containers, remove_containers};
use crate::report::Summary;
use crate::runtime::workspace_setup::git_for;
use crate::runtime::{now, open};
use crate::store::{RunEntry, StoreError};

pub(crate) struct CleanupRequest {
    /// The runs to clean up. Empty for all runs of this project.
    pub runs: Vec<String>,
    pub all_projects: bool,
    /// Also deletes whole runs whose latest event is at least this old.
    pub older_than: Option<Duration>,
    /// Only reports what would be removed.
    pub dry_run: bool,
    /// Removes uncommitted and unmerged work too.
    pub force: bool,
}

#[derive(Serialize)]
pub(crate) struct CleanedRun {
    pub run: RunId,
    pub removed: Option<Removed>,
    /// Why the run, or the rest of it, was kept.
    pub kept_for: Option<String>,
    /// An error from git or the disk.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Removed {
    Worktree,
    /// The whole run: its worktree, git branch, refs, folder and log.
    Run,
}

impl Service {
    /// Returns an entry for each run that had something to remove.
    pub async fn cleanup(&self, request: &CleanupRequest) -> Result<Vec<CleanedRun>, Error> {
        if !request.dry_run {
            self.revert_after_crashes().await;
        }
        let history = if request.runs.is_empty() {
            self.engine.history_if_any()?
        } else {
            Some(self.engine.history()?)
        };
        match history {
            Some(history) => Cleaner { history, home: &self.engine.home }.clean(request).await,
            None => Ok(Vec::new()),
        }
    }
}

struct Cleaner<'a> {
    history: History,
    home: &'a Path,
}

impl Cleaner<'_> {
    async fn clean(&self, request: &CleanupRequest) -> Result<Vec<CleanedRun>, Error> {
        let (history, store) = (&self.history, &self.history.store);
        let named =
            request.runs.iter().map(|name| history.find(name)).collect::<Result<Vec<_>, _>>()?;
        let mut all = Vec::new();
        for RunEntry { id, summary, .. } in
            history.runs(request.all_projects || !named.is_empty())?
        {
            let is_selected = named.is_empty() || named.contains(&id);
            // A run that is not finished has no use for its containers either.
            if is_selected
                && !request.dry_run
                && has_containers(self.home, &id)
                && let Some(_held) = store.try_lock(&id)?
                && let Err(error) = remove_containers(self.home, &id).await
            {
                let error = Some(error.to_string());
                all.push(CleanedRun { run: id, removed: None, kept_for: None, error });
                continue;
            }
            let is_child_run = summary.as_ref().is_some_and(Summary::is_item_run);
            let has_worktree = summary.as_ref().is_some_and(|it| it.workspace.is_some());
            let may_have_files = has_worktree
                || summary.is_none()
                || !named.is_empty()
                || Repo::folder_of_run(self.home, &id).exists();
            if !is_selected || is_child_run || !(may_have_files || request.older_than.is_some()) {
                continue;
            }
            let lock = if store.is_held(&id) { None } else { store.try_lock(&id)? };
            let mut cleaned = CleanedRun { run: id, removed: None, kept_for: None, error: None };
            match lock {
                Some(_held) => cleaned.error = self.clean_one(request, &mut cleaned).await.err(),
                None if named.is_empty() => {}
                None => cleaned.kept_for = Some("it is running".to_owned()),
            }
            if cleaned.removed.is_some() || cleaned.kept_for.is_some() || cleaned.error.is_some() {
                all.push(cleaned);
            }
        }
        if !request.dry_run && named.is_empty() {
            for folder in abandoned_repositories(self.home, store) {
                if let Err(error) = git::remove_folder(&folder) {
                    tracing::warn!(%error, "an unused repository is left");
                }
            }
        }
        if !request.dry_run && all.iter().any(|it| it.removed == Some(Removed::Run)) {
            store.compact()?;
        }
        Ok(all)
    }

    /// Removes a run that workers drove. Such a run has no worktree, and its git branch on the
    /// remote belongs to the user, so that stays.
    async fn remove_remote_run(
        &self,
        request: &CleanupRequest,
        state: &State,
        cleaned: &mut CleanedRun,
    ) -> Result<(), String> {
        if !(state.has_succeeded() || request.force)
            && state.trees.values().any(|it| it.first != it.latest)
        {
            cleaned.kept_for = Some("its work is only in its snapshots".to_owned());
            return Ok(());
        }
        if !request.dry_run {
            if let Some(layout) = &state.setup.workspace {
                git_for(&cleaned.run, state)
                    .remove_remote_refs(layout, self.home)
                    .await
                    .map_err(|error| error.to_string())?;
            }
            let store = &self.history.store;
            let items = store
                .runs(Some(&cleaned.run.project_of_items()), None)
                .map_err(|error| error.to_string())?;
            for run in items.iter().map(|item| &item.id).chain([&cleaned.run]) {
                store.remove(run).map_err(|error| error.to_string())?;
            }
        }
        cleaned.removed = Some(Removed::Run);
        Ok(())
    }

    /// Removes the run's repositories, folder and log. The log goes last, so that another `cleanup`
    /// finds whatever is left after a failure.
    fn remove_run(&self, run: &RunId) -> Result<(), String> {
        let store = &self.history.store;
        git::remove_folder(&Repo::folder_of_run(self.home, run)).map_err(|it| it.to_string())?;
        for entry in store.folder_of(run).read_dir().into_iter().flatten().flatten() {
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                git::remove_folder(&entry.path()).map_err(|error| error.to_string())?;
            }
        }
        store.remove(run).map_err(|error| error.to_string())
    }

    /// Removes a run whose log cannot be read. Its git branch stays, since only the log says where
    /// that is.
    async fn clean_damaged(
        &self,
        request: &CleanupRequest,
        cleaned: &mut CleanedRun,
    ) -> Result<(), String> {
        let (run, remains) = (&cleaned.run, Remains::of(self.home, &cleaned.run));
        let idle = idle_time(&self.history.store.folder_of(run));
        if request.older_than.is_some_and(|age| idle < age) {
            return Ok(());
        }
        let is_asked_for = request.older_than.is_some() || !request.runs.is_empty();
        if !request.force && (remains.may_hold_work() || !is_asked_for) {
            cleaned.kept_for = Some("its log is damaged, and it may hold work".to_owned());
            return Ok(());
        }
        if !request.dry_run {
            open::kill_leftovers(run)
                .await
                .map_err(|_: BadInput| "one of its commands is still working".to_owned())?;
            for folder in &remains.worktrees {
                git::remove_folder(folder).map_err(|error| error.to_string())?;
            }
            self.remove_run(run)?;
        }
        cleaned.removed = Some(Removed::Run);
        Ok(())
    }

    async fn clean_one(
        &self,
        request: &CleanupRequest,
        cleaned: &mut CleanedRun,
    ) -> Result<(), String> {
        let run = &cleaned.run;
        let state = match self.history.fold(run, |_| {}) {
            Ok((state, _)) => state,
            Err(StoreError::Damaged(_)) => return self.clean_damaged(request, cleaned).await,
            Err(error) => return Err(error.to_string()),
        };
        let git = git_for(run, &state);
        let layout = state.setup.layout().cloned();
        let workspace =
            layout.map(|layout| Workspace::open(run, layout, git.clone(), state.trees.clone()));
        // A crash leaves them, and `resume` copies them again.
        if let Some(workspace) = workspace.as_ref().filter(|_| !request.dry_run) {
            workspace.remove_credentials();
        }
        let status = state.stop.as_ref().map_or(RunStatus::Interrupted, |stop| stop.status);
        let is_old = request.older_than.is_some_and(|age| now().since(state.latest_time()) >= age);
        if !(state.has_ended() || (is_old && request.force)) {
            cleaned.kept_for = (is_old || !request.runs.is_empty())
                .then(|| format!("it is {status}, not finished"));
            return Ok(());
        }
        if state.settings.remote.is_some() {
            return if is_old {
                self.remove_remote_run(request, &state, cleaned).await
            } else {
                Ok(())
            };
        }
        let is_on_disk = workspace.as_ref().is_some_and(Workspace::is_on_disk);
        let describe = |error: git::Error| error.to_string();
        if let Some(workspace) = &workspace
            && !request.dry_run
            && let Err(error) = workspace.publish_late_work().await
            && !request.force
        {
            cleaned.kept_for = (is_on_disk || is_old).then(|| error.to_string());
            return Ok(());
        }
        if let Some(workspace) = &workspace
            && !request.force
            && (is_on_disk || is_old)
        {
            // If one scope ended the whole run, the other scopes may still hold unmerged work.
            let stopped_in_a_scope = state.stop.as_ref().is_some_and(|stop| stop.scope.is_some());
            let is_wanted = |tree| {
                (status != RunStatus::Succeeded || stopped_in_a_scope) && !state.is_merged(tree)
            };
            let written = Vec::from_iter(state.own_work.written.iter().cloned());
            let unsaved = workspace.unsaved_work(&written, &state.settings.scratch).await;
            let has_failed_to_save = state.setup.workspace.is_some()
                && state.failure().is_some_and(|it| it.fault.kind == FaultKind::UnsavedWork);
            cleaned.kept_for = match unsaved.map_err(describe)? {
                None if has_failed_to_save && !is_on_disk => {
                    Some("unsaved work in its snapshots".to_owned())
                }
                None => workspace.uncommitted_work(is_wanted).await.map_err(describe)?,
                unsaved => unsaved,
            };
            if cleaned.kept_for.is_some() {
                return Ok(());
            } else if is_old {
                cleaned.kept_for = workspace
                    .unmerged_commits(status == RunStatus::Succeeded)
                    .await
                    .map_err(describe)?;
            }
        }
        let removes_whole_run = is_old && cleaned.kept_for.is_none();
        if !request.dry_run {
            if state.has_crashed() {
                open::kill_leftovers(run)
                    .await
                    .map_err(|_: BadInput| "one of its commands is still working".to_owned())?;
            }
            match &workspace {
                Some(workspace) => workspace.remove_worktrees().await.map_err(describe)?,
                None if removes_whole_run => {
                    git.remove_checkout_refs(run, &state.setup.workdir).await
                }
                None => {}
            }
            if removes_whole_run {
                if let Some(workspace) = &workspace {
                    workspace.remove_refs().await.map_err(describe)?;
                }
                self.remove_run(run)?;
            }
        }
        cleaned.removed = if removes_whole_run {
            Some(Removed::Run)
        } else {
            is_on_disk.then_some(Removed::Worktree)
        };
        Ok(())
    }
}
