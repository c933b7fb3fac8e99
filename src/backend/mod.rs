//! What answers an LLM step.

mod conversation;
mod direct;
mod link;
mod script;
mod scripted;
mod simulation;

use async_trait::async_trait;

pub(crate) use conversation::Conversation;
pub(crate) use direct::Direct;
pub(crate) use link::{Halt, Link, Note, Trouble};
pub(crate) use script::{Entry, Script};
pub(crate) use scripted::Scripted;
pub(crate) use simulation::Simulation;

use crate::model::{Context, Message, Node, Outcome};

pub(crate) enum Answer {
    /// A reply, for the handler to find a verdict in.
    Text(String),
    Outcome(Outcome),
}

#[async_trait]
pub(crate) trait CodergenBackend: Send + Sync {
    /// Answers `prompt`, the messages that are new in this conversation. Every model call goes to
    /// `on_turn`.
    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        context: &Context,
        on_turn: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble>;
}
