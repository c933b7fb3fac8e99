//! From an input to the events that follow from it.

use std::sync::Arc;

use super::recovery::Recovery;
use super::route::{Route, Router};
use super::state::{Attempt, Phase, Walk};
use super::{Machine, Position, State, exit, limits, recovery, retry, simulate};
use crate::lang::template::Templates;
use crate::model::{
    Event, Fault, FaultKind, Fidelity, Node, NodeId, NodeKind, RunStatus, ScopeId, Settings,
    StepEnded, StepId, StepResult, StepStarted, Stop, Timestamp, Values,
};

pub(crate) enum Input {
    /// Take the first step of a new run.
    Begin,
    Resume(Box<Resumption>),
    /// Something that has happened, and that no decision follows from: a reply, a tool's result.
    Fact(Box<Event>),
    Ended(StepId, Box<StepResult>),
    /// A pause or a cancellation. Steps that have not ended stay pending.
    Stop(Stop),
}

#[derive(Default)]
pub(crate) struct Resumption {
    pub settings: Option<Settings>,
    pub context: Values,
    pub from: Option<NodeId>,
}

/// All that the machine learns of the world beside its input.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub now: Timestamp,
    /// Uniform in `0..1`.
    pub draw: f64,
}

/// A copy of the state that each new event is applied to, so that the next can follow from it.
struct Draft<'a> {
    machine: &'a Machine,
    state: State,
    moment: Moment,
    events: Vec<Event>,
}

impl Machine {
    pub fn decide(&self, state: &State, input: Input, moment: Moment) -> Vec<Event> {
        let mut draft = Draft { machine: self, state: state.clone(), moment, events: Vec::new() };
        match input {
            Input::Fact(event) => return vec![*event],
            Input::Stop(stop) => return vec![Event::RunStopped(stop)],
            Input::Begin => {}
            Input::Resume(resumption) => draft.resume(*resumption),
            Input::Ended(step, result) => draft.end(&step, *result),
        }
        while let Some(event) = draft.next_event() {
            draft.emit(event);
        }
        draft.events
    }
}

impl Draft<'_> {
    fn emit(&mut self, event: Event) {
        self.state.apply(self.moment.now, &event);
        self.events.push(event);
    }

    fn router(&self) -> Router<'_> {
        let pipeline = &self.machine.pipeline;
        let continues = pipeline.continue_on_failure || self.state.settings.continue_on_failure;
        Router { pipeline, continues }
    }

    fn resume(&mut self, Resumption { settings, context, from }: Resumption) {
        if self.state.stop.is_none() {
            self.emit(Event::RunStopped(Stop::new(RunStatus::Interrupted)));
        }
        let (repeat, from) = match (from, recovery(&self.state, !context.is_empty())) {
            (Some(node), _) | (None, Recovery::Revisit(node)) => (None, Some(node)),
            (None, Recovery::Repeat(node)) => (Some(node), None),
            (None, Recovery::GoOn | Recovery::Nothing) => (None, None),
        };
        self.emit(Event::RunResumed { settings: settings.map(Arc::new), context, repeat, from });
    }

    fn end(&mut self, step: &StepId, result: StepResult) {
        let StepResult { outcome, output, data, carries_over } = result;
        let Some(walk) = self.state.walks.get(&step.scope) else { return };
        let Some(node) = self.machine.pipeline.node(step.node.as_str()) else { return };
        let attempt = match &walk.phase {
            Phase::Running(attempt) if attempt.started.step == *step => attempt,
            _ => return,
        };
        let (step, (passed_from, set, retry_at)) = (step.clone(), Default::default());
        let mut ended =
            StepEnded { step, outcome, output, data, carries_over, passed_from, set, retry_at };
        match node.kind {
            NodeKind::Exit => exit::judge(&self.router(), node, &walk.position, &mut ended),
            NodeKind::Conditional => ended.passed_from.clone_from(&walk.position.origin),
            _ => retry::judge(&self.router(), node, walk, attempt, self.moment, &mut ended),
        }
        if ended.retry_at.is_none() {
            assign(node, &walk.position, attempt, self.state.settings.simulate, &mut ended);
        }
        self.emit(Event::StepEnded(ended));
    }

    /// What must happen before any more can be learnt, if anything.
    fn next_event(&self) -> Option<Event> {
        let mut walks = self.state.walks.iter().filter(|_| self.state.stop.is_none());
        walks.find_map(|(&scope, walk)| {
            let id = match &walk.phase {
                Phase::Running(_) => return None,
                Phase::Retrying(attempt, _) => &attempt.started.step.node,
                Phase::Arriving(id) | Phase::Ended(id) => id,
            };
            let Some(node) = self.machine.pipeline.node(id.as_str()) else {
                let fault = Fault::error(FaultKind::System, "the pipeline has no such node");
                return Some(Event::RunStopped(Stop::failed(id, fault, None)));
            };
            Some(match walk.phase {
                Phase::Arriving(_) => self.arrive(scope, walk, node),
                Phase::Ended(_) => self.leave(scope, &walk.position, node),
                _ => self.start(scope, walk, node, walk.position.visits_to(id)),
            })
        })
    }

    fn arrive(&self, scope: ScopeId, walk: &Walk, node: &Node) -> Event {
        let (settings, visits) = (&self.state.settings, walk.position.visits_to(&node.id));
        let limit = limits::visits(&self.machine.pipeline, node, settings);
        // A simulation ends by another rule: it never chooses an edge twice.
        if limit != 0 && visits >= limit && !settings.simulate {
            let message = format!("it has run {visits} times, which is its limit");
            let fault = Fault::failure(FaultKind::LoopLimit, message);
            return Event::RunStopped(Stop::failed(&node.id, fault, None));
        }
        exit::check_gates(&self.machine.pipeline, scope, node, &walk.position)
            .unwrap_or_else(|| self.start(scope, walk, node, visits + 1))
    }

    fn leave(&self, scope: ScopeId, position: &Position, node: &Node) -> Event {
        if node.kind == NodeKind::Exit {
            return Event::RunStopped(exit::stop(node, position));
        }
        let (router, pipeline) = (self.router(), &self.machine.pipeline);
        let mut route = router.select(node, position);
        if self.state.settings.simulate {
            let ways = self.machine.ways_out.get_or_init(|| simulate::WaysOut::of(pipeline));
            route = ways.steer(node, position, route);
        }
        let Some(Route { to, edge, reason }) = route else {
            return Event::RunStopped(router.dead_end(node, position));
        };
        let restarts = edge.and_then(|at| node.edges.get(at)).is_some_and(|edge| edge.loop_restart);
        let restart_keeping = restarts.then(|| pipeline.restart_keeps.clone());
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
        let continues =
            node.kind == NodeKind::Codergen && self.machine.fidelity(walk, node) == Fidelity::Full;
        let of_edge = self.machine.edge_into(walk).and_then(|edge| edge.thread.as_ref());
        let thread = node.thread.as_ref().or(of_edge).or(node.default_thread.as_ref());
        Event::StepStarted(StepStarted {
            step: StepId { scope, node: node.id.clone(), visit, attempt },
            handler: node.kind,
            goal_gate: node.goal_gate,
            continues,
            thread: thread.filter(|_| continues).cloned(),
        })
    }
}

/// Computes the node's `set.*` values, all from the context as the step left it.
fn assign(
    node: &Node,
    position: &Position,
    attempt: &Attempt,
    simulate: bool,
    ended: &mut StepEnded,
) {
    if node.assignments.is_empty() {
        return;
    }
    let mut after = position.clone();
    after.end(&attempt.started, ended, attempt.usage.cost_usd);
    match assignments(node, &after, simulate) {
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
