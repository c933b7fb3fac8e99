//! A helper for an environment that changes a few operations of another.

use std::sync::Arc;

use async_trait::async_trait;

use crate::agent::{Backend, StepError, Suspend};
use crate::env::{
    Clock, CommandRequest, Environment, FinishedCommand, GateState, MergeConflicts, RunContext,
    Step, StepFiles, StepGit, StepHandler,
};
use crate::machine::PendingMerge;
use crate::model::{Fault, StepResult};
use crate::tools::ToolRuntime;

/// An [`Environment`] that forwards to [`Self::inner`] whatever it does not override. Each other
/// method stands for the `Environment` method of the same name.
#[async_trait]
pub(crate) trait EnvironmentWrapper: Send + Sync {
    fn inner(&self) -> &dyn Environment;

    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError>;

    fn uses_placeholders(&self) -> bool {
        self.inner().uses_placeholders()
    }

    fn gate_state(&self, step: &Step<'_>) -> GateState {
        self.inner().gate_state(step)
    }

    async fn run_command(
        &self,
        step: &Step<'_>,
        command: &CommandRequest<'_>,
    ) -> Result<FinishedCommand, StepError> {
        self.inner().run_command(step, command).await
    }

    async fn wait_for_backoff(&self, step: &Step<'_>) -> Result<(), Suspend> {
        self.inner().wait_for_backoff(step).await
    }

    async fn prepare_step(&self, step: &Step<'_>) -> Result<(), StepError> {
        self.inner().prepare_step(step).await
    }

    async fn merge(
        &self,
        run_context: &RunContext,
        merge: &PendingMerge,
    ) -> Result<MergeConflicts, Fault> {
        self.inner().merge(run_context, merge).await
    }
}

#[async_trait]
impl<W: EnvironmentWrapper> Environment for W {
    fn clock(&self) -> &Arc<dyn Clock> {
        self.inner().clock()
    }

    fn files(&self) -> &dyn StepFiles {
        self.inner().files()
    }

    fn git(&self) -> &dyn StepGit {
        self.inner().git()
    }

    fn backend(&self, step: &Step<'_>) -> Result<&dyn Backend, Fault> {
        self.inner().backend(step)
    }

    fn tool_runtime(&self, step: &Step<'_>) -> Result<ToolRuntime, Fault> {
        self.inner().tool_runtime(step)
    }

    fn uses_placeholders(&self) -> bool {
        EnvironmentWrapper::uses_placeholders(self)
    }

    fn gate_state(&self, step: &Step<'_>) -> GateState {
        EnvironmentWrapper::gate_state(self, step)
    }

    async fn run_command(
        &self,
        step: &Step<'_>,
        command: &CommandRequest<'_>,
    ) -> Result<FinishedCommand, StepError> {
        EnvironmentWrapper::run_command(self, step, command).await
    }

    async fn wait_for_backoff(&self, step: &Step<'_>) -> Result<(), Suspend> {
        EnvironmentWrapper::wait_for_backoff(self, step).await
    }

    async fn prepare_step(&self, step: &Step<'_>) -> Result<(), StepError> {
        EnvironmentWrapper::prepare_step(self, step).await
    }

    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError> {
        EnvironmentWrapper::run_step(self, step, handler).await
    }

    async fn merge(
        &self,
        run_context: &RunContext,
        merge: &PendingMerge,
    ) -> Result<MergeConflicts, Fault> {
        EnvironmentWrapper::merge(self, run_context, merge).await
    }

    async fn stop_processes(&self, keep_background: bool) {
        self.inner().stop_processes(keep_background).await;
    }
}
