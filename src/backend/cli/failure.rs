//! Sorts what a CLI agent says when it gives up. Most say it only in words.

use super::ending::Stop;
use crate::backend::Halt;
use crate::llm::{kind_of_error, says_out_of_money};
use crate::model::{Fault, FaultKind, Pause, PauseKind, text};

const LONGEST_MESSAGE: usize = 400;

/// How a notice of a subscription's limit may begin.
const ADDRESSES: [&str; 5] = [
    "you've hit your",
    "you've reached your",
    "you have reached your",
    "you're out of",
    "you have exhausted your",
];
/// What it may say instead, after at most three words, as in `5-hour limit reached`.
const STATEMENTS: [&str; 5] = [
    "limit reached",
    "usage limit exceeded",
    "cap reached",
    "quota exceeded",
    "balance is too low",
];

const SESSION_LOST: [&str; 3] =
    ["no conversation found", "no rollout found", "error resuming session"];

const KINDS: [(FaultKind, &[&str]); 6] = [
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

fn plain(text: &str) -> String {
    text.trim().to_lowercase().replace('’', "'")
}

/// Whether these words are a notice from their start, and not a sentence about one.
fn is_notice(words: &str) -> bool {
    let says = |words: &str, any: &[&str]| any.iter().any(|word| words.contains(word));
    let words = words.trim_start_matches("error:").trim_start();
    let addresses = ADDRESSES.iter().any(|start| words.starts_with(start))
        && says(words, &["limit", "usage", "quota", "credit"]);
    let states = STATEMENTS.iter().filter_map(|it| words.split_once(it)).any(|(before, after)| {
        let after = after.trim_start();
        before.split_whitespace().count() <= 3
            && (!after.starts_with(char::is_alphabetic)
                || after.starts_with("reset")
                || after.starts_with("for "))
    });
    addresses
        || (states
            && says(words, &["usage", "reset", "credit", "billing", "plan", "daily", "weekly"]))
}

fn pause(agent: &str, notice: &str) -> Stop {
    let message =
        format!("{agent} has reached a usage limit: {}", text::one_line(notice, LONGEST_MESSAGE));
    Stop::Halted(Halt::Paused(Pause { kind: PauseKind::Account, message }))
}

/// Some versions print a notice as their answer, and exit with 0. It must be all of the answer, so
/// that work which is about limits is not taken for one.
pub(super) fn in_answer(agent: &str, answer: &str) -> Option<Stop> {
    (answer.len() <= LONGEST_MESSAGE && is_notice(&plain(answer))).then(|| pause(agent, answer))
}

/// A limit's notice anywhere in the message of an error.
pub(super) fn in_error(agent: &str, message: &str) -> Option<Stop> {
    let words = plain(message);
    let mut clauses =
        words.match_indices(": ").take(5).map(|(at, _)| &words[at + 2..]).chain([&*words]);
    (clauses.any(is_notice) || words.contains("usage limit") || says_out_of_money(&words))
        .then(|| pause(agent, message))
}

/// `status` is that of the API's answer, if the agent gave it apart.
pub(super) fn of_error(agent: &str, status: Option<u16>, message: &str) -> Stop {
    let words = plain(message);
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| words.contains(phrase));
    let in_words = ["status ", "status: ", "api error: "].iter().find_map(|before| {
        words.split_once(before)?.1.get(..3)?.parse().ok().filter(|it| (400..600).contains(it))
    });
    let status = status.or(in_words);
    if let Some(pause) =
        in_error(agent, message).or((status == Some(402)).then(|| pause(agent, message)))
    {
        return pause;
    } else if says(&SESSION_LOST) {
        return Stop::SessionLost;
    }
    let by_words = KINDS.iter().find(|(_, phrases)| says(phrases)).map(|(kind, _)| *kind);
    let kind = status.map(|status| kind_of_error(status, &words)).or(by_words);
    let hint = match kind {
        Some(FaultKind::Auth) => {
            format!(" (log in to it, or name its key in `cli_agents.{agent}.pass_env`)")
        }
        _ => String::new(),
    };
    let message = format!("{agent} failed: {}{hint}", text::one_line(message, LONGEST_MESSAGE));
    Stop::Failed(Fault::error(kind.unwrap_or(FaultKind::AgentError), message))
}

#[cfg(test)]
mod tests {
    use super::in_answer;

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
            assert!(in_answer("it", notice).is_some(), "{notice}");
        }
        for answer in [
            "I added the message \"usage limit reached\" to the error page.",
            "Quota exceeded errors are now retried until the reset.",
            "cp: Disk quota exceeded",
            "You've reached your goal: the tests pass.",
            "The counter now shows when the limit reached is reset.",
        ] {
            assert!(in_answer("it", answer).is_none(), "{answer}");
        }
    }
}
