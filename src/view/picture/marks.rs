//! What a run puts on its pipeline's picture.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use crate::machine::State;
use crate::model::{NodeId, RunId, RunStatus, Status, StepId, Usage, text};
use crate::view::{Summary, Trace};

pub(crate) struct Marks<'a> {
    pub(super) caption: String,
    pub(super) trace: &'a Trace,
    pub(super) visits: HashMap<NodeId, usize>,
    /// Those that outrank the node's latest outcome.
    standings: HashMap<NodeId, Standing>,
}

/// In the order that one outranks another, where a node has several steps at once.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Standing {
    Unvisited,
    Passed,
    Partial,
    Stopped,
    Failed,
    Running,
    Waiting,
}

impl Standing {
    /// Its class, and a sign for those who cannot tell the colours apart.
    pub fn look(self) -> (&'static str, &'static str) {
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

impl<'a> Marks<'a> {
    pub fn new(run: &RunId, summary: &Summary, state: &State, trace: &'a Trace) -> Self {
        let (mut visits, mut standings) = (HashMap::new(), HashMap::new());
        state.path().for_each(|node| *visits.entry(node.clone()).or_default() += 1);
        let mut stand = |node: NodeId, standing: Standing| {
            let known = standings.entry(node).or_insert(standing);
            *known = standing.max(*known);
        };
        let items = trace.open.values().filter(|step| step.item.is_some());
        let lists: HashSet<_> = items.map(StepId::name).collect();
        // `resume` takes these up again with no new start.
        let again = state.leading().filter(|it| trace.open.get(&it.scope) != Some(it));
        for step in trace.open.values().chain(again.filter(|_| !state.has_ended())) {
            let is_running = summary.status == RunStatus::Running && state.is_active(step);
            let is_the_latest = trace.last_scopes.get(&step.name()) == Some(&step.scope);
            if is_the_latest || state.is_in_an_open_scope(step) {
                stand(step.name(), if is_running { Standing::Running } else { Standing::Stopped });
            }
            // A `for_each` is open for as long as its items are, and they are its visits.
            if step.item.is_some() || !lists.contains(&step.name()) {
                *visits.entry(step.name()).or_default() += 1;
            }
        }
        for (step, _) in state.questions().filter(|_| !state.has_ended()) {
            let parents = step.within.match_indices('/').map(|(end, _)| step.within[..end].into());
            parents.chain([step.name()]).for_each(|node| stand(node, Standing::Waiting));
        }
        summary.failure.iter().for_each(|it| stand(it.node.clone(), Standing::Failed));
        let elapsed = text::duration(Duration::from_millis(summary.elapsed_ms));
        let facts = [format!("run {run}"), summary.status.to_string(), elapsed];
        let facts =
            facts.into_iter().chain(spent(&summary.usage)).chain(summary.mode().map(str::to_owned));
        Self { caption: facts.collect::<Vec<_>>().join(" · "), trace, visits, standings }
    }

    /// With the word of its latest outcome, if it rests on that.
    pub(super) fn standing(&self, node: &NodeId) -> (Standing, Option<&Status>) {
        if let Some(standing) = self.standings.get(node) {
            return (*standing, None);
        }
        let outcome = self.trace.outcomes.get(node);
        let standing = match outcome {
            None => Standing::Unvisited,
            Some(Status::Success) => Standing::Passed,
            Some(Status::Fail) => Standing::Failed,
            Some(_) => Standing::Partial,
        };
        (standing, outcome)
    }
}

/// Its cost, or its tokens where the cost is unknown; nothing if no model was called.
pub(super) fn spent(usage: &Usage) -> Option<String> {
    let tokens = || text::count(usize::try_from(usage.tokens()).unwrap_or(usize::MAX), "token");
    (usage.tokens() > 0).then(|| usage.cost_usd.map_or_else(tokens, text::dollars))
}
