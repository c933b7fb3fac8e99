//! An index of a run for the HTTP API. It grows with the log, and keeps no prompt or output.

use std::collections::HashMap;
use std::mem::{Discriminant, discriminant};

use serde_json::{Value, json};

use super::{StepRecord, Timeline, Trace, describe, turn_json};
use crate::machine::State;
use crate::model::{Event, NodeId, RunStatus, ScopeId, Snapshot, StepId, Turn, text};

#[derive(Default)]
pub(crate) struct Overview {
    pub trace: Trace,
    timeline: Timeline,
    /// Beside the timeline's steps: the numbers of each one's turns.
    turns_of: Vec<Vec<u64>>,
    /// For each turn, its type's place in `types`, and its step's in the timeline.
    turns: Vec<(usize, Option<usize>)>,
    types: Vec<(Discriminant<Event>, String)>,
    scopes: Vec<Scope>,
    places_of_scopes: HashMap<ScopeId, usize>,
    /// The turn of each step's latest question.
    asked: HashMap<StepId, u64>,
    /// By agent turn: its tree, before and after.
    changes: HashMap<u64, [Snapshot; 2]>,
    /// By scope: the tree of its step as the last agent turn left it.
    settled: HashMap<ScopeId, Snapshot>,
}

struct Scope {
    id: ScopeId,
    parent: ScopeId,
    node: NodeId,
    name: String,
    opened: u64,
    changed: u64,
    status: Option<RunStatus>,
}

impl Overview {
    pub fn add(&mut self, turn: &Turn) {
        let Turn { number, event, .. } = turn;
        self.trace.add(event);
        let step = self.timeline.add(turn);
        self.turns_of.resize_with(self.timeline.steps.len(), Vec::new);
        step.into_iter().for_each(|step| self.turns_of[step].push(*number));
        let kind =
            self.types.iter().position(|(it, _)| *it == discriminant(event)).unwrap_or_else(|| {
                let name = turn_json(turn)["type"].as_str().unwrap_or_default().to_owned();
                self.types.push((discriminant(event), name));
                self.types.len() - 1
            });
        self.turns.push((kind, step));
        match event {
            Event::StepStarted(started) => _ = self.settled.remove(&started.step.scope),
            Event::Asked { step, .. } => _ = self.asked.insert(step.clone(), *number),
            Event::AgentTurn(turn) => {
                if let Some([first, last]) =
                    step.and_then(|at| self.timeline.steps[at].change.clone())
                {
                    let before = self.settled.insert(turn.step.scope, last.clone());
                    self.changes.insert(*number, [before.unwrap_or(first), last]);
                }
            }
            Event::ScopeOpened { scope, parent, node, name, .. } => {
                self.places_of_scopes.insert(*scope, self.scopes.len());
                self.scopes.push(Scope {
                    id: *scope,
                    parent: *parent,
                    node: self.trace.name(*parent, node),
                    name: name.clone(),
                    opened: *number,
                    changed: *number,
                    status: None,
                });
            }
            Event::ScopeEnded { scope, stop, .. } => {
                self.set_status(*scope, *number, Some(stop.status))
            }
            Event::ScopeResumed { scope, .. } => self.set_status(*scope, *number, None),
            _ => {}
        }
    }

    fn set_status(&mut self, scope: ScopeId, turn: u64, status: Option<RunStatus>) {
        if let Some(&at) = self.places_of_scopes.get(&scope) {
            (self.scopes[at].changed, self.scopes[at].status) = (turn, status);
        }
    }

    fn place_of(&self, step: u64) -> Option<usize> {
        self.timeline.steps.binary_search_by_key(&step, |it| it.first_turn).ok()
    }

    /// A step goes by the number of its first turn.
    pub fn step(&self, step: u64) -> Option<&StepRecord> {
        Some(&self.timeline.steps[self.place_of(step)?])
    }

    fn about(&self, turn: u64) -> Option<&(usize, Option<usize>)> {
        self.turns.get(usize::try_from(turn).ok()?.checked_sub(1)?)
    }

    pub fn is_of_type(&self, turn: u64, kind: &str) -> bool {
        self.about(turn).is_some_and(|(at, _)| self.types[*at].1 == kind)
    }

    /// The numbers of the step's turns, or else of all.
    pub fn turns_after(&self, after: u64, step: Option<u64>) -> Box<dyn Iterator<Item = u64> + '_> {
        let Some(step) = step else {
            return Box::new((after..self.turns.len() as u64).map(|it| it + 1));
        };
        let all = self.place_of(step).map_or(&[][..], |at| &self.turns_of[at]);
        Box::new(all[all.partition_point(|&it| it <= after)..].iter().copied())
    }

    pub fn change_in(&self, agent_turn: u64) -> Option<&[Snapshot; 2]> {
        self.changes.get(&agent_turn)
    }

    pub fn turn_json(&self, turn: &Turn, is_brief: bool) -> Value {
        let about = self.about(turn.number);
        let mut json = match about.filter(|_| is_brief) {
            None => turn_json(turn),
            Some((kind, _)) => json!({
                "turn": turn.number,
                "type": self.types[*kind].1,
                "node": turn.event.step().map(StepId::name),
                "time": turn.time.to_string(),
            }),
        };
        // A `steered` turn has a `text` of its own.
        if json.get("text").is_none() {
            json["text"] = text::head_and_tail(&describe(turn), 2000).into();
        }
        json["step"] =
            about.and_then(|(_, step)| Some(self.timeline.steps[(*step)?].first_turn)).into();
        json
    }

    pub fn questions(&self, state: &State) -> Vec<Value> {
        let open = state.questions().filter(|_| !state.has_ended());
        open.map(|(step, it)| {
            let choices = it
                .choices
                .iter()
                .map(|it| json!({"key": it.key, "label": it.label, "target": it.target}));
            json!({
                "id": it.id, "node": it.node, "text": it.text, "choices": Value::from_iter(choices),
                "kind": it.kind, "shown": it.shown, "turn": self.asked.get(step),
                "deadline": it.deadline.map(|it| it.to_string()),
            })
        })
        .collect()
    }

    /// Those that a turn later than `after` is about, and those that have not ended.
    pub fn steps_json(&self, after: u64, state: &State, status: RunStatus) -> Vec<Value> {
        let steps = self.timeline.steps.iter().zip(&self.turns_of);
        let changed = steps.filter(|(it, turns)| {
            it.outcome.is_none() || turns.last() > Some(&after) || self.is_taken_up_again(it, state)
        });
        changed.map(|(it, _)| self.step_json(it, state, status)).collect()
    }

    /// A child or a `for_each` that has ended, and whose walks `resume` has gone on with.
    fn is_taken_up_again(&self, record: &StepRecord, state: &State) -> bool {
        record.outcome.is_some() && self.timeline.is_open(record) && state.leads(&record.step)
    }

    fn step_json(&self, record: &StepRecord, state: &State, status: RunStatus) -> Value {
        let (step, is_again) = (&record.step, self.is_taken_up_again(record, state));
        let outcome = record.outcome.as_ref().filter(|_| !is_again);
        let end = record.end.as_ref().filter(|_| !is_again);
        let last_turn = self.place_of(record.first_turn).and_then(|at| self.turns_of[at].last());
        let is_current = is_again
            || (self.trace.open.get(&step.scope) == Some(step) && self.timeline.is_open(record));
        let standing = match outcome {
            Some(_) => "ended",
            None if record.is_cancelled => "cancelled",
            None if is_current && state.is_asking(step) && !state.has_ended() => "waiting",
            None if is_current && status == RunStatus::Running && state.is_active(step) => {
                "running"
            }
            None => "unfinished",
        };
        json!({
            "id": record.first_turn, "node": step.name(), "item": step.item, "scope": step.scope,
            "visit": step.visit, "attempt": step.attempt, "type": record.handler, "state": standing,
            "outcome": outcome.map(|it| &it.status),
            "reason": record.fault().filter(|_| !is_again).map(ToString::to_string),
            "started": record.started.to_string(),
            "ended": end.map(|it| it.time.to_string()),
            "elapsed_ms": end.and(record.elapsed_ms), "usage": record.usage, "model": record.model,
            "agent_turns": record.turn_count, "has_diff": record.change.is_some(),
            "last_turn": last_turn,
        })
    }

    /// The few turns of a step that [`Self::detail_json`] needs, however many it has.
    pub fn telling_turns(&self, record: &StepRecord) -> Vec<u64> {
        let of_type = |kind| {
            self.turns_after(0, Some(record.first_turn))
                .filter(move |&it| self.is_of_type(it, kind))
        };
        // The first may be the compaction of a thread that it goes on with.
        let prompting = of_type("agent_turn").take(2).chain(record.prompted_at);
        let others =
            of_type("asked").last().into_iter().chain(record.end.as_ref().map(|it| it.turn));
        let mut numbers: Vec<_> = prompting.chain(others).chain([record.first_turn]).collect();
        numbers.sort_unstable();
        numbers.dedup();
        numbers
    }

    pub fn detail_json(
        &self,
        record: &StepRecord,
        telling: &[Turn],
        state: &State,
        status: RunStatus,
    ) -> Value {
        let mut whole = Timeline::whole();
        telling.iter().for_each(|turn| _ = whole.add(turn));
        let full = whole.steps.first().unwrap_or(record);
        let [system, prompt] = full
            .prompts()
            .map_or([None; 2], |both| both.map(|it| Some(it).filter(|it| !it.is_empty())));
        let conversing = self.turns_after(0, Some(record.first_turn));
        let latest = conversing
            .filter(|&it| self.is_of_type(it, "turn_begun") || self.is_of_type(it, "agent_turn"))
            .last();
        let failures = record.failed_requests.iter().map(|it| &it.reason);
        let more = json!({
            "system_prompt": system, "prompt": prompt,
            "output": full.output.as_ref().map(|it| it.text()),
            "command": full.command().map(|it| json!({
                "command": it.command,
                "stderr": it.stderr,
                "exit_code": it.exit_code,
            })),
            "data": full.data,
            "notes": record.outcome.as_ref().and_then(|it| it.notes.as_ref()),
            "context_updates": record.outcome.as_ref().map_or(json!({}), |it| json!(it.context_updates)),
            "question": full.question, "shown": full.shown, "answers": record.answers,
            "warnings": record.warnings.iter().chain(failures).collect::<Vec<_>>(),
            "open_turn": latest.filter(|&it| self.is_of_type(it, "turn_begun")),
        });
        let fields = [self.step_json(record, state, status), more].into_iter();
        fields.flat_map(|it| it.as_object().cloned().unwrap_or_default()).collect()
    }

    pub fn scopes_json(&self, after: u64) -> Vec<Value> {
        let changed = self.scopes.iter().filter(|it| it.changed > after);
        changed
            .map(|it| {
                json!({
                    "id": it.id,
                    "parent": it.parent,
                    "node": it.node,
                    "name": it.name,
                    "turn": it.opened,
                    "status": it.status,
                })
            })
            .collect()
    }
}
