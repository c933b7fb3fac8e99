//! The state machine of a run. It is pure: the time and a random number come in as arguments, and
//! what it chose is recorded in events.
//!
//! - [`Machine::decide`] turns an input into events.
//! - [`State::apply`] folds an event. It decides nothing, and needs no pipeline.
//! - [`Machine::pending`] lists the steps to run.
//!
//! `decide` can continue from the state after any event, so a log may be cut anywhere.

mod auto_answers;
mod branches;
mod cut_output;
mod decide;
mod exit;
mod failure_edges;
mod failures;
mod fold;
mod group;
mod group_counts;
mod half_done;
mod isolation;
pub(crate) mod limits;
mod merge;
mod own_work;
mod queries;
mod recovery;
mod relocation;
mod retry;
mod route;
mod scope_data;
mod scope_state;
mod simulate;
mod state;
#[cfg(test)]
mod tests;
mod thread;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use imbl::{OrdMap, Vector};

pub(crate) use decide::{Input, Moment, Resumption};
pub(crate) use failures::{FailedMember, MemberKind, failed_in_words};
pub(crate) use half_done::HalfDone;
pub(crate) use isolation::{Editors, PendingMerge};
pub(crate) use own_work::OwnWork;
pub(crate) use recovery::{Recovery, recovery};
pub(crate) use scope_data::{RecentStep, ScopeData};
pub(crate) use scope_state::ScopeLocation;
pub(crate) use state::State;
pub(crate) use thread::{OpenTurn, Thread, Turns};

use crate::model::{
    Answer, Baseline, Edge, Edits, FanOutKind, Fidelity, Node, NodeType, Pipeline, ScopeId,
    Settings, StepId, StepResult, Timestamp, Usage,
};
use group::{GroupEvaluator, GroupProgress};
use route::Router;
use scope_state::{Attempt, ScopeState};

/// The routing rules of one pipeline. Everything that changes during a run is in [`State`].
pub(crate) struct Machine {
    pub pipeline: Arc<Pipeline>,
    editors: Editors,
    /// By pipeline file. Computed only for a simulation.
    exit_distances: OnceLock<HashMap<String, simulate::ExitDistances>>,
}

/// A step that has started in the log and not ended, with all that its handler needs to run it.
pub(crate) struct PendingStep {
    pub id: StepId,
    pub handler: NodeType,
    pub location: ScopeLocation,
    /// Another step of this name is running, so this one has a stage folder of its own.
    pub has_own_stage: bool,
    /// When the attempt started.
    pub since: Timestamp,
    /// The end of a retry's backoff.
    pub not_before: Option<Timestamp>,
    pub scope_data: ScopeData,
    pub fidelity: Fidelity,
    /// Nothing of the node's first visit has been done yet.
    pub is_untouched: bool,
    /// What each path of the node's `must_write` is compared with.
    pub baselines: OrdMap<String, Baseline>,
    /// How often a tree's files have been restored after a crash.
    pub crash_restores: u32,
    /// The conversation of earlier steps that this one continues.
    pub thread: Thread,
    /// The agent turns that this attempt has already paid for, or inherited from the previous one.
    pub turns: Turns,
    pub open_turn: Option<OpenTurn>,
    /// The text of the step's status file, as the attempt last recorded it.
    pub status_file: Option<String>,
    /// On a worker, the files in the step's stage folder may come from any earlier visit.
    pub is_on_a_worker: bool,
    /// The running totals that CLI agents last reported, by session.
    pub sessions: OrdMap<String, Usage>,
    /// The answers to the step's questions so far; `None` for a question that timed out.
    pub answers: Vector<Option<Answer>>,
    /// The combined result of the step's child pipeline or items, once they have ended.
    pub joined: Option<StepResult>,
    /// How many script entries the node has used: in the whole run, and for this step's item.
    pub earlier_attempts: [usize; 2],
    /// The edits of other items that the step's tree must start with, if it does not exist yet.
    pub needed_edits: Vec<Edits>,
    /// A file may contain conflict markers from a join.
    pub has_had_conflicts: bool,
    /// The step is an exit, and the run is about to succeed.
    pub is_successful_exit: bool,
    pub own_work: OwnWork,
    pub settings: Arc<Settings>,
}

impl Machine {
    pub fn new(pipeline: Arc<Pipeline>, editors: Editors) -> Self {
        Self { pipeline, editors, exit_distances: OnceLock::new() }
    }

    /// The steps in `scopes` that pass `is_wanted` and can run: they wait neither for a person nor
    /// for other scopes.
    pub fn pending(
        &self,
        state: &State,
        scopes: &BTreeSet<ScopeId>,
        is_wanted: impl Fn(&StepId) -> bool,
    ) -> Vec<PendingStep> {
        let mut steps = Vec::new();
        if state.stop.is_some() {
            return steps;
        }
        for (_, scope_state) in state.active_among(scopes.iter().copied()) {
            if let Some(attempt) = scope_state.attempt()
                && attempt.question.is_none()
                && is_wanted(&attempt.started.step)
            {
                steps.extend(self.pending_step(state, scope_state, attempt));
            }
        }
        steps
    }

    /// `None` while the step waits for its items or its child pipeline.
    fn pending_step(
        &self,
        state: &State,
        scope_state: &ScopeState,
        attempt: &Attempt,
    ) -> Option<PendingStep> {
        let step = &attempt.started.step;
        let router = self.router(state, scope_state);
        let node = router.pipeline.node(step.node.as_str())?;
        let mut joined = None;
        if let Some(group) = &scope_state.group {
            let evaluator = GroupEvaluator::new(state, &router, node, group);
            let GroupProgress::Settled(outcome, _) = evaluator.progress(state.elapsed()) else {
                return None;
            };
            joined = Some(evaluator.result(outcome));
        }
        let node_and_item = || (step.name(), step.item.clone());
        let is_untouched = (step.visit, step.attempt) == (1, 1)
            && !attempt.is_checked
            && (node.creates.is_none() || !state.unfinished_creates.contains(&node_and_item()));
        let baselines = match node.must_write {
            Some(_) => state.baselines.get(&node_and_item()).cloned().unwrap_or_default(),
            None => OrdMap::new(),
        };
        Some(PendingStep {
            id: step.clone(),
            handler: attempt.started.handler,
            location: scope_state.location.clone(),
            has_own_stage: attempt.started.has_own_stage,
            since: attempt.since,
            not_before: attempt.not_before,
            scope_data: scope_state.data.clone(),
            fidelity: self.fidelity(scope_state, node),
            is_untouched,
            baselines,
            crash_restores: state.crash_restores,
            thread: scope_state.data.threads.of(&attempt.started),
            turns: attempt.turns.clone(),
            open_turn: attempt.open_turn.clone(),
            status_file: attempt.status_file.clone(),
            is_on_a_worker: state.worker.is_some(),
            sessions: state.sessions.clone(),
            answers: attempt.answers.clone(),
            joined,
            earlier_attempts: attempt.script_position,
            needed_edits: state.needed_by(scope_state.location.tree()),
            has_had_conflicts: state.has_had_conflicts,
            own_work: state.own_work_in(&scope_state.location),
            settings: state.settings.clone(),
            is_successful_exit: (scope_state.origin.is_none() || node.halts())
                && exit::accepts(&router, node, &scope_state.data),
        })
    }

    /// The next time at which a question or a child pipeline times out.
    pub fn next_deadline(&self, state: &State, now: Timestamp) -> Option<Timestamp> {
        if state.stop.is_some() {
            return None;
        }
        let deadlines = [self.child_deadline(state, now), state.answer_deadline()];
        deadlines.into_iter().flatten().min()
    }

    /// When the first child pipeline times out.
    pub fn child_deadline(&self, state: &State, now: Timestamp) -> Option<Timestamp> {
        if state.stop.is_some() || state.settings.simulate {
            return None;
        }
        let deadlines = state.active().filter_map(|(_, scope_state)| {
            let group = scope_state
                .group
                .as_ref()
                .filter(|it| matches!(it.fan_out.kind, FanOutKind::Child { .. }))?;
            let limit = self
                .pipeline
                .part(&scope_state.location.pipeline)
                .node(group.fan_out.node.as_str())?
                .timeout?;
            let left = limit.saturating_sub(state.elapsed_at(now).saturating_sub(group.since));
            let is_open = state.members_of(scope_state).any(|(_, child)| child.ending.is_none());
            is_open.then(|| now.plus(left).plus(Duration::from_millis(1)))
        });
        deadlines.min()
    }

    fn router(&self, state: &State, scope_state: &ScopeState) -> Router<'_> {
        let pipeline = self.pipeline.part(&scope_state.location.pipeline);
        let continue_on_failure =
            pipeline.continue_on_failure || state.settings.continue_on_failure;
        let is_in_a_branch = matches!(scope_state.role(), Some(FanOutKind::Branches { .. }));
        Router { pipeline, continue_on_failure, is_in_a_branch, assume_if_cut: false }
    }

    fn edge_into(&self, scope_state: &ScopeState) -> Option<&Edge> {
        let edge = scope_state.arrived_by.as_ref()?;
        self.pipeline
            .part(&scope_state.location.pipeline)
            .node(edge.from.as_str())?
            .edges
            .get(edge.index)
    }

    fn fidelity(&self, scope_state: &ScopeState, node: &Node) -> Fidelity {
        self.edge_into(scope_state).and_then(|edge| edge.fidelity).unwrap_or(node.fidelity)
    }
}
