//! The file lock that gives a run one writer. The kernel releases it when the process dies.

use std::fs::{File, TryLockError};
use std::path::Path;
use std::time::Duration;

use crate::store::StoreError;

const FILE_NAME: &str = ".lock";

/// Returns `None` if another process has the lock.
pub(super) fn try_lock(folder: &Path) -> Result<Option<File>, StoreError> {
    let path = folder.join(FILE_NAME);
    let file =
        File::options().append(true).create(true).open(&path).map_err(StoreError::at(&path))?;
    // Retry briefly: `is_held` takes the lock for an instant, and a child process may hold it
    // between its fork and its exec.
    for _ in 0..20 {
        match file.try_lock() {
            Ok(()) => return Ok(Some(file)),
            Err(TryLockError::WouldBlock) => std::thread::sleep(Duration::from_millis(10)),
            Err(TryLockError::Error(error)) => return Err(StoreError::at(&path)(error)),
        }
    }
    Ok(None)
}

pub(super) fn is_held(folder: &Path) -> bool {
    File::open(folder.join(FILE_NAME))
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)))
}
