//! Calls nothing, and succeeds.

use async_trait::async_trait;

use super::{Answer, CodergenBackend, Conversation, Trouble};
use crate::model::{Context, Message, Node, Outcome};

pub(crate) struct Simulation;

#[async_trait]
impl CodergenBackend for Simulation {
    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        _: &Context,
        on_turn: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        let reply = format!("[Simulated] Response for stage: {}", node.id);
        on_turn.record_stand_in("simulation", prompt, &reply)?;
        Ok(Answer::Outcome(Outcome::success()))
    }
}
