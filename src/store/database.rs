//! The interface between the store and a database. `contract.rs` tests each implementation.
//!
//! In SQL, records are in the table `turns`, and signals are in the table `letters`.

use std::path::Path;
use std::time::Duration;

use super::StoreError;
use crate::model::RunId;

pub(super) type Result<T> = std::result::Result<T, StoreError>;
pub(super) type Hash = [u8; 32];

/// One encoded record.
pub(super) struct Row {
    pub number: i64,
    pub kind: String,
    pub version: i64,
    pub time: i64,
    pub payload: Vec<u8>,
}

/// A long string, compressed and keyed by its hash.
pub(super) struct Blob {
    pub hash: Hash,
    /// The size before compression, in bytes.
    pub size: i64,
    pub data: Vec<u8>,
}

/// The contents of one transaction that adds records to a run.
pub(super) struct Append<'a> {
    pub run: &'a RunId,
    /// Set only if this append creates the run.
    pub project: Option<&'a str>,
    /// The id of the record that the first row follows. For an existing run, this must be its head.
    pub parent: Option<i64>,
    pub rows: &'a [Row],
    pub blobs: &'a [Blob],
    pub summary: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum RunFilter<'a> {
    /// The newest runs first. With no `project`, the runs of every project.
    Newest { project: Option<&'a str>, limit: Option<u32> },
    /// A few of the runs whose ids have this prefix, ordered by id.
    StartingWith(&'a str),
}

/// A row of the table `runs`.
pub(super) struct RunRow {
    pub id: String,
    pub project: String,
    /// JSON. `None` if the column does not hold text.
    pub summary: Option<String>,
}

/// The exclusive right to write a run. Released on drop, or when the process dies.
pub(crate) struct RunLock(#[expect(dead_code)] pub(super) Box<dyn Send>);

pub(super) trait Database: Send {
    /// Appends atomically and durably. Returns the id of the run's new head.
    fn append(&self, append: &Append) -> Result<i64>;
    /// Returns the ids of the run's records that follow `after`, oldest first.
    fn chain(&self, run: &RunId, after: Option<i64>) -> Result<Vec<i64>>;
    /// Returns the rows in the order of `ids`, and omits missing ones.
    fn rows(&self, ids: &[i64]) -> Result<Vec<Row>>;
    /// Returns the blobs in any order, and omits missing ones.
    fn blobs(&self, hashes: &[Hash]) -> Result<Vec<Blob>>;
    fn list(&self, filter: RunFilter) -> Result<Vec<RunRow>>;

    /// Returns `None` if another process has locked the run. `folder` is the run's folder.
    fn try_lock(&self, run: &RunId, folder: &Path) -> Result<Option<RunLock>>;
    /// Like [`Self::try_lock`], but takes the run from its owner if the database can fence that
    /// owner.
    fn steal_lease(&self, run: &RunId, folder: &Path) -> Result<Option<RunLock>> {
        self.try_lock(run, folder)
    }
    fn is_held(&self, run: &RunId, folder: &Path) -> bool;

    fn send(&self, run: &RunId, signal: &str) -> Result<()>;
    /// Removes and returns the signals of a run that this process has locked. Writes nothing if
    /// there are none.
    fn drain_signals(&self, run: &RunId) -> Result<Vec<String>>;

    /// How often to poll for new records and signals.
    fn poll_interval(&self) -> Duration {
        Duration::from_millis(50)
    }

    /// Removes a run. Its records stay until [`Self::compact`].
    fn remove(&self, run: &RunId) -> Result<()>;
    /// Removes the records and blobs that no run needs. If `is_idle`, no run is active, so slow
    /// work that blocks other writers is allowed.
    fn compact(&self, is_idle: bool) -> Result<()>;
    /// Checks the integrity of the whole database, and describes the first problem.
    fn damage(&self) -> Result<Option<String>>;
}

pub(super) fn missing_record() -> StoreError {
    StoreError::Damaged("a turn is missing".to_owned())
}
