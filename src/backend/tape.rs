//! A recorded run, as a replay plays it back: which recorded step stands for which, and where the
//! two first differ.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use async_trait::async_trait;
use serde::Serialize;

use super::{Answer, Backend, Conversation, Halt, Trouble};
use crate::model::{
    AgentTurn, Context, Event, FailedRequest, Fork, ForkKind, Merged, Message, Node, NodeId,
    NodeKind, Pause, PauseKind, ScopeId, StepId,
};
use crate::view::{Recording, StepRecord};

#[derive(Clone, Debug, Serialize)]
pub(crate) struct Departure {
    pub kind: DepartureKind,
    /// Of the replay. For a path, it is the last step that the two share, if there is one.
    pub node: NodeId,
    pub step: String,
    pub recorded: String,
    pub replayed: String,
    /// The last turn of the record that comes before it, for `fork --at`.
    pub turn: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(crate) enum DepartureKind {
    Path,
    SystemPrompt,
    Prompt,
    Command,
}

pub(crate) struct Tape {
    pub recording: Recording,
    /// For each recorded step, the place of the next in its scope.
    next: Vec<Option<usize>>,
    reel: Mutex<Reel>,
}

#[derive(Default)]
struct Reel {
    unplayed: HashMap<(NodeId, Option<String>, NodeKind), VecDeque<usize>>,
    matched: HashMap<StepId, Option<usize>>,
    /// By the replay's scopes, the latest recorded step that each has played.
    latest: HashMap<ScopeId, usize>,
    merges: HashMap<NodeId, VecDeque<Arc<Merged>>>,
    /// How often each node has forked.
    forks: HashMap<NodeId, usize>,
    /// How many of the run's resumptions have been played.
    resumed: usize,
    departure: Option<Departure>,
}

impl Tape {
    pub fn new(recording: Recording) -> Self {
        let steps = &recording.timeline.steps;
        let (mut reel, mut next, mut latest) =
            (Reel::default(), vec![None; steps.len()], HashMap::new());
        for (at, StepRecord { step, handler, .. }) in steps.iter().enumerate() {
            reel.unplayed
                .entry((step.name(), step.item.clone(), *handler))
                .or_default()
                .push_back(at);
            if let Some(before) = latest.insert(step.scope, at) {
                next[before] = Some(at);
            }
        }
        for merged in &recording.merges {
            reel.merges.entry(merged.node.clone()).or_default().push_back(merged.clone());
        }
        Self { recording, next, reel: reel.into() }
    }

    fn reel(&self) -> MutexGuard<'_, Reel> {
        self.reel.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the run had been forked before it came to this step, so that it may be another pipeline's.
    pub fn is_after_a_fork(&self, step: &StepId, handler: NodeKind) -> bool {
        let reel = self.reel();
        let Some(fork) =
            self.recording.resumptions.get(reel.resumed).filter(|it| it.origin.is_some())
        else {
            return false;
        };
        let next =
            reel.unplayed.get(&(step.name(), step.item.clone(), handler)).and_then(VecDeque::front);
        !reel.matched.contains_key(step)
            && next.is_none_or(|&at| self.recording.timeline.steps[at].first_turn > fork.turn)
    }

    /// Notes where a fan-out starts other branches than it did.
    pub fn compare_branches(&self, fork: &Fork) {
        let nth = {
            let mut reel = self.reel();
            let count = reel.forks.entry(fork.node.clone()).or_default();
            std::mem::replace(count, *count + 1)
        };
        let recorded = self.recording.forks.iter().filter(|(_, it)| it.node == fork.node).nth(nth);
        let Some((turn, recorded)) =
            recorded.filter(|_| matches!(fork.kind, ForkKind::Branches { .. }))
        else {
            return;
        };
        let [recorded, replayed] = [&**recorded, fork]
            .map(|it| it.members.iter().map(|it| it.id.as_str()).collect::<Vec<_>>().join(", "));
        if recorded != replayed {
            self.depart(Departure {
                kind: DepartureKind::Path,
                node: fork.node.clone(),
                step: fork.node.to_string(),
                recorded,
                replayed,
                turn: turn - 1,
            });
        }
    }

    /// The recorded step that stands for this one: the same each time that it is asked.
    pub fn take(&self, step: &StepId, handler: NodeKind) -> Option<&StepRecord> {
        let (steps, mut reel) = (&self.recording.timeline.steps, self.reel());
        if let Some(found) = reel.matched.get(step) {
            return steps.get((*found)?);
        }
        let found = reel
            .unplayed
            .get_mut(&(step.name(), step.item.clone(), handler))
            .and_then(VecDeque::pop_front);
        reel.matched.insert(step.clone(), found);
        let before = reel.latest.get(&step.scope).copied();
        reel.latest.extend(found.map(|at| (step.scope, at)));
        let expected = before.and_then(|at| self.next[at]).map(|at| &steps[at]);
        let is_as_recorded = match before {
            Some(_) => {
                expected.is_some_and(|it| it.step.name() == step.name() && it.handler == handler)
            }
            None => found.is_some(),
        };
        // A run that had not ended has no next step to differ from.
        let is_past_the_end = expected.is_none()
            && found.is_none()
            && before.is_some_and(|at| at + 1 == steps.len() && steps[at].end.is_none());
        if !is_as_recorded && !is_past_the_end {
            let last = before.map(|at| &steps[at]);
            reel.departure.get_or_insert_with(|| Departure {
                kind: DepartureKind::Path,
                node: last.map_or(step.name(), |it| it.step.name()),
                step: last.map_or(step, |it| &it.step).to_string(),
                recorded: expected.map(|it| it.step.name().to_string()).unwrap_or_default(),
                replayed: step.name().to_string(),
                turn: last.and_then(|it| it.end.as_ref()).map_or(1, |end| end.turn),
            });
        }
        steps.get(found?)
    }

    pub fn compare(&self, kind: DepartureKind, take: &StepRecord, recorded: &str, replayed: &str) {
        if recorded != replayed {
            let (node, step, turn) = (take.step.name(), take.step.to_string(), take.first_turn - 1);
            self.depart(Departure {
                kind,
                node,
                step,
                recorded: recorded.into(),
                replayed: replayed.into(),
                turn,
            });
        }
    }

    /// Only the first counts.
    pub fn depart(&self, departure: Departure) {
        self.reel().departure.get_or_insert(departure);
    }

    pub fn departure(&self) -> Option<Departure> {
        self.reel().departure.clone()
    }

    pub fn next_merge(&self, node: &NodeId) -> Option<Arc<Merged>> {
        self.reel().merges.get_mut(node)?.pop_front()
    }

    pub fn pass_a_resumption(&self) {
        self.reel().resumed += 1;
    }

    /// Whether the step had ended before the run next stood still.
    pub fn has_ended(&self, take: &StepRecord) -> bool {
        let next = self.recording.resumptions.get(self.reel().resumed);
        take.end.as_ref().is_some_and(|end| next.is_none_or(|it| end.turn < it.turn))
    }

    /// Whether its prompt or its command was made with the pipeline and the inputs now in force.
    pub fn is_current(&self, take: &StepRecord) -> bool {
        let turn =
            take.prompted_at.or(take.end.as_ref().map(|end| end.turn)).unwrap_or(take.first_turn);
        self.recording.resumptions.partition_point(|it| it.turn < turn) == self.reel().resumed
    }

    pub fn runs_out_at(step: &StepId) -> Halt {
        Halt::Paused(Pause {
            kind: PauseKind::Record,
            message: format!("the record holds no more for `{step}`"),
        })
    }
}

/// A backend that gives the recorded turns again.
pub(crate) struct Played {
    pub tape: Arc<Tape>,
    pub can_edit: bool,
}

impl Played {
    /// Those of one round, or of all, that the conversation does not hold yet.
    pub fn turns(take: &StepRecord, round: Option<u32>, talk: &mut Conversation) {
        let (step, played) = (talk.step.id.clone(), talk.own_turns().count());
        for request in take.failed_requests.iter().filter(|_| played == 0) {
            talk.link.record(Event::RequestFailed(FailedRequest {
                step: step.clone(),
                ..request.clone()
            }));
        }
        let turns = take.turns.iter().skip(played);
        for turn in turns.take_while(|turn| round.is_none_or(|it| turn.agent_state.round <= it)) {
            let mut turn = AgentTurn { step: step.clone(), ..AgentTurn::clone(turn) };
            turn.agent_state.counted = None;
            talk.end(turn);
        }
    }
}

#[async_trait]
impl Backend for Played {
    fn can_edit(&self, _: &Node) -> bool {
        self.can_edit
    }

    async fn run(
        &self,
        _: &Node,
        _: Vec<Message>,
        _: &Context,
        talk: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        if let Some(take) = self.tape.take(&talk.step.id, talk.step.handler) {
            Self::turns(take, Some(talk.round), talk);
        }
        talk.answer().unwrap_or_else(|| Err(Tape::runs_out_at(&talk.step.id).into()))
    }
}
