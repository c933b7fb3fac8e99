//! Turns a `.env` file's entries into values, with their escapes and `$NAME` references resolved.

use std::collections::HashMap;

use super::syntax::Entry;

/// The limit on the total size that a file's references expand to. Each value may repeat earlier
/// ones, so a small file could otherwise fill the memory.
pub(super) const MAX_EXPANSION_BYTES: usize = 128 * 1024 * 1024;

/// The entry's text as it is written. Text that is not UTF-8 is read as Latin-1.
pub(super) fn written(text: &[u8], entry: &Entry) -> String {
    let bytes = &text[entry.value.clone()];
    let text = match std::str::from_utf8(bytes) {
        Ok(text) => text.to_owned(),
        Err(_) => bytes.iter().copied().map(char::from).collect(),
    };
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// The value of each entry, or `None` if the references expand past the limit.
pub(super) fn resolve(text: &[u8], entries: &[Entry]) -> Option<Vec<String>> {
    let mut resolver = Resolver { earlier: HashMap::new(), remaining_bytes: MAX_EXPANSION_BYTES };
    let mut values = Vec::new();
    for entry in entries {
        let value = match entry.quote {
            Some(b'\'' | b'`') => written(text, entry),
            quote => resolver.resolve(&written(text, entry), quote.is_some())?,
        };
        if entry.is_active {
            resolver.earlier.insert(entry.name.clone(), value.clone());
        }
        values.push(value);
    }
    Some(values)
}

struct Resolver {
    earlier: HashMap<String, String>,
    remaining_bytes: usize,
}

impl Resolver {
    fn resolve(&mut self, mut rest: &str, is_quoted: bool) -> Option<String> {
        let mut value = String::new();
        while let Some(at) = rest.find(['\\', '$']) {
            value.push_str(&rest[..at]);
            rest = &rest[at..];
            let (replacement, length) = match rest.as_bytes() {
                [b'\\', b'n', ..] if is_quoted => ("\n".to_owned(), 2),
                [b'\\', b'$' | b'\\' | b'"' | b'\'' | b' ', ..] => (rest[1..2].to_owned(), 2),
                _ => self.reference(rest).unwrap_or_else(|| (rest[..1].to_owned(), 1)),
            };
            self.remaining_bytes = self.remaining_bytes.checked_sub(replacement.len())?;
            value.push_str(&replacement);
            rest = &rest[length..];
        }
        Some(value + rest)
    }

    /// The value and the length of the `$NAME`, `${NAME}` or `${NAME:-default}` that starts `text`.
    /// `None` if the name is not set, because the `$` is then more likely part of a password.
    fn reference(&self, text: &str) -> Option<(String, usize)> {
        let after_sign = text.strip_prefix('$')?;
        let inside = after_sign.strip_prefix('{');
        let from_name = inside.unwrap_or(after_sign);
        let is_name = |byte: &u8| byte.is_ascii_alphanumeric() || *byte == b'_';
        let (name, after) = from_name.split_at(from_name.bytes().take_while(is_name).count());
        // Shells set `_`.
        if !name.contains(|c: char| c.is_ascii_alphabetic()) {
            return None;
        }
        let value = std::env::var(name).ok().or_else(|| self.earlier.get(name).cloned());
        let length = text.len() - after.len();
        if inside.is_none() {
            return Some((value.filter(|it| !it.is_empty())?, length));
        } else if after.starts_with('}') {
            return Some((value?, length + 1));
        }
        let default = after.strip_prefix(":-")?;
        let end = default.find(['}', '$']).filter(|end| default[*end..].starts_with('}'))?;
        let value = value.filter(|it| !it.is_empty()).unwrap_or_else(|| default[..end].to_owned());
        Some((value, length + ":-".len() + end + 1))
    }
}
