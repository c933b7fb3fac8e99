//! Reads a `.env`. No error quotes it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{BadInput, files};
use crate::lang::{self, MAX_SOURCE_BYTES};

type Entries = BTreeMap<String, String>;

/// What all its `$NAME`s may stand for.
const MAX_EXPANSION: usize = 128 * 1024 * 1024;

/// Only the wanted entries must be readable: the rest belong to other programs, with other rules.
pub(super) fn read(path: &Path, wanted: &BTreeSet<&str>) -> Result<Entries, BadInput> {
    let too_large = || {
        let (file, limit) = (path.display(), MAX_EXPANSION >> 20);
        let message = format!("the `$NAME`s in {file} stand for more than {limit} MiB");
        BadInput::new(message, "move the long values to files of their own")
    };
    let bytes = files::read_bytes(path, MAX_SOURCE_BYTES)?;
    let text = lang::decode(bytes.clone()).unwrap_or_else(|_| legible(&bytes));
    let mut values = entries(&text).ok_or_else(too_large)?;
    // A stray quote on another program's line swallows those after it, so look at each one alone.
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        let name = line.split_once('=').and_then(|(left, _)| left.split_whitespace().last());
        let name = name.unwrap_or_default().replace(char::REPLACEMENT_CHARACTER, "");
        if line.starts_with('#') || !wanted.contains(&*name) {
            continue;
        }
        let unreadable = |why: &str, fix: &str| {
            BadInput::new(format!("{}:{number}: {name} {why}", path.display()), fix)
        };
        let alone = |line: &str| entries(line)?.remove(&name);
        // `dotenvy` takes a quote in a comment for the start of a string, if two spaces precede it.
        let value = (values.remove(&name))
            .or_else(|| alone(line))
            .or_else(|| alone(line.split_once(" #")?.0.trim_end()));
        let is_garbled = value.as_deref().unwrap_or(line).contains(char::REPLACEMENT_CHARACTER);
        if is_garbled {
            return Err(unreadable(
                "is neither UTF-8 nor UTF-16 with a BOM",
                "save the file as UTF-8",
            ));
        }
        let value = value.ok_or_else(|| {
            unreadable("cannot be read", "write it as NAME=value, in quotes if it has spaces")
        })?;
        values.insert(name, value);
    }
    values.retain(|name, _| wanted.contains(name.as_str()));
    Ok(values)
}

/// With a mark in place of each byte that is not text.
fn legible(bytes: &[u8]) -> String {
    let marked = String::from_utf8_lossy(bytes).replace('\0', "\u{FFFD}");
    lang::decode(marked.into()).unwrap_or_default()
}

/// `None` if the values could grow past the limit, as each may repeat those before it.
fn entries(text: &str) -> Option<Entries> {
    let mut uses = BTreeMap::new();
    for reference in text.split('$').skip(1) {
        *uses.entry(stem(reference.trim_start_matches('{'))).or_insert(0_usize) += 1;
    }
    let mut left = MAX_EXPANSION;
    let charge = |(name, value): (String, String)| {
        let uses = uses.get(stem(&name)).unwrap_or(&0);
        left = left.checked_sub(uses.saturating_mul(value.len()))?;
        Some((name, value))
    };
    dotenvy::from_read_iter(text.as_bytes()).flatten().map(charge).collect()
}

/// `dotenvy` ends a bare `$NAME` even at `_`, so names that start alike are counted together.
fn stem(name: &str) -> &str {
    name.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default()
}
