//! Loop detection: warns an agent that repeats the same tool calls, and then stops it. Only
//! recorded turns are read, so a resumed run reaches the same decision.

use crate::agent::Conversation;
use crate::model::{AgentTurn, Fault, FaultKind, Message, Role, distinct, text};

/// The longest sequence of turns whose repetition is detected.
const MAX_PATTERN_TURNS: usize = 5;

struct RepetitionRule {
    /// Calls whose results change may be polling for something, so they may repeat more often.
    needs_same_results: bool,
    warn_at: usize,
    stop_at: usize,
}

const RULES: [RepetitionRule; 2] = [
    RepetitionRule { needs_same_results: true, warn_at: 3, stop_at: 6 },
    RepetitionRule { needs_same_results: false, warn_at: 10, stop_at: 20 },
];

impl RepetitionRule {
    fn is_same(&self, a: &AgentTurn, b: &AgentTurn) -> bool {
        a.tool_calls.len() == b.tool_calls.len()
            && a.tool_calls.iter().zip(&b.tool_calls).all(|(a, b)| {
                (&a.call.name, &a.call.arguments) == (&b.call.name, &b.call.arguments)
                    && (!self.needs_same_results || a.result.output == b.result.output)
            })
    }
}

/// Returns a warning for the model when the repetitions reach `warn_at`, and an error when they
/// reach `stop_at`.
pub(super) fn check(conversation: &Conversation) -> Result<Option<Message>, Fault> {
    let turns = conversation.own_turns().filter(|turn| !turn.agent_state.compacted);
    let turns = turns.take_while(|turn| !turn.tool_calls.is_empty());
    let newest_first: Vec<_> = turns.take(MAX_PATTERN_TURNS * RULES[1].stop_at).collect();
    let mut warning = None;
    for rule in &RULES {
        for length in 1..=MAX_PATTERN_TURNS.min(newest_first.len() / 2) {
            let pairs = newest_first.iter().zip(&newest_first[length..]);
            let repeating = length + pairs.take_while(|(a, b)| rule.is_same(a, b)).count();
            let calls = || {
                let calls = newest_first[..length].iter().rev().flat_map(|turn| &turn.tool_calls);
                text::one_line(&distinct(calls.map(|record| &record.call.name)).join(", "), 200)
            };
            if repeating >= length * rule.stop_at {
                let (calls, times) = (calls(), rule.stop_at);
                let message = format!(
                    "the agent made the same calls ({calls}) {times} times, and was warned"
                );
                return Err(Fault::error(FaultKind::ToolLoop, message));
            } else if repeating == length * rule.warn_at {
                warning.get_or_insert_with(|| (calls(), rule.warn_at));
            }
        }
    }
    Ok(warning.map(|(calls, times)| {
        conversation.warn(format!("the agent has repeated the same calls ({calls}) {times} times"));
        let message = format!(
            "You have repeated the same calls ({calls}) {times} times in a row, and will be \
             stopped if you go on. Think about why this is not working, and try another way. If \
             there is none, end with what you did and what stands in the way."
        );
        Message::new(Role::User, message)
    }))
}
