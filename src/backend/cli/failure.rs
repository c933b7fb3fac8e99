//! Sorts what a CLI agent says when it gives up. Most say it only in words.

use super::ending::Stop;
use crate::backend::Halt;
use crate::llm::{kind_of_error, says_out_of_money};
use crate::model::{Fault, FaultKind, Pause, PauseKind, text};

const LONGEST_MESSAGE: usize = 400;

/// How the notices of a subscription's limit begin.
const LIMIT_NOTICES: [&str; 11] = [
    "claude ai usage limit reached",
    "claude usage limit reached",
    "usage limit reached",
    "usage limit exceeded",
    "you've hit your",
    "you've reached your",
    "you have reached your",
    "you're out of extra usage",
    "you have exhausted your",
    "credit balance is too low",
    "quota exceeded",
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

/// `5-hour limit reached ∙ resets 3pm`, `Weekly limit reached ∙ resets Monday`.
fn is_timed_limit(words: &str) -> bool {
    let name = words.split_once(" limit reached").filter(|(_, rest)| rest.contains("reset"));
    name.is_some_and(|(name, _)| name.split(' ').count() <= 2)
}

fn pause(agent: &str, notice: &str) -> Stop {
    let message =
        format!("{agent} has reached a usage limit: {}", text::one_line(notice, LONGEST_MESSAGE));
    Stop::Halted(Halt::Paused(Pause { kind: PauseKind::Account, message }))
}

/// Some versions print a notice as their answer, and exit with 0. It must be all of the answer, so
/// that work which is about limits is not taken for one.
pub(super) fn in_answer(agent: &str, answer: &str) -> Option<Stop> {
    let words = plain(Some(answer).filter(|answer| answer.len() <= LONGEST_MESSAGE)?);
    let words = words.trim_start_matches("error:").trim_start();
    let is_of_a_limit =
        ["limit", "usage", "quota", "balance"].iter().any(|word| words.contains(word));
    let is_notice = LIMIT_NOTICES.iter().any(|notice| words.starts_with(notice)) && is_of_a_limit;
    (is_notice || is_timed_limit(words)).then(|| pause(agent, answer))
}

/// A limit's notice anywhere in the message of an error.
pub(super) fn in_error(agent: &str, message: &str) -> Option<Stop> {
    let words = plain(message);
    let is_notice =
        LIMIT_NOTICES.iter().chain(&["usage limit"]).any(|notice| words.contains(notice));
    (is_notice || is_timed_limit(&words) || says_out_of_money(&words))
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
        ] {
            assert!(in_answer("it", notice).is_some(), "{notice}");
        }
        for answer in [
            "I added the message \"usage limit reached\" to the error page.",
            "You've reached your goal: the tests pass.",
            "The counter now shows when the limit reached is reset.",
        ] {
            assert!(in_answer("it", answer).is_none(), "{answer}");
        }
    }
}
