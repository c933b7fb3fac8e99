//! A model that answers from a script.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Act, Conversation, Halt, Model, Said, Script, Trouble};
use crate::llm::{Question, Reply};
use crate::model::{Fault, FaultKind, Finish, Message, Pause, PauseKind, Role, ToolCall, Usage};

use crate::store::StageFolder;

const NAME: &str = "script";

pub(crate) struct Scripted(pub Arc<Script>);

#[async_trait]
impl Model for Scripted {
    async fn ask(&self, _: Question<'_>, talk: &Conversation<'_>) -> Result<Said, Trouble> {
        let entry = self.0.entry(talk.step);
        let turn = match entry.map(|entry| &entry.act) {
            Some(Act::Turns(turns)) => turns.get(talk.own_turns().count()).or(turns.last()),
            Some(Act::Fault(fault)) => return Err(fault.clone().into()),
            Some(Act::OutOfCredit) => {
                let message = "the script says that the account is out of credit".to_owned();
                return Err(Halt::Paused(Pause { kind: PauseKind::Account, message }).into());
            }
            Some(Act::Command { .. } | Act::Answer(_) | Act::Conflicts(_)) | None => None,
        };
        let Some(turn) = turn else {
            let node = talk.step.id.name();
            let message = format!("the script has no reply for `{node}`; add one under `nodes`");
            return Err(Fault::error(FaultKind::Script, message).into());
        };
        if let Some(status) =
            entry.and_then(|it| it.status.as_ref()).filter(|_| turn.calls.is_empty())
        {
            talk.bench.stage.replace(StageFolder::STATUS, &status.to_string())?;
        }
        let calls = turn.calls.iter().enumerate().map(|(at, call)| ToolCall {
            id: format!("script_{}_{at}", talk.thread.turns.len() + 1),
            name: call.tool.clone(),
            arguments: call.arguments.clone().into(),
        });
        let message =
            Message { tool_calls: calls.collect(), ..Message::new(Role::Assistant, &turn.reply) };
        let reply = Reply { message, finish: Finish::Complete, usage: Usage::default() };
        Ok(Said { provider: NAME.to_owned(), model: NAME.to_owned(), reply })
    }

    fn room(&self) -> Option<usize> {
        None
    }
}
