//! Keeps secrets out of everything that is stored, shown or sent to a model.

mod masks;
mod matcher;
mod urls;
mod variables;

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};

use serde_json::Value;

pub(crate) use masks::{has_mask, merged, restore_values, with_masks};
use matcher::{Matcher, Reach};
pub(crate) use variables::{
    is_path, is_placeholder, is_secret_variable, is_simple_setting, looks_random,
};

pub(crate) const REDACTED: &str = "[redacted]";

/// A shorter value is masked only beside its name or in a URL, because it is probably a word, such
/// as the key `none` for a local server.
pub(crate) const MIN_SECRET_BYTES: usize = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Secrecy {
    /// The key of a provider, a forge or Orchestra itself. It never becomes a placeholder.
    Key,
    /// Masked everywhere, and kept out of commits.
    Secret,
    /// A value that appeared during the run. It is masked everywhere, but may be committed, because
    /// an agent may have made it up for a test.
    Generated,
    /// Masked only beside its name or in a URL.
    Placeholder,
}

/// A variable's value, or one line or password in it. It has no `Debug`, so that it is never logged.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Secret {
    pub secrecy: Secrecy,
    /// The variable, for messages.
    pub name: String,
    pub value: String,
    /// The name beside which a placeholder is masked. `None` for the password of a URL.
    label: Option<String>,
}

impl Secret {
    /// Whether the value is a secret wherever it occurs, and so must be in no commit.
    pub fn is_strict(&self) -> bool {
        self.secrecy <= Secrecy::Secret && self.value.len() >= MIN_SECRET_BYTES
    }
}

/// Masks known values, and the password of any URL. The default one masks nothing.
#[derive(Clone, Default)]
pub(crate) struct Redactor {
    matcher: Option<Arc<RwLock<Arc<Matcher>>>>,
    reach: Reach,
}

impl Redactor {
    pub fn new(secrets: impl IntoIterator<Item = Secret>) -> Self {
        let matcher = Arc::new(Matcher::new(secrets.into_iter().collect()));
        Self { matcher: Some(Arc::new(RwLock::new(matcher))), reach: Reach::All }
    }

    /// The redactor for code that will run. It leaves placeholders and unknown URLs as they are
    /// written, because a mask would change what the code does.
    pub fn for_code(&self) -> Self {
        Self { reach: Reach::Strict, ..self.clone() }
    }

    fn matcher(&self) -> Option<Arc<Matcher>> {
        Some(self.matcher.as_ref()?.read().unwrap_or_else(PoisonError::into_inner).clone())
    }

    /// Adds the values that are not known yet, for every clone of this redactor.
    pub fn learn(&self, mut secrets: Vec<Secret>) {
        let Some(shared) = &self.matcher else { return };
        let mut matcher = shared.write().unwrap_or_else(PoisonError::into_inner);
        secrets.retain(|new| matcher.secrets.iter().all(|known| known.value != new.value));
        if secrets.is_empty() {
            return;
        }
        for secret in &mut secrets {
            secret.secrecy = secret.secrecy.max(Secrecy::Generated);
        }
        secrets.extend_from_slice(&matcher.secrets);
        *matcher = Arc::new(Matcher::new(secrets));
    }

    /// Whether there is any value to keep out of commits.
    pub fn has_strict_secrets(&self) -> bool {
        self.matcher().is_some_and(|it| it.secrets.iter().any(Secret::is_strict))
    }

    /// The parts of `bytes` to mask, in order.
    pub fn ranges(&self, bytes: &[u8]) -> Vec<Range<usize>> {
        self.matcher().map(|it| it.ranges(bytes, self.reach)).unwrap_or_default()
    }

    pub fn text<'a>(&self, text: &'a str) -> Cow<'a, str> {
        match self.ranges(text.as_bytes()).as_slice() {
            [] => text.into(),
            ranges => {
                String::from_utf8_lossy(&with_masks(text.as_bytes(), ranges)).into_owned().into()
            }
        }
    }

    /// Replaces each byte of a secret with `*`, which keeps the text's length.
    pub fn masked(&self, text: &str) -> String {
        let mut bytes = text.as_bytes().to_vec();
        for range in self.ranges(text.as_bytes()) {
            bytes[range].fill(b'*');
        }
        String::from_utf8_lossy(&bytes).into_owned()
    }

    /// Redacts every key and string in the value. Returns whether anything changed.
    pub fn json(&self, value: &mut Value) -> bool {
        self.json_with(value, &|field, _| self.json(field))
    }

    /// Like [`Self::json`], for a record of the log. The pipeline, its settings and a model's tool
    /// calls are code, which `resume` runs from the record.
    pub fn record(&self, value: &mut Value) -> bool {
        self.json_with(value, &|field, name| match name {
            "source" | "files" | "settings" | "arguments" => self.for_code().json(field),
            // The user names the keys inside these.
            "context" | "context_updates" | "inputs" | "data" => self.json(field),
            _ => self.record(field),
        })
    }

    /// Redacts a string or an object's keys, and leaves each field or item to `redact_field`.
    fn json_with(
        &self,
        value: &mut Value,
        redact_field: &dyn Fn(&mut Value, &str) -> bool,
    ) -> bool {
        let mut has_changed = false;
        match value {
            Value::String(text) => {
                if let Cow::Owned(clean) = self.text(text) {
                    (*text, has_changed) = (clean, true);
                }
            }
            Value::Array(items) => {
                for item in items {
                    has_changed |= redact_field(item, "");
                }
            }
            Value::Object(fields) => {
                has_changed = fields.keys().any(|key| matches!(self.text(key), Cow::Owned(_)));
                if has_changed {
                    let old = std::mem::take(fields).into_iter();
                    fields.extend(old.map(|(key, field)| (self.text(&key).into_owned(), field)));
                }
                for (name, field) in fields {
                    has_changed |= redact_field(field, name);
                }
            }
            _ => {}
        }
        has_changed
    }

    pub fn stream(&self) -> StreamRedactor {
        StreamRedactor { redactor: self.clone(), held: Vec::new() }
    }

    pub fn search(&self) -> SecretSearch {
        SecretSearch { matcher: self.matcher(), tail: Vec::new(), found: SecretCounts::new() }
    }
}

/// Redacts a stream of chunks, where a secret may span several chunks.
pub(crate) struct StreamRedactor {
    redactor: Redactor,
    held: Vec<u8>,
}

impl StreamRedactor {
    /// Adds a chunk, and returns the bytes that are safe to pass on.
    pub fn push<'a>(&mut self, chunk: &'a [u8]) -> Cow<'a, [u8]> {
        let Some(matcher) = self.redactor.matcher() else { return chunk.into() };
        let bytes: Cow<'a, [u8]> = match std::mem::take(&mut self.held).as_slice() {
            [] => chunk.into(),
            held => [held, chunk].concat().into(),
        };
        let (ranges, settled) = matcher.settled_ranges(&bytes, self.redactor.reach);
        if ranges.is_empty() && settled == bytes.len() {
            return bytes;
        }
        self.held = bytes[settled..].to_vec();
        with_masks(&bytes[..settled], &ranges).into()
    }

    /// Returns the bytes that were held back because a secret might have continued after them.
    pub fn finish(&mut self) -> Vec<u8> {
        let held = std::mem::take(&mut self.held);
        with_masks(&held, &self.redactor.ranges(&held))
    }
}

/// How often each secret occurs.
pub(crate) type SecretCounts = BTreeMap<Secret, usize>;

/// Counts the strict secrets in a stream of any length.
pub(crate) struct SecretSearch {
    matcher: Option<Arc<Matcher>>,
    /// The end of the earlier chunks, where a secret may have started.
    tail: Vec<u8>,
    found: SecretCounts,
}

impl SecretSearch {
    pub fn push(&mut self, chunk: &[u8]) {
        let Some(matcher) = &self.matcher else { return };
        let searched = self.tail.len();
        self.tail.extend_from_slice(chunk);
        for (range, index) in matcher.strict.find(&self.tail) {
            if range.end > searched {
                *self.found.entry(matcher.secrets[index].clone()).or_default() += 1;
            }
        }
        self.tail.drain(..self.tail.len().saturating_sub(matcher.strict.longest));
    }

    /// Returns the counts, and starts on a new stream.
    pub fn finish(&mut self) -> SecretCounts {
        self.tail.clear();
        std::mem::take(&mut self.found)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn redactor() -> Redactor {
        Redactor::new([Secret::key("A_KEY", "sk-12345678"), Secret::key("B_KEY", "none")].concat())
    }

    #[test]
    fn a_secret_is_caught_however_the_stream_is_split() {
        let text =
            b"none sk-12345678sk-12345678 B_KEY = none B_KEY=nonesuch a://b:c1@d sk-123 a://b:c2@d";
        let clean = "none [redacted][redacted] B_KEY = [redacted] B_KEY=nonesuch \
                     a://b:[redacted]@d sk-123 a://b:[redacted]@d";
        for size in 1..text.len() {
            let (mut stream, mut search) = (redactor().stream(), redactor().search());
            let mut seen = Vec::new();
            for chunk in text.chunks(size) {
                seen.extend_from_slice(&stream.push(chunk));
                search.push(chunk);
            }
            seen.extend(stream.finish());
            assert_eq!(String::from_utf8_lossy(&seen), clean, "{size}");
            assert_eq!(search.finish().into_values().collect::<Vec<_>>(), [2], "{size}");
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
