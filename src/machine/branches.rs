//! Where a walk forks, and where a branch, an item or a child comes to its end.

use std::sync::Arc;
use std::time::Duration;

use super::decide::Draft;
use super::exit;
use super::group::{Judge, Progress};
use super::walk::{Group, Walk};
use crate::model::{
    Event, Fault, FaultKind, Fork, ForkKind, Member, Node, NodeKind, RunStatus, ScopeId, Status,
    Steering, Stop,
};

impl Draft<'_> {
    /// `None` unless the node starts branches now.
    pub(super) fn fan_out(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Option<Event> {
        let (join, position) = (node.join.clone()?, &walk.position);
        // A simulation goes through a fan-out once, and then by the shortest way.
        let simulate = self.state.settings.simulate;
        if !position.outcome.status.passes() || (simulate && position.visits_to(&node.id) > 1) {
            return None;
        }
        let edges = node.edges.iter().enumerate().filter(|(_, edge)| {
            let holds =
                edge.condition.as_ref().is_none_or(|it| simulate || it.holds(&position.context));
            holds && !edge.is_for_failure() && position.may_take(edge)
        });
        let members: Vec<_> = edges
            .map(|(at, edge)| {
                let (id, entry, (context, after)) =
                    (edge.to.to_string(), edge.to.clone(), Default::default());
                Member { id, entry, edge: Some(at), context, after }
            })
            .collect();
        let (node, kind) = (node.id.clone(), ForkKind::Branches { join });
        let fork = Fork { scope, node, kind, members, isolated: Vec::new() };
        (!fork.members.is_empty()).then(|| self.forked(walk, fork))
    }

    pub(super) fn forked(&self, walk: &Walk, fork: Fork) -> Event {
        let isolated = self.machine.isolated(&self.state, walk, &fork);
        Event::Forked(Arc::new(Fork { isolated, ..fork }))
    }

    pub(super) fn tend(&self, walk: &Walk, group: &Group, node: &Node) -> Option<Event> {
        let (router, elapsed) = (self.router(walk), self.state.elapsed_at(self.moment.now));
        match (Judge::new(&self.state, &router, node, group).progress(elapsed), &group.fork.kind) {
            (Progress::Needs(event), _) => Some(event),
            (Progress::Settled(outcome, best), ForkKind::Branches { join }) => {
                let kind = router.pipeline.node(join.as_str()).map(|join| join.kind);
                let routes_it = matches!(kind, Some(NodeKind::FanIn | NodeKind::Conditional));
                Some(Event::Joined {
                    scope: group.fork.scope,
                    node: if kind == Some(NodeKind::FanIn) { join } else { &node.id }.clone(),
                    to: (routes_it || !outcome.is_fail()).then(|| join.clone()),
                    unmet_gate: (node.kind == NodeKind::Parallel
                        && node.goal_gate
                        && outcome.is_fail())
                    .then(|| node.id.clone()),
                    outcome,
                    best,
                })
            }
            // The node's own handler ends its step.
            (Progress::Settled(..) | Progress::Merges(_), _) => None,
            (Progress::Waits, _) => self.guide(group, node, elapsed),
        }
    }

    /// The manager's prompt, once an interval, if the child has an agent at work to hear it.
    fn guide(&self, group: &Group, node: &Node, elapsed: Duration) -> Option<Event> {
        let ForkKind::Child { guidance: Some(text), .. } = &group.fork.kind else { return None };
        let (child, scope) = (node.child.as_ref()?, (*group.scopes.front()?)?);
        let is_due = elapsed.saturating_sub(group.since)
            >= child.poll_interval.saturating_mul(group.steers + 1);
        let is_heard = || {
            let mut inside = self
                .state
                .active()
                .filter(|(it, walk)| *it == scope || walk.place.ancestors.contains(&scope));
            inside.any(|(_, walk)| {
                walk.attempt().is_some_and(|it| it.started.handler == NodeKind::Codergen)
            })
        };
        let is_unread = self.state.steering.iter().any(|it| it.scope == Some(scope));
        let id = (self.moment.draw * f64::from(u32::MAX)) as u32;
        (is_due && group.steers < child.max_cycles && !is_unread && is_heard()).then(|| {
            Event::Steered(Steering {
                id,
                text: text.clone(),
                scope: Some(scope),
                is_for_any_model: false,
            })
        })
    }

    /// The end of a branch that is arriving at `node`, if that is its end.
    pub(super) fn end_of_branch(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Option<Event> {
        let around = std::iter::successors(Some(walk), |it| self.state.parent_of(it));
        let forks = around.filter_map(|it| it.origin.as_ref().map(|(fork, _)| fork));
        let forks = forks.map_while(|fork| match &fork.kind {
            ForkKind::Branches { join } => Some((&fork.node, join)),
            _ => None,
        });
        let forks: Vec<_> = forks.collect();
        // An outer join too, or what follows it would run in this branch, and then again.
        if forks.iter().any(|(_, join)| **join == node.id) {
            return Some(self.end_with_its_outcome(scope, walk, node));
        }
        // Each time round would multiply the branches.
        let message = "a branch has come back to its own fan-out; loop from the join instead";
        let stop = Stop::failed(&node.id, Fault::error(FaultKind::DeadEnd, message), None);
        forks.iter().any(|(fan, _)| **fan == node.id).then(|| self.finish(scope, walk, stop))
    }

    pub(super) fn end_with_its_outcome(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Event {
        let position = &walk.position;
        let asks = position.outcome.status == Status::Retry;
        let fault =
            asks.then(|| Fault::failure(FaultKind::RetriesExhausted, "it asks for a retry"));
        let stop = match position.outcome.fault.clone().or(fault) {
            Some(fault) => Stop::failed(position.origin.as_ref().unwrap_or(&node.id), fault, None),
            None => Stop::new(RunStatus::Succeeded),
        };
        self.ending(scope, walk, stop, position.outcome.status.clone())
    }

    /// The end of a child whose `manager.stop_condition` holds after a step that did work.
    pub(super) fn end_of_child(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Option<Event> {
        let (fork, _) =
            walk.origin.as_ref().filter(|it| matches!(it.0.kind, ForkKind::Child { .. }))?;
        let manager = self.pipeline(self.state.parent_of(walk)?).node(fork.node.as_str())?;
        let condition = manager.child.as_ref()?.stop_condition.as_ref()?;
        let is_met = node.kind != NodeKind::Start
            && node.kind != NodeKind::Exit
            && condition.holds(&walk.position.context);
        is_met.then(|| match exit::unmet_gate(&walk.position) {
            Some(stop) => self.finish(scope, walk, stop),
            None => self.finish(scope, walk, Stop::new(RunStatus::Succeeded)),
        })
    }

    /// Ends the walk, which for the run's own is the end of the run.
    pub(super) fn finish(&self, scope: ScopeId, walk: &Walk, stop: Stop) -> Event {
        self.ending(scope, walk, stop, Status::Success)
    }

    fn ending(&self, scope: ScopeId, walk: &Walk, stop: Stop, if_well: Status) -> Event {
        let Some(((fork, _), member)) = walk.origin.as_ref().zip(walk.member()) else {
            return Event::RunStopped(stop);
        };
        let outcome = if stop.failure.is_some() { Status::Fail } else { if_well };
        Event::ScopeEnded { scope, node: fork.node.clone(), name: member.id.clone(), outcome, stop }
    }

    /// Ends the whole run from inside any walk.
    pub(super) fn halt(&self, scope: ScopeId, walk: &Walk, stop: Stop) -> Event {
        // Every goal gate that has not been answered for, in the walks beside this one too.
        let members = |(_, open)| self.state.members_of(open).map(|(_, member)| member);
        let unjoined = self.state.active().flat_map(members);
        let unmet = std::iter::once(self.state.root())
            .chain(unjoined.filter(|it| !it.was_cancelled() || it.ending.is_none()))
            .filter(|_| stop.failure.is_none())
            .find_map(|it| Some((it, exit::unmet_gate(&it.position)?)));
        let (of, mut stop) = unmet.unwrap_or((walk, stop));
        stop.failure.iter_mut().for_each(|failure| failure.node = of.name_of(&failure.node));
        Event::RunStopped(Stop { scope: walk.origin.is_some().then_some(scope), ..stop })
    }
}
