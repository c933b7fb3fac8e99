//! Finds the turn that `fork --at` means.

use std::collections::BTreeSet;

use crate::model::{Event, NodeKind, ScopeId, Turn, text};

pub(crate) struct Cut {
    /// The last turn that the fork shares.
    pub turn: u64,
    /// Of the step that the turn is about.
    pub scope: Option<ScopeId>,
    /// Those that had finished a turn in a session of their own by then.
    pub cli_agents: Vec<String>,
}

pub(crate) struct CutFinder<'a> {
    wanted: &'a str,
    found: Option<Cut>,
    /// The wanted turn is a snapshot, which belongs with the end of whatever changed the files.
    takes_the_next: bool,
    cli_agents: BTreeSet<String>,
    nodes: BTreeSet<String>,
    /// The wanted node has a `for_each`.
    is_a_list: bool,
    last: u64,
}

impl<'a> CutFinder<'a> {
    pub fn new(wanted: &'a str) -> Self {
        let (found, takes_the_next, cli_agents, nodes, is_a_list, last) = Default::default();
        Self { wanted, found, takes_the_next, cli_agents, nodes, is_a_list, last }
    }

    pub fn see(&mut self, Turn { number, event, .. }: &Turn) {
        self.last = *number;
        if let Event::AgentTurn(turn) = event {
            self.cli_agents.extend(turn.agent_state.session.iter().map(|it| it.agent.clone()));
        }
        let is_an_end = matches!(
            event,
            Event::ToolEnded(_) | Event::AgentTurn(_) | Event::StepEnded(_) | Event::Merged(_)
        );
        let follows_a_snapshot = std::mem::take(&mut self.takes_the_next) && is_an_end;
        let turn = match (self.wanted.parse::<u64>(), event) {
            (Ok(wanted), _) if wanted == *number || follows_a_snapshot => {
                self.takes_the_next = matches!(event, Event::Snapshot { .. });
                *number
            }
            (Err(_), Event::StepStarted(started)) => {
                let name = started.step.name().to_string();
                let is_it = name == self.wanted && started.step.attempt == 1;
                // An item's step is part of its node's visit.
                let is_an_item = self.is_a_list && started.handler != NodeKind::Items;
                self.is_a_list |= is_it && started.handler == NodeKind::Items;
                self.nodes.insert(name);
                if !is_it || is_an_item {
                    return;
                }
                number - 1
            }
            (Err(_), Event::AgentTurn(it))
                if format!("{}:{}", it.step.name(), it.turn_number) == self.wanted =>
            {
                *number
            }
            _ => return,
        };
        let (scope, cli_agents) =
            (event.step().map(|step| step.scope), self.cli_agents.iter().cloned().collect());
        self.found = Some(Cut { turn, scope, cli_agents });
    }

    /// Or else what is wrong, and perhaps a fix.
    pub fn found(self) -> Result<Cut, (String, Option<String>)> {
        let wanted = self.wanted;
        self.found.ok_or_else(|| {
            match wanted.rsplit_once(':').filter(|it| self.nodes.contains(it.0)) {
                _ if wanted.parse::<u64>().is_ok() => {
                    (format!("the run's turns are 1 to {}", self.last), None)
                }
                Some((node, turn)) => (format!("`{node}` had no agent turn {turn}"), None),
                None => (
                    format!("no step `{wanted}` ran"),
                    text::did_you_mean(wanted, self.nodes.iter().map(String::as_str)),
                ),
            }
        })
    }
}
