//! The part of the fold where a run changes its place: a fork, a worker, or an item that is handed out.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Machine, State};
use crate::model::{
    Event, Layout, Origin, PauseKind, Placement, RunId, RunStatus, ScopeId, Setup, Stop, Timestamp,
};

/// Temporal lets a workflow have twice as many children at once.
const MOST_AWAY: usize = 1000;

impl State {
    /// It stands still, as if cancelled, until the `RunResumed` that follows.
    pub(super) fn fork(&mut self, time: Timestamp, origin: &Arc<Origin>) {
        let earlier = std::mem::replace(&mut self.setup, origin.setup.clone());
        (self.started, self.worker, self.away) = (time, None, Default::default());
        (self.origin, self.has_crashed) = (Some((origin.clone(), self.usage)), false);
        self.inherited_cost = self.known_cost;
        self.stop.get_or_insert(Stop::new(RunStatus::Cancelled));
        match origin.only {
            Some(item) => {
                self.active.clear();
                self.set_active(item, true);
            }
            None => self.follow_the_files(
                earlier.workspace.as_deref(),
                self.walks.keys().copied().collect(),
            ),
        }
    }

    pub(super) fn move_to(&mut self, Placement { worker, workdir, workspace }: &Placement) {
        let (workdir, workspace) = (workdir.clone(), workspace.clone());
        let setup = Arc::new(Setup { workdir, workspace, ..Setup::clone(&self.setup) });
        let earlier = std::mem::replace(&mut self.setup, setup);
        self.worker = Some(worker.clone());
        // Any other walk is taken up by a worker again before it does anything.
        self.follow_the_files(earlier.workspace.as_deref(), self.active.iter().copied().collect());
    }

    fn follow_the_files(&mut self, earlier: Option<&Layout>, scopes: Vec<ScopeId>) {
        let Some(layout) = self.setup.workspace.clone() else { return };
        let earlier = earlier.map(|it| &it.folder).filter(|it| **it != layout.folder);
        for scope in scopes {
            self.in_scope(scope, |walk| {
                // A path that a step has printed would lead into the earlier worktree.
                earlier.iter().for_each(|it| {
                    walk.replace_text(&it.to_string_lossy(), &layout.folder.to_string_lossy())
                });
                walk.lay_over(&layout.context(walk.place.tree()));
            });
        }
    }

    /// The run that this one walks an item of.
    pub fn item_of(&self) -> Option<&RunId> {
        self.origin.as_ref().filter(|(it, _)| it.only.is_some()).map(|(it, _)| &it.from)
    }

    /// The scope whose end is the run's.
    pub(super) fn outermost(&self) -> ScopeId {
        self.origin.as_ref().and_then(|(it, _)| it.only).unwrap_or(ScopeId::ROOT)
    }

    pub(super) fn next_scope(&self) -> ScopeId {
        self.outermost().nth_inside(self.walks.len())
    }

    pub(super) fn hands_out_items(&self) -> bool {
        self.settings.remote.is_some() && self.item_of().is_none()
    }

    /// Whether workers will go on with it, and nothing is asked of anyone.
    pub fn is_left_to_workers(&self) -> bool {
        self.settings.remote.is_some() && (self.needs_no_person() || !self.away.is_empty())
    }

    /// Whether any process may go on with it.
    pub(super) fn needs_no_person(&self) -> bool {
        use PauseKind::{Items, Queue, Timer};
        self.stop.as_ref().is_none_or(|stop| {
            stop.status == RunStatus::Interrupted
                || matches!(stop.pause_kind(), Some(Queue | Timer | Items))
        })
    }

    /// The items that must be back before these events can be recorded.
    pub fn cut_short_by(&self, events: &[Event]) -> Vec<ScopeId> {
        let ends_it = |event: &Event| match event {
            Event::RunStopped(stop) => {
                !matches!(stop.status, RunStatus::Paused | RunStatus::Interrupted)
            }
            other => matches!(other, Event::RunResumed { from: Some(_), .. }),
        };
        let ended = events.iter().filter_map(|it| {
            if let Event::ScopeEnded { scope, .. } = it { Some(*scope) } else { None }
        });
        let (is_all, ended): (_, BTreeSet<_>) = (events.iter().any(ends_it), ended.collect());
        let is_cut = |scope: &ScopeId| is_all || self.around(*scope).any(|it| ended.contains(&it));
        self.away.keys().copied().filter(is_cut).collect()
    }

    /// From the run's own scope to this one.
    pub(super) fn around(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        self.walks
            .get(&scope)
            .into_iter()
            .flat_map(|walk| &walk.place.ancestors)
            .copied()
            .chain([scope])
    }
}

impl Machine {
    /// The distributed item that a scope is in, if that is for another worker to walk.
    pub fn handed_out(&self, state: &State, scope: ScopeId) -> Option<ScopeId> {
        state.around(scope).filter(|_| state.hands_out_items()).find(|scope| {
            let Some(walk) = state.walks.get(scope).filter(|walk| walk.is_an_item()) else {
                return false;
            };
            let node = walk.origin.as_ref().and_then(|(fork, _)| {
                self.pipeline.part(&walk.place.pipeline).node(fork.node.as_str())
            });
            node.is_some_and(|node| node.distributes())
        })
    }

    /// Hands out each distributed item that has work to do, to a run with a `new_id`.
    pub fn delegations(&self, state: &State, new_id: impl Fn() -> RunId) -> Vec<Event> {
        let all = state.active.iter().copied().collect();
        let steps = self.pending(state, &all, |_| true).into_iter().map(|it| it.id);
        let steps = steps.chain(self.merges(state, &all).into_iter().map(|it| it.id));
        let items: BTreeSet<_> = steps.filter_map(|it| self.handed_out(state, it.scope)).collect();
        let events = items.into_iter().take(MOST_AWAY.saturating_sub(state.away.len())).filter_map(
            |scope| {
                let node = state.walks.get(&scope)?.origin.as_ref()?.0.node.clone();
                Some(Event::Delegated {
                    scope,
                    node,
                    name: state.name_of_scope(scope).to_owned(),
                    run: new_id(),
                })
            },
        );
        events.collect()
    }
}
