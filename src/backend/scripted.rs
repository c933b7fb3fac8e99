//! Answers from a script.

use std::sync::Arc;

use async_trait::async_trait;

use super::{Answer, CodergenBackend, Conversation, Entry, Halt, Script, Trouble};
use crate::model::{Context, Fault, FaultKind, Message, Node, Pause, PauseKind};

pub(crate) struct Scripted(pub Arc<Script>);

#[async_trait]
impl CodergenBackend for Scripted {
    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        _: &Context,
        on_turn: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        match self.0.entry(on_turn.step) {
            Some(Entry::Reply(reply)) => on_turn.record_stand_in("script", prompt, reply),
            Some(Entry::Error(kind)) => Err(Fault::error(*kind, "the script says so").into()),
            Some(Entry::OutOfCredit) => {
                let message = "the script says that the account is out of credit".to_owned();
                Err(Halt::Paused(Pause { kind: PauseKind::Account, message }).into())
            }
            Some(Entry::Command { .. }) | None => {
                let message =
                    format!("the script has no reply for `{}`; add one under `nodes`", node.id);
                Err(Fault::error(FaultKind::Script, message).into())
            }
        }
    }
}
