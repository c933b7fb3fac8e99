//! The database's format, and the migrations that lead to it.

use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::time::{Duration, Instant};

use rusqlite::{Connection, ErrorCode, TransactionBehavior};

use crate::store::StoreError;

/// How long to wait for another process's write.
const PATIENCE: Duration = Duration::from_secs(60);

/// Entry N takes a store from format N to N + 1. Add to the end; never change one.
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
    // SQLite would make it readable by all, and gives its journal the same mode.
    if !path.exists() {
        let mut options = std::fs::OpenOptions::new();
        options.append(true).create(true).mode(0o600).open(path).map_err(StoreError::at(path))?;
    }
    let mut connection = Connection::open(path)?;
    connection.busy_timeout(PATIENCE)?;
    // First, because even the choice of journal would alter a newer store.
    let is_current = format(&connection, path)? == MIGRATIONS.len();
    use_write_ahead_log(&connection)?;
    connection.pragma_update(None, "synchronous", "FULL")?;
    // On macOS, a plain sync leaves the data in the drive's cache.
    connection.pragma_update(None, "fullfsync", true)?;
    if !is_current {
        let transaction = connection.transaction_with_behavior(TransactionBehavior::Immediate)?;
        // Read again: another process may have migrated it in the meantime.
        for migration in &MIGRATIONS[format(&transaction, path)?..] {
            transaction.execute_batch(migration)?;
        }
        transaction.pragma_update(None, "user_version", MIGRATIONS.len() as i64)?;
        transaction.commit()?;
    }
    Ok(connection)
}

fn format(connection: &Connection, path: &Path) -> Result<usize, StoreError> {
    let version: i64 = connection.pragma_query_value(None, "user_version", |row| row.get(0))?;
    let known = usize::try_from(version).ok().filter(|&version| version <= MIGRATIONS.len());
    known.ok_or_else(|| StoreError::Newer(format!("{} (format {version})", path.display())))
}

/// SQLite does not wait for the lock that this change needs, so two first runs would collide.
fn use_write_ahead_log(connection: &Connection) -> rusqlite::Result<()> {
    let deadline = Instant::now() + PATIENCE;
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
