//! What the store needs of a database. Every one passes the tests of `contract.rs`.

use std::path::Path;
use std::time::Duration;

use super::StoreError;
use crate::model::RunId;

pub(super) type Result<T> = std::result::Result<T, StoreError>;
pub(super) type Hash = [u8; 32];

pub(super) struct Row {
    pub number: i64,
    pub kind: String,
    pub version: i64,
    pub time: i64,
    pub payload: Vec<u8>,
}

pub(super) struct Blob {
    pub hash: Hash,
    /// Before it was compressed.
    pub size: i64,
    pub data: Vec<u8>,
}

pub(super) struct Append<'a> {
    pub run: &'a RunId,
    /// Given if the append makes the run.
    pub project: Option<&'a str>,
    /// The turn that the first row follows. Unless the run is new, its head must be there.
    pub parent: Option<i64>,
    pub rows: &'a [Row],
    pub blobs: &'a [Blob],
    pub summary: &'a str,
}

#[derive(Clone, Copy)]
pub(super) enum Which<'a> {
    /// Newest first, and at most so many; every project's if none is named.
    Newest(Option<&'a str>, Option<u32>),
    /// A few, in the order of their ids.
    StartingWith(&'a str),
}

/// A run's id, its project, and its summary if that is text.
pub(super) type Listed = (String, String, Option<String>);

/// Lets go of a run when it is dropped, or when its process dies.
pub(crate) struct RunLock(#[expect(dead_code)] pub(super) Box<dyn Send>);

pub(super) trait Database: Send {
    /// All of it or none, and durable. Returns the id of the run's new head.
    fn append(&self, append: &Append) -> Result<i64>;
    /// The ids of the run's turns that follow `after`, oldest first.
    fn chain(&self, run: &RunId, after: Option<i64>) -> Result<Vec<i64>>;
    /// In the order asked for, without any that is missing.
    fn rows(&self, ids: &[i64]) -> Result<Vec<Row>>;
    /// In any order, without any that is missing.
    fn blobs(&self, hashes: &[Hash]) -> Result<Vec<Blob>>;
    fn list(&self, which: Which) -> Result<Vec<Listed>>;

    /// `None` if another process holds the run, whose own folder this is.
    fn hold(&self, run: &RunId, folder: &Path) -> Result<Option<RunLock>>;
    /// The same, but where a holder can be fenced off, it is.
    fn seize(&self, run: &RunId, folder: &Path) -> Result<Option<RunLock>> {
        self.hold(run, folder)
    }
    fn is_held(&self, run: &RunId, folder: &Path) -> bool;

    fn send(&self, run: &RunId, letter: &str) -> Result<()>;
    /// Takes the letters of a run that is held. Writes nothing when there are none.
    fn collect(&self, run: &RunId) -> Result<Vec<String>>;

    /// How often it is worth asking for news.
    fn poll_interval(&self) -> Duration {
        Duration::from_millis(50)
    }

    /// Its turns stay until [`Self::compact`].
    fn remove(&self, run: &RunId) -> Result<()>;
    /// Removes the turns and blobs that no run needs. If it `is_idle`, that may make others wait.
    fn compact(&self, is_idle: bool) -> Result<()>;
    /// What a look at all of it finds wrong.
    fn damage(&self) -> Result<Option<String>>;
}

pub(super) fn missing_turn() -> StoreError {
    StoreError::Damaged("a turn is missing".to_owned())
}
