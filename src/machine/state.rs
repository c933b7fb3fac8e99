//! The state of a run, built by applying the events of its log in order.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet, Vector};

use super::scope_state::{Group, ScopeState};
use super::{OwnWork, ScopeData};
use crate::model::{
    Baseline, Context, ForkOrigin, NodeId, RunId, ScopeId, Settings, Setup, Snapshot, Steering,
    Stop, Timestamp, TreeRecord, Usage,
};

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub setup: Arc<Setup>,
    /// For a fork: its `RunForked` event, and the usage at that point.
    pub origin: Option<(Arc<ForkOrigin>, Usage)>,
    pub settings: Arc<Settings>,
    pub started: Timestamp,
    pub usage: Usage,
    /// `None` while the run is running, and also after its process has crashed.
    pub stop: Option<Stop>,
    /// The total cost of the calls whose price is known. The cost budget is checked against this.
    pub known_cost: f64,
    /// The part of `known_cost` that a fork shares with its origin.
    pub inherited_cost: f64,
    /// Messages from `steer` and from managers that no model has been sent yet.
    pub steering: Vector<Steering>,
    pub trees: OrdMap<ScopeId, TreeRecord>,
    pub own_work: OwnWork,
    /// The worker that claimed the run last.
    pub worker: Option<String>,
    /// The items that are running in child runs. None of their scopes is active in this run.
    pub remote_items: OrdMap<ScopeId, RunId>,
    /// How often the run's process has crashed since a step or an agent turn last ended.
    pub consecutive_crashes: u32,
    /// The trees whose edits a join has merged.
    pub(super) merged: OrdSet<ScopeId>,
    pub(super) has_had_conflicts: bool,
    /// For each scope whose command was running when another step saved their shared tree: the
    /// snapshot before that one.
    pub(super) last_clean_snapshots: OrdMap<ScopeId, Snapshot>,
    /// The ids of all messages from `steer`, because the sender may repeat its request.
    pub steering_ids: OrdSet<u32>,
    /// The run's process crashed, and the run has not been resumed since.
    pub(super) has_crashed: bool,
    /// The running totals that CLI agents last reported, by session.
    pub(super) sessions: OrdMap<String, Usage>,
    /// Since a person last started or resumed the run, a reply has come with no cost.
    pub(super) has_unpriced_reply: bool,
    /// Every scope, including those that have ended, because `resume` may reopen one.
    pub(super) scopes: OrdMap<ScopeId, Arc<ScopeState>>,
    /// The scopes that have not ended, and are not inside one that has.
    pub(super) active: OrdSet<ScopeId>,
    /// The scopes with an open question. Some may not be active.
    pub(super) scopes_with_questions: OrdSet<ScopeId>,
    /// The full node name and the scope of each step that is running outside the root scope. Some
    /// of the scopes may not be active.
    pub(super) running_steps: OrdSet<(NodeId, ScopeId)>,
    /// The indices of the `--answer`s that have been used.
    pub(super) answers_used: OrdSet<usize>,
    /// The nodes, each with its item, that began work on their `creates` paths and have not passed
    /// since. A new scope counts visits from zero, and must not mistake their files for finished
    /// work.
    pub(super) unfinished_creates: OrdSet<(NodeId, Option<String>)>,
    /// The `must_write` baselines of each node and item, by path.
    pub(super) baselines: OrdMap<(NodeId, Option<String>), OrdMap<String, Baseline>>,
    /// How often a tree's files have been restored after a crash.
    pub(super) crash_restores: u32,
    /// How many script entries each node has used, by its full name.
    pub(super) script_positions: OrdMap<NodeId, usize>,
    /// Time spent running, up to the latest event.
    pub(super) elapsed: Duration,
    /// The time of the latest event.
    pub(super) latest: Timestamp,
}

impl State {
    pub fn new(time: Timestamp, setup: Arc<Setup>) -> Self {
        let mut root =
            ScopeState::new(setup.start.clone(), ScopeData::new(Context::from(&setup.context)));
        if let Some(layout) = &setup.workspace {
            root.overlay(&layout.context(ScopeId::ROOT));
        }
        Self {
            settings: setup.settings.clone(),
            setup,
            started: time,
            usage: Usage::default(),
            stop: None,
            known_cost: 0.0,
            inherited_cost: 0.0,
            steering: Vector::new(),
            origin: None,
            trees: OrdMap::new(),
            own_work: OwnWork::new(time),
            worker: None,
            remote_items: OrdMap::new(),
            consecutive_crashes: 0,
            merged: OrdSet::new(),
            has_had_conflicts: false,
            last_clean_snapshots: OrdMap::new(),
            steering_ids: OrdSet::new(),
            has_crashed: false,
            sessions: OrdMap::new(),
            has_unpriced_reply: false,
            scopes: OrdMap::unit(ScopeId::ROOT, Arc::new(root)),
            active: OrdSet::unit(ScopeId::ROOT),
            scopes_with_questions: OrdSet::new(),
            running_steps: OrdSet::new(),
            answers_used: OrdSet::new(),
            unfinished_creates: OrdSet::new(),
            baselines: OrdMap::new(),
            crash_restores: 0,
            script_positions: OrdMap::new(),
            elapsed: Duration::ZERO,
            latest: time,
        }
    }

    pub(super) fn in_scope(&mut self, scope: ScopeId, change: impl FnOnce(&mut ScopeState)) {
        if let Some(scope_state) = self.scopes.get_mut(&scope) {
            change(Arc::make_mut(scope_state));
        }
    }

    pub(super) fn in_group(&mut self, scope: ScopeId, change: impl FnOnce(&mut Group)) {
        self.in_scope(scope, |scope_state| {
            if let Some(group) = &mut scope_state.group {
                change(group);
            }
        });
    }

    /// Gives a resumed attempt a stage folder of its own, if another step is using its folder.
    fn move_out_of_a_shared_folder(&mut self, scope: ScopeId) {
        let attempt = self.scopes.get(&scope).and_then(|scope_state| scope_state.attempt());
        if attempt
            .is_some_and(|it| !it.started.has_own_stage && self.is_folder_in_use(&it.started.step))
        {
            self.in_scope(scope, |scope_state| {
                if let Some(attempt) = scope_state.attempt_mut() {
                    attempt.started.has_own_stage = true;
                }
            });
        }
    }

    /// Activates or deactivates the scope, and every scope inside it that has not ended.
    pub(super) fn set_active(&mut self, scope: ScopeId, is_active: bool) {
        let mut waiting = vec![scope];
        while let Some(scope) = waiting.pop() {
            if self.remote_items.contains_key(&scope) {
                continue;
            }
            if is_active {
                self.active.insert(scope);
                self.move_out_of_a_shared_folder(scope);
            } else {
                self.active.remove(&scope);
            }
            let inside = self
                .scopes
                .get(&scope)
                .into_iter()
                .flat_map(|scope_state| self.members_of(scope_state));
            waiting.extend(
                inside
                    .filter(|(_, scope_state)| scope_state.ending.is_none())
                    .map(|(scope, _)| scope),
            );
        }
    }
}
