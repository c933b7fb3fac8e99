//! Applies the events that move a run: a fork, a change of worker, or an item sent to a child run.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Machine, State};
use crate::model::{
    Event, ForkOrigin, PauseKind, RunId, RunStatus, ScopeId, Setup, Stop, Timestamp,
    WorkerPlacement, WorkspaceLayout,
};

/// Half of Temporal's limit on a workflow's pending children.
#[cfg(feature = "cluster")]
const MAX_REMOTE_ITEMS: usize = 1000;

impl State {
    /// A fork is stopped, as if cancelled, until the `RunResumed` that follows.
    pub(super) fn apply_fork(&mut self, time: Timestamp, origin: &Arc<ForkOrigin>) {
        let earlier = std::mem::replace(&mut self.setup, origin.setup.clone());
        self.started = time;
        self.worker = None;
        self.remote_items.clear();
        self.origin = Some((origin.clone(), self.usage));
        self.has_crashed = false;
        self.inherited_cost = self.known_cost;
        self.stop.get_or_insert(Stop::new(RunStatus::Cancelled));
        match origin.only {
            Some(item) => {
                self.active.clear();
                self.set_active(item, true);
            }
            None => self.update_workspace_paths(
                earlier.layout().map(|it| &**it),
                self.scopes.keys().copied().collect(),
            ),
        }
    }

    pub(super) fn apply_placement(
        &mut self,
        WorkerPlacement { worker, workdir, workspace }: &WorkerPlacement,
    ) {
        let (workdir, workspace) = (workdir.clone(), workspace.clone());
        let setup = Arc::new(Setup { workdir, workspace, ..Setup::clone(&self.setup) });
        let earlier = std::mem::replace(&mut self.setup, setup);
        self.worker = Some(worker.clone());
        // Inactive scopes can wait: a worker claims the run again before any of them runs.
        self.update_workspace_paths(
            earlier.workspace.as_deref(),
            self.active.iter().copied().collect(),
        );
    }

    /// Points the workspace paths in these scopes' contexts at the current workspace.
    fn update_workspace_paths(&mut self, earlier: Option<&WorkspaceLayout>, scopes: Vec<ScopeId>) {
        let Some(layout) = self.setup.workspace.clone() else { return };
        let user_folder = earlier.filter(|it| it.is_in_place).map(|it| it.path(ScopeId::ROOT));
        let earlier = earlier.map(|it| &it.folder).filter(|it| **it != layout.folder);
        for scope in scopes {
            self.in_scope(scope, |scope_state| {
                // A path in a step's output would still point into the earlier worktree.
                if let Some(earlier) = earlier {
                    scope_state
                        .replace_text(&earlier.to_string_lossy(), &layout.folder.to_string_lossy());
                }
                if let Some(old) = &user_folder {
                    let new = layout.path(ScopeId::ROOT);
                    let [old, new] = [old, &new].map(|it| format!("{}/", it.display()));
                    // Orchestra's own folders may be inside the user's.
                    if !layout.folder.starts_with(&old) {
                        scope_state.replace_text(&old, &new);
                    }
                }
                scope_state.overlay(&layout.context(scope_state.location.tree()));
            });
        }
    }

    /// The parent run, if this run executes one of its distributed items.
    pub fn item_of(&self) -> Option<&RunId> {
        self.origin.as_ref().filter(|(it, _)| it.only.is_some()).map(|(it, _)| &it.from)
    }

    /// The scope whose end also ends the run.
    pub(super) fn outermost(&self) -> ScopeId {
        self.origin.as_ref().and_then(|(it, _)| it.only).unwrap_or(ScopeId::ROOT)
    }

    pub(super) fn next_scope(&self) -> ScopeId {
        self.outermost().nth_inside(self.scopes.len())
    }

    pub(super) fn distributes_items(&self) -> bool {
        self.settings.remote.is_some() && self.item_of().is_none()
    }

    /// Whether workers will continue the run without anyone's help.
    pub fn is_left_to_workers(&self) -> bool {
        self.settings.remote.is_some() && (self.needs_no_person() || !self.remote_items.is_empty())
    }

    /// Whether the run can continue without a person resuming it.
    pub(super) fn needs_no_person(&self) -> bool {
        use PauseKind::{Items, Queue, Timer};
        self.stop.as_ref().is_none_or(|stop| {
            stop.status == RunStatus::Interrupted
                || matches!(stop.pause_kind(), Some(Queue | Timer | Items))
        })
    }

    /// The remote items that these events would cancel, which must return before the events are
    /// recorded.
    pub fn remote_items_cancelled_by(&self, events: &[Event]) -> Vec<ScopeId> {
        let ends_every_item = |event: &Event| match event {
            Event::RunStopped(stop) => {
                !matches!(stop.status, RunStatus::Paused | RunStatus::Interrupted)
            }
            other => matches!(other, Event::RunResumed { from: Some(_), .. }),
        };
        let ended = events.iter().filter_map(|it| {
            if let Event::ScopeEnded { scope, .. } = it { Some(*scope) } else { None }
        });
        let ended: BTreeSet<_> = ended.collect();
        let cancels_all = events.iter().any(ends_every_item);
        let is_cut =
            |scope: &ScopeId| cancels_all || self.scope_chain(*scope).any(|it| ended.contains(&it));
        self.remote_items.keys().copied().filter(is_cut).collect()
    }

    /// The scopes from the root down to this one.
    pub(super) fn scope_chain(&self, scope: ScopeId) -> impl Iterator<Item = ScopeId> {
        self.scopes
            .get(&scope)
            .into_iter()
            .flat_map(|scope_state| &scope_state.location.ancestors)
            .copied()
            .chain([scope])
    }
}

impl Machine {
    /// The distributed item that contains the scope, if another worker is to run that item.
    pub fn remote_item_of(&self, state: &State, scope: ScopeId) -> Option<ScopeId> {
        if !state.distributes_items() {
            return None;
        }
        state.scope_chain(scope).find(|scope| {
            let Some(scope_state) =
                state.scopes.get(scope).filter(|scope_state| scope_state.is_an_item())
            else {
                return false;
            };
            let node = scope_state.origin.as_ref().and_then(|(fan_out, _)| {
                self.pipeline.part(&scope_state.location.pipeline).node(fan_out.node.as_str())
            });
            node.is_some_and(|node| node.distributes())
        })
    }

    /// The events that send each distributed item with pending work to a new child run.
    #[cfg(feature = "cluster")]
    pub fn start_remote_items(&self, state: &State, new_id: impl Fn() -> RunId) -> Vec<Event> {
        let all = state.active.iter().copied().collect();
        let steps = self.pending(state, &all, |_| true).into_iter().map(|it| it.id);
        let steps = steps.chain(self.merges(state, &all).into_iter().map(|it| it.id));
        let items: BTreeSet<_> =
            steps.filter_map(|it| self.remote_item_of(state, it.scope)).collect();
        let events = items
            .into_iter()
            .take(MAX_REMOTE_ITEMS.saturating_sub(state.remote_items.len()))
            .filter_map(|scope| {
                let node = state.scopes.get(&scope)?.origin.as_ref()?.0.node.clone();
                Some(Event::Delegated {
                    scope,
                    node,
                    name: state.name_of_scope(scope).to_owned(),
                    run: new_id(),
                })
            });
        events.collect()
    }
}
