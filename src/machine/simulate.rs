//! Routes a simulation to an exit, in a graph whose conditions it cannot satisfy.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap};

use super::ScopeData;
use super::route::Route;
use crate::model::{EdgeRef, Node, NodeId, NodeType, Pipeline, RouteReason};

/// How far an exit is. The fields are in order of importance.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
struct Distance {
    ends_in_failure: bool,
    failure_edges: u32,
    steps: u32,
}

impl Distance {
    fn one_more(self, for_failure: bool) -> Self {
        let failure_edges = self.failure_edges + u32::from(for_failure);
        Self { failure_edges, steps: self.steps + 1, ..self }
    }
}

/// Each node's distance to its nearest exit.
pub(super) struct ExitDistances(HashMap<NodeId, Distance>);

/// Each node that this one can lead to, with the index of the edge (none for a retry target), and
/// whether that route is meant for failure.
fn successors(node: &Node) -> impl Iterator<Item = (&NodeId, Option<usize>, bool)> {
    let edges = node.edges.iter().enumerate();
    let edges = edges.map(|(index, edge)| (&edge.to, Some(index), edge.is_for_failure()));
    edges.chain(node.retry_targets.iter().map(|target| (target, None, true)))
}

impl ExitDistances {
    pub fn of_all(root: &Pipeline) -> HashMap<String, Self> {
        let children = root.children.iter().map(|(file, child)| (file.clone(), Self::of(child)));
        children.chain([(String::new(), Self::of(root))]).collect()
    }

    fn of(pipeline: &Pipeline) -> Self {
        let mut sources: HashMap<_, Vec<_>> = HashMap::new();
        let mut queue = BinaryHeap::new();
        for node in &pipeline.nodes {
            for (to, _, for_failure) in successors(node) {
                sources.entry(to).or_default().push((&node.id, for_failure));
            }
            if node.node_type() == NodeType::Exit {
                let here =
                    Distance { ends_in_failure: node.is_failing_exit(), ..Distance::default() };
                queue.push(Reverse((here, &node.id)));
            }
        }
        let mut distances = HashMap::new();
        while let Some(Reverse((distance, id))) = queue.pop() {
            distances.entry(id.clone()).or_insert(distance);
            for (source, for_failure) in sources.remove(id).unwrap_or_default() {
                queue.push(Reverse((distance.one_more(for_failure), source)));
            }
        }
        Self(distances)
    }

    /// The usual route, unless there is none, it was taken before, or it leads only to a worse
    /// exit. Then, the shortest route to an exit.
    pub fn choose_route<'a>(
        &self,
        node: &'a Node,
        scope_data: &ScopeData,
        usual: Option<Route<'a>>,
    ) -> Option<Route<'a>> {
        let ends_in_failure =
            |id| self.0.get(id).map(|distance: &Distance| distance.ends_in_failure);
        let is_new = |index| !scope_data.taken.contains(&EdgeRef { from: node.id.clone(), index });
        let usual = usual.filter(|route| {
            route.edge.is_some_and(is_new) && ends_in_failure(route.to) == ends_in_failure(&node.id)
        });
        usual.or_else(|| {
            let reachable = successors(node).filter_map(|(to, edge, for_failure)| {
                Some((self.0.get(to)?.one_more(for_failure), to, edge))
            });
            let (_, to, edge) = reachable.min_by_key(|(distance, ..)| *distance)?;
            Some(Route { to, edge, reason: RouteReason::ShortestWay })
        })
    }
}
