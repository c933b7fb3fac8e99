//! The `agent` backend: ask a model, run the calls that it makes, and ask again until it answers.
//! `direct` is the same with no tools, and so with one call.

mod brief;
mod calls;
mod compaction;
mod repetition;

use std::sync::Arc;

use async_trait::async_trait;

use super::conversation::News;
use super::{Answer, Backend, Conversation, Model, Said, Trouble};
use crate::llm::Question;
use crate::model::text::BYTES_PER_TOKEN;
use crate::model::{Context, Fault, FaultKind, Finish, Message, Node, text};
use crate::tools::Toolbox;

/// In bytes. A model with little room gets less.
const LONGEST_TOOL_OUTPUT: usize = 40_000;
const SHORTEST_TOOL_OUTPUT: usize = 2_000;

pub(crate) struct Agent {
    pub model: Arc<dyn Model>,
    /// `None` on the `direct` backend.
    pub toolbox: Option<Toolbox>,
    pub max_turns: u32,
}

#[async_trait]
impl Backend for Agent {
    fn can_edit(&self, _: &Node) -> bool {
        self.toolbox.as_ref().is_some_and(Toolbox::can_write)
    }

    async fn run(
        &self,
        node: &Node,
        prompt: Vec<Message>,
        _: &Context,
        talk: &mut Conversation<'_>,
    ) -> Result<Answer, Trouble> {
        if let Some(paid_for) = talk.answer().filter(|_| talk.is_past()) {
            return paid_for;
        }
        let mut news = News::from(if talk.has_begun() { Vec::new() } else { prompt });
        if let Some(toolbox) =
            self.toolbox.as_ref().filter(|_| talk.round == 0 && !talk.has_begun())
        {
            let brief = brief::of(node, toolbox, talk);
            news.briefed = Some(brief.len()).filter(|&count| count > 0);
            news.messages.splice(0..0, brief);
        }
        let mut room = self.model.room();
        self.answer_calls(talk, true).await?;
        loop {
            if compaction::ran_out(talk) {
                compaction::compact(&*self.model, talk, &mut room, Some(&news)).await?;
            }
            if news.messages.is_empty() {
                // In a chat, each of the person's messages has the limit afresh.
                let turns = talk
                    .own_turns()
                    .take_while(|turn| !node.is_chat || turn.agent_state.round == talk.round);
                let turns = turns.filter(|turn| !turn.agent_state.compacted).count();
                let may_go_on = turns < self.max_turns as usize;
                let listens = may_go_on && self.toolbox.is_some();
                if let Some(answer) = if listens { talk.settled() } else { talk.answer() } {
                    return answer;
                } else if !may_go_on {
                    let turns = text::count(turns, "turn");
                    let message =
                        format!("the agent had not finished after {turns}, its max_turns");
                    return Err(Fault::error(FaultKind::TurnLimit, message).into());
                }
                news.messages.extend(repetition::check(talk)?);
            }
            let said = self.ask(node, &mut news, talk, &mut room).await?;
            self.record(said, &std::mem::take(&mut news), talk);
            self.answer_calls(talk, false).await?;
        }
    }
}

impl Agent {
    /// Compacts first if the request would not fit, and afterwards if the provider says that it did not.
    async fn ask(
        &self,
        node: &Node,
        news: &mut News,
        talk: &mut Conversation<'_>,
        room: &mut Option<usize>,
    ) -> Result<Said, Trouble> {
        loop {
            talk.add_steering(news, self.toolbox.is_some());
            let system = talk.system(news);
            let dialogue: Vec<_> = talk.dialogue().chain(news.dialogue()).collect();
            let question = Question {
                system: &system,
                dialogue: &dialogue,
                tools: self.toolbox.as_ref().map_or(&[], |toolbox| &toolbox.specs),
                schema: node.output_schema.as_ref(),
                cache_key: &talk.link.run.0,
            };
            let overflowed = !compaction::is_due(talk, news, &question, *room)
                && match self.model.ask(question, talk).await {
                    Err(Trouble::Fault(fault))
                        if fault.kind == FaultKind::ContextLimit && compaction::can_help(talk) =>
                    {
                        true
                    }
                    answered => return answered,
                };
            compaction::compact(&*self.model, talk, room, overflowed.then_some(news)).await?;
        }
    }

    fn record(
        &self,
        Said { provider, model, mut reply }: Said,
        news: &News,
        talk: &mut Conversation,
    ) {
        if self.toolbox.is_none() && !reply.message.tool_calls.is_empty() {
            reply.message.tool_calls.clear();
            reply.finish = Finish::Unfinished;
        }
        let mut turn = talk.draft(&provider, &model, news);
        turn.messages.push(reply.message);
        turn.token_usage = reply.usage;
        turn.agent_state.finish = reply.finish;
        turn.agent_state.context_tokens = Some(reply.usage.tokens()).filter(|&tokens| tokens > 0);
        talk.answered_by = Some(provider);
        if turn.requested_calls().is_empty() { talk.end(turn) } else { talk.begin(turn) }
    }

    async fn answer_calls(
        &self,
        talk: &mut Conversation<'_>,
        is_resumed: bool,
    ) -> Result<(), Trouble> {
        if let Some(toolbox) = &self.toolbox {
            let share = self.model.room().map_or(usize::MAX, |room| room * BYTES_PER_TOKEN / 6);
            let limit = share.clamp(SHORTEST_TOOL_OUTPUT, LONGEST_TOOL_OUTPUT);
            calls::answer(talk, toolbox, limit, is_resumed).await?;
        }
        talk.close();
        Ok(())
    }
}
