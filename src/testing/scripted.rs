//! The environment of `--script` and of pipeline tests, in which a script stubs chosen steps.
//!
//! Any node that does work can be given a delay, an error or a status. Commands, gates, pull
//! requests and merges also have stubs of their own. Replies come from `ScriptedModel`.

use std::sync::Arc;

use async_trait::async_trait;

use super::script::{Script, ScriptEntry, Stub};
use super::wrapper::EnvironmentWrapper;
use crate::agent::StepError;
use crate::env::{
    CommandRequest, Environment, FinishedCommand, GateState, MergeConflicts, OpenedPullRequest,
    RunContext, Step, StepHandler,
};
use crate::machine::PendingMerge;
use crate::model::{CommandOutput, Fault, FaultKind, NodeType, Outcome, Output, StepResult};
use crate::process::Ending;
use crate::steps::{pull_request, tool};

pub(super) struct ScriptedEnvironment {
    pub inner: Arc<dyn Environment>,
    pub script: Arc<Script>,
    /// A test never reaches a forge, so each of its pull requests needs a stub.
    pub is_test: bool,
}

#[async_trait]
impl EnvironmentWrapper for ScriptedEnvironment {
    fn inner(&self) -> &dyn Environment {
        &*self.inner
    }

    /// In the user's folder, a parallel agent that only replies is not worth a worktree.
    async fn prepare_step(&self, step: &Step<'_>) -> Result<(), StepError> {
        let (node, pending) = (step.node, step.pending);
        let has_calls = self.script.entry(pending).is_some_and(|entry| {
            matches!(&entry.stub, Stub::Turns(turns) if turns.iter().any(|it| !it.calls.is_empty()))
        });
        let uses_files = has_calls
            || pending.handler != NodeType::Codergen
            || pending.open_turn.is_some()
            || pending.location.folder.is_some()
            || [&node.cwd, &node.history, &node.creates, &node.must_write]
                .iter()
                .any(|it| it.is_some());
        let is_in_place = self.inner.git().workspace().is_some_and(|it| it.layout.is_in_place);
        if is_in_place && !pending.location.trees.is_empty() && !uses_files {
            return Ok(());
        }
        self.inner.prepare_step(step).await
    }

    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError> {
        let node_type = step.pending.handler;
        let entry = self.script.entry(step.pending);
        // The entries of a node with `for_each` are for its items, not for the step that starts them.
        if node_type != NodeType::Items
            && let Some(entry) = entry
            && let Some(result) = stubbed_result(step, entry).await?
        {
            return Ok(result);
        }
        if node_type == NodeType::PullRequest && (entry.is_some() || self.is_test) {
            let stub = PullRequestStubHandler(entry.map(|entry| &entry.stub));
            return self.inner.run_step(step, &stub).await;
        }
        self.inner.run_step(step, handler).await
    }

    fn gate_state(&self, step: &Step<'_>) -> GateState {
        let actual = self.inner.gate_state(step);
        let Some(entry) = self.script.entry(step.pending) else { return actual };
        if entry.takes.zip(step.node.timeout).is_some_and(|(takes, limit)| takes > limit) {
            return GateState::TimedOut;
        }
        match (actual, &entry.stub) {
            (GateState::Unanswered, Stub::Answer(answer)) => GateState::Answered(answer.clone()),
            (GateState::Unanswered, Stub::Fault(_)) => GateState::TimedOut,
            (actual, _) => actual,
        }
    }

    async fn run_command(
        &self,
        step: &Step<'_>,
        command: &CommandRequest<'_>,
    ) -> Result<FinishedCommand, StepError> {
        let Some(ScriptEntry { stub: Stub::Command { exit, output, stderr }, status, .. }) =
            self.script.entry(step.pending)
        else {
            return self.inner.run_command(step, command).await;
        };
        if let Some(status) = status {
            self.inner.files().write_status_file(step, &status.to_string())?;
        }
        Ok(FinishedCommand {
            ending: Ending::Exited(i32::from(*exit)),
            stdout: output.trim().to_owned(),
            stderr: stderr.trim().to_owned(),
            refusal: None,
        })
    }

    async fn merge(
        &self,
        run_context: &RunContext,
        merge: &PendingMerge,
    ) -> Result<MergeConflicts, Fault> {
        let actual = self.inner.merge(run_context, merge).await?;
        Ok(match self.script.conflicts(&merge.id, merge.earlier_attempts) {
            Some(files) => MergeConflicts::new(files.to_vec(), ""),
            None => actual,
        })
    }
}

/// Lets the entry's time pass. Returns the step's result, or `None` if its handler is to run.
async fn stubbed_result(
    step: &Step<'_>,
    entry: &ScriptEntry,
) -> Result<Option<StepResult>, StepError> {
    let node_type = step.pending.handler;
    let is_command = node_type == NodeType::Tool;
    if let Some(takes) = entry.takes {
        let limit = if is_command { Some(tool::time_limit(step)) } else { step.node.timeout };
        let duration = limit.map_or(takes, |limit| limit.min(takes));
        step.sleep_until(step.pending.since.plus(duration)).await?;
        let has_timed_out = duration < takes;
        if has_timed_out && is_command {
            return Ok(Some(tool::timeout_result(step, CommandOutput::default())));
        } else if has_timed_out && node_type != NodeType::Human {
            return Err(step.timeout_fault().into());
        }
    }
    match (&entry.stub, &entry.status) {
        (Stub::Fault(fault), _) => match node_type {
            // The scripted model returns the error, so that the step still writes its prompt.
            NodeType::Codergen if fault.is_error => Ok(None),
            // A gate that times out may have a default answer.
            NodeType::Human if fault.kind == FaultKind::Timeout => Ok(None),
            NodeType::Tool if fault.kind == FaultKind::Timeout => {
                Ok(Some(tool::timeout_result(step, CommandOutput::default())))
            }
            _ => Err(fault.clone().into()),
        },
        (Stub::Skipped, _) => Ok(Some(Outcome::already_created().into())),
        (Stub::Command { output, .. }, Some(status)) if !is_command => {
            step.env().files().write_status_file(step, &status.to_string())?;
            let outcome = step.reported_outcome()?.unwrap_or_default();
            let report = (!output.is_empty()).then(|| Output::Report(output.clone()));
            let data = serde_json::from_str(output).ok();
            Ok(Some(StepResult { data, ..StepResult::new(outcome, report) }))
        }
        _ => Ok(None),
    }
}

/// Stands in for the forge. The stub's `output` is the pull request's URL.
struct PullRequestStubHandler<'a>(Option<&'a Stub>);

#[async_trait]
impl StepHandler for PullRequestStubHandler<'_> {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        match self.0 {
            Some(Stub::Command { exit: 0, output, .. }) => {
                let opened = OpenedPullRequest { url: output.clone(), number: 1.into() };
                Ok(pull_request::result_of(step, &[opened]))
            }
            Some(_) => Err(Fault::error(FaultKind::Forge, "the script says so").into()),
            None => {
                let message = "a test reaches no forge; give this node `output: URL`, or `error: \
                    no_remote`, under `nodes`";
                Err(Fault::error(FaultKind::Script, message).into())
            }
        }
    }
}
