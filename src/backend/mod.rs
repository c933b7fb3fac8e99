//! What answers an LLM step.

mod agent;
mod cli;
mod conversation;
mod custom;
mod hosted;
mod link;
mod public;
mod script;
mod scripted;
mod simulation;
mod tape;

use async_trait::async_trait;

pub(crate) use agent::Agent;
pub(crate) use cli::{Cli, caveats};
pub(crate) use conversation::Conversation;
pub(crate) use custom::Custom;
pub use custom::{CodergenBackend, OnTurn, Prompt, Reply, Turn};
pub(crate) use hosted::Hosted;
pub(crate) use link::{Halt, Link, Note, Trouble};
pub use public::{Context, Error, Node, Outcome};
pub(crate) use script::{Act, Entry, Script, as_written};
pub(crate) use scripted::Scripted;
pub(crate) use simulation::Simulation;
pub(crate) use tape::{Departure, DepartureKind, Played, Tape};

use crate::llm::{self, Question};
use crate::model::{self, Message};

pub(crate) enum Answer {
    /// A reply, for the handler to find a verdict in.
    Text(String),
    Outcome(model::Outcome),
}

#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Answers `prompt`, the messages that are new in this conversation. Every turn goes to
    /// `on_turn`, which also holds those that were recorded before a crash or a pause. Returns soon
    /// after the workbench is cancelled.
    async fn run(
        &self,
        node: &model::Node,
        prompt: Vec<Message>,
        context: &model::Context,
        on_turn: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble>;

    /// Whether it may change files, and so needs a tree of its own in a branch.
    fn can_edit(&self, _: &model::Node) -> bool {
        true
    }
}

/// What the `agent` and `direct` backends ask: a provider's model, or a script.
#[async_trait]
pub(crate) trait Model: Send + Sync {
    async fn ask(&self, question: Question<'_>, talk: &Conversation<'_>) -> Result<Said, Trouble>;
    /// How many tokens a request may hold, if there is a limit.
    fn room(&self) -> Option<usize>;
}

pub(crate) struct Said {
    provider: String,
    model: String,
    reply: llm::Reply,
}
