//! The most that a run of a pipeline can do, whatever its steps answer.
//!
//! Conditions are not read: any edge may be taken. What bounds a loop is the visit limits on it.

mod flow;
mod gates;
mod weight;

use std::collections::{BTreeMap, HashMap};
use std::rc::Rc;

use flow::Flow;
pub(crate) use gates::ways_round_gates;
pub(crate) use weight::{Weight, times};

use crate::model::{Node, NodeKind, Pipeline, text};

pub(crate) const DEEPEST_CHILD: usize = 16;
/// Fan-outs whose branches lead into one another can take any time to follow.
const MOST_NODES_FOLLOWED: usize = 2_000_000;
const DEEPEST_FAN_OUT: usize = 100;

/// What one attempt at an LLM step can use, by its file and node.
type Appraise<'a> = &'a dyn Fn(&str, &Node) -> Weight;

pub(crate) struct Bounds<'a> {
    root: &'a Pipeline,
    appraise: Appraise<'a>,
    /// How often a node may run; zero for no limit.
    limit: &'a dyn Fn(&Pipeline, &Node) -> u32,
    children: HashMap<(&'a str, usize), Weight>,
    flows: HashMap<&'a str, Rc<Flow>>,
    followed: usize,
}

/// Of one walk and the branches in it. By the nodes' places.
#[derive(Default)]
struct Walked {
    total: Weight,
    visits: BTreeMap<usize, f64>,
    /// How many walks can reach each, each with a visit count of its own.
    walks: BTreeMap<usize, f64>,
}

impl<'a> Bounds<'a> {
    pub fn of(
        root: &'a Pipeline,
        appraise: Appraise<'a>,
        limit: &'a dyn Fn(&Pipeline, &Node) -> u32,
    ) -> Weight {
        let (children, flows, followed) = Default::default();
        Self { root, appraise, limit, children, flows, followed }.pipeline("", 0)
    }

    fn pipeline(&mut self, file: &'a str, depth: usize) -> Weight {
        if let Some(known) = self.children.get(&(file, depth)) {
            return known.clone();
        }
        let pipeline = self.root.part(file);
        let total = pipeline
            .index
            .get(&pipeline.start)
            .map(|&start| self.walk(file, depth, start, &[]).total);
        self.children.entry((file, depth)).or_insert(total.unwrap_or_default()).clone()
    }

    fn most_visits(&self, pipeline: &Pipeline, at: usize) -> f64 {
        match (self.limit)(pipeline, &pipeline.nodes[at]) {
            0 => f64::INFINITY,
            limit => limit.into(),
        }
    }

    /// Of one visit, without any branches that it starts.
    fn visit(&mut self, file: &'a str, depth: usize, node: &'a Node) -> Weight {
        let mut attempt = Weight::steps(1.0);
        if node.asks_a_model() {
            attempt.add(&(self.appraise)(file, node));
        }
        if let Some(child) = node.child.as_ref().filter(|_| depth < DEEPEST_CHILD) {
            attempt.add(&self.pipeline(&child.pipeline, depth + 1));
        }
        let retries = if node.kind.works() || node.asks_a_model() { node.retry.retries } else { 0 };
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

    /// `ends` are the joins and fan-outs around a branch, at which it stops.
    fn walk(&mut self, file: &'a str, depth: usize, entry: usize, ends: &[usize]) -> Walked {
        let pipeline = self.root.part(file);
        let flow = self.flows.entry(file).or_insert_with(|| Flow::of(pipeline).into()).clone();
        let (parts, mut walked) = (flow.parts_from(entry, ends), Walked::default());
        self.followed += parts.iter().map(Vec::len).sum::<usize>();
        if self.followed > MOST_NODES_FOLLOWED || ends.len() > 2 * DEEPEST_FAN_OUT {
            let why = "its fan-outs lead into one another in too many ways to follow";
            return Walked { total: Weight::unbounded(why.to_owned()), ..walked };
        }
        let entered = flow.entered(&parts, entry);
        // A part comes after all that it leads to, so the most that can follow it is known.
        let mut onward = HashMap::<usize, Weight>::new();
        for part in &parts {
            let counts = flow.visits(part, &entered, |at| self.most_visits(pipeline, at));
            let mut weight = Weight::default();
            for (&at, &count) in part.iter().zip(&counts) {
                let node = &pipeline.nodes[at];
                // An exit that a goal gate turns back from is no step.
                let count = if node.kind == NodeKind::Exit { count.min(1.0) } else { count };
                weight.add(&self.visit(file, depth, node).times(count));
                *walked.visits.entry(at).or_default() += count;
                *walked.walks.entry(at).or_default() += 1.0;
                weight.add(&self.branches(file, depth, (at, count), ends, &mut walked));
            }
            if flow.is_a_loop(part) {
                weight = name_the_loop(weight, pipeline, part, &counts);
            }
            let after = part
                .iter()
                .flat_map(|&at| flow.successors(at))
                .filter_map(|next| onward.get(&next));
            weight.add(&after.fold(Weight::default(), |most, it| most.or(it)));
            onward.extend(part.iter().map(|&at| (at, weight.clone())));
        }
        Walked { total: onward.remove(&entry).unwrap_or_default(), ..walked }
    }

    /// Of all the `count` visits to the node at this place, if it is a fan-out.
    fn branches(
        &mut self,
        file: &'a str,
        depth: usize,
        (at, count): (usize, f64),
        ends: &[usize],
        outer: &mut Walked,
    ) -> Weight {
        let pipeline = self.root.part(file);
        let node = &pipeline.nodes[at];
        let Some(&join) = node.join.as_ref().and_then(|join| pipeline.index.get(join)) else {
            return Weight::default();
        };
        let (ends, mut all) = ([ends, &[at, join]].concat(), Walked::default());
        for edge in node.edges.iter().filter(|edge| !edge.is_for_failure()) {
            let Some(&entry) = pipeline.index.get(&edge.to) else { continue };
            let branch = self.walk(file, depth, entry, &ends);
            all.total.add(&branch.total);
            branch.visits.into_iter().for_each(|(at, it)| *all.visits.entry(at).or_default() += it);
            branch.walks.into_iter().for_each(|(at, it)| *all.walks.entry(at).or_default() += it);
        }
        // A join carries its branches' visit counts back, so a limit holds over all the times round.
        let mut by_limits = Weight::default();
        for (&at, &walks) in &all.walks {
            let visits = times(all.visits[&at], count).min(walks * self.most_visits(pipeline, at));
            by_limits.add(&self.visit(file, depth, &pipeline.nodes[at]).times(visits));
            *outer.visits.entry(at).or_default() += visits;
            *outer.walks.entry(at).or_default() += walks;
        }
        all.total.times(count).capped(&by_limits)
    }
}

fn name_the_loop(weight: Weight, pipeline: &Pipeline, part: &[usize], counts: &[f64]) -> Weight {
    let mut places = part.to_vec();
    places.sort_unstable();
    let nodes = places.iter().map(|&at| &pipeline.nodes[at]);
    let working: Vec<_> = nodes.clone().filter(|it| it.kind.works() || it.join.is_some()).collect();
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
