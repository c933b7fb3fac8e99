//! Where a run has been and what it has used, by node, edge and model.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use super::responses::{CallTotals, Costs, ModelCost, NodeCost};
use crate::model::{Event, FanOut, NodeId, ScopeId, Status, StepId, Usage};

/// Every node here is identified by its full name, such as `parent/child`.
#[derive(Default)]
pub(crate) struct Trace {
    /// Each node's latest outcome.
    pub(super) outcomes: HashMap<NodeId, Status>,
    /// Each scope's step that has started and not ended.
    pub(super) open_steps: HashMap<ScopeId, StepId>,
    /// The scope in which each node last started.
    pub(super) last_scopes: HashMap<NodeId, ScopeId>,
    /// How often each edge was taken, by its source node and its index among that node's edges.
    pub(super) edge_counts: HashMap<(NodeId, usize), u32>,
    /// How often the run moved without an edge: to a retry target, or back from an exit.
    pub(super) jump_counts: BTreeMap<(NodeId, NodeId), u32>,
    node_totals: BTreeMap<NodeId, CallTotals>,
    model_totals: BTreeMap<String, CallTotals>,
    /// The model of each scope's open agent turn, because `Event::Spent` does not name a model.
    open_turn_models: HashMap<ScopeId, String>,
    /// The prefix of the node names in each scope: `parent/` in a child pipeline.
    prefixes: HashMap<ScopeId, String>,
    /// Each scope's latest fan-out.
    fan_outs: HashMap<ScopeId, Arc<FanOut>>,
}

impl Trace {
    pub fn add(&mut self, event: &Event) {
        match event {
            Event::StepStarted(started) => {
                let step = &started.step;
                self.prefixes.entry(step.scope).or_insert_with(|| step.within.clone());
                self.open_steps.insert(step.scope, step.clone());
                self.last_scopes.insert(step.name(), step.scope);
            }
            Event::StepEnded(ended) => {
                self.open_steps.remove(&ended.step.scope);
                self.outcomes.insert(ended.step.name(), ended.outcome.status.clone());
            }
            Event::FannedOut(fan_out) => {
                self.fan_outs.insert(fan_out.scope, fan_out.clone());
            }
            Event::ScopeOpened { parent, node, member, .. } => {
                let fan_out = self.fan_outs.get(parent);
                if let Some(edge) = fan_out.and_then(|it| it.members.get(*member)?.edge) {
                    self.count_edge(*parent, node, edge);
                }
            }
            Event::Routed { scope, node, edge: Some(edge), .. } => {
                self.count_edge(*scope, node, *edge)
            }
            Event::Routed { scope, node, to, .. }
            | Event::GoalGateUnmet { scope, node, to, .. } => {
                let jump = (self.full_name(*scope, node), self.full_name(*scope, to));
                *self.jump_counts.entry(jump).or_default() += 1;
            }
            Event::TurnBegun { step, so_far } => {
                self.open_turn_models.insert(step.scope, so_far.model.clone());
                self.add_usage(step, so_far.model.clone(), event);
            }
            Event::AgentTurn(turn) => self.add_usage(&turn.step, turn.model.clone(), event),
            Event::RequestFailed(request) => {
                self.add_usage(&request.step, request.model.clone(), event)
            }
            Event::Spent { step, .. } => {
                let model = self.open_turn_models.get(&step.scope).cloned().unwrap_or_default();
                self.add_usage(step, model, event)
            }
            _ => {}
        }
    }

    pub(super) fn full_name(&self, scope: ScopeId, node: &NodeId) -> NodeId {
        node.within(self.prefixes.get(&scope).map_or("", String::as_str))
    }

    fn count_edge(&mut self, scope: ScopeId, node: &NodeId, edge: usize) {
        *self.edge_counts.entry((self.full_name(scope, node), edge)).or_default() += 1;
    }

    fn add_usage(&mut self, step: &StepId, model: String, event: &Event) {
        let node_totals = self.node_totals.entry(step.name()).or_default();
        let model_totals = self.model_totals.entry(model).or_default();
        for totals in [node_totals, model_totals] {
            totals.calls += u64::from(matches!(event, Event::AgentTurn(_)));
            totals.usage.add(&event.spent());
        }
    }

    /// A node's usage, including that of its child pipeline.
    pub(super) fn usage_of(&self, node: &NodeId) -> Usage {
        let prefix = NodeId::from(format!("{node}/").as_str());
        let child_totals = (self.node_totals.range::<NodeId, _>(&prefix..))
            .take_while(|(name, _)| name.as_str().starts_with(prefix.as_str()))
            .map(|(_, totals)| totals);
        let mut usage = Usage::default();
        for totals in child_totals.chain(self.node_totals.get(node)) {
            usage.add(&totals.usage);
        }
        usage
    }

    /// The source and target of each move that followed no edge.
    pub fn jumps(&self) -> BTreeSet<(NodeId, NodeId)> {
        self.jump_counts.keys().cloned().collect()
    }

    pub fn costs(&self, total: Usage) -> Costs {
        let mut nodes: Vec<_> = (self.node_totals.iter())
            .map(|(node, &totals)| NodeCost { node: node.clone(), totals })
            .collect();
        let mut models: Vec<_> = (self.model_totals.iter())
            .map(|(model, &totals)| ModelCost { model: model.clone(), totals })
            .collect();
        nodes.sort_by(|a, b| most_expensive_first(&a.totals.usage, &b.totals.usage));
        models.sort_by(|a, b| most_expensive_first(&a.totals.usage, &b.totals.usage));
        Costs { total, nodes, models }
    }
}

/// An unknown cost sorts before every known one. Tokens break a tie.
fn most_expensive_first(a: &Usage, b: &Usage) -> Ordering {
    let cost = |usage: &Usage| usage.cost_usd.unwrap_or(f64::INFINITY);
    cost(b).total_cmp(&cost(a)).then(b.tokens().cmp(&a.tokens()))
}
