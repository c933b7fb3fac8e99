//! Backends that a program adds through the library.

use std::sync::Arc;

use async_trait::async_trait;

use super::conversation::News;
use super::public::{Context, Error, Node, Outcome};
use super::{Answer, Backend, Conversation, Halt, Trouble};
use crate::machine::limits::Work;
use crate::model::{self, Fault, FaultKind, Finish, Message, Role, Usage};
use crate::prompt::transcript;

/// What answers the LLM steps that name it as their `backend`.
#[async_trait]
pub trait CodergenBackend: Send + Sync {
    /// It is called again, with the conversation so far, when a verdict or matching JSON is missing.
    /// The future is dropped if the step times out or is cancelled, and an error is the step's.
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
    /// The node's layers and its `system_prompt`. It may be empty.
    pub system: String,
    /// Earlier messages of the step and of its thread, as text. It may be empty.
    pub history: String,
    pub message: String,
}

#[non_exhaustive]
pub enum Reply {
    /// For Orchestra to find a verdict or JSON in.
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

    /// With no cost, it is unknown, and a run with a cost limit pauses.
    #[must_use]
    pub fn with_usage(self, input_tokens: u64, output_tokens: u64, cost_usd: Option<f64>) -> Self {
        let cost_usd = cost_usd.filter(|cost| cost.is_finite() && *cost >= 0.0);
        Self { usage: Usage { input_tokens, output_tokens, cost_usd, ..Usage::default() }, ..self }
    }
}

/// A backend's line to the run's record and its budget.
pub struct OnTurn<'a, 'b> {
    talk: &'a mut Conversation<'b>,
    name: &'a str,
    news: News,
    halt: Option<Halt>,
}

impl OnTurn<'_, '_> {
    pub fn record(&mut self, Turn { model, text, usage }: Turn) {
        self.end(&model, text, usage, Finish::Interrupted);
    }

    /// Call it before each model call but the first. On an error, return it: the run is pausing.
    pub async fn check_budget(&mut self) -> Result<(), Error> {
        self.halt = self.talk.link.permit(Work::ModelCall).await.err();
        self.halt.as_ref().map_or(Ok(()), |_| Err("the run is stopping".into()))
    }

    fn end(&mut self, model: &str, text: String, usage: Usage, finish: Finish) {
        let mut turn = self.talk.draft(self.name, model, &std::mem::take(&mut self.news));
        turn.messages.push(Message::new(Role::Assistant, text));
        (turn.token_usage, turn.agent_state.finish) = (usage, finish);
        self.talk.end(turn);
    }
}

pub(crate) struct Custom(pub String, pub Arc<dyn CodergenBackend>);

#[async_trait]
impl Backend for Custom {
    async fn run(
        &self,
        node: &model::Node,
        prompt: Vec<Message>,
        context: &model::Context,
        talk: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        if let Some(paid_for) = talk.answer() {
            return paid_for;
        }
        let news = News::from(if talk.has_begun() { Vec::new() } else { prompt });
        talk.close();
        talk.link.permit(Work::ModelCall).await?;
        let dialogue: Vec<_> = talk.dialogue().chain(news.dialogue()).collect();
        let (last, earlier) =
            dialogue.split_last().map_or(("", &[][..]), |(it, rest)| (&it.content, rest));
        let prompt = Prompt {
            system: talk.system(&news),
            history: transcript(earlier, usize::MAX),
            message: last.into(),
        };

        let folder = &talk.bench.folder;
        let (node, context) = (Node(node), Context { values: context, cwd: &folder.cwd });
        let mut on_turn = OnTurn { talk, name: &self.0, news, halt: None };
        let replied = folder
            .cancel
            .run_until_cancelled(self.1.run(&node, &prompt, &context, &mut on_turn))
            .await;
        match (replied, on_turn.halt.take()) {
            (Some(Ok(Reply::Text(text))), None) => {
                on_turn.end(&self.0, text, Usage::default(), Finish::Complete)
            }
            (Some(Ok(Reply::Outcome(outcome))), None) => {
                return Ok(Answer::Outcome(outcome.outcome));
            }
            (Some(Err(error)), None) => {
                return Err(Fault::error(FaultKind::Handler, error.to_string()).into());
            }
            (_, halt) => return Err(halt.unwrap_or(Halt::Cancelled).into()),
        }
        talk.answer().unwrap_or(Err(Halt::Cancelled.into()))
    }
}
