//! The state of one scope: the root, a parallel branch, an item or a child pipeline.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, Vector};

use super::group_counts::GroupCounts;
use super::{OpenTurn, ScopeData, Turns};
use crate::model::{
    Answer, Context, EdgeRef, FanOut, FanOutKind, Member, Merged, NodeId, NodeType, Question,
    RunStatus, ScopeId, Status, StepEnded, StepId, StepStarted, Stop, Timestamp, Usage, Values,
};

#[derive(Clone, Debug)]
pub(super) struct ScopeState {
    pub phase: Phase,
    pub data: ScopeData,
    pub arrived_by: Option<EdgeRef>,
    /// The visits that have ended. A child pipeline's nodes have their full names.
    pub path: Vector<NodeId>,
    /// Each node's latest attempt. `resume` never undoes this, so that no two attempts share an id.
    pub last_attempts: OrdMap<NodeId, LastAttempt>,
    /// The fan-out that opened this scope, and the scope's index among its members. The root scope
    /// has none.
    pub origin: Option<(Arc<FanOut>, usize)>,
    pub location: ScopeLocation,
    /// The context that the scope began with.
    pub base: Context,
    /// The context that a `loop_restart` returns to: the one that this scope's pipeline began with.
    pub restart_base: Context,
    /// The member scopes that this scope is waiting for.
    pub group: Option<Group>,
    /// `None` until the scope has ended.
    pub ending: Option<ScopeEnd>,
    /// A conversation that was cut short, which the next attempt at the same visit continues.
    pub carried_turns: Option<(StepId, Turns)>,
    /// The latest step that did work, if it was a human gate.
    pub last_gate: Option<NodeId>,
    /// The state before the latest visit, and before the latest visit that did work.
    undo_points: [Option<Arc<UndoPoint>>; 2],
}

/// Where a scope is in the run: its pipeline, enclosing scopes, tree and folder.
#[derive(Clone, Debug, Default)]
pub(crate) struct ScopeLocation {
    /// The file of the scope's pipeline; empty for the top-level pipeline.
    pub pipeline: Arc<str>,
    /// The prefix of the full names of the scope's nodes, such as `parent/`.
    pub(super) within: String,
    /// The ids of the `for_each` items that the scope is in.
    pub(super) item: Option<String>,
    /// The enclosing scopes, outermost first.
    pub ancestors: Vector<ScopeId>,
    /// The files of the child pipelines that the scope is in, outermost first.
    pub children: Vector<Arc<str>>,
    /// The context keys that hold the results of earlier items.
    pub(super) earlier_result_keys: Vector<String>,
    /// The scope's own tree, then each tree that the previous one was made from. The run's root
    /// tree is left out.
    pub trees: Vector<ScopeId>,
    /// Where a child pipeline runs, in the workspace.
    pub folder: Option<PathBuf>,
}

impl ScopeLocation {
    pub fn tree(&self) -> ScopeId {
        self.trees.front().copied().unwrap_or(ScopeId::ROOT)
    }
}

/// The branches, items or child of one fan-out, while their parent scope waits for them.
#[derive(Clone, Debug)]
pub(super) struct Group {
    pub fan_out: Arc<FanOut>,
    /// The scope of each member, once it has been opened.
    pub scopes: Vector<Option<ScopeId>>,
    /// The run's elapsed time when the group began, or was last resumed.
    pub since: Duration,
    /// How many messages the manager has sent to the child's agent.
    pub steers: u32,
    pub merged: Option<Arc<Merged>>,
    pub counts: GroupCounts,
}

impl Group {
    pub fn awaits_a_merge(&self) -> bool {
        !self.fan_out.isolated.is_empty() && self.merged.is_none()
    }
}

/// How a scope ended.
#[derive(Clone, Debug)]
pub(super) struct ScopeEnd {
    pub status: Status,
    pub stop: Stop,
}

/// Where a scope is in its visit to a node.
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
    /// The same as `PendingStep::earlier_attempts`.
    pub script_position: [usize; 2],
    /// The node's `creates` paths have been checked, and the step was not skipped.
    pub is_checked: bool,
    pub turns: Turns,
    pub open_turn: Option<OpenTurn>,
    pub status_file: Option<String>,
    pub question: Option<Arc<Question>>,
    /// `None` for a question that timed out.
    pub answers: Vector<Option<Answer>>,
    /// The usage of the whole visit, including any scopes that it opened.
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct LastAttempt {
    pub visit: u32,
    pub attempt: u32,
}

/// What `resume` needs to undo a visit, or the join of its members.
#[derive(Clone, Debug)]
struct UndoPoint {
    node: NodeId,
    data: ScopeData,
    arrived_by: Option<EdgeRef>,
    path_length: usize,
    /// For a join: the phase and the group from just before it.
    waiting: Option<(Phase, Group)>,
}

impl ScopeState {
    pub fn new(entry: NodeId, data: ScopeData) -> Self {
        Self {
            phase: Phase::Arriving(entry),
            base: data.context.clone(),
            restart_base: data.context.clone(),
            data,
            arrived_by: None,
            path: Vector::new(),
            last_attempts: OrdMap::new(),
            origin: None,
            location: ScopeLocation::default(),
            group: None,
            ending: None,
            carried_turns: None,
            last_gate: None,
            undo_points: [None, None],
        }
    }

    pub fn member(&self) -> Option<&Member> {
        self.origin.as_ref().and_then(|(fan_out, at)| fan_out.members.get(*at))
    }

    pub fn role(&self) -> Option<&FanOutKind> {
        self.origin.as_ref().map(|(fan_out, _)| &fan_out.kind)
    }

    pub fn is_an_item(&self) -> bool {
        matches!(self.role(), Some(FanOutKind::Items { .. }))
    }

    pub fn name_of(&self, node: &NodeId) -> NodeId {
        node.within(&self.location.within)
    }

    pub fn attempt(&self) -> Option<&Attempt> {
        if let Phase::Running(attempt) = &self.phase { Some(attempt) } else { None }
    }

    pub fn attempt_mut(&mut self) -> Option<&mut Attempt> {
        if let Phase::Running(attempt) = &mut self.phase { Some(attempt) } else { None }
    }

    pub fn go_to(&mut self, node: &NodeId, edge: Option<EdgeRef>) {
        self.phase = Phase::Arriving(node.clone());
        self.arrived_by = edge;
    }

    /// `may_be_undone` is false only if the rest of the log is known not to undo this visit.
    pub fn start(
        &mut self,
        started: &StepStarted,
        since: Timestamp,
        script_position: [usize; 2],
        may_be_undone: bool,
    ) {
        let step = &started.step;
        let (retries, not_before, usage) = match &self.phase {
            Phase::Retrying(ended, at) => (ended.retries + 1, Some(*at), ended.usage),
            _ => {
                if may_be_undone {
                    self.save_undo_point(&step.node, started.handler.does_work(), None);
                } else {
                    self.undo_points = Default::default();
                }
                (0, None, Usage::default())
            }
        };
        self.last_attempts
            .insert(step.node.clone(), LastAttempt { visit: step.visit, attempt: step.attempt });
        self.data.start(started, retries);
        if started.handler.does_work() {
            self.last_gate = (started.handler == NodeType::Human).then(|| step.node.clone());
        }
        let carried_turns = self.carried_turns.take_if(|_| started.handler.does_work());
        let carried_turns =
            carried_turns.filter(|(of, _)| of.node == step.node && of.visit == step.visit);
        self.phase = Phase::Running(Attempt {
            started: started.clone(),
            since,
            retries,
            not_before,
            script_position,
            is_checked: false,
            turns: carried_turns.map(|it| it.1).unwrap_or_default(),
            open_turn: None,
            status_file: None,
            question: None,
            answers: Vector::new(),
            usage,
        });
    }

    /// `is_listed` is false for a `for_each` step, whose items appear in the path in its place.
    pub fn end(&mut self, ended: &StepEnded, is_listed: bool) {
        let node = &ended.step.node;
        let Phase::Running(attempt) =
            std::mem::replace(&mut self.phase, Phase::Ended(node.clone()))
        else {
            return;
        };
        if ended.carries_over {
            self.carried_turns = Some((ended.step.clone(), attempt.turns.clone()));
        }
        match ended.retry_at {
            Some(at) => self.phase = Phase::Retrying(attempt, at),
            None => {
                self.data.end(&attempt.started, ended, attempt.usage.cost_usd);
                if !attempt.turns.is_empty() && attempt.started.handler != NodeType::Commit {
                    let ScopeData { threads, steps_worked, .. } = &mut self.data;
                    threads.extend(&attempt.started, &attempt.turns, *steps_worked);
                }
                if is_listed {
                    self.path.push_back(ended.step.name());
                }
            }
        }
    }

    pub fn close(&mut self, ending: ScopeEnd) {
        // A scope that succeeded is never resumed. Free its memory, because a copy of all earlier
        // results for each item would add up.
        if ending.stop.status == RunStatus::Succeeded {
            self.undo_points = Default::default();
            for key in &self.location.earlier_result_keys {
                // A child's node may have the same id, and results of its own.
                if self.data.context.agrees_on(key, &self.base) {
                    self.data.context.share(key, None);
                }
                self.base.share(key, None);
                self.restart_base.share(key, None);
            }
        }
        self.ending = Some(ending);
    }

    /// Saves the state for `resume`. With a group, repeating the node resumes the group's members
    /// and does not start them again.
    pub fn save_undo_point(&mut self, node: &NodeId, is_work: bool, group: Option<Group>) {
        let point = Some(Arc::new(UndoPoint {
            node: node.clone(),
            data: self.data.clone(),
            arrived_by: self.arrived_by.clone(),
            path_length: self.path.len(),
            waiting: group.map(|group| (self.phase.clone(), group)),
        }));
        if is_work {
            self.undo_points[1].clone_from(&point);
        }
        self.undo_points[0] = point;
    }

    fn undo_point_of(&self, node: &NodeId) -> Option<&Arc<UndoPoint>> {
        self.undo_points.iter().rev().flatten().find(|point| point.node == *node)
    }

    /// Whether the node's latest visit can be undone without undoing another step's work.
    pub fn can_repeat(&self, node: &NodeId) -> bool {
        self.undo_point_of(node).is_some()
    }

    pub fn resume(&mut self, repeat: Option<&NodeId>, from: Option<&NodeId>, now: Duration) {
        if let Some(point) = repeat.and_then(|node| self.undo_point_of(node)).cloned() {
            self.data = point.data.clone();
            self.path.truncate(point.path_length);
            self.go_to(&point.node, point.arrived_by.clone());
            if let Some((phase, group)) = point.waiting.clone() {
                self.phase = phase;
                self.group = Some(Group { since: now, merged: None, ..group });
            }
        }
        if let Some(node) = from {
            self.group = None;
            self.go_to(node, None);
        }
    }

    pub fn apply_inputs(&mut self, inputs: &Values) {
        // New inputs may change the prompt.
        self.carried_turns = None;
        self.overlay(inputs);
    }

    pub fn replace_text(&mut self, old: &str, new: &str) {
        let saved = self
            .undo_points
            .iter_mut()
            .flatten()
            .map(|point| &mut Arc::make_mut(point).data.context);
        for context in saved.chain([&mut self.base, &mut self.restart_base, &mut self.data.context])
        {
            context.replace_text(old, new);
        }
    }

    /// Sets these keys in the context, and in every earlier context that the scope can return to.
    pub fn overlay(&mut self, inputs: &Values) {
        self.base.extend(inputs);
        self.restart_base.extend(inputs);
        self.data.context.extend(inputs);
        for point in self.undo_points.iter_mut().flatten() {
            Arc::make_mut(point).data.context.extend(inputs);
        }
    }
}
