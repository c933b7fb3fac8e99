//! Computes an upper bound on the steps, model calls and cost of a run.
//!
//! Conditions are ignored, so any edge may be taken. Only visit limits bound a loop.

mod flow;
mod gates;
mod weight;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use flow::Flow;
pub(crate) use gates::bypassable_gates;
pub(crate) use weight::{Weight, times};

use crate::model::{Node, NodeType, Pipeline, text};

pub(crate) const MAX_CHILD_DEPTH: usize = 16;
/// Limits the analysis, which can take exponential time when fan-outs lead into one another.
const MAX_NODES_FOLLOWED: usize = 2_000_000;
const MAX_FAN_OUT_DEPTH: usize = 100;

/// Estimates the most that one attempt at an LLM step can use, given its file and node.
type Estimate<'a> = &'a dyn Fn(&str, &Node) -> Weight;

pub(crate) struct Bounds<'a> {
    root: &'a Pipeline,
    estimate: Estimate<'a>,
    /// A node's visit limit. Zero means no limit.
    limit: &'a dyn Fn(&Pipeline, &Node) -> u32,
    children: HashMap<(&'a str, usize), Weight>,
    flows: HashMap<&'a str, Rc<Flow>>,
    followed: usize,
}

/// The bounds for one scope and its parallel branches. The maps are keyed by node index.
#[derive(Default)]
struct ScopeBounds {
    total: Weight,
    visits: BTreeMap<usize, f64>,
    /// How many scopes can reach each node. Each scope has its own visit count.
    scopes: BTreeMap<usize, f64>,
}

impl<'a> Bounds<'a> {
    pub fn of(
        root: &'a Pipeline,
        estimate: Estimate<'a>,
        limit: &'a dyn Fn(&Pipeline, &Node) -> u32,
    ) -> Weight {
        let (children, flows, followed) = Default::default();
        Self { root, estimate, limit, children, flows, followed }.pipeline("", 0)
    }

    fn pipeline(&mut self, file: &'a str, depth: usize) -> Weight {
        if let Some(known) = self.children.get(&(file, depth)) {
            return known.clone();
        }
        let pipeline = self.root.part(file);
        let total = pipeline
            .index
            .get(&pipeline.start)
            .map(|&start| self.scope(file, depth, start, &[]).total);
        self.children.entry((file, depth)).or_insert(total.unwrap_or_default()).clone()
    }

    fn visit_limit(&self, pipeline: &Pipeline, at: usize) -> f64 {
        match (self.limit)(pipeline, &pipeline.nodes[at]) {
            0 => f64::INFINITY,
            limit => limit.into(),
        }
    }

    /// The bound for one visit, without any parallel branches that it starts.
    fn visit(&mut self, file: &'a str, depth: usize, node: &'a Node) -> Weight {
        let mut attempt = Weight::steps(1.0);
        if node.asks_a_model() {
            attempt.add(&(self.estimate)(file, node));
        }
        if let Some(child) = node.child()
            && depth < MAX_CHILD_DEPTH
        {
            attempt.add(&self.pipeline(&child.pipeline, depth + 1));
        }
        let retries = if node.node_type().does_work() || node.asks_a_model() {
            node.retry.retries
        } else {
            0
        };
        let mut visit = attempt.times(f64::from(retries) + 1.0);
        if let Some(list) = &node.for_each {
            let what = format!(
                "`{}`, for each of up to {} (`max_items`)",
                node.id,
                text::count(list.max_items as usize, "item")
            );
            visit = visit.times(list.max_items.into()).in_the_loop(what);
            visit.add(&Weight::steps(1.0));
        }
        visit
    }

    /// The bounds for a scope that starts at `entry`. A parallel branch stops at `ends`, the
    /// fan-outs and joins that enclose it.
    fn scope(&mut self, file: &'a str, depth: usize, entry: usize, ends: &[usize]) -> ScopeBounds {
        let pipeline = self.root.part(file);
        let flow = self.flows.entry(file).or_insert_with(|| Flow::of(pipeline).into()).clone();
        let (components, mut bounds) = (flow.components_from(entry, ends), ScopeBounds::default());
        self.followed += components.iter().map(Vec::len).sum::<usize>();
        if self.followed > MAX_NODES_FOLLOWED || ends.len() > 2 * MAX_FAN_OUT_DEPTH {
            let why = "its fan-outs lead into one another in too many ways to follow";
            return ScopeBounds { total: Weight::unbounded(why.to_owned()), ..bounds };
        }
        let entered = flow.entered(&components, entry);
        // Components are in reverse topological order, so the bound for whatever follows one is
        // already known.
        let mut onward = HashMap::<usize, Weight>::new();
        for component in &components {
            let counts = flow.visits(component, &entered, |at| self.visit_limit(pipeline, at));
            let mut weight = Weight::default();
            for (&at, &count) in component.iter().zip(&counts) {
                let node = &pipeline.nodes[at];
                // An exit runs once at most: an arrival that a goal gate rejects is not a step.
                let count = if node.node_type() == NodeType::Exit { count.min(1.0) } else { count };
                weight.add(&self.visit(file, depth, node).times(count));
                *bounds.visits.entry(at).or_default() += count;
                *bounds.scopes.entry(at).or_default() += 1.0;
                weight.add(&self.branches(file, depth, (at, count), ends, &mut bounds));
            }
            if flow.is_a_loop(component) {
                weight = name_the_loop(weight, pipeline, component, &counts);
            }
            let after = component
                .iter()
                .flat_map(|&at| flow.successors(at))
                .filter_map(|next| onward.get(&next));
            weight.add(&after.fold(Weight::default(), |most, it| most.or(it)));
            onward.extend(component.iter().map(|&at| (at, weight.clone())));
        }
        ScopeBounds { total: onward.remove(&entry).unwrap_or_default(), ..bounds }
    }

    /// The bound for the parallel branches of `count` visits to the node at index `at`. Zero unless
    /// the node is a fan-out.
    fn branches(
        &mut self,
        file: &'a str,
        depth: usize,
        (at, count): (usize, f64),
        ends: &[usize],
        outer: &mut ScopeBounds,
    ) -> Weight {
        let pipeline = self.root.part(file);
        let node = &pipeline.nodes[at];
        let Some(&join) = node.join.as_ref().and_then(|join| pipeline.index.get(join)) else {
            return Weight::default();
        };
        let (ends, mut all) = ([ends, &[at, join]].concat(), ScopeBounds::default());
        for edge in node.edges.iter().filter(|edge| !edge.is_for_failure()) {
            let Some(&entry) = pipeline.index.get(&edge.to) else { continue };
            let branch = self.scope(file, depth, entry, &ends);
            all.total.add(&branch.total);
            for (at, visits) in branch.visits {
                *all.visits.entry(at).or_default() += visits;
            }
            for (at, scopes) in branch.scopes {
                *all.scopes.entry(at).or_default() += scopes;
            }
        }
        // A join keeps its branches' visit counts, so a visit limit applies across all iterations
        // of an enclosing loop.
        let mut by_limits = Weight::default();
        for (&at, &scopes) in &all.scopes {
            let visits = times(all.visits[&at], count).min(scopes * self.visit_limit(pipeline, at));
            by_limits.add(&self.visit(file, depth, &pipeline.nodes[at]).times(visits));
            *outer.visits.entry(at).or_default() += visits;
            *outer.scopes.entry(at).or_default() += scopes;
        }
        all.total.times(count).capped(&by_limits)
    }
}

fn name_the_loop(
    weight: Weight,
    pipeline: &Pipeline,
    component: &[usize],
    counts: &[f64],
) -> Weight {
    let mut indexes = component.to_vec();
    indexes.sort_unstable();
    let nodes = indexes.iter().map(|&at| &pipeline.nodes[at]);
    let working: Vec<_> =
        nodes.clone().filter(|it| it.node_type().does_work() || it.join.is_some()).collect();
    let shown = if working.is_empty() { nodes.collect() } else { working };
    let names = text::one_line(
        &shown.iter().map(|it| format!("`{}`", it.id)).collect::<Vec<_>>().join(", "),
        120,
    );
    match counts.iter().copied().fold(0.0, f64::max) {
        f64::INFINITY => weight.because(format!("the loop through {names} has no visit limit")),
        most => weight.in_the_loop(format!("the loop through {names}, up to {most} times")),
    }
}
