//! Goal gates that a run can succeed without. One that never ran holds nothing back.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use crate::model::{ErrorPolicy, Node, NodeId, NodeKind, Pipeline};

/// Deeper fan-outs are followed edge by edge, as if one branch ran.
const DEEPEST: usize = 4;

/// Each such gate, with a shortest path from the start to a good exit that goes round it.
pub(crate) fn ways_round_gates(pipeline: &Pipeline) -> Vec<(&NodeId, Vec<&NodeId>)> {
    let gates = pipeline.nodes.iter().filter(|node| node.goal_gate);
    let ways = gates.filter_map(|gate| {
        Some((&gate.id, Search { pipeline, gate }.way(&pipeline.start, None, 0)?))
    });
    ways.collect()
}

struct Search<'a> {
    pipeline: &'a Pipeline,
    gate: &'a Node,
}

impl<'a> Search<'a> {
    /// To a good exit or, in a branch, to its `join`. A place is a node, and whether a `fail` arrives at it.
    fn way(
        &self,
        from: &'a NodeId,
        join: Option<&NodeId>,
        depth: usize,
    ) -> Option<Vec<&'a NodeId>> {
        let (mut came_from, mut queue) =
            (HashMap::from([((from, false), None)]), VecDeque::from([(from, false)]));
        while let Some(place @ (id, is_failing)) = queue.pop_front() {
            let Some(node) = self.pipeline.node(id.as_str()) else { continue };
            let is_an_end = Some(id) == join || node.is_good_exit();
            if is_an_end && (!is_failing || node.exit_code == Some(0)) {
                let places = std::iter::successors(Some(place), |place| came_from[place]);
                let mut path: Vec<_> = places.map(|(id, _)| id).collect();
                path.reverse();
                return Some(path);
            }
            for next in self
                .moves(node, is_failing, depth)
                .into_iter()
                .filter(|_| !is_an_end && *id != self.gate.id)
            {
                if let Entry::Vacant(way) = came_from.entry(next) {
                    way.insert(Some(place));
                    queue.push_back(next);
                }
            }
        }
        None
    }

    fn moves(&self, node: &'a Node, is_failing: bool, depth: usize) -> Vec<(&'a NodeId, bool)> {
        let is_excused = node.continue_on_failure.unwrap_or(self.pipeline.continue_on_failure);
        // A diamond has no outcome of its own.
        let passes_it_on = node.kind == NodeKind::Conditional;
        let may_fail = is_failing || !passes_it_on;
        let join = node.join.as_ref().filter(|_| depth < DEEPEST);
        let edges = node.edges.iter().filter_map(|edge| match edge.is_for_failure() {
            true => may_fail.then_some((&edge.to, !is_excused)),
            false => {
                join.is_none().then_some((&edge.to, passes_it_on && is_failing && !is_excused))
            }
        });
        let jumps = node.retry_targets.iter().filter(|_| may_fail).map(|to| (to, !is_excused));
        let joined = join.filter(|join| self.can_join(node, join, depth)).map(|join| (join, false));
        edges.chain(jumps).chain(joined).collect()
    }

    fn can_join(&self, fan_out: &'a Node, join: &NodeId, depth: usize) -> bool {
        let rules = fan_out.group.or(self
            .pipeline
            .node(join.as_str())
            .map(|it| it.group)
            .unwrap_or_default());
        let continues = fan_out.continue_on_failure.unwrap_or(self.pipeline.continue_on_failure);
        let tolerates = continues
            || matches!(rules.error_policy, Some(ErrorPolicy::Continue | ErrorPolicy::Ignore));
        let branches = || fan_out.edges.iter().filter(|edge| !edge.is_for_failure());
        let avoids = |to| self.way(to, Some(join), depth + 1).is_some();
        match rules.needed_of(branches().count()) {
            // Where a failed branch is tolerated, one may fail before it has come to the gate.
            None => branches().all(|edge| {
                !edge.is_plain() || (tolerates && edge.to != self.gate.id) || avoids(&edge.to)
            }),
            Some(needed) => branches().filter(|edge| avoids(&edge.to)).count() >= needed,
        }
    }
}
