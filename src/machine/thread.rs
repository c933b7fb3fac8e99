//! Conversations that continue across steps, and the turns of a running step.

use std::sync::Arc;

use imbl::{OrdMap, Vector};

use crate::model::{AgentTurn, Event, StepStarted, ToolResult};

pub(crate) type Turns = Vector<Arc<AgentTurn>>;

/// A turn that has begun in the log, and not ended.
#[derive(Clone, Debug)]
pub(crate) struct OpenTurn {
    pub turn: Arc<AgentTurn>,
    /// The tool results so far, by the index of their calls.
    pub results: OrdMap<usize, ToolResult>,
}

impl OpenTurn {
    pub fn new(turn: Arc<AgentTurn>) -> Self {
        Self { turn, results: OrdMap::new() }
    }

    pub fn add(&mut self, event: &Event) {
        match event {
            Event::ToolEnded(ended) => _ = self.results.insert(ended.call, ended.result.clone()),
            Event::Spent { token_usage, .. } => {
                Arc::make_mut(&mut self.turn).token_usage.add(token_usage)
            }
            _ => {}
        }
    }

    /// The turn with an error result for each unfinished call, so that a later request is well
    /// formed.
    pub fn closed(&self) -> AgentTurn {
        let unfinished =
            || ToolResult::error("The step was stopped before this call had finished.");
        let results =
            (0..).map(|index| self.results.get(&index).cloned().unwrap_or_else(unfinished));
        self.turn.with_results(results)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Thread {
    /// The turns from the latest compaction on.
    pub turns: Turns,
    /// The scope's `steps_worked` when the thread last had a turn.
    pub steps_seen: usize,
}

impl Thread {
    pub fn push(&mut self, turn: Arc<AgentTurn>) {
        if turn.agent_state.compacted {
            self.turns.clear();
        }
        self.turns.push_back(turn);
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Threads {
    named: OrdMap<String, Thread>,
    /// The latest LLM step's thread, which a `fidelity=full` step with no `thread_id` continues.
    latest: Thread,
}

impl Threads {
    /// The thread that the step continues; empty if it continues none.
    pub fn of(&self, started: &StepStarted) -> Thread {
        match &started.thread {
            Some(name) => self.named.get(name).cloned().unwrap_or_default(),
            None if started.continues => self.latest.clone(),
            None => Thread::default(),
        }
    }

    /// Copies the named threads that a parallel branch has added to since `before`.
    pub(super) fn merge_branch(&mut self, branch: &Self, before: &Self) {
        let last = |thread: &Thread| thread.turns.last().map(Arc::as_ptr);
        let grown = branch
            .named
            .iter()
            .filter(|(name, it)| before.named.get(*name).and_then(last) != last(it));
        self.named.extend(grown.map(|(name, thread)| (name.clone(), thread.clone())));
    }

    pub(super) fn extend(&mut self, started: &StepStarted, turns: &Turns, steps_seen: usize) {
        let mut thread = Thread { steps_seen, ..self.of(started) };
        for turn in turns {
            thread.push(turn.clone());
        }
        if let Some(name) = &started.thread {
            self.named.insert(name.clone(), thread.clone());
        }
        self.latest = thread;
    }
}
