//! Shows files with their secrets masked, and keeps a mask from replacing the value behind it.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde_json::Value;

use super::Folder;
use super::files::{lock_writes, read_whole, replace};
use crate::config::env_file;
use crate::model::{REDACTED, has_mask, merged, restore_values, with_masks};

/// A call's arguments may be a whole file, and each word in them is checked for a file's name.
const MAX_WORDS: usize = 10_000;

/// The latest content of each file with masked values that a step's calls might rewrite. `None`
/// until the step has searched for `.env*` files.
#[derive(Clone, Default)]
pub(crate) struct Originals(Arc<Mutex<Option<ContentByPath>>>);

type ContentByPath = BTreeMap<PathBuf, Vec<u8>>;

impl Originals {
    fn lock(&self) -> MutexGuard<'_, Option<BTreeMap<PathBuf, Vec<u8>>>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Whether a model sees the file with all its values masked, and not only the known secrets.
pub(super) fn hides_values(path: &Path) -> bool {
    env_file::is_env_file(path) && !env_file::is_template(path)
}

impl Folder {
    /// Each way in which a model may have seen the file masked. The last is how `read-file` shows it.
    fn views(&self, real: &Path, name: &str, content: &[u8]) -> Vec<Vec<Range<usize>>> {
        let mut views = vec![self.redactor.ranges(content)];
        if hides_values(real) || hides_values(name.as_ref()) {
            views.push(merged([views[0].clone(), env_file::hidden_ranges(content)].concat()));
        }
        views
    }

    /// The file in each of its views, starting with that of `read-file`.
    pub(super) fn masked_versions(&self, real: &Path, name: &str, content: &[u8]) -> Vec<Vec<u8>> {
        self.views(real, name, content)
            .iter()
            .rev()
            .map(|ranges| with_masks(content, ranges))
            .collect()
    }

    /// The file as `read-file` and `search-code` show it.
    pub(super) fn read_masked(&self, real: &Path, name: &str) -> Result<Vec<u8>, String> {
        Ok(self.masked_versions(real, name, &read_whole(real, name)?).swap_remove(0))
    }

    /// Writes what a model has written, with the real values in place of its masks. Refuses if that
    /// would lose a value. Returns a note for the model if a mask is left.
    pub(super) fn write_unmasked(
        &self,
        real: &Path,
        name: &str,
        new: &[u8],
    ) -> Result<String, String> {
        if !has_mask(new) {
            return replace(real, name, new).map(|()| String::new());
        }
        let remembered = || self.originals.lock().as_ref()?.get(real).cloned();
        let old = match real.exists() {
            true => read_whole(real, name)?,
            false => remembered().unwrap_or_default(),
        };
        let restored = restore_values(&old, &self.views(real, name, &old), new);
        let note = match restored.unknown_mask {
            Some(line) if restored.lacks_a_value => {
                return Err(format!(
                    "`{name}` was not changed: it is unclear which value the {REDACTED} in line \
                     {line} stands for, and writing it would lose a secret. Use `edit-file` on the \
                     text around the masks."
                ));
            }
            Some(line) => format!(" Line {line} has the text {REDACTED}, and no secret behind it."),
            None => String::new(),
        };
        replace(real, name, &restored.content).map(|()| note)
    }

    /// Remembers the `.env*` files before a process may write. If `arguments` have a mask, also
    /// remembers the files that they name.
    pub async fn remember_masked_files(&self, arguments: &Value) {
        let (folder, arguments) = (self.clone(), arguments.to_string());
        let _ = tokio::task::spawn_blocking(move || folder.remember(&arguments)).await;
    }

    /// The names of the remembered `.env*` files that hold a secret.
    pub fn secret_file_names(&self) -> Vec<String> {
        let originals = self.originals.lock();
        let files =
            originals.iter().flatten().filter(|(_, text)| !self.redactor.ranges(text).is_empty());
        let names = files.filter_map(|(path, _)| path.file_name()?.to_str());
        let mut names: Vec<_> =
            names.filter(|name| name.starts_with(".env")).map(str::to_owned).collect();
        names.sort();
        names.dedup();
        names
    }

    fn remember(&self, arguments: &str) {
        let known = self.originals.lock().as_ref().map(|it| it.keys().cloned().collect());
        let mut paths: Vec<PathBuf> = known.unwrap_or_else(|| env_file::find(&self.cwd));
        if has_mask(arguments.as_bytes()) {
            paths.extend(self.files_named_in(arguments));
        }
        let mut originals = self.originals.lock();
        let originals = originals.get_or_insert_default();
        for path in paths {
            if let Ok(content) = read_whole(&path, "")
                && (hides_values(&path) || !self.redactor.ranges(&content).is_empty())
                // A file that was emptied is often written again by the next call.
                && !(content.is_empty() && originals.contains_key(&path))
            {
                originals.insert(path, content);
            } else if path.metadata().is_ok_and(|it| it.len() > 0) {
                originals.remove(&path);
            }
        }
    }

    /// The files that JSON arguments name, also from a folder that they name, as after `cd`.
    fn files_named_in(&self, arguments: &str) -> Vec<PathBuf> {
        let text = arguments.replace("\\n", "\n").replace('\\', "");
        let bare = text.split(|c: char| c.is_whitespace() || "\"'<>|;&()=,".contains(c));
        let quoted = text.split(['"', '\'', '\n']);
        let mut words: Vec<_> = bare.chain(quoted).filter(|word| !word.is_empty()).collect();
        words.truncate(MAX_WORDS);
        words.sort_unstable();
        words.dedup();
        let folders = words.iter().map(|word| self.cwd.join(word)).filter(|path| path.is_dir());
        let folders: Vec<_> = [self.cwd.clone()].into_iter().chain(folders.take(16)).collect();
        let paths = folders.iter().flat_map(|folder| words.iter().map(|word| folder.join(word)));
        let files = paths.filter(|path| path.is_file());
        files.filter_map(|path| self.resolve(path.to_str()?).ok()).collect()
    }

    /// Puts the real values back in the remembered files that a process has written masks to.
    /// Returns a note for each.
    pub async fn restore_masked_files(&self) -> Vec<String> {
        if self.originals.lock().as_ref().is_none_or(BTreeMap::is_empty) {
            return Vec::new();
        }
        let folder = self.clone();
        let restore_all = move || {
            let _guard = lock_writes();
            let originals = folder.originals.lock();
            let all = originals.iter().flatten();
            all.filter_map(|(path, old)| folder.restore_file(path, old)).collect::<Vec<_>>()
        };
        tokio::task::spawn_blocking(restore_all).await.unwrap_or_default()
    }

    fn restore_file(&self, path: &Path, old: &[u8]) -> Option<String> {
        let name = self.relative_to_cwd(path);
        // A process may have left a link here, and Orchestra writes outside the sandbox.
        let real = self.resolve_for_writing(path.to_str()?).ok()?;
        let new = read_whole(&real, &name).ok().filter(|new| new != old && has_mask(new))?;
        let restored = restore_values(old, &self.views(&real, &name, old), &new);
        let (content, note) = if restored.unknown_mask.is_some() && restored.lacks_a_value {
            (
                old,
                format!(
                    "the change to {name} was undone, because its {REDACTED} replaced a secret"
                ),
            )
        } else if restored.content != new {
            (
                &restored.content[..],
                format!("the real values are back in {name}, in place of {REDACTED}"),
            )
        } else {
            return None;
        };
        Some(replace(&real, &name, content).err().unwrap_or(note))
    }
}
