//! Notices runs that work in the same folder of the user's at the same time.
//!
//! Each one's snapshots hold what the other did during its calls, so `undo` cannot keep them apart.

use std::ffi::OsString;
use std::fs::{self, File, TryLockError};
use std::path::Path;

use super::{Error, Result, disk};
use crate::model::WorkspaceLayout;

/// In a run's private folder, the list of its checkouts. It is locked while the run is active.
const CHECKOUTS_FILE: &str = "checkouts";
/// In a run's private folder, a folder with an empty file for each run that it has overlapped.
const OVERLAPS_FOLDER: &str = "overlaps";

/// Marks a run as working in the user's folder, until it is dropped.
pub(crate) struct FolderUse {
    _lock: File,
    /// The other runs that were working there when this one began.
    pub others: Vec<String>,
}

impl FolderUse {
    pub fn begin(run_folder: &Path, layout: &WorkspaceLayout) -> Result<Self> {
        let ours: Vec<OsString> =
            layout.repos.iter().map(|it| it.checkout.clone().into()).collect();
        let path = run_folder.join(CHECKOUTS_FILE);
        let stored = disk::store(&path, &ours).and_then(|()| File::open(&path));
        let lock = stored.map_err(Error::at(&path))?;
        // The lock comes before the search, so that of two runs that start together one sees the other.
        let _ = lock.lock();
        let mut others = Vec::new();
        for entry in disk::entries(run_folder.parent().unwrap_or(run_folder)) {
            let other = entry.path();
            if other != run_folder && works_in(&other, &ours) {
                note_overlap(run_folder, &other)?;
                note_overlap(&other, run_folder)?;
                others.push(entry.file_name().to_string_lossy().into_owned());
            }
        }
        Ok(Self { _lock: lock, others })
    }
}

fn works_in(run_folder: &Path, ours: &[OsString]) -> bool {
    let path = run_folder.join(CHECKOUTS_FILE);
    let is_active = File::open(&path)
        .is_ok_and(|file| matches!(file.try_lock_shared(), Err(TryLockError::WouldBlock)));
    let overlaps = |theirs: &OsString| {
        ours.iter().any(|it| Path::new(it).starts_with(theirs) || Path::new(theirs).starts_with(it))
    };
    is_active && disk::load::<Vec<OsString>>(&path).is_some_and(|it| it.iter().any(overlaps))
}

fn note_overlap(run_folder: &Path, other: &Path) -> Result<()> {
    let path = run_folder.join(OVERLAPS_FOLDER).join(other.file_name().unwrap_or_default());
    disk::create_parent(&path).and_then(|()| fs::write(&path, "")).map_err(Error::at(&path))
}

/// The runs that have worked in this run's folder at the same time as it.
pub(crate) fn overlapping_runs(run_folder: &Path) -> Vec<String> {
    let entries = disk::entries(&run_folder.join(OVERLAPS_FOLDER));
    entries.map(|it| it.file_name().to_string_lossy().into_owned()).collect()
}
