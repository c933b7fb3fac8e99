//! Which branches and items get a tree of their own, and whose edits are merged when they end.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::group::{Judge, Progress};
use super::walk::{Group, Phase, Walk};
use super::{Machine, State};
use crate::model::{Edits, Fork, ForkKind, Node, NodeId, NodeKind, RunStatus, ScopeId, StepId};

/// The LLM steps that can edit files, by their pipeline's file.
pub(crate) type Editors = HashMap<String, HashSet<NodeId>>;

/// Edits that are to come into a walk's tree before it goes on.
pub(crate) struct PendingMerge {
    /// Of no real step: its visit is 0.
    pub id: StepId,
    pub tree: ScopeId,
    /// At the forking node, for a script.
    pub earlier_attempts: usize,
    pub edits: Vec<Edits>,
    pub has_had_conflicts: bool,
}

impl Machine {
    /// The places of the members that could otherwise write over one another.
    pub(super) fn isolated(&self, state: &State, walk: &Walk, fork: &Fork) -> Vec<usize> {
        let file = &*walk.place.pipeline;
        let pipeline = self.pipeline.part(file);
        let Some(node) = pipeline.node(fork.node.as_str()) else { return Vec::new() };
        let places = (0..fork.members.len()).filter(|_| state.setup.workspace.is_some());
        match &fork.kind {
            ForkKind::Branches { join } => {
                let stated = node.isolate.filter(|_| node.kind == NodeKind::Parallel);
                let edits = |at: usize| self.edits_from(file, &fork.members[at].entry, Some(join));
                places.filter(|&at| stated.unwrap_or_else(|| edits(at))).collect()
            }
            ForkKind::Items { in_turn } => {
                let edits = || {
                    node.distributes()
                        || (!in_turn && self.edits_in(file, node, &mut HashSet::new()))
                };
                let are_isolated = node.isolate.unwrap_or_else(edits);
                places.filter(|_| are_isolated).collect()
            }
            ForkKind::Child { .. } => Vec::new(),
        }
    }

    fn edits_from(&self, file: &str, entry: &NodeId, join: Option<&NodeId>) -> bool {
        let pipeline = self.pipeline.part(file);
        let (mut seen, mut waiting): (HashSet<_>, _) = (join.into_iter().collect(), vec![entry]);
        let mut children = HashSet::new();
        while let Some(id) = waiting.pop() {
            let Some(node) = pipeline.node(id.as_str()).filter(|_| seen.insert(id)) else {
                continue;
            };
            if self.edits_in(file, node, &mut children) {
                return true;
            }
            waiting.extend(node.edges.iter().map(|edge| &edge.to).chain(&node.retry_targets));
        }
        false
    }

    /// `seen` holds the child pipelines that have been looked through.
    fn edits_in<'a>(&'a self, file: &str, node: &'a Node, seen: &mut HashSet<&'a str>) -> bool {
        node.isolate.unwrap_or_else(|| match &node.child {
            Some(child) => {
                let nodes = &self.pipeline.part(&child.pipeline).nodes;
                seen.insert(&child.pipeline)
                    && nodes.iter().any(|node| self.edits_in(&child.pipeline, node, seen))
            }
            None => self.editors.get(file).is_some_and(|editors| editors.contains(&node.id)),
        })
    }

    pub fn merges(&self, state: &State, scopes: &BTreeSet<ScopeId>) -> Vec<PendingMerge> {
        let is_going = state.stop.is_none() && state.setup.workspace.is_some();
        let merges = state.active_among(scopes.iter().copied()).filter(|_| is_going).filter_map(
            |(scope, walk)| {
                let (group, places) = match (&walk.group, walk.awaited_pick()) {
                    (Some(group), _) => {
                        let router = self.router(state, walk);
                        let node = router.pipeline.node(group.fork.node.as_str())?;
                        match Judge::new(state, &router, node, group).progress(state.elapsed()) {
                            Progress::Merges(places) => (group, places),
                            _ => return None,
                        }
                    }
                    (None, group) => {
                        let best = walk.position.context.text("parallel.fan_in.best_id");
                        let winner = group?.fork.members.iter().position(|it| it.id == best);
                        (group?, Vec::from_iter(winner))
                    }
                };
                let (within, item) = (walk.place.within.clone(), walk.place.item.clone());
                Some(PendingMerge {
                    id: StepId {
                        scope,
                        node: group.fork.node.clone(),
                        visit: 0,
                        attempt: 0,
                        within,
                        item,
                    },
                    tree: walk.place.tree(),
                    earlier_attempts: state
                        .entries
                        .get(&walk.name_of(&group.fork.node))
                        .map_or(0, |it| it.saturating_sub(1)),
                    edits: state.unmerged(group, places),
                    has_had_conflicts: state.has_had_conflicts,
                })
            },
        );
        merges.collect()
    }
}

impl Walk {
    /// The branches whose best a model has just picked, for `merge=best`.
    pub(super) fn awaited_pick(&self) -> Option<&Group> {
        let group = self.position.unmerged.as_ref()?;
        let is_join =
            |node| matches!(&group.fork.kind, ForkKind::Branches { join } if join == node);
        let has_picked = matches!(&self.phase, Phase::Ended(node) if is_join(node));
        (has_picked && self.position.outcome.status.passes()).then_some(group)
    }
}

impl State {
    /// In the order that they began, which puts an item after those that it depends on.
    fn unmerged(&self, group: &Group, places: impl IntoIterator<Item = usize>) -> Vec<Edits> {
        let edits = places.into_iter().filter_map(|at| {
            let tree = (*group.scopes.get(at)?)?;
            let is_due = self.trees.contains_key(&tree) && !self.merged.contains(&tree);
            is_due.then(|| Edits { name: group.fork.members[at].id.clone(), tree })
        });
        let mut edits: Vec<_> = edits.collect();
        edits.sort_by_key(|it| it.tree);
        edits
    }

    /// What a new tree needs beside its parent's files: the edits of all that its item depends on.
    pub(super) fn needed_by(&self, tree: ScopeId) -> Vec<Edits> {
        let walk = self.walks.get(&tree).filter(|_| !self.trees.contains_key(&tree));
        let Some((walk, member)) = walk.and_then(|walk| Some((walk, walk.member()?))) else {
            return Vec::new();
        };
        let Some(group) = self.parent_of(walk).and_then(|it| it.group.as_ref()) else {
            return Vec::new();
        };
        let (mut places, mut waiting) = (HashSet::new(), member.after.clone());
        while let Some(at) = waiting.pop() {
            if places.insert(at) {
                waiting.extend(group.fork.members.get(at).into_iter().flat_map(|it| &it.after));
            }
        }
        self.unmerged(group, places)
    }

    /// Its process has died, or was told to end, and it has not been resumed since.
    pub fn has_crashed(&self) -> bool {
        self.has_crashed || self.stop.is_none()
    }

    /// The trees that were being changed when the run's process died.
    pub fn crashed_trees(&self) -> HashSet<ScopeId> {
        use NodeKind::{Codergen, Commit, Custom, Tool};
        let was_at_work = |walk: &Walk| match (&walk.group, walk.attempt()) {
            (Some(group), _) => {
                group.awaits_a_merge() && self.members_of(walk).all(|(_, it)| it.ending.is_some())
            }
            (None, Some(attempt)) => {
                attempt.question.is_none()
                    && matches!(attempt.started.handler, Tool | Codergen | Custom | Commit)
            }
            (None, None) => walk.awaited_pick().is_some(),
        };
        let walks = self.active().filter(|_| self.has_crashed());
        walks.filter(|(_, walk)| was_at_work(walk)).map(|(_, walk)| walk.place.tree()).collect()
    }

    /// Whether a step may yet run in this tree, at once or after `resume`.
    pub fn has_use_for(&self, tree: ScopeId) -> bool {
        let ending = self.walks.get(&tree).and_then(|walk| walk.ending.as_ref());
        ending.is_none_or(|ending| ending.stop.status == RunStatus::Failed)
    }

    pub fn tree_of(&self, scope: ScopeId) -> ScopeId {
        self.walks.get(&scope).map_or(ScopeId::ROOT, |walk| walk.place.tree())
    }

    pub fn name_of_scope(&self, scope: ScopeId) -> &str {
        self.walks.get(&scope).and_then(|walk| walk.member()).map_or("", |member| &member.id)
    }

    pub fn is_merged(&self, tree: ScopeId) -> bool {
        self.merged.contains(&tree)
    }
}
