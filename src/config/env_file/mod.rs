//! Finds and reads `.env` files. Errors never quote a file, because it holds secrets.

mod syntax;
mod values;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::path::{Path, PathBuf};

use syntax::Entry;
pub(crate) use syntax::hidden_ranges;

use super::{BadInput, files};
use crate::lang::MAX_SOURCE_BYTES;
use crate::model::{Secrecy, Secret, merged, with_masks};

/// The search for a project's files goes level by level, and stops after this many folders.
const MAX_SEARCHED_FOLDERS: usize = 10_000;
/// Folders of other people's code, and of build output.
const SKIPPED_FOLDERS: [&str; 10] = [
    ".cache",
    ".git",
    ".next",
    ".orchestra",
    ".venv",
    "__pycache__",
    "node_modules",
    "site-packages",
    "target",
    "vendor",
];
const TEMPLATE_WORDS: [&str; 5] = ["example", "sample", "template", "dist", "defaults"];

fn name_of(path: &Path) -> String {
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

/// Whether the file is named `.env*` or `*.env`.
pub(crate) fn is_env_file(path: &Path) -> bool {
    let name = name_of(path);
    name.starts_with(".env") || name.ends_with(".env")
}

/// Whether the file is one like `.env.example`, which is meant to be published.
pub(crate) fn is_template(path: &Path) -> bool {
    name_of(path).split(['.', '-', '_']).any(|word| TEMPLATE_WORDS.contains(&word))
}

/// The `.env*` files in `root` and below it, whether git ignores them or not.
pub(crate) fn find(root: &Path) -> Vec<PathBuf> {
    let (mut found, mut folders) = (Vec::new(), VecDeque::from([root.to_owned()]));
    for _ in 0..MAX_SEARCHED_FOLDERS {
        let Some(folder) = folders.pop_front() else { break };
        for entry in folder.read_dir().into_iter().flatten().flatten() {
            let name = entry.file_name();
            if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
                if !SKIPPED_FOLDERS.iter().any(|skipped| name == *skipped) {
                    folders.push_back(entry.path());
                }
            } else if is_env_file(name.as_ref()) && entry.path().is_file() {
                found.push(entry.path());
            }
        }
    }
    found.sort();
    found
}

pub(super) struct EnvFile {
    path: PathBuf,
    /// The file's bytes, as UTF-8 if it has a byte order mark.
    text: Vec<u8>,
    entries: Vec<Entry>,
    /// The value of each entry. `None` if the references expand too far.
    values: Option<Vec<String>>,
    is_too_large: bool,
    /// The file had NUL bytes, as UTF-16 with no byte order mark does.
    had_zeros: bool,
}

impl EnvFile {
    pub fn read(path: &Path) -> Result<Self, BadInput> {
        let mut text = files::read_bytes(path, MAX_SOURCE_BYTES)?;
        let is_too_large = text.len() as u64 > MAX_SOURCE_BYTES;
        if matches!(text[..], [0xFF, 0xFE, ..] | [0xFE, 0xFF, ..]) {
            text = encoding_rs::UTF_8.decode(&text).0.into_owned().into();
        }
        let had_zeros = text.contains(&0);
        text.retain(|byte| *byte != 0);
        let entries = syntax::entries(&text);
        let values = values::resolve(&text, &entries);
        Ok(Self { path: path.to_owned(), text, entries, values, is_too_large, had_zeros })
    }

    /// Every name with each way to read its value, including those in comments.
    pub fn all_values(&self) -> BTreeSet<(&str, String)> {
        let mut all = BTreeSet::new();
        for (index, entry) in self.entries.iter().enumerate() {
            let written = values::written(&self.text, entry);
            if entry.is_malformed {
                let before_quote = written.split(['"', '\'', '`']).next().unwrap_or_default();
                all.insert((entry.name.as_str(), before_quote.to_owned()));
            }
            // A value that is only a reference is no secret as it is written.
            let resolved = self.values.as_ref().map(|values| values[index].clone());
            let is_reference = written.starts_with('$') && resolved.as_ref() != Some(&written);
            let readings = resolved.into_iter().chain((!is_reference).then_some(written));
            all.extend(readings.map(|value| (entry.name.as_str(), value)));
        }
        all
    }

    /// The values of the `wanted` variables. Other entries may be malformed, because they belong to
    /// other programs.
    pub fn wanted_values(&self, wanted: &BTreeSet<&str>) -> Result<Vec<(&str, &str)>, BadInput> {
        let file = self.path.display();
        if self.is_too_large {
            let fix = "remove what is not a variable from it";
            return Err(BadInput::new(format!("{file} is larger than 16 MiB"), fix));
        }
        let Some(values) = &self.values else {
            let limit = values::MAX_EXPANSION_BYTES >> 20;
            let message = format!("the `$NAME`s in {file} stand for more than {limit} MiB");
            return Err(BadInput::new(message, "move the long values to files of their own"));
        };
        let mut latest = BTreeMap::new();
        for (entry, value) in self.entries.iter().zip(values) {
            if entry.is_active && wanted.contains(entry.name.as_str()) {
                latest.insert(entry.name.as_str(), (entry, value.as_str()));
            }
        }
        for (name, (entry, _)) in &latest {
            let is_utf_8 = std::str::from_utf8(&self.text[entry.value.clone()]).is_ok();
            let (problem, fix) = if self.had_zeros || !is_utf_8 {
                ("is neither UTF-8 nor UTF-16 with a BOM", "save the file as UTF-8")
            } else if entry.is_malformed {
                (
                    "cannot be read",
                    "write it as NAME=value or NAME=\"value\", with no unmatched quote",
                )
            } else {
                continue;
            };
            return Err(BadInput::new(format!("{file}:{}: {name} {problem}", entry.line), fix));
        }
        Ok(latest.into_iter().map(|(name, (_, value))| (name, value)).collect())
    }
}

/// The secrets in a file that supplies no key. A file that cannot be read has none.
pub(crate) fn secrets_in(path: &Path) -> Vec<Secret> {
    let Some(Ok(file)) = path.is_file().then(|| EnvFile::read(path)) else { return Vec::new() };
    let values = file.all_values().into_iter();
    let mut secrets: Vec<_> =
        values.flat_map(|(name, value)| Secret::in_variable(name, &value, false)).collect();
    if is_template(path) {
        for secret in &mut secrets {
            secret.secrecy = Secrecy::Placeholder;
        }
    }
    secrets
}

/// Masks the values of `.env*` files in a git patch, which may show values that no file has now.
pub(crate) fn mask_patch(patch: &str) -> String {
    let (mut lines, mut is_hidden, mut is_in_hunk) = (Vec::new(), false, false);
    for line in patch.split('\n') {
        if line.starts_with("diff --git ") {
            let path = Path::new(line.trim_end_matches('"'));
            (is_hidden, is_in_hunk) = (is_env_file(path) && !is_template(path), false);
        }
        match line.split_at_checked(1) {
            _ if !is_hidden => lines.push(line.to_owned()),
            // Git quotes an earlier line after a hunk's position.
            Some(("@", _)) => {
                is_in_hunk = true;
                lines.push(line.split_inclusive("@@").take(2).collect());
            }
            Some((sign @ ("+" | "-" | " "), text)) if is_in_hunk => {
                let masked = with_masks(text.as_bytes(), &merged(hidden_ranges(text.as_bytes())));
                lines.push(format!("{sign}{}", String::from_utf8_lossy(&masked)));
            }
            _ => lines.push(line.to_owned()),
        }
    }
    lines.join("\n")
}
