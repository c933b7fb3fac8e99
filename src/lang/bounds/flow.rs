//! The control-flow graph of a pipeline, and a bound on the visits to each node.

use std::collections::{BTreeSet, HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use crate::model::{Node, NodeId, NodeType, Pipeline};

/// Every round of refinement gives a valid bound, and most loops need only a few rounds.
const MAX_ROUNDS: usize = 64;

/// For each node index: the nodes that it leads to, and how often each move can be made.
pub(super) struct Flow(Vec<Vec<(usize, f64)>>);

impl Flow {
    /// A fan-out leads straight to its join, because its parallel branches are separate scopes.
    pub fn of(pipeline: &Pipeline) -> Self {
        let indexes = |ids: &[NodeId]| {
            ids.iter().filter_map(|id| pipeline.index.get(id).copied()).collect::<Vec<_>>()
        };
        let jumps_of = |node: &Node| {
            let of_the_graph = if node.goal_gate { pipeline.retry_targets.as_slice() } else { &[] };
            [indexes(&node.retry_targets), indexes(of_the_graph)].concat()
        };
        let gate_retry_targets: BTreeSet<_> =
            pipeline.nodes.iter().filter(|it| it.goal_gate).flat_map(jumps_of).collect();
        let moves = pipeline.nodes.iter().map(|node| {
            let edges =
                node.edges.iter().filter(|edge| node.join.is_none() || edge.is_for_failure());
            let most = |limit: u32| if limit == 0 { f64::INFINITY } else { limit.into() };
            let edges = edges
                .filter_map(|edge| Some((*pipeline.index.get(&edge.to)?, most(edge.max_visits))));
            let mut others = indexes(node.join.as_slice());
            if node.is_good_exit() {
                others.extend(&gate_retry_targets);
            }
            edges.chain(others.into_iter().map(|at| (at, f64::INFINITY))).collect()
        });
        let mut flow = Self(moves.collect());

        // A conditional node that routes a step's failure may jump to that step's retry target.
        let forwards_outcome = |at: &usize| {
            matches!(
                pipeline.nodes[*at].node_type(),
                NodeType::Conditional | NodeType::FanIn | NodeType::Exit
            )
        };
        let mut jumps: Vec<BTreeSet<_>> =
            pipeline.nodes.iter().map(|node| jumps_of(node).into_iter().collect()).collect();
        let mut waiting: Vec<_> = (0..jumps.len()).filter(|&at| !jumps[at].is_empty()).collect();
        while let Some(at) = waiting.pop() {
            let own = jumps[at].clone();
            for next in flow.successors(at).chain(own.iter().copied()).filter(forwards_outcome) {
                if !own.is_subset(&jumps[next]) {
                    jumps[next].extend(&own);
                    waiting.push(next);
                }
            }
        }
        for (at, targets) in jumps
            .into_iter()
            .enumerate()
            .filter(|(at, _)| pipeline.nodes[*at].node_type() != NodeType::Exit)
        {
            flow.0[at].extend(targets.into_iter().map(|to| (to, f64::INFINITY)));
        }
        flow
    }

    pub fn successors(&self, at: usize) -> impl Iterator<Item = usize> {
        self.0[at].iter().map(|(to, _)| *to)
    }

    /// The strongly connected components reachable from `entry`, in reverse topological order.
    pub fn components_from(&self, entry: usize, ends: &[usize]) -> Vec<Vec<usize>> {
        let (mut graph, mut waiting) = (DiGraphMap::<usize, ()>::new(), Vec::new());
        if !ends.contains(&entry) {
            waiting.push(graph.add_node(entry));
        }
        while let Some(at) = waiting.pop() {
            for next in self.successors(at).filter(|next| !ends.contains(next)) {
                if !graph.contains_node(next) {
                    waiting.push(next);
                }
                graph.add_edge(at, next, ());
            }
        }
        kosaraju_scc(&graph)
    }

    /// The nodes at which a scope can enter their component.
    pub fn entered(&self, components: &[Vec<usize>], entry: usize) -> HashSet<usize> {
        let component_of: HashMap<_, _> = components
            .iter()
            .enumerate()
            .flat_map(|(component, all)| all.iter().map(move |&at| (at, component)))
            .collect();
        let crossing = component_of.iter().flat_map(|(&at, component)| {
            self.successors(at).filter(|next| component_of.get(next) != Some(component))
        });
        crossing.chain([entry]).collect()
    }

    pub fn is_a_loop(&self, component: &[usize]) -> bool {
        component.len() > 1
            || component.iter().any(|&at| self.successors(at).any(|next| next == at))
    }

    /// Bounds the visits to each node of a component. A scope enters and leaves a component once,
    /// so every further visit needs a move from within the component and a move back into it.
    pub fn visits(
        &self,
        component: &[usize],
        entered: &HashSet<usize>,
        limit: impl Fn(usize) -> f64,
    ) -> Vec<f64> {
        let inside: HashMap<_, _> =
            component.iter().enumerate().map(|(index, &at)| (at, index)).collect();
        let mut moves = HashMap::<_, f64>::new();
        for (from, &at) in component.iter().enumerate() {
            for (to, most) in
                self.0[at].iter().filter_map(|(to, most)| Some((*inside.get(to)?, most)))
            {
                *moves.entry((from, to)).or_default() += most;
            }
        }
        let mut counts: Vec<_> = component.iter().map(|&at| limit(at)).collect();
        for _ in 0..MAX_ROUNDS {
            let mut arriving: Vec<f64> =
                component.iter().map(|at| u8::from(entered.contains(at)).into()).collect();
            let mut leaving = vec![1.0; component.len()];
            for (&(from, to), most) in &moves {
                let made = most.min(counts[from]).min(counts[to]);
                arriving[to] += made;
                leaving[from] += made;
            }
            let lower: Vec<_> = (0..component.len())
                .map(|at| counts[at].min(arriving[at]).min(leaving[at]))
                .collect();
            if std::mem::replace(&mut counts, lower) == counts {
                break;
            }
        }
        counts
    }
}
