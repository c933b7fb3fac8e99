//! The backup of one git folder: its objects, and a copy of the rest after each change.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::git::disk::{self, Stamp};
use crate::git::guard::LastCall;
use crate::git::{Error, Result};

/// The folders whose files are named after their content, and so never change.
const OBJECT_FOLDERS: [&str; 3] = ["objects", "lfs/objects", "annex/objects"];
const ALTERNATES: &str = "objects/info/alternates";
/// Up to this many bytes of objects are copied. A hard link costs nothing, but it shares the fate of
/// a file that is overwritten in place.
const MAX_COPIED_BYTES: u64 = 16 << 20;
/// A larger index is copied only along with a change to the refs, or when the run stops.
const MAX_WATCHED_INDEX_BYTES: u64 = 4 << 20;
const STATE_FILE: &str = "orchestra-state";

/// Who made the changes since the previous state.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::git) enum Author {
    Run,
    User,
    /// The run until this call ended, and then the user.
    RunUntil(LastCall),
}

/// A git folder at one moment, without its objects.
#[derive(Serialize, Deserialize)]
pub(in crate::git) struct State {
    #[serde(skip)]
    pub folder: PathBuf,
    /// The first turn of the run at which the git folder was like this.
    pub turn: u64,
    pub author: Author,
}

pub(in crate::git) struct RepositoryBackup {
    pub git_folder: PathBuf,
    /// The path in `git_folder` of the checkout's HEAD and index.
    pub own: PathBuf,
    folder: PathBuf,
    /// The stamps of the refs and the index at the latest state.
    stamps: Vec<Option<Stamp>>,
    /// The objects that are known to be in the pool.
    pooled: HashSet<PathBuf>,
}

impl RepositoryBackup {
    pub(super) fn new(parent: &Path, git_folder: PathBuf, own: PathBuf) -> Self {
        let id = blake3::hash(git_folder.as_os_str().as_bytes()).to_hex();
        let folder = parent.join(&id[..16]);
        Self { git_folder, own, folder, stamps: Vec::new(), pooled: HashSet::new() }
    }

    pub fn pool(&self) -> PathBuf {
        self.folder.join("pool")
    }

    fn state_folders(&self) -> Vec<PathBuf> {
        (1u32..).map(|it| self.folder.join(it.to_string())).take_while(|it| it.is_dir()).collect()
    }

    /// The states, oldest first.
    pub fn states(&self) -> Vec<State> {
        let read = |folder: PathBuf| {
            let state: State = disk::load(&folder.join(STATE_FILE))?;
            Some(State { folder, ..state })
        };
        self.state_folders().into_iter().filter_map(read).collect()
    }

    pub(super) fn has_changed(&self) -> bool {
        self.stamps != self.read_stamps()
    }

    fn read_stamps(&self) -> Vec<Option<Stamp>> {
        let (common, own) = (&self.git_folder, self.git_folder.join(&self.own));
        let names = ["packed-refs", "logs/refs/stash", "reftable/tables.list", "info/exclude"];
        let mut files = Vec::from(names.map(|name| common.join(name)));
        files.push(own.join("HEAD"));
        let index = own.join("index");
        if !index.metadata().is_ok_and(|it| it.len() > MAX_WATCHED_INDEX_BYTES) {
            files.push(index);
        }
        let refs = walk(common, "refs", |name| name == Path::new("refs/remotes"));
        files.extend(refs.files.iter().map(|name| common.join(name)));
        files.iter().map(|it| it.symlink_metadata().ok().as_ref().map(disk::stamp)).collect()
    }

    /// Adds a state. The objects of LFS, which may be very many, are left out unless `is_thorough`.
    pub(super) fn record(&mut self, turn: u64, author: Author, is_thorough: bool) -> Result<()> {
        let (stamps, earlier) = (self.read_stamps(), self.state_folders());
        let state = State { folder: self.folder.join("new"), turn, author };
        // The refs come first, so that the objects that they name are among those that follow.
        let recorded = self.copy_state(&state, earlier.last()).and_then(|()| {
            let count = if is_thorough { OBJECT_FOLDERS.len() } else { 1 };
            self.pool_objects(&OBJECT_FOLDERS[..count])?;
            fs::rename(&state.folder, self.folder.join((earlier.len() + 1).to_string()))
        });
        recorded.map_err(|error| {
            let (from, to) = (self.git_folder.display(), self.folder.display());
            Error::new(format!("cannot back up {from} to {to}: {error}"))
        })?;
        self.stamps = stamps;
        Ok(())
    }

    fn copy_state(&self, state: &State, previous: Option<&PathBuf>) -> io::Result<()> {
        disk::remove(&state.folder)?;
        disk::create_private(&state.folder)?;
        let Listed { folders, files } = list_state(&self.git_folder);
        for name in folders {
            fs::create_dir_all(state.folder.join(name))?;
        }
        for name in files {
            let (from, to) = (self.git_folder.join(&name), state.folder.join(&name));
            let version = |path: &Path| path.symlink_metadata().ok().as_ref().map(version_of);
            let same = previous.map(|it| it.join(&name)).filter(|it| version(it) == version(&from));
            if same.is_none_or(|same| fs::hard_link(same, &to).is_err()) {
                unless_unreadable(&from, disk::copy(&from, &to))?;
            }
        }
        disk::store(&state.folder.join(STATE_FILE), state)
    }

    fn pool_objects(&mut self, folders: &[&str]) -> io::Result<()> {
        let pool = self.pool();
        fs::create_dir_all(pool.join("objects"))?;
        if self.git_folder.join(ALTERNATES).is_file() {
            disk::copy(&self.git_folder.join(ALTERNATES), &pool.join(ALTERNATES))?;
        }
        let mut new = list_objects(&self.git_folder, folders);
        new.retain(|name| !self.pooled.contains(name));
        let size = |name: &PathBuf| self.git_folder.join(name).metadata().map_or(0, |it| it.len());
        let missing: Vec<_> = new.iter().filter(|name| !disk::exists(&pool.join(name))).collect();
        let is_small = missing.iter().map(|name| size(name)).sum::<u64>() <= MAX_COPIED_BYTES;
        let other_pool = if missing.is_empty() { None } else { self.pool_of_another_run() };
        for name in missing {
            let (from, to) = (self.git_folder.join(name), pool.join(name));
            let copied = other_pool.as_ref().map(|it| it.join(name));
            let copied = copied.filter(|it| it.metadata().is_ok_and(|it| it.len() == size(name)));
            let mut sources = copied.iter().chain((!is_small).then_some(&from));
            disk::create_parent(&to)?;
            if !sources.any(|source| fs::hard_link(source, &to).is_ok()) {
                unless_unreadable(&from, disk::copy(&from, &to))?;
            }
        }
        self.pooled.extend(new);
        Ok(())
    }

    /// The newest other backup of this git folder. Runs share their copies of objects by hard links.
    fn pool_of_another_run(&self) -> Option<PathBuf> {
        let all_runs = self.folder.ancestors().nth(3)?;
        let in_run = Path::new(super::FOLDER).join(self.folder.file_name()?);
        let others = disk::entries(all_runs).map(|run| run.path().join(&in_run));
        let others = others.filter(|it| *it != self.folder);
        let dated = others.filter_map(|it| Some((it.metadata().ok()?.modified().ok()?, it)));
        dated.max().map(|(_, folder)| folder.join("pool"))
    }

    /// Puts back the objects that are missing or damaged.
    pub fn restore_objects(&self) -> io::Result<()> {
        let pool = self.pool();
        for name in list_objects(&pool, &OBJECT_FOLDERS) {
            let (from, to) = (pool.join(&name), self.git_folder.join(&name));
            let size = from.metadata()?.len();
            if size > 0 && !to.metadata().is_ok_and(|it| it.len() == size) {
                disk::create_parent(&to)?;
                if size <= MAX_COPIED_BYTES || fs::hard_link(&from, &to).is_err() {
                    disk::copy(&from, &to)?;
                }
            }
        }
        fs::create_dir_all(self.git_folder.join("objects"))
    }

    /// Makes the git folder a copy of `state`, apart from its objects and submodules.
    pub fn restore_whole(&self, state: &State) -> io::Result<()> {
        // Git does not use the folder while HEAD is missing, and so neither does a repeated `undo`.
        let head = self.own.join("HEAD");
        disk::remove(&self.git_folder.join(&head))?;
        for name in list_state(&self.git_folder).files {
            disk::remove(&self.git_folder.join(name))?;
        }
        let Listed { folders, mut files } = list_state(&state.folder);
        for name in folders {
            fs::create_dir_all(self.git_folder.join(name))?;
        }
        files.sort_by_key(|name| *name == head);
        for name in files {
            disk::remove(&self.git_folder.join(&name))?;
            disk::copy(&state.folder.join(&name), &self.git_folder.join(&name))?;
        }
        Ok(())
    }
}

impl State {
    /// The files' paths in the git folder, each with its size and modification time.
    pub fn files(&self) -> impl Iterator<Item = (PathBuf, (u64, SystemTime))> {
        list_state(&self.folder).files.into_iter().filter_map(|name| {
            let version = version_of(&self.folder.join(&name).symlink_metadata().ok()?);
            Some((name, version))
        })
    }
}

/// What a file and its copy have in common.
fn version_of(metadata: &Metadata) -> (u64, SystemTime) {
    let modified = metadata.modified().ok().filter(|_| !metadata.is_symlink());
    (metadata.len(), modified.unwrap_or(SystemTime::UNIX_EPOCH))
}

/// Ignores the failure to copy a file that git has just removed, or that belongs to someone else.
fn unless_unreadable(source: &Path, copied: io::Result<()>) -> io::Result<()> {
    copied.or_else(|error| if fs::File::open(source).is_ok() { Err(error) } else { Ok(()) })
}

/// Paths relative to a git folder.
#[derive(Default)]
struct Listed {
    folders: Vec<PathBuf>,
    files: Vec<PathBuf>,
}

/// Lists what is under `root/start`, and follows no link below that.
fn walk(root: &Path, start: &str, is_skipped: impl Fn(&Path) -> bool) -> Listed {
    let (mut listed, mut pending) = (Listed::default(), vec![PathBuf::from(start)]);
    while let Some(folder) = pending.pop() {
        for entry in disk::entries(&root.join(&folder)) {
            let name = folder.join(entry.file_name());
            if is_skipped(&name) {
                continue;
            } else if entry.file_type().is_ok_and(|it| it.is_dir()) {
                pending.push(name.clone());
                listed.folders.push(name);
            } else {
                listed.files.push(name);
            }
        }
    }
    listed
}

/// Everything but objects, temporary files, and submodules, which have backups of their own.
fn list_state(git_folder: &Path) -> Listed {
    let mut listed = walk(git_folder, "", |name| {
        let in_worktree = name.starts_with("worktrees") && name.iter().count() == 3;
        let others = ["modules", "lfs/tmp", "lfs/incomplete", "gc.pid", STATE_FILE];
        OBJECT_FOLDERS.iter().chain(&others).any(|it| name == Path::new(it))
            || (in_worktree && name.ends_with("modules"))
            || name.extension().is_some_and(|it| it == "lock")
    });
    if git_folder.join(ALTERNATES).is_file() {
        listed.files.push(ALTERNATES.into());
    }
    listed
}

/// Leaves out temporary files, and the indexes over all objects that git can make again.
fn list_objects(git_folder: &Path, folders: &[&str]) -> Vec<PathBuf> {
    let is_skipped = |path: &Path| {
        let name = path.file_name().unwrap_or_default().as_bytes();
        name == b"info"
            || ["tmp_", ".", "multi-pack-index"].iter().any(|it| name.starts_with(it.as_bytes()))
            || name.ends_with(b".keep")
    };
    folders.iter().flat_map(|folder| walk(git_folder, folder, is_skipped).files).collect()
}
