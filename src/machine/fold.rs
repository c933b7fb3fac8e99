//! What each event does to the state.

use std::collections::HashSet;
use std::sync::Arc;

use super::census::Census;
use super::merge::{CONFLICTS, Part, failed_output};
use super::walk::{Attempt, Ending, Group, Phase};
use super::{OpenTurn, State};
use crate::model::{
    EdgeRef, Event, ForkKind, Merged, NodeId, NodeKind, Outcome, PauseKind, RunStatus, ScopeId,
    StepEnded, StepId, StepStarted, Stop, Timestamp, TreeRecord, Turn,
};

impl State {
    /// The same as applying each. It is quicker, because it keeps no way back to before a visit
    /// that a later one follows.
    pub fn apply_all(&mut self, turns: &[Turn]) {
        let mut followed = HashSet::new();
        let mut may_be_undone = vec![true; turns.len()];
        for (turn, may) in turns.iter().zip(&mut may_be_undone).rev() {
            match &turn.event {
                Event::RunResumed { .. } | Event::ScopeResumed { .. } => followed.clear(),
                Event::StepStarted(StepStarted { step, handler, .. }) => {
                    *may = !followed.contains(&step.scope);
                    followed.extend((handler.works() && step.attempt == 1).then_some(step.scope));
                }
                _ => {}
            }
        }
        turns
            .iter()
            .zip(may_be_undone)
            .for_each(|(turn, may)| self.fold(turn.time, &turn.event, may));
    }

    pub fn apply(&mut self, time: Timestamp, event: &Event) {
        self.fold(time, event, true);
    }

    fn fold(&mut self, time: Timestamp, event: &Event, may_be_undone: bool) {
        // A death is recorded when it is found, which may be days after it happened.
        let is_death =
            matches!(event, Event::RunStopped(stop) if stop.status == RunStatus::Interrupted);
        self.has_crashed |= is_death;
        self.fruitless_deaths = match event {
            _ if is_death => self.fruitless_deaths + 1,
            Event::StepEnded(_) | Event::AgentTurn(_) | Event::RunStopped(_) => 0,
            _ => self.fruitless_deaths,
        };
        let goes_on =
            |stop: &Stop| matches!(stop.pause_kind(), Some(PauseKind::Timer | PauseKind::Items));
        if self.stop.as_ref().is_none_or(goes_on)
            && !is_death
            && !matches!(event, Event::RunForked(_))
        {
            self.elapsed += time.since(self.latest);
        }
        // The turns that an item brings back have the times at which they happened.
        self.latest = if self.away.is_empty() { time } else { time.max(self.latest) };
        let now = self.elapsed;
        match event {
            Event::RunStarted(_) | Event::Warned { .. } | Event::Rescued { .. } => {}
            Event::RunForked(origin) => self.fork(time, origin),
            Event::TakenUp(placement) => self.move_to(placement),
            Event::Delegated { scope, run, .. } => {
                self.set_active(*scope, false);
                self.away.insert(*scope, run.clone());
            }
            Event::Returned { scope, .. } => {
                self.away.remove(scope);
                self.set_active(*scope, self.ending_of(*scope).is_none());
            }
            Event::Snapshot { tree, repos, .. } => {
                self.trees.insert(*tree, TreeRecord::after(self.trees.get(tree), repos));
            }
            Event::SnapshotFailed { tree, .. } => {
                self.trees.get_mut(tree).into_iter().for_each(|it| it.is_behind = true)
            }
            Event::Merged(merged) => self.take_in(merged),
            Event::StepStarted(started) => {
                // A `for_each` asks nothing itself: its entries are its items'.
                let is_whole = started.handler == NodeKind::Items;
                let entry = if is_whole { [0; 2] } else { self.next_entry(&started.step) };
                self.in_scope(started.step.scope, |walk| {
                    walk.start(started, time, entry, may_be_undone)
                });
                // Nothing runs beside a step of the run's own walk.
                if started.step.scope != ScopeId::ROOT {
                    self.at_work.insert((started.step.name(), started.step.scope));
                }
            }
            Event::StepEnded(ended) => self.end(ended),
            Event::TurnBegun { .. }
            | Event::ToolEnded(_)
            | Event::Spent { .. }
            | Event::AgentTurn(_)
            | Event::RequestFailed(_) => self.converse(event),
            Event::Steered(steering) => {
                self.steering.push_back(steering.clone());
                let parent = steering
                    .scope
                    .and_then(|it| self.walks.get(&it)?.place.ancestors.last().copied());
                if let Some(parent) = parent {
                    self.in_group(parent, |group| group.steers += 1);
                }
            }
            Event::Checked { step } => {
                self.half_made.insert((step.name(), step.item.clone()));
                self.in_attempt(step, |attempt| attempt.is_checked = true);
            }
            Event::Asked { step, question } => {
                self.asking.insert(step.scope);
                self.in_attempt(step, |it| it.question = Some(question.clone()))
            }
            Event::Answered { step, answer, given } => {
                self.answers_used.extend(*given);
                self.asking.remove(&step.scope);
                self.in_attempt(step, |attempt| {
                    attempt.question = None;
                    attempt.answers.push_back(answer.clone());
                });
            }
            Event::Forked(fork) => {
                let name = self.walks.get(&fork.scope).map(|walk| walk.name_of(&fork.node));
                name.into_iter().for_each(|name| _ = self.at_work.remove(&(name, fork.scope)));
                self.in_scope(fork.scope, |walk| {
                    let scopes = fork.members.iter().map(|_| None).collect();
                    walk.group = Some(Group {
                        fork: fork.clone(),
                        scopes,
                        since: now,
                        steers: 0,
                        merged: None,
                        census: Census::of(fork),
                    });
                })
            }
            Event::ScopeOpened { scope, parent, member, .. } => {
                _ = self.open(*scope, *parent, *member)
            }
            Event::ScopeEnded { scope, outcome, stop, .. } => {
                let before = self.ending_of(*scope);
                self.in_scope(*scope, |it| {
                    it.close(Ending { status: outcome.clone(), stop: stop.clone() })
                });
                self.recount(*scope, before.as_ref());
                self.set_active(*scope, false);
                self.steering.retain(|it| it.scope.is_none_or(|it| self.active.contains(&it)));
            }
            Event::ScopeResumed { scope, repeat, from, .. } => {
                let before = self.ending_of(*scope);
                self.in_scope(*scope, |walk| {
                    walk.ending = None;
                    walk.resume(repeat.as_ref(), from.as_ref(), now);
                });
                self.recount(*scope, before.as_ref());
                self.count_afresh(*scope);
                self.set_active(*scope, true);
            }
            Event::Joined { scope, node, to, outcome, best, unmet_gate } => {
                self.join(*scope, node, to.as_ref(), outcome, *best);
                let unmet = unmet_gate.clone().zip(outcome.fault.as_ref().map(ToString::to_string));
                self.in_scope(*scope, |walk| walk.position.unmet_gates.extend(unmet));
            }
            Event::Routed { scope, node, to, edge, restart_keeping, .. } => {
                let edge = edge.map(|index| EdgeRef { from: node.clone(), index });
                let simulate = self.settings.simulate;
                self.in_scope(*scope, |walk| {
                    walk.position.taken.extend(edge.clone().filter(|_| simulate));
                    if let Some(keys) = restart_keeping {
                        walk.position.restart(walk.restart_base.clone(), keys);
                    }
                    walk.head_for(to, edge);
                });
            }
            Event::TurnedBack { scope, node, to, .. } => self.in_scope(*scope, |walk| {
                walk.position.visits.insert(node.clone(), walk.position.visits_to(node) + 1);
                walk.head_for(to, None);
            }),
            Event::RunStopped(stop) => {
                // A script's `out_of_credit` has been answered, though its attempt goes on.
                let is_empty = stop.pause_kind() == Some(PauseKind::Account);
                let attempts = self
                    .active()
                    .filter_map(|(_, walk)| walk.attempt())
                    .filter(|it| is_empty && it.turns.is_empty());
                for step in attempts.map(|it| it.started.step.clone()).collect::<Vec<_>>() {
                    let entry = self.next_entry(&step);
                    self.in_attempt(&step, |attempt| attempt.entry = entry);
                }
                self.stop = Some(stop.clone());
            }
            Event::RunResumed { settings, context, repeat, from } => {
                self.has_unpriced_reply &= self.needs_no_person();
                self.stop = None;
                self.has_crashed = false;
                self.settings = settings.clone().unwrap_or_else(|| self.settings.clone());
                self.set_active(self.outermost(), false);
                self.in_scope(ScopeId::ROOT, |walk| {
                    walk.resume(repeat.as_ref(), from.as_ref(), now)
                });
                self.count_afresh(ScopeId::ROOT);
                self.set_active(self.outermost(), true);
                let scopes: Vec<_> =
                    self.walks.keys().copied().filter(|_| !context.is_empty()).collect();
                scopes
                    .into_iter()
                    .for_each(|scope| self.in_scope(scope, |walk| walk.take_inputs(context)));
            }
        }
    }

    fn take_in(&mut self, merged: &Arc<Merged>) {
        self.merged.extend(merged.edits.iter().map(|it| it.tree));
        self.has_had_conflicts |= !merged.conflicts.is_empty();
        self.in_scope(merged.scope, |walk| match (&mut walk.group, &walk.phase) {
            (Some(group), _) => group.merged = Some(merged.clone()),
            (None, Phase::Ended(join)) => {
                walk.position.unmerged = None;
                walk.position.context.set(CONFLICTS, merged.conflicts.clone());
                merged.fault.iter().for_each(|it| walk.position.join(join, &it.clone().into()));
            }
            (None, _) => {}
        });
    }

    fn next_entry(&mut self, step: &StepId) -> [usize; 2] {
        [Some(step.name()), step.name_with_item()].map(|name| {
            let Some(name) = name else { return 0 };
            let count = self.entries.entry(name).or_default();
            std::mem::replace(count, *count + 1)
        })
    }

    fn ending_of(&self, scope: ScopeId) -> Option<Ending> {
        self.walks.get(&scope)?.ending.clone()
    }

    fn in_attempt(&mut self, step: &StepId, change: impl FnOnce(&mut Attempt)) {
        self.in_scope(step.scope, |walk| walk.attempt_mut().map_or((), change));
    }

    fn parts<'a>(&self, group: &'a Group) -> Vec<Part<'a>> {
        let walks = group.scopes.iter().map(|scope| self.walks.get(scope.as_ref()?).cloned());
        group.fork.members.iter().zip(walks).collect()
    }

    fn open(&mut self, scope: ScopeId, parent: ScopeId, member: usize) -> Option<()> {
        let from = self.walks.get(&parent)?;
        let group = from.group.as_ref()?;
        let mut walk = from.branch_off(&group.fork, member, &group.census.results)?;
        if let Some(layout) = &self.setup.workspace
            && group.fork.isolated.binary_search(&member).is_ok()
        {
            walk.place.trees.push_front(scope);
            walk.lay_over(&layout.context(scope));
        }
        self.walks.insert(scope, Arc::new(walk));
        self.active.insert(scope);
        self.in_group(parent, |group| _ = group.scopes.set(member, Some(scope)));
        self.recount(scope, None)
    }

    fn end(&mut self, ended: &StepEnded) {
        let (scope, node) = (ended.step.scope, &ended.step.node);
        if ended.outcome.status.passes() && !self.half_made.is_empty() {
            self.half_made.remove(&(ended.step.name(), ended.step.item.clone()));
        }
        if scope != ScopeId::ROOT {
            self.at_work.remove(&(ended.step.name(), scope));
        }
        let group = self.walks.get(&scope).and_then(|walk| walk.group.clone());
        let parts = group.iter().flat_map(|group| self.parts(group)).collect::<Vec<_>>();
        self.in_scope(scope, |walk| {
            let length = walk.path.len();
            walk.group = None;
            if let Some(group) = group.as_ref().filter(|_| ended.retry_at.is_none()) {
                walk.mark(node, true, Some(group.clone()));
                walk.absorb(group, &parts, None);
            }
            let has_items =
                group.as_ref().is_some_and(|it| matches!(it.fork.kind, ForkKind::Items { .. }));
            walk.end(ended, !has_items || walk.path.len() == length);
        });
    }

    fn join(
        &mut self,
        scope: ScopeId,
        node: &NodeId,
        to: Option<&NodeId>,
        outcome: &Outcome,
        best: Option<usize>,
    ) {
        let Some(group) = self.walks.get(&scope).and_then(|walk| walk.group.clone()) else {
            return;
        };
        let parts = self.parts(&group);
        self.in_scope(scope, |walk| {
            walk.group = None;
            walk.mark(node, true, Some(group.clone()));
            walk.absorb(&group, &parts, best);
            if outcome.is_fail() {
                // What a branch had said before its error is no result.
                walk.position.result = failed_output(&parts).filter(|_| !outcome.is_error());
            }
            walk.position.join(node, outcome);
            walk.position.unmerged = group.awaits_a_merge().then(|| group.clone());
            match to {
                Some(join) => walk.head_for(join, None),
                None => walk.phase = Phase::Unjoined(group.fork.node.clone()),
            }
        });
    }

    fn converse(&mut self, event: &Event) {
        let Some(step) = event.step() else { return };
        let spent = event.spent();
        self.usage.add(&spent);
        self.known_cost += spent.cost_usd.unwrap_or(0.0);
        if let Event::TurnBegun { so_far: turn, .. } | Event::AgentTurn(turn) = event {
            self.has_unpriced_reply |= spent.cost_usd.is_none();
            self.sessions
                .extend(turn.agent_state.session.iter().map(|it| (it.id.clone(), it.totals)));
        }
        if let Event::AgentTurn(turn) = event {
            self.steering.retain(|steering| !turn.agent_state.steered.contains(&steering.id));
        }
        let around = self.walks.get(&step.scope).map(|walk| walk.place.ancestors.clone());
        for scope in around.into_iter().flatten().chain([step.scope]) {
            self.in_scope(scope, |walk| {
                walk.attempt_mut().into_iter().for_each(|it| it.usage.add(&spent))
            });
        }
        self.in_attempt(step, |attempt| match (event, &mut attempt.open_turn) {
            (Event::TurnBegun { so_far, .. }, open) => *open = Some(OpenTurn::new(so_far.clone())),
            (Event::AgentTurn(turn), open) => {
                *open = None;
                attempt.turns.push_back(turn.clone());
                attempt.status_file.clone_from(&turn.agent_state.status_file);
            }
            (Event::ToolEnded(ended), Some(open)) => {
                open.add(event);
                attempt.status_file.clone_from(&ended.status_file);
            }
            (_, open) => open.iter_mut().for_each(|open| open.add(event)),
        });
    }
}
