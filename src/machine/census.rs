//! How a group's members stand, kept up as they open and end, so that no step looks at them all.

use std::sync::Arc;

use imbl::{OrdMap, OrdSet};
use serde_json::Value;

use super::State;
use super::merge::item_result;
use super::walk::{Ending, Group};
use crate::model::{FaultKind, Fork, ForkKind, RunStatus, ScopeId, Status};

/// Members go by their places in the fork.
#[derive(Clone, Debug, Default)]
pub(super) struct Census {
    pub passed: usize,
    pub failed: usize,
    pub skipped: usize,
    pub refused: usize,
    pub open: OrdSet<usize>,
    /// Not opened yet, and waiting for no other.
    pub ready: OrdSet<usize>,
    /// Of items that run in turn, each of which sees those before it.
    pub results: OrdMap<usize, Arc<Value>>,
    /// For each member, those that come after it.
    waiters: Arc<Vec<Vec<usize>>>,
}

impl Ending {
    pub fn has_passed(&self) -> bool {
        self.stop.status == RunStatus::Succeeded && self.status != Status::Skipped
    }
}

impl Census {
    pub fn of(fork: &Fork) -> Self {
        let (mut waiters, mut ready) = (vec![Vec::new(); fork.members.len()], OrdSet::new());
        for (at, member) in fork.members.iter().enumerate() {
            ready.extend(member.after.is_empty().then_some(at));
            for &need in &member.after {
                waiters.get_mut(need).into_iter().for_each(|it| it.push(at));
            }
        }
        Self { ready, waiters: waiters.into(), ..Self::default() }
    }

    fn count(&mut self, ending: &Ending, by: isize) {
        // A person's no, which `on_failure=continue` never carries on with.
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
    /// After a walk has been opened, has ended, or has been taken up again from the ending `before`.
    pub(super) fn recount(&mut self, scope: ScopeId, before: Option<&Ending>) -> Option<()> {
        let walk = self.walks.get(&scope)?;
        let (parent, at) = (*walk.place.ancestors.last()?, walk.origin.as_ref()?.1);
        let group = self
            .walks
            .get(&parent)?
            .group
            .as_ref()
            .filter(|it| it.scopes.get(at) == Some(&Some(scope)))?;
        let mut census = group.census.clone();
        before.into_iter().for_each(|ending| census.count(ending, -1));
        self.enter(&mut census, group, at);
        self.in_group(parent, |group| group.census = census);
        Some(())
    }

    /// After `resume` has put back a group as it once was.
    pub(super) fn count_afresh(&mut self, scope: ScopeId) -> Option<()> {
        let group = self.walks.get(&scope)?.group.as_ref()?;
        let mut census = Census::of(&group.fork);
        (0..group.scopes.len()).for_each(|at| _ = self.enter(&mut census, group, at));
        self.in_group(scope, |group| group.census = census);
        Some(())
    }

    fn enter(&self, census: &mut Census, group: &Group, at: usize) -> Option<()> {
        let walk_at = |at: usize| self.walks.get(group.scopes.get(at)?.as_ref()?);
        let (walk, members) = (walk_at(at)?, &group.fork.members);
        census.ready.remove(&at);
        if group.fork.kind == (ForkKind::Items { in_turn: true }) {
            census
                .results
                .insert(at, Arc::new(item_result(&(members.get(at)?, Some(walk.clone())))));
        }
        let Some(ending) = &walk.ending else {
            census.open.insert(at);
            return None;
        };
        census.open.remove(&at);
        census.count(ending, 1);
        let is_done = |&at: &usize| {
            walk_at(at)
                .and_then(|it| it.ending.as_ref())
                .is_some_and(|it| it.stop.status == RunStatus::Succeeded)
        };
        // From the last, which is the likeliest not to be done.
        let is_free =
            |&&at: &&usize| walk_at(at).is_none() && members[at].after.iter().rev().all(is_done);
        census.ready.extend(census.waiters.get(at)?.iter().filter(is_free).copied());
        Some(())
    }
}
