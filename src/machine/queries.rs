//! What can be asked of a run's state.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;

use super::walk::{Phase, Walk};
use super::{OpenTurn, Position, State, Turns};
use crate::model::{
    Event, Failure, Fork, ForkKind, NodeId, Question, RunStatus, ScopeId, StepId, StepStarted,
    Timestamp, Turn, Usage,
};

impl State {
    pub(super) fn root(&self) -> &Walk {
        &self.walks[&ScopeId::ROOT]
    }

    pub(super) fn active(&self) -> impl Iterator<Item = (ScopeId, &Walk)> {
        self.active.iter().filter_map(|scope| Some((*scope, &**self.walks.get(scope)?)))
    }

    pub(super) fn active_among(
        &self,
        scopes: impl Iterator<Item = ScopeId>,
    ) -> impl Iterator<Item = (ScopeId, &Walk)> {
        scopes
            .filter(|it| self.active.contains(it))
            .filter_map(|scope| Some((scope, &**self.walks.get(&scope)?)))
    }

    /// Whether some step of this full name is [running](Self::running).
    pub(super) fn is_at_work_on(&self, name: &NodeId) -> bool {
        let named =
            self.at_work.range((name.clone(), ScopeId::ROOT)..).take_while(|it| it.0 == *name);
        self.active_among(named.map(|it| it.1)).any(|(_, walk)| {
            walk.group.is_none() && walk.attempt().is_some_and(|it| it.started.step.name() == *name)
        })
    }

    /// Adds the scopes where something may follow from an event that has been applied.
    pub fn stirred_by(&self, event: &Event, scopes: &mut BTreeSet<ScopeId>) {
        match event {
            Event::RunStarted(_) | Event::RunResumed { .. } => scopes.extend(&self.active),
            Event::ScopeResumed { scope, .. } | Event::Returned { scope, .. } => {
                self.stir(*scope, scopes);
                let mut inside = vec![*scope];
                while let Some(walk) = inside.pop().and_then(|it| self.walks.get(&it)) {
                    let open = self.members_of(walk).filter(|(_, it)| it.ending.is_none());
                    open.for_each(|(scope, _)| {
                        scopes.insert(scope);
                        inside.push(scope);
                    });
                }
            }
            _ => event.scope().into_iter().for_each(|scope| self.stir(scope, scopes)),
        }
    }

    /// Adds the scope, and those that wait for it.
    pub fn stir(&self, scope: ScopeId, scopes: &mut BTreeSet<ScopeId>) {
        scopes.extend(self.around(scope));
    }

    pub(super) fn parent_of(&self, walk: &Walk) -> Option<&Walk> {
        self.walks.get(walk.place.ancestors.last()?).map(|walk| &**walk)
    }

    /// The walks of its group that have been opened, in the members' order.
    pub(super) fn members_of<'a>(
        &'a self,
        walk: &'a Walk,
    ) -> impl Iterator<Item = (ScopeId, &'a Walk)> {
        let scopes = walk.group.iter().flat_map(|group| group.scopes.iter().flatten());
        scopes.filter_map(|scope| Some((*scope, &**self.walks.get(scope)?)))
    }

    pub fn position(&self) -> &Position {
        &self.root().position
    }

    /// The walk that ended the run.
    fn last_walk(&self) -> &Walk {
        let scope = self.stop.as_ref().and_then(|stop| stop.scope);
        scope.and_then(|scope| self.walks.get(&scope)).map_or(self.root(), |walk| walk)
    }

    pub fn result(&self) -> Option<&Value> {
        self.last_walk().position.result.as_deref()
    }

    /// Of the node, by its full name, that the run failed at.
    pub fn visits_to_culprit(&self, name: &NodeId) -> u32 {
        let walk = self.last_walk();
        walk.position
            .visits_to(&name.as_str().strip_prefix(&walk.place.within).unwrap_or_default().into())
    }

    /// Whether a step's scope is still being walked.
    pub fn is_active(&self, step: &StepId) -> bool {
        self.stop.is_none() && self.active.contains(&step.scope)
    }

    /// The steps that have started and not ended, without those that only wait for other walks.
    pub fn running(&self) -> impl Iterator<Item = &StepStarted> {
        let walks = self.active().filter(|(_, walk)| self.stop.is_none() && walk.group.is_none());
        walks.filter_map(|(_, walk)| Some(&walk.attempt()?.started))
    }

    /// The steps that wait for their child or their items.
    pub fn leading(&self) -> impl Iterator<Item = &StepId> {
        let walks = self.active().filter(|(_, walk)| walk.group.is_some());
        walks.filter_map(|(_, walk)| Some(&walk.attempt()?.started.step))
    }

    pub fn leads(&self, step: &StepId) -> bool {
        self.active_among(std::iter::once(step.scope)).any(|(_, walk)| {
            walk.group.is_some() && walk.attempt().is_some_and(|it| it.started.step == *step)
        })
    }

    /// Whether `resume` would find the step's scope still open.
    pub fn is_in_an_open_scope(&self, step: &StepId) -> bool {
        self.active.contains(&step.scope)
    }

    /// The turns of a running step, and what its visit has used.
    pub fn work_so_far(&self, step: &StepId) -> Option<(&Turns, Usage)> {
        self.walks.get(&step.scope)?.attempt().map(|attempt| (&attempt.turns, attempt.usage))
    }

    /// Those that wait for an answer.
    pub fn questions(&self) -> impl Iterator<Item = (&StepId, &Arc<Question>)> {
        let attempts =
            self.active_among(self.asking.iter().copied()).filter_map(|(_, walk)| walk.attempt());
        attempts.filter_map(|attempt| Some((&attempt.started.step, attempt.question.as_ref()?)))
    }

    pub fn is_asking(&self, step: &StepId) -> bool {
        let attempt = self.walks.get(&step.scope).and_then(|walk| walk.attempt());
        self.active.contains(&step.scope) && attempt.is_some_and(|it| it.question.is_some())
    }

    /// How many answers a step has had, if it waits for another.
    pub fn round_of(&self, step: &StepId) -> Option<usize> {
        let attempt = self.walks.get(&step.scope)?.attempt()?;
        (self.is_asking(step) && attempt.started.step == *step).then_some(attempt.answers.len())
    }

    /// When the first of them times out.
    pub fn answer_deadline(&self) -> Option<Timestamp> {
        self.questions().filter_map(|(_, question)| question.deadline).min()
    }

    /// It has succeeded, failed or been cancelled, and so waits for nothing.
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

    /// Whether the step that failed will go on with its conversation if it is repeated.
    pub fn carries_a_conversation(&self) -> bool {
        self.failure()
            .zip(self.root().carried.as_ref())
            .is_some_and(|(it, (step, _))| it.node == step.node)
    }

    /// Every visit that ended, retries aside. After a fork come its walks, each one whole.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = &NodeId> {
        let (mut path, mut waiting) = (Vec::new(), vec![self.root()]);
        while let Some(walk) = waiting.pop() {
            path.extend(&walk.path);
            let inside: Vec<_> = self.members_of(walk).map(|(_, walk)| walk).collect();
            waiting.extend(inside.into_iter().rev());
        }
        path.into_iter()
    }

    pub fn is_first_after_a_fork(&self, turn: &Turn) -> bool {
        self.origin.as_ref().is_some_and(|(origin, _)| turn.number == origin.at + 2)
    }

    pub fn latest_time(&self) -> Timestamp {
        self.latest
    }

    /// The steps that are in the middle of a conversation.
    pub fn conversing(&self) -> impl Iterator<Item = (&StepId, Option<&OpenTurn>)> {
        let attempts = self.active().filter_map(|(_, walk)| walk.attempt());
        let begun = attempts.filter(|it| it.open_turn.is_some() || !it.turns.is_empty());
        begun.map(|it| (&it.started.step, it.open_turn.as_ref()))
    }

    /// The nodes that its walks are at or are bound for: each one's file, and whether it has begun.
    pub fn footholds(&self) -> Vec<(&str, &NodeId, bool)> {
        let mut all = Vec::new();
        for (_, walk) in self.active() {
            let file = &*walk.place.pipeline;
            all.push(match &walk.phase {
                Phase::Running(it) | Phase::Retrying(it, _) => (file, &it.started.step.node, true),
                Phase::Arriving(node) | Phase::Ended(node) | Phase::Unjoined(node) => {
                    (file, node, false)
                }
            });
            if let Some(Fork { kind: ForkKind::Branches { join }, members, .. }) =
                walk.group.as_ref().map(|it| &*it.fork)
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
