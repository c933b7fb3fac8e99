//! Decides which branches and items get a tree of their own, and whose edits are merged at the end.

use std::collections::{BTreeSet, HashMap, HashSet};

use super::group::{GroupEvaluator, GroupProgress};
use super::scope_state::{Group, Phase, ScopeState};
use super::{Machine, State};
use crate::model::{Edits, FanOut, FanOutKind, Node, NodeId, NodeType, RunStatus, ScopeId, StepId};

/// The LLM steps that can edit files, by their pipeline's file.
pub(crate) type Editors = HashMap<String, HashSet<NodeId>>;

/// Edits that must be merged into a scope's tree before the scope continues.
pub(crate) struct PendingMerge {
    /// Names the fan-out node. A merge is not a real step, so the visit is 0.
    pub id: StepId,
    pub tree: ScopeId,
    /// The fan-out node's position in a script.
    pub earlier_attempts: usize,
    pub edits: Vec<Edits>,
    pub has_had_conflicts: bool,
}

impl Machine {
    /// The indices of the members that need their own tree, because they could overwrite each
    /// other's files.
    pub(super) fn isolated(
        &self,
        state: &State,
        scope_state: &ScopeState,
        fan_out: &FanOut,
    ) -> Vec<usize> {
        let file = &*scope_state.location.pipeline;
        let pipeline = self.pipeline.part(file);
        let Some(node) = pipeline.node(fan_out.node.as_str()) else { return Vec::new() };
        if state.setup.layout().is_none() {
            return Vec::new();
        }
        let indices = 0..fan_out.members.len();
        match &fan_out.kind {
            FanOutKind::Branches { join } => {
                let stated =
                    if node.node_type() == NodeType::Parallel { node.isolate } else { None };
                let edits =
                    |index: usize| self.edits_from(file, &fan_out.members[index].entry, Some(join));
                indices.filter(|&index| stated.unwrap_or_else(|| edits(index))).collect()
            }
            FanOutKind::Items { in_turn } => {
                let edits = || {
                    node.distributes()
                        || (!in_turn && self.edits_in(file, node, &mut HashSet::new()))
                };
                let are_isolated = node.isolate.unwrap_or_else(edits);
                if are_isolated { indices.collect() } else { Vec::new() }
            }
            FanOutKind::Child { .. } => Vec::new(),
        }
    }

    /// Whether any node from `entry` up to `join` can edit files.
    fn edits_from(&self, file: &str, entry: &NodeId, join: Option<&NodeId>) -> bool {
        let pipeline = self.pipeline.part(file);
        let mut seen: HashSet<_> = join.into_iter().collect();
        let mut waiting = vec![entry];
        let mut children = HashSet::new();
        while let Some(id) = waiting.pop() {
            let Some(node) = pipeline.node(id.as_str()) else { continue };
            if !seen.insert(id) {
                continue;
            }
            if self.edits_in(file, node, &mut children) {
                return true;
            }
            waiting.extend(node.edges.iter().map(|edge| &edge.to).chain(&node.retry_targets));
        }
        false
    }

    /// Whether the node can edit files. `seen` holds the child pipelines that have been searched.
    fn edits_in<'a>(&'a self, file: &str, node: &'a Node, seen: &mut HashSet<&'a str>) -> bool {
        node.isolate.unwrap_or_else(|| match node.child() {
            Some(child) => {
                let nodes = &self.pipeline.part(&child.pipeline).nodes;
                seen.insert(&child.pipeline)
                    && nodes.iter().any(|node| self.edits_in(&child.pipeline, node, seen))
            }
            None => self.editors.get(file).is_some_and(|editors| editors.contains(&node.id)),
        })
    }

    /// The merges that these scopes are waiting for.
    pub fn merges(&self, state: &State, scopes: &BTreeSet<ScopeId>) -> Vec<PendingMerge> {
        if state.stop.is_some() || state.setup.layout().is_none() {
            return Vec::new();
        }
        let merges =
            state.active_among(scopes.iter().copied()).filter_map(|(scope, scope_state)| {
                let (group, indices) =
                    match (&scope_state.group, scope_state.group_awaiting_best_merge()) {
                        (Some(group), _) => {
                            let router = self.router(state, scope_state);
                            let node = router.pipeline.node(group.fan_out.node.as_str())?;
                            match GroupEvaluator::new(state, &router, node, group)
                                .progress(state.elapsed())
                            {
                                GroupProgress::NeedsMerge(indices) => (group, indices),
                                _ => return None,
                            }
                        }
                        (None, group) => {
                            let best = scope_state.data.context.text("parallel.fan_in.best_id");
                            let winner = group?.fan_out.members.iter().position(|it| it.id == best);
                            (group?, Vec::from_iter(winner))
                        }
                    };
                let (within, item) =
                    (scope_state.location.within.clone(), scope_state.location.item.clone());
                Some(PendingMerge {
                    id: StepId {
                        scope,
                        node: group.fan_out.node.clone(),
                        visit: 0,
                        attempt: 0,
                        within,
                        item,
                    },
                    tree: scope_state.location.tree(),
                    earlier_attempts: state
                        .script_positions
                        .get(&scope_state.name_of(&group.fan_out.node))
                        .map_or(0, |it| it.saturating_sub(1)),
                    edits: state.unmerged(group, indices),
                    has_had_conflicts: state.has_had_conflicts,
                })
            });
        merges.collect()
    }
}

impl ScopeState {
    /// The group whose best branch a model has just picked, for `merge=best`.
    pub(super) fn group_awaiting_best_merge(&self) -> Option<&Group> {
        let group = self.data.unmerged.as_ref()?;
        let is_join =
            |node| matches!(&group.fan_out.kind, FanOutKind::Branches { join } if join == node);
        let has_picked = matches!(&self.phase, Phase::Ended(node) if is_join(node));
        (has_picked && self.data.outcome.status.passes()).then_some(group)
    }
}

impl State {
    /// The unmerged edits of these members, in the order that the members began. That puts an item
    /// after those that it depends on.
    fn unmerged(&self, group: &Group, indices: impl IntoIterator<Item = usize>) -> Vec<Edits> {
        let edits = indices.into_iter().filter_map(|index| {
            let tree = (*group.scopes.get(index)?)?;
            let is_due = self.trees.contains_key(&tree) && !self.merged.contains(&tree);
            is_due.then(|| Edits { name: group.fan_out.members[index].id.clone(), tree })
        });
        let mut edits: Vec<_> = edits.collect();
        edits.sort_by_key(|it| it.tree);
        edits
    }

    /// The edits that a new tree needs on top of its parent's files: those of every item that its
    /// item depends on.
    pub(super) fn needed_by(&self, tree: ScopeId) -> Vec<Edits> {
        if self.trees.contains_key(&tree) {
            return Vec::new();
        }
        let scope_state = self.scopes.get(&tree);
        let Some((scope_state, member)) =
            scope_state.and_then(|scope_state| Some((scope_state, scope_state.member()?)))
        else {
            return Vec::new();
        };
        let Some(group) = self.parent_of(scope_state).and_then(|it| it.group.as_ref()) else {
            return Vec::new();
        };
        let (mut indices, mut waiting) = (HashSet::new(), member.after.clone());
        while let Some(index) = waiting.pop() {
            if indices.insert(index) {
                waiting
                    .extend(group.fan_out.members.get(index).into_iter().flat_map(|it| &it.after));
            }
        }
        self.unmerged(group, indices)
    }

    /// Whether the run's process crashed or was terminated, and the run has not been resumed since.
    pub fn has_crashed(&self) -> bool {
        self.has_crashed || self.stop.is_none()
    }

    /// The trees that were being changed when the run's process crashed.
    pub fn crashed_trees(&self) -> HashSet<ScopeId> {
        use NodeType::{Codergen, Commit, Custom, Tool};
        let was_editing =
            |scope_state: &ScopeState| match (&scope_state.group, scope_state.attempt()) {
                (Some(group), _) => {
                    group.awaits_a_merge()
                        && self.members_of(scope_state).all(|(_, it)| it.ending.is_some())
                }
                (None, Some(attempt)) => {
                    attempt.question.is_none()
                        && matches!(attempt.started.handler, Tool | Codergen | Custom | Commit)
                }
                (None, None) => scope_state.group_awaiting_best_merge().is_some(),
            };
        if !self.has_crashed() {
            return HashSet::new();
        }
        self.active()
            .filter(|(_, scope_state)| was_editing(scope_state))
            .map(|(_, scope_state)| scope_state.location.tree())
            .collect()
    }

    /// Whether a step may yet run in this tree, at once or after `resume`.
    pub fn is_tree_in_use(&self, tree: ScopeId) -> bool {
        let ending = self.scopes.get(&tree).and_then(|scope_state| scope_state.ending.as_ref());
        ending.is_none_or(|ending| ending.stop.status == RunStatus::Failed)
    }

    pub fn tree_of(&self, scope: ScopeId) -> ScopeId {
        self.scopes.get(&scope).map_or(ScopeId::ROOT, |scope_state| scope_state.location.tree())
    }

    pub fn name_of_scope(&self, scope: ScopeId) -> &str {
        self.scopes
            .get(&scope)
            .and_then(|scope_state| scope_state.member())
            .map_or("", |member| &member.id)
    }

    pub fn is_merged(&self, tree: ScopeId) -> bool {
        self.merged.contains(&tree)
    }
}
