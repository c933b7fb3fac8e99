//! Running counts of a group's members, updated as they open and end, so that no step has to read
//! them all.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde_json::Value;

use super::State;
use super::merge::item_result;
use super::scope_state::{Group, ScopeEnd};
use crate::model::{FanOut, FanOutKind, FaultKind, RunStatus, ScopeId, Status};

/// Members are identified by their index in `FanOut::members`.
#[derive(Clone, Debug, Default)]
pub(super) struct GroupCounts {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    /// Members that a person rejected.
    pub refused: usize,
    pub open: OrdSet<usize>,
    /// Members that have not been opened, and whose dependencies have passed.
    pub ready: OrdSet<usize>,
    /// The results so far, if the items run one at a time: each item sees the earlier ones.
    pub results: OrdMap<usize, Arc<Value>>,
    /// For each member, the members that depend on it.
    dependents: Arc<Vec<Vec<usize>>>,
}

impl ScopeEnd {
    pub fn has_passed(&self) -> bool {
        self.stop.status == RunStatus::Succeeded && self.status != Status::Skipped
    }
}

impl GroupCounts {
    pub fn of(fan_out: &FanOut) -> Self {
        let mut dependents = vec![Vec::new(); fan_out.members.len()];
        let mut ready = OrdSet::new();
        for (index, member) in fan_out.members.iter().enumerate() {
            if member.after.is_empty() {
                ready.insert(index);
            }
            for &need in &member.after {
                if let Some(dependents) = dependents.get_mut(need) {
                    dependents.push(index);
                }
            }
        }
        Self { ready, dependents: dependents.into(), ..Self::default() }
    }

    fn count(&mut self, ending: &ScopeEnd, by: isize) {
        // `on_failure=continue` never overrides a person's rejection.
        let is_refused =
            ending.stop.failure.as_ref().is_some_and(|it| it.fault.kind == FaultKind::Rejected);
        for (count, fits) in [
            (&mut self.passed, ending.has_passed()),
            (&mut self.failed, ending.stop.status == RunStatus::Failed),
            (&mut self.skipped, ending.status == Status::Skipped && ending.stop.exit_code == 0),
            (&mut self.refused, is_refused),
        ] {
            *count = count.saturating_add_signed(if fits { by } else { 0 });
        }
    }
}

impl State {
    /// Updates the parent's counts after a scope has opened, ended or resumed. `before` is how the
    /// scope had ended, if it had.
    pub(super) fn update_counts(
        &mut self,
        scope: ScopeId,
        before: Option<&ScopeEnd>,
    ) -> Option<()> {
        let scope_state = self.scopes.get(&scope)?;
        let (parent, index) =
            (*scope_state.location.ancestors.last()?, scope_state.origin.as_ref()?.1);
        let group = self
            .scopes
            .get(&parent)?
            .group
            .as_ref()
            .filter(|it| it.scopes.get(index) == Some(&Some(scope)))?;
        let mut counts = group.counts.clone();
        if let Some(ending) = before {
            counts.count(ending, -1);
        }
        self.count_member(&mut counts, group, index);
        self.in_group(parent, |group| group.counts = counts);
        Some(())
    }

    /// Rebuilds a group's counts, after `resume` has restored the group from an undo point.
    pub(super) fn rebuild_counts(&mut self, scope: ScopeId) -> Option<()> {
        let group = self.scopes.get(&scope)?.group.as_ref()?;
        let mut counts = GroupCounts::of(&group.fan_out);
        for index in 0..group.scopes.len() {
            self.count_member(&mut counts, group, index);
        }
        self.in_group(scope, |group| group.counts = counts);
        Some(())
    }

    fn count_member(&self, counts: &mut GroupCounts, group: &Group, index: usize) -> Option<()> {
        let scope_at = |index: usize| self.scopes.get(group.scopes.get(index)?.as_ref()?);
        let (scope_state, members) = (scope_at(index)?, &group.fan_out.members);
        counts.ready.remove(&index);
        if group.fan_out.kind == (FanOutKind::Items { in_turn: true }) {
            counts.results.insert(
                index,
                Arc::new(item_result(&(members.get(index)?, Some(scope_state.clone())))),
            );
        }
        let Some(ending) = &scope_state.ending else {
            counts.open.insert(index);
            return None;
        };
        counts.open.remove(&index);
        counts.count(ending, 1);
        let is_done = |&index: &usize| {
            scope_at(index)
                .and_then(|it| it.ending.as_ref())
                .is_some_and(|it| it.stop.status == RunStatus::Succeeded)
        };
        // Check the last dependency first, because it is the most likely to be unfinished.
        let is_free = |&&index: &&usize| {
            scope_at(index).is_none() && members[index].after.iter().rev().all(is_done)
        };
        counts.ready.extend(counts.dependents.get(index)?.iter().filter(is_free).copied());
        Some(())
    }
}
