//! Turns an input into the events that follow from it.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::recovery::{self, Recovery};
use super::route::{Route, Router};
use super::scope_state::{Phase, ScopeState};
use super::{Machine, ScopeData, State, cut_output, exit, limits, retry, simulate};
use crate::lang::template::Templates;
use crate::model::{
    Answer, Event, FanOut, Fault, FaultKind, Fidelity, Node, NodeId, NodeType, Pause, Pipeline,
    RouteReason, RunStatus, ScopeId, Settings, StepEnded, StepId, StepResult, StepStarted, Stop,
    Timestamp, Values, text, value_text,
};

#[derive(Clone)]
pub(crate) enum Input {
    /// Do whatever is due: start a new run's first step, or act on a timeout.
    Advance,
    Resume(Box<Resumption>),
    /// Something that has happened: a reply, a tool's result, an answer.
    Event(Box<Event>),
    /// A step's handler has returned.
    Ended(StepId, Box<StepResult>),
    /// A pause or a cancellation. Steps that have not ended stay pending.
    Stop(Stop),
    /// Records the resumption, if there is one, and pauses the run for a worker to continue.
    HandOver(Option<Box<Resumption>>),
}

/// The options of a `resume`.
#[derive(Clone, Default)]
pub(crate) struct Resumption {
    /// Replaces the run's settings.
    pub settings: Option<Settings>,
    /// The context keys of new inputs.
    pub context: Values,
    /// The node to make a new visit to.
    pub from: Option<NodeId>,
    pub answer: Option<(StepId, Answer)>,
    /// Events for what happened while the run was stopped.
    pub facts: Vec<Event>,
}

/// The time and the random number that one call of `decide` may use.
#[derive(Clone, Copy)]
pub(crate) struct Moment {
    pub now: Timestamp,
    /// A uniform random number in `0..1`.
    pub random: f64,
}

/// One call of `decide` in progress. Each new event is applied to a copy of the state, so that the
/// next event can follow from it.
pub(super) struct Transition<'a> {
    pub machine: &'a Machine,
    pub state: State,
    pub moment: Moment,
    events: Vec<Event>,
    /// The only scopes that may have a next event.
    dirty_scopes: BTreeSet<ScopeId>,
}

impl Machine {
    /// Returns the events that follow from the input, and the state that they lead to.
    pub fn decide(&self, state: &State, input: Input, moment: Moment) -> (Vec<Event>, State) {
        let mut transition = Transition {
            machine: self,
            state: state.clone(),
            moment,
            events: Vec::new(),
            dirty_scopes: BTreeSet::new(),
        };
        match input {
            Input::Event(event) => match &*event {
                // The question may have been answered another way, or its branch cancelled.
                Event::Answered { step, .. } if state.round_of(step).is_none() => {}
                Event::FannedOut(fan_out) => {
                    if let Some(scope_state) = state.scopes.get(&fan_out.scope)
                        && state.active.contains(&fan_out.scope)
                    {
                        transition
                            .emit(transition.fan_out_event(scope_state, FanOut::clone(fan_out)));
                    }
                }
                Event::Merged(_) | Event::Asked { .. } => transition.emit(*event),
                _ => {
                    transition.emit(*event);
                    transition.dirty_scopes.clear();
                }
            },
            Input::Stop(stop) => transition.emit(Event::RunStopped(stop)),
            Input::HandOver(resumption) => {
                if let Some(resumption) = resumption {
                    transition.resume(*resumption);
                }
                transition.emit(Event::RunStopped(Stop::paused(Pause::for_a_worker())));
            }
            Input::Advance => transition.dirty_scopes.extend(&state.active),
            Input::Resume(resumption) => transition.resume(*resumption),
            Input::Ended(step, result) => transition.end(&step, *result),
        }
        while transition.state.stop.is_none()
            && let Some(&scope) = transition.dirty_scopes.first()
        {
            match transition.next_event(scope) {
                Some(event) => transition.emit(event),
                None => _ = transition.dirty_scopes.remove(&scope),
            }
        }
        let outermost = transition.state.scopes.get(&transition.state.outermost());
        if transition.state.stop.is_none() && outermost.is_some_and(|item| item.ending.is_some()) {
            transition.emit(Event::RunStopped(Stop::new(RunStatus::Succeeded)));
        }
        (transition.events, transition.state)
    }
}

impl<'a> Transition<'a> {
    fn emit(&mut self, event: Event) {
        self.state.apply(self.moment.now, &event);
        self.state.mark_dirty_after(&event, &mut self.dirty_scopes);
        self.events.push(event);
    }

    pub fn router(&self, scope_state: &ScopeState) -> Router<'a> {
        self.machine.router(&self.state, scope_state)
    }

    pub fn pipeline(&self, scope_state: &ScopeState) -> &'a Pipeline {
        self.machine.pipeline.part(&scope_state.location.pipeline)
    }

    /// Whether a step's `context_updates` are accepted. A child pipeline's keys come from its
    /// parents, so any of them can forbid updates.
    fn allows_context_updates(&self, scope_state: &ScopeState) -> bool {
        let root = &self.machine.pipeline;
        root.allows_context_updates
            && scope_state.location.children.iter().all(|it| root.part(it).allows_context_updates)
    }

    /// Removes a model's updates to inputs, because an input may be the very check that judges its
    /// work. Returns the updates that would have changed a value.
    fn reject_input_updates(
        &self,
        scope_state: &ScopeState,
        updates: &mut Values,
    ) -> Vec<(String, serde_json::Value)> {
        let rejected = updates.extract_if(.., |key, _| self.is_an_input(scope_state, key));
        rejected
            .filter(|(key, value)| scope_state.data.context.text(key) != value_text(value))
            .collect()
    }

    /// Whether the key is an input, or a field of one, in the scope's pipeline or an enclosing one.
    fn is_an_input(&self, scope_state: &ScopeState, key: &str) -> bool {
        let root = &*self.machine.pipeline;
        let pipelines =
            scope_state.location.children.iter().map(|file| root.part(file)).chain([root]);
        let declared: Vec<_> = pipelines.flat_map(|it| &it.inputs).map(|it| &*it.name).collect();
        let mut names = key.match_indices('.').map(|(dot, _)| &key[..dot]).chain([key]);
        names.any(|name| {
            declared.contains(&name)
                || scope_state.data.context.get(&format!("inputs.{name}")).is_some()
        })
    }

    fn resume(&mut self, Resumption { settings, context, from, answer, facts }: Resumption) {
        if self.state.stop.is_none() {
            self.emit(Event::RunStopped(Stop::new(RunStatus::Interrupted)));
        }
        let has_inputs = !context.is_empty();
        let plan = match from {
            Some(node) => Recovery::Revisit(node),
            None => recovery::recovery(&self.state, has_inputs),
        };
        let (repeat, from) = plan.into_repeat_and_from();
        let mut parents = if repeat.is_some() { vec![ScopeId::ROOT] } else { Vec::new() };
        self.emit(Event::RunResumed { settings: settings.map(Arc::new), context, repeat, from });
        // Repeating a join resumes each of its members that did not pass, from where it stopped.
        while let Some(parent) = parents.pop().and_then(|it| self.state.scopes.get(&it)) {
            let mut resumed = Vec::new();
            for (scope, member) in self.state.members_of(parent) {
                let (Some(ending), Some((fan_out, _))) = (&member.ending, &member.origin) else {
                    continue;
                };
                let plan = recovery::for_scope(member, &ending.stop, has_inputs);
                if plan == Recovery::Nothing {
                    continue;
                }
                let (repeat, from) = plan.into_repeat_and_from();
                if repeat.is_some() {
                    parents.push(scope);
                }
                resumed.push(Event::ScopeResumed {
                    scope,
                    node: fan_out.node.clone(),
                    repeat,
                    from,
                });
            }
            for event in resumed {
                self.emit(event);
            }
        }
        for fact in facts {
            self.emit(fact);
        }
        // The answer is recorded before timeouts are checked, so it wins over an overdue one.
        if let Some((step, answer)) = answer {
            self.emit(Event::Answered { step, answer: Some(answer), given: None });
        }
    }

    /// Records the end of a step, after applying the retry rules and the node's `set.*` values.
    fn end(&mut self, step: &StepId, result: StepResult) {
        let StepResult { mut outcome, output, data, carries_over } = result;
        // A step that has finished in a cancelled branch is recorded too, so that it is never repeated.
        let Some(scope_state) = self.state.scopes.get(&step.scope) else { return };
        let Some(attempt) = scope_state.attempt().filter(|attempt| attempt.started.step == *step)
        else {
            return;
        };
        let router = self.router(scope_state);
        let Some(node) = router.pipeline.node(step.node.as_str()) else { return };
        if matches!(attempt.started.handler, NodeType::Codergen | NodeType::Tool)
            && !self.allows_context_updates(scope_state)
        {
            outcome.context_updates.clear();
        }
        let refused = match attempt.started.handler {
            NodeType::Codergen => {
                self.reject_input_updates(scope_state, &mut outcome.context_updates)
            }
            _ => Vec::new(),
        };

        let mut ended = StepEnded {
            step: step.clone(),
            outcome,
            output,
            has_own_stage: attempt.started.has_own_stage,
            data,
            carries_over,
            passed_from: None,
            set: Values::new(),
            retry_at: None,
        };
        match attempt.started.handler {
            NodeType::Exit => exit::set_outcome(&router, node, &scope_state.data, &mut ended),
            NodeType::Conditional => ended.passed_from.clone_from(&scope_state.data.origin),
            NodeType::FanIn | NodeType::Items => {}
            _ => retry::apply_rules(&router, node, scope_state, attempt, self.moment, &mut ended),
        }
        if ended.retry_at.is_none() && !scope_state.is_an_item() && !node.assignments.is_empty() {
            // `set.*` can read the results of the step's items or child, so apply the end first.
            let mut after = self.state.clone();
            after.apply(self.moment.now, &Event::StepEnded(Box::new(ended.clone())));
            let after = after.scopes.get(&ended.step.scope).unwrap_or(scope_state);
            assign(node, &after.data, self.state.settings.simulate, &mut ended);
        }
        for (key, _) in refused {
            let key = text::one_line(&key, 80);
            let message = format!("the model may not set the input `{key}`, so it keeps its value");
            self.emit(Event::Warned { step: ended.step.clone(), message });
        }
        self.emit(Event::StepEnded(Box::new(ended)));
    }

    /// The scope's next event, or `None` if it must wait for an input.
    fn next_event(&self, scope: ScopeId) -> Option<Event> {
        let (_, scope_state) = self.state.active_among([scope].into_iter()).next()?;
        let id = match &scope_state.phase {
            Phase::Running(attempt) if scope_state.group.is_none() => {
                return self.automatic_answer(attempt);
            }
            Phase::Ended(_) if scope_state.group_awaiting_best_merge().is_some() => return None,
            Phase::Running(attempt) | Phase::Retrying(attempt, _) => &attempt.started.step.node,
            Phase::Arriving(id) | Phase::Ended(id) | Phase::Unjoined(id) => id,
        };
        let Some(node) = self.pipeline(scope_state).node(id.as_str()) else {
            let fault = Fault::error(FaultKind::System, "the pipeline has no such node");
            return Some(self.stop_run(scope, scope_state, Stop::failed(id, fault, None)));
        };
        Some(match (&scope_state.phase, &scope_state.group) {
            (_, Some(group)) => self.advance_group(scope_state, group, node)?,
            (Phase::Arriving(_), _) => self.arrive(scope, scope_state, node),
            (Phase::Ended(_) | Phase::Unjoined(_), _) => self.leave(scope, scope_state, node),
            _ => self.start(scope, scope_state, node, scope_state.data.visits_to(id)),
        })
    }

    /// Starts a visit to `node`, unless a join, a visit limit or an unmet goal gate prevents it.
    fn arrive(&self, scope: ScopeId, scope_state: &ScopeState, node: &Node) -> Event {
        if let Some(ended) = self.end_of_branch(scope, scope_state, node) {
            return ended;
        }
        let settings = &self.state.settings;
        let visits = scope_state.data.visits_to(&node.id);
        let limit = limits::visits(
            self.pipeline(scope_state),
            node,
            &scope_state.name_of(&node.id),
            settings,
        );
        // A simulation needs no limit, because it never chooses an edge twice.
        if limit != 0 && visits >= limit && !settings.simulate {
            let message = format!("it has run {visits} times, which is its limit");
            let stop = Stop::failed(&node.id, Fault::failure(FaultKind::LoopLimit, message), None);
            return if self.is_in_a_tolerated_item(scope_state) {
                self.end_scope(scope, scope_state, stop)
            } else {
                self.stop_run(scope, scope_state, stop)
            };
        }
        match exit::check_gates(&self.router(scope_state), scope, node, &scope_state.data) {
            Some(Event::RunStopped(stop)) => self.end_scope(scope, scope_state, stop),
            Some(turned_back) => turned_back,
            None => self.start(scope, scope_state, node, visits + 1),
        }
    }

    /// Decides what follows a visit to `node`: a route, a fan-out, or the end of the scope.
    fn leave(&self, scope: ScopeId, scope_state: &ScopeState, node: &Node) -> Event {
        let (router, scope_data) = (self.router(scope_state), &scope_state.data);
        if scope_state.is_an_item() {
            return self.end_with_its_outcome(scope, scope_state, node);
        } else if node.node_type() == NodeType::Exit {
            let stop = exit::stop(node, scope_data);
            return if node.halts() {
                self.stop_run(scope, scope_state, stop)
            } else {
                self.end_scope(scope, scope_state, stop)
            };
        } else if let Some(event) = self
            .end_of_child(scope, scope_state, node)
            .or_else(|| self.start_branches(scope, scope_state, node))
        {
            return event;
        }
        let mut route = router.next(node, scope_data);
        let stop = self.stop_at_a_permanent_error(scope_state, node, route);
        if let Some(stop) = stop.or_else(|| cut_output::check_route(&router, node, scope_data)) {
            return self.end_scope(scope, scope_state, stop);
        }
        if self.state.settings.simulate {
            let distances = self
                .machine
                .exit_distances
                .get_or_init(|| simulate::ExitDistances::of_all(&self.machine.pipeline));
            route = distances
                .get(&*scope_state.location.pipeline)
                .and_then(|distances| distances.choose_route(node, scope_data, route));
        }
        let Some(Route { to, edge, reason }) = route else {
            return self.end_scope(scope, scope_state, router.dead_end(node, scope_data));
        };
        let restarts =
            edge.and_then(|index| node.edges.get(index)).is_some_and(|edge| edge.loop_restart);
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

    /// Keeps a loop from paying for more rounds after an error that none of them can fix.
    fn stop_at_a_permanent_error(
        &self,
        scope_state: &ScopeState,
        node: &Node,
        route: Option<Route>,
    ) -> Option<Stop> {
        let scope_data = &scope_state.data;
        let (fault, step) = (scope_data.outcome.fault.as_ref()?, scope_data.origin.as_ref()?);
        // A loop limit inside an item ends that item, even if an edge could route the failure.
        if fault.permanent_kind() == Some(FaultKind::LoopLimit)
            && self.is_in_a_tolerated_item(scope_state)
        {
            return Some(Stop::failed(step, fault.clone(), None));
        }
        // The failure of an optional step does not cause the loop, so it need not stop the run.
        let is_optional = route?.reason == RouteReason::OnFailureContinue && !node.goal_gate;
        if !scope_data.failures.is_repeated || is_optional {
            return None;
        }
        let advice = "its previous visit ended with the same error, which another round cannot \
                      fix; fix the cause, and resume";
        Some(Stop::failed(step, fault.clone(), Some(advice.to_owned())))
    }

    /// Starts the next attempt at this visit.
    fn start(&self, scope: ScopeId, scope_state: &ScopeState, node: &Node, visit: u32) -> Event {
        let earlier = scope_state.last_attempts.get(&node.id).filter(|last| last.visit == visit);
        let attempt = earlier.map_or(1, |last| last.attempt + 1);
        let handler = match node.node_type() {
            _ if node.for_each.is_some() && !scope_state.is_an_item() => NodeType::Items,
            // After a failed join there are no branches for a model to choose between.
            NodeType::FanIn if node.asks_a_model() && !scope_state.data.outcome.is_fail() => {
                NodeType::Codergen
            }
            kind => kind,
        };
        let continues = handler == NodeType::Codergen
            && self.machine.fidelity(scope_state, node) == Fidelity::Full;
        let edge_thread = self.machine.edge_into(scope_state).and_then(|edge| edge.thread.as_ref());
        let thread = node.thread.as_ref().or(edge_thread).or(node.default_thread.as_ref());
        let (within, item) =
            (scope_state.location.within.clone(), scope_state.location.item.clone());
        let has_own_stage = self.state.is_node_running(&node.id.within(&within));
        Event::StepStarted(StepStarted {
            step: StepId { scope, node: node.id.clone(), visit, attempt, within, item },
            handler,
            goal_gate: node.goal_gate && !scope_state.is_an_item(),
            continues,
            thread: if continues { thread.cloned() } else { None },
            has_own_stage,
        })
    }
}

/// Computes the node's `set.*` values, all from the context as the step left it.
fn assign(node: &Node, after: &ScopeData, simulate: bool, ended: &mut StepEnded) {
    match assignments(node, after, simulate) {
        Ok(values) => ended.set = values,
        // A step that ended in an error left no values to read, and its own error explains more.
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
    scope_data: &ScopeData,
    simulate: bool,
) -> Result<Values, Fault> {
    let templates = Templates::new(&scope_data.context, simulate);
    let values = node.assignments.iter().map(|(key, source)| {
        let named = |fault: Fault| fault.within(&format!("set.{key}"));
        Ok((key.clone(), templates.value(source).map_err(named)?))
    });
    values.collect()
}
