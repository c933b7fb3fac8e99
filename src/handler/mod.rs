//! One handler for each type of node. A handler does the step's work; the machine judges it.

mod child;
mod clock;
mod codergen;
mod commit;
mod control;
mod custom;
mod gate;
mod history;
mod items;
mod merges;
mod playback;
mod promises;
mod pull_request;
mod step;
mod stubs;
mod tool;
mod trees;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use async_trait::async_trait;

pub(crate) use clock::{Clock, Pace};
pub(crate) use codergen::Codergen;
pub(crate) use custom::Custom;
pub use custom::Handler;
pub(crate) use playback::{answers_of, before_retries, is_derived};
pub(crate) use step::{Site, Staging, Step};
pub(crate) use trees::Repositories;

use crate::backend::{Halt, Trouble};
use crate::model::{Fault, FaultKind, NodeKind, Outcome, StepResult, Timestamp};

#[async_trait]
trait StepHandler: Send + Sync {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble>;
}

pub(crate) struct Registry(HashMap<NodeKind, Box<dyn StepHandler>>);

impl Registry {
    pub fn new(codergen: Codergen, custom: Custom) -> Self {
        let mut registry = Self(HashMap::new());
        registry.register(NodeKind::Start, control::Start);
        registry.register(NodeKind::Exit, control::Exit);
        registry.register(NodeKind::Conditional, control::Conditional);
        registry.register(NodeKind::Parallel, control::Start);
        registry.register(NodeKind::FanIn, control::Conditional);
        registry.register(NodeKind::Wait, control::Wait);
        registry.register(NodeKind::Child, child::Child);
        registry.register(NodeKind::Items, items::Items);
        registry.register(NodeKind::Human, gate::Gate);
        registry.register(NodeKind::Custom, custom);
        registry.register(NodeKind::Tool, tool::Tool);
        let codergen = Arc::new(codergen);
        registry.register(NodeKind::Commit, commit::Commit(codergen.clone()));
        registry.register(NodeKind::PullRequest, pull_request::PullRequest);
        registry.register(NodeKind::Codergen, codergen);
        registry
    }

    fn register(&mut self, kind: NodeKind, handler: impl StepHandler + 'static) {
        self.0.insert(kind, Box::new(handler));
    }

    pub async fn run(&self, step: &Step<'_>) -> Result<StepResult, Trouble> {
        let kind = step.pending.handler;
        let handler = self
            .0
            .get(&kind)
            .ok_or_else(|| Fault::error(FaultKind::System, "no handler runs this type of node"))?;
        if let Some(tape) = &step.site.staging.tape {
            return playback::play(step, tape, &**handler).await;
        }
        match step.enter().await {
            // An agent that a fork or `resume` has taken up keeps its conversation.
            Err(Trouble::Fault(fault)) => {
                return Ok(StepResult {
                    carries_over: !step.pending.turns.is_empty(),
                    ..Outcome::from(fault).into()
                });
            }
            entered => entered?,
        }
        if let Some(result) = step.stubbed().await? {
            return Ok(result);
        }
        let stashed = step.stashed().await;
        let result = promises::keep(step, &**handler).await;
        let is_kept = match &result {
            Err(Trouble::Halt(Halt::Waiting)) => false,
            // It will run again from the last snapshot, which must not hold its half-done edits.
            Err(Trouble::Halt(Halt::Cancelled)) => !step.site.dying.is_cancelled(),
            _ => true,
        };
        if kind.works() && is_kept {
            step.leave(stashed).await;
        }
        result
    }
}

pub(crate) fn now() -> Timestamp {
    Timestamp::default().plus(SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default())
}
