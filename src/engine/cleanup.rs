//! Frees the disk that finished runs hold, without losing work.

use std::time::Duration;

use serde::Serialize;

use super::wiring::config_of;
use super::worksite::git_with;
use super::{Error, History, now, open};
use crate::config::{BadInput, Keys};
use crate::machine::State;
use crate::model::{RunId, RunStatus};
use crate::store::RunEntry;
use crate::view::Summary;
use crate::workspace::{self, Git, Workspace};

pub(crate) struct Cleanup {
    /// With none, all of this project's.
    pub runs: Vec<String>,
    pub of_every_project: bool,
    pub older_than: Option<Duration>,
    pub is_dry: bool,
    pub is_forced: bool,
}

#[derive(Serialize)]
pub(crate) struct Cleaned {
    pub run: RunId,
    pub removed: Option<Removed>,
    /// Why no more was.
    pub kept_for: Option<String>,
    /// Git or the disk refused.
    pub error: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Removed {
    Worktree,
    /// With its worktree, branch, refs, folder and turns.
    Run,
}

impl History {
    /// An entry for each run that had something to remove.
    pub async fn clean(&self, order: &Cleanup) -> Result<Vec<Cleaned>, Error> {
        let named = order.runs.iter().map(|name| self.find(name)).collect::<Result<Vec<_>, _>>()?;
        let mut all = Vec::new();
        for RunEntry { id, summary, .. } in
            self.runs(order.of_every_project || !named.is_empty())?
        {
            let has_a_tree = summary.as_ref().is_some_and(|it| it.workspace.is_some());
            if !(named.is_empty() || named.contains(&id))
                || summary.as_ref().is_some_and(Summary::is_of_an_item)
                || !(has_a_tree || order.older_than.is_some())
            {
                continue;
            }
            let lock = if self.store.is_held(&id) { None } else { self.store.hold(&id)? };
            let mut cleaned = Cleaned { run: id, removed: None, kept_for: None, error: None };
            match lock {
                Some(_held) => cleaned.error = self.clean_one(order, &mut cleaned).await.err(),
                None => cleaned.kept_for = (!named.is_empty()).then(|| "it is running".to_owned()),
            }
            all.extend(
                Some(cleaned).filter(|it| {
                    it.removed.is_some() || it.kept_for.is_some() || it.error.is_some()
                }),
            );
        }
        if !order.is_dry && all.iter().any(|it| it.removed == Some(Removed::Run)) {
            self.store.compact()?;
        }
        Ok(all)
    }

    /// It has no worktree anywhere. Its branch on the remote is the user's, and stays.
    async fn remove_from_workers(
        &self,
        order: &Cleanup,
        state: &State,
        cleaned: &mut Cleaned,
    ) -> Result<(), String> {
        if !(state.has_succeeded() || order.is_forced)
            && state.trees.values().any(|it| it.first != it.latest)
        {
            cleaned.kept_for = Some("its work is only in its snapshots".to_owned());
            return Ok(());
        }
        if !order.is_dry {
            if let Some(layout) = &state.setup.workspace {
                git_for(&cleaned.run, state)
                    .withdraw(layout, &self.home)
                    .await
                    .map_err(|error| error.to_string())?;
            }
            let items = self
                .store
                .runs(Some(&cleaned.run.project_of_items()), None)
                .map_err(|error| error.to_string())?;
            let mut runs = items.iter().map(|it| &it.id).chain([&cleaned.run]);
            runs.try_for_each(|run| self.store.remove(run)).map_err(|error| error.to_string())?;
        }
        cleaned.removed = Some(Removed::Run);
        Ok(())
    }

    async fn clean_one(&self, order: &Cleanup, cleaned: &mut Cleaned) -> Result<(), String> {
        let run = &cleaned.run;
        let (state, _) = self.fold(run, |_| {}).map_err(|error| error.to_string())?;
        let status = state.stop.as_ref().map_or(RunStatus::Interrupted, |stop| stop.status);
        let is_old = order.older_than.is_some_and(|age| now().since(state.latest_time()) >= age);
        if !(state.has_ended() || (is_old && order.is_forced)) {
            cleaned.kept_for =
                (is_old || !order.runs.is_empty()).then(|| format!("it is {status}, not finished"));
            return Ok(());
        }
        if state.settings.remote.is_some() {
            return if is_old {
                self.remove_from_workers(order, &state, cleaned).await
            } else {
                Ok(())
            };
        }
        let git = git_for(run, &state);
        let layout = state.setup.workspace.clone();
        let workspace =
            layout.map(|layout| Workspace::open(run, layout, git.clone(), state.trees.clone()));
        let is_on_disk = workspace.as_ref().is_some_and(Workspace::is_on_disk);
        let words = |error: workspace::Error| error.to_string();
        if let Some(workspace) =
            workspace.as_ref().filter(|_| !order.is_forced && (is_on_disk || is_old))
        {
            let was_halted = state.stop.as_ref().is_some_and(|stop| stop.scope.is_some());
            let is_wanted =
                |tree| (status != RunStatus::Succeeded || was_halted) && !state.is_merged(tree);
            cleaned.kept_for = workspace.uncommitted_work(is_wanted).await.map_err(words)?;
            if cleaned.kept_for.is_some() {
                return Ok(());
            } else if is_old {
                cleaned.kept_for = workspace
                    .unmerged_commits(status == RunStatus::Succeeded)
                    .await
                    .map_err(words)?;
            }
        }
        let is_all = is_old && cleaned.kept_for.is_none();
        if !order.is_dry {
            if state.has_crashed() {
                open::end_leftovers(run)
                    .await
                    .map_err(|_: BadInput| "one of its commands is still working".to_owned())?;
            }
            match &workspace {
                Some(workspace) => workspace.remove_worktrees().await.map_err(words)?,
                None if is_all => git.forget(run, &state.setup.workdir).await,
                None => {}
            }
            if is_all {
                if let Some(workspace) = &workspace {
                    workspace.remove_refs().await.map_err(words)?;
                }
                self.store.remove(run).map_err(|error| error.to_string())?;
            }
        }
        cleaned.removed =
            if is_all { Some(Removed::Run) } else { is_on_disk.then_some(Removed::Worktree) };
        Ok(())
    }
}

pub(super) fn git_for(run: &RunId, state: &State) -> Git {
    let config = config_of(&state.settings).unwrap_or_default();
    let keys =
        Keys::load(&config, &state.settings.env_files).unwrap_or_else(|_| Keys::well_known());
    git_with(run, &config, &keys)
}
