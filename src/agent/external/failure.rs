//! Classifies a CLI agent's error messages. Most agents give only text, and no error code.

use super::ending::StopReason;
use crate::agent::Suspend;
use crate::llm::{kind_of_error, says_out_of_money};
use crate::model::{Fault, FaultKind, Pause, PauseKind, text};

const MAX_MESSAGE_BYTES: usize = 400;

/// Phrases that start a notice of a subscription's usage limit.
const NOTICE_PREFIXES: [&str; 5] = [
    "you've hit your",
    "you've reached your",
    "you have reached your",
    "you're out of",
    "you have exhausted your",
];
/// Phrases that mark such a notice after at most three words, as in `5-hour limit reached`.
const NOTICE_PHRASES: [&str; 5] = [
    "limit reached",
    "usage limit exceeded",
    "cap reached",
    "quota exceeded",
    "balance is too low",
];

const SESSION_LOST_PHRASES: [&str; 3] =
    ["no conversation found", "no rollout found", "error resuming session"];

const PHRASES_BY_KIND: [(FaultKind, &[&str]); 6] = [
    (
        FaultKind::Auth,
        &[
            "not logged in",
            "/login",
            "api key",
            "api_key",
            "unauthorized",
            "auth method",
            "authenticat",
        ],
    ),
    (FaultKind::ContextLimit, &["input_too_large", "prompt is too long", "context window"]),
    (FaultKind::TokenLimit, &["output token maximum"]),
    (FaultKind::RateLimit, &["rate limit", "too many requests"]),
    (FaultKind::ModelError, &["high demand", "overloaded", "at capacity"]),
    (FaultKind::Network, &["connect", "fetch failed", "error sending request", "timed out"]),
];

fn normalize(text: &str) -> String {
    text.trim().to_lowercase().replace('’', "'")
}

/// True if the text is itself a usage limit notice, and not a sentence that mentions one.
fn is_limit_notice(words: &str) -> bool {
    let contains_any = |words: &str, any: &[&str]| any.iter().any(|word| words.contains(word));
    let words = words.trim_start_matches("error:").trim_start();
    let has_prefix = NOTICE_PREFIXES.iter().any(|start| words.starts_with(start))
        && contains_any(words, &["limit", "usage", "quota", "credit"]);
    let has_phrase = NOTICE_PHRASES.iter().filter_map(|phrase| words.split_once(phrase)).any(
        |(before, after)| {
            let after = after.trim_start();
            before.split_whitespace().count() <= 3
                && (!after.starts_with(char::is_alphabetic)
                    || after.starts_with("reset")
                    || after.starts_with("for "))
        },
    );
    has_prefix
        || (has_phrase
            && contains_any(
                words,
                &["usage", "reset", "credit", "billing", "plan", "daily", "weekly"],
            ))
}

fn pause(agent: &str, notice: &str) -> StopReason {
    let message =
        format!("{agent} has reached a usage limit: {}", text::one_line(notice, MAX_MESSAGE_BYTES));
    StopReason::Suspended(Suspend::Paused(Pause { kind: PauseKind::Account, message }))
}

/// Pauses the run if the answer is a usage limit notice: some versions print one as their answer
/// and exit with 0. The notice must be the whole answer, so that work on the subject of limits is
/// not mistaken for one.
pub(super) fn limit_in_answer(agent: &str, answer: &str) -> Option<StopReason> {
    (answer.len() <= MAX_MESSAGE_BYTES && is_limit_notice(&normalize(answer)))
        .then(|| pause(agent, answer))
}

/// Pauses the run if an error message contains a usage limit notice.
pub(super) fn limit_in_error(agent: &str, message: &str) -> Option<StopReason> {
    let words = normalize(message);
    let mut clauses =
        words.match_indices(": ").take(5).map(|(at, _)| &words[at + 2..]).chain([&*words]);
    (clauses.any(is_limit_notice) || words.contains("usage limit") || says_out_of_money(&words))
        .then(|| pause(agent, message))
}

/// Classifies an error. `status` is the HTTP status, if the agent reported it separately.
pub(super) fn classify_error(agent: &str, status: Option<u16>, message: &str) -> StopReason {
    let words = normalize(message);
    let contains_any = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let status_in_text = ["status ", "status: ", "api error: "].iter().find_map(|before| {
        words
            .split_once(before)?
            .1
            .get(..3)?
            .parse()
            .ok()
            .filter(|status| (400..600).contains(status))
    });
    let status = status.or(status_in_text);
    if status == Some(402) || limit_in_error(agent, message).is_some() {
        return pause(agent, message);
    }
    if contains_any(&SESSION_LOST_PHRASES) {
        return StopReason::SessionLost;
    }
    let kind_in_text =
        PHRASES_BY_KIND.iter().find(|(_, phrases)| contains_any(phrases)).map(|(kind, _)| *kind);
    let kind = status.map(|status| kind_of_error(status, &words)).or(kind_in_text);
    let hint = match kind {
        Some(FaultKind::Auth) => {
            format!(" (log in to it, or name its key in `cli_agents.{agent}.pass_env`)")
        }
        _ => String::new(),
    };
    let message = format!("{agent} failed: {}{hint}", text::one_line(message, MAX_MESSAGE_BYTES));
    StopReason::Failed(Fault::error(kind.unwrap_or(FaultKind::AgentError), message))
}

#[cfg(test)]
mod tests {
    use super::limit_in_answer;

    #[test]
    fn a_notice_is_told_from_an_answer_about_limits() {
        for notice in [
            "Claude AI usage limit reached|1767225600",
            "You’ve hit your limit · resets 3pm (UTC)",
            "5-hour limit reached ∙ resets 3pm",
            "Credit balance is too low",
            "Limit reached · resets 5pm (Europe/Berlin)",
            "Spending cap reached resets 8am",
            "Quota exceeded. Check your plan and billing details.",
        ] {
            assert!(limit_in_answer("it", notice).is_some(), "{notice}");
        }
        for answer in [
            "I added the message \"usage limit reached\" to the error page.",
            "Quota exceeded errors are now retried until the reset.",
            "cp: Disk quota exceeded",
            "You've reached your goal: the tests pass.",
            "The counter now shows when the limit reached is reset.",
        ] {
            assert!(limit_in_answer("it", answer).is_none(), "{answer}");
        }
    }
}
