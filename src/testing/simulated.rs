//! The environment of `--simulate`, in which no command runs, no model is called and work succeeds.

use std::sync::Arc;

use async_trait::async_trait;
use serde_json::{Value, json};

use super::wrapper::EnvironmentWrapper;
use crate::agent::{Backend, BackendResponse, Conversation, StepError};
use crate::env::{COMMAND_STAGE_FILES, Environment, OpenedPullRequest, Step, StepHandler};
use crate::lang::example;
use crate::model::{
    CommandOutput, Context, Message, Node, NodeType, Outcome, Output, Role, StepResult,
};
use crate::steps::{pull_request, tool};

pub(super) struct SimulatedEnvironment {
    pub inner: Arc<dyn Environment>,
}

#[async_trait]
impl EnvironmentWrapper for SimulatedEnvironment {
    fn inner(&self) -> &dyn Environment {
        &*self.inner
    }

    fn uses_placeholders(&self) -> bool {
        true
    }

    async fn run_step(
        &self,
        step: &Step<'_>,
        handler: &dyn StepHandler,
    ) -> Result<StepResult, StepError> {
        self.inner.run_step(step, &SimulatedHandler { real: handler }).await
    }
}

struct SimulatedHandler<'a> {
    real: &'a dyn StepHandler,
}

#[async_trait]
impl StepHandler for SimulatedHandler<'_> {
    async fn run(&self, step: &Step<'_>) -> Result<StepResult, StepError> {
        let success = StepResult::from(Outcome::success());
        match step.pending.handler {
            // The step's backend is a `SimulationBackend`.
            NodeType::Codergen => {
                let result = self.real.run(step).await?;
                Ok(StepResult { data: result.data.or_else(|| example_data(step)), ..result })
            }
            // A gate still asks its question.
            NodeType::Human => self.real.run(step).await,
            NodeType::Tool => {
                step.env().files().reset_stage(step, &COMMAND_STAGE_FILES)?;
                let command = tool::render(step).map(|it| it.recorded).unwrap_or_default();
                let output = Output::Command(CommandOutput { command, ..CommandOutput::default() });
                Ok(StepResult { output: Some(output), data: example_data(step), ..success })
            }
            NodeType::Commit => {
                let data = json!({"sha": "<sha>", "committed": true, "message": "<message>"});
                Ok(StepResult { data: Some(data), ..success })
            }
            NodeType::PullRequest => {
                let opened = OpenedPullRequest { url: "<url>".to_owned(), number: 0.into() };
                Ok(pull_request::result_of(step, &[opened]))
            }
            NodeType::Wait => Ok(success),
            // No condition could end a simulated recursion.
            NodeType::Child if is_recursive(step) => Ok(success),
            other if other.needs_replay_record() => Ok(success),
            _ => self.real.run(step).await,
        }
    }
}

/// A value of the shape that the step's `output_schema` asks for.
fn example_data(step: &Step<'_>) -> Option<Value> {
    Some(example(step.node.output_schema.as_ref()?, "output"))
}

/// Whether the step is about to start a child pipeline that it is already inside.
fn is_recursive(step: &Step<'_>) -> bool {
    let Some(child) = step.node.child() else { return false };
    step.pending.joined.is_none()
        && step.pending.location.children.iter().any(|file| **file == child.pipeline)
}

/// The `simulation` backend, which calls nothing and succeeds.
pub(super) struct SimulationBackend;

#[async_trait]
impl Backend for SimulationBackend {
    fn can_edit(&self, _: &Node) -> bool {
        false
    }

    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        _: &Context,
        conversation: &mut Conversation<'_>,
    ) -> Result<BackendResponse, StepError> {
        conversation.close();
        if conversation.answer().is_none() {
            let mut turn = conversation.draft("simulation", "simulation", &prompt.into());
            let reply = format!("[Simulated] Response for stage: {}", node.id);
            turn.messages.push(Message::new(Role::Assistant, reply));
            conversation.end(turn);
        }
        Ok(BackendResponse::Outcome(Outcome::success()))
    }
}
