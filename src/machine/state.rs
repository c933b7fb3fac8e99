//! A run, as the fold of its log.

use std::sync::Arc;
use std::time::Duration;

use imbl::{OrdMap, OrdSet, Vector};

use super::Position;
use super::walk::{Group, Walk};
use crate::model::{
    Context, NodeId, Origin, RunId, ScopeId, Settings, Setup, Steering, Stop, Timestamp,
    TreeRecord, Usage,
};

#[derive(Clone, Debug)]
pub(crate) struct State {
    pub setup: Arc<Setup>,
    /// Of a fork: its first turn, and what had been used by then.
    pub origin: Option<(Arc<Origin>, Usage)>,
    pub settings: Arc<Settings>,
    pub started: Timestamp,
    pub usage: Usage,
    /// `None` while the run is going, and after its process has died.
    pub stop: Option<Stop>,
    /// The cost of the calls that have one, which is what a budget can be held to.
    pub known_cost: f64,
    /// The part of that which a fork shares with its origin.
    pub inherited_cost: f64,
    /// Messages from `steer` and from managers that no model has been sent yet.
    pub steering: Vector<Steering>,
    pub trees: OrdMap<ScopeId, TreeRecord>,
    /// The worker that took it up last.
    pub worker: Option<String>,
    /// The items that are going on in other runs. None of their scopes is active here.
    pub away: OrdMap<ScopeId, RunId>,
    /// How often its process has died since a step or an agent's turn last ended.
    pub fruitless_deaths: u32,
    /// The trees whose edits a join has taken.
    pub(super) merged: OrdSet<ScopeId>,
    pub(super) has_had_conflicts: bool,
    /// Its process died, and it has not been resumed since.
    pub(super) has_crashed: bool,
    pub(super) sessions: OrdMap<String, Usage>,
    /// Since a person last started or resumed the run, a reply has come with no cost.
    pub(super) has_unpriced_reply: bool,
    /// Those that have ended too, because `resume` may take one up again.
    pub(super) walks: OrdMap<ScopeId, Arc<Walk>>,
    pub(super) active: OrdSet<ScopeId>,
    /// The scopes with a question, and by name those with a step under way. Some may not be active.
    pub(super) asking: OrdSet<ScopeId>,
    pub(super) at_work: OrdSet<(NodeId, ScopeId)>,
    /// The places of the `--answer`s that have been given.
    pub(super) answers_used: OrdSet<usize>,
    /// Steps, with their items, that began on what they `create` and have not passed since. A new
    /// walk counts its visits afresh, and must not take what they left for finished work.
    pub(super) half_made: OrdSet<(NodeId, Option<String>)>,
    /// How many of a script's entries each node has had, by its full name.
    pub(super) entries: OrdMap<NodeId, usize>,
    /// Time spent running, up to the latest event.
    pub(super) elapsed: Duration,
    pub(super) latest: Timestamp,
}

impl State {
    pub fn new(time: Timestamp, setup: Arc<Setup>) -> Self {
        let mut root = Walk::new(setup.start.clone(), Position::new(Context::from(&setup.context)));
        setup.workspace.iter().for_each(|layout| root.lay_over(&layout.context(ScopeId::ROOT)));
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
            worker: None,
            away: OrdMap::new(),
            fruitless_deaths: 0,
            merged: OrdSet::new(),
            has_had_conflicts: false,
            has_crashed: false,
            sessions: OrdMap::new(),
            has_unpriced_reply: false,
            walks: OrdMap::unit(ScopeId::ROOT, Arc::new(root)),
            active: OrdSet::unit(ScopeId::ROOT),
            asking: OrdSet::new(),
            at_work: OrdSet::new(),
            answers_used: OrdSet::new(),
            half_made: OrdSet::new(),
            entries: OrdMap::new(),
            elapsed: Duration::ZERO,
            latest: time,
        }
    }

    pub(super) fn in_scope(&mut self, scope: ScopeId, change: impl FnOnce(&mut Walk)) {
        if let Some(walk) = self.walks.get_mut(&scope) {
            change(Arc::make_mut(walk));
        }
    }

    pub(super) fn in_group(&mut self, scope: ScopeId, change: impl FnOnce(&mut Group)) {
        self.in_scope(scope, |walk| walk.group.as_mut().map_or((), change));
    }

    /// With all the walks inside it that have not ended.
    pub(super) fn set_active(&mut self, scope: ScopeId, is_active: bool) {
        let mut waiting = vec![scope];
        while let Some(scope) = waiting.pop() {
            if self.away.contains_key(&scope) {
                continue;
            }
            if is_active {
                self.active.insert(scope)
            } else {
                self.active.remove(&scope)
            };
            let inside = self.walks.get(&scope).into_iter().flat_map(|walk| self.members_of(walk));
            waiting
                .extend(inside.filter(|(_, walk)| walk.ending.is_none()).map(|(scope, _)| scope));
        }
    }
}
