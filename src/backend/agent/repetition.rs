//! Notices an agent that goes round in circles. It reads only recorded turns, so a resumed run
//! comes to the same verdict.

use crate::backend::Conversation;
use crate::model::{AgentTurn, Fault, FaultKind, Message, Role, distinct, text};

/// In turns.
const LONGEST_PATTERN: usize = 5;

struct Rule {
    /// Calls that get new results may be waiting for something, and are given longer.
    needs_same_results: bool,
    warn_at: usize,
    stop_at: usize,
}

const RULES: [Rule; 2] = [
    Rule { needs_same_results: true, warn_at: 3, stop_at: 6 },
    Rule { needs_same_results: false, warn_at: 10, stop_at: 20 },
];

impl Rule {
    fn is_same(&self, a: &AgentTurn, b: &AgentTurn) -> bool {
        a.tool_calls.len() == b.tool_calls.len()
            && a.tool_calls.iter().zip(&b.tool_calls).all(|(a, b)| {
                (&a.call.name, &a.call.arguments) == (&b.call.name, &b.call.arguments)
                    && (!self.needs_same_results || a.result.output == b.result.output)
            })
    }
}

/// A warning for the model, at the turn that earns one; or the error that stops it.
pub(super) fn check(talk: &Conversation) -> Result<Option<Message>, Fault> {
    let turns = talk.own_turns().filter(|turn| !turn.agent_state.compacted);
    let turns = turns.take_while(|turn| !turn.tool_calls.is_empty());
    let newest_first: Vec<_> = turns.take(LONGEST_PATTERN * RULES[1].stop_at).collect();
    let mut warning = None;
    for rule in &RULES {
        for length in 1..=LONGEST_PATTERN.min(newest_first.len() / 2) {
            let pairs = newest_first.iter().zip(&newest_first[length..]);
            let repeating = length + pairs.take_while(|(a, b)| rule.is_same(a, b)).count();
            let calls = || {
                let calls = newest_first[..length].iter().rev().flat_map(|turn| &turn.tool_calls);
                text::one_line(&distinct(calls.map(|it| &it.call.name)).join(", "), 200)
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
        talk.warn(format!("the agent has repeated the same calls ({calls}) {times} times"));
        let message = format!(
            "You have repeated the same calls ({calls}) {times} times in a row, and will be \
             stopped if you go on. Think about why this is not working, and try another way. If \
             there is none, end with what you did and what stands in the way."
        );
        Message::new(Role::User, message)
    }))
}
