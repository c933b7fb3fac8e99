//! Applies events to the state.

use std::collections::HashSet;
use std::sync::Arc;
use std::time::Duration;

use super::group_counts::GroupCounts;
use super::merge::{CONFLICTS, MemberScope, failed_output};
use super::scope_state::{Attempt, Group, Phase, ScopeEnd};
use super::{OpenTurn, State};
use crate::model::{
    EdgeRef, Event, EventRecord, FanOutKind, FaultKind, Merged, NodeId, NodeType, Outcome,
    PauseKind, RouteReason, RunStatus, ScopeId, StepEnded, StepId, StepStarted, Stop, Timestamp,
    TreeRecord,
};

impl State {
    /// Applies the records in order. Faster than calling `apply` for each, because it saves no undo
    /// point for a visit that a later visit follows.
    pub fn apply_all(&mut self, records: &[EventRecord]) {
        // Going backwards: the scopes in which a later visit does work.
        let mut followed = HashSet::new();
        let mut may_be_undone = vec![true; records.len()];
        for (record, may) in records.iter().zip(&mut may_be_undone).rev() {
            match &record.event {
                Event::RunResumed { .. } | Event::ScopeResumed { .. } => followed.clear(),
                Event::StepStarted(StepStarted { step, handler, .. }) => {
                    *may = !followed.contains(&step.scope);
                    if handler.does_work() && step.attempt == 1 {
                        followed.insert(step.scope);
                    }
                }
                _ => {}
            }
        }
        for (record, may_be_undone) in records.iter().zip(may_be_undone) {
            self.fold(record.time, &record.event, may_be_undone);
        }
    }

    pub fn apply(&mut self, time: Timestamp, event: &Event) {
        self.fold(time, event, true);
    }

    fn track_crashes_and_time(&mut self, time: Timestamp, event: &Event) {
        // A crash is recorded when it is found, which may be days after it happened.
        let is_crash =
            matches!(event, Event::RunStopped(stop) if stop.status == RunStatus::Interrupted);
        self.has_crashed |= is_crash;
        self.consecutive_crashes = match event {
            _ if is_crash => self.consecutive_crashes + 1,
            Event::StepEnded(_) | Event::AgentTurn(_) | Event::RunStopped(_) => 0,
            _ => self.consecutive_crashes,
        };
        let counts_as_running =
            |stop: &Stop| matches!(stop.pause_kind(), Some(PauseKind::Timer | PauseKind::Items));
        if self.stop.as_ref().is_none_or(counts_as_running)
            && !is_crash
            && !matches!(event, Event::RunForked(_))
        {
            self.elapsed += time.since(self.latest);
        }
        // Records copied back from a remote item keep their original, earlier times.
        self.latest = if self.remote_items.is_empty() { time } else { time.max(self.latest) };
    }

    fn fold(&mut self, time: Timestamp, event: &Event, may_be_undone: bool) {
        self.track_crashes_and_time(time, event);
        let now = self.elapsed;
        self.track_half_done_edits(time, event);
        self.track_own_work(time, event);
        match event {
            Event::RunStarted(_) | Event::Warned { .. } => {}
            Event::Rescued { .. } => self.crash_restores += 1,
            Event::RunForked(origin) => self.apply_fork(time, origin),
            Event::ClaimedByWorker(placement) => self.apply_placement(placement),
            Event::Delegated { scope, run, .. } => {
                self.set_active(*scope, false);
                self.remote_items.insert(*scope, run.clone());
            }
            Event::Returned { scope, .. } => {
                self.remote_items.remove(scope);
                self.set_active(*scope, self.ending_of(*scope).is_none());
            }
            Event::Snapshot { tree, repos, .. } => {
                self.trees.insert(*tree, TreeRecord::after(self.trees.get(tree), repos));
            }
            Event::SnapshotFailed { tree, .. } => {
                if let Some(record) = self.trees.get_mut(tree) {
                    record.is_behind = true;
                }
            }
            Event::Merged(merged) => self.apply_merge(merged),
            Event::StepStarted(started) => {
                // A `for_each` step uses no script entry itself; its items do.
                let is_for_each = started.handler == NodeType::Items;
                let position =
                    if is_for_each { [0; 2] } else { self.next_script_position(&started.step) };
                self.in_scope(started.step.scope, |scope_state| {
                    scope_state.start(started, time, position, may_be_undone)
                });
                // No other step runs at the same time as a step of the root scope.
                if started.step.scope != ScopeId::ROOT {
                    self.running_steps.insert((started.step.name(), started.step.scope));
                }
            }
            Event::StepEnded(ended) => self.end(ended),
            Event::TurnBegun { .. }
            | Event::ToolEnded(_)
            | Event::Spent { .. }
            | Event::AgentTurn(_)
            | Event::RequestFailed(_) => self.apply_agent_event(event),
            Event::Steered(steering) => {
                self.steering.push_back(steering.clone());
                self.steering_ids.insert(steering.id);
                let parent = steering
                    .scope
                    .and_then(|it| self.scopes.get(&it)?.location.ancestors.last().copied());
                if let Some(parent) = parent {
                    self.in_group(parent, |group| group.steers += 1);
                }
            }
            Event::CreatesChecked { step, .. } => {
                self.unfinished_creates.insert((step.name(), step.item.clone()));
                self.in_attempt(step, |attempt| attempt.is_checked = true);
            }
            Event::BaselineRecorded { step, baseline } => {
                let paths = self.baselines.entry((step.name(), step.item.clone())).or_default();
                paths.insert(baseline.path.clone(), baseline.clone());
            }
            Event::ProcessSuspended { duration_ms } => {
                for scope in self.active.clone() {
                    self.in_group(scope, |group| {
                        group.since += Duration::from_millis(*duration_ms)
                    });
                }
            }
            Event::Asked { step, question } => {
                self.scopes_with_questions.insert(step.scope);
                self.in_attempt(step, |it| it.question = Some(question.clone()))
            }
            Event::Answered { step, answer, given } => {
                self.answers_used.extend(*given);
                self.scopes_with_questions.remove(&step.scope);
                self.in_attempt(step, |attempt| {
                    attempt.question = None;
                    attempt.answers.push_back(answer.clone());
                });
            }
            Event::FannedOut(fan_out) => {
                if let Some(scope_state) = self.scopes.get(&fan_out.scope) {
                    self.running_steps.remove(&(scope_state.name_of(&fan_out.node), fan_out.scope));
                }
                self.in_scope(fan_out.scope, |scope_state| {
                    let scopes = fan_out.members.iter().map(|_| None).collect();
                    scope_state.group = Some(Group {
                        fan_out: fan_out.clone(),
                        scopes,
                        since: now,
                        steers: 0,
                        merged: None,
                        counts: GroupCounts::of(fan_out),
                    });
                })
            }
            Event::ScopeOpened { scope, parent, member, .. } => {
                _ = self.open(*scope, *parent, *member)
            }
            Event::ScopeEnded { scope, outcome, stop, .. } => {
                let before = self.ending_of(*scope);
                self.in_scope(*scope, |it| {
                    it.close(ScopeEnd { status: outcome.clone(), stop: stop.clone() })
                });
                self.update_counts(*scope, before.as_ref());
                self.set_active(*scope, false);
                self.steering.retain(|it| it.scope.is_none_or(|it| self.active.contains(&it)));
            }
            Event::ScopeResumed { scope, repeat, from, .. } => {
                let before = self.ending_of(*scope);
                self.in_scope(*scope, |scope_state| {
                    scope_state.ending = None;
                    scope_state.resume(repeat.as_ref(), from.as_ref(), now);
                });
                self.update_counts(*scope, before.as_ref());
                self.rebuild_counts(*scope);
                self.set_active(*scope, true);
            }
            Event::Joined { scope, node, to, outcome, best, unmet_gate, has_quorum } => {
                self.join(*scope, node, to.as_ref(), outcome, *best, *has_quorum);
                self.in_scope(*scope, |scope_state| {
                    let scope_data = &mut scope_state.data;
                    let member_failures =
                        scope_data.failures.member_failures_of(node).map(str::to_owned);
                    let why = outcome.fault.as_ref().map(ToString::to_string).or(member_failures);
                    scope_data.unmet_gates.extend(unmet_gate.clone().zip(why));
                });
            }
            Event::Routed { scope, node, to, edge, restart_keeping, reason } => {
                let edge = edge.map(|index| EdgeRef { from: node.clone(), index });
                let simulate = self.settings.simulate;
                self.in_scope(*scope, |scope_state| {
                    if simulate {
                        scope_state.data.taken.extend(edge.clone());
                    }
                    scope_state.data.failures.is_planned_for |= *reason != RouteReason::ToDiamond;
                    if let Some(keys) = restart_keeping {
                        scope_state.data.restart(scope_state.restart_base.clone(), keys);
                    }
                    scope_state.go_to(to, edge);
                });
            }
            Event::GoalGateUnmet { scope, node, to, .. } => self.in_scope(*scope, |scope_state| {
                scope_state.data.visits.insert(node.clone(), scope_state.data.visits_to(node) + 1);
                scope_state.go_to(to, None);
            }),
            Event::RunStopped(stop) => {
                // A scripted `out_of_credit` uses up its entry, although the attempt continues.
                let is_out_of_credit = stop.pause_kind() == Some(PauseKind::Account);
                let attempts = self
                    .active()
                    .filter_map(|(_, scope_state)| scope_state.attempt())
                    .filter(|it| is_out_of_credit && it.turns.is_empty());
                for step in attempts.map(|it| it.started.step.clone()).collect::<Vec<_>>() {
                    let position = self.next_script_position(&step);
                    self.in_attempt(&step, |attempt| attempt.script_position = position);
                }
                self.stop = Some(stop.clone());
            }
            Event::RunResumed { settings, context, repeat, from } => {
                self.has_unpriced_reply &= self.needs_no_person();
                self.stop = None;
                self.has_crashed = false;
                self.settings = settings.clone().unwrap_or_else(|| self.settings.clone());
                self.set_active(self.outermost(), false);
                self.in_scope(ScopeId::ROOT, |scope_state| {
                    scope_state.resume(repeat.as_ref(), from.as_ref(), now)
                });
                self.rebuild_counts(ScopeId::ROOT);
                self.set_active(self.outermost(), true);
                if !context.is_empty() {
                    for scope in self.scopes.keys().copied().collect::<Vec<_>>() {
                        self.in_scope(scope, |scope_state| scope_state.apply_inputs(context));
                    }
                }
            }
        }
    }

    fn apply_merge(&mut self, merged: &Arc<Merged>) {
        self.merged.extend(merged.edits.iter().map(|it| it.tree));
        self.has_had_conflicts |= !merged.conflicts.is_empty();
        self.in_scope(merged.scope, |scope_state| {
            match (&mut scope_state.group, &scope_state.phase) {
                (Some(group), _) => group.merged = Some(merged.clone()),
                (None, Phase::Ended(join)) => {
                    scope_state.data.unmerged = None;
                    scope_state.data.context.set(CONFLICTS, merged.conflicts.clone());
                    if let Some(fault) = &merged.fault {
                        scope_state.data.join(join, &fault.clone().into(), &[]);
                    }
                }
                (None, _) => {}
            }
        });
    }

    /// Advances the step's script positions, and returns the previous ones: for the node in the
    /// whole run, and for the step's item.
    fn next_script_position(&mut self, step: &StepId) -> [usize; 2] {
        [Some(step.name()), step.name_with_item()].map(|name| {
            let Some(name) = name else { return 0 };
            let count = self.script_positions.entry(name).or_default();
            std::mem::replace(count, *count + 1)
        })
    }

    fn ending_of(&self, scope: ScopeId) -> Option<ScopeEnd> {
        self.scopes.get(&scope)?.ending.clone()
    }

    fn in_attempt(&mut self, step: &StepId, change: impl FnOnce(&mut Attempt)) {
        self.in_scope(step.scope, |scope_state| {
            if let Some(attempt) = scope_state.attempt_mut() {
                change(attempt);
            }
        });
    }

    fn member_scopes<'a>(&self, group: &'a Group) -> Vec<MemberScope<'a>> {
        let scope_states =
            group.scopes.iter().map(|scope| self.scopes.get(scope.as_ref()?).cloned());
        group.fan_out.members.iter().zip(scope_states).collect()
    }

    fn open(&mut self, scope: ScopeId, parent: ScopeId, member: usize) -> Option<()> {
        let from = self.scopes.get(&parent)?;
        let group = from.group.as_ref()?;
        let mut scope_state =
            from.new_member_scope(&group.fan_out, member, &group.counts.results)?;
        if let Some(layout) = self.setup.layout()
            && group.fan_out.isolated.binary_search(&member).is_ok()
        {
            scope_state.location.trees.push_front(scope);
            scope_state.overlay(&layout.context(scope));
        }
        self.scopes.insert(scope, Arc::new(scope_state));
        self.active.insert(scope);
        self.in_group(parent, |group| _ = group.scopes.set(member, Some(scope)));
        self.update_counts(scope, None)
    }

    fn end(&mut self, ended: &StepEnded) {
        let (scope, node) = (ended.step.scope, &ended.step.node);
        if ended.outcome.status.passes() && !self.unfinished_creates.is_empty() {
            self.unfinished_creates.remove(&(ended.step.name(), ended.step.item.clone()));
        }
        // An exit with `halt=true` merges its branch without a `Merged` event.
        self.has_had_conflicts |=
            ended.outcome.fault.as_ref().is_some_and(|it| it.kind == FaultKind::MergeConflict);
        if scope != ScopeId::ROOT {
            self.running_steps.remove(&(ended.step.name(), scope));
        }
        let group = self.scopes.get(&scope).and_then(|scope_state| scope_state.group.clone());
        let members = group.iter().flat_map(|group| self.member_scopes(group)).collect::<Vec<_>>();
        self.in_scope(scope, |scope_state| {
            let length = scope_state.path.len();
            scope_state.group = None;
            if let Some(group) = &group
                && ended.retry_at.is_none()
            {
                scope_state.save_undo_point(node, true, Some(group.clone()));
                scope_state.merge_members(group, &members, None);
                scope_state.record_failed_members(node, group, &members, false);
            }
            let has_items = group
                .as_ref()
                .is_some_and(|it| matches!(it.fan_out.kind, FanOutKind::Items { .. }));
            scope_state.end(ended, !has_items || scope_state.path.len() == length);
        });
    }

    fn join(
        &mut self,
        scope: ScopeId,
        node: &NodeId,
        to: Option<&NodeId>,
        outcome: &Outcome,
        best: Option<usize>,
        has_quorum: bool,
    ) {
        let Some(group) = self.scopes.get(&scope).and_then(|scope_state| scope_state.group.clone())
        else {
            return;
        };
        let members = self.member_scopes(&group);
        self.in_scope(scope, |scope_state| {
            scope_state.group = None;
            scope_state.save_undo_point(node, true, Some(group.clone()));
            scope_state.merge_members(&group, &members, best);
            scope_state.record_failed_members(node, &group, &members, has_quorum);
            if outcome.is_fail() {
                // The output that a branch produced before its error is not a result.
                scope_state.data.result =
                    if outcome.is_error() { None } else { failed_output(&members) };
            }
            let branches = members.iter().filter_map(|(_, branch)| branch.as_deref());
            let inside: Vec<_> = branches.flat_map(|branch| branch.last_attempts.keys()).collect();
            scope_state.data.join(node, outcome, &inside);
            scope_state.data.unmerged = group.awaits_a_merge().then(|| group.clone());
            match to {
                Some(join) => scope_state.go_to(join, None),
                None => scope_state.phase = Phase::Unjoined(group.fan_out.node.clone()),
            }
        });
    }

    /// Applies an event of an agent's conversation, and adds up its usage.
    fn apply_agent_event(&mut self, event: &Event) {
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
        for scope in self.scope_chain(step.scope).collect::<Vec<_>>() {
            self.in_scope(scope, |scope_state| {
                if let Some(attempt) = scope_state.attempt_mut() {
                    attempt.usage.add(&spent);
                }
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
            (_, Some(open)) => open.add(event),
            (_, None) => {}
        });
    }
}
