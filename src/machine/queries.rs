//! Read-only queries of a run's state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::scope_state::{Phase, ScopeState};
use super::{FailedMember, OpenTurn, ScopeData, State, Turns};
use crate::model::{
    Event, EventRecord, Failure, FanOut, FanOutKind, NodeId, Question, RunStatus, ScopeId, StepId,
    StepStarted, Timestamp, Usage,
};

impl State {
    pub(super) fn root(&self) -> &ScopeState {
        &self.scopes[&ScopeId::ROOT]
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (ScopeId, &ScopeState)> {
        self.active.iter().filter_map(|scope| Some((*scope, &**self.scopes.get(scope)?)))
    }

    pub(super) fn active_among(
        &self,
        scopes: impl Iterator<Item = ScopeId>,
    ) -> impl Iterator<Item = (ScopeId, &ScopeState)> {
        scopes
            .filter(|it| self.active.contains(it))
            .filter_map(|scope| Some((scope, &**self.scopes.get(&scope)?)))
    }

    /// Whether some step of this full name is [running](Self::running).
    pub(super) fn is_node_running(&self, name: &NodeId) -> bool {
        let named = self
            .running_steps
            .range((name.clone(), ScopeId::ROOT)..)
            .take_while(|it| it.0 == *name);
        self.active_among(named.map(|it| it.1)).any(|(_, scope_state)| {
            scope_state.group.is_none()
                && scope_state.attempt().is_some_and(|it| it.started.step.name() == *name)
        })
    }

    /// Whether a running attempt in another scope has the stage folder that is named after this
    /// step's node.
    pub fn is_folder_in_use(&self, step: &StepId) -> bool {
        let name = step.name();
        let named =
            self.running_steps.range((name.clone(), ScopeId::ROOT)..).take_while(|it| it.0 == name);
        let others = named.map(|it| it.1).filter(|scope| *scope != step.scope);
        self.active_among(others).any(|(_, scope_state)| {
            scope_state.group.is_none()
                && scope_state
                    .attempt()
                    .is_some_and(|it| !it.started.has_own_stage && it.started.step.name() == name)
        })
    }

    /// Adds the scopes that may have a next event after this event has been applied.
    pub fn mark_dirty_after(&self, event: &Event, scopes: &mut BTreeSet<ScopeId>) {
        match event {
            Event::RunStarted(_) | Event::RunResumed { .. } => scopes.extend(&self.active),
            Event::ScopeResumed { scope, .. } | Event::Returned { scope, .. } => {
                self.mark_dirty(*scope, scopes);
                let mut inside = vec![*scope];
                while let Some(scope_state) = inside.pop().and_then(|it| self.scopes.get(&it)) {
                    let open = self.members_of(scope_state).filter(|(_, it)| it.ending.is_none());
                    for (scope, _) in open {
                        scopes.insert(scope);
                        inside.push(scope);
                    }
                }
            }
            _ => {
                if let Some(scope) = event.scope() {
                    self.mark_dirty(scope, scopes);
                }
            }
        }
    }

    /// Adds the scope and its ancestors, which wait for it.
    pub fn mark_dirty(&self, scope: ScopeId, scopes: &mut BTreeSet<ScopeId>) {
        scopes.extend(self.scope_chain(scope));
    }

    pub(super) fn parent_of(&self, scope_state: &ScopeState) -> Option<&ScopeState> {
        self.scopes.get(scope_state.location.ancestors.last()?).map(|scope_state| &**scope_state)
    }

    /// The opened members of the scope's group, in the members' order.
    pub(super) fn members_of<'a>(
        &'a self,
        scope_state: &'a ScopeState,
    ) -> impl Iterator<Item = (ScopeId, &'a ScopeState)> {
        let scopes = scope_state.group.iter().flat_map(|group| group.scopes.iter().flatten());
        scopes.filter_map(|scope| Some((*scope, &**self.scopes.get(scope)?)))
    }

    pub fn scope_data(&self) -> &ScopeData {
        &self.root().data
    }

    /// The scope that ended the run.
    fn final_scope(&self) -> &ScopeState {
        let scope = self.stop.as_ref().and_then(|stop| stop.scope);
        scope
            .and_then(|scope| self.scopes.get(&scope))
            .map_or(self.root(), |scope_state| scope_state)
    }

    pub fn result(&self) -> Option<&Value> {
        self.final_scope().data.result.as_deref()
    }

    /// The items and parallel branches that failed, and that the run continued without.
    pub fn failed_members(&self) -> impl Iterator<Item = &FailedMember> {
        self.final_scope().data.failed_members()
    }

    /// The visit count of the node where the run failed, given its full name.
    pub fn visits_to_failed_node(&self, name: &NodeId) -> u32 {
        let scope_state = self.final_scope();
        scope_state.data.visits_to(
            &name.as_str().strip_prefix(&scope_state.location.within).unwrap_or_default().into(),
        )
    }

    /// Whether the run is running and the step's scope is active.
    pub fn is_active(&self, step: &StepId) -> bool {
        self.stop.is_none() && self.active.contains(&step.scope)
    }

    /// The steps that have started and not ended, without those that only wait for other scopes.
    pub fn running(&self) -> impl Iterator<Item = &StepStarted> {
        let scope_states = self
            .active()
            .filter(|(_, scope_state)| self.stop.is_none() && scope_state.group.is_none());
        scope_states.filter_map(|(_, scope_state)| Some(&scope_state.attempt()?.started))
    }

    /// The steps that wait for their child or their items.
    pub fn steps_awaiting_members(&self) -> impl Iterator<Item = &StepId> {
        let scope_states = self.active().filter(|(_, scope_state)| scope_state.group.is_some());
        scope_states.filter_map(|(_, scope_state)| Some(&scope_state.attempt()?.started.step))
    }

    /// Whether the step waits for its child or its items.
    pub fn awaits_members(&self, step: &StepId) -> bool {
        self.active_among(std::iter::once(step.scope)).any(|(_, scope_state)| {
            scope_state.group.is_some()
                && scope_state.attempt().is_some_and(|it| it.started.step == *step)
        })
    }

    /// Whether `resume` would find the step's scope still open.
    pub fn is_in_an_open_scope(&self, step: &StepId) -> bool {
        self.active.contains(&step.scope)
    }

    /// The turns of a running step, and what its visit has used.
    pub fn work_so_far(&self, step: &StepId) -> Option<(&Turns, Usage)> {
        self.scopes.get(&step.scope)?.attempt().map(|attempt| (&attempt.turns, attempt.usage))
    }

    /// The questions that wait for an answer, each with its step.
    pub fn questions(&self) -> impl Iterator<Item = (&StepId, &Arc<Question>)> {
        let attempts = self
            .active_among(self.scopes_with_questions.iter().copied())
            .filter_map(|(_, scope_state)| scope_state.attempt());
        attempts.filter_map(|attempt| Some((&attempt.started.step, attempt.question.as_ref()?)))
    }

    pub fn is_asking(&self, step: &StepId) -> bool {
        let attempt = self.scopes.get(&step.scope).and_then(|scope_state| scope_state.attempt());
        self.active.contains(&step.scope) && attempt.is_some_and(|it| it.question.is_some())
    }

    /// How many answers a step has had, if it waits for another.
    pub fn round_of(&self, step: &StepId) -> Option<usize> {
        let attempt = self.scopes.get(&step.scope)?.attempt()?;
        (self.is_asking(step) && attempt.started.step == *step).then_some(attempt.answers.len())
    }

    /// When the first open question times out.
    pub fn answer_deadline(&self) -> Option<Timestamp> {
        self.questions().filter_map(|(_, question)| question.deadline).min()
    }

    /// Whether the run has succeeded, failed or been cancelled, and so waits for nothing.
    pub fn has_ended(&self) -> bool {
        use RunStatus::{Cancelled, Failed, Succeeded};
        self.stop.as_ref().is_some_and(|stop| matches!(stop.status, Succeeded | Failed | Cancelled))
    }

    pub fn has_succeeded(&self) -> bool {
        self.stop.as_ref().is_some_and(|stop| stop.status == RunStatus::Succeeded)
    }

    pub fn failure(&self) -> Option<&Failure> {
        self.stop.as_ref()?.failure.as_ref()
    }

    /// Whether the step that failed will continue its conversation if it is repeated.
    pub fn carries_a_conversation(&self) -> bool {
        self.failure()
            .zip(self.root().carried_turns.as_ref())
            .is_some_and(|(it, (step, _))| it.node == step.node)
    }

    /// Every visit that has ended, without retries. A fan-out is followed by the whole path of each
    /// of its members in turn.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = &NodeId> {
        let (mut path, mut waiting) = (Vec::new(), vec![self.root()]);
        while let Some(scope_state) = waiting.pop() {
            path.extend(&scope_state.path);
            let inside: Vec<_> =
                self.members_of(scope_state).map(|(_, scope_state)| scope_state).collect();
            waiting.extend(inside.into_iter().rev());
        }
        path.into_iter()
    }

    /// Whether the record is the one right after this run's `RunForked`.
    pub fn is_first_after_a_fork(&self, record: &EventRecord) -> bool {
        self.origin.as_ref().is_some_and(|(origin, _)| record.seq == origin.at + 2)
    }

    pub fn latest_time(&self) -> Timestamp {
        self.latest
    }

    /// The steps that are in the middle of a conversation.
    pub fn steps_in_conversation(&self) -> impl Iterator<Item = (&StepId, Option<&OpenTurn>)> {
        let attempts = self.active().filter_map(|(_, scope_state)| scope_state.attempt());
        let begun = attempts.filter(|it| it.open_turn.is_some() || !it.turns.is_empty());
        begun.map(|it| (&it.started.step, it.open_turn.as_ref()))
    }

    /// The nodes that active scopes are at or are heading for: each node's pipeline file, its id,
    /// and whether its step has started.
    pub fn current_nodes(&self) -> Vec<(&str, &NodeId, bool)> {
        let mut all = Vec::new();
        for (_, scope_state) in self.active() {
            let file = &*scope_state.location.pipeline;
            all.push(match &scope_state.phase {
                Phase::Running(it) | Phase::Retrying(it, _) => (file, &it.started.step.node, true),
                Phase::Arriving(node) | Phase::Ended(node) | Phase::Unjoined(node) => {
                    (file, node, false)
                }
            });
            if let Some(FanOut { kind: FanOutKind::Branches { join }, members, .. }) =
                scope_state.group.as_ref().map(|it| &*it.fan_out)
            {
                all.extend(
                    members
                        .iter()
                        .map(|it| &it.entry)
                        .chain([join])
                        .map(|node| (file, node, false)),
                );
            }
        }
        all
    }

    /// Time spent running. A pause, or the time until a crash is resumed, does not count.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub(super) fn elapsed_at(&self, now: Timestamp) -> Duration {
        self.elapsed + now.since(self.latest)
    }
}
