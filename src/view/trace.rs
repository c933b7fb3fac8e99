//! Where a run has been and what it has used, by node, edge and model.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use serde_json::{Value, json};

use crate::model::{Event, Fork, NodeId, ScopeId, Status, StepId, Usage};

/// Nodes go by their full names.
#[derive(Default)]
pub(crate) struct Trace {
    pub(super) outcomes: HashMap<NodeId, Status>,
    /// Each scope's step that has started and not ended.
    pub(super) open: HashMap<ScopeId, StepId>,
    /// Where each node last began.
    pub(super) last_scopes: HashMap<NodeId, ScopeId>,
    /// How often each was taken, by its node and its place among that node's.
    pub(super) edges: HashMap<(NodeId, usize), u32>,
    /// The same for moves that no edge stands for: to a retry target, or back from an exit.
    pub(super) jumps: BTreeMap<(NodeId, NodeId), u32>,
    nodes: BTreeMap<NodeId, Spending>,
    models: BTreeMap<String, Spending>,
    /// Of each open turn, because a `Spent` does not name it.
    model_of: HashMap<ScopeId, String>,
    prefixes: HashMap<ScopeId, String>,
    forks: HashMap<ScopeId, Arc<Fork>>,
}

#[derive(Default)]
struct Spending {
    calls: u64,
    usage: Usage,
}

impl Trace {
    pub fn add(&mut self, event: &Event) {
        match event {
            Event::StepStarted(started) => {
                self.prefixes
                    .entry(started.step.scope)
                    .or_insert_with(|| started.step.within.clone());
                self.open.insert(started.step.scope, started.step.clone());
                self.last_scopes.insert(started.step.name(), started.step.scope);
            }
            Event::StepEnded(ended) => {
                self.open.remove(&ended.step.scope);
                self.outcomes.insert(ended.step.name(), ended.outcome.status.clone());
            }
            Event::Forked(fork) => _ = self.forks.insert(fork.scope, fork.clone()),
            Event::ScopeOpened { parent, node, member, .. } => {
                let edge = self.forks.get(parent).and_then(|fork| fork.members.get(*member)?.edge);
                edge.into_iter().for_each(|edge| self.take(*parent, node, edge));
            }
            Event::Routed { scope, node, edge: Some(edge), .. } => self.take(*scope, node, *edge),
            Event::Routed { scope, node, to, .. } | Event::TurnedBack { scope, node, to, .. } => {
                let ends = (self.name(*scope, node), self.name(*scope, to));
                *self.jumps.entry(ends).or_default() += 1;
            }
            Event::TurnBegun { step, so_far } => {
                self.model_of.insert(step.scope, so_far.model.clone());
                self.spend(step, so_far.model.clone(), event);
            }
            Event::AgentTurn(turn) => self.spend(&turn.step, turn.model.clone(), event),
            Event::RequestFailed(it) => self.spend(&it.step, it.model.clone(), event),
            Event::Spent { step, .. } => {
                self.spend(step, self.model_of.get(&step.scope).cloned().unwrap_or_default(), event)
            }
            _ => {}
        }
    }

    pub(super) fn name(&self, scope: ScopeId, node: &NodeId) -> NodeId {
        node.within(self.prefixes.get(&scope).map_or("", String::as_str))
    }

    fn take(&mut self, scope: ScopeId, node: &NodeId, edge: usize) {
        *self.edges.entry((self.name(scope, node), edge)).or_default() += 1;
    }

    fn spend(&mut self, step: &StepId, model: String, event: &Event) {
        for it in
            [self.nodes.entry(step.name()).or_default(), self.models.entry(model).or_default()]
        {
            it.calls += u64::from(matches!(event, Event::AgentTurn(_)));
            it.usage.add(&event.spent());
        }
    }

    /// With that of its child pipeline.
    pub(super) fn usage_of(&self, node: &NodeId) -> Usage {
        let inside = NodeId::from("").within(&format!("{node}/"));
        let of_child = self.nodes.range::<NodeId, _>(&inside..);
        let of_child = of_child.take_while(|(name, _)| name.as_str().starts_with(inside.as_str()));
        let mut usage = Usage::default();
        of_child.map(|(_, it)| it).chain(self.nodes.get(node)).for_each(|it| usage.add(&it.usage));
        usage
    }

    pub fn jumps(&self) -> BTreeSet<(NodeId, NodeId)> {
        self.jumps.keys().cloned().collect()
    }

    /// The dearest first.
    pub fn costs(&self, total: Usage) -> Value {
        let rows = |column: &str, mut rows: Vec<(&str, &Spending)>| -> Value {
            let cost = |it: &Spending| it.usage.cost_usd.unwrap_or(f64::INFINITY);
            rows.sort_by(|(_, a), (_, b)| {
                cost(b).total_cmp(&cost(a)).then(b.usage.tokens().cmp(&a.usage.tokens()))
            });
            rows.iter()
                .map(|(name, it)| json!({column: name, "calls": it.calls, "usage": it.usage}))
                .collect()
        };
        let nodes = self.nodes.iter().map(|(name, it)| (name.as_str(), it)).collect();
        let models = self.models.iter().map(|(name, it)| (name.as_str(), it)).collect();
        json!({"total": total, "nodes": rows("node", nodes), "models": rows("model", models)})
    }
}
