//! Every attempt of a run, in the order that they started.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::machine::OpenTurn;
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
    #[serde(skip)]
    pub open_turn: Option<OpenTurn>,
    pub failed_requests: Vec<FailedRequest>,
    #[serde(skip)]
    pub is_cancelled: bool,
    pub question: Option<String>,
    pub warnings: Vec<String>,
    pub output: Option<Output>,
    pub data: Option<Value>,
    #[serde(skip)]
    pub turn_count: usize,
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
                    open_turn: None,
                    failed_requests: Vec::new(),
                    is_cancelled: false,
                    question: None,
                    warnings: Vec::new(),
                    output: None,
                    data: None,
                    turn_count: 0,
                    since: *time,
                });
            }
            Event::ScopeEnded { scope, .. } | Event::ScopeResumed { scope, .. } => {
                for (_, &at) in self.open.iter().filter(|(step, _)| step.scope == *scope) {
                    self.steps[at].is_cancelled = matches!(event, Event::ScopeEnded { .. });
                }
            }
            // The time that a run stood still is not a step's.
            Event::RunResumed { .. } => {
                self.open.values().for_each(|&at| self.steps[at].since = *time)
            }
            _ => {}
        }
        let Some(&at) = event.step().and_then(|step| self.open.get(step)) else { return };
        let record = &mut self.steps[at];
        let in_focus = self.focus.as_ref() == Some(&record.step.name());
        record.usage.add(&event.spent());
        match event {
            Event::TurnBegun { so_far, .. } => {
                record.model = Some(so_far.model.clone());
                record.open_turn = in_focus.then(|| OpenTurn::new(so_far.clone()));
            }
            Event::ToolEnded(_) | Event::Spent { .. } => {
                record.open_turn.iter_mut().for_each(|open| open.add(event))
            }
            Event::AgentTurn(turn) => {
                (record.model, record.open_turn) = (Some(turn.model.clone()), None);
                record.turn_count += 1;
                record.turns.extend(in_focus.then(|| turn.clone()));
            }
            Event::RequestFailed(request) => record.failed_requests.push(request.clone()),
            Event::Asked { question, .. } if record.handler == NodeKind::Human => {
                record.question = Some(question.text.clone())
            }
            Event::Warned { message, .. } => record.warnings.push(message.clone()),
            Event::StepEnded(ended) => {
                record.elapsed_ms = u64::try_from(time.since(record.since).as_millis()).ok();
                record.outcome = Some(ended.outcome.clone());
                record.output = ended.output.as_ref().filter(|_| in_focus).cloned();
                record.data = ended.data.as_ref().filter(|_| in_focus).cloned();
                // `resume` may take up its walks, and end it again.
                if !matches!(record.handler, NodeKind::Child | NodeKind::Items) {
                    self.open.remove(&ended.step);
                }
            }
            _ => {}
        }
    }
}
