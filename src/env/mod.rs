//! The [`Environment`]: everything that a step does outside itself.
//!
//! A step handler sees only these traits. [`LocalEnvironment`] implements them on this machine, and
//! `testing` wraps it to simulate, script or replay a run.

mod clock;
mod factory;
mod files;
mod git;
mod local;
mod step;

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

pub(crate) use clock::{Clock, Sleepers, SystemClock, now};
pub(crate) use factory::{EnvironmentBuilder, EnvironmentFactory, Restrictions};
pub(crate) use files::{COMMAND_FILE, COMMAND_STAGE_FILES, StepFiles};
pub(crate) use git::{MergeConflicts, OpenedPullRequest, PullRequestDraft, RepoCommit, StepGit};
pub(crate) use local::{BackendsByNode, LocalEnvironment, Repositories};
pub(crate) use step::{RunContext, Step};

use crate::agent::{Backend, StepError, Suspend};
use crate::lang::shell::ShellScript;
use crate::machine::PendingMerge;
use crate::model::{Answer, Fault, StepResult};
use crate::process::Ending;
use crate::tools::ToolRuntime;

/// Does the work of one type of node. The machine decides what follows from the result.
#[async_trait]
pub(crate) trait StepHandler: Send + Sync {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError>;
}

/// Where the steps of one run execute.
#[async_trait]
pub(crate) trait Environment: Send + Sync {
    fn clock(&self) -> &Arc<dyn Clock>;

    fn files(&self) -> &dyn StepFiles;

    fn git(&self) -> &dyn StepGit;

    /// The backend that answers the step's prompts.
    fn backend(&self, step: &Step<'_>) -> Result<&dyn Backend, Fault>;

    /// Where the tools, hooks and CLI agent of the step's backend run. The result has a
    /// cancellation token of its own, which is also cancelled with the step.
    fn tool_runtime(&self, step: &Step<'_>) -> Result<ToolRuntime, Fault>;

    /// Whether a missing context value renders as `<name>` instead of being an error.
    fn uses_placeholders(&self) -> bool;

    /// What has become of the question of a gate.
    fn gate_state(&self, step: &Step<'_>) -> GateState;

    /// Runs a pipeline author's command in the step's working folder.
    async fn run_command(
        &self,
        step: &Step<'_>,
        command: &CommandRequest<'_>,
    ) -> Result<FinishedCommand, StepError>;

    /// Waits until the step's retry delay has passed, if it has one.
    async fn wait_for_backoff(&self, step: &Step<'_>) -> Result<(), Suspend>;

    /// Creates and sets up the step's workspace, unless that has been done.
    async fn prepare_step(&self, step: &Step<'_>) -> Result<(), StepError>;

    /// Runs the handler, and saves the changes that it makes to the workspace.
    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError>;

    /// Merges the edits of parallel branches or items into their parent's workspace.
    async fn merge(
        &self,
        run_context: &RunContext,
        merge: &PendingMerge,
    ) -> Result<MergeConflicts, Fault>;

    /// Ends the processes that agents have left running. The background processes of the pipeline
    /// author's own commands are ended too, unless `keep_background` is true.
    async fn stop_processes(&self, keep_background: bool);
}

pub(crate) enum GateState {
    Unanswered,
    Answered(Answer),
    TimedOut,
}

pub(crate) struct CommandRequest<'a> {
    pub code: &'a ShellScript,
    pub timeout: Duration,
    /// Whether a program that a filter such as `head` cuts short fails the command.
    pub fail_on_sigpipe: bool,
}

pub(crate) struct FinishedCommand {
    pub ending: Ending,
    pub stdout: String,
    pub stderr: String,
    /// What the sandbox refused a failed command, and the setting that would allow it.
    pub refusal: Option<String>,
}
