//! Remembers each saved file's metadata, so that a snapshot reads only the files that have changed.

use std::collections::HashMap;
use std::ffi::OsString;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::{Duration, SystemTime};

use super::contents::{Contents, Metadata};
use crate::model::RepoSnapshot;

#[derive(Default)]
pub(in crate::git) struct StatCache {
    /// By path, relative to the worktree.
    pub(super) files: HashMap<OsString, CachedFile>,
    /// Whether git ignores each folder that has been seen.
    pub(super) folders: HashMap<OsString, bool>,
    pub(super) metadata: Metadata,
    /// The commit and the git tree of the files that are not ignored.
    pub(super) commit: Option<String>,
    pub(super) tree: String,
    pub(super) ignored_commit: Option<String>,
    /// The number of snapshots that this process has stored.
    pub(super) imports: u32,
}

#[derive(Default)]
pub(super) struct CachedFile {
    pub stamp: FileStat,
    pub mode: u32,
    /// Decided when the file is first seen, so that an edit to `.gitignore` drops no saved file.
    pub is_ignored: bool,
    /// The saved content's digest, while the stamp is too recent to show another write.
    pub digest: Option<blake3::Hash>,
    /// The scan in progress has found the file.
    pub is_found: bool,
}

/// The metadata that changes whenever a file does. The default matches no file.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct FileStat {
    inode: u64,
    pub size: u64,
    /// Seconds and nanoseconds.
    modified: (i64, i64),
    changed: (i64, i64),
}

impl FileStat {
    pub fn of(metadata: &fs::Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            modified: (metadata.mtime(), metadata.mtime_nsec()),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }

    /// Whether the file system's clock may not have ticked since the file changed.
    pub fn is_recent(&self) -> bool {
        let (seconds, nanoseconds) = self.changed;
        let tick = Duration::from_millis(if nanoseconds == 0 { 2000 } else { 20 });
        let changed = Duration::from_secs(seconds.unsigned_abs())
            + Duration::from_nanos(nanoseconds.unsigned_abs());
        SystemTime::UNIX_EPOCH.elapsed().is_ok_and(|now| now < changed + tick)
    }
}

impl StatCache {
    /// A cache that knows a snapshot's files and none of their stamps, so that all are read again.
    pub(super) fn after(saved: &RepoSnapshot, Contents { files, metadata }: Contents) -> Self {
        let files = files.into_iter().map(|(path, file)| {
            let (mode, is_ignored) = (file.mode, file.is_ignored);
            (path.into_os_string(), CachedFile { mode, is_ignored, ..CachedFile::default() })
        });
        Self {
            files: files.collect(),
            metadata,
            commit: Some(saved.commit.clone()),
            tree: saved.files.clone(),
            ignored_commit: saved.ignored.clone(),
            ..Self::default()
        }
    }
}
