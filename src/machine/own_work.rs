//! Tells the run's own work from the user's: the files that it wrote, and when its steps worked.

use imbl::{OrdSet, Vector};

use super::{ScopeLocation, State};
use crate::model::{Event, NodeType, RunStatus, ScopeId, Snapshot, StepId, Timestamp, WorkPeriod};

#[derive(Clone, Debug)]
pub(crate) struct OwnWork {
    /// When the run started. For a fork, when its origin did.
    pub since: Timestamp,
    /// The paths that a file tool or a CLI agent wrote, and those that `creates` or `must_write`
    /// promised. They are relative to the workspace root.
    pub written: OrdSet<String>,
    /// When steps changed the run's own tree, if that also holds the user's uncommitted work.
    pub periods: Vector<WorkPeriod>,
    /// A step crashed while it was working, and no snapshot has been taken since.
    has_unsaved_crash: bool,
}

impl OwnWork {
    pub(super) fn new(since: Timestamp) -> Self {
        Self { since, written: OrdSet::new(), periods: Vector::new(), has_unsaved_crash: false }
    }
}

impl State {
    /// The run's work, with a period for each isolated tree that leads to `place`.
    pub(super) fn own_work_in(&self, location: &ScopeLocation) -> OwnWork {
        let mut work = self.own_work.clone();
        if !work.periods.is_empty() {
            for record in location.trees.iter().rev().filter_map(|tree| self.trees.get(tree)) {
                let (before, after) = (record.first.clone(), record.latest.clone());
                work.periods.push_back(WorkPeriod { before, after, shared_until: None });
            }
        }
        work
    }

    /// Call before the event is applied.
    pub(super) fn track_own_work(&mut self, time: Timestamp, event: &Event) {
        match event {
            Event::RunStopped(stop) if stop.status == RunStatus::Interrupted => {
                let was_working = self.running().any(|it| !only_waits(it.handler));
                self.own_work.has_unsaved_crash |= was_working;
            }
            Event::StepEnded(_) | Event::ToolEnded(_) => self.own_work.has_unsaved_crash = false,
            _ => {}
        }
        let written = &mut self.own_work.written;
        match event {
            Event::ToolEnded(ended) if is_file_tool(&ended.tool) => {
                written.extend(ended.result.files_written.iter().cloned());
            }
            Event::AgentTurn(turn) => {
                // A CLI agent runs its own calls, and reports only the edits of its file tools.
                let is_reported = turn.requested_calls().is_empty();
                for record in &turn.tool_calls {
                    if is_reported || is_file_tool(&record.call.name) {
                        written.extend(record.result.files_written.iter().cloned());
                    }
                }
            }
            Event::CreatesChecked { paths, .. } => written.extend(paths.iter().cloned()),
            Event::BaselineRecorded { baseline, .. } => _ = written.insert(baseline.path.clone()),
            Event::Snapshot { tree, repos, by } if *tree == ScopeId::ROOT => {
                self.track_period(time, repos, by.as_ref());
            }
            _ => {}
        }
    }

    fn track_period(&mut self, time: Timestamp, after: &Snapshot, by: Option<&StepId>) {
        let Some(layout) = self.setup.layout() else { return };
        if !layout.repos.iter().any(|repo| repo.has_exact_snapshots) {
            return;
        }
        let before = self.trees.get(&ScopeId::ROOT).map_or(after, |it| &it.latest).clone();
        let is_users = layout.is_in_place && by.is_none_or(|step| self.is_waiting(step));
        let has_crashed = std::mem::take(&mut self.own_work.has_unsaved_crash);
        let shared_until = (is_users && has_crashed).then_some(time);
        let periods = &mut self.own_work.periods;
        match periods.back_mut() {
            Some(_) if is_users && shared_until.is_none() => {}
            Some(last) if !is_users && last.after == before && last.shared_until.is_none() => {
                last.after = after.clone();
            }
            _ => periods.push_back(WorkPeriod { before, after: after.clone(), shared_until }),
        }
    }

    fn is_waiting(&self, step: &StepId) -> bool {
        let attempt = self.scopes.get(&step.scope).and_then(|scope_state| scope_state.attempt());
        attempt.is_some_and(|it| only_waits(it.started.handler))
    }
}

fn only_waits(handler: NodeType) -> bool {
    matches!(handler, NodeType::Human | NodeType::Wait)
}

/// A repository's own copy of a tool is named `REPO__TOOL`.
fn is_file_tool(name: &str) -> bool {
    matches!(name.rsplit("__").next(), Some("write-file" | "edit-file"))
}
