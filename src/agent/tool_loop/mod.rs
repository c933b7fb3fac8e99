//! The `agent` backend: call the model, run the tools that it asks for, and repeat until it
//! answers. The `direct` backend is the same loop with no tools, so it makes one model call.

mod calls;
mod compaction;
mod repetition;
mod system_prompt;

use std::sync::Arc;

use async_trait::async_trait;
use tracing::Instrument;

use super::conversation::PendingMessages;
use super::{Backend, BackendResponse, Completion, Conversation, Model, StepError};
use crate::llm::CompletionRequest;
use crate::model::text::BYTES_PER_TOKEN;
use crate::model::{Context, Fault, FaultKind, Finish, Message, Node, text};
use crate::tools::Toolbox;

/// The limit on one tool result. It is lowered for a model with a small context window.
const MAX_TOOL_OUTPUT_BYTES: usize = 40_000;
const MIN_TOOL_OUTPUT_BYTES: usize = 2_000;

pub(crate) struct AgentBackend {
    pub model: Arc<dyn Model>,
    /// `None` on the `direct` backend.
    pub toolbox: Option<Toolbox>,
    pub max_turns: u32,
}

#[async_trait]
impl Backend for AgentBackend {
    fn can_edit(&self, _: &Node) -> bool {
        self.toolbox.as_ref().is_some_and(Toolbox::can_write)
    }

    fn has_tools(&self, node: &Node) -> bool {
        self.toolbox.is_some() && node.agent.allows_any_tool()
    }

    fn has_another_reply(&self, conversation: &Conversation<'_>) -> bool {
        conversation.has_later_round() || self.model.has_another_reply(conversation)
    }

    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        _: &Context,
        conversation: &mut Conversation<'_>,
    ) -> Result<BackendResponse, StepError> {
        if conversation.has_later_round()
            && let Some(recorded) = conversation.answer()
        {
            return recorded;
        }
        let mut pending =
            PendingMessages::from(if conversation.has_begun() { Vec::new() } else { prompt });
        if let Some(toolbox) = &self.toolbox
            && conversation.round == 0
            && !conversation.has_begun()
        {
            let system_messages = system_prompt::build(node, toolbox, conversation);
            pending.builtin_system_messages =
                (!system_messages.is_empty()).then_some(system_messages.len());
            pending.messages.splice(0..0, system_messages);
        }
        let mut token_limit = self.model.room();
        self.run_tool_calls(conversation, true).await?;
        loop {
            if compaction::hit_context_limit(conversation) {
                compaction::compact(&*self.model, conversation, &mut token_limit, Some(&pending))
                    .await?;
            }
            if pending.messages.is_empty() {
                // In a chat, `max_turns` starts again with each message from the person.
                let turns = conversation.own_turns().take_while(|turn| {
                    !node.is_chat() || turn.agent_state.round == conversation.round
                });
                let turns = turns.filter(|turn| !turn.agent_state.compacted).count();
                let has_turns_left = turns < self.max_turns as usize;
                let accepts_steering = has_turns_left && self.toolbox.is_some();
                let answer = if accepts_steering {
                    conversation.final_answer()
                } else {
                    conversation.answer()
                };
                if let Some(answer) = answer {
                    return answer;
                }
                if !has_turns_left {
                    let turns = text::count(turns, "turn");
                    let message =
                        format!("the agent had not finished after {turns}, its max_turns");
                    return Err(Fault::error(FaultKind::TurnLimit, message).into());
                }
                pending.messages.extend(repetition::check(conversation)?);
            }
            let completion = self.ask(node, &mut pending, conversation, &mut token_limit).await?;
            self.record(completion, &std::mem::take(&mut pending), conversation);
            self.run_tool_calls(conversation, false).await?;
        }
    }
}

impl AgentBackend {
    /// Calls the model. Compacts the conversation first if the request would not fit, and compacts
    /// and retries if the provider says that it did not fit.
    async fn ask(
        &self,
        node: &Node,
        pending: &mut PendingMessages,
        conversation: &mut Conversation<'_>,
        token_limit: &mut Option<usize>,
    ) -> Result<Completion, StepError> {
        loop {
            conversation.add_steering(pending, self.toolbox.is_some());
            let system = conversation.system(pending);
            let dialogue: Vec<_> = conversation.dialogue().chain(pending.dialogue()).collect();
            let request = CompletionRequest {
                system: &system,
                dialogue: &dialogue,
                tools: self.toolbox.as_ref().map_or(&[], |toolbox| &toolbox.specs),
                schema: node.output_schema.as_ref(),
                cache_key: &conversation.driver.run.0,
            };
            let overflowed = if compaction::is_due(conversation, pending, &request, *token_limit) {
                false
            } else {
                let span = tracing::debug_span!("model_call", kind = "turn");
                match self.model.ask(request, conversation).instrument(span).await {
                    Err(StepError::Fault(fault))
                        if fault.kind == FaultKind::ContextLimit
                            && compaction::can_help(conversation) =>
                    {
                        true
                    }
                    answered => return answered,
                }
            };
            compaction::compact(
                &*self.model,
                conversation,
                token_limit,
                overflowed.then_some(pending),
            )
            .await?;
        }
    }

    /// Records the reply as a turn, which stays open if the reply asks for tool calls.
    fn record(
        &self,
        Completion { provider, model, mut reply }: Completion,
        pending: &PendingMessages,
        conversation: &mut Conversation,
    ) {
        if self.toolbox.is_none() && !reply.message.tool_calls.is_empty() {
            reply.message.tool_calls.clear();
            reply.finish = Finish::Unfinished;
        }
        let mut turn = conversation.draft(&provider, &model, pending);
        turn.messages.push(reply.message);
        turn.token_usage = reply.usage;
        turn.agent_state.finish = reply.finish;
        turn.agent_state.context_tokens = Some(reply.usage.tokens()).filter(|&tokens| tokens > 0);
        conversation.answered_by = Some(provider);
        if turn.requested_calls().is_empty() {
            conversation.end(turn)
        } else {
            conversation.begin(turn)
        }
    }

    /// Runs the open turn's remaining tool calls, and ends the turn.
    async fn run_tool_calls(
        &self,
        conversation: &mut Conversation<'_>,
        is_resumed: bool,
    ) -> Result<(), StepError> {
        if let Some(toolbox) = &self.toolbox {
            let share = self
                .model
                .room()
                .map_or(usize::MAX, |token_limit| token_limit * BYTES_PER_TOKEN / 6);
            let limit = share.clamp(MIN_TOOL_OUTPUT_BYTES, MAX_TOOL_OUTPUT_BYTES);
            calls::run_pending(conversation, toolbox, limit, is_resumed).await?;
        }
        conversation.close();
        Ok(())
    }
}
