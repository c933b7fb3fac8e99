//! An index of a run's log for the HTTP API. It grows with the log, but keeps no prompt or output.
//!
//! A record is identified by its `seq`, and a step by the `seq` of its first record.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use serde_json::Value;

use super::responses::{
    EventFields, EventResponse, OpenChoice, OpenQuestion, ScopeResponse, StepCommand,
    StepDetailResponse, StepProgress, StepResponse,
};
use super::{StepRecord, Timeline, Trace, describe, record_json};
use crate::machine::State;
use crate::model::{Event, EventRecord, RunStatus, ScopeId, Snapshot, StepId, text};

const MAX_DESCRIPTION_BYTES: usize = 2000;

#[derive(Default)]
pub(crate) struct LogIndex {
    pub trace: Trace,
    timeline: Timeline,
    /// The records of each step, in the order of `timeline.steps`.
    step_seqs: Vec<Vec<u64>>,
    /// One entry for each record of the log.
    records: Vec<IndexedRecord>,
    /// The event types seen so far, each with its name in JSON.
    types: Vec<(Discriminant<Event>, String)>,
    scopes: Vec<IndexedScope>,
    /// Each scope's index in `scopes`.
    scope_indexes: HashMap<ScopeId, usize>,
    /// The record of each step's latest question.
    question_seqs: HashMap<StepId, u64>,
    /// The snapshots before and after each agent turn.
    agent_turn_changes: HashMap<u64, [Snapshot; 2]>,
    /// For each scope, the snapshot after the latest agent turn of its current step.
    latest_turn_snapshots: HashMap<ScopeId, Snapshot>,
}

struct IndexedRecord {
    /// An index in `LogIndex::types`.
    type_index: usize,
    /// An index in `Timeline::steps`, if the record belongs to a step.
    step_index: Option<usize>,
}

struct IndexedScope {
    response: ScopeResponse,
    /// The record that last changed the scope.
    changed_seq: u64,
}

impl LogIndex {
    pub fn add(&mut self, record: &EventRecord) {
        let (seq, event) = (record.seq, &record.event);
        self.trace.add(event);
        let step_index = self.timeline.add(record);
        self.step_seqs.resize_with(self.timeline.steps.len(), Vec::new);
        if let Some(index) = step_index {
            self.step_seqs[index].push(seq);
        }
        let type_index = self.intern_type(record);
        self.records.push(IndexedRecord { type_index, step_index });
        match event {
            Event::StepStarted(started) => {
                self.latest_turn_snapshots.remove(&started.step.scope);
            }
            Event::Asked { step, .. } => {
                self.question_seqs.insert(step.clone(), seq);
            }
            Event::AgentTurn(turn) => {
                let change = step_index.and_then(|index| self.timeline.steps[index].change.clone());
                if let Some([step_start, after]) = change {
                    let before = self.latest_turn_snapshots.insert(turn.step.scope, after.clone());
                    self.agent_turn_changes.insert(seq, [before.unwrap_or(step_start), after]);
                }
            }
            Event::ScopeOpened { scope, parent, node, name, .. } => {
                let response = ScopeResponse {
                    id: *scope,
                    parent: *parent,
                    node: self.trace.full_name(*parent, node),
                    name: name.clone(),
                    opened_seq: seq,
                    status: None,
                };
                self.scope_indexes.insert(*scope, self.scopes.len());
                self.scopes.push(IndexedScope { response, changed_seq: seq });
            }
            Event::ScopeEnded { scope, stop, .. } => {
                self.set_scope_status(*scope, seq, Some(stop.status))
            }
            Event::ScopeResumed { scope, .. } => self.set_scope_status(*scope, seq, None),
            _ => {}
        }
    }

    /// Returns the index of the record's type in `types`. Only the first record of each type is
    /// serialized to learn the name.
    fn intern_type(&mut self, record: &EventRecord) -> usize {
        let variant = discriminant(&record.event);
        if let Some(index) = self.types.iter().position(|(known, _)| *known == variant) {
            return index;
        }
        let name = record_json(record)["type"].as_str().unwrap_or_default().to_owned();
        self.types.push((variant, name));
        self.types.len() - 1
    }

    fn set_scope_status(&mut self, scope: ScopeId, seq: u64, status: Option<RunStatus>) {
        if let Some(&index) = self.scope_indexes.get(&scope) {
            self.scopes[index].changed_seq = seq;
            self.scopes[index].response.status = status;
        }
    }

    fn step_index(&self, step: u64) -> Option<usize> {
        self.timeline.steps.binary_search_by_key(&step, |it| it.first_seq).ok()
    }

    /// The step whose first record has this `seq`.
    pub fn step(&self, step: u64) -> Option<&StepRecord> {
        Some(&self.timeline.steps[self.step_index(step)?])
    }

    fn seqs_of_step(&self, step: u64) -> &[u64] {
        self.step_index(step).map_or(&[], |index| &self.step_seqs[index])
    }

    fn indexed(&self, seq: u64) -> Option<&IndexedRecord> {
        self.records.get(usize::try_from(seq).ok()?.checked_sub(1)?)
    }

    fn type_of(&self, seq: u64) -> Option<&str> {
        Some(&self.types[self.indexed(seq)?.type_index].1)
    }

    pub fn is_of_type(&self, seq: u64, event_type: &str) -> bool {
        self.type_of(seq) == Some(event_type)
    }

    /// The records later than `after`: those of `step` if one is given, and otherwise all.
    pub fn seqs_after(&self, after: u64, step: Option<u64>) -> Box<dyn Iterator<Item = u64> + '_> {
        let Some(step) = step else {
            return Box::new((after..self.records.len() as u64).map(|seq| seq + 1));
        };
        let seqs = self.seqs_of_step(step);
        Box::new(seqs[seqs.partition_point(|&seq| seq <= after)..].iter().copied())
    }

    /// The snapshots before and after an agent turn, if its step had changed any file by then.
    pub fn agent_turn_change(&self, seq: u64) -> Option<&[Snapshot; 2]> {
        self.agent_turn_changes.get(&seq)
    }

    /// A brief response leaves out the fields that depend on the event's type.
    pub fn event(&self, record: &EventRecord, is_brief: bool) -> EventResponse {
        let step_index = self.indexed(record.seq).and_then(|indexed| indexed.step_index);
        let mut response = EventResponse {
            seq: record.seq,
            event_type: self.type_of(record.seq).unwrap_or_default().to_owned(),
            node: record.event.step().map(|step| step.name().to_string()),
            time: record.time.to_string(),
            fields: EventFields::default(),
            text: text::head_and_tail(&describe(record), MAX_DESCRIPTION_BYTES).into(),
            step: step_index.map(|index| self.timeline.steps[index].first_seq),
        };
        if !is_brief && let Value::Object(mut fields) = record_json(record) {
            // An event that belongs to no step, such as `routed`, may still name a node.
            if let Some(Value::String(node)) = fields.shift_remove("node") {
                response.node = Some(node);
            }
            // A `steered` event has a `text` of its own.
            if let Some(Value::String(text)) = fields.shift_remove("text") {
                response.text = text;
            }
            fields.retain(|name, _| !["turn", "type", "time", "step"].contains(&name.as_str()));
            response.fields = EventFields(fields);
        }
        response
    }

    /// The questions that wait for an answer. A run that has ended has none.
    pub fn questions(&self, state: &State) -> Vec<OpenQuestion> {
        if state.has_ended() {
            return Vec::new();
        }
        let questions = state.questions().map(|(step, question)| {
            let choices = question.choices.iter().map(|choice| OpenChoice {
                key: choice.key.clone(),
                label: choice.label.clone(),
                target: choice.target.clone(),
            });
            OpenQuestion {
                id: question.id.clone(),
                node: question.node.clone(),
                text: question.text.clone(),
                choices: choices.collect(),
                kind: question.kind,
                shown: question.shown.clone(),
                turn: self.question_seqs.get(step).copied().unwrap_or_default(),
                deadline: question.deadline.map(|deadline| deadline.to_string()),
            }
        });
        questions.collect()
    }

    /// The steps that have a record later than `after`, and the steps that have not ended.
    pub fn steps_changed_after(
        &self,
        after: u64,
        state: &State,
        status: RunStatus,
    ) -> Vec<StepResponse> {
        let steps = self.timeline.steps.iter().zip(&self.step_seqs);
        let changed = steps.filter(|(step, seqs)| {
            step.outcome.is_none() || seqs.last() > Some(&after) || self.is_reopened(step, state)
        });
        changed.map(|(step, _)| self.step_response(step, state, status)).collect()
    }

    pub fn scopes_changed_after(&self, after: u64) -> Vec<ScopeResponse> {
        let changed = self.scopes.iter().filter(|scope| scope.changed_seq > after);
        changed.map(|scope| scope.response.clone()).collect()
    }

    /// True for a child or `for_each` step that had ended, and whose scopes have been resumed.
    fn is_reopened(&self, record: &StepRecord, state: &State) -> bool {
        record.outcome.is_some()
            && self.timeline.is_open(record)
            && state.awaits_members(&record.step)
    }

    fn step_response(&self, record: &StepRecord, state: &State, status: RunStatus) -> StepResponse {
        let step = &record.step;
        let is_reopened = self.is_reopened(record, state);
        let (outcome, end) =
            if is_reopened { (None, None) } else { (record.outcome.as_ref(), record.end.as_ref()) };
        let is_current = is_reopened
            || (self.trace.open_steps.get(&step.scope) == Some(step)
                && self.timeline.is_open(record));
        let progress = if outcome.is_some() {
            StepProgress::Ended
        } else if record.is_cancelled {
            StepProgress::Cancelled
        } else if is_current && state.is_asking(step) && !state.has_ended() {
            StepProgress::Waiting
        } else if is_current && status == RunStatus::Running && state.is_active(step) {
            StepProgress::Running
        } else {
            StepProgress::Unfinished
        };
        let id = record.first_seq;
        StepResponse {
            id,
            node: step.name(),
            item: step.item.clone(),
            scope: step.scope,
            visit: step.visit,
            attempt: step.attempt,
            node_type: record.handler,
            state: progress,
            outcome: outcome.map(|outcome| outcome.status.to_string()),
            reason: outcome.and_then(|outcome| outcome.fault.as_ref()).map(ToString::to_string),
            started: record.started.to_string(),
            ended: end.map(|end| end.time.to_string()),
            elapsed_ms: end.and(record.elapsed_ms),
            usage: record.usage,
            model: record.model.clone(),
            agent_turns: record.turn_count,
            has_diff: record.change.is_some(),
            last_turn: self.seqs_of_step(id).last().copied().unwrap_or(id),
        }
    }

    /// The records that [`Self::step_detail`] needs. There are only a few, however long the step.
    pub fn detail_seqs(&self, record: &StepRecord) -> Vec<u64> {
        let of_type = |event_type| {
            let seqs = self.seqs_of_step(record.first_seq).iter().copied();
            seqs.filter(move |&seq| self.is_of_type(seq, event_type))
        };
        let mut seqs = vec![record.first_seq];
        // Two agent turns, because the first may only compact the thread that the step continues.
        seqs.extend(of_type("agent_turn").take(2));
        seqs.extend(record.prompt_seq);
        seqs.extend(of_type("asked").next_back());
        seqs.extend(record.end.as_ref().map(|end| end.seq));
        seqs.sort_unstable();
        seqs.dedup();
        seqs
    }

    /// `events` are the records that [`Self::detail_seqs`] named.
    pub fn step_detail(
        &self,
        record: &StepRecord,
        events: &[EventRecord],
        state: &State,
        status: RunStatus,
    ) -> StepDetailResponse {
        let mut timeline = Timeline::whole();
        for event in events {
            timeline.add(event);
        }
        let full = timeline.steps.first().unwrap_or(record);
        let prompts = full.prompts().unwrap_or_default();
        let [system_prompt, prompt] =
            prompts.map(|prompt| (!prompt.is_empty()).then(|| prompt.to_owned()));
        let latest_agent_seq = (self.seqs_of_step(record.first_seq).iter().copied())
            .rfind(|&seq| matches!(self.type_of(seq), Some("turn_begun" | "agent_turn")));
        let request_failures = record.failed_requests.iter().map(|request| &request.reason);
        let outcome = record.outcome.as_ref();
        StepDetailResponse {
            step: self.step_response(record, state, status),
            system_prompt,
            prompt,
            output: full.output.as_ref().map(|output| output.text().to_owned()),
            command: full.command().map(|command| StepCommand {
                command: command.command.clone(),
                stderr: command.stderr.clone(),
                exit_code: command.exit_code,
            }),
            data: full.data.clone(),
            notes: outcome.and_then(|outcome| outcome.notes.clone()),
            context_updates: outcome.map(|it| it.context_updates.clone()).unwrap_or_default(),
            question: full.question.clone(),
            shown: full.shown.clone(),
            answers: record.answers.clone(),
            warnings: record.warnings.iter().chain(request_failures).cloned().collect(),
            open_turn: latest_agent_seq.filter(|&seq| self.is_of_type(seq, "turn_begun")),
        }
    }
}
