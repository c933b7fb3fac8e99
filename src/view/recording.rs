//! A run's log, arranged for running it again.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use super::Timeline;
use crate::model::{
    Event, Fork, Merged, NodeId, Origin, ScopeId, Settings, Setup, Stop, Timestamp, Turn, Values,
};

pub(crate) struct Recording {
    pub timeline: Timeline,
    /// As the first run began, before any fork.
    pub beginning: Option<(Timestamp, Arc<Setup>)>,
    pub resumptions: Vec<Resumed>,
    pub merges: Vec<Arc<Merged>>,
    /// Each with the number of its turn.
    pub forks: Vec<(u64, Arc<Fork>)>,
    /// The places in the timeline of the attempts that `resume` undid.
    pub undone: Vec<usize>,
    stop: Option<Stop>,
    origin: Option<Arc<Origin>>,
    latest_move: Option<Move>,
}

/// A turn after which the machine goes on by itself: its type, and its node.
type Move = (Discriminant<Event>, NodeId);

pub(crate) fn move_of(event: &Event) -> Option<Move> {
    let node = match event {
        Event::StepEnded(ended) => &ended.step.node,
        Event::Routed { node, .. }
        | Event::Joined { node, .. }
        | Event::TurnedBack { node, .. } => node,
        _ => return None,
    };
    Some((discriminant(event), node.clone()))
}

/// One time that the run was resumed or forked.
pub(crate) struct Resumed {
    pub turn: u64,
    pub time: Timestamp,
    pub after: Option<Stop>,
    pub origin: Option<Arc<Origin>>,
    /// The last turn that a fork shares, if that is a move.
    pub cut_at: Option<Move>,
    pub settings: Option<Arc<Settings>>,
    pub context: Values,
    pub from: Option<NodeId>,
}

impl Recording {
    pub fn new() -> Self {
        let (beginning, resumptions, merges, forks, undone, stop, origin, latest_move) =
            Default::default();
        Self {
            timeline: Timeline::whole(),
            beginning,
            resumptions,
            merges,
            forks,
            undone,
            stop,
            origin,
            latest_move,
        }
    }

    pub fn add(&mut self, turn: &Turn) {
        self.timeline.add(turn);
        if !matches!(turn.event, Event::RunForked(_) | Event::RunResumed { .. }) {
            self.latest_move = move_of(&turn.event);
        }
        match &turn.event {
            Event::RunStarted(setup) => self.beginning = Some((turn.time, setup.clone())),
            Event::RunStopped(stop) => self.stop = Some(stop.clone()),
            Event::RunForked(origin) => self.origin = Some(origin.clone()),
            Event::Forked(fork) => self.forks.push((turn.number, fork.clone())),
            Event::Merged(merged) => self.merges.push(merged.clone()),
            Event::ScopeResumed { scope, repeat, .. } => self.undo(*scope, repeat.as_ref()),
            Event::RunResumed { settings, context, repeat, from } => {
                self.undo(ScopeId::ROOT, repeat.as_ref());
                self.resumptions.push(Resumed {
                    turn: turn.number,
                    time: turn.time,
                    after: self.stop.take(),
                    origin: self.origin.take(),
                    cut_at: self.latest_move.take(),
                    settings: settings.clone(),
                    context: context.clone(),
                    from: from.clone(),
                });
            }
            _ => {}
        }
    }

    fn undo(&mut self, scope: ScopeId, node: Option<&NodeId>) {
        let steps = self.timeline.steps.iter().map(|it| &it.step).enumerate().rev();
        let mut attempts =
            steps.filter(|(_, it)| it.scope == scope && Some(&it.node) == node).peekable();
        let latest = attempts.peek().map(|(_, it)| it.visit);
        self.undone
            .extend(attempts.take_while(|(_, it)| Some(it.visit) == latest).map(|(at, _)| at));
    }
}
