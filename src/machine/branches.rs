//! Starts parallel branches, and decides when a branch, an item or a child pipeline ends.

use std::sync::Arc;
use std::time::Duration;

use super::decide::Transition;
use super::group::{GroupEvaluator, GroupProgress};
use super::scope_state::{Group, ScopeState};
use super::{cut_output, exit};
use crate::model::{
    ErrorPolicy, Event, FanOut, FanOutKind, Fault, FaultKind, Member, Node, NodeType, RunStatus,
    ScopeId, Status, Steering, Stop,
};

impl Transition<'_> {
    /// The event that starts the node's parallel branches, if it starts any.
    pub(super) fn start_branches(
        &self,
        scope: ScopeId,
        scope_state: &ScopeState,
        node: &Node,
    ) -> Option<Event> {
        let (join, scope_data) = (node.join.clone()?, &scope_state.data);
        // A simulation enters a fan-out once, and after that takes the shortest route to an exit.
        let simulate = self.state.settings.simulate;
        if !scope_data.outcome.status.passes() || (simulate && scope_data.visits_to(&node.id) > 1) {
            return None;
        }
        let mut conditions = node.edges.iter().filter_map(|edge| edge.condition.as_ref());
        if let Some(unknown) = conditions.find(|it| cut_output::is_unknown(it, scope_data)) {
            return Some(self.end_scope(
                scope,
                scope_state,
                cut_output::stop(node, unknown, scope_data),
            ));
        }
        let edges = node.edges.iter().enumerate().filter(|(_, edge)| {
            let holds =
                edge.condition.as_ref().is_none_or(|it| simulate || it.holds(&scope_data.context));
            holds && !edge.is_for_failure() && scope_data.may_take(edge)
        });
        let members: Vec<_> = edges
            .map(|(index, edge)| Member {
                id: edge.to.to_string(),
                entry: edge.to.clone(),
                edge: Some(index),
                context: Default::default(),
                after: Vec::new(),
            })
            .collect();
        let kind = FanOutKind::Branches { join };
        let fan_out = FanOut { scope, node: node.id.clone(), kind, members, isolated: Vec::new() };
        (!fan_out.members.is_empty()).then(|| self.fan_out_event(scope_state, fan_out))
    }

    pub(super) fn fan_out_event(&self, scope_state: &ScopeState, fan_out: FanOut) -> Event {
        let isolated = self.machine.isolated(&self.state, scope_state, &fan_out);
        Event::FannedOut(Arc::new(FanOut { isolated, ..fan_out }))
    }

    pub(super) fn advance_group(
        &self,
        scope_state: &ScopeState,
        group: &Group,
        node: &Node,
    ) -> Option<Event> {
        let router = self.router(scope_state);
        let elapsed = self.state.elapsed_at(self.moment.now);
        let evaluator = GroupEvaluator::new(&self.state, &router, node, group);
        match (evaluator.progress(elapsed), &group.fan_out.kind) {
            (GroupProgress::Emit(event), _) => Some(event),
            (GroupProgress::Settled(outcome, best), FanOutKind::Branches { join }) => {
                let kind = router.pipeline.node(join.as_str()).map(|join| join.node_type());
                let routes_it = matches!(kind, Some(NodeType::FanIn | NodeType::Conditional));
                Some(Event::Joined {
                    scope: group.fan_out.scope,
                    node: if kind == Some(NodeType::FanIn) { join } else { &node.id }.clone(),
                    to: (routes_it || !outcome.is_fail()).then(|| join.clone()),
                    unmet_gate: (node.node_type() == NodeType::Parallel && node.goal_gate)
                        .then(|| node.id.clone()),
                    has_quorum: evaluator.has_quorum(),
                    outcome,
                    best,
                })
            }
            // The node's own handler ends its step.
            (GroupProgress::Settled(..) | GroupProgress::NeedsMerge(_), _) => None,
            (GroupProgress::Waiting, _) => self.steer_child(group, node, elapsed),
        }
    }

    /// Sends the manager's prompt once per poll interval, if an agent is running in the child.
    fn steer_child(&self, group: &Group, node: &Node, elapsed: Duration) -> Option<Event> {
        let FanOutKind::Child { guidance: Some(text), .. } = &group.fan_out.kind else {
            return None;
        };
        let (child, scope) = (node.child()?, (*group.scopes.front()?)?);
        let is_due = elapsed.saturating_sub(group.since)
            >= child.poll_interval.saturating_mul(group.steers + 1);
        let has_running_agent = || {
            let mut inside = self.state.active().filter(|(it, scope_state)| {
                *it == scope || scope_state.location.ancestors.contains(&scope)
            });
            inside.any(|(_, scope_state)| {
                scope_state.attempt().is_some_and(|it| it.started.handler == NodeType::Codergen)
            })
        };
        let is_unread = self.state.steering.iter().any(|it| it.scope == Some(scope));
        let id = (self.moment.random * f64::from(u32::MAX)) as u32;
        (is_due && group.steers < child.max_cycles && !is_unread && has_running_agent()).then(
            || {
                Event::Steered(Steering {
                    id,
                    text: text.clone(),
                    scope: Some(scope),
                    is_for_any_model: false,
                })
            },
        )
    }

    /// Ends a parallel branch that is arriving at its join, or back at its fan-out.
    pub(super) fn end_of_branch(
        &self,
        scope: ScopeId,
        scope_state: &ScopeState,
        node: &Node,
    ) -> Option<Event> {
        let enclosing = std::iter::successors(Some(scope_state), |it| self.state.parent_of(it));
        let fan_outs = enclosing.filter_map(|it| it.origin.as_ref().map(|(fan_out, _)| fan_out));
        let fan_outs = fan_outs.map_while(|fan_out| match &fan_out.kind {
            FanOutKind::Branches { join } => Some((&fan_out.node, join)),
            _ => None,
        });
        let fan_outs: Vec<_> = fan_outs.collect();
        // An outer join ends the branch too, or the nodes after it would run in this branch and
        // then again.
        if fan_outs.iter().any(|(_, join)| **join == node.id) {
            return Some(self.end_with_its_outcome(scope, scope_state, node));
        }
        // Each pass through the fan-out would multiply the branches.
        let message = "a branch has come back to its own fan-out; loop from the join instead";
        let stop = Stop::failed(&node.id, Fault::error(FaultKind::DeadEnd, message), None);
        fan_outs
            .iter()
            .any(|(fan, _)| **fan == node.id)
            .then(|| self.end_scope(scope, scope_state, stop))
    }

    pub(super) fn end_with_its_outcome(
        &self,
        scope: ScopeId,
        scope_state: &ScopeState,
        node: &Node,
    ) -> Event {
        let scope_data = &scope_state.data;
        let asks_for_retry = scope_data.outcome.status == Status::Retry;
        let fault = asks_for_retry
            .then(|| Fault::failure(FaultKind::RetriesExhausted, "it asks for a retry"));
        let stop = match scope_data.outcome.fault.clone().or(fault) {
            Some(fault) => {
                Stop::failed(scope_data.origin.as_ref().unwrap_or(&node.id), fault, None)
            }
            None => Stop::new(RunStatus::Succeeded),
        };
        self.end_event(scope, scope_state, stop, scope_data.outcome.status.clone())
    }

    /// Ends a child pipeline whose `manager.stop_condition` holds after a step.
    pub(super) fn end_of_child(
        &self,
        scope: ScopeId,
        scope_state: &ScopeState,
        node: &Node,
    ) -> Option<Event> {
        let (fan_out, _) = scope_state
            .origin
            .as_ref()
            .filter(|it| matches!(it.0.kind, FanOutKind::Child { .. }))?;
        let manager =
            self.pipeline(self.state.parent_of(scope_state)?).node(fan_out.node.as_str())?;
        let condition = manager.child()?.stop_condition.as_ref()?;
        let scope_data = &scope_state.data;
        if matches!(node.node_type(), NodeType::Start | NodeType::Exit) {
            return None;
        } else if cut_output::is_unknown(condition, scope_data) {
            return Some(self.end_scope(
                scope,
                scope_state,
                cut_output::stop(node, condition, scope_data),
            ));
        } else if !condition.holds(&scope_data.context) {
            return None;
        }
        if matches!(scope_data.outcome.status, Status::Fail | Status::Retry) {
            return Some(self.end_with_its_outcome(scope, scope_state, node));
        }
        let stop = exit::unmet_gate(scope_data).unwrap_or(Stop::new(RunStatus::Succeeded));
        Some(self.end_scope(scope, scope_state, stop))
    }

    /// Whether the scope is, or is inside, an item whose failure does not stop the other items.
    pub(super) fn is_in_a_tolerated_item(&self, scope_state: &ScopeState) -> bool {
        let mut enclosing = std::iter::successors(Some(scope_state), |it| self.state.parent_of(it));
        enclosing.any(|scope_state| {
            let Some((fan_out, _)) = &scope_state.origin else { return false };
            if !scope_state.is_an_item() {
                return false;
            }
            let node = self.pipeline(scope_state).node(fan_out.node.as_str());
            let policy = node.and_then(|node| node.group.error_policy);
            matches!(policy, Some(ErrorPolicy::Continue | ErrorPolicy::Ignore))
        })
    }

    /// Ends the scope. For the root scope, this ends the run.
    pub(super) fn end_scope(&self, scope: ScopeId, scope_state: &ScopeState, stop: Stop) -> Event {
        self.end_event(scope, scope_state, stop, Status::Success)
    }

    fn end_event(
        &self,
        scope: ScopeId,
        scope_state: &ScopeState,
        stop: Stop,
        status_on_success: Status,
    ) -> Event {
        let Some(((fan_out, _), member)) = scope_state.origin.as_ref().zip(scope_state.member())
        else {
            return Event::RunStopped(stop);
        };
        let outcome = if stop.failure.is_some() { Status::Fail } else { status_on_success };
        Event::ScopeEnded {
            scope,
            node: fan_out.node.clone(),
            name: member.id.clone(),
            outcome,
            stop,
        }
    }

    /// Ends the whole run from inside any scope.
    pub(super) fn stop_run(&self, scope: ScopeId, scope_state: &ScopeState, stop: Stop) -> Event {
        // An unmet goal gate turns a success into a failure, even if it is in a sibling scope.
        let members = |(_, open)| self.state.members_of(open).map(|(_, member)| member);
        let unjoined = self.state.active().flat_map(members);
        let mut candidates = std::iter::once(self.state.root())
            .chain(unjoined.filter(|it| !it.was_cancelled() || it.ending.is_none()));
        let unmet = match stop.failure {
            Some(_) => None,
            None => candidates.find_map(|it| Some((it, exit::unmet_gate(&it.data)?))),
        };
        let (failed_scope, mut stop) = unmet.unwrap_or((scope_state, stop));
        if let Some(failure) = &mut stop.failure {
            failure.node = failed_scope.name_of(&failure.node);
        }
        Event::RunStopped(Stop { scope: scope_state.origin.is_some().then_some(scope), ..stop })
    }
}
