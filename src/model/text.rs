//! Text helpers: shortening, suggestions for typos, and formatting of counts, times and costs.

use std::borrow::Cow;
use std::time::Duration;

/// An estimate for English and code, used where no tokenizer is available.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

/// The last line that is not blank, trimmed.
pub(crate) fn last_line(text: &str) -> &str {
    text.trim_end().rsplit('\n').next().unwrap_or_default().trim()
}

/// The first and last `limit / 2` bytes, cut between characters. `None` if the whole text fits.
fn ends(text: &str, limit: usize) -> Option<(&str, &str)> {
    if text.len() <= limit {
        return None;
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    Some((head, tail))
}

/// Shortens the text to about `limit` bytes by replacing its middle with a count of the bytes cut.
pub(crate) fn head_and_tail(text: &str, limit: usize) -> Cow<'_, str> {
    let Some((head, tail)) = ends(text, limit) else { return text.into() };
    let cut = text.len() - head.len() - tail.len();
    format!("{head}\n[... {cut} bytes cut ...]\n{tail}").into()
}

/// Shortens the text to about `limit` bytes by replacing its middle with `marker`. Cuts between
/// lines, unless that would lose half or more of the head or the tail.
pub(crate) fn head_and_tail_lines(text: &str, limit: usize, marker: &str) -> String {
    let Some((head, tail)) = ends(text, limit) else { return text.to_owned() };
    let keeps_most = |part: &&str| part.len() > limit / 4;
    let head = head.rsplit_once('\n').map(|(lines, _)| lines).filter(keeps_most).unwrap_or(head);
    let tail = tail.split_once('\n').map(|(_, lines)| lines).filter(keeps_most).unwrap_or(tail);
    format!("{head}\n{marker}\n{tail}")
}

/// The bytes of a command's output that are kept from its start, and again from its end.
pub(crate) const KEPT_OUTPUT_BYTES_PER_END: usize = 512 * 1024;

/// Whether the text holds a command's output that was too long to keep whole.
pub(crate) fn is_cut_output(text: &str) -> bool {
    let is_a_mark = |rest: &str| {
        rest.trim_start_matches(|c: char| c.is_ascii_digit()).starts_with(" bytes cut")
    };
    text.len() > KEPT_OUTPUT_BYTES_PER_END && text.split("[... ").skip(1).any(is_a_mark)
}

/// Collapses whitespace, and cuts the text to `limit` characters followed by an ellipsis.
pub(crate) fn one_line(text: &str, limit: usize) -> String {
    let mut characters = text.split_whitespace().flat_map(|word| " ".chars().chain(word.chars()));
    let mut line: String = characters.by_ref().skip(1).take(limit).collect();
    if characters.next().is_some() {
        line.push('…');
    }
    line
}

/// The candidate that `name` is most likely a misspelling of.
pub(crate) fn nearest<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<&'a str> {
    const MAX_NAME_BYTES: usize = 200;
    if name.len() > MAX_NAME_BYTES {
        return None;
    }
    let name = name.to_lowercase();
    let tolerance = (name.chars().count() / 3).clamp(1, 3);
    candidates
        .into_iter()
        .filter(|candidate| candidate.len().abs_diff(name.len()) <= 2 * tolerance)
        .map(|candidate| (strsim::osa_distance(&name, &candidate.to_lowercase()), candidate))
        .filter(|(distance, _)| *distance <= tolerance && *distance < name.chars().count())
        .min()
        .map(|(_, candidate)| candidate)
}

/// Formats "did you mean `x`?" if some candidate is close to `name`.
pub(crate) fn did_you_mean<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    nearest(name, candidates).map(|near| format!("did you mean `{near}`?"))
}

/// Formats a number with its noun: "1 error", "2 errors".
pub(crate) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

pub(crate) fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..60 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds => format!("{}h{:02}m", seconds / 3600, seconds % 3600 / 60),
    }
}

pub(crate) fn dollars(amount: f64) -> String {
    if amount == 0.0 || amount >= 1.0 { format!("${amount:.2}") } else { format!("${amount:.4}") }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cuts_fall_between_characters() {
        assert_eq!(head_and_tail("żżżżżż", 6), "ż\n[... 8 bytes cut ...]\nż");
        assert_eq!(one_line(" ż\n\nżż ż", 4), "ż żż…");
    }

    #[test]
    fn only_a_near_name_is_suggested() {
        assert_eq!(nearest("promt", ["label", "prompt"]), Some("prompt"));
        assert_eq!(nearest("owner", ["label", "prompt"]), None);
    }
}
