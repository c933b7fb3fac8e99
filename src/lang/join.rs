//! Finds the join of each fan-out: the node where its parallel branches meet.

use std::collections::{HashMap, HashSet, VecDeque};

use super::graph::Graph;
use super::quota::Quota;
use crate::model::{Edge, Finding, Node, NodeId, NodeType, Pipeline};

/// Whether the edges lead to different nodes and only alphabetical order could choose among them.
pub(super) fn is_undecided(edges: &[&Edge]) -> bool {
    let [first, rest @ ..] = edges else { return false };
    rest.iter().any(|edge| edge.to != first.to)
        && edges.iter().all(|edge| {
            edge.is_plain()
                && edge.label.is_none()
                && edge.max_visits == 0
                && edge.weight == first.weight
        })
}

/// Sets `Node::join` on each node that starts parallel branches.
pub(super) fn assign(
    pipeline: &mut Pipeline,
    graph: &Graph,
    steps: &mut Quota,
) -> Result<(), Finding> {
    for (at, written) in graph.nodes.iter().enumerate() {
        let mut spend = |amount| steps.spend(amount, written.span);
        pipeline.nodes[at].join = join_of(pipeline, &pipeline.nodes[at], &mut spend)?;
    }
    Ok(())
}

/// Charges the edges that a search followed to a quota, and fails when it is used up.
type Spend<'a> = &'a mut dyn FnMut(usize) -> Result<(), Finding>;

/// The node's join, if it starts parallel branches. An ordinary node starts them if its edges are
/// undecided and their join is neither an exit nor one of their targets.
fn join_of(pipeline: &Pipeline, node: &Node, spend: Spend) -> Result<Option<NodeId>, Finding> {
    let leads_to_a_step =
        |edge| pipeline.target(edge).is_some_and(|next| next.node_type() != NodeType::Exit);
    let is_apart = |join: &&Node| {
        join.node_type() != NodeType::Exit && node.edges.iter().all(|it| it.to != join.id)
    };
    let join = match node.node_type() {
        NodeType::Parallel => find(pipeline, node, spend)?,
        // A gate's edges are choices for a person.
        NodeType::Human => None,
        _ if is_undecided(&node.edges.iter().collect::<Vec<_>>())
            && node.edges.iter().all(leads_to_a_step) =>
        {
            find(pipeline, node, spend)?.filter(is_apart)
        }
        _ => None,
    };
    Ok(join.map(|join| join.id.clone()))
}

/// The nearest node that every parallel branch reaches by edges that a success can take.
fn find<'a>(
    pipeline: &'a Pipeline,
    fan_out: &'a Node,
    spend: Spend,
) -> Result<Option<&'a Node>, Finding> {
    let edges = || fan_out.edges.iter().filter(|edge| !edge.is_for_failure());
    let mut branches = edges().map(|edge| {
        let reached = distances(pipeline, &edge.to, &fan_out.id);
        let nodes = reached.keys().filter_map(|id| pipeline.node(id.as_str()));
        spend(nodes.map(|node| node.edges.len()).sum()).map(|()| reached)
    });
    let Some(mut common) = branches.next().transpose()? else { return Ok(None) };
    for branch in branches {
        let branch = branch?;
        common.retain(|id, farthest| {
            branch.get(id).inspect(|&&distance| *farthest = distance.max(*farthest)).is_some()
        });
    }
    // A single branch would join at its own first node and have no steps, so prefer a fan-in node.
    let is_lone = edges().count() == 1;
    let nodes = common
        .into_iter()
        .filter_map(|(id, distance)| Some((pipeline.node(id.as_str())?, distance)));
    let nearest = nodes.min_by_key(|(node, distance)| {
        let is_other = node.node_type() != NodeType::FanIn;
        (is_lone && is_other, *distance, is_other, pipeline.index.get(&node.id))
    });
    Ok(nearest.map(|(node, _)| node))
}

/// The first step after the join that a parallel branch can also reach without passing the join.
pub(super) fn bypass<'a>(pipeline: &'a Pipeline, fan_out: &'a Node) -> Option<&'a NodeId> {
    let join = fan_out.join.as_ref()?;
    let entries = fan_out.edges.iter().filter(|edge| !edge.is_for_failure()).map(|edge| &edge.to);
    let (mut inside, mut queue) =
        (HashSet::from([join, &fan_out.id]), VecDeque::from_iter(entries.clone()));
    // A loop from the join back into a parallel branch does not bypass the join.
    let own: HashSet<_> =
        entries.flat_map(|entry| distances(pipeline, entry, join).into_keys()).collect();
    let after = distances(pipeline, join, &fan_out.id);
    while let Some(id) = queue.pop_front() {
        let Some(node) = pipeline.node(id.as_str()) else { continue };
        if !inside.insert(id) {
            continue;
        }
        if node.node_type().does_work() && after.contains_key(id) && !own.contains(id) {
            return Some(id);
        }
        queue.extend(node.edges.iter().map(|edge| &edge.to).chain(&node.retry_targets));
    }
    None
}

fn distances<'a>(
    pipeline: &'a Pipeline,
    from: &'a NodeId,
    barrier: &NodeId,
) -> HashMap<&'a NodeId, usize> {
    let mut distances = HashMap::new();
    let mut queue = VecDeque::from([(from, 0)]);
    while let Some((id, distance)) = queue.pop_front() {
        if id == barrier || distances.contains_key(id) {
            continue;
        }
        distances.insert(id, distance);
        let edges = pipeline.node(id.as_str()).into_iter().flat_map(|node| &node.edges);
        queue.extend(edges.filter(|e| !e.is_for_failure()).map(|edge| (&edge.to, distance + 1)));
    }
    distances
}

impl Edge {
    /// Whether the edge's condition tests for failure and not for success.
    pub fn is_for_failure(&self) -> bool {
        let condition = self.condition.as_ref();
        condition.is_some_and(|test| test.tests_for_failure() && !test.tests_for_success())
    }
}
