//! Direct access to a project's SQLite store.

use rusqlite::config::DbConfig;
use rusqlite::{Connection, OpenFlags};

use super::Project;

impl Project {
    /// Blocks every write to the store until the connection is dropped. `None` if there is no store
    /// yet.
    pub fn block_store_writes(&self) -> Option<Connection> {
        let path = self.home().join("store.db");
        let store = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_WRITE).ok()?;
        // Skip the checkpoint on close, so that the next process finds the files as a kill left
        // them.
        store.set_db_config(DbConfig::SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, true).unwrap();
        store.execute_batch("BEGIN IMMEDIATE").ok()?;
        Some(store)
    }
}
