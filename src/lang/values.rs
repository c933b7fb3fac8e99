//! Parsers for attribute and option values. Each error says what was expected.

use std::time::Duration;

use super::aliases::{self, Namespace};
use crate::model::{BackendKind, Backoff, ErrorPolicy, Fidelity, GateMode, JoinPolicy};

pub(crate) type Parsed<T> = Result<T, &'static str>;

pub(crate) fn duration(text: &str) -> Parsed<Duration> {
    const EXPECTED: &str = "a duration above zero, such as 250ms, 30s, 15m, 2h or 1d";
    const TEN_YEARS: Duration = Duration::from_secs(3650 * 86_400);
    let text = text.trim().to_ascii_lowercase();
    let number = text.trim_end_matches(|c: char| c.is_ascii_alphabetic());
    let unit = match &text[number.len()..] {
        "ms" => 0.001,
        "" | "s" => 1.0,
        "m" => 60.0,
        "h" => 3600.0,
        "d" => 86_400.0,
        _ => return Err(EXPECTED),
    };
    let amount: f64 = number.trim().parse().map_err(|_| EXPECTED)?;
    let duration = Duration::try_from_secs_f64(amount * unit).ok().filter(|d| !d.is_zero());
    // Clamp the duration, because adding a huge one to a clock would overflow.
    duration.map(|duration| duration.min(TEN_YEARS)).ok_or(EXPECTED)
}

pub(super) fn boolean(text: &str) -> Parsed<bool> {
    text.trim().to_ascii_lowercase().parse().map_err(|_| "true or false")
}

pub(super) fn switch(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "on" => Ok(true),
        "off" => Ok(false),
        _ => Err("on or off"),
    }
}

pub(super) fn count(text: &str) -> Parsed<u32> {
    text.trim().parse().map_err(|_| "a whole number, 0 or more")
}

pub(crate) fn positive(text: &str) -> Parsed<u32> {
    count(text).ok().filter(|&number| number > 0).ok_or("a whole number above 0")
}

pub(super) fn number(text: &str) -> Parsed<f64> {
    text.trim().parse().ok().filter(|number: &f64| number.is_finite()).ok_or("a number")
}

pub(crate) fn dollars(text: &str) -> Parsed<f64> {
    let amount = number(text.trim().trim_start_matches('$')).ok();
    amount.filter(|amount| *amount >= 0.0).ok_or("dollars, 0 or more, such as 2.50")
}

pub(super) fn exit_code(text: &str) -> Parsed<u8> {
    text.trim().parse().ok().filter(|&code| code <= 125).ok_or("a number from 0 to 125")
}

/// Whether `on_failure` lets a failure take a plain edge.
pub(crate) fn on_failure(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "continue" => Ok(true),
        "stop" => Ok(false),
        _ => Err("continue or stop"),
    }
}

/// Whether `workspace` asks for a worktree.
pub(crate) fn workspace(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "worktree" => Ok(true),
        "here" => Ok(false),
        _ => Err("worktree or here"),
    }
}

/// Whether only the best branch's edits are kept.
pub(super) fn merge(text: &str) -> Parsed<bool> {
    match text.trim().to_ascii_lowercase().as_str() {
        "best" => Ok(true),
        "all" => Ok(false),
        _ => Err("all or best"),
    }
}

pub(crate) fn backend(text: &str) -> Parsed<BackendKind> {
    match aliases::resolve(Namespace::Backend, &text.trim().to_ascii_lowercase()) {
        "direct" => Ok(BackendKind::Direct),
        "agent" => Ok(BackendKind::Agent),
        "cli" => Ok(BackendKind::Cli),
        "simulation" => Ok(BackendKind::Simulation),
        _ => Err("direct, agent, cli or simulation"),
    }
}

pub(crate) fn effort(text: &str) -> Parsed<String> {
    let effort = text.trim().to_ascii_lowercase();
    match effort.as_str() {
        "none" | "minimal" | "low" | "medium" | "high" | "xhigh" | "max" => Ok(effort),
        _ => Err("none, minimal, low, medium, high, xhigh or max"),
    }
}

pub(crate) fn provider(text: &str) -> String {
    aliases::resolve(Namespace::Provider, text.trim()).to_owned()
}

pub(super) fn fidelity(text: &str) -> Parsed<Fidelity> {
    match text.trim().to_ascii_lowercase().as_str() {
        "full" => Ok(Fidelity::Full),
        "compact" => Ok(Fidelity::Compact),
        "summary:high" => Ok(Fidelity::SummaryHigh),
        "summary:medium" => Ok(Fidelity::SummaryMedium),
        "summary:low" => Ok(Fidelity::SummaryLow),
        "truncate" => Ok(Fidelity::Truncate),
        _ => Err("full, compact, summary:low, summary:medium, summary:high or truncate"),
    }
}

pub(super) const STANDARD_BACKOFF: Backoff = backoff(200, 2.0);

const fn backoff(initial_ms: u64, factor: f64) -> Backoff {
    Backoff { initial: Duration::from_millis(initial_ms), factor }
}

/// A preset's retries (attempts after the first) and its backoff.
pub(super) fn retry_policy(text: &str) -> Parsed<(u32, Backoff)> {
    match text.trim().to_ascii_lowercase().as_str() {
        "none" => Ok((0, STANDARD_BACKOFF)),
        "standard" => Ok((4, STANDARD_BACKOFF)),
        "aggressive" => Ok((4, backoff(500, 2.0))),
        "linear" => Ok((2, backoff(500, 1.0))),
        "patient" => Ok((2, backoff(2000, 3.0))),
        _ => Err("none, standard, aggressive, linear or patient"),
    }
}

pub(super) fn join_policy(text: &str) -> Parsed<JoinPolicy> {
    match text.trim().to_ascii_lowercase().as_str() {
        "wait_all" => Ok(JoinPolicy::WaitAll),
        "first_success" => Ok(JoinPolicy::FirstSuccess),
        "k_of_n" => Ok(JoinPolicy::KOfN),
        "quorum" => Ok(JoinPolicy::Quorum),
        _ => Err("wait_all, first_success, k_of_n or quorum"),
    }
}

pub(super) fn error_policy(text: &str) -> Parsed<ErrorPolicy> {
    match text.trim().to_ascii_lowercase().as_str() {
        "continue" => Ok(ErrorPolicy::Continue),
        "ignore" => Ok(ErrorPolicy::Ignore),
        "fail_fast" => Ok(ErrorPolicy::FailFast),
        _ => Err("continue, ignore or fail_fast"),
    }
}

pub(super) fn percent(text: &str) -> Parsed<f64> {
    let percent = number(text.trim().trim_end_matches('%')).ok();
    percent.filter(|it| (1.0..=100.0).contains(it)).ok_or("a percentage from 1 to 100")
}

pub(super) fn gate_mode(text: &str) -> Parsed<Option<GateMode>> {
    match text.trim().to_ascii_lowercase().as_str() {
        "yes_no" | "confirmation" => Ok(Some(GateMode::YesNo)),
        "freeform" => Ok(Some(GateMode::Freeform)),
        "choice" | "multiple_choice" => Ok(None),
        _ => Err("choice, yes_no or freeform"),
    }
}

/// A duration that may be zero.
pub(crate) fn interval(text: &str) -> Parsed<Duration> {
    let is_zero = number(text.trim().trim_end_matches(char::is_alphabetic)) == Ok(0.0);
    if is_zero { Ok(Duration::ZERO) } else { duration(text) }
}

/// The entries of a comma-separated list.
pub(crate) fn list(text: &str) -> impl Iterator<Item = &str> {
    text.split(',').map(str::trim).filter(|entry| !entry.is_empty())
}

/// Like [`list`], but spaces separate entries too.
pub(super) fn names(text: &str) -> impl Iterator<Item = &str> {
    list(text).flat_map(str::split_whitespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations() {
        let good = [("250ms", 250), ("30", 30_000), ("1.5m", 90_000), ("1D", 86_400_000)];
        for (text, millis) in good {
            assert_eq!(duration(text).unwrap().as_millis(), millis);
        }
        for text in ["", "0", "-1s", "5 weeks", "inf", "1e999", "1h30m"] {
            assert!(duration(text).is_err(), "{text}");
        }
    }
}
