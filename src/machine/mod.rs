//! The state machine. It is pure: time and chance come in as arguments, and go out in events.
//!
//! - [`Machine::decide`] turns an input into events.
//! - [`State::apply`] folds an event. It decides nothing, and needs no pipeline.
//! - [`Machine::pending`] lists the steps to run.
//!
//! The state after any event is one that `decide` can go on from, so a log may be cut anywhere.

mod decide;
mod exit;
pub(crate) mod limits;
mod position;
mod recovery;
mod retry;
mod route;
mod simulate;
mod state;
mod thread;

use std::sync::{Arc, OnceLock};

pub(crate) use decide::{Input, Moment, Resumption};
pub(crate) use position::{Position, RecentStep};
pub(crate) use recovery::{Recovery, recovery};
pub(crate) use state::State;
pub(crate) use thread::{OpenTurn, Thread, Turns};

use imbl::OrdMap;

use crate::model::{Edge, Fidelity, Node, Pipeline, StepId, Timestamp, Usage};
use state::{Phase, Walk};

pub(crate) struct Machine {
    pub pipeline: Arc<Pipeline>,
    ways_out: OnceLock<simulate::WaysOut>,
}

/// A step that has started in the log, and not ended.
pub(crate) struct PendingStep {
    pub id: StepId,
    /// The end of a retry's backoff.
    pub not_before: Option<Timestamp>,
    pub position: Position,
    pub fidelity: Fidelity,
    /// The conversation of earlier steps that this one continues.
    pub thread: Thread,
    /// The model calls that this attempt has already paid for, or has taken over from the last.
    pub turns: Turns,
    pub open_turn: Option<OpenTurn>,
    /// The running totals that CLI agents last reported, by session.
    pub sessions: OrdMap<String, Usage>,
    /// How many of the node's earlier attempts were answered, in the whole run.
    pub earlier_attempts: usize,
}

impl Machine {
    pub fn new(pipeline: Arc<Pipeline>) -> Self {
        Self { pipeline, ways_out: OnceLock::new() }
    }

    pub fn pending(&self, state: &State) -> Vec<PendingStep> {
        let walks = state.walks.values().filter(|_| state.stop.is_none());
        let running = walks.filter_map(|walk| {
            let Phase::Running(attempt) = &walk.phase else { return None };
            let node = self.pipeline.node(attempt.started.step.node.as_str())?;
            Some(PendingStep {
                id: attempt.started.step.clone(),
                not_before: attempt.not_before,
                position: walk.position.clone(),
                fidelity: self.fidelity(walk, node),
                thread: walk.position.threads.of(&attempt.started),
                turns: attempt.turns.clone(),
                open_turn: attempt.open_turn.clone(),
                sessions: state.sessions.clone(),
                earlier_attempts: walk.tallies.get(&node.id).map_or(0, |tally| tally.answered),
            })
        });
        running.collect()
    }

    fn edge_into(&self, walk: &Walk) -> Option<&Edge> {
        let edge = walk.arrived_by.as_ref()?;
        self.pipeline.node(edge.from.as_str())?.edges.get(edge.index)
    }

    fn fidelity(&self, walk: &Walk, node: &Node) -> Fidelity {
        self.edge_into(walk).and_then(|edge| edge.fidelity).unwrap_or(node.fidelity)
    }
}
