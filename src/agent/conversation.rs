//! One attempt's conversation with a model: the turns so far, and the methods that record new ones.

use std::sync::Arc;

use super::{BackendResponse, DriverHandle, StepError};
use crate::machine::{OpenTurn, PendingStep, Thread, Turns};
use crate::model::{AgentState, AgentTurn, Event, Finish, Message, Role, ScopeId, Steering, Usage};
use crate::report::call_text;
use crate::tools::ToolRuntime;

pub(crate) struct Conversation<'a> {
    pub step: &'a PendingStep,
    pub driver: &'a DriverHandle,
    pub tool_runtime: &'a ToolRuntime,
    /// The current round, from 0. Each prompt that the step handler sends, such as a correction or
    /// a chat message, starts a round.
    pub round: u32,
    /// True if the backend must ask the agent for a verdict, because the prompt does not.
    pub asks_for_a_verdict: bool,
    /// The turns carried over from the previous attempt, then this attempt's own.
    pub turns: Turns,
    /// The history to send to the model: the inherited thread and `turns`, since the latest
    /// compaction.
    pub thread: Thread,
    /// The turn that has started but not ended, such as one that waits for tool results.
    pub(super) open: Option<OpenTurn>,
    /// The provider that last answered this conversation. It is not recorded, so a resumed run
    /// starts without one.
    pub(super) answered_by: Option<String>,
}

/// Messages that are not recorded yet, and that the next turn will send.
#[derive(Default)]
pub(crate) struct PendingMessages {
    pub messages: Vec<Message>,
    /// The ids of the `steer` messages among `messages`.
    steered: Vec<u32>,
    /// How many of the first messages are Orchestra's own system prompt, and not the node's.
    pub builtin_system_messages: Option<usize>,
}

impl From<Vec<Message>> for PendingMessages {
    fn from(messages: Vec<Message>) -> Self {
        Self { messages, ..Self::default() }
    }
}

impl PendingMessages {
    pub fn dialogue(&self) -> impl Iterator<Item = &Message> {
        self.messages.iter().filter(|message| message.role != Role::System)
    }
}

/// Joins the system messages into one system prompt. `None` if there are none.
pub(super) fn system_prompt_in(messages: &[Message]) -> Option<String> {
    let parts = messages.iter().filter(|message| message.role == Role::System);
    let parts: Vec<_> = parts.map(|message| message.content.trim_end()).collect();
    (!parts.is_empty()).then(|| parts.join("\n\n"))
}

impl<'a> Conversation<'a> {
    pub fn new(
        step: &'a PendingStep,
        driver: &'a DriverHandle,
        tool_runtime: &'a ToolRuntime,
    ) -> Self {
        let (turns, mut thread, open) =
            (step.turns.clone(), step.thread.clone(), step.open_turn.clone());
        for turn in turns.iter() {
            thread.push(turn.clone());
        }
        Self {
            step,
            driver,
            tool_runtime,
            round: 0,
            asks_for_a_verdict: false,
            turns,
            thread,
            open,
            answered_by: None,
        }
    }

    /// This attempt's own turns, newest first.
    pub fn own_turns(&self) -> impl Iterator<Item = &Arc<AgentTurn>> {
        self.turns.iter().rev().take_while(|turn| turn.step == self.step.id)
    }

    pub(super) fn dialogue(&self) -> impl Iterator<Item = &Message> {
        self.thread.turns.iter().flat_map(|turn| turn.dialogue())
    }

    /// The system prompt as it was first recorded, so that it stays the same when files change or
    /// the run is resumed.
    pub(super) fn system(&self, pending: &PendingMessages) -> String {
        let first = self.turns.iter().find(|turn| !turn.agent_state.compacted);
        system_prompt_in(first.map_or(&pending.messages, |turn| &turn.messages)).unwrap_or_default()
    }

    /// True if this round's prompt is already recorded.
    pub(super) fn has_begun(&self) -> bool {
        let latest = self.turns.iter().rfind(|turn| !turn.agent_state.compacted);
        self.open.is_some() || latest.is_some_and(|turn| turn.agent_state.round >= self.round)
    }

    /// The turn that ended a round. An earlier attempt's failed turn does not count, because this
    /// attempt retries it.
    fn final_turn_of(&self, round: u32) -> Option<&Arc<AgentTurn>> {
        let turn = self.turns.iter().rfind(|turn| turn.agent_state.round == round)?;
        let is_open = self.open.as_ref().is_some_and(|open| open.turn.agent_state.round == round);
        let counts = turn.step == self.step.id || turn.defect().is_none();
        (turn.is_final() && counts && !is_open).then_some(turn)
    }

    pub fn reply_in(&self, round: u32) -> Option<&str> {
        self.final_turn_of(round).map(|turn| turn.reply())
    }

    /// This round's answer, if the model has given one.
    pub fn answer(&self) -> Option<Result<BackendResponse, StepError>> {
        let turn = self.final_turn_of(self.round)?;
        Some(match turn.defect() {
            Some(fault) => Err(fault.into()),
            None => Ok(BackendResponse::Text(turn.reply().into())),
        })
    }

    /// Like [`Self::answer`], but `None` while a `steer` message still has to be sent in this
    /// round.
    pub(super) fn final_answer(&self) -> Option<Result<BackendResponse, StepError>> {
        self.answer().filter(|answer| {
            self.has_later_round() || answer.is_err() || self.steering().is_empty()
        })
    }

    /// True if a later round is already recorded, as when a resumed step repeats its earlier
    /// rounds.
    pub(super) fn has_later_round(&self) -> bool {
        let latest = self.open.as_ref().map(|open| &open.turn).or(self.turns.last());
        latest.is_some_and(|turn| turn.agent_state.round > self.round)
    }

    /// The `steer` messages for this step's scope that have not been sent yet.
    fn steering(&self) -> Vec<Steering> {
        // The driver's list may still hold messages that the latest turns have sent.
        let (own_scope, ancestors) = (self.step.id.scope, &self.step.location.ancestors);
        let is_for_this_step = |scope: Option<ScopeId>| {
            scope.is_none_or(|scope| scope == own_scope || ancestors.contains(&scope))
        };
        let is_sent = |id| self.turns.iter().any(|turn| turn.agent_state.steered.contains(id));
        self.driver
            .steering
            .borrow()
            .iter()
            .filter(|message| is_for_this_step(message.scope) && !is_sent(&message.id))
            .cloned()
            .collect()
    }

    pub(super) fn add_steering(&self, pending: &mut PendingMessages, is_an_agent: bool) {
        for Steering { id, text, is_for_any_model, .. } in self.steering() {
            if (is_an_agent || is_for_any_model) && !pending.steered.contains(&id) {
                pending.messages.push(Message::new(Role::User, text));
                pending.steered.push(id);
            }
        }
    }

    /// True if the agent has called tools, which is work that a retry should not pay for again.
    pub fn has_used_tools(&self) -> bool {
        self.turns.iter().any(|turn| !turn.tool_calls.is_empty())
    }

    /// Names the tool call or the CLI agent that was running when the attempt stopped, if any.
    pub fn busy_with(&self) -> Option<String> {
        let Some(open) = &self.open else {
            let stopped = self
                .own_turns()
                .next()
                .filter(|turn| turn.agent_state.finish == Finish::Interrupted);
            return stopped.map(|turn| turn.provider.clone());
        };
        let mut calls = open.turn.requested_calls().iter().enumerate();
        calls
            .find(|(index, _)| !open.results.contains_key(index))
            .map(|(_, call)| format!("the call `{}`", call_text(call)))
    }

    /// Builds the next turn, with no reply yet.
    pub fn draft(&self, provider: &str, model: &str, pending: &PendingMessages) -> AgentTurn {
        AgentTurn {
            step: self.step.id.clone(),
            turn_number: self.turns.last().map_or(1, |turn| turn.turn_number.saturating_add(1)),
            model: model.to_owned(),
            provider: provider.to_owned(),
            messages: pending.messages.clone(),
            tool_calls: Vec::new(),
            files_written: Vec::new(),
            token_usage: Usage::default(),
            agent_state: AgentState {
                round: self.round,
                steered: pending.steered.clone(),
                briefed: pending.builtin_system_messages,
                ..AgentState::default()
            },
        }
    }

    /// Records the start of a turn, so that the turn can be continued after a crash.
    pub(super) fn begin(&mut self, turn: AgentTurn) {
        let so_far = Arc::new(turn);
        self.open = Some(OpenTurn::new(so_far.clone()));
        self.driver.record(Event::TurnBegun { step: self.step.id.clone(), so_far });
    }

    /// Records a finished turn.
    pub fn end(&mut self, mut turn: AgentTurn) {
        turn.agent_state.status_file = self.tool_runtime.status_file();
        let turn = Arc::new(turn);
        self.open = None;
        self.turns.push_back(turn.clone());
        self.thread.push(turn.clone());
        self.driver.record(Event::AgentTurn(turn));
    }

    /// Records this round's messages as a turn with no reply, unless they are recorded already.
    pub fn record_unanswered(&mut self, messages: Vec<Message>) {
        if messages.is_empty() || self.has_begun() {
            return;
        }
        let Some(last) = self.turns.last() else { return };
        let mut turn = self.draft(&last.provider, &last.model, &messages.into());
        turn.agent_state.finish = Finish::Interrupted;
        turn.agent_state.session.clone_from(&last.agent_state.session);
        self.end(turn);
    }

    /// Ends the open turn, if there is one, with the tool results that it has so far.
    pub fn close(&mut self) {
        if let Some(open) = self.open.take() {
            self.end(open.closed());
        }
    }

    pub(super) fn warn(&self, message: String) {
        self.driver.record(Event::Warned { step: self.step.id.clone(), message });
    }
}
