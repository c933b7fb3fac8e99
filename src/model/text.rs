//! Small things done to text in many places.

use std::borrow::Cow;
use std::time::Duration;

/// A rough figure for English and code, used where no tokenizer is at hand.
pub(crate) const BYTES_PER_TOKEN: usize = 4;

/// The last line that is not blank, trimmed.
pub(crate) fn last_line(text: &str) -> &str {
    text.trim_end().rsplit('\n').next().unwrap_or_default().trim()
}

/// At most about `limit` bytes: the head and the tail, with the cut marked.
pub(crate) fn head_and_tail(text: &str, limit: usize) -> Cow<'_, str> {
    if text.len() <= limit {
        return text.into();
    }
    let head = &text[..text.floor_char_boundary(limit / 2)];
    let tail = &text[text.ceil_char_boundary(text.len() - limit / 2)..];
    let cut = text.len() - head.len() - tail.len();
    format!("{head}\n[... {cut} bytes cut ...]\n{tail}").into()
}

/// One line of at most `limit` characters and an ellipsis.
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
    const LONGEST_NAME: usize = 200;
    if name.len() > LONGEST_NAME {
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

/// "did you mean `x`?", if a candidate is near.
pub(crate) fn did_you_mean<'a>(
    name: &str,
    candidates: impl IntoIterator<Item = &'a str>,
) -> Option<String> {
    nearest(name, candidates).map(|near| format!("did you mean `{near}`?"))
}

/// "1 error", "2 errors".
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
