//! Every step of a run, in the order that the steps started.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::Duration;

use serde::Serialize;
use serde_json::Value;

use crate::machine::OpenTurn;
use crate::model::{
    AgentTurn, Answer, CommandOutput, Event, EventRecord, FailedRequest, Fault, NodeId, NodeType,
    Outcome, Output, Role, ScopeId, Snapshot, StepId, Timestamp, Usage,
};

/// What the log says about one attempt at one visit of a node.
#[derive(Serialize)]
pub(crate) struct StepRecord {
    #[serde(flatten)]
    pub step: StepId,
    pub handler: NodeType,
    /// `None` until the step ends.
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
    /// The number of agent turns, counted even when `turns` does not keep them.
    #[serde(skip)]
    pub turn_count: usize,
    #[serde(skip)]
    pub answers: Vec<Option<Answer>>,
    #[serde(skip)]
    pub end: Option<StepEnd>,
    /// The `seq` of the step's first record.
    #[serde(skip)]
    pub first_seq: u64,
    /// The `seq` of the first record that holds the step's prompt.
    #[serde(skip)]
    pub prompt_seq: Option<u64>,
    /// The snapshots before the step's first change to files, and after its last.
    #[serde(skip)]
    pub change: Option<[Snapshot; 2]>,
    #[serde(skip)]
    pub started: Timestamp,
    /// When the step started or was last resumed. Elapsed time counts from here.
    #[serde(skip)]
    running_since: Timestamp,
}

/// The record that ended a step.
pub(crate) struct StepEnd {
    pub seq: u64,
    pub time: Timestamp,
    pub carries_over: bool,
    /// The step only passed on an earlier step's outcome.
    pub is_passed_on: bool,
}

impl StepRecord {
    pub fn elapsed(&self) -> Option<Duration> {
        self.elapsed_ms.map(Duration::from_millis)
    }

    /// The node's own system prompt, and its prompt. `None` if the step continued the conversation of
    /// an earlier attempt.
    pub fn prompts(&self) -> Option<[&str; 2]> {
        let open = self.open_turn.iter().map(|open| &open.turn);
        let first = self.turns.iter().chain(open).find(|turn| !turn.agent_state.compacted)?;
        let own = first.messages.get(first.agent_state.briefed.unwrap_or(0)..)?;
        let content_of = |role| own.iter().find(|it| it.role == role).map(|it| it.content.as_str());
        let compactions = self.turns.iter().take_while(|turn| turn.agent_state.compacted).count();
        if first.turn_number as usize != compactions + 1 {
            return None;
        }
        Some([content_of(Role::System).unwrap_or_default(), content_of(Role::User)?])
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
    /// The index in `steps` of each step that may still get records.
    open: BTreeMap<StepId, usize>,
    /// The one node whose prompts, replies and output are kept.
    focus: Option<NodeId>,
    keeps_all: bool,
    /// The latest snapshot of each tree.
    snapshots: HashMap<ScopeId, Snapshot>,
}

impl Timeline {
    /// A timeline that keeps the prompts, replies and output of at most one node.
    pub fn focused_on(focus: Option<NodeId>) -> Self {
        Self { focus, ..Self::default() }
    }

    /// A timeline that keeps every node's prompts, replies and output.
    pub fn whole() -> Self {
        Self { keeps_all: true, ..Self::default() }
    }

    /// False once the step is closed, or a later step with the same id has replaced it.
    pub fn is_open(&self, record: &StepRecord) -> bool {
        self.open
            .get(&record.step)
            .is_some_and(|&index| self.steps[index].first_seq == record.first_seq)
    }

    /// Returns the index in `steps` of the step that the record belongs to.
    pub fn add(&mut self, EventRecord { time, event, seq }: &EventRecord) -> Option<usize> {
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
                    first_seq: *seq,
                    prompt_seq: None,
                    change: None,
                    started: *time,
                    running_since: *time,
                });
            }
            Event::ScopeEnded { scope, .. } | Event::ScopeResumed { scope, .. } => {
                for (_, &index) in self
                    .open
                    .range(StepId::first_of(*scope)..)
                    .take_while(|(step, _)| step.scope == *scope)
                {
                    self.steps[index].is_cancelled = matches!(event, Event::ScopeEnded { .. });
                }
            }
            Event::Snapshot { tree, repos, by } => {
                let before = self.snapshots.insert(*tree, repos.clone());
                if let Some(before) = before
                    && let Some(&index) = by.as_ref().and_then(|step| self.open.get(step))
                {
                    let [_, after] =
                        self.steps[index].change.get_or_insert([before, repos.clone()]);
                    *after = repos.clone();
                }
            }
            // The time for which the run was stopped does not count towards a step's elapsed time.
            Event::RunResumed { .. } => {
                for &index in self.open.values() {
                    self.steps[index].running_since = *time;
                }
            }
            _ => {}
        }
        let index = *self.open.get(event.step()?)?;
        let record = &mut self.steps[index];
        let in_focus = self.keeps_all || self.focus.as_ref() == Some(&record.step.name());
        record.usage.add(&event.spent());
        if let Event::TurnBegun { .. } | Event::AgentTurn(_) = event {
            record.prompt_seq.get_or_insert(*seq);
        }
        match event {
            Event::TurnBegun { so_far, .. } => {
                record.model = Some(so_far.model.clone());
                record.open_turn = in_focus.then(|| OpenTurn::new(so_far.clone()));
            }
            Event::ToolEnded(_) | Event::Spent { .. } => {
                if let Some(open_turn) = &mut record.open_turn {
                    open_turn.add(event);
                }
            }
            Event::AgentTurn(turn) => {
                record.model = Some(turn.model.clone());
                record.open_turn = None;
                record.turn_count += 1;
                if in_focus {
                    record.turns.push(turn.clone());
                }
            }
            Event::RequestFailed(request) => record.failed_requests.push(request.clone()),
            Event::Asked { question, .. } if record.handler == NodeType::Human => {
                record.question = Some(question.text.clone());
                record.shown = in_focus.then(|| question.shown.clone());
            }
            Event::Answered { answer, .. } => record.answers.push(answer.clone()),
            Event::Warned { message, .. } => record.warnings.push(message.clone()),
            Event::StepEnded(ended) => {
                record.elapsed_ms =
                    u64::try_from(time.since(record.running_since).as_millis()).ok();
                record.outcome = Some(ended.outcome.clone());
                record.end = Some(StepEnd {
                    seq: *seq,
                    time: *time,
                    carries_over: ended.carries_over,
                    is_passed_on: ended.passed_from.is_some(),
                });
                if in_focus {
                    record.output = ended.output.clone();
                    record.data = ended.data.clone();
                }
                // A child or `for_each` step stays open: `resume` may continue its scopes, and the
                // step then ends a second time.
                if !matches!(record.handler, NodeType::Child | NodeType::Items) {
                    self.open.remove(&ended.step);
                }
            }
            _ => {}
        }
        Some(index)
    }
}
