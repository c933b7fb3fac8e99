//! One handler for each type of node. A handler does a step's work through its
//! [`Environment`](crate::env::Environment), and the machine decides what follows.

mod child;
mod commit;
mod control;
mod custom;
mod exchange;
mod gate;
mod history;
mod items;
mod llm;
mod merge;
pub(crate) mod pull_request;
pub(crate) mod tool;

use std::sync::Arc;

pub(crate) use custom::CustomHandler;
pub use custom::Handler;
pub(crate) use merge::run_merge;

use crate::agent::{StepError, Suspend};
use crate::env::{Step, StepHandler};
use crate::model::{Event, FanOut, FanOutKind, Member, NodeType, Outcome, StepResult};

fn handler_for(node_type: NodeType, custom: &CustomHandler) -> &dyn StepHandler {
    match node_type {
        NodeType::Start | NodeType::Parallel => &control::NoOpHandler,
        NodeType::Conditional | NodeType::FanIn => &control::ConditionalHandler,
        NodeType::Exit => &control::ExitHandler,
        NodeType::Wait => &control::WaitHandler,
        NodeType::Tool => &tool::CommandHandler,
        NodeType::Codergen => &llm::LlmHandler,
        NodeType::Human => &gate::GateHandler,
        NodeType::Child => &child::ChildHandler,
        NodeType::Items => &items::ItemsHandler,
        NodeType::Commit => &commit::CommitHandler,
        NodeType::PullRequest => &pull_request::PullRequestHandler,
        NodeType::Custom => custom,
    }
}

/// Prepares the step's workspace, and runs the step's handler in its environment.
pub(crate) async fn run_step(
    step: &Step<'_>,
    custom: &CustomHandler,
) -> Result<StepResult, StepError> {
    let env = step.env();
    let node_type = step.pending.handler;
    let result = match env.prepare_step(step).await {
        Ok(()) => env.run_step(step, handler_for(node_type, custom)).await?,
        // An agent that was forked or resumed keeps its conversation for the next attempt.
        Err(StepError::Fault(fault)) => StepResult {
            carries_over: !step.pending.turns.is_empty(),
            ..Outcome::from(fault).into()
        },
        Err(suspend) => return Err(suspend),
    };
    if node_type.does_work() {
        env.files().remove_status_file(step);
    }
    Ok(result)
}

/// Starts a scope for each member, and suspends the step until they have ended.
fn fan_out(step: &Step<'_>, kind: FanOutKind, members: Vec<Member>) -> StepError {
    step.driver().record(Event::FannedOut(Arc::new(FanOut {
        scope: step.pending.id.scope,
        node: step.node.id.clone(),
        kind,
        members,
        isolated: Vec::new(),
    })));
    Suspend::Waiting.into()
}
