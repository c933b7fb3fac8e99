//! Conversations that outlive a step, and the turns of one that is under way.

use std::sync::Arc;

use imbl::{OrdMap, Vector};

use crate::model::{AgentTurn, Event, StepStarted, ToolResult};

pub(crate) type Turns = Vector<Arc<AgentTurn>>;

/// A turn that has begun in the log, and not ended.
#[derive(Clone, Debug)]
pub(crate) struct OpenTurn {
    pub turn: Arc<AgentTurn>,
    /// By the place of their calls.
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

    /// Every call gets a result, so that any later request is well formed.
    pub fn closed(&self) -> AgentTurn {
        let unfinished =
            || ToolResult::error("The step was stopped before this call had finished.");
        let results = (0..).map(|at| self.results.get(&at).cloned().unwrap_or_else(unfinished));
        self.turn.with_results(results)
    }
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Thread {
    /// From the latest compaction on.
    pub turns: Turns,
    /// How many working steps the walk had made when the thread last spoke.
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
    /// That of the latest LLM step, which a `full` step with no thread of its own continues.
    latest: Thread,
}

impl Threads {
    /// Empty unless the step continues a conversation.
    pub fn of(&self, started: &StepStarted) -> Thread {
        match &started.thread {
            Some(name) => self.named.get(name).cloned().unwrap_or_default(),
            None if started.continues => self.latest.clone(),
            None => Thread::default(),
        }
    }

    /// Takes the named threads that a branch has added to since `before`.
    pub(super) fn take_from(&mut self, branch: &Self, before: &Self) {
        let last = |thread: &Thread| thread.turns.last().map(Arc::as_ptr);
        let grown = branch
            .named
            .iter()
            .filter(|(name, it)| before.named.get(*name).and_then(last) != last(it));
        self.named.extend(grown.map(|(name, thread)| (name.clone(), thread.clone())));
    }

    pub(super) fn extend(&mut self, started: &StepStarted, turns: &Turns, steps_seen: usize) {
        let mut thread = Thread { steps_seen, ..self.of(started) };
        turns.iter().cloned().for_each(|turn| thread.push(turn));
        if let Some(name) = &started.thread {
            self.named.insert(name.clone(), thread.clone());
        }
        self.latest = thread;
    }
}
