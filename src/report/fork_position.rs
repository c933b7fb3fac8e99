//! Finds the record that `fork --at` names.

use std::collections::BTreeSet;

use crate::model::{Event, EventRecord, NodeType, ScopeId, text};

/// The point in a run's log at which a fork starts.
pub(crate) struct ForkPosition {
    /// The `seq` of the last record that the fork shares with the original run.
    pub seq: u64,
    /// The scope of the step that the record belongs to.
    pub scope: Option<ScopeId>,
    /// The CLI agents that had finished a turn in a session of their own by that point.
    pub cli_agents: Vec<String>,
}

/// Reads a log in order. If several records match, the last one wins.
#[derive(Default)]
pub(crate) struct ForkPositionFinder<'a> {
    /// A `seq`, `NODE` or `NODE:N`.
    wanted: &'a str,
    found: Option<ForkPosition>,
    /// The previous record was the wanted one, and a snapshot. A fork must not separate a snapshot
    /// from the end of the work that changed the files.
    is_after_wanted_snapshot: bool,
    cli_agents: BTreeSet<String>,
    started_nodes: BTreeSet<String>,
    wanted_node_has_items: bool,
    last_seq: u64,
}

impl<'a> ForkPositionFinder<'a> {
    pub fn new(wanted: &'a str) -> Self {
        Self { wanted, ..Self::default() }
    }

    pub fn add(&mut self, EventRecord { seq, event, .. }: &EventRecord) {
        self.last_seq = *seq;
        if let Event::AgentTurn(turn) = event
            && let Some(session) = &turn.agent_state.session
        {
            self.cli_agents.insert(session.agent.clone());
        }
        let ends_work = matches!(
            event,
            Event::ToolEnded(_) | Event::AgentTurn(_) | Event::StepEnded(_) | Event::Merged(_)
        );
        let completes_snapshot = std::mem::take(&mut self.is_after_wanted_snapshot) && ends_work;
        let last_shared_seq = match (self.wanted.parse::<u64>(), event) {
            (Ok(wanted), _) if wanted == *seq || completes_snapshot => {
                self.is_after_wanted_snapshot = matches!(event, Event::Snapshot { .. });
                *seq
            }
            (Err(_), Event::StepStarted(started)) => {
                let name = started.step.name().to_string();
                let is_wanted = name == self.wanted && started.step.attempt == 1;
                // An item's step is part of its `for_each` node's visit, not a visit of its own.
                let is_item = self.wanted_node_has_items && started.handler != NodeType::Items;
                self.wanted_node_has_items |= is_wanted && started.handler == NodeType::Items;
                self.started_nodes.insert(name);
                if !is_wanted || is_item {
                    return;
                }
                seq - 1
            }
            (Err(_), Event::AgentTurn(turn))
                if format!("{}:{}", turn.step.name(), turn.turn_number) == self.wanted =>
            {
                *seq
            }
            _ => return,
        };
        self.found = Some(ForkPosition {
            seq: last_shared_seq,
            scope: event.step().map(|step| step.scope),
            cli_agents: self.cli_agents.iter().cloned().collect(),
        });
    }

    /// The error is a message and an optional hint.
    pub fn finish(self) -> Result<ForkPosition, (String, Option<String>)> {
        if let Some(found) = self.found {
            return Ok(found);
        }
        let wanted = self.wanted;
        if wanted.parse::<u64>().is_ok() {
            return Err((format!("the run's turns are 1 to {}", self.last_seq), None));
        }
        if let Some((node, turn)) = wanted.rsplit_once(':')
            && self.started_nodes.contains(node)
        {
            return Err((format!("`{node}` had no agent turn {turn}"), None));
        }
        let hint = text::did_you_mean(wanted, self.started_nodes.iter().map(String::as_str));
        Err((format!("no step `{wanted}` ran"), hint))
    }
}
