//! Replaces a long conversation with what was asked, a summary, and the latest turn. All of it is
//! plain text, so no call is parted from its result and no signature is left out of place.

use crate::backend::conversation::News;
use crate::backend::{Conversation, Model, Trouble};
use crate::llm::Question;
use crate::model::{FaultKind, Finish, Message, Role, text};
use crate::prompt::transcript;

const INSTRUCTIONS: &str = include_str!("../../../prompts/agent/compaction.md");
/// Fewer than usual, because to guess low here is to overflow.
const BYTES_PER_TOKEN: usize = 3;
/// Of each result, and of each call's arguments, that the summary is made from.
const DETAIL: usize = 4000;

fn turns_since_the_last(talk: &Conversation) -> usize {
    talk.thread.turns.iter().filter(|turn| !turn.agent_state.compacted).count()
}

pub(super) fn can_help(talk: &Conversation) -> bool {
    turns_since_the_last(talk) > 0
}

/// Whether the latest reply was cut off by a full context, which there is something to free in.
pub(super) fn ran_out(talk: &Conversation) -> bool {
    let latest = talk.turns.last().map(|turn| turn.agent_state.finish);
    latest == Some(Finish::ContextLimit) && turns_since_the_last(talk) > 1
}

/// The provider's count for the latest turn, and a guess at what has been added since.
fn tokens_in_use(talk: &Conversation, news: &News) -> Option<usize> {
    let latest = talk.thread.turns.last()?;
    let results = latest.messages.iter().filter(|message| message.role == Role::Tool);
    let added: usize = results.chain(&news.messages).map(Message::size).sum();
    let counted = usize::try_from(latest.agent_state.context_tokens?).ok()?;
    Some(counted.saturating_add(added / BYTES_PER_TOKEN))
}

pub(super) fn is_due(
    talk: &Conversation,
    news: &News,
    question: &Question,
    room: Option<usize>,
) -> bool {
    // Two turns apart at least, or a system prompt that alone fills the room would double every call.
    let was_compacted = talk.thread.turns.front().is_some_and(|turn| turn.agent_state.compacted);
    let in_use = || tokens_in_use(talk, news).unwrap_or_else(|| question.size() / BYTES_PER_TOKEN);
    room.is_some_and(|room| {
        turns_since_the_last(talk) > usize::from(was_compacted) && in_use() > room
    })
}

/// After an overflow, `room` is known to be less than was thought, and is lowered.
pub(super) async fn compact(
    model: &dyn Model,
    talk: &mut Conversation<'_>,
    room: &mut Option<usize>,
    overflowed_with: Option<&News>,
) -> Result<(), Trouble> {
    let dialogue: Vec<_> = talk.dialogue().collect();
    if let Some(news) = overflowed_with {
        let by_size =
            dialogue.iter().copied().chain(&news.messages).map(Message::size).sum::<usize>()
                / BYTES_PER_TOKEN;
        let too_many = tokens_in_use(talk, news).unwrap_or(by_size);
        *room = Some(room.unwrap_or(usize::MAX).min((too_many / 4 * 3).max(1000)));
    }
    let space = room.unwrap_or(0).saturating_mul(BYTES_PER_TOKEN);
    let story = text::head_and_tail(&transcript(&dialogue, DETAIL), space / 4 * 3).into_owned();
    let request = Message::new(
        Role::User,
        format!("<conversation>\n{story}\n</conversation>\n\n{INSTRUCTIONS}"),
    );
    let cache_key = &talk.link.run.0;
    let question =
        Question { system: "", dialogue: &[&request], tools: &[], schema: None, cache_key };
    let said = match model.ask(question, talk).await {
        Err(Trouble::Fault(fault)) if fault.kind == FaultKind::ContextLimit => None,
        answered => Some(answered?),
    };
    let written = said.as_ref().filter(|it| it.reply.finish == Finish::Complete);
    let summary =
        match written.map(|it| it.reply.message.content.trim()).filter(|it| !it.is_empty()) {
            Some(summary) => summary.to_owned(),
            None => {
                talk.warn(
                    "the model wrote no summary, so a shortened transcript stands for one"
                        .to_owned(),
                );
                transcript(&dialogue, 200)
            }
        };
    let news = replacement(talk, &summary, space).into();
    let (provider, name) = said.as_ref().map_or(("none", "none"), |it| (&it.provider, &it.model));
    let mut turn = talk.draft(provider, name, &news);
    turn.token_usage = said.map(|it| it.reply.usage).unwrap_or_default();
    turn.agent_state.compacted = true;
    talk.end(turn);
    Ok(())
}

/// What was asked is never cut, because work on part of a task could pass for all of it. The rest
/// takes a third of `space` bytes.
fn replacement(talk: &Conversation, summary: &str, space: usize) -> Vec<Message> {
    let turns = talk.turns.iter().filter(|turn| !turn.agent_state.compacted);
    let asked = turns.flat_map(|turn| &turn.messages).filter(|message| message.role == Role::User);
    let asked = asked.map(|message| message.content.as_str()).collect::<Vec<_>>().join("\n\n");
    let latest = talk.thread.turns.last().into_iter().flat_map(|turn| turn.dialogue());
    let latest: Vec<_> = latest.filter(|message| message.role != Role::User).collect();
    let latest = transcript(&latest, space / 6 / latest.len().max(1));
    let state = format!(
        "The conversation has grown too long, so a summary stands for it. Go on from here.\n\n\
         ## Summary\n\n{}\n\n## The latest turn\n\n{}",
        text::head_and_tail(summary, space / 6),
        text::head_and_tail(&latest, space / 6),
    );
    let asked = Some(asked).filter(|asked| !asked.is_empty());
    asked.into_iter().chain([state]).map(|text| Message::new(Role::User, text)).collect()
}
