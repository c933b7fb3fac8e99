//! What a scope remembers of failures, so that it routes them safely and can report them.

use std::collections::HashMap;
use std::sync::Arc;

use imbl::OrdMap;
use imbl::ordmap::DiffItem;
use schemars::JsonSchema;
use serde::Serialize;

use super::ScopeData;
use super::merge::MemberScope;
use super::scope_state::{Group, ScopeState};
use crate::model::{
    FanOutKind, Fault, FaultKind, Member, NodeId, NodeType, Outcome, ScopeId, StepEnded, text,
    value_text,
};

#[derive(Clone, Debug, Default)]
pub(super) struct Failures {
    /// While the outcome is `fail`: the context keys that the failed step set. Each also stands
    /// for the keys under it.
    keys: Vec<String>,
    /// An edge that was written for the current failure has been taken.
    pub is_planned_for: bool,
    /// The permanent error that ended each node's latest visit.
    permanent_errors: OrdMap<ErrorSource, Fault>,
    /// The current failure is the same permanent error as at the node's previous visit.
    pub is_repeated: bool,
    /// The items and parallel branches that failed, and have not passed since.
    members: OrdMap<String, Arc<FailedMember>>,
    /// A node whose items or branches have just ended with failures, and a summary of them.
    member_failures: Option<(NodeId, String)>,
}

/// A join's errors are tracked separately from those of the node's own step, which may pass in
/// between.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum ErrorSource {
    Step(NodeId),
    Join(NodeId),
}

/// An item or a parallel branch that failed.
#[derive(Clone, Debug, PartialEq, Serialize, JsonSchema)]
pub(crate) struct FailedMember {
    pub kind: MemberKind,
    /// The `for_each` node or the fan-out, by its full name.
    pub node: NodeId,
    pub id: String,
    pub reason: String,
    /// Tells two failures of the same item apart.
    #[serde(skip)]
    scope: Option<ScopeId>,
    /// The join had enough other branches, so this failure leaves no goal gate unmet.
    #[serde(skip)]
    was_not_needed: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum MemberKind {
    Item,
    Branch,
}

impl Failures {
    /// For a child pipeline, which starts with no outcome and has nodes of its own.
    pub fn for_a_child(&self) -> Self {
        Self { members: self.members.clone(), ..Self::default() }
    }

    /// Records the end of a step. A diamond or a join passes on the failure that reached it.
    pub fn after_step(&mut self, handler: NodeType, ended: &StepEnded) {
        let (node, outcome) = (&ended.step.node, &ended.outcome);
        let passes_it_on = ended.passed_from.is_some() || handler == NodeType::FanIn;
        if !passes_it_on || !outcome.is_fail() {
            self.begin(ErrorSource::Step(node.clone()), outcome);
        }
        if !outcome.is_fail() {
            return;
        }
        self.keys.extend([format!("nodes.{node}"), format!("internal.retry_count.{node}")]);
        self.keys.extend(outcome.context_updates.keys().chain(ended.set.keys()).cloned());
        match handler {
            NodeType::Tool => {
                let keys = ["tool.output", "tool.stderr", "tool.exit_code", "tool.last_line"];
                self.keys.extend(keys.map(str::to_owned));
                self.keys.push(format!("tools.{node}"));
            }
            NodeType::Codergen if ended.output.is_some() => self.keys.push("last_response".into()),
            NodeType::Child => self.keys.push("stack.child".into()),
            NodeType::Items => self.keys.push(super::merge::CONFLICTS.into()),
            _ => {}
        }
        if handler.does_work() && !matches!(handler, NodeType::Human | NodeType::Wait) {
            self.keys.push("last_stage".into());
        }
    }

    /// Records the outcome of parallel branches. `inside` lists the nodes that ran in them.
    pub fn after_join(&mut self, node: &NodeId, outcome: &Outcome, inside: &[&NodeId]) {
        self.begin(ErrorSource::Join(node.clone()), outcome);
        if outcome.is_fail() {
            self.keys.push("parallel".into());
            for node in inside.iter().chain([&node]) {
                self.keys.extend([format!("nodes.{node}"), format!("tools.{node}")]);
            }
        }
    }

    fn begin(&mut self, source: ErrorSource, outcome: &Outcome) {
        self.keys.clear();
        self.is_planned_for = false;
        let error = outcome.fault.as_ref().filter(|fault| fault.permanent_kind().is_some());
        let previous = self.permanent_errors.get(&source);
        self.is_repeated = previous.zip(error).is_some_and(|(a, b)| is_the_same_error(a, b));
        match error {
            Some(error) => _ = self.permanent_errors.insert(source, error.clone()),
            None if previous.is_some() => _ = self.permanent_errors.remove(&source),
            None => {}
        }
    }

    /// A summary of the failures among the items, branches or child that this node just waited for.
    pub fn member_failures_of(&self, node: &NodeId) -> Option<&str> {
        self.member_failures.as_ref().filter(|(of, _)| of == node).map(|(_, what)| what.as_str())
    }

    pub fn clear_member_failures(&mut self) {
        self.member_failures = None;
    }
}

/// A provider's messages differ from call to call. A shell's names the program that is missing, so
/// another message there means that the loop has made progress.
fn is_the_same_error(one: &Fault, other: &Fault) -> bool {
    let is_a_missing_program = one.permanent_cause == Some(FaultKind::ExitCode);
    one.permanent_kind() == other.permanent_kind()
        && (!is_a_missing_program || one.message == other.message)
}

impl ScopeData {
    /// Whether the step that has just failed set this context key.
    pub(super) fn failed_step_set(&self, key: &str) -> bool {
        let is_under = |own: &String| {
            key.strip_prefix(own.as_str())
                .is_some_and(|rest| rest.is_empty() || rest.starts_with('.'))
        };
        matches!(
            key,
            "outcome"
                | "preferred_label"
                | "failure_reason"
                | "failure_kind"
                | "failure_class"
                | "missing_paths"
        ) || self.failures.keys.iter().any(is_under)
    }

    pub fn failed_members(&self) -> impl Iterator<Item = &FailedMember> {
        self.failures.members.values().map(|member| &**member)
    }
}

impl ScopeState {
    /// Records which members of a group failed, and any failures nested in the other members.
    /// `node` is the node that gets the group's outcome.
    pub(super) fn record_failed_members(
        &mut self,
        node: &NodeId,
        group: &Group,
        members: &[MemberScope],
        has_quorum: bool,
    ) {
        let before = self.data.failures.members.clone();
        let has_own_failures = group.counts.failed > 0;
        let kind = match group.fan_out.kind {
            FanOutKind::Items { .. } => Some(MemberKind::Item),
            FanOutKind::Branches { .. } => Some(MemberKind::Branch),
            FanOutKind::Child { .. } => None,
        };
        let name = self.name_of(&group.fan_out.node);
        let mut added = Vec::new();
        let mut removed = Vec::new();
        let mut seen = HashMap::new();
        for ((member, scope_state), scope) in members.iter().zip(&group.scopes) {
            let Some(scope_state) =
                scope_state.as_deref().filter(|scope_state| !scope_state.was_cancelled())
            else {
                continue;
            };
            let failure =
                scope_state.ending.as_ref().and_then(|ending| ending.stop.failure.as_ref());
            if failure.is_none() || kind.is_none() {
                for change in before.diff(&scope_state.data.failures.members) {
                    match change {
                        DiffItem::Add(key, new) | DiffItem::Update { new: (key, new), .. } => {
                            added.push((key.clone(), new.clone()));
                        }
                        DiffItem::Remove(key, _) => removed.push(key.clone()),
                    }
                }
            }
            let Some(kind) = kind else { continue };
            if !has_own_failures && before.is_empty() {
                continue;
            }
            let identity = identity(member);
            let repeats = *seen.entry(identity.clone()).and_modify(|n| *n += 1).or_insert(0);
            let outer_item = self.location.item.as_deref().unwrap_or_default();
            let key = format!("{name}\n{outer_item}\n{identity}\n{repeats}");
            let Some(failure) = failure else {
                removed.push(key);
                continue;
            };
            let failed = FailedMember {
                kind,
                node: name.clone(),
                id: member.id.clone(),
                reason: failure.fault.to_string(),
                scope: *scope,
                was_not_needed: has_quorum,
            };
            added.push((key, Arc::new(failed)));
        }

        let failures = &mut self.data.failures;
        let needed = added.iter().map(|(_, member)| &**member).filter(|it| !it.was_not_needed);
        let what = FailedMember::count_in_words(needed);
        failures.member_failures = what.map(|what| (node.clone(), what));
        for key in removed {
            failures.members.remove(&key);
        }
        failures.members.extend(added);
    }
}

/// Identifies a member across visits. An item's index cannot, because the list may have changed.
fn identity(member: &Member) -> String {
    match member.context.get("item") {
        Some(item) if item.get("id").is_none_or(|id| id.is_null()) => value_text(item).into_owned(),
        _ => member.id.clone(),
    }
}

impl FailedMember {
    fn count_in_words<'a>(members: impl Iterator<Item = &'a Self>) -> Option<String> {
        let (items, branches): (Vec<_>, Vec<_>) =
            members.partition(|it| it.kind == MemberKind::Item);
        failed_in_words(items.len(), branches.len())
    }
}

/// A summary such as "2 items and 1 parallel branch failed"; `None` if nothing failed.
pub(crate) fn failed_in_words(items: usize, branches: usize) -> Option<String> {
    let of_items = text::count(items, "item");
    let of_branches =
        format!("{branches} parallel branch{}", if branches == 1 { "" } else { "es" });
    match (items, branches) {
        (0, 0) => None,
        (_, 0) => Some(format!("{of_items} failed")),
        (0, _) => Some(format!("{of_branches} failed")),
        _ => Some(format!("{of_items} and {of_branches} failed")),
    }
}
