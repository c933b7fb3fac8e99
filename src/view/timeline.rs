//! Every attempt of a run, in the order that they started.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::machine::OpenTurn;
use crate::model::{
    AgentTurn, Answer, CommandOutput, Event, FailedRequest, Fault, NodeId, NodeKind, Outcome,
    Output, Role, ScopeId, Snapshot, StepId, Timestamp, Turn, Usage,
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
    #[serde(skip)]
    pub shown: Option<String>,
    pub warnings: Vec<String>,
    pub output: Option<Output>,
    pub data: Option<Value>,
    #[serde(skip)]
    pub turn_count: usize,
    #[serde(skip)]
    pub answers: Vec<Option<Answer>>,
    /// How it ended, and the number and time of that turn.
    #[serde(skip)]
    pub end: Option<End>,
    /// The number of its first turn.
    #[serde(skip)]
    pub first_turn: u64,
    /// That of the first that holds its prompt.
    #[serde(skip)]
    pub prompted_at: Option<u64>,
    /// Its tree, before and after all that it changed.
    #[serde(skip)]
    pub change: Option<[Snapshot; 2]>,
    #[serde(skip)]
    pub started: Timestamp,
    #[serde(skip)]
    since: Timestamp,
}

pub(crate) struct End {
    pub turn: u64,
    pub time: Timestamp,
    pub carries_over: bool,
    /// It only passed on an earlier step's outcome.
    pub is_passed_on: bool,
}

impl StepRecord {
    pub fn elapsed(&self) -> Option<Duration> {
        self.elapsed_ms.map(Duration::from_millis)
    }

    /// The node's own system prompt and its prompt, unless it went on with an earlier attempt's.
    pub fn prompts(&self) -> Option<[&str; 2]> {
        let open = self.open_turn.iter().map(|open| &open.turn);
        let first = self.turns.iter().chain(open).find(|turn| !turn.agent_state.compacted)?;
        let own = first.messages.get(first.agent_state.briefed.unwrap_or(0)..)?;
        let of = |role| own.iter().find(|it| it.role == role).map(|it| it.content.as_str());
        let compactions = self.turns.iter().take_while(|turn| turn.agent_state.compacted).count();
        let is_first = first.turn_number as usize == compactions + 1;
        Some([of(Role::System).unwrap_or_default(), of(Role::User).filter(|_| is_first)?])
    }

    pub fn command(&self) -> Option<&CommandOutput> {
        if let Some(Output::Command(command)) = &self.output { Some(command) } else { None }
    }

    pub fn was_skipped(&self) -> bool {
        self.outcome.as_ref().is_some_and(|it| it.was_skipped(self.output.as_ref()))
    }

    pub fn fault(&self) -> Option<&Fault> {
        self.outcome.as_ref()?.fault.as_ref()
    }
}

#[derive(Default)]
pub(crate) struct Timeline {
    pub steps: Vec<StepRecord>,
    open: BTreeMap<StepId, usize>,
    /// The one node whose prompts, replies and output are kept.
    focus: Option<NodeId>,
    keeps_all: bool,
    /// By tree, the latest.
    snapshots: HashMap<ScopeId, Snapshot>,
}

impl Timeline {
    pub fn focused_on(focus: Option<NodeId>) -> Self {
        Self { focus, ..Self::default() }
    }

    /// It keeps every node's prompts, replies and output.
    pub fn whole() -> Self {
        Self { keeps_all: true, ..Self::default() }
    }

    /// False once a later step of the same id has taken its place.
    pub fn is_open(&self, record: &StepRecord) -> bool {
        self.open
            .get(&record.step)
            .is_some_and(|&at| self.steps[at].first_turn == record.first_turn)
    }

    /// Returns the place of the step that the turn is about.
    pub fn add(&mut self, Turn { time, event, number }: &Turn) -> Option<usize> {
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
                    shown: None,
                    warnings: Vec::new(),
                    output: None,
                    data: None,
                    turn_count: 0,
                    answers: Vec::new(),
                    end: None,
                    first_turn: *number,
                    prompted_at: None,
                    change: None,
                    started: *time,
                    since: *time,
                });
            }
            Event::ScopeEnded { scope, .. } | Event::ScopeResumed { scope, .. } => {
                for (_, &at) in self
                    .open
                    .range(StepId::first_of(*scope)..)
                    .take_while(|(step, _)| step.scope == *scope)
                {
                    self.steps[at].is_cancelled = matches!(event, Event::ScopeEnded { .. });
                }
            }
            Event::Snapshot { tree, repos, by } => {
                let before = self.snapshots.insert(*tree, repos.clone());
                if let Some((&at, before)) =
                    by.as_ref().and_then(|step| self.open.get(step)).zip(before)
                {
                    self.steps[at].change.get_or_insert([before, repos.clone()])[1] = repos.clone();
                }
            }
            // The time that a run stood still is not a step's.
            Event::RunResumed { .. } => {
                self.open.values().for_each(|&at| self.steps[at].since = *time)
            }
            _ => {}
        }
        let at = *self.open.get(event.step()?)?;
        let record = &mut self.steps[at];
        let in_focus = self.keeps_all || self.focus.as_ref() == Some(&record.step.name());
        record.usage.add(&event.spent());
        if let Event::TurnBegun { .. } | Event::AgentTurn(_) = event {
            record.prompted_at.get_or_insert(*number);
        }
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
                (record.question, record.shown) =
                    (Some(question.text.clone()), in_focus.then(|| question.shown.clone()))
            }
            Event::Answered { answer, .. } => record.answers.push(answer.clone()),
            Event::Warned { message, .. } => record.warnings.push(message.clone()),
            Event::StepEnded(ended) => {
                record.elapsed_ms = u64::try_from(time.since(record.since).as_millis()).ok();
                record.outcome = Some(ended.outcome.clone());
                record.end = Some(End {
                    turn: *number,
                    time: *time,
                    carries_over: ended.carries_over,
                    is_passed_on: ended.passed_from.is_some(),
                });
                record.output = ended.output.as_ref().filter(|_| in_focus).cloned();
                record.data = ended.data.as_ref().filter(|_| in_focus).cloned();
                // `resume` may take up its walks, and end it again.
                if !matches!(record.handler, NodeKind::Child | NodeKind::Items) {
                    self.open.remove(&ended.step);
                }
            }
            _ => {}
        }
        Some(at)
    }
}
