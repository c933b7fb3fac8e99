//! A run, as the fold of its log.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, Vector};

use super::{OpenTurn, Position, Turns};
use crate::model::{
    Context, EdgeRef, Event, NodeId, PauseKind, RunStatus, ScopeId, Settings, Setup, Steering,
    StepEnded, StepId, StepStarted, Stop, Timestamp, Usage, Values,
};

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub setup: Arc<Setup>,
    pub settings: Arc<Settings>,
    pub started: Timestamp,
    pub usage: Usage,
    /// `None` while the run is going, and after its process has died.
    pub stop: Option<Stop>,
    /// The cost of the calls that have one, which is what a budget can be held to.
    pub known_cost: f64,
    /// Messages from `steer` that no model has been sent yet.
    pub steering: Vector<Steering>,
    pub(super) sessions: OrdMap<String, Usage>,
    /// Since the run was last started or resumed, a reply has come with no cost.
    pub(super) has_unpriced_reply: bool,
    pub(super) walks: BTreeMap<ScopeId, Walk>,
    /// What a `loop_restart` goes back to.
    base: Context,
    /// Time spent running, up to the latest event.
    elapsed: Duration,
    latest: Timestamp,
}

/// One scope's progress.
#[derive(Clone, Debug)]
pub(super) struct Walk {
    pub phase: Phase,
    pub position: Position,
    pub arrived_by: Option<EdgeRef>,
    pub path: Vector<NodeId>,
    /// Never rewound, so that no two attempts share an identity.
    pub tallies: OrdMap<NodeId, Tally>,
    /// The conversation that the next attempt at this step's visit takes over.
    carried: Option<(StepId, Turns)>,
    /// Before the latest visit, and before the latest one that did work.
    marks: [Option<Arc<Mark>>; 2],
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    Arriving(NodeId),
    Running(Attempt),
    /// Holds the attempt that ended, and when the next may begin.
    Retrying(Attempt, Timestamp),
    Ended(NodeId),
}

#[derive(Clone, Debug)]
pub(super) struct Attempt {
    pub started: StepStarted,
    /// Earlier attempts of this visit that count against its retries.
    pub retries: u32,
    pub not_before: Option<Timestamp>,
    pub turns: Turns,
    pub open_turn: Option<OpenTurn>,
    /// Of the whole visit.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub visit: u32,
    pub attempt: u32,
    pub answered: usize,
}

/// All that is needed to make a visit again as if it were the first time.
#[derive(Clone, Debug)]
struct Mark {
    node: NodeId,
    position: Position,
    arrived_by: Option<EdgeRef>,
    path_length: usize,
}

impl State {
    pub fn new(time: Timestamp, setup: Arc<Setup>) -> Self {
        let base = Context::from(&setup.context);
        let root = Walk {
            phase: Phase::Arriving(setup.start.clone()),
            position: Position::new(base.clone()),
            arrived_by: None,
            path: Vector::new(),
            tallies: OrdMap::new(),
            carried: None,
            marks: [None, None],
        };
        Self {
            settings: setup.settings.clone(),
            setup,
            started: time,
            usage: Usage::default(),
            stop: None,
            known_cost: 0.0,
            steering: Vector::new(),
            sessions: OrdMap::new(),
            has_unpriced_reply: false,
            walks: BTreeMap::from([(ScopeId::ROOT, root)]),
            base,
            elapsed: Duration::ZERO,
            latest: time,
        }
    }

    pub fn apply(&mut self, time: Timestamp, event: &Event) {
        // A death is recorded when it is found, which may be days after it happened.
        let is_death =
            matches!(event, Event::RunStopped(stop) if stop.status == RunStatus::Interrupted);
        if self.stop.is_none() && !is_death {
            self.elapsed += time.since(self.latest);
        }
        self.latest = time;
        match event {
            Event::RunStarted(_) | Event::Warned { .. } => {}
            Event::StepStarted(started) => self.in_scope(started.step.scope, |w| w.start(started)),
            Event::StepEnded(ended) => self.in_scope(ended.step.scope, |walk| walk.end(ended)),
            Event::TurnBegun { .. }
            | Event::ToolEnded(_)
            | Event::Spent { .. }
            | Event::AgentTurn(_)
            | Event::RequestFailed(_) => self.converse(event),
            Event::Steered(steering) => self.steering.push_back(steering.clone()),
            Event::Routed { scope, node, to, edge, restart_keeping, .. } => {
                let edge = edge.map(|index| EdgeRef { from: node.clone(), index });
                let (base, simulate) = (self.base.clone(), self.settings.simulate);
                self.in_scope(*scope, |walk| {
                    walk.position.taken.extend(edge.clone().filter(|_| simulate));
                    if let Some(keys) = restart_keeping {
                        walk.position.restart(base, keys);
                    }
                    walk.head_for(to, edge);
                });
            }
            Event::TurnedBack { scope, node, to, .. } => self.in_scope(*scope, |walk| {
                walk.position.visits.insert(node.clone(), walk.position.visits_to(node) + 1);
                walk.head_for(to, None);
            }),
            Event::RunStopped(stop) => {
                if stop.pause.as_ref().is_some_and(|pause| pause.kind == PauseKind::Account) {
                    self.walks.values_mut().for_each(Walk::count_answer);
                }
                self.stop = Some(stop.clone());
            }
            Event::RunResumed { settings, context, repeat, from } => {
                self.stop = None;
                self.has_unpriced_reply = false;
                self.settings = settings.clone().unwrap_or_else(|| self.settings.clone());
                self.base.extend(context);
                self.in_scope(ScopeId::ROOT, |w| w.resume(context, repeat.as_ref(), from.as_ref()));
            }
        }
    }

    fn in_scope(&mut self, scope: ScopeId, change: impl FnOnce(&mut Walk)) {
        if let Some(walk) = self.walks.get_mut(&scope) {
            change(walk);
        }
    }

    fn converse(&mut self, event: &Event) {
        let spent = event.spent();
        self.usage.add(&spent);
        self.known_cost += spent.cost_usd.unwrap_or(0.0);
        if let Event::TurnBegun { so_far: turn, .. } | Event::AgentTurn(turn) = event {
            let state = &turn.agent_state;
            self.has_unpriced_reply |= spent.cost_usd.is_none();
            self.sessions.extend(state.session.iter().map(|it| (it.id.clone(), it.totals)));
        }
        if let Event::AgentTurn(turn) = event {
            self.steering.retain(|steering| !turn.agent_state.steered.contains(&steering.id));
        }
        let walk = event.step().and_then(|step| self.walks.get_mut(&step.scope));
        let Some(Walk { phase: Phase::Running(attempt), .. }) = walk else { return };
        attempt.usage.add(&spent);
        match (event, &mut attempt.open_turn) {
            (Event::TurnBegun { so_far, .. }, open) => *open = Some(OpenTurn::new(so_far.clone())),
            (Event::AgentTurn(turn), open) => {
                *open = None;
                attempt.turns.push_back(turn.clone());
            }
            (_, open) => open.iter_mut().for_each(|open| open.add(event)),
        }
    }

    pub(super) fn root(&self) -> &Walk {
        &self.walks[&ScopeId::ROOT]
    }

    pub fn position(&self) -> &Position {
        &self.root().position
    }

    /// The step that has started and not ended, unless the run has stopped.
    pub fn running(&self) -> Option<&StepStarted> {
        match &self.root().phase {
            Phase::Running(attempt) if self.stop.is_none() => Some(&attempt.started),
            _ => None,
        }
    }

    /// The turns of the step that is running, and what its visit has used.
    pub fn work_so_far(&self) -> Option<(&Turns, Usage)> {
        let Phase::Running(attempt) = &self.root().phase else { return None };
        Some((&attempt.turns, attempt.usage))
    }

    /// Whether the step that failed will go on with its conversation if it is repeated.
    pub fn carries_a_conversation(&self) -> bool {
        let failure = self.stop.as_ref().and_then(|stop| stop.failure.as_ref());
        failure
            .zip(self.root().carried.as_ref())
            .is_some_and(|(it, (step, _))| it.node == step.node)
    }

    /// Every visit that ended, retries aside.
    pub fn path(&self) -> impl DoubleEndedIterator<Item = &NodeId> {
        self.root().path.iter()
    }

    /// Time spent running. A pause, or the time until a crash is resumed, does not count.
    pub fn elapsed(&self) -> Duration {
        self.elapsed
    }

    pub(super) fn elapsed_at(&self, now: Timestamp) -> Duration {
        self.elapsed + now.since(self.latest)
    }
}

impl Walk {
    fn head_for(&mut self, node: &NodeId, edge: Option<EdgeRef>) {
        self.phase = Phase::Arriving(node.clone());
        self.arrived_by = edge;
    }

    fn start(&mut self, started: &StepStarted) {
        let step = &started.step;
        let (retries, not_before, usage) = match &self.phase {
            Phase::Retrying(ended, at) => (ended.retries + 1, Some(*at), ended.usage),
            _ => {
                self.mark(started);
                (0, None, Usage::default())
            }
        };
        let tally = self.tallies.entry(step.node.clone()).or_default();
        (tally.visit, tally.attempt) = (step.visit, step.attempt);
        self.position.start(started, retries);
        let carried = self.carried.take_if(|_| started.handler.works());
        let carried = carried.filter(|(of, _)| of.node == step.node && of.visit == step.visit);
        let (started, turns) = (started.clone(), carried.map(|it| it.1).unwrap_or_default());
        self.phase =
            Phase::Running(Attempt { started, retries, not_before, turns, open_turn: None, usage });
    }

    fn end(&mut self, ended: &StepEnded) {
        self.count_answer();
        let node = &ended.step.node;
        let Phase::Running(attempt) =
            std::mem::replace(&mut self.phase, Phase::Ended(node.clone()))
        else {
            return;
        };
        if ended.carries_over {
            self.carried = Some((ended.step.clone(), attempt.turns.clone()));
        }
        match ended.retry_at {
            Some(at) => self.phase = Phase::Retrying(attempt, at),
            None => {
                self.position.end(&attempt.started, ended, attempt.usage.cost_usd);
                if !attempt.turns.is_empty() {
                    let Position { threads, steps_worked, .. } = &mut self.position;
                    threads.extend(&attempt.started, &attempt.turns, *steps_worked);
                }
                self.path.push_back(node.clone());
            }
        }
    }

    fn count_answer(&mut self) {
        if let Phase::Running(attempt) = &self.phase {
            self.tallies.entry(attempt.started.step.node.clone()).or_default().answered += 1;
        }
    }

    fn mark(&mut self, started: &StepStarted) {
        let mark = Some(Arc::new(Mark {
            node: started.step.node.clone(),
            position: self.position.clone(),
            arrived_by: self.arrived_by.clone(),
            path_length: self.path.len(),
        }));
        if started.handler.works() {
            self.marks[1].clone_from(&mark);
        }
        self.marks[0] = mark;
    }

    fn mark_of(&self, node: &NodeId) -> Option<&Arc<Mark>> {
        self.marks.iter().flatten().find(|mark| mark.node == *node)
    }

    /// Whether the node's latest visit can be undone without undoing another step's work.
    pub fn can_repeat(&self, node: &NodeId) -> bool {
        self.mark_of(node).is_some()
    }

    fn resume(&mut self, inputs: &Values, repeat: Option<&NodeId>, from: Option<&NodeId>) {
        if let Some(mark) = repeat.and_then(|node| self.mark_of(node)).cloned() {
            self.position = mark.position.clone();
            self.path.truncate(mark.path_length);
            self.head_for(&mark.node, mark.arrived_by.clone());
        }
        if let Some(node) = from {
            self.head_for(node, None);
        }
        if inputs.is_empty() {
            return;
        }
        // New inputs may change the prompt.
        self.carried = None;
        self.position.context.extend(inputs);
        for mark in self.marks.iter_mut().flatten() {
            Arc::make_mut(mark).position.context.extend(inputs);
        }
    }
}
