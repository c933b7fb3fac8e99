//! Opens the SQLite database, and migrates it to the current format.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::store::StoreError;

/// How long to wait for another process's write.
const BUSY_TIMEOUT: Duration = Duration::from_secs(60);

/// Entry N migrates a store from format N to N + 1. Add new entries at the end, and never change
/// one.
const MIGRATIONS: [&str; 1] = ["
    CREATE TABLE turns (
        id      INTEGER PRIMARY KEY,
        parent  INTEGER,
        number  INTEGER NOT NULL,
        type    TEXT NOT NULL,
        version INTEGER NOT NULL,
        time    INTEGER NOT NULL,
        payload BLOB NOT NULL
    );
    CREATE TRIGGER turns_never_change BEFORE UPDATE ON turns
        BEGIN SELECT RAISE(ABORT, 'a turn never changes'); END;
    CREATE TABLE blobs (
        hash BLOB NOT NULL UNIQUE,
        size INTEGER NOT NULL,
        data BLOB NOT NULL
    );
    CREATE TABLE runs (
        position INTEGER PRIMARY KEY,
        id       TEXT NOT NULL UNIQUE,
        project  TEXT NOT NULL,
        head     INTEGER NOT NULL,
        summary  TEXT NOT NULL
    );
    CREATE INDEX runs_by_project ON runs (project);
    CREATE TABLE letters (
        id   INTEGER PRIMARY KEY,
        run  TEXT NOT NULL,
        body TEXT NOT NULL
    );
"];

pub(super) fn open(path: &Path) -> Result<Connection, StoreError> {
    // Create the file first: SQLite would make it readable by everyone, and gives its journal the
    // same mode.
    if !path.exists() {
        let mut options = std::fs::OpenOptions::new();
        options.append(true).create(true).mode(0o600).open(path).map_err(StoreError::at(path))?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    // Check the format first, because even setting the journal mode would alter a newer store.
    let is_current = format_version(&connection, path)? == MIGRATIONS.len();
    use_write_ahead_log(&connection)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    // On macOS, a plain sync leaves the data in the drive's cache.
    connection.pragma_update(None, "fullfsync", true)?;
    if !is_current {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read the format again: another process may have migrated the store in the meantime.
        for migration in &MIGRATIONS[format_version(&transaction, path)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        transaction.commit()?;
    }
    Ok(connection)
}

fn format_version(connection: &Connection, path: &Path) -> Result<usize, StoreError> {
    let version: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = usize::try_from(version).ok().filter(|&version| version <= MIGRATIONS.len());
    known.ok_or_else(|| StoreError::Newer(format!("{} (format {version})", path.display())))
}

/// Retries while the database is busy. SQLite ignores the busy timeout for this change, so two
/// processes that create the store together would collide.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + BUSY_TIMEOUT;
    loop {
        match connection.pragma_update(None, "journal_mode", "WAL") {
            Err(error)
                if error.sqlite_error_code() == Some(ErrorCode::DatabaseBusy)
                    && Instant::now() < deadline =>
            {
                std::thread::sleep(Duration::from_millis(5));
            }
            result => return result,
        }
    }
}
