//! Finds goal gates that a successful run can bypass. A gate that never ran does not block an exit.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, VecDeque};

use crate::model::{ErrorPolicy, Node, NodeId, NodeType, Pipeline};

/// Deeper fan-outs are followed edge by edge, as if one branch ran.
const MAX_FAN_OUT_DEPTH: usize = 4;

/// Each gate that can be bypassed, with a shortest path from the start to a successful exit that
/// avoids it.
pub(crate) fn bypassable_gates(pipeline: &Pipeline) -> Vec<(&NodeId, Vec<&NodeId>)> {
    let gates = pipeline.nodes.iter().filter(|node| node.goal_gate);
    let bypasses = gates.filter_map(|gate| {
        Some((&gate.id, Search { pipeline, gate }.bypass(&pipeline.start, None, 0)?))
    });
    bypasses.collect()
}

struct Search<'a> {
    pipeline: &'a Pipeline,
    gate: &'a Node,
}

impl<'a> Search<'a> {
    /// A shortest path to a successful exit or, in a parallel branch, to `join`. A search state is
    /// a node and whether a `fail` arrives at it.
    fn bypass(
        &self,
        from: &'a NodeId,
        join: Option<&NodeId>,
        depth: usize,
    ) -> Option<Vec<&'a NodeId>> {
        let (mut came_from, mut queue) =
            (HashMap::from([((from, false), None)]), VecDeque::from([(from, false)]));
        while let Some(state @ (id, is_failing)) = queue.pop_front() {
            let Some(node) = self.pipeline.node(id.as_str()) else { continue };
            let is_an_end = Some(id) == join || node.is_good_exit();
            if is_an_end && (!is_failing || node.exit_code() == Some(0)) {
                let states = std::iter::successors(Some(state), |state| came_from[state]);
                let mut path: Vec<_> = states.map(|(id, _)| id).collect();
                path.reverse();
                return Some(path);
            }
            if is_an_end || *id == self.gate.id {
                continue;
            }
            for next in self.moves(node, is_failing, depth) {
                if let Entry::Vacant(bypass) = came_from.entry(next) {
                    bypass.insert(Some(state));
                    queue.push_back(next);
                }
            }
        }
        None
    }

    fn moves(&self, node: &'a Node, is_failing: bool, depth: usize) -> Vec<(&'a NodeId, bool)> {
        let continues_on_failure =
            node.continue_on_failure.unwrap_or(self.pipeline.continue_on_failure);
        // A conditional node has no outcome of its own.
        let forwards_outcome = node.node_type() == NodeType::Conditional;
        let may_fail = is_failing || !forwards_outcome;
        let join = if depth < MAX_FAN_OUT_DEPTH { node.join.as_ref() } else { None };
        let edges = node.edges.iter().filter_map(|edge| match edge.is_for_failure() {
            true => may_fail.then_some((&edge.to, !continues_on_failure)),
            false => join
                .is_none()
                .then_some((&edge.to, forwards_outcome && is_failing && !continues_on_failure)),
        });
        let retry_targets = if may_fail { node.retry_targets.as_slice() } else { &[] };
        let jumps = retry_targets.iter().map(|to| (to, !continues_on_failure));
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
        let avoids = |to| self.bypass(to, Some(join), depth + 1).is_some();
        match rules.required_passes(branches().count()) {
            // If failed branches are tolerated, a branch may fail before it reaches the gate.
            None => branches().all(|edge| {
                !edge.is_plain() || (tolerates && edge.to != self.gate.id) || avoids(&edge.to)
            }),
            Some(needed) => branches().filter(|edge| avoids(&edge.to)).count() >= needed,
        }
    }
}
