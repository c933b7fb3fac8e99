//! Backends, which answer LLM steps: the agent loop, CLI agents, and those that a program adds.

mod conversation;
mod custom;
mod driver_handle;
mod external;
mod provider_model;
mod public;
mod tool_loop;

use async_trait::async_trait;

pub(crate) use conversation::Conversation;
pub(crate) use custom::CustomBackend;
pub use custom::{CodergenBackend, OnTurn, Prompt, Reply, Turn};
pub(crate) use driver_handle::{DriverHandle, StepError, StepMessage, Suspend};
pub(crate) use external::{
    AgentLogin, CliBackend, EnvFilePolicy, SecretFiles, budget_caveat, caveats,
    check_sandbox_settings, model_provider, reports_cost, unenforced_allowlist,
};
pub(crate) use provider_model::ProviderModel;
pub use public::{Context, Error, Node, Outcome};
pub(crate) use tool_loop::AgentBackend;

use crate::llm::{self, CompletionRequest};
use crate::model::{self, Message};

pub(crate) enum BackendResponse {
    /// A reply, for the handler to find a verdict in.
    Text(String),
    Outcome(model::Outcome),
}

/// Answers the prompts of LLM steps.
#[async_trait]
pub(crate) trait Backend: Send + Sync {
    /// Answers `prompt`, the messages that are new in this conversation. Every turn goes to
    /// `conversation`, which also holds those that were recorded before a crash or a pause. Returns soon
    /// after the conversation's tool runtime is cancelled.
    async fn run(
        &self,
        node: &model::Node,
        prompt: Vec<Message>,
        context: &model::Context,
        conversation: &mut Conversation<'_>,
    ) -> Result<BackendResponse, StepError>;

    /// Whether the backend may change files, and so needs its own tree in a parallel branch.
    fn can_edit(&self, _: &model::Node) -> bool {
        true
    }

    /// Whether the backend is an agent with tools, which must end its step with a verdict.
    fn has_tools(&self, _: &model::Node) -> bool {
        false
    }

    /// False if the backend has a fixed list of replies, with none left for a follow-up.
    fn has_another_reply(&self, _: &Conversation<'_>) -> bool {
        true
    }
}

/// What the `agent` and `direct` backends ask: a provider's model, or a script.
#[async_trait]
pub(crate) trait Model: Send + Sync {
    async fn ask(
        &self,
        request: CompletionRequest<'_>,
        conversation: &Conversation<'_>,
    ) -> Result<Completion, StepError>;
    /// How many tokens a request may hold, if there is a limit.
    fn room(&self) -> Option<usize>;

    /// See [`Backend::has_another_reply`].
    fn has_another_reply(&self, _: &Conversation<'_>) -> bool {
        true
    }
}

/// A model's reply, and who gave it.
pub(crate) struct Completion {
    pub provider: String,
    pub model: String,
    pub reply: llm::ModelReply,
}
