//! An LLM step: compose the prompt, ask the node's backend, and read the verdict.

use std::collections::HashMap;
use std::sync::Arc;

use async_trait::async_trait;
use serde_json::Value;

use super::{Step, StepHandler};
use crate::backend::{Answer, Backend, Conversation, Halt, Trouble};
use crate::lang::Schema;
use crate::lang::gate::REJECT;
use crate::model::{
    Fault, FaultKind, Message, NodeId, NodeKind, Outcome, Output, Role, Status, StepResult, Values,
    text,
};
use crate::prompt::{
    self, Contract, Reading, Structured, keys_in_lines, picked, read_structured, read_verdict,
};
use crate::store::{StageFolder, StoreError};

pub(super) const PROMPT: &str = "prompt.md";
const SYSTEM: &str = "system.md";
const RESPONSE: &str = "response.md";

pub(crate) struct Codergen {
    /// By file, and then by node.
    pub backends: HashMap<String, HashMap<NodeId, Arc<dyn Backend>>>,
}

impl Codergen {
    pub(super) fn backend_of(&self, step: &Step) -> Result<&dyn Backend, Fault> {
        let backend =
            self.backends.get(&*step.pending.place.pipeline).and_then(|it| it.get(&step.node.id));
        backend
            .map(|it| &**it)
            .ok_or_else(|| Fault::error(FaultKind::System, "the step has no backend"))
    }
}

#[async_trait]
impl StepHandler for Arc<Codergen> {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let pending = step.pending;
        prepare_stage(step)?;
        let backend = self.backend_of(step)?;
        let contract = Contract::asked_of(step.pipeline, step.node);
        let prompt = compose(step, &contract)?;
        let bench = step.workbench()?;
        let talk = Conversation::new(pending, &step.site.link, &bench);
        let mut exchange = Exchange { step, backend, contract, talk };

        let answered = step.until_its_timeout(&bench.folder.cancel, exchange.hold(prompt)).await;
        let has_timed_out = bench.folder.cancel.is_cancelled() && !step.cancel.is_cancelled();
        let (outcome, data) = match answered {
            Ok(answered) => answered,
            Err(Trouble::Fault(fault)) => (fault.into(), None),
            Err(Trouble::Halt(Halt::Cancelled)) if has_timed_out => {
                let limit = text::duration(step.node.timeout.unwrap_or_default());
                let message = match exchange.talk.busy_with() {
                    Some(what) => format!("{what} was still running after the step's {limit}"),
                    None => format!("the model had not answered after {limit}"),
                };
                (Fault::error(FaultKind::Timeout, message).into(), None)
            }
            Err(halt) => return Err(halt),
        };
        let mut talk = exchange.talk;
        talk.close();
        // A later reply only supplies a verdict, unless it is the JSON that was asked for.
        let reply = talk.reply_in(if data.is_some() || step.node.is_chat { talk.round } else { 0 });
        if let Some(reply) = reply {
            step.stage.replace(RESPONSE, reply)?;
        }
        let was_stopped = outcome.fault.as_ref().is_some_and(leaves_the_work_sound);
        // The next attempt would never learn that the agent had already given up.
        let given_up =
            was_stopped.then(|| step.reported().ok()?).flatten().filter(|it| !it.status.passes());
        let carries_over =
            was_stopped && given_up.is_none() && talk.has_used_tools() && !step.node.is_chat;
        let outcome = match (given_up.unwrap_or(outcome), step.write_history(&talk.turns)) {
            (outcome, Err(fault)) if !outcome.is_fail() => outcome.failing(fault),
            (outcome, _) => outcome,
        };
        let output = reply.map(|reply| Output::Reply(reply.to_owned()));
        Ok(StepResult {
            outcome,
            output,
            data: data.or_else(|| step.simulated_data()),
            carries_over,
        })
    }
}

/// A status file that was written before a crash, a pause or a fork is this attempt's own.
fn prepare_stage(step: &Step) -> Result<(), StoreError> {
    let pending = step.pending;
    let has_begun =
        pending.open_turn.is_some() || pending.turns.last().is_some_and(|it| it.step == pending.id);
    step.stage.prepare(match (has_begun, pending.is_on_a_worker) {
        (false, _) => &[StageFolder::STATUS, PROMPT, SYSTEM, RESPONSE],
        (true, true) => &[StageFolder::STATUS],
        (true, false) => &[],
    })?;
    let lost = pending.status_file.as_ref().filter(|_| !step.has_a_status_file());
    lost.map_or(Ok(()), |text| step.stage.replace(StageFolder::STATUS, text))
}

/// Whether the fault stopped an agent from outside, so that going on is better than starting again.
fn leaves_the_work_sound(fault: &Fault) -> bool {
    use FaultKind::{AgentError, Auth, BadRequest, MissingAgent, TokenLimit, TurnLimit};
    let kinds = [AgentError, Auth, BadRequest, MissingAgent, TokenLimit, TurnLimit];
    fault.is_transient() || (fault.is_error && kinds.contains(&fault.kind))
}

struct Exchange<'a> {
    step: &'a Step<'a>,
    backend: &'a dyn Backend,
    contract: Contract,
    talk: Conversation<'a>,
}

impl Exchange<'_> {
    /// The outcome, and the JSON of an `output_schema`.
    async fn hold(&mut self, prompt: Vec<Message>) -> Result<(Outcome, Option<Value>), Trouble> {
        let (mut outcome, data) = match self.step.schema()? {
            _ if self.step.node.is_chat => (self.chat(prompt).await?, None),
            Some(schema) => self.get_json(prompt, &schema).await?,
            None => (self.get_verdict(prompt).await?, None),
        };
        if self.step.node.kind == NodeKind::FanIn {
            let position = &self.step.pending.position;
            outcome
                .context_updates
                .extend(picked(self.talk.reply_in(0).unwrap_or_default(), &position.context));
            if outcome.status == Status::Success {
                outcome.status = position.outcome.status.clone();
            }
        }
        Ok((outcome, data))
    }

    /// Each of a person's messages starts a round, until one ends the chat.
    async fn chat(&mut self, mut prompt: Vec<Message>) -> Result<Outcome, Trouble> {
        let (step, mut round) = (self.step, 0);
        loop {
            let reply = match self.ask(round, prompt).await? {
                Answer::Text(reply) => reply,
                Answer::Outcome(outcome) => return Ok(outcome),
            };
            let question = step.question("Your reply".to_owned(), &reply);
            let Some(Some(answer)) = step.pending.answers.get(round as usize) else {
                return Err(step.ask(question));
            };
            let said =
                question.read(answer).map_err(|why| Fault::error(FaultKind::NoVerdict, why))?;
            match said.choice.map(|choice| choice.label.as_str()) {
                Some(REJECT) => {
                    return Ok(Fault::failure(
                        FaultKind::Rejected,
                        format!("the person said {REJECT} {}", said.text).trim(),
                    )
                    .into());
                }
                Some(_) => return Ok(Outcome::success()),
                None => (prompt, round) = (vec![Message::new(Role::User, said.text)], round + 1),
            }
        }
    }

    async fn ask(&mut self, round: u32, prompt: Vec<Message>) -> Result<Answer, Trouble> {
        self.talk.round = round;
        let context = &self.step.pending.position.context;
        match self.backend.run(self.step.node, prompt, context, &mut self.talk).await {
            // A status file is an answer by itself.
            Err(Trouble::Fault(fault))
                if fault.kind == FaultKind::EmptyReply && self.step.reported()?.is_some() =>
            {
                Ok(Answer::Text(String::new()))
            }
            Ok(Answer::Outcome(outcome)) => {
                Ok(Answer::Outcome(Outcome { is_given: true, ..outcome }))
            }
            answered => answered,
        }
    }

    /// Asks once, and once more if the verdict is missing.
    async fn get_verdict(&mut self, mut prompt: Vec<Message>) -> Result<Outcome, Trouble> {
        let (node, pipeline, mut keys) = (self.step.node, self.step.pipeline, Values::new());
        for (round, is_last_try) in [(0, false), (1, true)] {
            let answer = self.ask(round, prompt).await?;
            let reply = match (self.step.reported()?, answer) {
                (Some(outcome), _) | (None, Answer::Outcome(outcome)) => return Ok(outcome),
                (None, Answer::Text(reply)) => reply,
            };
            // A key that the first reply set still counts with the second's verdict.
            keys.extend(keys_in_lines(&reply, pipeline));
            let is_excused = node.auto_status && !node.goal_gate && !is_last_try;
            let verdict = match read_verdict(&reply, &self.contract, pipeline) {
                Reading::Given(outcome) => Some(outcome),
                Reading::Undecided(outcome) => is_last_try.then_some(outcome),
                Reading::Absent => is_excused.then(Outcome::success),
                Reading::Unclear => None,
            };
            if let Some(mut outcome) = verdict {
                keys.append(&mut outcome.context_updates);
                return Ok(Outcome { context_updates: keys, ..outcome });
            }
            prompt = vec![Message::new(Role::User, self.contract.reminder())];
        }
        let message = "the model gave no verdict, though it was asked twice";
        Err(Fault::error(FaultKind::NoVerdict, message).into())
    }

    /// A status file has the first word on the outcome, but only work that failed may lack its JSON.
    async fn get_json(
        &mut self,
        mut prompt: Vec<Message>,
        schema: &Schema<'_>,
    ) -> Result<(Outcome, Option<Value>), Trouble> {
        let (pipeline, mut round) = (self.step.pipeline, 0);
        loop {
            let reply = match self.ask(round, prompt).await? {
                Answer::Text(reply) => reply,
                Answer::Outcome(outcome) => return Ok((outcome, None)),
            };
            let read = read_structured(&reply, schema, &self.contract, pipeline);
            let mistake = match (read, self.step.reported()?) {
                (Ok(Structured { data, mut outcome }), reported) => {
                    let mut keys = keys_in_lines(&reply, pipeline);
                    keys.append(&mut outcome.context_updates);
                    let own = Outcome { context_updates: keys, ..outcome };
                    let outcome = reported.unwrap_or_else(|| own.clone());
                    if outcome.status.passes() && data.is_none() {
                        return Ok((own, None));
                    }
                    return Ok((outcome, data));
                }
                (Err(_), Some(reported)) if !reported.status.passes() => {
                    return Ok((reported, None));
                }
                (Err(mistake), _) => mistake,
            };
            if round == prompt::SCHEMA_CORRECTIONS {
                let message =
                    format!("the model was asked three times, and in its last reply {mistake}");
                return Err(Fault::error(FaultKind::OutputSchema, message).into());
            }
            prompt =
                vec![Message::new(Role::User, self.contract.correction(&mistake, schema.json))];
            round += 1;
        }
    }
}

/// Renders the messages, and writes their copies.
fn compose(step: &Step, contract: &Contract) -> Result<Vec<Message>, Trouble> {
    let [system, prompt] = prompt::compose(step.node, step.pending, contract, step.site.simulate)?;
    let mut messages = Vec::new();
    if !system.is_empty() {
        step.stage.write(SYSTEM, &system)?;
        messages.push(Message::new(Role::System, system));
    }
    step.stage.write(PROMPT, &prompt)?;
    messages.push(Message::new(Role::User, prompt));
    Ok(messages)
}
