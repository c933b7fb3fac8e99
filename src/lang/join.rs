//! Where branches meet again.

use std::collections::{HashMap, VecDeque};

use crate::model::{Edge, Node, NodeId, NodeKind, Pipeline};

/// Several edges that nothing but the alphabet can choose between.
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

/// Whether an ordinary node starts branches: its edges are undecided, and their join is neither an
/// exit nor one of their targets.
pub(super) fn fans_out(pipeline: &Pipeline, node: &Node) -> bool {
    let leads_on = |edge| pipeline.target(edge).is_some_and(|next| next.kind != NodeKind::Exit);
    is_undecided(&node.edges.iter().collect::<Vec<_>>())
        && node.edges.iter().all(leads_on)
        && find(pipeline, node).is_some_and(|join| {
            join.kind != NodeKind::Exit && node.edges.iter().all(|edge| edge.to != join.id)
        })
}

/// The nearest node that every branch reaches by edges that a success can take.
fn find<'a>(pipeline: &'a Pipeline, fan_out: &'a Node) -> Option<&'a Node> {
    let mut branches = fan_out.edges.iter().map(|edge| distances(pipeline, &edge.to, &fan_out.id));
    let mut common = branches.next()?;
    for branch in branches {
        common.retain(|id, farthest| {
            branch.get(id).inspect(|&&distance| *farthest = distance.max(*farthest)).is_some()
        });
    }
    let nearest =
        common.into_iter().min_by_key(|(id, distance)| (*distance, pipeline.index.get(*id)));
    pipeline.node(nearest?.0.as_str())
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
    /// Whether its condition is one that a success cannot meet.
    pub fn is_for_failure(&self) -> bool {
        let condition = self.condition.as_ref();
        condition.is_some_and(|test| test.tests_for_failure() && !test.tests_for_success())
    }
}
