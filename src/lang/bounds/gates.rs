//! Goal gates that a run can succeed without. One that never ran holds nothing back.

use std::collections::{HashMap, VecDeque};

use crate::model::{JoinPolicy, Node, NodeId, Pipeline};

/// Each such gate, with a shortest path from the start to a good exit that goes round it.
pub(crate) fn ways_round_gates(pipeline: &Pipeline) -> Vec<(&NodeId, Vec<&NodeId>)> {
    let gates = pipeline.nodes.iter().filter(|node| node.goal_gate);
    gates
        .filter_map(|gate| Some((&gate.id, way_round(pipeline, gate, &pipeline.start, None)?)))
        .collect()
}

/// To a good exit or, in a branch, to its `join`.
fn way_round<'a>(
    pipeline: &'a Pipeline,
    gate: &Node,
    from: &'a NodeId,
    join: Option<&NodeId>,
) -> Option<Vec<&'a NodeId>> {
    let (mut came_from, mut queue) = (HashMap::from([(from, None)]), VecDeque::from([from]));
    while let Some(id) = queue.pop_front() {
        let Some(node) = pipeline.node(id.as_str()).filter(|_| *id != gate.id || Some(id) == join)
        else {
            continue;
        };
        if Some(id) == join || node.is_good_exit() {
            let mut path: Vec<_> = std::iter::successors(Some(id), |id| came_from[id]).collect();
            path.reverse();
            return Some(path);
        }
        // A failure that reaches an exit fails the run, unless the exit accepts it.
        let fails_there = |to: &NodeId| {
            pipeline.node(to.as_str()).is_some_and(|it| it.is_good_exit() && it.exit_code.is_none())
        };
        let is_whole = node.join.is_some() && join.is_none();
        let edges = node
            .edges
            .iter()
            .filter(|edge| if edge.is_for_failure() { !fails_there(&edge.to) } else { !is_whole });
        let to_the_join = node
            .join
            .as_ref()
            .filter(|join| is_whole && can_join_without(pipeline, gate, node, join));
        for next in edges.map(|edge| &edge.to).chain(&node.retry_targets).chain(to_the_join) {
            if !came_from.contains_key(next) {
                came_from.insert(next, Some(id));
                queue.push_back(next);
            }
        }
    }
    None
}

fn can_join_without(pipeline: &Pipeline, gate: &Node, fan_out: &Node, join: &NodeId) -> bool {
    let rules =
        fan_out.group.or(pipeline.node(join.as_str()).map(|it| it.group).unwrap_or_default());
    let mut branches = fan_out.edges.iter().filter(|edge| !edge.is_for_failure());
    let avoids = |to| way_round(pipeline, gate, to, Some(join)).is_some();
    match rules.join_policy {
        None | Some(JoinPolicy::WaitAll) => {
            branches.all(|edge| !edge.is_plain() || avoids(&edge.to))
        }
        Some(_) => branches.any(|edge| avoids(&edge.to)),
    }
}
