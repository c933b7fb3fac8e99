//! The environment of a replay, in which results come from the log of an earlier run.
//!
//! The real handlers evaluate the recorded replies, command output and answers again, so that an
//! edit to the pipeline takes effect. What only the outside world could tell, such as a status file
//! or a timeout, is copied from the log.

use std::sync::Arc;

use async_trait::async_trait;

use super::clock::NEVER;
use super::replay_log::{DivergenceKind, ReplayLog};
use super::wrapper::EnvironmentWrapper;
use crate::agent::{Backend, BackendResponse, Conversation, StepError, Suspend};
use crate::env::{Environment, MergeConflicts, RunContext, Step, StepHandler};
use crate::machine::PendingMerge;
use crate::model::{
    AgentTurn, Answer, CommandOutput, Context, Event, FailedRequest, Fault, FaultKind, Message,
    Node, NodeType, Outcome, Status, StepResult, value_text,
};
use crate::prompt::{self, Contract};
use crate::report::StepRecord;
use crate::steps::tool;

pub(super) struct ReplayEnvironment {
    pub inner: Arc<dyn Environment>,
    pub log: Arc<ReplayLog>,
    /// Whether the recorded run was a simulation.
    pub is_simulated: bool,
}

#[async_trait]
impl EnvironmentWrapper for ReplayEnvironment {
    fn inner(&self) -> &dyn Environment {
        &*self.inner
    }

    /// A replayed step ends when the recorded one did, whatever the backoff.
    async fn wait_for_backoff(&self, _: &Step<'_>) -> Result<(), Suspend> {
        Ok(())
    }

    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError> {
        let (id, node_type) = (&step.pending.id, step.pending.handler);
        if self.log.is_after_fork(id, node_type) {
            return wait_for_end_of_log(step).await;
        }
        // A step that `creates` skipped says nothing about a node that has lost that attribute.
        let record = self.log.record_for(id, node_type);
        let record = record.filter(|record| step.node.creates.is_some() || !record.was_skipped());
        match record {
            Some(record) if node_type.needs_replay_record() || node_type == NodeType::Wait => {
                self.replay_external_step(step, record, handler).await
            }
            None if node_type.needs_replay_record() => wait_for_end_of_log(step).await,
            _ => rerun_internal_step(step, record, handler).await,
        }
    }

    async fn merge(&self, _: &RunContext, merge: &PendingMerge) -> Result<MergeConflicts, Fault> {
        let Some(recorded) = self.log.next_merge(&merge.id.node) else {
            return Ok(MergeConflicts::default());
        };
        Ok(MergeConflicts { files: recorded.conflicts.clone(), fault: recorded.fault.clone() })
    }
}

impl ReplayEnvironment {
    async fn replay_external_step(
        &self,
        step: &Step<'_>,
        record: &StepRecord,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError> {
        let (id, node_type) = (&step.pending.id, step.pending.handler);
        let mut command = None;
        if !record.was_skipped() && self.log.is_current(record) {
            command = self.compare_inputs(step, record)?;
        }
        let end = match &record.end {
            Some(end) if self.log.has_ended(record) => end,
            _ => return wait_for_end_of_log(step).await,
        };
        // Steps end in their recorded order, so that the same parallel branch wins.
        step.sleep_in_order(end.time, end.seq).await?;

        if !self.can_evaluate_again(step, record) {
            let tool_runtime = step.env().tool_runtime(step)?;
            let mut conversation = Conversation::new(step.pending, step.driver(), &tool_runtime);
            replay_turns(record, None, &mut conversation);
            return Ok(StepResult { carries_over: end.carries_over, ..recorded_result(record) });
        } else if let Some(command) = command {
            let recorded = record.command().ok_or_else(|| ReplayLog::exhausted_at(id))?;
            step.env().files().reset_stage(step, &[])?;
            return Ok(tool::result_of(step, CommandOutput { command, ..recorded.clone() }));
        }
        let mut result = handler.run(step).await;
        if let Ok(replayed @ StepResult { data: None, .. }) = &mut result
            && node_type == NodeType::Codergen
            && record.data.is_none()
        {
            // Later prompts are compared with the log, so they must be made from the same text.
            replayed.output.clone_from(&record.output);
        }
        if let Err(StepError::Suspend(Suspend::Waiting)) = result {
            let answer = recorded_answers(record).into_iter().nth(step.pending.answers.len());
            let answer = answer.ok_or_else(|| ReplayLog::exhausted_at(id))?;
            step.driver().record(Event::Answered { step: id.clone(), answer, given: None });
        }
        result
    }

    /// Notes a divergence if the step's prompts or its command differ from the log.
    /// Returns the command, if the step has one.
    fn compare_inputs(
        &self,
        step: &Step,
        record: &StepRecord,
    ) -> Result<Option<String>, StepError> {
        let redactor = &step.driver().redactor;
        if record.handler == NodeType::Tool && !self.is_simulated {
            let command = tool::render(step)?.recorded;
            if let Some(recorded) = record.command() {
                let replayed = redactor.text(&command);
                self.log.compare(DivergenceKind::Command, record, &recorded.command, &replayed);
            }
            return Ok(Some(command));
        }
        if record.handler == NodeType::Codergen && step.pending.turns.is_empty() {
            let contract = Contract::asked_of(step.pipeline, step.node);
            let prompts = prompt::compose(step.node, step.pending, &contract, self.is_simulated)?;
            let kinds = [DivergenceKind::SystemPrompt, DivergenceKind::Prompt];
            let recorded_prompts = record.prompts().into_iter().flatten();
            for ((kind, recorded), replayed) in kinds.into_iter().zip(recorded_prompts).zip(prompts)
            {
                self.log.compare(kind, record, recorded, &redactor.text(&replayed));
            }
        }
        Ok(None)
    }

    /// Whether the log holds what the handler made its result from. If not, the result is copied.
    fn can_evaluate_again(&self, step: &Step, record: &StepRecord) -> bool {
        let has_raw_result = match record.handler {
            NodeType::Codergen | NodeType::Human => true,
            NodeType::Tool => !self.is_simulated,
            _ => false,
        };
        let has_external_fault = match record.fault().map(|fault| fault.kind) {
            Some(FaultKind::MissingOutput) => has_required_outputs(step),
            Some(kind) => !is_derived_fault(kind, record.handler),
            None => false,
        };
        has_raw_result && !has_external_fault && !record.was_skipped() && !has_given_outcome(record)
    }
}

/// For a step with no recorded end: waits to be cancelled, or until nothing else is left to run.
async fn wait_for_end_of_log(step: &Step<'_>) -> Result<StepResult, StepError> {
    step.sleep_until(NEVER).await?;
    Err(ReplayLog::exhausted_at(&step.pending.id).into())
}

/// Runs a step that needs nothing from outside the run. The log only decides if the step was
/// skipped or stubbed, or was failed by its worktree or by a missing required output.
async fn rerun_internal_step(
    step: &Step<'_>,
    record: Option<&StepRecord>,
    handler: &dyn StepHandler,
) -> Result<StepResult, StepError> {
    let has_own_end = |record: &&StepRecord| record.end.as_ref().is_some_and(|it| !it.is_passed_on);
    let Some(record) = record.filter(has_own_end) else {
        return handler.run(step).await;
    };
    let fault_kind = record.fault().map(|fault| fault.kind);
    if record.was_skipped()
        || has_given_outcome(record)
        || matches!(fault_kind, Some(FaultKind::Setup | FaultKind::Workspace))
    {
        return Ok(recorded_result(record));
    }
    let result = handler.run(step).await?;
    let is_external = match record.handler {
        NodeType::Exit => !matches!(fault_kind, Some(FaultKind::Exit | FaultKind::Template)),
        _ => fault_kind == Some(FaultKind::MissingOutput) && has_required_outputs(step),
    };
    Ok(match record.fault() {
        Some(fault) if is_external && result.outcome.status.passes() => {
            StepResult { outcome: result.outcome.failing(fault.clone()), ..result }
        }
        _ => result,
    })
}

fn recorded_result(record: &StepRecord) -> StepResult {
    let result = StepResult::new(outcome_before_retries(record), record.output.clone());
    StepResult { data: record.data.clone(), ..result }
}

fn has_given_outcome(record: &StepRecord) -> bool {
    record.outcome.as_ref().is_some_and(|outcome| outcome.is_given)
}

fn has_required_outputs(step: &Step) -> bool {
    step.node.creates.is_some() || step.node.must_write.is_some()
}

/// Whether a handler derives a fault of this kind from replies, output or answers in the log.
pub(crate) fn is_derived_fault(kind: FaultKind, handler: NodeType) -> bool {
    use FaultKind::{
        ExitCode, NoRoute, NoVerdict, OutputSchema, Rejected, Reported, RetriesExhausted, Template,
        Timeout,
    };
    [ExitCode, NoRoute, NoVerdict, OutputSchema, Rejected, Reported, RetriesExhausted, Template]
        .contains(&kind)
        || (kind == Timeout && handler == NodeType::Human)
}

/// The outcome as the handler gave it. The machine turns a `retry` with no attempts left into a
/// `fail`, and will do so again.
pub(crate) fn outcome_before_retries(record: &StepRecord) -> Outcome {
    let outcome = record.outcome.clone().unwrap_or_default();
    match record.fault().map(|fault| fault.kind) {
        Some(FaultKind::RetriesExhausted) => {
            Outcome { status: Status::Retry, fault: None, ..outcome }
        }
        _ => outcome,
    }
}

/// The answers that the step got, with `None` for a timeout.
pub(crate) fn recorded_answers(record: &StepRecord) -> Vec<Option<Answer>> {
    match &record.outcome {
        // A gate that a script answered has no answer in the log, so rebuild it from the outcome.
        Some(outcome) if record.answers.is_empty() && record.handler == NodeType::Human => {
            let field = |key: &str| {
                outcome.context_updates.get(&format!("human.gate.{key}")).map(value_text)
            };
            let text = field("text").unwrap_or_default();
            vec![field("label").map(|label| Answer::new(label).with_text(text))]
        }
        _ => record.answers.clone(),
    }
}

/// Adds the recorded turns that the conversation lacks, up to `last_round` if that is given.
fn replay_turns(record: &StepRecord, last_round: Option<u32>, conversation: &mut Conversation) {
    let step = conversation.step.id.clone();
    let already_replayed = conversation.own_turns().count();
    if already_replayed == 0 {
        for request in &record.failed_requests {
            let request = FailedRequest { step: step.clone(), ..request.clone() };
            conversation.driver.record(Event::RequestFailed(request));
        }
    }
    for turn in record.turns.iter().skip(already_replayed) {
        if last_round.is_some_and(|last| turn.agent_state.round > last) {
            break;
        }
        let mut turn = AgentTurn { step: step.clone(), ..AgentTurn::clone(turn) };
        turn.agent_state.counted = None;
        conversation.end(turn);
    }
}

/// A backend that answers with the recorded turns.
pub(super) struct ReplayBackend {
    pub log: Arc<ReplayLog>,
    /// The backend that made the turns.
    pub original: Arc<dyn Backend>,
}

#[async_trait]
impl Backend for ReplayBackend {
    fn can_edit(&self, node: &Node) -> bool {
        self.original.can_edit(node)
    }

    fn has_tools(&self, node: &Node) -> bool {
        self.original.has_tools(node)
    }

    fn has_another_reply(&self, conversation: &Conversation<'_>) -> bool {
        let record = self.log.record_for(&conversation.step.id, conversation.step.handler);
        record.is_some_and(|record| {
            record.turns.iter().any(|turn| turn.agent_state.round > conversation.round)
        })
    }

    async fn run(
        &self,
        _: &Node,
        _: Vec<Message>,
        _: &Context,
        conversation: &mut Conversation<'_>,
    ) -> Result<BackendResponse, StepError> {
        let step = conversation.step;
        if let Some(record) = self.log.record_for(&step.id, step.handler) {
            replay_turns(record, Some(conversation.round), conversation);
        }
        conversation.answer().unwrap_or_else(|| Err(ReplayLog::exhausted_at(&step.id).into()))
    }
}
