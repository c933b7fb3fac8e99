//! Stages a step's commit: all of the run's work, and none of the user's.

use super::LocalEnvironment;
use super::git::{GitLock, stage_changes};
use crate::agent::StepError;
use crate::env::{RunContext, Step};
use crate::git::{ChangeHistory, ChangeRecorder, Checkout, CommitScope, RunFiles, UnsavedWork};
use crate::model::{NodeType, ScopeId, WorkPeriod};

/// A checkout that is ready for [`Checkout::commit`].
pub(super) struct Staged<'a> {
    pub checkout: Checkout<'a>,
    pub has_changes: bool,
}

impl LocalEnvironment {
    /// Stages the changes in each locked checkout of the tree `id`. Fails with `unsaved_work` if the
    /// commits would lack some of the run's work.
    pub(super) async fn stage_all<'a>(
        &self,
        step: &Step<'_>,
        lock: &'a GitLock<'_>,
        id: ScopeId,
    ) -> Result<Vec<Staged<'a>>, StepError> {
        let (pending, files) = (step.pending, self.run_files(step, id));
        let is_exit = pending.handler == NodeType::Exit;
        let (mut staged, mut unsaved) = (Vec::new(), UnsavedWork::default());
        for mut checkout in lock.checkouts() {
            if let Some(history) = self.change_history(step, lock, &checkout, id).await? {
                // A fork's last commit only saves its work, so it does not fail over the user's.
                let (started, takes_shared_files) = (pending.own_work.since, is_exit);
                let scope = CommitScope { history, files: &files, started, takes_shared_files };
                checkout.limit_to(scope).await?;
            }
            if let Some(warning) = checkout.uncertain_changes() {
                step.warn(warning);
            }
            let (has_changes, with_secrets) = stage_changes(step, &checkout).await?;
            let root = checkout.root();
            unsaved.add_with_secrets(&files, with_secrets.iter().map(|it| root.join(it)));
            checkout.find_unsaved(&files, lock.tree(), &mut unsaved).await?;
            if pending.handler == NodeType::PullRequest && lock.tree().is_none() {
                checkout.find_uncommitted(&files, &mut unsaved).await?;
            }
            // After a `commit` node, a later step may still bring such work back.
            if is_exit || pending.handler == NodeType::PullRequest {
                checkout.find_set_aside(&files, &mut unsaved).await?;
            }
            staged.push(Staged { checkout, has_changes });
        }
        if is_exit && let Some(workspace) = &self.repos.workspace {
            unsaved.add_outside(&files, &workspace.layout.folder, &lock.checkouts());
            if let Some(warning) = unsaved.env_file_warning(&files) {
                step.warn(warning);
            }
        }
        unsaved.check(&files)?;
        Ok(staged)
    }

    fn run_files(&self, step: &Step<'_>, id: ScopeId) -> RunFiles {
        let workdir = match &self.repos.workspace {
            Some(workspace) => workspace.layout.workdir(id),
            None => step.run_context.workdir.clone(),
        };
        RunFiles::new(&workdir, &step.pending.own_work.written, &step.pending.settings.scratch)
    }

    /// What the run has changed in a checkout. `None` if all its changes are the run's.
    async fn change_history(
        &self,
        step: &Step<'_>,
        lock: &GitLock<'_>,
        checkout: &Checkout<'_>,
        id: ScopeId,
    ) -> Result<Option<ChangeHistory>, StepError> {
        let own_work = &step.pending.own_work;
        let mut periods = Vec::from_iter(own_work.periods.iter().cloned());
        if let Some(tree) = lock.tree() {
            // An exit in a parallel branch has just merged that branch's edits.
            if step.pending.handler == NodeType::Exit
                && let Some((last, after)) = periods.last().zip(tree.latest_snapshot())
            {
                periods.push(WorkPeriod { before: last.after.clone(), after, shared_until: None });
            }
            return Ok(tree.change_history(checkout.root(), &periods));
        }
        if let Some(workspace) = &self.repos.workspace {
            let history = workspace.tree(id).lock().await.change_history(checkout.root(), &periods);
            if history.is_some() {
                return Ok(history);
            }
        }
        let recorder = ChangeRecorder::new(checkout, &step.run_context.home);
        Ok(Some(recorder.history(own_work.since).await?))
    }

    /// Runs a step. In a run without snapshots that commits in the user's checkout or pushes from
    /// it, also records what the step changes.
    pub(super) async fn recording_changes<T>(
        &self,
        step: &Step<'_>,
        work: impl Future<Output = Result<T, StepError>>,
    ) -> Result<T, StepError> {
        use NodeType::{Codergen, Commit, Custom, PullRequest, Start, Tool};
        let RunContext { pipeline, workdir, home, driver, .. } = step.run_context;
        let (pending, repos) = (step.pending, &self.repos);
        let is_recorded = repos.workspace.is_none()
            && match pending.handler {
                Start => {
                    !self.ignores_files
                        && !pending.settings.simulate
                        && !ChangeRecorder::has_started(home, &driver.run)
                        && pending.id.scope == ScopeId::ROOT
                        && pipeline
                            .all_nodes()
                            .any(|(_, node)| matches!(node.node_type(), Commit | PullRequest))
                }
                Tool | Codergen | Commit | Custom => ChangeRecorder::has_started(home, &driver.run),
                _ => false,
            };
        if !is_recorded {
            return work.await;
        }
        let Ok(checkout) = Checkout::here(&repos.git, &driver.run, workdir, home).await else {
            return work.await;
        };
        let recorder = ChangeRecorder::new(&checkout, home);
        if pending.handler == Start {
            recorder.start().await?;
            return work.await;
        }
        let mut working = repos.working_steps.lock().await;
        if *working == 0 {
            recorder.begin_period(self.clock.now()).await?;
        }
        *working += 1;
        drop(working);
        let result = work.await;
        let mut working = repos.working_steps.lock().await;
        *working -= 1;
        if *working == 0
            && let Err(error) = recorder.end_period().await
        {
            step.warn(format!("cannot record what the step changed: {error}"));
        }
        result
    }
}
