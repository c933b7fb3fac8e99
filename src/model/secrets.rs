//! Keeps known secret values out of everything that is stored or shown.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::sync::Arc;

use serde_json::Value;

pub(crate) const REDACTED: &str = "[redacted]";

/// Shorter values are not redacted, because they are probably words, such as the key `none` for a
/// local server.
pub(crate) const MIN_SECRET_BYTES: usize = 8;

/// Redacts exact secret values. It uses no patterns, so that no other text is altered.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    /// Sorted longest first, in case one secret contains another.
    secrets: Arc<[String]>,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = String>) -> Self {
        let mut secrets: Vec<_> =
            secrets.into_iter().filter(|secret| secret.len() >= MIN_SECRET_BYTES).collect();
        secrets.sort_by_key(|secret| Reverse(secret.len()));
        Self { secrets: secrets.into() }
    }

    pub fn is_empty(&self) -> bool {
        self.secrets.is_empty()
    }

    pub fn is_secret(&self, value: &str) -> bool {
        self.secrets.iter().any(|secret| secret == value)
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        self.secrets.iter().fold(text.into(), |text: Cow<'a, str>, secret| {
            if text.contains(secret) { text.replace(secret, REDACTED).into() } else { text }
        })
    }

    /// Replaces each byte of a secret with `*`, which keeps the text's length.
    pub fn masked(&self, text: &str) -> String {
        self.secrets
            .iter()
            .fold(text.to_owned(), |text, secret| text.replace(secret, &"*".repeat(secret.len())))
    }

    /// Redacts every key and string in the value. Returns whether anything changed.
    pub fn json(&self, value: &mut Value) -> bool {
        match value {
            Value::String(text) => match self.text(text) {
                Cow::Owned(clean) => {
                    *text = clean;
                    true
                }
                Cow::Borrowed(_) => false,
            },
            Value::Array(items) => items.iter_mut().fold(false, |any, item| self.json(item) | any),
            Value::Object(fields) => {
                let in_keys = fields.keys().any(|key| matches!(self.text(key), Cow::Owned(_)));
                if in_keys {
                    let old = std::mem::take(fields).into_iter();
                    fields.extend(old.map(|(key, field)| (self.text(&key).into_owned(), field)));
                }
                fields.values_mut().fold(in_keys, |any, field| self.json(field) | any)
            }
            _ => false,
        }
    }

    pub fn stream(&self) -> StreamRedactor {
        StreamRedactor { redactor: self.clone(), held: Vec::new() }
    }
}

/// Redacts a stream of chunks, where a secret may span two chunks.
pub(crate) struct StreamRedactor {
    redactor: Redactor,
    held: Vec<u8>,
}

impl StreamRedactor {
    /// Adds a chunk, and returns the bytes that are safe to pass on.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        if self.redactor.is_empty() {
            return chunk.into();
        }
        self.held.extend_from_slice(chunk);
        for secret in self.redactor.secrets.iter() {
            replace_all(&mut self.held, secret.as_bytes());
        }
        let unsure = self.redactor.secrets.iter().map(|secret| {
            let mut lengths = (1..secret.len()).rev();
            lengths.find(|&length| self.held.ends_with(&secret.as_bytes()[..length])).unwrap_or(0)
        });
        let tail = self.held.split_off(self.held.len() - unsure.max().unwrap_or(0));
        std::mem::replace(&mut self.held, tail).into()
    }

    /// Returns the bytes that were held back because a secret might have started in them.
    pub fn finish(&mut self) -> Vec<u8> {
        std::mem::take(&mut self.held)
    }
}

fn replace_all(bytes: &mut Vec<u8>, secret: &[u8]) {
    let (mut clean, mut copied) = (Vec::new(), 0);
    for found in memchr::memmem::find_iter(bytes, secret) {
        clean.extend_from_slice(&bytes[copied..found]);
        clean.extend_from_slice(REDACTED.as_bytes());
        copied = found + secret.len();
    }
    if copied > 0 {
        clean.extend_from_slice(&bytes[copied..]);
        *bytes = clean;
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor() -> Redactor {
        Redactor::new(["sk-12345678".to_owned(), "none".to_owned()])
    }

    #[test]
    fn a_secret_is_caught_however_the_stream_is_split() {
        let text = b"none sk-12345678sk-12345678 sk-123";
        for size in 1..text.len() {
            let mut stream = redactor().stream();
            let mut seen: Vec<u8> =
                text.chunks(size).flat_map(|chunk| stream.push(chunk).into_owned()).collect();
            seen.extend(stream.finish());
            assert_eq!(seen, b"none [redacted][redacted] sk-123");
        }
    }

    #[test]
    fn keys_and_values_of_json_are_redacted() {
        let mut value = json!({"a": ["x sk-12345678"], "sk-12345678": 1});
        assert!(redactor().json(&mut value));
        assert_eq!(value, json!({"a": ["x [redacted]"], "[redacted]": 1}));
        assert!(!redactor().json(&mut value));
    }
}
