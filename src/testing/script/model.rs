//! A model that answers from a script.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Script, Stub};
use crate::agent::{Completion, Conversation, Model, StepError, Suspend};
use crate::llm::{CompletionRequest, ModelReply};
use crate::model::{Fault, FaultKind, Finish, Message, Pause, PauseKind, Role, ToolCall, Usage};

const NAME: &str = "script";

pub(crate) struct ScriptedModel(pub Arc<Script>);

#[async_trait]
impl Model for ScriptedModel {
    async fn ask(
        &self,
        _: CompletionRequest<'_>,
        conversation: &Conversation<'_>,
    ) -> Result<Completion, StepError> {
        let entry = self.0.entry(conversation.step);
        let turn = match entry.map(|entry| &entry.stub) {
            Some(Stub::Turns(turns)) => {
                turns.get(conversation.own_turns().count()).or(turns.last())
            }
            Some(Stub::Fault(fault)) => return Err(fault.clone().into()),
            Some(Stub::OutOfCredit) => {
                let message = "the script says that the account is out of credit".to_owned();
                return Err(Suspend::Paused(Pause { kind: PauseKind::Account, message }).into());
            }
            Some(Stub::Command { .. } | Stub::Answer(_) | Stub::Conflicts(_) | Stub::Skipped)
            | None => None,
        };
        let Some(turn) = turn else {
            let node = conversation.step.id.name();
            let message = format!("the script has no reply for `{node}`; add one under `nodes`");
            return Err(Fault::error(FaultKind::Script, message).into());
        };
        if turn.calls.is_empty()
            && let Some(status) = entry.and_then(|entry| entry.status.as_ref())
        {
            conversation.tool_runtime.stage.write_status(&status.to_string())?;
        }
        let calls = turn.calls.iter().enumerate().map(|(index, call)| ToolCall {
            id: format!("script_{}_{index}", conversation.thread.turns.len() + 1),
            name: call.tool.clone(),
            arguments: call.arguments.clone().into(),
        });
        let message =
            Message { tool_calls: calls.collect(), ..Message::new(Role::Assistant, &turn.reply) };
        let reply = ModelReply { message, finish: Finish::Complete, usage: Usage::default() };
        Ok(Completion { provider: NAME.to_owned(), model: NAME.to_owned(), reply })
    }

    fn room(&self) -> Option<usize> {
        None
    }

    fn has_another_reply(&self, conversation: &Conversation<'_>) -> bool {
        match self.0.entry(conversation.step).map(|entry| &entry.stub) {
            Some(Stub::Turns(turns)) => conversation.own_turns().count() < turns.len(),
            _ => false,
        }
    }
}
