//! Reads the hooks and the configuration files of git folders.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::git::disk::{self, Stamp};
use crate::git::worktree::CREATED_MARKER;

const MAX_FILE_BYTES: u64 = 256 << 20;
/// A file that changed this recently could change again within one tick of the file system's clock,
/// so its stamp proves nothing.
const CLOCK_TICK: Duration = Duration::from_secs(2);

/// `commondir` is among these because it makes git read another folder's hooks and configuration.
const REPOSITORY_FILES: &[&str] = &["config", "config.worktree", "commondir", "hooks"];
const WORKTREE_FILES: &[&str] = &["config.worktree"];

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum GuardedEntry {
    Folder {
        mode: u32,
    },
    File {
        mode: u32,
        bytes: Arc<Vec<u8>>,
    },
    Link(OsString),
    /// A pipe, or a file that is unreadable or too large.
    Other,
}

/// The entries of one git folder, by their path in it. A folder sorts before what it holds.
pub(super) type GuardedEntries = BTreeMap<OsString, GuardedEntry>;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Listing {
    pub git_folders: BTreeMap<OsString, GuardedEntries>,
    /// Each watched `.git` that is a file or a link, and so sends git to another folder.
    pub pointers: BTreeMap<OsString, GuardedEntry>,
}

/// Makes listings, and reads a file again only if it may have changed.
pub(super) struct Scanner {
    known: HashMap<PathBuf, (Stamp, GuardedEntry)>,
    /// The repositories are the run's own. A worktree that Orchestra is still making is left out,
    /// since the settings of its submodules are half written.
    is_for_own_repositories: bool,
}

impl Scanner {
    pub fn new(is_for_own_repositories: bool) -> Self {
        Self { known: HashMap::new(), is_for_own_repositories }
    }

    /// Lists these git folders, with their worktrees and submodules.
    pub fn scan(&mut self, watched: &[OsString]) -> Listing {
        let mut listing = Listing::default();
        for path in watched.iter().map(Path::new) {
            match path.symlink_metadata() {
                Ok(metadata) if metadata.is_dir() => self.add_repository(path, true, &mut listing),
                Ok(metadata) => {
                    listing.pointers.insert(path.into(), self.read(path, &metadata));
                }
                Err(_) => {}
            }
        }
        listing
    }

    /// The sample hooks of submodules are left out: they never run, and there may be hundreds.
    fn add_repository(&mut self, folder: &Path, has_samples: bool, listing: &mut Listing) {
        self.add_git_folder(folder, REPOSITORY_FILES, has_samples, listing);
        let worktrees = folder.join("worktrees");
        if !disk::is_folder(&worktrees) {
            return;
        }
        for entry in disk::entries(&worktrees) {
            let is_made =
                !self.is_for_own_repositories || entry.path().join(CREATED_MARKER).exists();
            if is_made && entry.file_type().is_ok_and(|it| it.is_dir()) {
                self.add_git_folder(&entry.path(), WORKTREE_FILES, false, listing);
            }
        }
    }

    fn add_git_folder(
        &mut self,
        folder: &Path,
        names: &[&str],
        has_samples: bool,
        listing: &mut Listing,
    ) {
        let mut entries = GuardedEntries::new();
        // Nothing could be put back in a git folder that has been made read-only.
        if let Ok(metadata) = folder.symlink_metadata() {
            entries.insert(OsString::new(), self.read(folder, &metadata));
        }
        let mut pending: Vec<_> = names.iter().map(PathBuf::from).collect();
        while let Some(name) = pending.pop() {
            let path = folder.join(&name);
            let Ok(metadata) = path.symlink_metadata() else { continue };
            if metadata.is_dir() {
                let inside = disk::entries(&path).map(|it| name.join(it.file_name()));
                pending.extend(inside.filter(|it| has_samples || !is_sample(it)));
            }
            entries.insert(name.into(), self.read(&path, &metadata));
        }
        listing.git_folders.insert(folder.into(), entries);
        for submodule in disk::submodule_folders(folder) {
            self.add_repository(&submodule, false, listing);
        }
    }

    fn read(&mut self, path: &Path, metadata: &Metadata) -> GuardedEntry {
        let (mode, stamp) = (metadata.mode() & 0o7777, disk::stamp(metadata));
        if metadata.is_dir() {
            return GuardedEntry::Folder { mode };
        } else if metadata.is_symlink() {
            return path
                .read_link()
                .map_or(GuardedEntry::Other, |target| GuardedEntry::Link(target.into()));
        } else if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
            return GuardedEntry::Other;
        } else if let Some((_, entry)) = self.known.get(path).filter(|(known, _)| *known == stamp) {
            return entry.clone();
        }
        let Ok(bytes) = fs::read(path) else { return GuardedEntry::Other };
        let entry = GuardedEntry::File { mode, bytes: Arc::new(bytes) };
        if disk::changed_at(metadata).elapsed().is_ok_and(|age| age > CLOCK_TICK) {
            self.known.insert(path.to_owned(), (stamp, entry.clone()));
        }
        entry
    }
}

pub(super) fn is_sample(name: &Path) -> bool {
    name.extension().is_some_and(|it| it == "sample")
}

/// An entry that differs between two listings.
pub(super) struct ChangedEntry<'a> {
    pub git_folder: &'a Path,
    /// The path in `git_folder`. It is empty for a pointer, and for the folder itself.
    pub name: &'a Path,
    pub before: Option<&'a GuardedEntry>,
    pub now: Option<&'a GuardedEntry>,
    /// The git folder is not in the earlier listing.
    pub is_in_new_folder: bool,
}

impl ChangedEntry<'_> {
    pub fn path(&self) -> PathBuf {
        self.git_folder.iter().chain(self.name).collect()
    }
}

impl Listing {
    /// What differs from `before`. A git folder or a pointer that is gone is no change: it runs
    /// nothing, and `undo` brings it back.
    pub fn changes_since<'a>(&'a self, before: &'a Self) -> Vec<ChangedEntry<'a>> {
        let mut changes = Vec::new();
        for (path, now) in &self.pointers {
            let (before, now) = (before.pointers.get(path), Some(now));
            if before != now {
                let (git_folder, name) = (Path::new(path), Path::new(""));
                changes.push(ChangedEntry {
                    git_folder,
                    name,
                    before,
                    now,
                    is_in_new_folder: false,
                });
            }
        }
        for (folder, entries) in &self.git_folders {
            let old = before.git_folders.get(folder);
            let gone = old.into_iter().flatten().filter(|(name, _)| !entries.contains_key(*name));
            let mut names: Vec<_> = entries.iter().chain(gone).map(|(name, _)| name).collect();
            names.sort();
            for name in names {
                let (before, now) = (old.and_then(|it| it.get(name)), entries.get(name));
                if before != now {
                    changes.push(ChangedEntry {
                        git_folder: Path::new(folder),
                        name: Path::new(name),
                        before,
                        now,
                        is_in_new_folder: old.is_none(),
                    });
                }
            }
        }
        changes
    }
}
