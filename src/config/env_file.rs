//! Reads a `.env` file. Errors never quote the file, because it holds secrets.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::{BadInput, files};
use crate::lang::MAX_SOURCE_BYTES;

type Values = BTreeMap<String, String>;

/// The limit on the total size that the file's `$NAME` references expand to.
const MAX_EXPANSION_BYTES: usize = 128 * 1024 * 1024;

/// The characters that decoding leaves where the file is in an unsupported encoding.
const UNDECODABLE: [char; 2] = [char::REPLACEMENT_CHARACTER, '\0'];

/// Returns the values of the `wanted` variables. Other entries may be malformed, because they
/// belong to other programs, which have other rules.
pub(super) fn read(path: &Path, wanted: &BTreeSet<&str>) -> Result<Values, BadInput> {
    let bytes = files::read_bytes(path, MAX_SOURCE_BYTES)?;
    if bytes.len() as u64 > MAX_SOURCE_BYTES {
        return Err(BadInput::new(
            format!("{} is larger than 16 MiB", path.display()),
            "remove what is not a variable from it",
        ));
    }
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    // `dotenvy` ends a line only at `\n`, and rejects a last line that ends with a space.
    let text = text.replace("\r\n", "\n").replace('\r', "\n") + "\n";
    let Some(mut values) = parse(&text) else {
        let (file, limit) = (path.display(), MAX_EXPANSION_BYTES >> 20);
        let message = format!("the `$NAME`s in {file} stand for more than {limit} MiB");
        return Err(BadInput::new(message, "move the long values to files of their own"));
    };
    values.retain(|name, _| wanted.contains(name.as_str()));
    check_wanted_lines(path, &text, wanted, &values)?;
    Ok(values)
}

/// Fails at the first line that assigns a wanted variable and did not give a usable value.
fn check_wanted_lines(
    path: &Path,
    text: &str,
    wanted: &BTreeSet<&str>,
    values: &Values,
) -> Result<(), BadInput> {
    for (line, number) in text.lines().map(str::trim).zip(1..) {
        let name = line.split_once('=').and_then(|(left, _)| left.split_whitespace().last());
        let name = name.unwrap_or_default().replace(UNDECODABLE, "");
        if line.starts_with('#') || !wanted.contains(name.as_str()) {
            continue;
        }
        let value = values.get(&name).map(String::as_str);
        let (problem, fix) = if value.unwrap_or(line).contains(UNDECODABLE) {
            ("is neither UTF-8 nor UTF-16 with a BOM", "save the file as UTF-8")
        } else if value.is_none() {
            (
                "cannot be read",
                "write it as NAME=value, in quotes if it has spaces, and remove any unmatched \
                 quote from this line and those above it",
            )
        } else {
            continue;
        };
        return Err(BadInput::new(format!("{}:{number}: {name} {problem}", path.display()), fix));
    }
    Ok(())
}

/// Returns the well-formed entries, or `None` if they could expand past the limit. Each value may
/// repeat earlier ones, so a small file can otherwise fill the memory.
fn parse(text: &str) -> Option<Values> {
    let mut reference_counts = BTreeMap::new();
    for reference in text.split('$').skip(1) {
        *reference_counts.entry(stem(reference.trim_start_matches('{'))).or_insert(0_usize) += 1;
    }
    let mut remaining_bytes = MAX_EXPANSION_BYTES;
    let mut values = Values::new();
    for (name, value) in dotenvy::from_read_iter(text.as_bytes()).flatten() {
        let references = reference_counts.get(stem(&name)).unwrap_or(&0);
        remaining_bytes = remaining_bytes.checked_sub(references.saturating_mul(value.len()))?;
        values.insert(name, value);
    }
    Some(values)
}

/// `dotenvy` ends a bare `$NAME` even at `_`, so names that start alike are counted together.
fn stem(name: &str) -> &str {
    name.split(|c: char| !c.is_alphanumeric()).next().unwrap_or_default()
}
