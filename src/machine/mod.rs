//! The state machine. It is pure: time and chance come in as arguments, and go out in events.
//!
//! - [`Machine::decide`] turns an input into events.
//! - [`State::apply`] folds an event. It decides nothing, and needs no pipeline.
//! - [`Machine::pending`] lists the steps to run.
//!
//! The state after any event is one that `decide` can go on from, so a log may be cut anywhere.

mod branches;
mod census;
mod decide;
mod exit;
mod fold;
mod group;
mod isolation;
pub(crate) mod limits;
mod merge;
mod moves;
mod people;
mod position;
mod queries;
mod recovery;
mod retry;
mod route;
mod simulate;
mod state;
mod thread;
mod walk;

use std::collections::{BTreeSet, HashMap};
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use imbl::{OrdMap, Vector};

pub(crate) use decide::{Input, Moment, Resumption};
pub(crate) use isolation::{Editors, PendingMerge};
pub(crate) use position::{Position, RecentStep};
pub(crate) use recovery::{Recovery, recovery};
pub(crate) use state::State;
pub(crate) use thread::{OpenTurn, Thread, Turns};
pub(crate) use walk::Place;

use crate::model::{
    Answer, Edge, Edits, Fidelity, ForkKind, Node, NodeKind, Pipeline, ScopeId, StepId, StepResult,
    Timestamp, Usage,
};
use group::{Judge, Progress};
use route::Router;
use walk::Walk;

pub(crate) struct Machine {
    pub pipeline: Arc<Pipeline>,
    editors: Editors,
    /// By file.
    ways_out: OnceLock<HashMap<String, simulate::WaysOut>>,
}

/// A step that has started in the log, and not ended.
pub(crate) struct PendingStep {
    pub id: StepId,
    pub handler: NodeKind,
    pub place: Place,
    /// As in `StepStarted`.
    pub apart: bool,
    pub since: Timestamp,
    /// The end of a retry's backoff.
    pub not_before: Option<Timestamp>,
    pub position: Position,
    pub fidelity: Fidelity,
    /// Nothing of the node's first visit has been done yet.
    pub is_untouched: bool,
    /// The conversation of earlier steps that this one continues.
    pub thread: Thread,
    /// The model calls that this attempt has already paid for, or has taken over from the last.
    pub turns: Turns,
    pub open_turn: Option<OpenTurn>,
    /// As the attempt last recorded it.
    pub status_file: Option<String>,
    /// On a worker, what is in its stage's folder may be of any earlier visit.
    pub is_on_a_worker: bool,
    /// The running totals that CLI agents last reported, by session.
    pub sessions: OrdMap<String, Usage>,
    /// To the step's questions so far; `None` for one that timed out.
    pub answers: Vector<Option<Answer>>,
    /// What its child or its items have come to, once they have ended.
    pub joined: Option<StepResult>,
    /// How many of the node's earlier attempts were answered, in the whole run and for its item.
    pub earlier_attempts: [usize; 2],
    /// What its tree is to be made with, if it has yet to be made.
    pub needed_edits: Vec<Edits>,
    /// Some file may hold a join's markers.
    pub has_had_conflicts: bool,
    /// It is an exit, and the run is about to succeed.
    pub ends_the_run_well: bool,
}

impl Machine {
    pub fn new(pipeline: Arc<Pipeline>, editors: Editors) -> Self {
        Self { pipeline, editors, ways_out: OnceLock::new() }
    }

    /// Those of these scopes that `is_wanted`, and that wait neither for a person nor for other walks.
    pub fn pending(
        &self,
        state: &State,
        scopes: &BTreeSet<ScopeId>,
        is_wanted: impl Fn(&StepId) -> bool,
    ) -> Vec<PendingStep> {
        let running = state
            .active_among(scopes.iter().copied())
            .filter(|_| state.stop.is_none())
            .filter_map(|(_, walk)| {
                let attempt = walk
                    .attempt()
                    .filter(|it| it.question.is_none() && is_wanted(&it.started.step))?;
                let (step, router) = (&attempt.started.step, self.router(state, walk));
                let node = router.pipeline.node(step.node.as_str())?;
                let joined = match walk
                    .group
                    .as_ref()
                    .map(|group| Judge::new(state, &router, node, group))
                {
                    None => None,
                    Some(judge) => match judge.progress(state.elapsed()) {
                        Progress::Settled(outcome, _) => Some(judge.result(outcome)),
                        _ => return None,
                    },
                };
                Some(PendingStep {
                    id: step.clone(),
                    handler: attempt.started.handler,
                    place: walk.place.clone(),
                    apart: attempt.started.apart,
                    since: attempt.since,
                    not_before: attempt.not_before,
                    position: walk.position.clone(),
                    fidelity: self.fidelity(walk, node),
                    is_untouched: (step.visit, step.attempt) == (1, 1)
                        && !attempt.is_checked
                        && (node.creates.is_none()
                            || !state.half_made.contains(&(step.name(), step.item.clone()))),
                    thread: walk.position.threads.of(&attempt.started),
                    turns: attempt.turns.clone(),
                    open_turn: attempt.open_turn.clone(),
                    status_file: attempt.status_file.clone(),
                    is_on_a_worker: state.worker.is_some(),
                    sessions: state.sessions.clone(),
                    answers: attempt.answers.clone(),
                    joined,
                    earlier_attempts: attempt.entry,
                    needed_edits: state.needed_by(walk.place.tree()),
                    has_had_conflicts: state.has_had_conflicts,
                    ends_the_run_well: (walk.origin.is_none() || node.halt)
                        && exit::accepts(&router, node, &walk.position),
                })
            });
        running.collect()
    }

    /// When time alone will next bring an event: a question's timeout, or a child's.
    pub fn next_deadline(&self, state: &State, now: Timestamp) -> Option<Timestamp> {
        let of_children = state.active().filter_map(|(_, walk)| {
            let group =
                walk.group.as_ref().filter(|it| matches!(it.fork.kind, ForkKind::Child { .. }))?;
            let limit =
                self.pipeline.part(&walk.place.pipeline).node(group.fork.node.as_str())?.timeout?;
            let left = limit.saturating_sub(state.elapsed_at(now).saturating_sub(group.since));
            let is_open = state.members_of(walk).any(|(_, child)| child.ending.is_none());
            (is_open && !state.settings.simulate)
                .then(|| now.plus(left).plus(Duration::from_millis(1)))
        });
        of_children.chain(state.answer_deadline()).min().filter(|_| state.stop.is_none())
    }

    fn router(&self, state: &State, walk: &Walk) -> Router<'_> {
        let pipeline = self.pipeline.part(&walk.place.pipeline);
        let continues = pipeline.continue_on_failure || state.settings.continue_on_failure;
        let is_in_a_branch = matches!(walk.role(), Some(ForkKind::Branches { .. }));
        Router { pipeline, continues, is_in_a_branch }
    }

    fn edge_into(&self, walk: &Walk) -> Option<&Edge> {
        let edge = walk.arrived_by.as_ref()?;
        self.pipeline.part(&walk.place.pipeline).node(edge.from.as_str())?.edges.get(edge.index)
    }

    fn fidelity(&self, walk: &Walk, node: &Node) -> Fidelity {
        self.edge_into(walk).and_then(|edge| edge.fidelity).unwrap_or(node.fidelity)
    }
}
