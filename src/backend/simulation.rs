//! Calls nothing, and succeeds.

use async_trait::async_trait;

use super::{Answer, Backend, Conversation, Trouble};
use crate::model::{Context, Message, Node, Outcome, Role};

pub(crate) struct Simulation;

#[async_trait]
impl Backend for Simulation {
    fn can_edit(&self, _: &Node) -> bool {
        false
    }

    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        _: &Context,
        on_turn: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        on_turn.close();
        if on_turn.answer().is_none() {
            let mut turn = on_turn.draft("simulation", "simulation", &prompt.into());
            let reply = format!("[Simulated] Response for stage: {}", node.id);
            turn.messages.push(Message::new(Role::Assistant, reply));
            on_turn.end(turn);
        }
        Ok(Answer::Outcome(Outcome::success()))
    }
}
