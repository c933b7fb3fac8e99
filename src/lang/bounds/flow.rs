//! Every move that a walk can make, and how often it can come to each node.

use std::collections::{BTreeSet, HashMap, HashSet};

use petgraph::algo::kosaraju_scc;
use petgraph::graphmap::DiGraphMap;

use crate::model::{Node, NodeId, NodeKind, Pipeline};

/// Each round gives a sound bound, and few loops need more than some.
const MOST_ROUNDS: usize = 64;

/// By the nodes' places: where each leads, and how often that move can be made.
pub(super) struct Flow(Vec<Vec<(usize, f64)>>);

impl Flow {
    /// A fan-out leads to its join. Its branches are walks of their own.
    pub fn of(pipeline: &Pipeline) -> Self {
        let places = |ids: &[NodeId]| {
            ids.iter().filter_map(|id| pipeline.index.get(id).copied()).collect::<Vec<_>>()
        };
        let jumps_of = |node: &Node| {
            let of_the_graph = if node.goal_gate { pipeline.retry_targets.as_slice() } else { &[] };
            [places(&node.retry_targets), places(of_the_graph)].concat()
        };
        let turned_back: BTreeSet<_> =
            pipeline.nodes.iter().filter(|it| it.goal_gate).flat_map(jumps_of).collect();
        let moves = pipeline.nodes.iter().map(|node| {
            let edges =
                node.edges.iter().filter(|edge| node.join.is_none() || edge.is_for_failure());
            let most = |limit: u32| if limit == 0 { f64::INFINITY } else { limit.into() };
            let edges = edges
                .filter_map(|edge| Some((*pipeline.index.get(&edge.to)?, most(edge.max_visits))));
            let others = places(node.join.as_slice())
                .into_iter()
                .chain(turned_back.iter().copied().filter(|_| node.is_good_exit()));
            edges.chain(others.map(|at| (at, f64::INFINITY))).collect()
        });
        let mut flow = Self(moves.collect());

        // A diamond that routes a step's failure may jump to that step's retry target.
        let passes_it_on = |at: &usize| {
            matches!(
                pipeline.nodes[*at].kind,
                NodeKind::Conditional | NodeKind::FanIn | NodeKind::Exit
            )
        };
        let mut jumps: Vec<BTreeSet<_>> =
            pipeline.nodes.iter().map(|node| jumps_of(node).into_iter().collect()).collect();
        let mut waiting: Vec<_> = (0..jumps.len()).filter(|&at| !jumps[at].is_empty()).collect();
        while let Some(at) = waiting.pop() {
            let own = jumps[at].clone();
            for next in flow.successors(at).chain(own.iter().copied()).filter(passes_it_on) {
                if !own.is_subset(&jumps[next]) {
                    jumps[next].extend(&own);
                    waiting.push(next);
                }
            }
        }
        for (at, targets) in jumps
            .into_iter()
            .enumerate()
            .filter(|(at, _)| pipeline.nodes[*at].kind != NodeKind::Exit)
        {
            flow.0[at].extend(targets.into_iter().map(|to| (to, f64::INFINITY)));
        }
        flow
    }

    pub fn successors(&self, at: usize) -> impl Iterator<Item = usize> {
        self.0[at].iter().map(|(to, _)| *to)
    }

    /// The sets of nodes that all lead to one another, each after those that it leads to.
    pub fn parts_from(&self, entry: usize, ends: &[usize]) -> Vec<Vec<usize>> {
        let (mut graph, mut waiting) = (DiGraphMap::<usize, ()>::new(), Vec::new());
        waiting.extend((!ends.contains(&entry)).then(|| graph.add_node(entry)));
        while let Some(at) = waiting.pop() {
            for next in self.successors(at).filter(|next| !ends.contains(next)) {
                waiting.extend((!graph.contains_node(next)).then_some(next));
                graph.add_edge(at, next, ());
            }
        }
        kosaraju_scc(&graph)
    }

    /// The nodes at which a walk can come into their parts.
    pub fn entered(&self, parts: &[Vec<usize>], entry: usize) -> HashSet<usize> {
        let part_of: HashMap<_, _> = parts
            .iter()
            .enumerate()
            .flat_map(|(part, all)| all.iter().map(move |&at| (at, part)))
            .collect();
        let crossing = part_of.iter().flat_map(|(&at, part)| {
            self.successors(at).filter(|next| part_of.get(next) != Some(part))
        });
        crossing.chain([entry]).collect()
    }

    pub fn is_a_loop(&self, part: &[usize]) -> bool {
        part.len() > 1 || part.iter().any(|&at| self.successors(at).any(|next| next == at))
    }

    /// A walk enters a part once and leaves it once, so a node's other visits each need a move in
    /// from the part, and a move out to it.
    pub fn visits(
        &self,
        part: &[usize],
        entered: &HashSet<usize>,
        limit: impl Fn(usize) -> f64,
    ) -> Vec<f64> {
        let inside: HashMap<_, _> =
            part.iter().enumerate().map(|(place, &at)| (at, place)).collect();
        let mut moves = HashMap::<_, f64>::new();
        for (from, &at) in part.iter().enumerate() {
            for (to, most) in
                self.0[at].iter().filter_map(|(to, most)| Some((*inside.get(to)?, most)))
            {
                *moves.entry((from, to)).or_default() += most;
            }
        }
        let mut counts: Vec<_> = part.iter().map(|&at| limit(at)).collect();
        for _ in 0..MOST_ROUNDS {
            let mut arriving: Vec<f64> =
                part.iter().map(|at| u8::from(entered.contains(at)).into()).collect();
            let mut leaving = vec![1.0; part.len()];
            for (&(from, to), most) in &moves {
                let made = most.min(counts[from]).min(counts[to]);
                arriving[to] += made;
                leaving[from] += made;
            }
            let lower: Vec<_> =
                (0..part.len()).map(|at| counts[at].min(arriving[at]).min(leaving[at])).collect();
            if std::mem::replace(&mut counts, lower) == counts {
                break;
            }
        }
        counts
    }
}
