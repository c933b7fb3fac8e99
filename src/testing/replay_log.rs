//! The log of a recorded run during its replay: matches each step with a recorded step, and notes
//! where the two runs first diverge.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;

use crate::agent::Suspend;
use crate::model::{
    FanOut, FanOutKind, Merged, NodeId, NodeType, Pause, PauseKind, ScopeId, StepId,
};
use crate::report::{Recording, StepRecord};

/// The first difference between a replay and its recorded run.
#[derive(Clone, Debug, Serialize)]
pub(crate) struct Divergence {
    pub kind: DivergenceKind,
    /// The replay's node. For a path, this is the last node that the two runs share, if any.
    pub node: NodeId,
    pub step: String,
    pub recorded: String,
    pub replayed: String,
    /// The sequence number of the last recorded event before the divergence, for `fork --at`.
    pub turn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DivergenceKind {
    Path,
    SystemPrompt,
    Prompt,
    Command,
}

pub(crate) struct ReplayLog {
    pub recording: Recording,
    /// For each recorded step, the index of the next step in its scope.
    next: Vec<Option<usize>>,
    cursor: Mutex<ReplayCursor>,
}

#[derive(Default)]
struct ReplayCursor {
    /// The indexes of recorded steps that no step has matched yet, by node, item and type.
    unmatched: HashMap<(NodeId, Option<String>, NodeType), VecDeque<usize>>,
    /// The recorded step that each step of the replay has matched.
    matched: HashMap<StepId, Option<usize>>,
    /// The recorded step that each scope of the replay has matched last.
    latest: HashMap<ScopeId, usize>,
    merges: HashMap<NodeId, VecDeque<Arc<Merged>>>,
    /// How often each node has fanned out.
    fan_outs: HashMap<NodeId, usize>,
    /// How many of the run's resumptions have been replayed.
    resumed: usize,
    divergence: Option<Divergence>,
}

impl ReplayLog {
    pub fn new(recording: Recording) -> Self {
        let steps = &recording.timeline.steps;
        let (mut cursor, mut next, mut latest) =
            (ReplayCursor::default(), vec![None; steps.len()], HashMap::new());
        for (index, StepRecord { step, handler, .. }) in steps.iter().enumerate() {
            cursor
                .unmatched
                .entry((step.name(), step.item.clone(), *handler))
                .or_default()
                .push_back(index);
            if let Some(before) = latest.insert(step.scope, index) {
                next[before] = Some(index);
            }
        }
        for merged in &recording.merges {
            cursor.merges.entry(merged.node.clone()).or_default().push_back(merged.clone());
        }
        Self { recording, next, cursor: cursor.into() }
    }

    fn cursor(&self) -> MutexGuard<'_, ReplayCursor> {
        self.cursor.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the run was forked before this step, which may then belong to another pipeline.
    pub fn is_after_fork(&self, step: &StepId, handler: NodeType) -> bool {
        let cursor = self.cursor();
        let Some(fork) =
            self.recording.resumptions.get(cursor.resumed).filter(|it| it.origin.is_some())
        else {
            return false;
        };
        let next = cursor
            .unmatched
            .get(&(step.name(), step.item.clone(), handler))
            .and_then(VecDeque::front);
        !cursor.matched.contains_key(step)
            && next.is_none_or(|&index| self.recording.timeline.steps[index].first_seq > fork.seq)
    }

    /// Notes a divergence if a fan-out starts other parallel branches than it did in the recording.
    pub fn compare_branches(&self, fan_out: &FanOut) {
        let nth = {
            let mut cursor = self.cursor();
            let count = cursor.fan_outs.entry(fan_out.node.clone()).or_default();
            std::mem::replace(count, *count + 1)
        };
        let recorded =
            self.recording.fan_outs.iter().filter(|(_, it)| it.node == fan_out.node).nth(nth);
        let Some((turn, recorded)) =
            recorded.filter(|_| matches!(fan_out.kind, FanOutKind::Branches { .. }))
        else {
            return;
        };
        let [recorded, replayed] = [&**recorded, fan_out]
            .map(|it| it.members.iter().map(|it| it.id.as_str()).collect::<Vec<_>>().join(", "));
        if recorded != replayed {
            self.diverge(Divergence {
                kind: DivergenceKind::Path,
                node: fan_out.node.clone(),
                step: fan_out.node.to_string(),
                recorded,
                replayed,
                turn: turn - 1,
            });
        }
    }

    /// The recorded step that matches this step. Asking again gives the same result.
    pub fn record_for(&self, step: &StepId, handler: NodeType) -> Option<&StepRecord> {
        let (steps, mut cursor) = (&self.recording.timeline.steps, self.cursor());
        if let Some(found) = cursor.matched.get(step) {
            return steps.get((*found)?);
        }
        let found = cursor
            .unmatched
            .get_mut(&(step.name(), step.item.clone(), handler))
            .and_then(VecDeque::pop_front);
        cursor.matched.insert(step.clone(), found);
        let before = cursor.latest.get(&step.scope).copied();
        cursor.latest.extend(found.map(|index| (step.scope, index)));
        let expected = before.and_then(|index| self.next[index]).map(|index| &steps[index]);
        let is_as_recorded = match before {
            Some(_) => {
                expected.is_some_and(|it| it.step.name() == step.name() && it.handler == handler)
            }
            None => found.is_some(),
        };
        // A run that had not ended has no next step to differ from.
        let is_past_the_end = expected.is_none()
            && found.is_none()
            && before.is_some_and(|index| index + 1 == steps.len() && steps[index].end.is_none());
        if !is_as_recorded && !is_past_the_end {
            let last = before.map(|index| &steps[index]);
            cursor.divergence.get_or_insert_with(|| Divergence {
                kind: DivergenceKind::Path,
                node: last.map_or(step.name(), |it| it.step.name()),
                step: last.map_or(step, |it| &it.step).to_string(),
                recorded: expected.map(|it| it.step.name().to_string()).unwrap_or_default(),
                replayed: step.name().to_string(),
                turn: last.and_then(|it| it.end.as_ref()).map_or(1, |end| end.seq),
            });
        }
        steps.get(found?)
    }

    /// Notes a divergence if the two texts differ.
    pub fn compare(
        &self,
        kind: DivergenceKind,
        record: &StepRecord,
        recorded: &str,
        replayed: &str,
    ) {
        if recorded != replayed {
            let (node, step, turn) =
                (record.step.name(), record.step.to_string(), record.first_seq - 1);
            self.diverge(Divergence {
                kind,
                node,
                step,
                recorded: recorded.into(),
                replayed: replayed.into(),
                turn,
            });
        }
    }

    /// Notes a divergence, unless an earlier one has been noted.
    pub fn diverge(&self, divergence: Divergence) {
        self.cursor().divergence.get_or_insert(divergence);
    }

    pub fn divergence(&self) -> Option<Divergence> {
        self.cursor().divergence.clone()
    }

    pub fn next_merge(&self, node: &NodeId) -> Option<Arc<Merged>> {
        self.cursor().merges.get_mut(node)?.pop_front()
    }

    pub fn next_resumption(&self) {
        self.cursor().resumed += 1;
    }

    /// Whether the step had ended before the recorded run next stopped.
    pub fn has_ended(&self, record: &StepRecord) -> bool {
        let next = self.recording.resumptions.get(self.cursor().resumed);
        record.end.as_ref().is_some_and(|end| next.is_none_or(|it| end.seq < it.seq))
    }

    /// Whether the step's prompt or command was made from the current pipeline and inputs.
    pub fn is_current(&self, record: &StepRecord) -> bool {
        let turn = record
            .prompt_seq
            .or(record.end.as_ref().map(|end| end.seq))
            .unwrap_or(record.first_seq);
        self.recording.resumptions.partition_point(|it| it.seq < turn) == self.cursor().resumed
    }

    /// The pause of a replay that has no more recorded results for this step.
    pub fn exhausted_at(step: &StepId) -> Suspend {
        Suspend::Paused(Pause {
            kind: PauseKind::Record,
            message: format!("the record holds no more for `{step}`"),
        })
    }
}
