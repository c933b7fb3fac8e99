//! What a new scope inherits from its parent, and what the parent merges back when it ends.

use std::sync::Arc;

use imbl::OrdMap;
use serde_json::{Value, json};

use super::scope_state::{Group, ScopeLocation, ScopeState};
use super::{RecentStep, ScopeData};
use crate::model::{EdgeRef, FanOut, FanOutKind, Member, RunStatus, Values, value_text};

pub(super) const CONFLICTS: &str = "parallel.merge_conflicts";

/// A member of a group, and its scope if it was ever opened.
pub(super) type MemberScope<'a> = (&'a Member, Option<Arc<ScopeState>>);

impl ScopeState {
    /// The scope for one member of a fan-out. `earlier` holds the results of the items before it.
    pub(super) fn new_member_scope(
        &self,
        fan_out: &Arc<FanOut>,
        index: usize,
        earlier: &OrdMap<usize, Arc<Value>>,
    ) -> Option<Self> {
        let member = fan_out.members.get(index)?;
        let (mut scope_data, mut location) = (self.data.clone(), self.location.clone());
        location.ancestors.push_back(fan_out.scope);
        scope_data.unmet_gates.clear();
        scope_data.written.clear();
        scope_data.unmerged = None;
        match &fan_out.kind {
            FanOutKind::Branches { .. } => {}
            FanOutKind::Items { in_turn } => {
                scope_data.visits.remove(&fan_out.node);
                if *in_turn {
                    let key = format!("nodes.{}.results", fan_out.node);
                    scope_data.context.set_list(&key, earlier.clone());
                    location.earlier_result_keys.push_back(key);
                }
                let id = &member.id;
                location.item = Some(
                    location.item.map_or_else(|| id.clone(), |outer| format!("{outer}, {id}")),
                );
            }
            FanOutKind::Child { pipeline, folder, .. } => {
                let (recent, steps_worked) = (scope_data.recent, scope_data.steps_worked);
                let failures = scope_data.failures.for_a_child();
                scope_data = ScopeData { failures, ..ScopeData::new(scope_data.context) };
                (scope_data.recent, scope_data.steps_worked) = (recent, steps_worked);
                location = ScopeLocation {
                    pipeline: pipeline.as_str().into(),
                    within: format!("{}{}/", location.within, fan_out.node),
                    ..location
                };
                location.children.push_back(location.pipeline.clone());
                if let Some(folder) = folder {
                    location.folder = Some(location.folder.unwrap_or_default().join(folder));
                }
            }
        }
        scope_data.context.extend(&member.context);
        let mut scope_state = Self::new(member.entry.clone(), scope_data);
        scope_state.arrived_by = match fan_out.kind {
            FanOutKind::Items { .. } => self.arrived_by.clone(),
            _ => member.edge.map(|index| EdgeRef { from: fan_out.node.clone(), index }),
        };
        scope_state.restart_base = match fan_out.kind {
            FanOutKind::Child { .. } => scope_state.base.clone(),
            _ => self.restart_base.clone(),
        };
        scope_state.origin = Some((fan_out.clone(), index));
        scope_state.location = location;
        Some(scope_state)
    }

    /// The keys that the scope has set, without the engine's own bookkeeping.
    fn own_keys(&self) -> Values {
        const ENGINE_PREFIXES: [&str; 5] =
            ["nodes.", "tools.", "internal.", "parallel.", "current_node"];
        let changes = self.data.context.changes_from(&self.base);
        let changes = changes
            .filter(|(key, _)| !ENGINE_PREFIXES.iter().any(|prefix| key.starts_with(prefix)));
        let changes =
            changes.filter_map(|(key, value)| Some((key.to_owned(), Value::clone(value?))));
        // A key that was set to the value it already had is not among the changes, so add it.
        let written = self.data.written.iter();
        changes
            .chain(
                written.filter_map(|key| Some((key.clone(), self.data.context.get(key)?.clone()))),
            )
            .collect()
    }

    /// The scope's report, or else its last step's output.
    pub(super) fn output(&self) -> Option<&Arc<Value>> {
        if self.path.is_empty() { None } else { self.data.result.as_ref() }
    }

    pub(super) fn was_cancelled(&self) -> bool {
        self.ending.as_ref().is_none_or(|ending| ending.stop.status == RunStatus::Cancelled)
    }

    /// Merges the members of an ended group into this scope. `best` is the index of the best
    /// branch.
    pub(super) fn merge_members(
        &mut self,
        group: &Group,
        members: &[MemberScope],
        best: Option<usize>,
    ) {
        let node = &group.fan_out.node;
        let opened = || members.iter().filter_map(|(_, scope_state)| scope_state.as_deref());
        for member in opened() {
            self.path.append(member.path.clone());
        }
        let context = &mut self.data.context;
        if group.merged.is_some() || context.get(CONFLICTS).is_some() {
            let conflicts = group.merged.iter().flat_map(|merged| merged.conflicts.clone());
            context.set(CONFLICTS, conflicts.collect::<Value>());
        }
        match &group.fan_out.kind {
            FanOutKind::Child { .. } => {
                let Some((child, Some(ending))) = opened().next().map(|it| (it, &it.ending)) else {
                    return;
                };
                context.set(&format!("nodes.{node}.context"), json!(child.own_keys()));
                // A child whose parent continues can only have been cancelled by its timeout.
                let (code, outcome) = if child.was_cancelled() {
                    (1, "fail")
                } else {
                    (ending.stop.exit_code, ending.status.as_str())
                };
                context.set(&format!("nodes.{node}.exit_code"), code);
                context.set("stack.child.status", if code == 0 { "completed" } else { "failed" });
                context.set("stack.child.outcome", outcome);
                return;
            }
            FanOutKind::Items { .. } => {
                context.set(
                    &format!("nodes.{node}.results"),
                    members.iter().map(item_result).collect::<Value>(),
                );
                let outputs: Vec<_> =
                    opened().filter_map(ScopeState::output).map(|it| value_text(it)).collect();
                self.data.result = Some(Arc::new(outputs.join("\n").into()));
            }
            FanOutKind::Branches { .. } => {
                self.data.record_branches(members, best);
                let before = self.data.clone();
                for branch in opened() {
                    self.data.merge_branch(branch, &before);
                }
            }
        }
        self.data.add_recent_steps(members);
    }
}

fn status_of((_, scope_state): &MemberScope) -> String {
    let ending = scope_state
        .as_ref()
        .filter(|scope_state| !scope_state.was_cancelled())
        .and_then(|scope_state| scope_state.ending.as_ref());
    match (ending, scope_state) {
        (Some(ending), _) => ending.status.to_string(),
        (None, Some(_)) => "cancelled".to_owned(),
        (None, None) => "skipped".to_owned(),
    }
}

/// The output of the first failed branch. A failed join shows this, because the best branch's
/// output would look like a success.
pub(super) fn failed_output(members: &[MemberScope]) -> Option<Arc<Value>> {
    members.iter().find(|part| status_of(part) == "fail")?.1.as_deref()?.output().cloned()
}

pub(super) fn item_result(part @ (member, scope_state): &MemberScope) -> Value {
    let scope_state = scope_state.as_deref().filter(|scope_state| !scope_state.was_cancelled());
    let node_key = |family: &str, key: &str| {
        let scope_state = scope_state?;
        scope_state.data.context.get(&format!("{family}.{}.{key}", member.entry)).cloned()
    };
    let by_ending = scope_state
        .and_then(|scope_state| scope_state.ending.as_ref())
        .map(|it| it.stop.exit_code.into());
    let exit_code = node_key("tools", "exit_code").or(node_key("nodes", "exit_code")).or(by_ending);
    let context = node_key("nodes", "context")
        .or(scope_state.map(|scope_state| json!(scope_state.own_keys())));
    let (outcome, output) = (status_of(part), node_key("nodes", "output"));
    json!({
        "id": member.id,
        "outcome": outcome,
        "exit_code": exit_code,
        "output": output,
        "context": context.unwrap_or(json!({})),
    })
}

impl ScopeData {
    fn record_branches(&mut self, members: &[MemberScope], best: Option<usize>) {
        let results = members.iter().map(|part @ (member, scope_state)| {
            let notes =
                scope_state.as_deref().and_then(ScopeState::output).map(|it| value_text(it));
            let context = scope_state.as_deref().map(ScopeState::own_keys).unwrap_or_default();
            json!({
                "id": member.id,
                "outcome": status_of(part),
                "notes": notes.unwrap_or_default(),
                "context": context,
            })
        });
        let results: Vec<_> = results.collect();
        let context = &mut self.context;
        for result in &results {
            context.set(
                &format!("parallel.branch.{}.status", value_text(&result["id"])),
                result["outcome"].clone(),
            );
        }
        context.set(
            "parallel.fail_count",
            results.iter().filter(|it| it["outcome"] == "fail").count(),
        );
        let winner = best.and_then(|index| results.get(index));
        context.replace("parallel.fan_in.best_id", winner.map(|it| it["id"].clone()));
        context.replace("parallel.fan_in.best_outcome", winner.map(|it| it["outcome"].clone()));
        let has_passed = |it: &&Value| {
            !["fail", "skipped", "cancelled"].iter().any(|word| it["outcome"] == *word)
        };
        let selected = results.iter().filter(has_passed).map(|it| json!([it["id"], it]));
        context.set("parallel.fan_in.selected_results", selected.collect::<Value>());
        context.set("parallel.results", results);
        if let Some(output) = best.and_then(|index| members.get(index)?.1.as_deref()?.output()) {
            self.result = Some(output.clone());
        }
    }

    /// Merges one branch's node keys, visit counts, goal gates and threads. `before` is this
    /// scope's data when the branches began.
    fn merge_branch(&mut self, branch: &ScopeState, before: &Self) {
        let theirs = &branch.data;
        for (key, value) in theirs.context.changes_from(&branch.base) {
            let is_of_a_node = key.starts_with("nodes.") || key.starts_with("tools.");
            // A `loop_restart` in one branch must not clear what the others can see.
            if is_of_a_node && (value.is_some() || theirs.restarts == before.restarts) {
                self.context.share(key, value);
            }
        }
        let visited = branch.last_attempts.keys().map(|node| (node, theirs.visits_to(node)));
        let nested = before.visits.diff(&theirs.visits).filter_map(|change| match change {
            imbl::ordmap::DiffItem::Add(node, count)
            | imbl::ordmap::DiffItem::Update { new: (node, count), .. } => Some((node, *count)),
            imbl::ordmap::DiffItem::Remove(..) => None,
        });
        for (node, count) in visited.chain(nested) {
            self.visits.insert(node.clone(), count.max(self.visits_to(node)));
            if !branch.was_cancelled() && self.unmet_gates.get(node) == before.unmet_gates.get(node)
            {
                self.unmet_gates.remove(node);
            }
        }
        self.unmet_gates.extend(theirs.unmet_gates.clone());
        self.threads.merge_branch(&theirs.threads, &before.threads);
    }

    /// Adds each member's last step to the recent steps, for the next prompt's preamble.
    fn add_recent_steps(&mut self, members: &[MemberScope]) {
        let scope_states = members.iter().filter_map(|(_, scope_state)| scope_state.as_deref());
        let scope_states = scope_states.filter(|scope_state| {
            !scope_state.was_cancelled() && scope_state.data.steps_worked > self.steps_worked
        });
        let last_steps: Vec<_> = scope_states
            .filter_map(|scope_state| Some((scope_state, scope_state.data.recent.last()?)))
            .collect();
        for (scope_state, last) in &last_steps {
            let member = scope_state
                .member()
                .filter(|it| scope_state.is_an_item() || it.id != last.node.as_str());
            let node = member.map_or(last.node.clone(), |it| {
                format!("{} [{}]", last.node, it.id).as_str().into()
            });
            self.recent.push_back(Arc::new(RecentStep {
                node,
                peers: last_steps.len(),
                ..RecentStep::clone(last)
            }));
        }
        self.steps_worked += last_steps.len();
    }
}
