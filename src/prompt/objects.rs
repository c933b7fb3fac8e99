//! Finds the JSON object that holds a reply's verdict, amid prose and code.

use super::reported::{Fields, field};

pub(super) struct Object<'a> {
    /// `None` if it does not parse.
    pub fields: Option<Fields>,
    pub text: &'a str,
    /// The rest of the reply.
    pub after: &'a str,
}

/// The last object that has an outcome or a label, whole or broken. One inside another does not count.
pub(super) fn last_with_a_verdict(reply: &str) -> Option<Object<'_>> {
    let (mut rest, mut last) = (reply, None);
    while let Some(start) = rest.find('{') {
        rest = &rest[start..];
        let mut stream = serde_json::Deserializer::from_str(rest).into_iter::<Fields>();
        let (fields, length) = match stream.next()? {
            Ok(fields) => (Some(fields), stream.byte_offset()),
            Err(error) => (None, broken_length(rest, &error)),
        };
        let (text, after) = rest.split_at(length);
        let has_a_verdict = match &fields {
            Some(fields) => field(fields, "outcome").or(field(fields, "preferred_label")).is_some(),
            None => text.contains("outcome") || text.contains("preferred_"),
        };
        if has_a_verdict {
            last = Some(Object { fields, text, after });
        }
        rest = after;
    }
    last
}

/// How much of `text` is an object or a list that did not parse: up to its closing bracket if it began like
/// one, and at least up to the mistake.
pub(super) fn broken_length(text: &str, error: &serde_json::Error) -> usize {
    /// Keeps the search linear in a reply that is full of unclosed braces.
    const REACH: usize = 16 * 1024;
    // The error's place is then the last character, which is no mistake.
    if error.is_eof() {
        return text.len();
    }
    let lines = text.split_inclusive('\n').take(error.line().saturating_sub(1));
    let mistake = lines.map(str::len).sum::<usize>() + error.column().saturating_sub(1);
    // A `\u` takes any four bytes before it is checked, and they may start the next object.
    let mistake = text.floor_char_boundary(mistake);
    let near = text.floor_char_boundary(mistake.saturating_sub(5));
    let mistake = text[near..mistake].find("\\u").map_or(mistake, |at| near + at);
    let inside = text[1..].trim_start();
    let (open, close) = if text.starts_with('[') { (b'[', b']') } else { (b'{', b'}') };
    let mut depth = 0;
    let closes = |byte| {
        depth += i32::from(byte == open) - i32::from(byte == close);
        depth == 0
    };
    let began_like_one = inside.starts_with(['"', '\''])
        || inside.starts_with("outcome")
        || (open == b'[' && inside.starts_with(['{', '[']));
    let closer = began_like_one.then(|| text.bytes().take(REACH).position(closes)).flatten();
    mistake.max(closer.unwrap_or(0) + 1)
}
