//! The file that tells, after a crash, which changes a step made and which came later.
//!
//! The file is empty between calls. Its modification time is the last moment at which a call was
//! known to be running. Its owner keeps it locked.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use crate::git::disk;

pub(super) const FILE_NAME: &str = "last-call";
/// The file starts with one of these words. Changed paths may follow, each ended by a NUL.
const GUARDED: &[u8] = b"guarded\0";
const UNGUARDED: &[u8] = b"running\0";

pub(super) struct CallFile(File);

impl CallFile {
    /// Opens and locks the file in a guard's folder. Fails if another process has it.
    pub fn lock(folder: &Path) -> io::Result<Self> {
        let mut options = File::options();
        let file = options.write(true).create(true).truncate(false).open(folder.join(FILE_NAME))?;
        match file.try_lock() {
            Err(fs::TryLockError::WouldBlock) => Err(io::ErrorKind::WouldBlock.into()),
            _ => Ok(Self(file)),
        }
    }

    pub fn mark_guarded(&self, changed: &[PathBuf]) -> io::Result<()> {
        let mut bytes = GUARDED.to_vec();
        for path in changed {
            bytes.extend(path.as_os_str().as_bytes().iter().chain(b"\0"));
        }
        self.write(&bytes, SystemTime::now())
    }

    pub fn mark_unguarded(&self, time: SystemTime) -> io::Result<()> {
        self.write(UNGUARDED, time)
    }

    pub fn mark_idle(&self) -> io::Result<()> {
        self.write(b"", SystemTime::now())
    }

    fn write(&self, bytes: &[u8], time: SystemTime) -> io::Result<()> {
        self.0.write_all_at(bytes, 0)?;
        self.0.set_len(bytes.len() as u64)?;
        self.0.set_modified(time)
    }
}

/// The paths that a guarded call was seen to change. `None` if the guard has nothing left to check.
pub(super) fn unchecked_paths(folder: &Path) -> Option<Vec<PathBuf>> {
    let bytes = fs::read(folder.join(FILE_NAME)).ok()?;
    let paths = bytes.strip_prefix(GUARDED)?.split(|&byte| byte == 0);
    Some(paths.map(|it| OsStr::from_bytes(it).into()).collect())
}

/// When the latest call ended.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub(in crate::git) struct LastCall {
    pub time: SystemTime,
    /// The call is still running, or a crash ended it.
    pub is_unfinished: bool,
}

impl LastCall {
    pub(super) fn read(folder: &Path) -> Option<Self> {
        let metadata = folder.join(FILE_NAME).metadata().ok()?;
        Some(Self { time: metadata.modified().ok()?, is_unfinished: metadata.len() > 0 })
    }

    /// Whether `path`, which has changed, did so before the call ended. A deleted file leaves no
    /// time, and its deletion counts as the call's when in doubt, since restoring it loses nothing.
    pub fn has_changed(&self, path: &Path) -> bool {
        let changed_at = |path: &Path| Some(disk::changed_at(&path.symlink_metadata().ok()?));
        (self.is_unfinished && !disk::exists(path))
            || path.ancestors().find_map(changed_at).is_some_and(|it| it <= self.time)
    }
}
