//! The requests that an LLM step sends to its backend: the prompt, a person's messages in a chat,
//! and the follow-up when a verdict or matching JSON is missing.

use serde_json::Value;

use super::gate::{ask, build_question};
use crate::agent::{Backend, BackendResponse, Conversation, StepError};
use crate::env::Step;
use crate::lang::Schema;
use crate::lang::gate::REJECT;
use crate::model::{Fault, FaultKind, Message, NodeType, Outcome, Role, Status, Values};
use crate::prompt::{
    self, Contract, Doubt, Reading, Structured, admits_failure, keys_in_lines, picked,
    read_json_reply, read_verdict,
};

/// One attempt's rounds with its backend. Each round is one request and its final reply.
pub(super) struct Exchange<'a> {
    step: &'a Step<'a>,
    backend: &'a dyn Backend,
    contract: Contract,
    pub conversation: Conversation<'a>,
    /// The person's latest message in a chat.
    last_message: Vec<Message>,
}

impl<'a> Exchange<'a> {
    pub fn new(
        step: &'a Step<'a>,
        backend: &'a dyn Backend,
        mut contract: Contract,
        mut conversation: Conversation<'a>,
    ) -> Self {
        if prompt::ends_in_a_verdict(step.node, backend.has_tools(step.node)) {
            // Where edges read the verdict, the prompt has asked for it already.
            conversation.asks_for_a_verdict = !contract.is_routed;
            contract.requires_verdict = true;
        }
        Self { step, backend, contract, conversation, last_message: Vec::new() }
    }

    pub async fn run(&mut self, prompt: Vec<Message>) -> Result<Structured, StepError> {
        let mut result = match self.step.schema()? {
            _ if self.step.node.is_chat() => self.chat(prompt).await?.into(),
            Some(schema) => self.get_json(prompt, &schema).await?,
            None => self.get_verdict(prompt).await?.into(),
        };
        if self.step.node.node_type() == NodeType::FanIn {
            let (scope_data, outcome) = (&self.step.pending.scope_data, &mut result.outcome);
            let reply = self.conversation.reply_in(0).unwrap_or_default();
            outcome.context_updates.extend(picked(reply, &scope_data.context));
            if outcome.status == Status::Success {
                outcome.status = scope_data.outcome.status.clone();
            }
        }
        Ok(result)
    }

    /// After an error in a chat, saves the message that got no reply, for the next attempt to send.
    pub fn keep_last_message(&mut self) {
        self.conversation.record_unanswered(std::mem::take(&mut self.last_message));
    }

    /// Each of a person's messages starts a round, until one ends the chat.
    async fn chat(&mut self, mut prompt: Vec<Message>) -> Result<Outcome, StepError> {
        let step = self.step;
        let inherited = step.pending.turns.iter().rfind(|turn| turn.step != step.pending.id);
        let mut round = inherited.map_or(0, |turn| turn.agent_state.round);
        let mut answers = step.pending.answers.iter();
        loop {
            let reply = match self.ask(round, prompt).await? {
                BackendResponse::Text(reply) => reply,
                BackendResponse::Outcome(outcome) => return Ok(outcome),
            };
            let question = build_question(step, "Your reply".to_owned(), &reply);
            let Some(Some(answer)) = answers.next() else { return Err(ask(step, question)) };
            let picked_answer =
                question.read(answer).map_err(|why| Fault::error(FaultKind::NoVerdict, why))?;
            match picked_answer.choice.map(|choice| choice.label.as_str()) {
                Some(REJECT) => {
                    let message = format!("the person said {REJECT} {}", picked_answer.text);
                    return Ok(Fault::failure(FaultKind::Rejected, message.trim()).into());
                }
                Some(_) => return Ok(Outcome::success()),
                None => prompt = vec![Message::new(Role::User, picked_answer.text)],
            }
            self.last_message.clone_from(&prompt);
            round += 1;
        }
    }

    async fn ask(
        &mut self,
        round: u32,
        prompt: Vec<Message>,
    ) -> Result<BackendResponse, StepError> {
        self.conversation.round = round;
        let context = &self.step.pending.scope_data.context;
        match self.backend.run(self.step.node, prompt, context, &mut self.conversation).await {
            // A status file is an answer even with no reply.
            Err(StepError::Fault(fault))
                if fault.kind == FaultKind::EmptyReply
                    && self.step.reported_outcome()?.is_some() =>
            {
                Ok(BackendResponse::Text(String::new()))
            }
            Ok(BackendResponse::Outcome(outcome)) => {
                Ok(BackendResponse::Outcome(Outcome { is_given: true, ..outcome }))
            }
            answered => answered,
        }
    }

    /// Asks once, and once more if the verdict is missing or in doubt.
    async fn get_verdict(&mut self, prompt: Vec<Message>) -> Result<Outcome, StepError> {
        let pipeline = self.step.pipeline;
        let reply = match self.ask(0, prompt).await? {
            BackendResponse::Text(reply) => reply,
            BackendResponse::Outcome(outcome) => return self.prefer_status_file(outcome),
        };
        let first_file = self.step.reported_outcome()?;
        let mut keys = keys_in_lines(&reply, pipeline);
        let doubt = match read_verdict(&reply, first_file.clone(), &self.contract, pipeline) {
            Reading::Given(outcome) => return Ok(with_keys(outcome, keys)),
            Reading::Absent if self.may_omit_verdict(&reply) => {
                return Ok(with_keys(Outcome::success(), keys));
            }
            Reading::Unclear(Doubt::Unreadable) if self.cannot_follow_up() => {
                return Ok(with_keys(first_file.unwrap_or_default(), keys));
            }
            Reading::Unclear(doubt) => doubt,
            Reading::Absent | Reading::Undecided(_) => Doubt::Unreadable,
        };

        self.contract.requires_verdict = true;
        let follow_up = vec![Message::new(Role::User, self.contract.follow_up(&doubt))];
        let reply = match self.ask(1, follow_up).await? {
            BackendResponse::Text(reply) => reply,
            BackendResponse::Outcome(outcome) => return self.prefer_status_file(outcome),
        };
        keys.extend(keys_in_lines(&reply, pipeline));
        let file = match self.step.reported_outcome()? {
            Some(file) if file.is_fail() => return Ok(with_keys(file, keys)),
            // The file that was in doubt cannot settle the doubt. The second reply must.
            Some(file) if Some(&file) == first_file.as_ref() => {
                keys.extend(file.context_updates);
                None
            }
            file => file,
        };
        let problem = match read_verdict(&reply, file, &self.contract, pipeline) {
            Reading::Given(outcome) | Reading::Undecided(outcome) => {
                return Ok(with_keys(outcome, keys));
            }
            Reading::Absent | Reading::Unclear(Doubt::Unreadable | Doubt::StatedFailure) => {
                "gave no verdict".to_owned()
            }
            Reading::Unclear(Doubt::Disagreement | Doubt::DisagreementWithStatusFile) => {
                "gave verdicts that disagree".to_owned()
            }
            Reading::Unclear(Doubt::NotOffered(status)) => {
                format!("gave the outcome `{status}`, which no edge of the step names")
            }
        };
        let message = format!("the model {problem}, though it was asked twice");
        Err(Fault::error(FaultKind::NoVerdict, message).into())
    }

    /// A status file overrides the outcome that a backend returns, but not its `fail`.
    fn prefer_status_file(&self, outcome: Outcome) -> Result<Outcome, StepError> {
        if outcome.is_fail() {
            Ok(outcome)
        } else {
            Ok(self.step.reported_outcome()?.unwrap_or(outcome))
        }
    }

    fn may_omit_verdict(&self, reply: &str) -> bool {
        let node = self.step.node;
        self.cannot_follow_up() || (node.auto_status && !node.goal_gate && !admits_failure(reply))
    }

    /// Whether the backend has no reply left for a follow-up, and no edge needs a verdict.
    fn cannot_follow_up(&self) -> bool {
        !self.contract.is_routed && !self.backend.has_another_reply(&self.conversation)
    }

    /// Asks until the reply matches the schema. Only work that did not pass may lack its JSON.
    async fn get_json(
        &mut self,
        mut prompt: Vec<Message>,
        schema: &Schema<'_>,
    ) -> Result<Structured, StepError> {
        let (pipeline, mut round) = (self.step.pipeline, 0);
        loop {
            let reply = match self.ask(round, prompt).await? {
                BackendResponse::Text(reply) => reply,
                BackendResponse::Outcome(outcome) => return Ok(outcome.into()),
            };
            let (file, is_last_try) =
                (self.step.reported_outcome()?, round == prompt::SCHEMA_CORRECTIONS);
            let read = read_json_reply(&reply, file.clone(), schema, &self.contract, pipeline);
            let mistake = match (read, file) {
                (Ok(result), _) => {
                    let outcome = with_keys(result.outcome, keys_in_lines(&reply, pipeline));
                    return Ok(Structured { outcome, ..result });
                }
                (Err(_), Some(file)) if is_last_try && file.is_fail() => return Ok(file.into()),
                (Err(mistake), _) => mistake,
            };
            if is_last_try {
                let message =
                    format!("the model was asked three times, and in its last reply {mistake}");
                return Err(Fault::error(FaultKind::OutputSchema, message).into());
            }
            prompt =
                vec![Message::new(Role::User, self.contract.correction(&mistake, schema.json))];
            round += 1;
        }
    }

    /// The part of the reply that later steps see. `data` is the JSON that matched the step's schema.
    pub fn output(&self, data: Option<&Value>) -> Option<String> {
        let (node, conversation) = (self.step.node, &self.conversation);
        if let Some(data) = data {
            return conversation
                .reply_in(conversation.round)
                .map(|reply| prompt::json_output(reply, data));
        }
        // Outside a chat, a later reply only supplies the verdict.
        let reply = conversation.reply_in(if node.is_chat() { conversation.round } else { 0 })?;
        Some(match prompt::ends_in_a_verdict(node, self.backend.has_tools(node)) {
            true => prompt::without_verdict(reply, self.step.pipeline),
            false => reply.to_owned(),
        })
    }
}

/// Adds the keys that `key: value` lines have set. The verdict's own updates override them.
fn with_keys(mut outcome: Outcome, mut keys: Values) -> Outcome {
    keys.append(&mut outcome.context_updates);
    Outcome { context_updates: keys, ..outcome }
}
