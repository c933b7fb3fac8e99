//! Compaction: replaces a long conversation with the user's messages, a summary and the latest
//! turn. The replacement is plain text, so it cannot separate a tool call from its result or
//! invalidate signed reasoning.

use tracing::Instrument;

use crate::agent::conversation::PendingMessages;
use crate::agent::{Completion, Conversation, Model, StepError};
use crate::llm::CompletionRequest;
use crate::model::{FaultKind, Finish, Message, Role, text, without_reasoning};
use crate::prompt::transcript;

const INSTRUCTIONS: &str = include_str!("../../../prompts/agent/compaction.md");
/// Lower than the usual estimate, because underestimating the tokens would overflow the context.
const BYTES_PER_TOKEN: usize = 3;
/// The limit on each tool result, and on each call's arguments, in the transcript to summarize.
const MAX_TRANSCRIPT_RESULT_BYTES: usize = 4000;

fn turns_since_compaction(conversation: &Conversation) -> usize {
    conversation.thread.turns.iter().filter(|turn| !turn.agent_state.compacted).count()
}

pub(super) fn can_help(conversation: &Conversation) -> bool {
    turns_since_compaction(conversation) > 0
}

/// True if a full context cut off the latest reply, and there are earlier turns to compact.
pub(super) fn hit_context_limit(conversation: &Conversation) -> bool {
    let latest = conversation.turns.last().map(|turn| turn.agent_state.finish);
    latest == Some(Finish::ContextLimit) && turns_since_compaction(conversation) > 1
}

/// The provider's token count for the latest turn, plus an estimate for the messages added since.
fn tokens_in_use(conversation: &Conversation, pending: &PendingMessages) -> Option<usize> {
    let latest = conversation.thread.turns.last()?;
    let results = latest.messages.iter().filter(|message| message.role == Role::Tool);
    let added: usize = results.chain(&pending.messages).map(Message::size).sum();
    let counted = usize::try_from(latest.agent_state.context_tokens?).ok()?;
    Some(counted.saturating_add(added / BYTES_PER_TOKEN))
}

pub(super) fn is_due(
    conversation: &Conversation,
    pending: &PendingMessages,
    request: &CompletionRequest,
    token_limit: Option<usize>,
) -> bool {
    // Keep compactions at least two turns apart. Otherwise a system prompt that fills the context
    // by itself would cause a compaction before every call.
    let was_compacted =
        conversation.thread.turns.front().is_some_and(|turn| turn.agent_state.compacted);
    let in_use =
        || tokens_in_use(conversation, pending).unwrap_or_else(|| request.size() / BYTES_PER_TOKEN);
    token_limit.is_some_and(|token_limit| {
        turns_since_compaction(conversation) > usize::from(was_compacted) && in_use() > token_limit
    })
}

/// Compacts the conversation. `overflowed_with` holds the pending messages of a request that did
/// not fit. Such a request shows that `token_limit` was too high, so the limit is lowered.
pub(super) async fn compact(
    model: &dyn Model,
    conversation: &mut Conversation<'_>,
    token_limit: &mut Option<usize>,
    overflowed_with: Option<&PendingMessages>,
) -> Result<(), StepError> {
    let dialogue: Vec<_> = conversation.dialogue().collect();
    if let Some(pending) = overflowed_with {
        let by_size =
            dialogue.iter().copied().chain(&pending.messages).map(Message::size).sum::<usize>()
                / BYTES_PER_TOKEN;
        let overflow_tokens = tokens_in_use(conversation, pending).unwrap_or(by_size);
        *token_limit =
            Some(token_limit.unwrap_or(usize::MAX).min((overflow_tokens / 4 * 3).max(1000)));
    }
    let max_bytes = token_limit.unwrap_or(0).saturating_mul(BYTES_PER_TOKEN);
    let history =
        text::head_and_tail(&transcript(&dialogue, MAX_TRANSCRIPT_RESULT_BYTES), max_bytes / 4 * 3)
            .into_owned();
    let prompt = Message::new(
        Role::User,
        format!("<conversation>\n{history}\n</conversation>\n\n{INSTRUCTIONS}"),
    );
    let cache_key = &conversation.driver.run.0;
    let request =
        CompletionRequest { system: "", dialogue: &[&prompt], tools: &[], schema: None, cache_key };
    let span = tracing::debug_span!("model_call", kind = "compaction");
    let completion = match model.ask(request, conversation).instrument(span).await {
        Err(StepError::Fault(fault)) if fault.kind == FaultKind::ContextLimit => None,
        answered => Some(answered?),
    };
    let summary = match completion.as_ref().and_then(summary_in) {
        Some(summary) => summary.to_owned(),
        None => {
            conversation.warn(
                "the model wrote no summary, so a shortened transcript stands for one".to_owned(),
            );
            transcript(&dialogue, 200)
        }
    };
    let pending = replacement(conversation, &summary, max_bytes).into();
    let (provider, name) = completion
        .as_ref()
        .map_or(("none", "none"), |completion| (&completion.provider, &completion.model));
    let mut turn = conversation.draft(provider, name, &pending);
    turn.token_usage = completion.map(|completion| completion.reply.usage).unwrap_or_default();
    turn.agent_state.compacted = true;
    conversation.end(turn);
    Ok(())
}

/// The summary that the model wrote. `None` if its reply is empty or was cut off.
fn summary_in(completion: &Completion) -> Option<&str> {
    let summary = without_reasoning(&completion.reply.message.content).trim();
    (completion.reply.finish == Finish::Complete && !summary.is_empty()).then_some(summary)
}

/// The messages that replace the conversation. The user's messages are never shortened, because the
/// agent could finish part of a task and report all of it as done. The summary and the latest turn
/// share a third of `max_bytes`.
fn replacement(conversation: &Conversation, summary: &str, max_bytes: usize) -> Vec<Message> {
    let turns = conversation.turns.iter().filter(|turn| !turn.agent_state.compacted);
    let user_messages =
        turns.flat_map(|turn| &turn.messages).filter(|message| message.role == Role::User);
    let user_messages =
        user_messages.map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
    let latest = conversation.thread.turns.last().into_iter().flat_map(|turn| turn.dialogue());
    let latest: Vec<_> = latest.filter(|message| message.role != Role::User).collect();
    let latest = transcript(&latest, max_bytes / 6 / latest.len().max(1));
    let state = format!(
        "The conversation has grown too long, so a summary stands for it. Go on from here.\n\n\
         ## Summary\n\n{}\n\n## The latest turn\n\n{}",
        text::head_and_tail(summary, max_bytes / 6),
        text::head_and_tail(&latest, max_bytes / 6),
    );
    let mut messages = Vec::new();
    if !user_messages.is_empty() {
        messages.push(Message::new(Role::User, user_messages));
    }
    messages.push(Message::new(Role::User, state));
    messages
}
