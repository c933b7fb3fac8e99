//! The LLM step (`codergen`): composes the prompt, asks the node's backend, and reads the verdict.

use async_trait::async_trait;

use super::exchange::Exchange;
use super::history;
use crate::agent::{Conversation, StepError, Suspend};
use crate::env::{Step, StepHandler};
use crate::model::{Fault, FaultKind, Message, Outcome, Output, Role, StepResult, text};
use crate::prompt::{self, Contract, Structured};
use crate::store::StoreError;

pub(super) const PROMPT_FILE: &str = "prompt.md";
const SYSTEM_FILE: &str = "system.md";
const RESPONSE_FILE: &str = "response.md";

pub(super) struct LlmHandler;

#[async_trait]
impl StepHandler for LlmHandler {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let (env, pending) = (step.env(), step.pending);
        prepare_stage(step)?;
        let backend = env.backend(step)?;
        let contract = Contract::asked_of(step.pipeline, step.node);
        let prompt = compose(step, &contract)?;
        let tool_runtime = env.tool_runtime(step)?;
        let conversation = Conversation::new(pending, step.driver(), &tool_runtime);
        let mut exchange = Exchange::new(step, backend, contract, conversation);

        let cancel = &tool_runtime.folder.cancel;
        let answered = step.cancel_at_timeout(cancel, exchange.run(prompt)).await;
        let has_timed_out = cancel.is_cancelled() && !step.cancel.is_cancelled();
        let fault_only = |fault: Fault| Structured::from(Outcome::from(fault));
        let Structured { mut outcome, data } = match answered {
            Ok(answered) => answered,
            Err(StepError::Fault(fault)) => fault_only(fault),
            Err(StepError::Suspend(Suspend::Cancelled)) if has_timed_out => {
                let limit = text::duration(step.node.timeout.unwrap_or_default());
                let message = match exchange.conversation.busy_with() {
                    Some(what) => format!("{what} was still running after the step's {limit}"),
                    None => format!("the model had not answered after {limit}"),
                };
                fault_only(Fault::error(FaultKind::Timeout, message))
            }
            Err(suspend) => return Err(suspend),
        };
        exchange.conversation.close();
        let reply = exchange.output(data.as_ref());
        if let Some(reply) = &reply {
            env.files().write_stage_file(step, RESPONSE_FILE, reply)?;
        }

        let mut carries_over = false;
        match outcome.fault.as_ref().filter(|fault| fault.is_error) {
            // Keep what the person has typed, for the next attempt to send.
            Some(fault) if step.node.is_chat() => {
                carries_over = fault.kind != FaultKind::NoVerdict;
                exchange.keep_last_message();
            }
            Some(fault) if allows_continuing(fault) => match step.reported_outcome() {
                // Use a failing status file: the next attempt would never learn that the agent gave up.
                Ok(Some(reported)) if !reported.status.passes() => outcome = reported,
                _ => carries_over = exchange.conversation.has_used_tools(),
            },
            _ => {}
        }
        let turns = &exchange.conversation.turns;
        // Mark the outcome as given, because the replies in the log alone would not reproduce it.
        let mut own_turns = turns.iter().filter(|turn| turn.step == pending.id);
        outcome.is_given |= own_turns.any(|turn| turn.agent_state.status_file.is_some());
        if let Err(fault) = history::write(step, turns)
            && !outcome.is_fail()
        {
            outcome = outcome.failing(fault);
        }
        Ok(StepResult {
            outcome,
            output: reply.map(Output::Reply),
            data,
            carries_over: carries_over && !turns.is_empty(),
        })
    }
}

/// Clears an earlier attempt's files. An attempt that continues after a crash, a pause or a fork
/// gets back the status file that it had written.
fn prepare_stage(step: &Step) -> Result<(), StoreError> {
    let (pending, files) = (step.pending, step.env().files());
    let has_begun =
        pending.open_turn.is_some() || pending.turns.last().is_some_and(|it| it.step == pending.id);
    if has_begun {
        files.restore_status_file(step)
    } else {
        files.reset_stage(step, &[PROMPT_FILE, SYSTEM_FILE, RESPONSE_FILE])
    }
}

/// Whether the fault stopped an agent from outside, so that continuing beats starting again.
fn allows_continuing(fault: &Fault) -> bool {
    use FaultKind::{AgentError, Auth, BadRequest, MissingAgent, TokenLimit, TurnLimit};
    let kinds = [AgentError, Auth, BadRequest, MissingAgent, TokenLimit, TurnLimit];
    fault.is_transient() || kinds.contains(&fault.kind)
}

/// Renders the messages, and writes copies of them to the stage folder.
fn compose(step: &Step, contract: &Contract) -> Result<Vec<Message>, StepError> {
    let env = step.env();
    let [system, prompt] =
        prompt::compose(step.node, step.pending, contract, env.uses_placeholders())?
            .map(|text| step.driver().redactor.text(&text).into_owned());
    let mut messages = Vec::new();
    if !system.is_empty() {
        env.files().write_stage_file(step, SYSTEM_FILE, &system)?;
        messages.push(Message::new(Role::System, system));
    }
    env.files().write_stage_file(step, PROMPT_FILE, &prompt)?;
    messages.push(Message::new(Role::User, prompt));
    Ok(messages)
}
