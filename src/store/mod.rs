//! The store: an append-only log in SQLite or PostgreSQL, and each run's folder.
//!
//! A record points at its parent and never changes. A run points at its latest record, its head, so
//! a fork shares the records of its origin.

mod blob_references;
mod codec;
#[cfg(test)]
mod contract;
mod database;
mod folder;
#[cfg(feature = "cluster")]
mod postgres;
mod records;
mod runs;
mod sqlite;
mod writer;

use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

pub(crate) use codec::pack;
pub(crate) use database::RunLock;
pub(crate) use folder::{RunFolder, StageFolder, create_file};
pub(crate) use records::Head;
pub(crate) use runs::{RunEntry, Signal};
pub(crate) use writer::StoreWriter;

use crate::model::RunId;
use database::Database;
use sqlite::Sqlite;

#[derive(Debug, thiserror::Error)]
pub(crate) enum StoreError {
    #[error("the store failed: {0}")]
    Database(#[from] rusqlite::Error),
    #[error("cannot write {}: {source}", path.display())]
    File { path: PathBuf, source: io::Error },
    #[error("a turn cannot be recorded: {0}")]
    Unwritable(#[from] serde_json::Error),
    #[error("{0} was written by a newer release of Orchestra")]
    Newer(String),
    #[error("the run's record is damaged: {0}")]
    Damaged(String),
    #[error("another process has taken this run over")]
    Fenced,
    #[cfg(feature = "cluster")]
    #[error("{0}")]
    Server(String),
    #[cfg(not(feature = "cluster"))]
    #[error("`store.url` needs PostgreSQL, which this build of Orchestra lacks")]
    NotBuiltIn,
}

impl StoreError {
    fn at(path: &Path) -> impl FnOnce(io::Error) -> Self {
        move |source| Self::File { path: path.to_owned(), source }
    }
}

pub(crate) struct Store {
    database: Mutex<Box<dyn Database>>,
    /// The encoder, and the head that the last append returned.
    writing: Mutex<(codec::RowEncoder, Option<Head>)>,
    home: PathBuf,
    url: Option<String>,
}

impl Store {
    /// Opens the SQLite store in `home`, or the PostgreSQL store at `url`. The runs' folders are in
    /// `home` either way.
    pub fn open(home: &Path, url: Option<&str>) -> Result<Self, StoreError> {
        create_private(home)?;
        let database: Box<dyn Database> = match url {
            None => Box::new(Sqlite::open(home)?),
            #[cfg(feature = "cluster")]
            Some(url) => Box::new(postgres::Postgres::open(url)?),
            #[cfg(not(feature = "cluster"))]
            Some(_) => return Err(StoreError::NotBuiltIn),
        };
        Ok(Self {
            database: database.into(),
            writing: Mutex::default(),
            home: home.to_owned(),
            url: url.map(str::to_owned),
        })
    }

    /// Returns `None` if there is no store yet, so that read-only commands create nothing.
    pub fn open_existing(home: &Path, url: Option<&str>) -> Result<Option<Self>, StoreError> {
        (url.is_some() || home.join(sqlite::FILE_NAME).exists())
            .then(|| Self::open(home, url))
            .transpose()
    }

    /// Returns a function that opens this store again, for a thread that needs its own connection.
    pub fn reopener(&self) -> impl Fn() -> Result<Self, StoreError> + Send + use<> {
        let (home, url) = (self.home.clone(), self.url.clone());
        move || Self::open(&home, url.as_deref())
    }

    fn database(&self) -> MutexGuard<'_, Box<dyn Database>> {
        self.database.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn poll_interval(&self) -> std::time::Duration {
        self.database().poll_interval()
    }

    /// Checks the integrity of the whole database, and describes the first problem.
    pub fn damage(&self) -> Result<Option<String>, StoreError> {
        self.database().damage()
    }

    /// `ORCHESTRA_HOME`.
    pub fn home(&self) -> &Path {
        &self.home
    }

    pub fn folder_of(&self, run: &RunId) -> PathBuf {
        self.home.join("runs").join(&run.0)
    }
}

/// Creates a folder, and any missing parents, that only the user can access.
pub(crate) fn create_private(folder: &Path) -> Result<(), StoreError> {
    std::fs::DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)
        .map_err(StoreError::at(folder))
}
