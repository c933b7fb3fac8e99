//! Finds secrets in bytes, in time that does not grow with the number of secrets.

use std::collections::BTreeMap;
use std::ops::Range;

use aho_corasick::{AhoCorasick, MatchKind};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};

use super::{MIN_SECRET_BYTES, Secrecy, Secret, merged, urls};

const URL_ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What may stand between a name and its value, as in `A=b`, `"A": "b"` and `'A' => 'b'`.
const SEPARATORS: &[u8] = b" \t=:>\"'\\";
const MAX_SEPARATOR_BYTES: usize = 64;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Reach {
    #[default]
    All,
    /// Only the values that are [strict](Secret::is_strict).
    Strict,
}

pub(super) struct Matcher {
    pub secrets: Vec<Secret>,
    pub strict: Patterns,
    generated: Patterns,
    /// The names of the placeholders. Each index is into `placeholders`.
    names: Patterns,
    placeholders: Vec<Vec<String>>,
}

/// The result of one pass over some bytes.
struct Scan {
    /// Each range to mask, after the position of the name or URL that it belongs to.
    found: Vec<(usize, Range<usize>)>,
    /// More input may change the result from this position on.
    settled: usize,
}

impl Matcher {
    pub fn new(mut secrets: Vec<Secret>) -> Self {
        secrets.sort();
        secrets.dedup();
        let (mut strict, mut generated) = (Vec::new(), Vec::new());
        let mut by_name = BTreeMap::<Vec<u8>, Vec<String>>::new();
        for (index, secret) in secrets.iter().enumerate() {
            let patterns = spellings(&secret.value).into_iter().map(|text| (text, index));
            if secret.is_strict() {
                strict.extend(patterns);
            } else if secret.secrecy == Secrecy::Generated && secret.value.len() >= MIN_SECRET_BYTES
            {
                generated.extend(patterns);
            } else if let Some(label) = &secret.label {
                by_name.entry(label.clone().into()).or_default().push(secret.value.clone());
            }
        }
        Self {
            secrets,
            strict: Patterns::new(strict),
            generated: Patterns::new(generated),
            names: Patterns::new(by_name.keys().cloned().zip(0..).collect()),
            placeholders: by_name.into_values().collect(),
        }
    }

    pub fn ranges(&self, bytes: &[u8], reach: Reach) -> Vec<Range<usize>> {
        merged(self.scan(bytes, reach).found.into_iter().map(|(_, range)| range).collect())
    }

    /// For a stream: the ranges in the part of `bytes` that more input cannot change, and the length
    /// of that part.
    pub fn settled_ranges(&self, bytes: &[u8], reach: Reach) -> (Vec<Range<usize>>, usize) {
        let Scan { mut found, mut settled } = self.scan(bytes, reach);
        for patterns in [&self.strict, &self.generated, &self.names] {
            settled = settled.min(patterns.unfinished_start(bytes));
        }
        found.sort_by_key(|(_, range)| range.end);
        while let Some((start, _)) = found.pop_if(|(_, range)| range.end > settled) {
            settled = settled.min(start);
        }
        (merged(found.into_iter().map(|(_, range)| range).collect()), settled)
    }

    fn scan(&self, bytes: &[u8], reach: Reach) -> Scan {
        let whole = |(range, _): (Range<usize>, usize)| (range.start, range);
        let mut scan =
            Scan { found: self.strict.find(bytes).map(whole).collect(), settled: bytes.len() };
        if reach == Reach::All {
            scan.found.extend(self.generated.find(bytes).map(whole));
            self.scan_placeholders(bytes, &mut scan);
            for url in urls::find(bytes) {
                if url.is_unfinished {
                    scan.settled = scan.settled.min(url.start);
                }
                scan.found.extend(url.passwords.into_iter().map(|range| (url.start, range)));
            }
            scan.settled = scan.settled.min(urls::unfinished_start(bytes));
        }
        scan
    }

    fn scan_placeholders(&self, bytes: &[u8], scan: &mut Scan) {
        for (name, index) in self.names.find(bytes) {
            let after_name = bytes[name.end..].iter().take(MAX_SEPARATOR_BYTES);
            let gap = after_name.take_while(|byte| SEPARATORS.contains(byte)).count();
            let (start, rest) = (name.end + gap, &bytes[name.end + gap..]);
            for value in self.placeholders[index].iter().map(String::as_bytes) {
                if value.starts_with(rest) {
                    scan.settled = scan.settled.min(name.start);
                }
                let continues = |next: &u8| next.is_ascii_alphanumeric() || b"_-".contains(next);
                if gap > 0
                    && rest.starts_with(value)
                    && !rest.get(value.len()).is_some_and(continues)
                {
                    scan.found.push((name.start, start..start + value.len()));
                }
            }
        }
    }
}

/// The value as it is, in JSON, in JSON within JSON, in a URL, in Latin-1 and in UTF-16.
fn spellings(value: &str) -> Vec<Vec<u8>> {
    let escaped = |text: &str| {
        let quoted = serde_json::Value::from(text).to_string();
        quoted[1..quoted.len() - 1].to_owned()
    };
    let mut all: Vec<Vec<u8>> = vec![
        value.into(),
        escaped(value).into(),
        escaped(&escaped(value)).into(),
        escaped(value).replace('/', "\\/").into(),
        utf8_percent_encode(value, URL_ESCAPED).to_string().into(),
    ];
    all.extend(value.chars().map(|c| u8::try_from(c).ok()).collect::<Option<Vec<u8>>>());
    // Without its last zero, little-endian text is also found in big-endian text.
    let mut wide: Vec<u8> = value.encode_utf16().flat_map(u16::to_le_bytes).collect();
    wide.pop_if(|last| *last == 0);
    all.push(wide);
    all
}

/// A set of byte strings, each with an index that means something to the caller.
pub(super) struct Patterns {
    /// Sorted, for [`Self::unfinished_start`].
    texts: Vec<(Vec<u8>, usize)>,
    finder: Option<AhoCorasick>,
    pub longest: usize,
}

impl Patterns {
    fn new(mut texts: Vec<(Vec<u8>, usize)>) -> Self {
        texts.sort();
        texts.dedup_by(|later, earlier| later.0 == earlier.0);
        let longest = texts.iter().map(|(text, _)| text.len()).max().unwrap_or(0);
        let mut builder = AhoCorasick::builder();
        builder.match_kind(MatchKind::LeftmostLongest);
        // Building fails only with more than two billion states.
        let finder = match texts.as_slice() {
            [] => None,
            texts => builder.build(texts.iter().map(|(text, _)| text)).ok(),
        };
        Self { texts, finder, longest }
    }

    pub fn find(&self, bytes: &[u8]) -> impl Iterator<Item = (Range<usize>, usize)> {
        let all = self.finder.iter().flat_map(move |finder| finder.find_iter(bytes));
        all.map(|found| (found.range(), self.texts[found.pattern().as_usize()].1))
    }

    /// Where the longest end of `bytes` that could be the start of a pattern begins.
    fn unfinished_start(&self, bytes: &[u8]) -> usize {
        let begins_a_pattern = |start: &usize| {
            let tail = &bytes[*start..];
            let next = self.texts.partition_point(|(text, _)| text.as_slice() <= tail);
            self.texts.get(next).is_some_and(|(text, _)| text.starts_with(tail))
        };
        let mut starts = bytes.len().saturating_sub(self.longest)..bytes.len();
        starts.find(begins_a_pattern).unwrap_or(bytes.len())
    }
}
