//! Reads `key: value` lines from a reply, whatever Markdown is around them.

use crate::lang::aliases;

/// The text without Markdown's bullets, emphasis and quotes.
pub(super) fn bare(text: &str) -> &str {
    let text = text.trim_start_matches(|c: char| c.is_whitespace() || "*_`#>\"'{".contains(c));
    let text =
        text.strip_prefix("- ").map_or(text, |rest| rest.trim_start_matches(['*', '_', '`', ' ']));
    text.trim_end_matches(|c: char| c.is_whitespace() || "*_`\"'.,}".contains(c))
}

/// The key and the value of a `key: value` or `key=value` line.
pub(super) fn key_and_value(line: &str) -> Option<(String, &str)> {
    let (key, value) = line.split_once([':', '='])?;
    let key =
        key.trim_start().trim_start_matches(|c: char| c.is_ascii_digit()).trim_start_matches(". ");
    Some((aliases::context_key(bare(key)), bare(value)))
}

/// Splits a value such as `fail - the build breaks` into its word and its reason.
pub(super) fn word_and_reason(value: &str) -> (&str, Option<&str>) {
    // Models put an emoji first.
    let value =
        value.trim_start_matches(|c: char| !c.is_ascii() && !c.is_alphanumeric()).trim_start();
    let breaks = [" - ", " — ", " – ", " (", ", ", ". ", "; ", ": "];
    let first_break = breaks.iter().filter_map(|it| value.find(it)).min();
    let (word, reason) = value.split_at(first_break.unwrap_or(value.len()));
    match reason.trim_start_matches(|c: char| !c.is_alphanumeric()) {
        "" => (bare(word), None),
        // `success, or fail` is an unclear verdict, not a success with a reason.
        reason if reason.starts_with("or ") => (value, None),
        reason => (bare(word), Some(reason)),
    }
}

pub(super) fn is_a_fence(line: &str) -> bool {
    let line = line.trim();
    let language = line.trim_start_matches(['`', '~']);
    line.len() - language.len() >= 3 && language.trim().chars().all(char::is_alphanumeric)
}
