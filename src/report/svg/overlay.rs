//! The overlay that shows a run on its pipeline's graph: node states, visit counts and a caption.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::machine::State;
use crate::model::{NodeId, RunId, RunStatus, Status, StepId, Usage, text};
use crate::report::{Summary, Trace};

pub(crate) struct RunOverlay<'a> {
    pub(super) caption: String,
    pub(super) trace: &'a Trace,
    pub(super) visits: HashMap<NodeId, usize>,
    /// States that override a node's latest outcome, such as running or waiting.
    overrides: HashMap<NodeId, NodeState>,
}

/// How a node is drawn. If a node has several steps at once, the later variant wins.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum NodeState {
    Unvisited,
    Passed,
    Partial,
    Stopped,
    Failed,
    Running,
    Waiting,
}

impl NodeState {
    /// The CSS class, and a symbol for readers who cannot tell the colours apart.
    pub fn class_and_symbol(self) -> (&'static str, &'static str) {
        match self {
            Self::Unvisited => ("unvisited", ""),
            Self::Passed => ("passed", "✓"),
            Self::Partial => ("partial", "~"),
            Self::Stopped => ("stopped", "‖"),
            Self::Failed => ("failed", "✕"),
            Self::Running => ("running", "▸"),
            Self::Waiting => ("waiting", "?"),
        }
    }
}

impl<'a> RunOverlay<'a> {
    pub fn new(run: &RunId, summary: &Summary, state: &State, trace: &'a Trace) -> Self {
        let mut visits = HashMap::new();
        for node in state.path() {
            *visits.entry(node.clone()).or_default() += 1;
        }
        let mut overrides = HashMap::new();
        let mut raise_state = |node: NodeId, node_state: NodeState| {
            let known = overrides.entry(node).or_insert(node_state);
            *known = node_state.max(*known);
        };
        let items = trace.open_steps.values().filter(|step| step.item.is_some());
        let for_each_nodes: HashSet<_> = items.map(StepId::name).collect();
        // `resume` continues these steps without a new `StepStarted` event.
        let resumed = state
            .steps_awaiting_members()
            .filter(|step| !state.has_ended() && trace.open_steps.get(&step.scope) != Some(step));
        for step in trace.open_steps.values().chain(resumed) {
            let is_running = summary.status == RunStatus::Running && state.is_active(step);
            let is_the_latest = trace.last_scopes.get(&step.name()) == Some(&step.scope);
            if is_the_latest || state.is_in_an_open_scope(step) {
                raise_state(
                    step.name(),
                    if is_running { NodeState::Running } else { NodeState::Stopped },
                );
            }
            // A `for_each` step stays open while its items run. Count the items, not that step.
            if step.item.is_some() || !for_each_nodes.contains(&step.name()) {
                *visits.entry(step.name()).or_default() += 1;
            }
        }
        if !state.has_ended() {
            for (step, _) in state.questions() {
                let parents =
                    step.within.match_indices('/').map(|(end, _)| step.within[..end].into());
                for node in parents.chain([step.name()]) {
                    raise_state(node, NodeState::Waiting);
                }
            }
        }
        if let Some(failure) = &summary.failure {
            raise_state(failure.node.clone(), NodeState::Failed);
        }
        let elapsed = text::duration(Duration::from_millis(summary.elapsed_ms));
        let facts = [format!("run {run}"), summary.status.to_string(), elapsed];
        let facts = facts
            .into_iter()
            .chain(cost_text(&summary.usage))
            .chain(summary.mode().map(str::to_owned));
        Self { caption: facts.collect::<Vec<_>>().join(" · "), trace, visits, overrides }
    }

    /// The node's state, and its latest outcome if the state comes from that outcome.
    pub(super) fn node_state(&self, node: &NodeId) -> (NodeState, Option<&Status>) {
        if let Some(node_state) = self.overrides.get(node) {
            return (*node_state, None);
        }
        let outcome = self.trace.outcomes.get(node);
        let node_state = match outcome {
            None => NodeState::Unvisited,
            Some(Status::Success) => NodeState::Passed,
            Some(Status::Fail) => NodeState::Failed,
            Some(_) => NodeState::Partial,
        };
        (node_state, outcome)
    }
}

/// The cost, or the number of tokens if the cost is unknown. `None` if no model was called.
pub(super) fn cost_text(usage: &Usage) -> Option<String> {
    let tokens = || text::count(usize::try_from(usage.tokens()).unwrap_or(usize::MAX), "token");
    (usage.tokens() > 0).then(|| usage.cost_usd.map_or_else(tokens, text::dollars))
}
