//! One scope's progress.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, Vector};

use super::census::Census;
use super::{OpenTurn, Position, Turns};
use crate::model::{
    Answer, Context, EdgeRef, Fork, ForkKind, Member, Merged, NodeId, NodeKind, Question,
    RunStatus, ScopeId, Status, StepEnded, StepId, StepStarted, Stop, Timestamp, Usage, Values,
};

#[derive(Clone, Debug)]
pub(super) struct Walk {
    pub phase: Phase,
    pub position: Position,
    pub arrived_by: Option<EdgeRef>,
    /// With the names of any children's nodes in full.
    pub path: Vector<NodeId>,
    /// Never rewound, so that no two attempts share an identity.
    pub tallies: OrdMap<NodeId, Tally>,
    /// The fork that started it, and its place there. The run's own walk has none.
    pub origin: Option<(Arc<Fork>, usize)>,
    pub place: Place,
    /// The context that it began with.
    pub base: Context,
    /// That of its pipeline's own walk, which a `loop_restart` goes back to.
    pub restart_base: Context,
    /// The walks that it waits for.
    pub group: Option<Group>,
    pub ending: Option<Ending>,
    /// The conversation that the next attempt at this step's visit takes over.
    pub carried: Option<(StepId, Turns)>,
    /// The latest step that did work, if it was a gate.
    pub last_gate: Option<NodeId>,
    /// Before the latest visit, and before the latest one that did work.
    marks: [Option<Arc<Mark>>; 2],
}

/// Where in the run a walk is.
#[derive(Clone, Debug, Default)]
pub(crate) struct Place {
    /// Its pipeline's file; empty for the run's own.
    pub pipeline: Arc<str>,
    /// As in [`StepId`].
    pub(super) within: String,
    pub(super) item: Option<String>,
    /// The scopes around it.
    pub ancestors: Vector<ScopeId>,
    /// The files of the child pipelines that it is in.
    pub children: Vector<Arc<str>>,
    /// The context keys that hold the results of earlier items.
    pub(super) lent: Vector<String>,
    /// The trees from its own to the run's, each made from the next, and without the run's.
    pub trees: Vector<ScopeId>,
    /// Where a child pipeline runs, in the workspace.
    pub folder: Option<PathBuf>,
}

impl Place {
    pub fn tree(&self) -> ScopeId {
        self.trees.front().copied().unwrap_or(ScopeId::ROOT)
    }
}

#[derive(Clone, Debug)]
pub(super) struct Group {
    pub fork: Arc<Fork>,
    /// Of each member, once it has been opened.
    pub scopes: Vector<Option<ScopeId>>,
    /// The run's elapsed time when it began, or was taken up again.
    pub since: Duration,
    pub steers: u32,
    pub merged: Option<Arc<Merged>>,
    pub census: Census,
}

impl Group {
    pub fn awaits_a_merge(&self) -> bool {
        !self.fork.isolated.is_empty() && self.merged.is_none()
    }
}

#[derive(Clone, Debug)]
pub(super) struct Ending {
    pub status: Status,
    pub stop: Stop,
}

#[derive(Clone, Debug)]
pub(super) enum Phase {
    Arriving(NodeId),
    Running(Attempt),
    /// Holds the attempt that ended, and when the next may begin.
    Retrying(Attempt, Timestamp),
    Ended(NodeId),
    /// The branches of this fan-out have failed, and their join is a step that must not run.
    Unjoined(NodeId),
}

#[derive(Clone, Debug)]
pub(super) struct Attempt {
    pub started: StepStarted,
    pub since: Timestamp,
    /// Earlier attempts of this visit that count against its retries.
    pub retries: u32,
    pub not_before: Option<Timestamp>,
    /// As `PendingStep::earlier_attempts`.
    pub entry: [usize; 2],
    /// Its `creates` has been looked at, and did not skip it.
    pub is_checked: bool,
    pub turns: Turns,
    pub open_turn: Option<OpenTurn>,
    pub status_file: Option<String>,
    pub question: Option<Arc<Question>>,
    /// `None` for a question that timed out.
    pub answers: Vector<Option<Answer>>,
    /// Of the whole visit, with any walks that it started.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tally {
    pub visit: u32,
    pub attempt: u32,
}

/// All that is needed to go back to before a visit, or to before its walks were joined.
#[derive(Clone, Debug)]
struct Mark {
    node: NodeId,
    position: Position,
    arrived_by: Option<EdgeRef>,
    path_length: usize,
    waiting: Option<(Phase, Group)>,
}

impl Walk {
    pub fn new(entry: NodeId, position: Position) -> Self {
        Self {
            phase: Phase::Arriving(entry),
            base: position.context.clone(),
            restart_base: position.context.clone(),
            position,
            arrived_by: None,
            path: Vector::new(),
            tallies: OrdMap::new(),
            origin: None,
            place: Place::default(),
            group: None,
            ending: None,
            carried: None,
            last_gate: None,
            marks: [None, None],
        }
    }

    pub fn member(&self) -> Option<&Member> {
        self.origin.as_ref().and_then(|(fork, at)| fork.members.get(*at))
    }

    pub fn role(&self) -> Option<&ForkKind> {
        self.origin.as_ref().map(|(fork, _)| &fork.kind)
    }

    pub fn is_an_item(&self) -> bool {
        matches!(self.role(), Some(ForkKind::Items { .. }))
    }

    pub fn name_of(&self, node: &NodeId) -> NodeId {
        node.within(&self.place.within)
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        if let Phase::Running(attempt) = &self.phase { Some(attempt) } else { None }
    }

    pub fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        if let Phase::Running(attempt) = &mut self.phase { Some(attempt) } else { None }
    }

    pub fn head_for(&mut self, node: &NodeId, edge: Option<EdgeRef>) {
        self.phase = Phase::Arriving(node.clone());
        self.arrived_by = edge;
    }

    /// `may_be_undone` is false only where the log is known to go on without undoing this visit.
    pub fn start(
        &mut self,
        started: &StepStarted,
        since: Timestamp,
        entry: [usize; 2],
        may_be_undone: bool,
    ) {
        let step = &started.step;
        let (retries, not_before, usage) = match &self.phase {
            Phase::Retrying(ended, at) => (ended.retries + 1, Some(*at), ended.usage),
            _ => {
                if may_be_undone {
                    self.mark(&step.node, started.handler.works(), None);
                } else {
                    self.marks = Default::default();
                }
                (0, None, Usage::default())
            }
        };
        self.tallies.insert(step.node.clone(), Tally { visit: step.visit, attempt: step.attempt });
        self.position.start(started, retries);
        if started.handler.works() {
            self.last_gate = (started.handler == NodeKind::Human).then(|| step.node.clone());
        }
        let carried = self.carried.take_if(|_| started.handler.works());
        let carried = carried.filter(|(of, _)| of.node == step.node && of.visit == step.visit);
        self.phase = Phase::Running(Attempt {
            started: started.clone(),
            since,
            retries,
            not_before,
            entry,
            is_checked: false,
            turns: carried.map(|it| it.1).unwrap_or_default(),
            open_turn: None,
            status_file: None,
            question: None,
            answers: Vector::new(),
            usage,
        });
    }

    /// `is_listed` is false for a `for_each` whose items stand for it in the path.
    pub fn end(&mut self, ended: &StepEnded, is_listed: bool) {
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
                if !attempt.turns.is_empty() && attempt.started.handler != NodeKind::Commit {
                    let Position { threads, steps_worked, .. } = &mut self.position;
                    threads.extend(&attempt.started, &attempt.turns, *steps_worked);
                }
                self.path.extend(is_listed.then(|| ended.step.name()));
            }
        }
    }

    pub fn close(&mut self, ending: Ending) {
        // It is never taken up again, and a copy of all earlier results for each item would add up.
        if ending.stop.status == RunStatus::Succeeded {
            self.marks = Default::default();
            for key in &self.place.lent {
                // A child's node may have the same id, and results of its own.
                if self.position.context.agrees_on(key, &self.base) {
                    self.position.context.share(key, None);
                }
                self.base.share(key, None);
                self.restart_base.share(key, None);
            }
        }
        self.ending = Some(ending);
    }

    /// With a group, repeating the node takes its walks up again, and starts none afresh.
    pub fn mark(&mut self, node: &NodeId, is_work: bool, group: Option<Group>) {
        let mark = Some(Arc::new(Mark {
            node: node.clone(),
            position: self.position.clone(),
            arrived_by: self.arrived_by.clone(),
            path_length: self.path.len(),
            waiting: group.map(|group| (self.phase.clone(), group)),
        }));
        if is_work {
            self.marks[1].clone_from(&mark);
        }
        self.marks[0] = mark;
    }

    fn mark_of(&self, node: &NodeId) -> Option<&Arc<Mark>> {
        self.marks.iter().rev().flatten().find(|mark| mark.node == *node)
    }

    /// Whether the node's latest visit can be undone without undoing another step's work.
    pub fn can_repeat(&self, node: &NodeId) -> bool {
        self.mark_of(node).is_some()
    }

    pub fn resume(&mut self, repeat: Option<&NodeId>, from: Option<&NodeId>, now: Duration) {
        if let Some(mark) = repeat.and_then(|node| self.mark_of(node)).cloned() {
            self.position = mark.position.clone();
            self.path.truncate(mark.path_length);
            self.head_for(&mark.node, mark.arrived_by.clone());
            if let Some((phase, group)) = mark.waiting.clone() {
                (self.phase, self.group) =
                    (phase, Some(Group { since: now, merged: None, ..group }));
            }
        }
        if let Some(node) = from {
            self.group = None;
            self.head_for(node, None);
        }
    }

    pub fn take_inputs(&mut self, inputs: &Values) {
        // New inputs may change the prompt.
        self.carried = None;
        self.lay_over(inputs);
    }

    pub fn replace_text(&mut self, old: &str, new: &str) {
        let marked =
            self.marks.iter_mut().flatten().map(|mark| &mut Arc::make_mut(mark).position.context);
        for context in
            marked.chain([&mut self.base, &mut self.restart_base, &mut self.position.context])
        {
            context.replace_text(old, new);
        }
    }

    /// Sets these keys everywhere that the walk could go back to.
    pub fn lay_over(&mut self, inputs: &Values) {
        self.base.extend(inputs);
        self.restart_base.extend(inputs);
        self.position.context.extend(inputs);
        for mark in self.marks.iter_mut().flatten() {
            Arc::make_mut(mark).position.context.extend(inputs);
        }
    }
}
