//! Every attempt of a run, in the order that they started.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;

use crate::model::{
    AgentTurn, Event, FailedRequest, NodeId, NodeKind, Outcome, Output, StepId, Timestamp, Turn,
    Usage,
};

#[derive(Serialize)]
pub(crate) struct StepRecord {
    #[serde(flatten)]
    pub step: StepId,
    pub handler: NodeKind,
    /// `None` until it ends.
    #[serde(flatten)]
    pub outcome: Option<Outcome>,
    pub elapsed_ms: Option<u64>,
    pub usage: Usage,
    pub model: Option<String>,
    pub turns: Vec<Arc<AgentTurn>>,
    pub failed_requests: Vec<FailedRequest>,
    pub output: Option<Output>,
    #[serde(skip)]
    since: Timestamp,
}

impl StepRecord {
    pub fn elapsed(&self) -> Option<Duration> {
        self.elapsed_ms.map(Duration::from_millis)
    }
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub steps: Vec<StepRecord>,
    open: HashMap<StepId, usize>,
    /// The one node whose prompts, replies and output are kept.
    focus: Option<NodeId>,
}

impl Timeline {
    pub fn focused_on(focus: Option<NodeId>) -> Self {
        Self { focus, ..Self::default() }
    }

    pub fn add(&mut self, Turn { time, event, .. }: &Turn) {
        match event {
            Event::StepStarted(started) => {
                self.open.insert(started.step.clone(), self.steps.len());
                self.steps.push(StepRecord {
                    step: started.step.clone(),
                    handler: started.handler,
                    outcome: None,
                    elapsed_ms: None,
                    usage: Usage::default(),
                    model: None,
                    turns: Vec::new(),
                    failed_requests: Vec::new(),
                    output: None,
                    since: *time,
                });
            }
            // The time that a run stood still is not a step's.
            Event::RunResumed { .. } => {
                self.open.values().for_each(|&at| self.steps[at].since = *time)
            }
            _ => {}
        }
        let Some(&at) = event.step().and_then(|step| self.open.get(step)) else { return };
        let record = &mut self.steps[at];
        let in_focus = self.focus.as_ref() == Some(&record.step.node);
        match event {
            Event::AgentTurn(turn) => {
                record.usage.add(&turn.token_usage);
                record.model = Some(turn.model.clone());
                record.turns.extend(in_focus.then(|| turn.clone()));
            }
            Event::RequestFailed(request) => {
                record.usage.add(&request.token_usage);
                record.failed_requests.push(request.clone());
            }
            Event::StepEnded(ended) => {
                record.elapsed_ms = u64::try_from(time.since(record.since).as_millis()).ok();
                record.outcome = Some(ended.outcome.clone());
                record.output = ended.output.as_ref().filter(|_| in_focus).cloned();
                self.open.remove(&ended.step);
            }
            _ => {}
        }
    }
}
