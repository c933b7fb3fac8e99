//! Where branches meet again.

use std::collections::{HashMap, HashSet, VecDeque};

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

/// Where the node's branches meet, if it starts any. An ordinary node does if its edges are
/// undecided, and their join is neither an exit nor one of their targets.
pub(super) fn of(pipeline: &Pipeline, node: &Node) -> Option<NodeId> {
    let leads_on = |edge| pipeline.target(edge).is_some_and(|next| next.kind != NodeKind::Exit);
    let is_apart =
        |join: &&Node| join.kind != NodeKind::Exit && node.edges.iter().all(|it| it.to != join.id);
    let join = match node.kind {
        NodeKind::Parallel => find(pipeline, node),
        // Its edges are a person's choices.
        NodeKind::Human => None,
        _ if is_undecided(&node.edges.iter().collect::<Vec<_>>())
            && node.edges.iter().all(leads_on) =>
        {
            find(pipeline, node).filter(is_apart)
        }
        _ => None,
    };
    join.map(|join| join.id.clone())
}

/// The nearest node that every branch reaches by edges that a success can take.
fn find<'a>(pipeline: &'a Pipeline, fan_out: &'a Node) -> Option<&'a Node> {
    let edges = || fan_out.edges.iter().filter(|edge| !edge.is_for_failure());
    let mut branches = edges().map(|edge| distances(pipeline, &edge.to, &fan_out.id));
    let mut common = branches.next()?;
    for branch in branches {
        common.retain(|id, farthest| {
            branch.get(id).inspect(|&&distance| *farthest = distance.max(*farthest)).is_some()
        });
    }
    // A lone branch reaches its own first node first, and would have no steps.
    let is_lone = edges().count() == 1;
    let nodes = common
        .into_iter()
        .filter_map(|(id, distance)| Some((pipeline.node(id.as_str())?, distance)));
    let nearest = nodes.min_by_key(|(node, distance)| {
        let is_other = node.kind != NodeKind::FanIn;
        (is_lone && is_other, *distance, is_other, pipeline.index.get(&node.id))
    });
    Some(nearest?.0)
}

/// The first step after the fan-out's join that a branch can also come to without passing the join.
pub(super) fn bypass<'a>(pipeline: &'a Pipeline, fan_out: &'a Node) -> Option<&'a NodeId> {
    let join = fan_out.join.as_ref()?;
    let entries = fan_out.edges.iter().filter(|edge| !edge.is_for_failure()).map(|edge| &edge.to);
    let (mut inside, mut queue) =
        (HashSet::from([join, &fan_out.id]), VecDeque::from_iter(entries.clone()));
    // A loop from the join back into a branch is no way round it.
    let own: HashSet<_> =
        entries.flat_map(|entry| distances(pipeline, entry, join).into_keys()).collect();
    let after = distances(pipeline, join, &fan_out.id);
    while let Some(id) = queue.pop_front() {
        let Some(node) = pipeline.node(id.as_str()).filter(|_| inside.insert(id)) else { continue };
        if node.kind.works() && after.contains_key(id) && !own.contains(id) {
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
    /// Whether its condition is one that a success cannot meet.
    pub fn is_for_failure(&self) -> bool {
        let condition = self.condition.as_ref();
        condition.is_some_and(|test| test.tests_for_failure() && !test.tests_for_success())
    }
}
