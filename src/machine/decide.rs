//! From an input to the events that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::recovery::{self, Recovery};
use super::route::{Route, Router};
use super::walk::{Phase, Walk};
use super::{Machine, Position, State, exit, limits, retry, simulate};
use crate::lang::template::Templates;
use crate::model::{
    Answer, Event, Fault, FaultKind, Fidelity, Fork, Node, NodeId, NodeKind, Pause, Pipeline,
    RunStatus, ScopeId, Settings, StepEnded, StepId, StepResult, StepStarted, Stop, Timestamp,
    Values,
};

#[derive(Clone)]
pub(crate) enum Input {
    /// Take whatever steps are due: a new run's first, or those that the passing of time brings.
    Advance,
    Resume(Box<Resumption>),
    /// Something that has happened: a reply, a tool's result, an answer.
    Fact(Box<Event>),
    Ended(StepId, Box<StepResult>),
    /// A pause or a cancellation. Steps that have not ended stay pending.
    Stop(Stop),
    /// Records what the run is told, if anything, and leaves all that follows to a worker.
    HandOver(Option<Box<Resumption>>),
}

#[derive(Clone, Default)]
pub(crate) struct Resumption {
    pub settings: Option<Settings>,
    pub context: Values,
    pub from: Option<NodeId>,
    pub answer: Option<(StepId, Answer)>,
    /// What has happened while the run stood still.
    pub facts: Vec<Event>,
}

/// All that the machine learns of the world beside its input.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub now: Timestamp,
    /// Uniform in `0..1`.
    pub draw: f64,
}

/// A copy of the state that each new event is applied to, so that the next can follow from it.
pub(super) struct Draft<'a> {
    pub machine: &'a Machine,
    pub state: State,
    pub moment: Moment,
    events: Vec<Event>,
    /// The only scopes that may have a next event.
    stirred: BTreeSet<ScopeId>,
}

impl Machine {
    /// With the state that those events lead to.
    pub fn decide(&self, state: &State, input: Input, moment: Moment) -> (Vec<Event>, State) {
        let (events, stirred) = Default::default();
        let mut draft = Draft { machine: self, state: state.clone(), moment, events, stirred };
        match input {
            Input::Fact(event) => match &*event {
                // It may have been answered another way, or its branch cancelled.
                Event::Answered { step, .. } if state.round_of(step).is_none() => {}
                Event::Forked(fork) => {
                    if let Some(walk) = state.walks.get(&fork.scope)
                        && state.active.contains(&fork.scope)
                    {
                        draft.emit(draft.forked(walk, Fork::clone(fork)));
                    }
                }
                Event::Merged(_) | Event::Asked { .. } => draft.emit(*event),
                _ => {
                    draft.emit(*event);
                    draft.stirred.clear();
                }
            },
            Input::Stop(stop) => draft.emit(Event::RunStopped(stop)),
            Input::HandOver(resumption) => {
                resumption.into_iter().for_each(|it| draft.resume(*it));
                draft.emit(Event::RunStopped(Stop::paused(Pause::for_a_worker())));
            }
            Input::Advance => draft.stirred.extend(&state.active),
            Input::Resume(resumption) => draft.resume(*resumption),
            Input::Ended(step, result) => draft.end(&step, *result),
        }
        while let Some(&scope) = draft.stirred.first().filter(|_| draft.state.stop.is_none()) {
            match draft.next_event(scope) {
                Some(event) => draft.emit(event),
                None => _ = draft.stirred.remove(&scope),
            }
        }
        let outermost = draft.state.walks.get(&draft.state.outermost());
        if draft.state.stop.is_none() && outermost.is_some_and(|item| item.ending.is_some()) {
            draft.emit(Event::RunStopped(Stop::new(RunStatus::Succeeded)));
        }
        (draft.events, draft.state)
    }
}

impl<'a> Draft<'a> {
    fn emit(&mut self, event: Event) {
        self.state.apply(self.moment.now, &event);
        self.state.stirred_by(&event, &mut self.stirred);
        self.events.push(event);
    }

    pub fn router(&self, walk: &Walk) -> Router<'a> {
        self.machine.router(&self.state, walk)
    }

    pub fn pipeline(&self, walk: &Walk) -> &'a Pipeline {
        self.machine.pipeline.part(&walk.place.pipeline)
    }

    /// A child's keys come from its parents, so any of them can forbid it.
    fn takes_updates(&self, walk: &Walk) -> bool {
        let root = &self.machine.pipeline;
        root.takes_updates && walk.place.children.iter().all(|it| root.part(it).takes_updates)
    }

    fn resume(&mut self, Resumption { settings, context, from, answer, facts }: Resumption) {
        if self.state.stop.is_none() {
            self.emit(Event::RunStopped(Stop::new(RunStatus::Interrupted)));
        }
        let has_inputs = !context.is_empty();
        let way =
            from.map_or_else(|| recovery::recovery(&self.state, has_inputs), Recovery::Revisit);
        let (repeat, from) = way.into_moves();
        let mut waiting = Vec::from_iter(repeat.as_ref().map(|_| ScopeId::ROOT));
        self.emit(Event::RunResumed { settings: settings.map(Arc::new), context, repeat, from });
        // To repeat a join is to take up each of its walks that did not pass, where it stopped.
        while let Some(parent) = waiting.pop().and_then(|it| self.state.walks.get(&it)).cloned() {
            let ways = self.state.members_of(&parent).filter_map(|(scope, walk)| {
                let way = recovery::of_walk(walk, &walk.ending.as_ref()?.stop, has_inputs);
                let node = walk.origin.as_ref()?.0.node.clone();
                (way != Recovery::Nothing).then(|| (scope, node, way.into_moves()))
            });
            for (scope, node, (repeat, from)) in ways.collect::<Vec<_>>() {
                waiting.extend(repeat.as_ref().map(|_| scope));
                self.emit(Event::ScopeResumed { scope, node, repeat, from });
            }
        }
        facts.into_iter().for_each(|fact| self.emit(fact));
        // First, so that it outranks a timeout which nothing has acted on yet.
        if let Some((step, answer)) = answer {
            self.emit(Event::Answered { step, answer: Some(answer), given: None });
        }
    }

    fn end(&mut self, step: &StepId, result: StepResult) {
        let StepResult { mut outcome, output, data, carries_over } = result;
        // A step that has finished in a cancelled branch is recorded too, so that it is never repeated.
        let Some(walk) = self.state.walks.get(&step.scope) else { return };
        let Some(attempt) = walk.attempt().filter(|attempt| attempt.started.step == *step) else {
            return;
        };
        let (router, (passed_from, set, retry_at)) = (self.router(walk), Default::default());
        let Some(node) = router.pipeline.node(step.node.as_str()) else { return };
        if matches!(attempt.started.handler, NodeKind::Codergen | NodeKind::Tool)
            && !self.takes_updates(walk)
        {
            outcome.context_updates.clear();
        }
        let (step, apart) = (step.clone(), attempt.started.apart);
        let mut ended = StepEnded {
            step,
            outcome,
            output,
            apart,
            data,
            carries_over,
            passed_from,
            set,
            retry_at,
        };
        match attempt.started.handler {
            NodeKind::Exit => exit::judge(&router, node, &walk.position, &mut ended),
            NodeKind::Conditional => ended.passed_from.clone_from(&walk.position.origin),
            NodeKind::FanIn | NodeKind::Items => {}
            _ => retry::judge(&router, node, walk, attempt, self.moment, &mut ended),
        }
        if ended.retry_at.is_none() && !walk.is_an_item() && !node.assignments.is_empty() {
            // What the step's walks have come to is part of what it left.
            let mut after = self.state.clone();
            after.apply(self.moment.now, &Event::StepEnded(Box::new(ended.clone())));
            let after = after.walks.get(&ended.step.scope).unwrap_or(walk);
            assign(node, &after.position, self.state.settings.simulate, &mut ended);
        }
        self.emit(Event::StepEnded(Box::new(ended)));
    }

    /// What must happen in this scope before any more can be learnt, if anything.
    fn next_event(&self, scope: ScopeId) -> Option<Event> {
        let (_, walk) = self.state.active_among([scope].into_iter()).next()?;
        let id = match &walk.phase {
            Phase::Running(attempt) if walk.group.is_none() => {
                return self.answer_unasked(attempt);
            }
            Phase::Ended(_) if walk.awaited_pick().is_some() => return None,
            Phase::Running(attempt) | Phase::Retrying(attempt, _) => &attempt.started.step.node,
            Phase::Arriving(id) | Phase::Ended(id) | Phase::Unjoined(id) => id,
        };
        let Some(node) = self.pipeline(walk).node(id.as_str()) else {
            let fault = Fault::error(FaultKind::System, "the pipeline has no such node");
            return Some(self.halt(scope, walk, Stop::failed(id, fault, None)));
        };
        Some(match (&walk.phase, &walk.group) {
            (_, Some(group)) => self.tend(walk, group, node)?,
            (Phase::Arriving(_), _) => self.arrive(scope, walk, node),
            (Phase::Ended(_) | Phase::Unjoined(_), _) => self.leave(scope, walk, node),
            _ => self.start(scope, walk, node, walk.position.visits_to(id)),
        })
    }

    fn arrive(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Event {
        if let Some(ended) = self.end_of_branch(scope, walk, node) {
            return ended;
        }
        let (settings, visits) = (&self.state.settings, walk.position.visits_to(&node.id));
        let limit = limits::visits(self.pipeline(walk), node, &walk.name_of(&node.id), settings);
        // A simulation ends by another rule: it never chooses an edge twice.
        if limit != 0 && visits >= limit && !settings.simulate {
            let message = format!("it has run {visits} times, which is its limit");
            let fault = Fault::failure(FaultKind::LoopLimit, message);
            return self.halt(scope, walk, Stop::failed(&node.id, fault, None));
        }
        match exit::check_gates(&self.router(walk), scope, node, &walk.position) {
            Some(Event::RunStopped(stop)) => self.finish(scope, walk, stop),
            Some(turned_back) => turned_back,
            None => self.start(scope, walk, node, visits + 1),
        }
    }

    fn leave(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Event {
        let (router, position) = (self.router(walk), &walk.position);
        if walk.is_an_item() {
            return self.end_with_its_outcome(scope, walk, node);
        } else if node.kind == NodeKind::Exit {
            let stop = exit::stop(node, position);
            return if node.halt {
                self.halt(scope, walk, stop)
            } else {
                self.finish(scope, walk, stop)
            };
        } else if let Some(event) =
            self.end_of_child(scope, walk, node).or_else(|| self.fan_out(scope, walk, node))
        {
            return event;
        }
        let mut route = match node.join {
            // Its plain edges are its branches, and no way round them.
            Some(_) => router.select_planned(node, position),
            None => router.select(node, position),
        };
        if self.state.settings.simulate {
            let ways = self
                .machine
                .ways_out
                .get_or_init(|| simulate::WaysOut::of_all(&self.machine.pipeline));
            route =
                ways.get(&*walk.place.pipeline).and_then(|ways| ways.steer(node, position, route));
        }
        let Some(Route { to, edge, reason }) = route else {
            return self.finish(scope, walk, router.dead_end(node, position));
        };
        let restarts = edge.and_then(|at| node.edges.get(at)).is_some_and(|edge| edge.loop_restart);
        let restart_keeping = restarts.then(|| router.pipeline.restart_keeps.clone());
        Event::Routed {
            scope,
            node: node.id.clone(),
            to: to.clone(),
            reason,
            edge,
            restart_keeping,
        }
    }

    fn start(&self, scope: ScopeId, walk: &Walk, node: &Node, visit: u32) -> Event {
        let earlier = walk.tallies.get(&node.id).filter(|tally| tally.visit == visit);
        let attempt = earlier.map_or(1, |tally| tally.attempt + 1);
        let handler = match node.kind {
            _ if node.for_each.is_some() && !walk.is_an_item() => NodeKind::Items,
            // There is nothing for a model to choose between after a fail.
            NodeKind::FanIn if node.asks_a_model() && !walk.position.outcome.is_fail() => {
                NodeKind::Codergen
            }
            kind => kind,
        };
        let continues =
            handler == NodeKind::Codergen && self.machine.fidelity(walk, node) == Fidelity::Full;
        let of_edge = self.machine.edge_into(walk).and_then(|edge| edge.thread.as_ref());
        let thread = node.thread.as_ref().or(of_edge).or(node.default_thread.as_ref());
        let (within, item) = (walk.place.within.clone(), walk.place.item.clone());
        let apart = self.state.is_at_work_on(&node.id.within(&within));
        Event::StepStarted(StepStarted {
            step: StepId { scope, node: node.id.clone(), visit, attempt, within, item },
            handler,
            goal_gate: node.goal_gate && !walk.is_an_item(),
            continues,
            thread: thread.filter(|_| continues).cloned(),
            apart,
        })
    }
}

/// Computes the node's `set.*` values, all from the context as the step left it.
fn assign(node: &Node, after: &Position, simulate: bool, ended: &mut StepEnded) {
    match assignments(node, after, simulate) {
        Ok(values) => ended.set = values,
        // An error leaves nothing to compute from, and is the better reason.
        Err(_) if ended.outcome.is_error() => {}
        Err(mut fault) => {
            if let Some(earlier) = &ended.outcome.fault {
                fault.message = format!("{} (after {earlier})", fault.message);
            }
            ended.outcome = std::mem::take(&mut ended.outcome).failing(fault);
            ended.passed_from = None;
        }
    }
}

pub(super) fn assignments(
    node: &Node,
    position: &Position,
    simulate: bool,
) -> Result<Values, Fault> {
    let templates = Templates::new(&position.context, simulate);
    let values = node.assignments.iter().map(|(key, source)| {
        let named = |fault: Fault| fault.within(&format!("set.{key}"));
        Ok((key.clone(), templates.value(source).map_err(named)?))
    });
    values.collect()
}
