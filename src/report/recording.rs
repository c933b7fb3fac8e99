//! A run's log, arranged for a replay or for saving as a test.

use std::mem::{Discriminant, discriminant};
use std::sync::Arc;

use super::{StepRecord, Timeline};
use crate::model::{
    Event, EventRecord, FanOut, ForkOrigin, Merged, NodeId, ScopeId, Settings, Setup, Stop,
    Timestamp, Values,
};

#[derive(Default)]
pub(crate) struct Recording {
    pub timeline: Timeline,
    /// The start time and setup of the original run, before any fork.
    pub beginning: Option<(Timestamp, Arc<Setup>)>,
    pub resumptions: Vec<RecordedResume>,
    pub merges: Vec<Arc<Merged>>,
    /// Each fan-out, with the `seq` of its record.
    pub fan_outs: Vec<(u64, Arc<FanOut>)>,
    /// The indexes in `timeline.steps` of the attempts that `resume` undid.
    pub undone: Vec<usize>,
    stop: Option<Stop>,
    origin: Option<Arc<ForkOrigin>>,
    latest_transition: Option<Transition>,
    /// How long the process has been suspended so far. This is subtracted from later timestamps, so
    /// that a replayed child pipeline does not time out.
    suspended_ms: u64,
}

/// The type and the node of an event after which the machine continues without any input.
type Transition = (Discriminant<Event>, NodeId);

pub(crate) fn transition_of(event: &Event) -> Option<Transition> {
    let node = match event {
        Event::StepEnded(ended) => &ended.step.node,
        Event::Routed { node, .. }
        | Event::Joined { node, .. }
        | Event::GoalGateUnmet { node, .. } => node,
        _ => return None,
    };
    Some((discriminant(event), node.clone()))
}

/// One resume or fork of the run.
pub(crate) struct RecordedResume {
    /// The `seq` of the `RunResumed` record.
    pub seq: u64,
    pub time: Timestamp,
    /// How the run had stopped.
    pub after: Option<Stop>,
    /// Set for a fork.
    pub origin: Option<Arc<ForkOrigin>>,
    /// The last record that a fork shares with the original run, if that record is a transition.
    pub fork_transition: Option<Transition>,
    pub settings: Option<Arc<Settings>>,
    pub context: Values,
    pub from: Option<NodeId>,
}

impl Recording {
    pub fn new() -> Self {
        Self { timeline: Timeline::whole(), ..Self::default() }
    }

    pub fn add(&mut self, record: &EventRecord) {
        if let Event::ProcessSuspended { duration_ms } = record.event {
            self.suspended_ms = self.suspended_ms.saturating_add(duration_ms);
            return;
        }
        let time = Timestamp(record.time.0.saturating_sub_unsigned(self.suspended_ms));
        let record = &EventRecord { time, ..record.clone() };
        self.timeline.add(record);
        if !matches!(record.event, Event::RunForked(_) | Event::RunResumed { .. }) {
            self.latest_transition = transition_of(&record.event);
        }
        match &record.event {
            Event::RunStarted(setup) => self.beginning = Some((record.time, setup.clone())),
            Event::RunStopped(stop) => self.stop = Some(stop.clone()),
            Event::RunForked(origin) => self.origin = Some(origin.clone()),
            Event::FannedOut(fan_out) => self.fan_outs.push((record.seq, fan_out.clone())),
            Event::Merged(merged) => self.merges.push(merged.clone()),
            Event::ScopeResumed { scope, repeat, .. } => self.undo(*scope, repeat.as_ref()),
            Event::RunResumed { settings, context, repeat, from } => {
                self.undo(ScopeId::ROOT, repeat.as_ref());
                self.resumptions.push(RecordedResume {
                    seq: record.seq,
                    time: record.time,
                    after: self.stop.take(),
                    origin: self.origin.take(),
                    fork_transition: self.latest_transition.take(),
                    settings: settings.clone(),
                    context: context.clone(),
                    from: from.clone(),
                });
            }
            _ => {}
        }
    }

    /// Marks every attempt of the latest visit to `node` as undone.
    fn undo(&mut self, scope: ScopeId, node: Option<&NodeId>) {
        let mut latest_visit = None;
        for (index, StepRecord { step, .. }) in self.timeline.steps.iter().enumerate().rev() {
            if step.scope != scope || Some(&step.node) != node {
                continue;
            }
            if *latest_visit.get_or_insert(step.visit) != step.visit {
                break;
            }
            self.undone.push(index);
        }
    }
}
