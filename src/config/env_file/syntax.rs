//! Splits a `.env` file into entries. Every program has its own rules for these files, so one line
//! that cannot be read never hides another.

use std::ops::Range;

use crate::model::{is_secret_variable, is_simple_setting};

pub(super) struct Entry {
    pub name: String,
    /// The value as it is written, without its quotes.
    pub value: Range<usize>,
    pub quote: Option<u8>,
    pub line: usize,
    /// False for an entry in a comment, or inside another entry's quotes.
    pub is_active: bool,
    /// The value's quote is not closed, or has more text after it.
    pub is_malformed: bool,
}

/// The range of each line, without its ending or a byte order mark.
fn lines(text: &[u8]) -> impl Iterator<Item = Range<usize>> {
    let mut start = if text.starts_with(b"\xEF\xBB\xBF") { 3 } else { 0 };
    std::iter::from_fn(move || {
        let line = start..(start < text.len()).then(|| line_end(text, start))?;
        start = line.end + if text[line.end..].starts_with(b"\r\n") { 2 } else { 1 };
        Some(line)
    })
}

fn line_end(text: &[u8], from: usize) -> usize {
    memchr::memchr2(b'\n', b'\r', &text[from..]).map_or(text.len(), |at| from + at)
}

fn trimmed(text: &[u8], range: Range<usize>) -> Range<usize> {
    let start = range.end - text[range.clone()].trim_ascii_start().len();
    start..start + text[range].trim_ascii().len()
}

pub(super) fn entries(text: &[u8]) -> Vec<Entry> {
    let (mut entries, mut covered) = (Vec::new(), 0);
    for (line, number) in lines(text).zip(1..) {
        let Some((before, name, value_start)) = assignment(text, line.clone()) else { continue };
        let is_active = matches!(before, b"" | b"export") && line.start >= covered;
        // Only an active value may continue on the next line.
        let reach = if is_active { text } else { &text[..line.end] };
        let (value, quote, is_malformed) = value_at(reach, value_start..line.end);
        covered = covered.max(value.end);
        entries.push(Entry { name, value, quote, line: number, is_active, is_malformed });
    }
    entries
}

/// Splits `export NAME=value` or `NAME: value`. Returns what precedes the name, the name, and the
/// position after the sign.
fn assignment(text: &[u8], line: Range<usize>) -> Option<(&[u8], String, usize)> {
    let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || b"_.-".contains(byte);
    let bytes = &text[line.clone()];
    let name_start = bytes.len() - bytes.trim_ascii_start().len();
    let name_end = name_start + bytes[name_start..].iter().take_while(|it| is_name(it)).count();
    let has_colon = bytes[name_end..].starts_with(b": ");
    let sign = if has_colon { name_end } else { memchr::memchr(b'=', bytes)? };
    let left = bytes[..sign].trim_ascii();
    let (before, name) =
        left.split_at(left.len() - left.iter().rev().take_while(|it| is_name(it)).count());
    // The last line of a Base64 text ends in `=` too.
    let is_padding = bytes[sign + 1..].trim_ascii().iter().all(|byte| *byte == b'=')
        && name.iter().any(u8::is_ascii_lowercase)
        && name.iter().any(u8::is_ascii_uppercase);
    let name = String::from_utf8_lossy(name).into_owned();
    (!name.is_empty() && !is_padding).then(|| (before.trim_ascii(), name, line.start + sign + 1))
}

/// Returns the range of the value that starts in `rest`, its quote, and whether it is malformed.
fn value_at(text: &[u8], rest: Range<usize>) -> (Range<usize>, Option<u8>, bool) {
    let Range { start, end } = trimmed(text, rest.clone());
    let Some(&quote) = text[start..end].first().filter(|first| b"\"'`".contains(first)) else {
        if let Some(end) = pem_end(text, start..end) {
            return (start..end, None, false);
        }
        let is_comment = |at: &usize| text[*at] == b'#' && text[*at - 1].is_ascii_whitespace();
        let end = (start..end).find(is_comment).unwrap_or(end);
        return (trimmed(text, start..end), None, false);
    };
    let mut close = start + 1;
    while close < text.len() && text[close] != quote {
        close += if text[close] == b'\\' && quote == b'"' { 2 } else { 1 };
    }
    let is_closed = close < text.len() && {
        let after = text[close + 1..line_end(text, close)].trim_ascii();
        matches!(after, [] | [b'#' | b';', ..])
    };
    match is_closed {
        true => (start + 1..close, Some(quote), false),
        false => (start + 1..end, None, true),
    }
}

/// Where a key ends that was pasted over several lines with no quotes.
fn pem_end(text: &[u8], first_line: Range<usize>) -> Option<usize> {
    let line = &text[first_line.clone()];
    if !line.starts_with(b"-----BEGIN") || memchr::memmem::find(line, b"-----END").is_some() {
        return None;
    }
    let next = first_line.end + memchr::memmem::find(&text[first_line.end..], b"-----")?;
    text[next..].starts_with(b"-----END").then(|| line_end(text, next))
}

/// The parts of a `.env` file that a model may not see: every value but simple settings, such as
/// `PORT=3000`, and every line that is neither an entry nor a comment.
pub(crate) fn hidden_ranges(text: &[u8]) -> Vec<Range<usize>> {
    let (mut hidden, mut assigning_lines) = (Vec::new(), Vec::new());
    for entry in entries(text) {
        let value = String::from_utf8_lossy(&text[entry.value.clone()]);
        let is_secret = is_secret_variable(&entry.name, &value);
        let line_start = memchr::memrchr2(b'\n', b'\r', &text[..entry.value.start]);
        let is_comment =
            text[line_start.map_or(0, |at| at + 1)..].trim_ascii_start().starts_with(b"#");
        if is_secret || !(is_simple_setting(&value) || is_comment) {
            hidden.push(entry.value.clone());
        }
        let more_lines = lines(&text[entry.value]).count().saturating_sub(1);
        assigning_lines.push(entry.line..=entry.line + more_lines);
    }
    let mut assigning_lines = assigning_lines.into_iter().peekable();
    let mut last_assigning = 0;
    for (line, number) in lines(text).zip(1..) {
        while let Some(next) = assigning_lines.next_if(|it| *it.start() <= number) {
            last_assigning = last_assigning.max(*next.end());
        }
        let line = trimmed(text, line);
        let is_quote_or_comment = matches!(text[line.clone()], [] | [b'"' | b'\''] | [b'#', ..]);
        if number > last_assigning && !is_quote_or_comment {
            hidden.push(line);
        }
    }
    hidden
}
