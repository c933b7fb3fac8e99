//! Finds the interrupted steps whose edits `resume` cannot undo.
//!
//! A snapshot holds the whole tree. So when parallel steps share a tree, the snapshot that one takes
//! also holds what the others have written so far, and restoring it does not remove that.

use super::State;
use super::scope_state::{Attempt, ScopeState};
use crate::model::{Event, NodeType, RunStatus, ScopeId, Snapshot, StepId, Timestamp};

/// A step that would run again on a tree that may hold part of its work.
pub(crate) struct HalfDone {
    pub step: StepId,
    pub tree: ScopeId,
    /// The last snapshot that holds none of that work.
    pub before: Snapshot,
}

pub(crate) struct InterruptedStep {
    pub step: StepId,
    /// The file of the step's pipeline.
    pub pipeline: String,
    /// The step was in a command or a tool call.
    pub repeats_a_call: bool,
    /// The last snapshot with none of that call's work, if a later one has been taken.
    pub before: Option<Snapshot>,
}

/// The scope's attempt, if it is in a command or a tool call, which `resume` repeats from its
/// start.
fn repeated_attempt(scope_state: &ScopeState) -> Option<&Attempt> {
    let attempt = scope_state.attempt()?;
    let is_repeated = match &attempt.open_turn {
        Some(open) => open.results.len() < open.turn.requested_calls().len(),
        None => matches!(attempt.started.handler, NodeType::Tool | NodeType::Custom),
    };
    is_repeated.then_some(attempt)
}

impl State {
    /// Call this before the event is applied, while a tree's latest snapshot is still the previous one.
    pub(super) fn track_half_done_edits(&mut self, time: Timestamp, event: &Event) {
        match event {
            // A snapshot with no `by` is taken before any step works in its tree, so it is always
            // clean.
            Event::Snapshot { tree, by: Some(by), .. } => {
                let Some(record) = self.trees.get(tree) else { return };
                // A step's own snapshot is followed by its end, unless the step was cancelled.
                let is_user_folder = self.setup.in_place.is_some() && *tree == ScopeId::ROOT;
                let mut caught = Vec::new();
                for (scope, scope_state) in self.active() {
                    if (scope != by.scope || is_user_folder)
                        && scope_state.location.tree() == *tree
                        && let Some(attempt) = repeated_attempt(scope_state)
                        && attempt.not_before.is_none_or(|start| start <= time)
                    {
                        caught.push(scope);
                    }
                }
                for scope in caught {
                    self.last_clean_snapshots.entry(scope).or_insert(record.latest.clone());
                }
            }
            Event::StepEnded(ended) => _ = self.last_clean_snapshots.remove(&ended.step.scope),
            Event::ToolEnded(ended) => _ = self.last_clean_snapshots.remove(&ended.step.scope),
            Event::RunResumed { .. } => self.last_clean_snapshots.clear(),
            _ => {}
        }
    }

    /// The steps in the run's own tree that a crash interrupted, or that were cancelled with a call's
    /// edits half done.
    pub fn interrupted_steps(&self) -> Vec<InterruptedStep> {
        let is_cancelled = self.stop.as_ref().is_some_and(|it| it.status == RunStatus::Cancelled);
        let in_root = self.active().filter(|(_, it)| it.location.tree() == ScopeId::ROOT);
        let steps = in_root.filter_map(|(scope, scope_state)| {
            let before = self.last_clean_snapshots.get(&scope).cloned();
            if !(self.has_crashed() || (is_cancelled && before.is_some())) {
                return None;
            }
            let attempt = scope_state.attempt().filter(|it| it.question.is_none())?;
            scope_state.group.is_none().then(|| InterruptedStep {
                step: attempt.started.step.clone(),
                pipeline: scope_state.location.pipeline.to_string(),
                repeats_a_call: repeated_attempt(scope_state).is_some(),
                before,
            })
        });
        steps.collect()
    }

    /// Empty unless the run has crashed.
    pub fn half_done_steps(&self) -> Vec<HalfDone> {
        let mut found = Vec::new();
        if !self.has_crashed() {
            return found;
        }
        for (scope, scope_state) in self.active() {
            let tree = scope_state.location.tree();
            let (Some(attempt), Some(record)) =
                (repeated_attempt(scope_state), self.trees.get(&tree))
            else {
                continue;
            };
            // After a failed snapshot, restoring the latest one would undo finished work too.
            let unrestorable = record.is_behind.then_some(&record.latest);
            if let Some(before) = self.last_clean_snapshots.get(&scope).or(unrestorable) {
                let step = attempt.started.step.clone();
                found.push(HalfDone { step, tree, before: before.clone() });
            }
        }
        found
    }
}
