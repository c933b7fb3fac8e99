//! One attempt's exchange with a model.

use std::sync::Arc;

use super::{Answer, Link, Trouble};
use crate::llm::Reply;
use crate::machine::{Input, PendingStep};
use crate::model::{AgentState, AgentTurn, Finish, Message, Role, Usage};

pub(crate) struct Conversation<'a> {
    pub step: &'a PendingStep,
    pub link: &'a Link,
    turns: Vec<Arc<AgentTurn>>,
}

impl<'a> Conversation<'a> {
    pub fn new(step: &'a PendingStep, link: &'a Link) -> Self {
        Self { step, link, turns: Vec::new() }
    }

    pub fn history(&self) -> impl Iterator<Item = &Message> {
        self.turns.iter().flat_map(|turn| &turn.messages)
    }

    /// The model's answer to the prompt itself. A later one only supplies a verdict.
    pub fn first_reply(&self) -> Option<&str> {
        self.turns.first().map(|turn| turn.reply())
    }

    /// The next reply, if it was paid for before a crash or a pause.
    pub fn recall(&mut self) -> Option<Result<Answer, Trouble>> {
        let turn = self.step.turns.get(self.turns.len())?;
        Some(self.take(turn.clone()))
    }

    pub fn record(
        &mut self,
        provider: &str,
        model: &str,
        mut messages: Vec<Message>,
        reply: Reply,
    ) -> Result<Answer, Trouble> {
        messages.push(reply.message);
        let turn = Arc::new(AgentTurn {
            step: self.step.id.clone(),
            turn_number: u32::try_from(self.turns.len() + 1).unwrap_or(u32::MAX),
            model: model.to_owned(),
            provider: provider.to_owned(),
            messages,
            tool_calls: Vec::new(),
            files_written: Vec::new(),
            token_usage: reply.usage,
            agent_state: AgentState { finish: reply.finish },
        });
        self.link.record(Input::Turn(turn.clone()));
        self.take(turn)
    }

    /// Records a reply that no model wrote, under the name of what did.
    pub fn record_stand_in(
        &mut self,
        source: &str,
        prompt: Vec<Message>,
        text: &str,
    ) -> Result<Answer, Trouble> {
        let message = Message::new(Role::Assistant, text);
        self.record(
            source,
            source,
            prompt,
            Reply { message, finish: Finish::Complete, usage: Usage::default() },
        )
    }

    fn take(&mut self, turn: Arc<AgentTurn>) -> Result<Answer, Trouble> {
        let answer = turn
            .defect()
            .map_or_else(|| Ok(Answer::Text(turn.reply().to_owned())), |fault| Err(fault.into()));
        self.turns.push(turn);
        answer
    }
}
