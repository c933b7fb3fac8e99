//! One attempt's exchange with a model: what has been said, and the way to record what is said next.

use std::sync::Arc;

use super::{Answer, Link, Trouble};
use crate::machine::{OpenTurn, PendingStep, Thread, Turns};
use crate::model::{AgentState, AgentTurn, Event, Finish, Message, Role, ScopeId, Steering, Usage};
use crate::tools::Workbench;
use crate::view::call_text;

pub(crate) struct Conversation<'a> {
    pub step: &'a PendingStep,
    pub link: &'a Link,
    pub bench: &'a Workbench,
    /// Which of the handler's questions is being answered, from 0.
    pub round: u32,
    /// The attempt's, after any that it took over from the one before.
    pub turns: Turns,
    /// All that a model is to be sent: the thread and those turns, from the latest compaction on.
    pub(super) thread: Thread,
    pub(super) open: Option<OpenTurn>,
    /// The provider that last answered this process.
    pub(super) answered_by: Option<String>,
}

/// What the next turn has to say.
#[derive(Default)]
pub(super) struct News {
    pub messages: Vec<Message>,
    steered: Vec<u32>,
    pub briefed: Option<usize>,
}

impl From<Vec<Message>> for News {
    fn from(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}

impl News {
    pub fn dialogue(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| message.role != Role::System)
    }
}

/// The system prompt among these messages.
pub(super) fn system_in(messages: &[Message]) -> Option<String> {
    let parts = messages.iter().filter(|message| message.role == Role::System);
    let parts: Vec<_> = parts.map(|message| message.content.trim_end()).collect();
    (!parts.is_empty()).then(|| parts.join("\n\n"))
}

impl<'a> Conversation<'a> {
    pub fn new(step: &'a PendingStep, link: &'a Link, bench: &'a Workbench) -> Self {
        let (turns, mut thread, open) =
            (step.turns.clone(), step.thread.clone(), step.open_turn.clone());
        turns.iter().cloned().for_each(|turn| thread.push(turn));
        Self { step, link, bench, round: 0, turns, thread, open, answered_by: None }
    }

    /// This attempt's own turns, newest first.
    pub(super) fn own_turns(&self) -> impl Iterator<Item = &Arc<AgentTurn>> {
        self.turns.iter().rev().take_while(|turn| turn.step == self.step.id)
    }

    pub(super) fn dialogue(&self) -> impl Iterator<Item = &Message> {
        self.thread.turns.iter().flat_map(|turn| turn.dialogue())
    }

    /// As it was first recorded, so that it stays the same when files change or the run is resumed.
    pub(super) fn system(&self, news: &News) -> String {
        let first = self.turns.iter().find(|turn| !turn.agent_state.compacted);
        system_in(first.map_or(&news.messages, |turn| &turn.messages)).unwrap_or_default()
    }

    /// Whether this round's prompt is in the record already.
    pub(super) fn has_begun(&self) -> bool {
        let latest = self.turns.iter().rfind(|turn| !turn.agent_state.compacted);
        self.open.is_some() || latest.is_some_and(|turn| turn.agent_state.round >= self.round)
    }

    /// The turn that ended a round. An earlier attempt's error does not, since this one tries again.
    fn last_of(&self, round: u32) -> Option<&Arc<AgentTurn>> {
        let turn = self.turns.iter().rfind(|turn| turn.agent_state.round == round)?;
        let is_open = self.open.as_ref().is_some_and(|it| it.turn.agent_state.round == round);
        let stands = turn.step == self.step.id || turn.defect().is_none();
        Some(turn).filter(|turn| turn.is_final() && stands && !is_open)
    }

    pub fn reply_in(&self, round: u32) -> Option<&str> {
        self.last_of(round).map(|turn| turn.reply())
    }

    /// This round's answer, if the model has given one.
    pub(super) fn answer(&self) -> Option<Result<Answer, Trouble>> {
        let turn = self.last_of(self.round)?;
        Some(
            turn.defect()
                .map_or_else(|| Ok(Answer::Text(turn.reply().into())), |it| Err(it.into())),
        )
    }

    /// The same, unless `steer` has left more to say in this round.
    pub(super) fn settled(&self) -> Option<Result<Answer, Trouble>> {
        self.answer()
            .filter(|answer| self.is_past() || answer.is_err() || self.steering().is_empty())
    }

    /// Whether the record has gone on to a later round.
    pub(super) fn is_past(&self) -> bool {
        let latest = self.open.as_ref().map(|open| &open.turn).or(self.turns.last());
        latest.is_some_and(|turn| turn.agent_state.round > self.round)
    }

    fn steering(&self) -> Vec<Steering> {
        // The driver's list may not have caught up with the latest turns.
        let (own, around) = (self.step.id.scope, &self.step.place.ancestors);
        let is_for_us =
            |scope: Option<ScopeId>| scope.is_none_or(|it| it == own || around.contains(&it));
        let is_sent = |id| self.turns.iter().any(|turn| turn.agent_state.steered.contains(id));
        self.link
            .steering
            .borrow()
            .iter()
            .filter(|it| is_for_us(it.scope) && !is_sent(&it.id))
            .cloned()
            .collect()
    }

    pub(super) fn add_steering(&self, news: &mut News, is_an_agent: bool) {
        for Steering { id, text, is_for_any_model, .. } in self.steering() {
            if (is_an_agent || is_for_any_model) && !news.steered.contains(&id) {
                news.messages.push(Message::new(Role::User, text));
                news.steered.push(id);
            }
        }
    }

    /// Whether an agent has done work that another attempt should not pay for again.
    pub fn has_used_tools(&self) -> bool {
        self.turns.iter().any(|turn| !turn.tool_calls.is_empty())
    }

    /// The tool call or the CLI agent that the attempt was stopped in, if it was in one.
    pub fn busy_with(&self) -> Option<String> {
        let Some(open) = &self.open else {
            let stopped =
                self.own_turns().next().filter(|it| it.agent_state.finish == Finish::Interrupted);
            return stopped.map(|turn| turn.provider.clone());
        };
        let mut calls = open.turn.requested_calls().iter().enumerate();
        calls
            .find(|(at, _)| !open.results.contains_key(at))
            .map(|(_, call)| format!("the call `{}`", call_text(call)))
    }

    /// The next turn, with no reply yet.
    pub(super) fn draft(&self, provider: &str, model: &str, news: &News) -> AgentTurn {
        AgentTurn {
            step: self.step.id.clone(),
            turn_number: self.turns.last().map_or(1, |turn| turn.turn_number.saturating_add(1)),
            model: model.to_owned(),
            provider: provider.to_owned(),
            messages: news.messages.clone(),
            tool_calls: Vec::new(),
            files_written: Vec::new(),
            token_usage: Usage::default(),
            agent_state: AgentState {
                round: self.round,
                steered: news.steered.clone(),
                briefed: news.briefed,
                ..AgentState::default()
            },
        }
    }

    pub(super) fn begin(&mut self, turn: AgentTurn) {
        let so_far = Arc::new(turn);
        self.open = Some(OpenTurn::new(so_far.clone()));
        self.link.record(Event::TurnBegun { step: self.step.id.clone(), so_far });
    }

    pub(super) fn end(&mut self, mut turn: AgentTurn) {
        turn.agent_state.status_file = self.bench.status_file();
        let turn = Arc::new(turn);
        self.open = None;
        self.turns.push_back(turn.clone());
        self.thread.push(turn.clone());
        self.link.record(Event::AgentTurn(turn));
    }

    /// Ends the turn that is open, if one is, with the results that it has.
    pub fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.end(open.closed());
        }
    }

    pub(super) fn warn(&self, message: String) {
        self.link.record(Event::Warned { step: self.step.id.clone(), message });
    }
}
