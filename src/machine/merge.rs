//! What a new walk takes from its parent, and what the parent takes back. Part of the fold.

use std::sync::Arc;

use imbl::OrdMap;
use serde_json::{Value, json};

use super::walk::{Group, Place, Walk};
use super::{Position, RecentStep};
use crate::model::{EdgeRef, Fork, ForkKind, Member, RunStatus, Values, value_text};

pub(super) const CONFLICTS: &str = "parallel.merge_conflicts";

/// A member of a group, and its walk if it was ever opened.
pub(super) type Part<'a> = (&'a Member, Option<Arc<Walk>>);

impl Walk {
    pub(super) fn branch_off(
        &self,
        fork: &Arc<Fork>,
        at: usize,
        earlier: &OrdMap<usize, Arc<Value>>,
    ) -> Option<Self> {
        let member = fork.members.get(at)?;
        let (mut position, mut place) = (self.position.clone(), self.place.clone());
        place.ancestors.push_back(fork.scope);
        position.unmet_gates.clear();
        position.written.clear();
        position.unmerged = None;
        match &fork.kind {
            ForkKind::Branches { .. } => {}
            ForkKind::Items { in_turn } => {
                position.visits.remove(&fork.node);
                if *in_turn {
                    let key = format!("nodes.{}.results", fork.node);
                    position.context.set_list(&key, earlier.clone());
                    place.lent.push_back(key);
                }
                let id = &member.id;
                place.item =
                    Some(place.item.map_or_else(|| id.clone(), |outer| format!("{outer}, {id}")));
            }
            ForkKind::Child { pipeline, folder, .. } => {
                let (recent, steps_worked) = (position.recent, position.steps_worked);
                position = Position::new(position.context);
                (position.recent, position.steps_worked) = (recent, steps_worked);
                place = Place {
                    pipeline: pipeline.as_str().into(),
                    within: format!("{}{}/", place.within, fork.node),
                    ..place
                };
                place.children.push_back(place.pipeline.clone());
                if let Some(folder) = folder {
                    place.folder = Some(place.folder.unwrap_or_default().join(folder));
                }
            }
        }
        position.context.extend(&member.context);
        let mut walk = Self::new(member.entry.clone(), position);
        walk.arrived_by = match fork.kind {
            ForkKind::Items { .. } => self.arrived_by.clone(),
            _ => member.edge.map(|index| EdgeRef { from: fork.node.clone(), index }),
        };
        walk.restart_base = match fork.kind {
            ForkKind::Child { .. } => walk.base.clone(),
            _ => self.restart_base.clone(),
        };
        (walk.origin, walk.place) = (Some((fork.clone(), at)), place);
        Some(walk)
    }

    /// The keys that it has set, without the engine's own bookkeeping.
    fn own_keys(&self) -> Values {
        const OURS: [&str; 5] = ["nodes.", "tools.", "internal.", "parallel.", "current_node"];
        let changes = self.position.context.changes_from(&self.base);
        let changes = changes.filter(|(key, _)| !OURS.iter().any(|ours| key.starts_with(ours)));
        let changes =
            changes.filter_map(|(key, value)| Some((key.to_owned(), Value::clone(value?))));
        // A key that was set to the value it had is no change.
        let written = self.position.written.iter();
        changes
            .chain(
                written
                    .filter_map(|key| Some((key.clone(), self.position.context.get(key)?.clone()))),
            )
            .collect()
    }

    /// Its report, or its last step's output.
    pub(super) fn output(&self) -> Option<&Arc<Value>> {
        self.position.result.as_ref().filter(|_| !self.path.is_empty())
    }

    pub(super) fn was_cancelled(&self) -> bool {
        self.ending.as_ref().is_none_or(|ending| ending.stop.status == RunStatus::Cancelled)
    }

    /// Takes in the walks of a group that has ended. `best` is the place of the best branch.
    pub(super) fn absorb(&mut self, group: &Group, parts: &[Part], best: Option<usize>) {
        let (node, walks) =
            (&group.fork.node, || parts.iter().filter_map(|(_, walk)| walk.as_deref()));
        walks().for_each(|walk| self.path.append(walk.path.clone()));
        let context = &mut self.position.context;
        if group.merged.is_some() || context.get(CONFLICTS).is_some() {
            let conflicts = group.merged.iter().flat_map(|merged| merged.conflicts.clone());
            context.set(CONFLICTS, conflicts.collect::<Value>());
        }
        match &group.fork.kind {
            ForkKind::Child { .. } => {
                let Some((child, Some(ending))) = walks().next().map(|it| (it, &it.ending)) else {
                    return;
                };
                context.set(&format!("nodes.{node}.context"), json!(child.own_keys()));
                // Only its timeout cancels a child whose parent goes on.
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
            ForkKind::Items { .. } => {
                context.set(
                    &format!("nodes.{node}.results"),
                    parts.iter().map(item_result).collect::<Value>(),
                );
                let outputs: Vec<_> =
                    walks().filter_map(Walk::output).map(|it| value_text(it)).collect();
                self.position.result = Some(Arc::new(outputs.join("\n").into()));
            }
            ForkKind::Branches { .. } => {
                self.position.record_branches(parts, best);
                let before = self.position.clone();
                walks().for_each(|walk| self.position.take_from_branch(walk, &before));
            }
        }
        self.position.recall(parts);
    }
}

fn status_of((_, walk): &Part) -> String {
    let ending =
        walk.as_ref().filter(|walk| !walk.was_cancelled()).and_then(|walk| walk.ending.as_ref());
    match (ending, walk) {
        (Some(ending), _) => ending.status.to_string(),
        (None, Some(_)) => "cancelled".to_owned(),
        (None, None) => "skipped".to_owned(),
    }
}

/// What a failed join shows: the best branch's output would read as a pass.
pub(super) fn failed_output(parts: &[Part]) -> Option<Arc<Value>> {
    parts.iter().find(|part| status_of(part) == "fail")?.1.as_deref()?.output().cloned()
}

pub(super) fn item_result(part @ (member, walk): &Part) -> Value {
    let walk = walk.as_deref().filter(|walk| !walk.was_cancelled());
    let of_the_node = |family: &str, key: &str| {
        let walk = walk?;
        walk.position.context.get(&format!("{family}.{}.{key}", member.entry)).cloned()
    };
    let by_ending = walk.and_then(|walk| walk.ending.as_ref()).map(|it| it.stop.exit_code.into());
    let exit_code =
        of_the_node("tools", "exit_code").or(of_the_node("nodes", "exit_code")).or(by_ending);
    let context = of_the_node("nodes", "context").or(walk.map(|walk| json!(walk.own_keys())));
    let (outcome, output) = (status_of(part), of_the_node("nodes", "output"));
    json!({
        "id": member.id,
        "outcome": outcome,
        "exit_code": exit_code,
        "output": output,
        "context": context.unwrap_or(json!({})),
    })
}

impl Position {
    fn record_branches(&mut self, parts: &[Part], best: Option<usize>) {
        let results = parts.iter().map(|part @ (member, walk)| {
            let notes = walk.as_deref().and_then(Walk::output).map(|it| value_text(it));
            let context = walk.as_deref().map(Walk::own_keys).unwrap_or_default();
            json!({
                "id": member.id,
                "outcome": status_of(part),
                "notes": notes.unwrap_or_default(),
                "context": context,
            })
        });
        let (results, context): (Vec<_>, _) = (results.collect(), &mut self.context);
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
        let winner = best.and_then(|at| results.get(at));
        context.replace("parallel.fan_in.best_id", winner.map(|it| it["id"].clone()));
        context.replace("parallel.fan_in.best_outcome", winner.map(|it| it["outcome"].clone()));
        let has_passed = |it: &&Value| {
            !["fail", "skipped", "cancelled"].iter().any(|word| it["outcome"] == *word)
        };
        let selected = results.iter().filter(has_passed).map(|it| json!([it["id"], it]));
        context.set("parallel.fan_in.selected_results", selected.collect::<Value>());
        context.set("parallel.results", results);
        if let Some(output) = best.and_then(|at| parts.get(at)?.1.as_deref()?.output()) {
            self.result = Some(output.clone());
        }
    }

    /// `before` is this position as all the branches began with it.
    fn take_from_branch(&mut self, branch: &Walk, before: &Self) {
        let theirs = &branch.position;
        for (key, value) in theirs.context.changes_from(&branch.base) {
            let is_of_a_node = key.starts_with("nodes.") || key.starts_with("tools.");
            // A `loop_restart` in one branch must not clear what the others can see.
            if is_of_a_node && (value.is_some() || theirs.restarts == before.restarts) {
                self.context.share(key, value);
            }
        }
        let visited = branch.tallies.keys().map(|node| (node, theirs.visits_to(node)));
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
        self.threads.take_from(&theirs.threads, &before.threads);
    }

    /// For the next prompt: the last step of every member.
    fn recall(&mut self, parts: &[Part]) {
        let walks = parts.iter().filter_map(|(_, walk)| walk.as_deref());
        let walks = walks
            .filter(|walk| !walk.was_cancelled() && walk.position.steps_worked > self.steps_worked);
        let lasts: Vec<_> =
            walks.filter_map(|walk| Some((walk, walk.position.recent.last()?))).collect();
        for (walk, last) in &lasts {
            let member =
                walk.member().filter(|it| walk.is_an_item() || it.id != last.node.as_str());
            let node = member.map_or(last.node.clone(), |it| {
                format!("{} [{}]", last.node, it.id).as_str().into()
            });
            self.recent.push_back(Arc::new(RecentStep {
                node,
                peers: lasts.len(),
                ..RecentStep::clone(last)
            }));
        }
        self.steps_worked += lasts.len();
    }
}
