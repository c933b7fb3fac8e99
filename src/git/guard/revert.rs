//! Puts changed hooks and configuration files back, and saves the changed versions.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use super::Baseline;
use super::listing::{ChangedEntry, GuardedEntry, Listing, Scanner, is_sample};
use super::settings::{self, Filtered, Rules};
use crate::git::{Git, disk};
use crate::model::text;

/// Restoring a folder's permissions, or a folder in place of a link, can reveal further changes.
const MAX_PASSES: usize = 3;
const MAX_LIST_CHARS: usize = 600;

pub(super) struct Reverter<'a> {
    git: &'a Git,
    /// The run's private folder.
    run_folder: &'a Path,
    is_authors_change: bool,
    /// Where the changed versions are saved, once there is one.
    saved_in: Option<PathBuf>,
    reverted: BTreeSet<String>,
    failures: BTreeSet<String>,
}

impl<'a> Reverter<'a> {
    pub fn new(git: &'a Git, run_folder: &'a Path, is_authors_change: bool) -> Self {
        let (saved_in, reverted, failures) = Default::default();
        Self { git, run_folder, is_authors_change, saved_in, reverted, failures }
    }

    /// Reverts the changes that `is_selected` accepts. Returns what is on disk afterwards.
    pub async fn revert(
        &mut self,
        baseline: &Baseline,
        scanner: &mut Scanner,
        is_selected: impl Fn(&Path) -> bool,
    ) -> Listing {
        let mut now = scanner.scan(&baseline.watched);
        // What this reverts looks newer afterwards, so the first pass selects for all of them.
        let mut left_alone = BTreeSet::new();
        for pass in 0..MAX_PASSES {
            let mut changes = now.changes_since(&baseline.listing);
            if pass == 0 {
                left_alone
                    .extend(changes.iter().map(ChangedEntry::path).filter(|it| !is_selected(it)));
            }
            changes.retain(|it| !left_alone.contains(&it.path()));
            let mut has_written = false;
            for change in &changes {
                match self.revert_one(change, &baseline.watched).await {
                    Ok(is_written) => has_written |= is_written,
                    Err(error) => {
                        self.failures.insert(format!("{}: {error}", change.path().display()));
                    }
                }
            }
            if !has_written {
                break;
            }
            now = scanner.scan(&baseline.watched);
        }
        now
    }

    /// Returns false if the change may stay.
    async fn revert_one(
        &mut self,
        change: &ChangedEntry<'_>,
        watched: &[OsString],
    ) -> io::Result<bool> {
        let path = change.path();
        let is_config = ["config", "config.worktree"].iter().any(|it| change.name == Path::new(it));
        let mut wanted = change.before.cloned();
        let shown = short_name(&path, watched);
        let mut description = shown.display().to_string();
        match (change.before, change.now) {
            (Some(GuardedEntry::Other), _) => return Ok(false),
            (None, Some(GuardedEntry::Folder { .. }))
                if matches!(change.name.to_str(), Some("" | "hooks")) =>
            {
                return Ok(false);
            }
            (None, Some(GuardedEntry::File { .. })) if is_sample(change.name) => return Ok(false),
            (None | Some(GuardedEntry::File { .. }), Some(GuardedEntry::File { mode, bytes }))
                if is_config =>
            {
                let (old_mode, old_bytes) = match change.before {
                    Some(GuardedEntry::File { mode, bytes }) => (*mode, bytes.as_slice()),
                    _ => (*mode, &[][..]),
                };
                // A file that git cannot parse is reverted whole.
                if let Some(filtered) = self.filter(change, [old_bytes, bytes.as_slice()]).await {
                    let Some(bytes) = filtered.bytes else { return Ok(false) };
                    if !bytes.is_empty() {
                        wanted = Some(GuardedEntry::File { mode: old_mode, bytes: bytes.into() });
                    }
                    if !filtered.reverted.is_empty() {
                        let keys = Vec::from_iter(filtered.reverted).join(", ");
                        description = format!("{description} ({keys})");
                    }
                }
            }
            _ => {}
        }
        // An earlier change may have replaced a folder above this entry.
        let is_gone = wanted.is_none() && !disk::exists(&path);
        if is_gone || wanted.as_ref() == change.now {
            return Ok(false);
        }
        self.replace(&path, shown, change.now, wanted.as_ref())?;
        if !is_sample(change.name) {
            self.reverted.insert(description);
        }
        Ok(true)
    }

    async fn filter(&self, change: &ChangedEntry<'_>, versions: [&[u8]; 2]) -> Option<Filtered> {
        let scratch = tempfile::tempdir_in(self.run_folder).ok()?;
        let rules = Rules {
            git_folder: change.git_folder,
            is_new_folder: change.is_in_new_folder,
            is_authors_change: self.is_authors_change,
        };
        settings::filter(self.git, &scratch.path().join("config"), versions, &rules).await.ok()
    }

    fn replace(
        &mut self,
        path: &Path,
        name: &Path,
        now: Option<&GuardedEntry>,
        wanted: Option<&GuardedEntry>,
    ) -> io::Result<()> {
        match (now, wanted) {
            (None, _) | (Some(GuardedEntry::Folder { .. }), Some(GuardedEntry::Folder { .. })) => {}
            // The file stays until the other replaces it, since git may be reading it.
            (Some(GuardedEntry::File { .. }), Some(GuardedEntry::File { .. })) => {
                disk::copy(path, &self.saved_path(name)?)?;
            }
            (Some(_), _) => disk::move_to(path, &self.saved_path(name)?)?,
        }
        match wanted {
            Some(GuardedEntry::Folder { mode }) => {
                fs::create_dir_all(path)?;
                fs::set_permissions(path, Permissions::from_mode(*mode))
            }
            Some(GuardedEntry::File { mode, bytes }) => disk::write(path, bytes, *mode),
            Some(GuardedEntry::Link(target)) => std::os::unix::fs::symlink(target, path),
            Some(GuardedEntry::Other) | None => Ok(()),
        }
    }

    fn saved_path(&mut self, name: &Path) -> io::Result<PathBuf> {
        let folder = match self.saved_in.take() {
            Some(folder) => folder,
            None => disk::create_numbered(&self.run_folder.join("reverted"))?,
        };
        Ok(self.saved_in.insert(folder).join(name))
    }

    /// Says what was reverted, and what could not be. `when` says when it had changed.
    pub fn report(self, when: &str) -> Vec<String> {
        let list = |items: BTreeSet<String>| {
            text::one_line(&Vec::from_iter(items).join(", "), MAX_LIST_CHARS)
        };
        let mut messages = Vec::new();
        if !self.reverted.is_empty() {
            let saved = self.saved_in.map(|it| format!("; the changes are in {}", it.display()));
            messages.push(format!(
                "reverted what changed in git's hooks and configuration {when}: {}{}",
                list(self.reverted),
                saved.unwrap_or_default()
            ));
        }
        if !self.failures.is_empty() {
            messages.push(format!(
                "cannot revert what changed in git's hooks and configuration {when}, so check it \
                 before you run git: {}",
                list(self.failures)
            ));
        }
        messages
    }
}

/// The path as the user knows it, such as `.git/hooks/pre-commit`. It is never absolute.
fn short_name<'a>(path: &'a Path, watched: &[OsString]) -> &'a Path {
    let project = watched.first().and_then(|it| Path::new(it).parent());
    let mut bases = project.into_iter().chain([Path::new("/")]);
    bases.find_map(|base| path.strip_prefix(base).ok()).unwrap_or(path)
}
