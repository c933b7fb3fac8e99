//! Backends that a program adds through the library.

use std::sync::Arc;

use async_trait::async_trait;
use tracing::Instrument;

use super::conversation::PendingMessages;
use super::public::{Context, Error, Node, Outcome};
use super::{Backend, BackendResponse, Conversation, StepError, Suspend};
use crate::machine::limits::Work;
use crate::model::{self, Fault, FaultKind, Finish, Message, Role, Usage};
use crate::prompt::transcript;

/// Answers the LLM steps that name it as their `backend`.
#[async_trait]
pub trait CodergenBackend: Send + Sync {
    /// This is called again, with the conversation so far, when a verdict or matching JSON is missing.
    /// The future is dropped if the step times out or is cancelled, and an error fails the step.
    async fn run(
        &self,
        node: &Node<'_>,
        prompt: &Prompt,
        context: &Context<'_>,
        on_turn: &mut OnTurn<'_, '_>,
    ) -> Result<Reply, Error>;
}

#[non_exhaustive]
pub struct Prompt {
    /// The node's layers and its `system_prompt`. May be empty.
    pub system: String,
    /// Earlier messages of the step and of its thread, as text. May be empty.
    pub history: String,
    pub message: String,
}

#[non_exhaustive]
pub enum Reply {
    /// A reply for Orchestra to find a verdict or JSON in.
    Text(String),
    Outcome(Outcome),
}

/// One model call that a backend has made.
pub struct Turn {
    model: String,
    text: String,
    usage: Usage,
}

impl Turn {
    pub fn new(model: impl Into<String>, text: impl Into<String>) -> Self {
        Self { model: model.into(), text: text.into(), usage: Usage::default() }
    }

    /// If `cost_usd` is `None`, the cost is unknown, and a run with a cost limit pauses.
    #[must_use]
    pub fn with_usage(self, input_tokens: u64, output_tokens: u64, cost_usd: Option<f64>) -> Self {
        let cost_usd = cost_usd.filter(|cost| cost.is_finite() && *cost >= 0.0);
        Self { usage: Usage { input_tokens, output_tokens, cost_usd, ..Usage::default() }, ..self }
    }
}

/// Lets a backend record its model calls in the run's log, and check the budget.
pub struct OnTurn<'a, 'b> {
    conversation: &'a mut Conversation<'b>,
    name: &'a str,
    pending: PendingMessages,
    suspend: Option<Suspend>,
}

impl OnTurn<'_, '_> {
    pub fn record(&mut self, Turn { model, text, usage }: Turn) {
        self.end(&model, text, usage, Finish::Interrupted);
    }

    /// Call this before each model call but the first. Return any error: the run is pausing.
    pub async fn check_budget(&mut self) -> Result<(), Error> {
        self.suspend = self.conversation.driver.permit(Work::ModelCall).await.err();
        self.suspend.as_ref().map_or(Ok(()), |_| Err("the run is stopping".into()))
    }

    fn end(&mut self, model: &str, text: String, usage: Usage, finish: Finish) {
        let mut turn =
            self.conversation.draft(self.name, model, &std::mem::take(&mut self.pending));
        turn.messages.push(Message::new(Role::Assistant, text));
        (turn.token_usage, turn.agent_state.finish) = (usage, finish);
        self.conversation.end(turn);
    }
}

/// Runs a program's own [`CodergenBackend`] as a [`Backend`].
pub(crate) struct CustomBackend {
    pub name: String,
    pub backend: Arc<dyn CodergenBackend>,
}

#[async_trait]
impl Backend for CustomBackend {
    async fn run(
        &self,
        node: &model::Node,
        prompt: Vec<Message>,
        context: &model::Context,
        conversation: &mut Conversation<'_>,
    ) -> Result<BackendResponse, StepError> {
        if let Some(recorded) = conversation.answer() {
            return recorded;
        }
        let pending =
            PendingMessages::from(if conversation.has_begun() { Vec::new() } else { prompt });
        conversation.close();
        conversation.driver.permit(Work::ModelCall).await?;
        let dialogue: Vec<_> = conversation.dialogue().chain(pending.dialogue()).collect();
        let (last, earlier) =
            dialogue.split_last().map_or(("", &[][..]), |(it, rest)| (&it.content, rest));
        let prompt = Prompt {
            system: conversation.system(&pending),
            history: transcript(earlier, usize::MAX),
            message: last.into(),
        };

        let folder = &conversation.tool_runtime.folder;
        let (node, context) = (Node(node), Context { values: context, cwd: &folder.cwd });
        let mut on_turn = OnTurn { conversation, name: &self.name, pending, suspend: None };
        let replied = folder
            .cancel
            .run_until_cancelled(self.backend.run(&node, &prompt, &context, &mut on_turn))
            .instrument(tracing::debug_span!("model_call", kind = "custom"))
            .await;
        match (replied, on_turn.suspend.take()) {
            (Some(Ok(Reply::Text(text))), None) => {
                // A recorded reply is never asked for again, so its edits must be saved before it.
                let Conversation { driver, tool_runtime, step, .. } = *on_turn.conversation;
                driver.snapshot(tool_runtime.tree.as_ref(), &step.id).await;
                on_turn.end(&self.name, text, Usage::default(), Finish::Complete)
            }
            (Some(Ok(Reply::Outcome(outcome))), None) => {
                return Ok(BackendResponse::Outcome(outcome.outcome));
            }
            (Some(Err(error)), None) => {
                return Err(Fault::error(FaultKind::Handler, error.to_string()).into());
            }
            (_, suspend) => return Err(suspend.unwrap_or(Suspend::Cancelled).into()),
        }
        conversation.answer().unwrap_or(Err(Suspend::Cancelled.into()))
    }
}
