//! The real [`Environment`]: processes, files and git on this machine.

mod command;
mod files;
mod git;
mod git_hooks;
mod merge;
mod publishing;
mod pull_request;
mod required_outputs;
mod staging;
mod worktrees;

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;

pub(crate) use git::Repositories;

use super::{
    Clock, CommandRequest, Environment, FinishedCommand, GateState, MergeConflicts, RunContext,
    Step, StepFiles, StepGit, StepHandler,
};
use crate::agent::{Backend, StepError, Suspend};
use crate::machine::PendingMerge;
use crate::model::{Fault, FaultKind, NodeId, StepResult};
use crate::store::StageFolder;
use crate::tools::{Folder, Launcher, ToolRuntime};

/// The backend of every LLM step, by pipeline file and then by node.
pub(crate) type BackendsByNode = HashMap<String, HashMap<NodeId, Arc<dyn Backend>>>;

pub(crate) struct LocalEnvironment {
    pub clock: Arc<dyn Clock>,
    pub launcher: Arc<Launcher>,
    pub repos: Repositories,
    pub backends: BackendsByNode,
    /// Ignore `creates`, `must_write`, `history`, the workspace's `setup`, and an agent's `cwd`.
    pub ignores_files: bool,
}

fn stage_folder(step: &Step<'_>) -> StageFolder {
    step.run_context.folder.stage_of(&step.pending.id, step.pending.has_own_stage)
}

#[async_trait]
impl Environment for LocalEnvironment {
    fn clock(&self) -> &Arc<dyn Clock> {
        &self.clock
    }

    fn files(&self) -> &dyn StepFiles {
        self
    }

    fn git(&self) -> &dyn StepGit {
        self
    }

    fn backend(&self, step: &Step<'_>) -> Result<&dyn Backend, Fault> {
        let by_node = self.backends.get(&*step.pending.location.pipeline);
        match by_node.and_then(|by_node| by_node.get(&step.node.id)) {
            Some(backend) => Ok(&**backend),
            None => Err(Fault::error(FaultKind::System, "the step has no backend")),
        }
    }

    fn tool_runtime(&self, step: &Step<'_>) -> Result<ToolRuntime, Fault> {
        let (driver, location) = (step.driver(), &step.pending.location);
        let has_own_folder =
            !self.ignores_files && (step.node.cwd.is_some() || location.folder.is_some());
        let stage = stage_folder(step);
        let live = driver.live.clone();
        let step_id = step.pending.id.clone();
        Ok(ToolRuntime {
            folder: Folder {
                workspace: self.workspace_root(step),
                cwd: if has_own_folder { self.cwd(step)? } else { self.workspace_root(step) },
                home: step.run_context.home.clone(),
                redactor: driver.redactor.clone(),
                originals: Default::default(),
                cancel: step.cancel.child_token(),
            },
            variables: command::step_variables(step, &stage),
            stage,
            step_runner: self.runner(step),
            tree: self.tree(step),
            tree_retired: (self.repos.workspace.as_ref())
                .map(|workspace| workspace.retirement(location.tree()))
                .unwrap_or_default(),
            owner: format!("{}/{}", driver.run, location.tree()),
            repos: self.repo_folders(step),
            live: Arc::new(move |bytes| live(&step_id, bytes)),
        })
    }

    fn uses_placeholders(&self) -> bool {
        false
    }

    fn gate_state(&self, step: &Step<'_>) -> GateState {
        match step.pending.answers.front() {
            Some(Some(answer)) => GateState::Answered(answer.clone()),
            Some(None) => GateState::TimedOut,
            None => GateState::Unanswered,
        }
    }

    async fn run_command(
        &self,
        step: &Step<'_>,
        command: &CommandRequest<'_>,
    ) -> Result<FinishedCommand, StepError> {
        self.execute(step, &self.runner(step), command, &self.cwd(step)?, &stage_folder(step)).await
    }

    async fn wait_for_backoff(&self, step: &Step<'_>) -> Result<(), Suspend> {
        match step.pending.not_before {
            Some(time) => step.sleep_until(time).await,
            None => Ok(()),
        }
    }

    async fn prepare_step(&self, step: &Step<'_>) -> Result<(), StepError> {
        self.prepare_tree(step).await?;
        self.learn_secrets(step);
        Ok(())
    }

    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError> {
        let _in_use = self.begin_step(step).await;
        let refs_before = self.refs_before(step);
        let work = Box::pin(required_outputs::run_and_check(self, step, handler));
        let result = self.recording_changes(step, work).await;
        self.launcher.guards.check_background().await;
        for message in self.launcher.guards.take_messages() {
            step.warn(format!(
                "{message}; a command step with `sandbox=off` may make such changes"
            ));
        }
        let published = self.publish_refs(step, refs_before).await;
        let mut result = result.and_then(|result| Ok(published.map(|()| result)?));
        if result.is_ok()
            && let Err(error) = self.check_isolated_commits(step).await
        {
            result = Err(error.into());
        }
        let keeps_edits = match &result {
            Err(StepError::Suspend(Suspend::Waiting)) => false,
            // The step will run again from the last snapshot, which must not hold half-done edits.
            Err(StepError::Suspend(Suspend::Disk(_))) => false,
            Err(StepError::Suspend(Suspend::Cancelled)) => {
                !step.run_context.process_exiting.is_cancelled()
            }
            _ => true,
        };
        if step.pending.handler.does_work()
            && keeps_edits
            && self.may_have_unsaved_edits(step, &result).await
        {
            self.save_tree(step).await;
        }
        result
    }

    async fn merge(
        &self,
        run_context: &RunContext,
        merge: &PendingMerge,
    ) -> Result<MergeConflicts, Fault> {
        let PendingMerge { id, tree, edits, has_had_conflicts, .. } = merge;
        Ok(self.merge_edits(&run_context.driver, id, edits, *tree, *has_had_conflicts).await?)
    }

    async fn stop_processes(&self, keep_background: bool) {
        self.launcher.stop(keep_background).await;
    }
}
